//! The private namespaces that a cluster with a node lives in.

use std::ffi::OsString;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::sandbox::port::Port;
use crate::sandbox::process::{Daemon, Run, Supervisor};
use crate::sandbox::{NODE_IP, NODE_NAME, SERVICE_RANGE, cache, debian, programs};

const PACKAGES: &[&str] =
    &["conntrack", "containerd", "containernetworking-plugins", "iproute2", "iptables", "runc", "socat"];

const UNSHARE: [&str; 7] = ["--net", "--mount", "--pid", "--uts", "--fork", "--kill-child", "--mount-proc"];

/// Whether this machine can run a node. The error is one line on what is missing.
pub fn check() -> Result<()> {
    ensure!(cfg!(target_os = "linux"), "a node needs Linux");
    ensure!(programs::find_in("PATH", "apt-get").is_some(), "a node needs apt-get: use Debian or Ubuntu");
    let allowed = Command::new("unshare").args(UNSHARE).arg("true").run().is_ok();
    ensure!(allowed, "a node needs root, and the right to create namespaces: use sudo, or a privileged container");
    Ok(())
}

/// The folder in which the node's Debian packages are unpacked.
pub fn system() -> Result<PathBuf> {
    cache::entry("programs", PACKAGES, &PACKAGES.join(" "), |root| {
        debian::unpack(root, PACKAGES)?;
        for name in ["iptables", "ip6tables"] {
            for suffix in ["", "-save", "-restore"] {
                symlink("xtables-nft-multi", root.join(format!("usr/sbin/{name}{suffix}")))?;
            }
        }
        // The programs run under the machine's loader, which works only with the machine's own C library.
        let libraries = libraries(root);
        for file in Command::new("dpkg-query").args(["--listfiles", "libc6"]).run()?.lines().map(Path::new) {
            let _ = fs::remove_file(libraries.join(file.file_name().unwrap_or_default()));
        }
        Ok(())
    })
}

fn libraries(system: &Path) -> PathBuf {
    system.join(format!("usr/lib/{}-linux-gnu", env::consts::ARCH))
}

/// Network, mount, pid and UTS namespaces, with no route out and one way in: to the API server's port.
pub struct Isolation {
    holder: Daemon,
    _forwarders: [Daemon; 2],
    tools: Tools,
}

impl Isolation {
    pub fn start(supervisor: &Supervisor, port: &Port) -> Result<Self> {
        let tools = Tools::new()?;
        let mut unshare = tools.command("unshare");
        unshare.current_dir(supervisor.dir()).args(UNSHARE);
        unshare.args(["sh", "-ec", include_str!("isolate.sh"), "isolate", NODE_IP, SERVICE_RANGE, NODE_NAME]);
        let mut holder = supervisor.spawn("isolate", &mut unshare)?;
        holder.wait_until(|| Ok(fs::metadata(supervisor.dir().join("isolated"))?))?;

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

    /// Runs `program` in the network and UTS namespaces only, so that it stays a direct child, which can be killed and
    /// started again.
    pub fn in_network(&self, program: &Path) -> Command {
        let mut command = Command::new("nsenter");
        command.args(["--target", &self.holder.pid().to_string(), "--net", "--uts"]).arg(program);
        command
    }

    /// Runs `program` in all the namespaces, with the node's tools on its `PATH`.
    pub fn on_node(&self, program: impl AsRef<Path>) -> Command {
        let holder = self.holder.pid();
        let mut command = self.tools.command("nsenter");
        command.args(["--target", &holder.to_string(), "--net", "--mount", "--uts"]);
        command.arg(format!("--pid=/proc/{holder}/ns/pid_for_children")).arg(program.as_ref());
        command
    }

    /// Runs `program` outside the namespaces, with the node's tools on its `PATH`.
    pub fn outside(&self, program: &str) -> Command {
        self.tools.command(program)
    }
}

/// The search paths with which the node's Debian packages run from the cache, without being installed.
struct Tools {
    path: OsString,
    libraries: PathBuf,
}

impl Tools {
    fn new() -> Result<Self> {
        let system = system()?;
        let preferred = env::var_os(programs::PATH_VARIABLE).unwrap_or_default();
        let preferred = env::split_paths(&preferred).filter_map(|dir| std::path::absolute(dir).ok());
        let own = [system.join("usr/bin"), system.join("usr/sbin")];
        let machine = ["/usr/bin", "/usr/sbin", "/bin", "/sbin"].map(PathBuf::from);
        let path =
            env::join_paths(preferred.chain(own).chain(machine)).context("the cache's path has a colon in it")?;
        Ok(Self { path, libraries: libraries(&system) })
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("PATH", &self.path).env("LD_LIBRARY_PATH", &self.libraries);
        command.env("XTABLES_LIBDIR", self.libraries.join("xtables"));
        command
    }
}
