//! Real nodes, with the programs that schedule, run and connect pods.
//!
//! The scheduler and CoreDNS run beside the control plane, in the network of the [`Hub`]. Each node has namespaces of
//! its own, with containerd, a kubelet and kube-proxy in them, and one link to the hub.

mod addresses;
mod boot;
mod config;
mod hub;
mod machine;
mod tools;

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{fs, thread};

use anyhow::{Context, Result};

use self::addresses::Addresses;
pub use self::hub::Hub;
use self::machine::Machine;
pub use self::tools::{check, system};
use super::process::{Daemon, join, progress};
use super::{Api, Image, KUBECONFIG, Site, programs};

pub struct Nodes {
    machines: BTreeMap<String, Mutex<Machine>>,
    _scheduler: Daemon,
    _dns: Daemon,
}

impl Nodes {
    /// Starts the site's nodes, whose programs use `token`, and waits until they can run pods.
    pub fn start(site: &Site, api: &Api, token: &str) -> Result<Self> {
        progress(if site.node_count == 1 { "starting the node" } else { "starting the nodes" });
        let mut scheduler = site.in_network(&programs::kubernetes("kube-scheduler")?);
        scheduler.args(["--kubeconfig", KUBECONFIG, "--leader-elect=false", "--secure-port=0"]);
        let scheduler = site.supervisor.spawn("kube-scheduler", &mut scheduler)?;
        fs::write(site.dir().join("Corefile"), config::coredns(site.cluster_domain()))?;
        let mut dns = site.in_network(&programs::node("coredns")?);
        let dns = site.supervisor.spawn("coredns", dns.args(["-conf", "Corefile"]))?;

        let machines = in_parallel((0..site.node_count).map(Addresses), |node| {
            Ok((node.name(), Mutex::new(Machine::start(site, api, token, node)?)))
        })?;
        let nodes = Self { machines: machines.into_iter().collect(), _scheduler: scheduler, _dns: dns };
        nodes.load(site, &Image::BASE)?;
        Ok(nodes)
    }

    pub fn names(&self) -> Vec<String> {
        self.machines.keys().cloned().collect()
    }

    pub fn get(&self, name: &str) -> Result<MutexGuard<'_, Machine>> {
        self.machines.get(name).map(lock).with_context(|| format!("this sandbox has no node {name}"))
    }

    pub fn load(&self, site: &Site, image: &Image) -> Result<()> {
        image.fetch()?;
        let mut lacking: Vec<_> = self.machines.values().map(lock).filter(|machine| !machine.has(image)).collect();
        if !lacking.is_empty() {
            progress(format_args!("loading {}", image.name()));
            let layout = tempfile::tempdir_in(site.dir())?;
            image.assemble(layout.path())?;
            let machines = lacking.iter_mut().map(|machine| &mut **machine);
            in_parallel(machines, |machine| machine.import(site, image, layout.path()))?;
        }
        Ok(())
    }
}

fn lock(machine: &Mutex<Machine>) -> MutexGuard<'_, Machine> {
    machine.lock().unwrap_or_else(PoisonError::into_inner)
}

fn in_parallel<I: Send, O: Send>(
    inputs: impl Iterator<Item = I>,
    work: impl Fn(I) -> Result<O> + Sync,
) -> Result<Vec<O>> {
    thread::scope(|scope| {
        let threads: Vec<_> = inputs.map(|input| scope.spawn(|| work(input))).collect();
        threads.into_iter().map(join).collect()
    })
}
