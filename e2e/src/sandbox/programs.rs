//! Finding programs: in `TRAINYARD_SANDBOX_PATH`, or else in conda-forge or Debian packages fetched into the cache.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::process::Run;
use super::{cache, debian};

/// The environment variable that lists directories to take programs from, separated as in `PATH`.
pub(super) const PATH_VARIABLE: &str = "TRAINYARD_SANDBOX_PATH";

const CONTROL_PLANE: &[&str] = &["kubernetes=1.34.3", "etcd>=3.4.16", "openssl=3"];
const OLDEST_SERVERS: &[&str] = &["kubernetes-server=1.30.3"];

/// A program of Kubernetes itself, or `etcd` or `openssl`.
pub fn kubernetes(name: &str) -> Result<PathBuf> {
    from_conda(name, CONTROL_PLANE)
}

/// A server of the [oldest supported Kubernetes](super::OLDEST_KUBERNETES), such as `kube-apiserver`. It is always
/// conda-forge's, because the one in `TRAINYARD_SANDBOX_PATH` could be of any version.
pub fn oldest_kubernetes(name: &str) -> Result<PathBuf> {
    fetch_from_conda(name, OLDEST_SERVERS)
}

/// A program that only a sandbox with a node needs: `coredns` or `uv`.
pub(super) fn node(name: &str) -> Result<PathBuf> {
    from_conda(name, &["coredns", "uv"])
}

/// The program `name`, which one of the conda-forge `packages` provides.
pub fn from_conda(name: &str, packages: &[&str]) -> Result<PathBuf> {
    if let Some(program) = find_in(PATH_VARIABLE, name) {
        return Ok(program);
    }
    fetch_from_conda(name, packages)
}

fn fetch_from_conda(name: &str, packages: &[&str]) -> Result<PathBuf> {
    let prefix = cache::entry("programs", packages, &packages.join(" "), |prefix| conda_create(prefix, packages))?;
    Ok(prefix.join("bin").join(name))
}

/// The program `name`, which one of the Debian `packages` provides and which needs no library but the machine's.
pub fn from_debian(name: &str, packages: &[&str]) -> Result<PathBuf> {
    if let Some(program) = find_in(PATH_VARIABLE, name) {
        return Ok(program);
    }
    let root = cache::entry("programs", ("debian", packages), name, |root| debian::unpack(root, packages))
        .with_context(|| format!("cannot fetch {name} with apt: set {PATH_VARIABLE} to a directory that has it"))?;
    Ok(root.join("usr/bin").join(name))
}

/// Installs conda-forge `packages` in the new environment `prefix`.
pub(super) fn conda_create(prefix: &Path, packages: &[&str]) -> Result<()> {
    let client = ["micromamba", "mamba", "conda"].iter().find_map(|name| find_in("PATH", name)).with_context(|| {
        format!(
            "no conda-forge client: install micromamba, mamba or conda, or set {PATH_VARIABLE} to a directory with the \
             programs of {}",
            packages.join(" ")
        )
    })?;
    let mut create = Command::new(&client);
    create.args(["create", "--yes", "--override-channels", "--channel", "conda-forge", "--prefix"]);
    create.arg(prefix).args(packages);
    if client.ends_with("micromamba") {
        create.arg("--no-pyc");
    }
    create.run().map(drop)
}

/// The file `name` in the directories that the environment variable `list` names.
pub(super) fn find_in(list: &str, name: &str) -> Option<PathBuf> {
    let found = env::split_paths(&env::var_os(list)?).map(|dir| dir.join(name)).find(|path| path.is_file())?;
    std::path::absolute(found).ok()
}
