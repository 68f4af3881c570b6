//! A node's namespaces and programs, from one power-on to the next power-off.

use std::fs;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use super::addresses::Addresses;
use super::config;
use super::tools::UNSHARE;
use crate::sandbox::process::{Daemon, Run, send_signal};
use crate::sandbox::{API_SERVICE_IP, CLUSTER_RANGE, HUB_IP, SERVICE_RANGE, Site, programs};

/// A node that is on. Its processes end when this is dropped.
pub struct Boot {
    /// The id that the kubelet reports as `bootID`.
    pub id: String,
    pub kubelet: Daemon,
    proxy: Daemon,
    _containerd: Daemon,
    namespaces: Namespaces,
}

impl Boot {
    /// Starts the node whose configuration is in `dir`, and does not wait for it to reach the API server.
    pub fn start(site: &Site, node: Addresses, dir: &Path) -> Result<Self> {
        let namespaces = Namespaces::create(site, node, dir)?;
        let start = |name: &str, program: PathBuf, flags: &[String]| {
            site.supervisor.spawn(&format!("{}-{name}", node.name()), namespaces.command(site, program)?.args(flags))
        };
        let path_flag = |flag, name| format!("--{flag}={}", dir.join(name).display());

        let mut containerd = start("containerd", "containerd".into(), &[path_flag("config", "containerd.toml")])?;
        containerd.wait_until(|| {
            // ctr is slow to try again if nothing listens yet.
            UnixStream::connect(dir.join(config::RUNTIME_SOCKET))?;
            let mut ctr = site.hub()?.tools().command("ctr");
            ctr.args([&path_flag("address", config::RUNTIME_SOCKET), "version"]).run()
        })?;
        let kubelet = start(
            "kubelet",
            programs::kubernetes("kubelet")?,
            &[
                path_flag("kubeconfig", "kubeconfig"),
                path_flag("config", "kubelet.json"),
                path_flag("root-dir", "kubelet"),
                format!("--node-ip={}", node.ip()),
            ],
        )?;
        let proxy = start(
            "kube-proxy",
            programs::kubernetes("kube-proxy")?,
            &[
                path_flag("kubeconfig", "kubeconfig"),
                format!("--cluster-cidr={CLUSTER_RANGE}"),
                // Without this, kube-proxy waits for the kubelet to report the address.
                format!("--bind-address={}", node.ip()),
                // Zero leaves the machine's settings as they are.
                "--oom-score-adj=0".into(),
                "--conntrack-max-per-core=0".into(),
                "--conntrack-tcp-timeout-established=0".into(),
                "--conntrack-tcp-timeout-close-wait=0".into(),
            ],
        )?;
        let id = fs::read_to_string(dir.join("boot-id"))?.trim().to_owned();
        Ok(Self { id, kubelet, proxy, _containerd: containerd, namespaces })
    }

    /// Waits until the node's pods can reach Services.
    pub fn wait_for_proxy(&mut self, site: &Site) -> Result<()> {
        self.proxy.wait_until(|| {
            let rules = self.namespaces.command(site, "iptables-save")?.run()?;
            ensure!(rules.contains(API_SERVICE_IP), "no rule for any Service");
            Ok(())
        })
    }

    /// Kills process 1, and waits until the kernel has ended all the others.
    pub fn end(mut self) -> Result<()> {
        let Namespaces { holder, init } = &mut self.namespaces;
        if holder.exit_status().is_none() {
            send_signal("KILL", *init)?;
        }
        holder.wait().map(drop)
    }
}

/// Network, mount, pid and UTS namespaces, which `boot.sh` has set up.
struct Namespaces {
    /// The parent of their process 1, which takes that process along when it is killed.
    holder: Daemon,
    /// The machine's id for their process 1.
    init: u32,
}

impl Namespaces {
    fn create(site: &Site, node: Addresses, dir: &Path) -> Result<Self> {
        let (hub, pid_file) = (site.hub()?, dir.join("pid"));
        // The script fills this file last, so it must not still hold the id of an earlier boot.
        fs::write(&pid_file, "")?;
        let mut unshare = hub.tools().command("unshare");
        unshare.current_dir(dir).args(UNSHARE).args(["sh", "-ec", include_str!("boot.sh"), "boot"]);
        unshare.envs([
            ("NAME", node.name()),
            ("IP", node.ip()),
            ("MAC", node.mac()),
            ("POD_GATEWAY", node.pod_gateway()),
        ]);
        unshare.envs([("CGROUP", config::cgroup(dir)), ("HUB_NAMESPACE", hub.namespace())]);
        unshare.envs([("HUB_IP", HUB_IP), ("CLUSTER_RANGE", CLUSTER_RANGE), ("SERVICE_RANGE", SERVICE_RANGE)]);
        let mut holder = site.supervisor.spawn(&format!("{}-boot", node.name()), &mut unshare)?;
        let init = holder.wait_until(|| Ok(fs::read_to_string(&pid_file)?.trim().parse()?))?;
        Ok(Self { holder, init })
    }

    /// Runs `program` in them, with the node's tools on its `PATH`.
    fn command(&self, site: &Site, program: impl AsRef<Path>) -> Result<Command> {
        let mut command = site.hub()?.tools().command("nsenter");
        command.args(["--target", &self.init.to_string(), "--net", "--mount", "--pid", "--uts"]).arg(program.as_ref());
        Ok(command)
    }
}
