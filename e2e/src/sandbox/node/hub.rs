//! The private network in which the control plane of a sandbox with nodes runs, and which joins those nodes.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use super::addresses::Addresses;
use super::tools::Tools;
use crate::sandbox::HUB_IP;
use crate::sandbox::port::Port;
use crate::sandbox::process::{Daemon, Run, Supervisor};

/// A network namespace with no route out, and one way in: to the API server's port.
pub struct Hub {
    holder: Daemon,
    _forwarders: [Daemon; 2],
    tools: Tools,
}

impl Hub {
    pub fn start(supervisor: &Supervisor, port: &Port) -> Result<Self> {
        let tools = Tools::new()?;
        let mut unshare = tools.command("unshare");
        unshare.current_dir(supervisor.dir()).args(["--net", "sh", "-ec", include_str!("hub.sh"), "hub", HUB_IP]);
        let mut holder = supervisor.spawn("hub", &mut unshare)?;
        holder.wait_until(|| Ok(fs::metadata(supervisor.dir().join("hub-ready"))?))?;

        // The API server's port on the machine's loopback is forwarded, through a Unix socket, to the same port inside
        // the network namespace. One kubeconfig then works on both sides.
        let listen = "fork,backlog=1024";
        let mut inside = tools.command("nsenter");
        inside.arg(format!("--net=/proc/{}/ns/net", holder.pid())).arg("socat").current_dir(supervisor.dir());
        inside.args([format!("UNIX-LISTEN:api.sock,{listen}"), format!("TCP:{port},nodelay")]);
        let mut outside = tools.command("socat");
        outside.current_dir(supervisor.dir());
        outside.args([
            &format!("TCP-LISTEN:{},bind=127.0.0.1,reuseaddr,nodelay,{listen}", port.number()),
            "UNIX:api.sock",
        ]);
        let forwarders = [supervisor.spawn("socat", &mut inside)?, supervisor.spawn("socat", &mut outside)?];
        Ok(Self { holder, _forwarders: forwarders, tools })
    }

    /// Runs `program` in this network. It stays a direct child, which can be killed and started again.
    pub fn command(&self, program: &Path) -> Command {
        let mut command = Command::new("nsenter");
        command.arg(format!("--net={}", self.namespace().display())).arg(program);
        command
    }

    pub(super) fn namespace(&self) -> PathBuf {
        format!("/proc/{}/ns/net", self.holder.pid()).into()
    }

    pub(super) fn tools(&self) -> &Tools {
        &self.tools
    }

    /// Sends packets for a node's pods to that node.
    pub(super) fn add_route(&self, node: Addresses) -> Result<()> {
        self.run(&format!("ip route add {} via {}", node.pod_range(), node.ip()))
    }

    /// Removes the link that a node made when it booted.
    pub(super) fn unplug(&self, node: Addresses) -> Result<()> {
        self.run(&format!("ip link delete {}", node.name()))
    }

    /// Silently drops what passes between the API server and a node or its pods. DNS and other nodes stay in reach.
    pub(super) fn block(&self, node: Addresses) -> Result<()> {
        self.change_firewall("--append", node)
    }

    /// Undoes one [`block`](Self::block).
    pub(super) fn unblock(&self, node: Addresses) -> Result<()> {
        self.change_firewall("--delete", node)
    }

    fn change_firewall(&self, change: &str, node: Addresses) -> Result<()> {
        let addresses = format!("{},{}", node.ip(), node.pod_range());
        self.run(&format!("iptables {change} INPUT --source {addresses} --protocol tcp ! --dport 53 --jump DROP"))?;
        self.run(&format!("iptables {change} OUTPUT --destination {addresses} --protocol tcp ! --sport 53 --jump DROP"))
    }

    fn run(&self, line: &str) -> Result<()> {
        let mut command = self.tools.command("nsenter");
        command.arg(format!("--net={}", self.namespace().display())).args(line.split(' ')).run().map(drop)
    }
}
