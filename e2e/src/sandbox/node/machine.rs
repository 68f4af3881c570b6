//! One node: its files, which outlast a power-off, and the faults that it can suffer.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde_json::Value;

use super::addresses::Addresses;
use super::boot::Boot;
use super::{config, tools};
use crate::sandbox::image::{BYTECODE, ENVIRONMENTS};
use crate::sandbox::process::Run;
use crate::sandbox::{Api, HUB_IP, Image, Site, cache, credentials};

/// The taints that Kubernetes takes off a node some time after it has become ready.
const TAINTS_OF_ABSENCE: [&str; 2] = ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"];

pub struct Machine {
    addresses: Addresses,
    dir: PathBuf,
    images: HashSet<&'static str>,
    connected: bool,
    /// There is none while the node is off.
    boot: Option<Boot>,
}

impl Machine {
    /// Registers and starts a node whose programs use `token`, and waits until it can run pods.
    pub fn start(site: &Site, api: &Api, token: &str, addresses: Addresses) -> Result<Self> {
        let dir = site.dir().join(addresses.name());
        configure(site, token, addresses, &dir)?;
        site.hub()?.add_route(addresses)?;
        api.post("/api/v1/nodes", &config::object(addresses))?;

        let boot = Some(Boot::start(site, addresses, &dir)?);
        let mut machine = Self { addresses, dir, images: HashSet::new(), connected: true, boot };
        machine.wait_ready(site, api)?;
        Ok(machine)
    }

    pub fn has(&self, image: &Image) -> bool {
        self.images.contains(image.name())
    }

    /// Imports an image that has been assembled in `layout`.
    pub fn import(&mut self, site: &Site, image: &Image, layout: &Path) -> Result<()> {
        ensure!(self.boot.is_some(), "cannot load {} while {} is off", image.name(), self.addresses.name());
        let import = r#"tar --create --dereference -- * | ctr --address "$0" --namespace k8s.io images import -"#;
        let mut shell = site.hub()?.tools().command("sh");
        shell.current_dir(layout).args(["-c", import]).arg(self.dir.join(config::RUNTIME_SOCKET)).run()?;
        self.images.insert(image.name());
        Ok(())
    }

    pub fn power_off(&mut self, site: &Site) -> Result<()> {
        let Some(boot) = self.boot.take() else { return Ok(()) };
        // The kernel closes the connections of the processes that it ends. With the link gone, no peer hears of that.
        site.hub()?.unplug(self.addresses)?;
        boot.end()
    }

    pub fn power_on(&mut self, site: &Site, api: &Api) -> Result<()> {
        if self.boot.is_none() {
            self.boot = Some(Boot::start(site, self.addresses, &self.dir)?);
        }
        self.wait_ready(site, api)
    }

    pub fn disconnect(&mut self, site: &Site) -> Result<()> {
        if self.connected {
            site.hub()?.block(self.addresses)?;
            self.connected = false;
        }
        Ok(())
    }

    pub fn reconnect(&mut self, site: &Site, api: &Api) -> Result<()> {
        if !self.connected {
            site.hub()?.unblock(self.addresses)?;
            self.connected = true;
            self.wait_heartbeat(api)?;
        }
        self.wait_ready(site, api)
    }

    /// Waits until the kubelet next renews its lease. Until then, a node that looks ready may be about to be lost.
    fn wait_heartbeat(&mut self, api: &Api) -> Result<()> {
        let Some(boot) = &mut self.boot else { return Ok(()) };
        let lease = format!("/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/{}", self.addresses.name());
        let renewed = || api.get(&lease).map(|mut lease| lease["spec"]["renewTime"].take());
        let before = renewed()?;
        boot.kubelet.wait_until(|| {
            ensure!(renewed()? != before, "its lease was last renewed at {before}");
            Ok(())
        })
    }

    /// Waits until the node can run pods, unless it is off or disconnected.
    fn wait_ready(&mut self, site: &Site, api: &Api) -> Result<()> {
        let (Some(boot), true) = (&mut self.boot, self.connected) else { return Ok(()) };
        let path = format!("/api/v1/nodes/{}", self.addresses.name());
        boot.kubelet.wait_until(|| ensure_ready(&api.get(&path)?, &boot.id))?;
        boot.wait_for_proxy(site)
    }
}

fn ensure_ready(node: &Value, boot_id: &str) -> Result<()> {
    let (status, taints) = (&node["status"], &node["spec"]["taints"]);
    ensure!(status["nodeInfo"]["bootID"] == boot_id, "the node has not reported since it was powered on");
    let mut conditions = status["conditions"].as_array().into_iter().flatten();
    let ready = conditions.find(|condition| condition["type"] == "Ready").unwrap_or(&Value::Null);
    ensure!(ready["status"] == "True", "the node is not ready: {ready}");
    let mut keys = taints.as_array().into_iter().flatten().filter_map(|taint| taint["key"].as_str());
    ensure!(!keys.any(|key| TAINTS_OF_ABSENCE.contains(&key)), "the node is tainted: {taints}");
    Ok(())
}

/// Writes the files that the node's programs are started with into the new folder `dir`.
fn configure(site: &Site, token: &str, node: Addresses, dir: &Path) -> Result<()> {
    let default_spec = serde_json::from_str(&site.hub()?.tools().command("ctr").args(["oci", "spec"]).run()?)?;
    let spec = config::base_spec(default_spec, &cache::section(ENVIRONMENTS)?, &cache::section(BYTECODE)?);
    let server = format!("{HUB_IP}:{}", site.port.number());
    fs::create_dir_all(dir.join("cni"))?;
    for (name, content) in [
        ("base-spec.json", spec.to_string()),
        ("cni/sandbox.conflist", config::network(node).to_string()),
        ("containerd.toml", config::containerd(dir, &tools::system()?.join("usr/lib/cni"))),
        ("kubeconfig", credentials::kubeconfig(site.dir(), server, token)),
        ("kubelet.json", config::kubelet(dir, site.cluster_domain(), site.has_short_timeouts()).to_string()),
    ] {
        fs::write(dir.join(name), content)?;
    }
    Ok(())
}
