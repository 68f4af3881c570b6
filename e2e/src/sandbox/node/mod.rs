//! A real node, with the programs that schedule, run and connect pods: the scheduler, the kubelet, containerd,
//! kube-proxy and CoreDNS.

mod config;
mod isolation;

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, PoisonError};

use anyhow::{Result, ensure};

pub use self::isolation::{Isolation, check, system};
use super::image::{BYTECODE, ENVIRONMENTS};
use super::process::{Daemon, Run, progress};
use super::{API_SERVICE_IP, Api, Image, KUBECONFIG, NODE_IP, NODE_NAME, POD_RANGE, Site, cache, programs};

pub struct Node {
    loaded: Mutex<HashSet<&'static str>>,
    daemons: Vec<Daemon>,
}

impl Node {
    pub fn start(site: &Site, api: &Api) -> Result<Self> {
        progress("starting the node");
        let mut node = Self { loaded: Mutex::default(), daemons: vec![start_containerd(site)?] };
        node.load(site, &Image::BASE)?;

        let (dir, isolation) = (site.dir(), site.isolation()?);
        let start = |name, flags: &[&str]| {
            let mut command = isolation.on_node(programs::kubernetes(name)?);
            site.supervisor.spawn(name, command.arg("--kubeconfig").arg(dir.join(KUBECONFIG)).args(flags))
        };
        let path_flag = |flag, path: PathBuf| format!("--{flag}={}", path.display());
        let mut kubelet = start(
            "kubelet",
            &[
                &path_flag("config", write(dir, "kubelet.json", &config::kubelet(dir))?),
                &path_flag("root-dir", dir.join("kubelet")),
                &format!("--node-ip={NODE_IP}"),
            ],
        )?;
        let scheduler = start("kube-scheduler", &["--leader-elect=false", "--secure-port=0"])?;
        let mut proxy = start(
            "kube-proxy",
            &[
                &format!("--cluster-cidr={POD_RANGE}"),
                // Zero leaves the machine's settings as they are.
                "--oom-score-adj=0",
                "--conntrack-max-per-core=0",
                "--conntrack-tcp-timeout-established=0",
                "--conntrack-tcp-timeout-close-wait=0",
            ],
        )?;
        let mut coredns = isolation.on_node(programs::node("coredns")?);
        coredns.arg("-conf").arg(write(dir, "Corefile", &config::coredns(dir))?);
        let coredns = site.supervisor.spawn("coredns", &mut coredns)?;

        kubelet.wait_until(|| {
            let taints = api.get(&format!("/api/v1/nodes/{NODE_NAME}"))?["spec"]["taints"].take();
            ensure!(taints.is_null(), "the node is tainted: {taints}");
            Ok(())
        })?;
        proxy.wait_until(|| {
            ensure!(isolation.on_node("iptables-save").run()?.contains(API_SERVICE_IP), "no rule for any Service");
            Ok(())
        })?;
        node.daemons.extend([kubelet, scheduler, proxy, coredns]);
        Ok(node)
    }

    pub fn load(&self, site: &Site, image: &Image) -> Result<()> {
        image.fetch()?;
        let mut loaded = self.loaded.lock().unwrap_or_else(PoisonError::into_inner);
        if !loaded.contains(image.name()) {
            progress(format_args!("loading {}", image.name()));
            let layout = tempfile::tempdir_in(site.dir())?;
            image.assemble(layout.path())?;
            let import = r#"tar --create --dereference -- * | ctr --address "$0" --namespace k8s.io images import -"#;
            let mut shell = site.isolation()?.outside("sh");
            shell.current_dir(&layout).args(["-c", import]).arg(site.dir().join(config::RUNTIME_SOCKET)).run()?;
            loaded.insert(image.name());
        }
        Ok(())
    }
}

fn start_containerd(site: &Site) -> Result<Daemon> {
    let (dir, isolation) = (site.dir(), site.isolation()?);
    let ctr = || -> Command {
        let mut ctr = isolation.outside("ctr");
        ctr.arg("--address").arg(dir.join(config::RUNTIME_SOCKET));
        ctr
    };
    let default_spec = serde_json::from_str(&ctr().args(["oci", "spec"]).run()?)?;
    let spec = config::base_spec(default_spec, &cache::section(ENVIRONMENTS)?, &cache::section(BYTECODE)?);
    write(dir, "base-spec.json", &spec)?;
    fs::create_dir(dir.join("cni"))?;
    write(dir, "cni/sandbox.conflist", &config::network())?;
    let config = write(dir, "containerd.toml", &config::containerd(dir, &system()?.join("usr/lib/cni")))?;

    let mut containerd =
        site.supervisor.spawn("containerd", isolation.on_node("containerd").arg("--config").arg(config))?;
    containerd.wait_until(|| {
        fs::metadata(dir.join(config::RUNTIME_SOCKET))?;
        ctr().arg("version").run()
    })?;
    Ok(containerd)
}

fn write(dir: &Path, name: &str, content: &impl ToString) -> Result<PathBuf> {
    let path = dir.join(name);
    fs::write(&path, content.to_string())?;
    Ok(path)
}
