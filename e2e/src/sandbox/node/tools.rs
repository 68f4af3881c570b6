//! The Debian programs that nodes and their network are made with, and whether this machine can run them.

use std::ffi::OsString;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::sandbox::process::Run;
use crate::sandbox::{cache, debian, programs};

const PACKAGES: &[&str] =
    &["conntrack", "containerd", "containernetworking-plugins", "iproute2", "iptables", "runc", "socat"];

/// The flags with which `unshare` gives a node its namespaces.
pub const UNSHARE: [&str; 6] = ["--net", "--mount", "--pid", "--uts", "--fork", "--kill-child"];

/// Whether this machine can run a node. The error is one line on what is missing.
pub fn check() -> Result<()> {
    ensure!(cfg!(target_os = "linux"), "a node needs Linux");
    ensure!(programs::find_in("PATH", "apt-get").is_some(), "a node needs apt-get: use Debian or Ubuntu");
    let allowed = Command::new("unshare").args(UNSHARE).args(["--mount-proc", "true"]).run().is_ok();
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

/// The search paths with which the node's Debian packages run from the cache, without being installed.
pub struct Tools {
    path: OsString,
    libraries: PathBuf,
}

impl Tools {
    pub fn new() -> Result<Self> {
        let system = system()?;
        let preferred = env::var_os(programs::PATH_VARIABLE).unwrap_or_default();
        let preferred = env::split_paths(&preferred).filter_map(|dir| std::path::absolute(dir).ok());
        let own = [system.join("usr/bin"), system.join("usr/sbin")];
        let machine = ["/usr/bin", "/usr/sbin", "/bin", "/sbin"].map(PathBuf::from);
        let path =
            env::join_paths(preferred.chain(own).chain(machine)).context("the cache's path has a colon in it")?;
        Ok(Self { path, libraries: libraries(&system) })
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("PATH", &self.path).env("LD_LIBRARY_PATH", &self.libraries);
        command.env("XTABLES_LIBDIR", self.libraries.join("xtables"));
        command
    }
}
