//! etcd, the API server and the controller manager.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::api::Api;
use super::port::Port;
use super::process::Daemon;
use super::{HUB_IP, KUBECONFIG, SERVICE_RANGE, Site, Tier, audit, programs, timeouts};

/// The controllers that jobs rely on. Those that watch nodes are left out, because they would delete the pods that
/// tests bind to nodes that do not exist.
const CONTROLLERS: &str = "garbagecollector,namespace,serviceaccount,resourcequota,clusterrole-aggregation,job,\
                           pvc-protection";

/// The further controllers that real pods need, for DNS records, the cluster's certificate, Deployments, volumes,
/// disruption budgets and lost nodes.
const NODE_CONTROLLERS: &str = "endpoint,endpointslice,root-ca-cert-publisher,deployment,replicaset,disruption,\
                                nodelifecycle,taint-eviction-controller,podgc,persistentvolume-binder,pv-protection";

pub struct ControlPlane {
    etcd_ports: [Port; 2],
    controllers: Option<Daemon>,
    api_server: Option<Daemon>,
    _etcd: Daemon,
}

impl ControlPlane {
    /// Starts etcd and the API server.
    pub fn start(site: &Site, api: &Api) -> Result<Self> {
        let etcd_ports = [Port::reserve()?, Port::reserve()?];
        let [clients, peers] = &etcd_ports;
        let mut etcd = command(site, &programs::kubernetes("etcd")?);
        etcd.args(["--data-dir=etcd", "--unsafe-no-fsync", "--quota-backend-bytes=8000000000"]).args([
            format!("--listen-client-urls=http://{clients}"),
            format!("--advertise-client-urls=http://{clients}"),
            format!("--listen-peer-urls=http://{peers}"),
            format!("--initial-advertise-peer-urls=http://{peers}"),
            format!("--initial-cluster=default=http://{peers}"),
        ]);
        let etcd = site.supervisor.spawn("etcd", &mut etcd)?;
        fs::write(site.dir().join("audit-policy.json"), audit::policy().to_string())?;

        let mut control_plane = Self { etcd_ports, controllers: None, api_server: None, _etcd: etcd };
        control_plane.start_api_server(site, api)?;
        Ok(control_plane)
    }

    pub fn api_server_pid(&self) -> Option<u32> {
        self.api_server.as_ref().map(Daemon::pid)
    }

    pub fn stop_api_server(&mut self) {
        self.api_server = None;
    }

    pub fn start_api_server(&mut self, site: &Site, api: &Api) -> Result<()> {
        self.stop_api_server();
        let [etcd, _] = &self.etcd_ports;
        let mut server = command(site, &(site.find_server)("kube-apiserver")?);
        server.args([
            format!("--etcd-servers=http://{etcd}"),
            format!("--secure-port={}", site.port.number()),
            format!("--service-cluster-ip-range={SERVICE_RANGE}"),
            format!("--advertise-address={HUB_IP}"),
            format!("--audit-log-path={}", audit::LOG),
        ]);
        server.args([
            "--tls-cert-file=tls.crt",
            "--tls-private-key-file=tls.key",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
            "--service-account-key-file=service-accounts.key",
            "--service-account-signing-key-file=service-accounts.key",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--kubelet-preferred-address-types=InternalIP",
            "--audit-policy-file=audit-policy.json",
            "--audit-log-maxsize=100000",
        ]);
        if site.tier() == Tier::ControlPlane {
            server.args(["--bind-address=127.0.0.1", "--endpoint-reconciler-type=none"]);
        }
        if site.has_short_timeouts() {
            server.args(timeouts::API_SERVER);
        }
        let server = self.api_server.insert(site.supervisor.spawn("kube-apiserver", &mut server)?);
        server.wait_until(|| api.get("/readyz")).map(drop)
    }

    /// Starts the controller manager. If one is running, it is killed first.
    pub fn start_controllers(&mut self, site: &Site, api: &Api) -> Result<()> {
        self.controllers = None;
        let controllers = match site.tier() {
            Tier::ControlPlane => CONTROLLERS.to_owned(),
            Tier::Node => format!("{CONTROLLERS},{NODE_CONTROLLERS}"),
        };
        let mut manager = command(site, &(site.find_server)("kube-controller-manager")?);
        manager.args(["--kubeconfig", KUBECONFIG, "--controllers", &controllers]).args([
            "--leader-elect=false",
            "--secure-port=0",
            "--root-ca-file=ca.crt",
            "--kube-api-qps=-1",
        ]);
        if site.has_short_timeouts() {
            manager.args(timeouts::CONTROLLER_MANAGER);
        }
        let manager = self.controllers.insert(site.supervisor.spawn("kube-controller-manager", &mut manager)?);
        manager.wait_until(|| api.get("/api/v1/namespaces/default/serviceaccounts/default")).map(drop)
    }
}

fn command(site: &Site, program: &Path) -> Command {
    let mut command = site.in_network(program);
    // These programs spend much of their CPU time collecting garbage, and a little more memory saves much of it.
    command.env("GOGC", "200");
    command
}
