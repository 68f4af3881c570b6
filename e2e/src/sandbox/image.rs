//! Container images, built from a list of packages with no registry and no image builder.
//!
//! An image is a Debian layer and a layer of its own files. Its Python environment can be gigabytes, so it is not in a
//! layer. It stays in the cache, which every container mounts read-only, and is never packed, hashed or copied.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;

use anyhow::{Context, Result};
use serde_json::json;

use super::process::{Run, join};
use super::{cache, debian, programs};

/// The cache's folder of Python environments.
pub(super) const ENVIRONMENTS: &str = "environments";
/// The cache's folder for the bytecode that Python compiles from those environments. Pods may write to it.
pub(super) const BYTECODE: &str = "bytecode";

/// A shell, its usual commands, and the libraries that Python wheels expect of a system.
const BASE: &[&str] = &[
    "bash",
    "coreutils",
    "dash",
    "grep",
    "gzip",
    "hostname",
    "libc-bin",
    "libgomp1",
    "libstdc++6",
    "procps",
    "sed",
    "tar",
];

/// A function that finds or builds a file on this machine.
pub type Source = fn() -> Result<PathBuf>;

/// What an image holds. Each part is fetched once, and cached under its list of packages.
#[derive(Clone, Copy, Debug)]
pub struct Image {
    /// The full names under which pods find it, such as `docker.io/library/python:3.12`. The tag `latest` works only
    /// in a pod that sets its pull policy to `IfNotPresent`, because the kubelet would otherwise try to pull it.
    pub names: &'static [&'static str],
    /// Packages to install on a complete Debian system. With none, the system is a shell and little else.
    pub debian: &'static [&'static str],
    /// conda-forge packages, installed in `/opt/env`.
    pub conda: &'static [&'static str],
    /// Python packages from the package index, installed in `/opt/env` after those of conda-forge.
    pub pypi: &'static [&'static str],
    /// More files, each with its absolute path in the image.
    pub files: &'static [(&'static str, Source)],
    /// Environment variables, as `NAME=value`.
    pub env: &'static [&'static str],
    /// The program and arguments that come before the command, as with Docker's `ENTRYPOINT`.
    pub entrypoint: &'static [&'static str],
    /// The default command.
    pub command: &'static [&'static str],
    /// The user, by number.
    pub user: u32,
}

impl Image {
    /// An image with a shell and its usual commands, which by default sleeps until it is stopped. Every node has it,
    /// and the other images are defined as changes to it.
    pub const BASE: Self = Self {
        names: &["localhost/base:sandbox"],
        debian: &[],
        conda: &[],
        pypi: &[],
        files: &[],
        env: &[],
        entrypoint: &[],
        command: &["sh", "-c", "trap exit TERM; sleep infinity & wait"],
        user: 0,
    };

    /// The first of its names, which is the one that tests use.
    pub fn name(&self) -> &'static str {
        self.names.first().copied().unwrap_or_default()
    }

    /// Fetches the image's Debian system and Python environment into the cache.
    pub fn fetch(&self) -> Result<()> {
        thread::scope(|scope| {
            let system = scope.spawn(|| self.system());
            self.environment()?;
            join(system).map(drop)
        })
    }

    /// Lays the image out in the empty folder `dir` as `docker save` would, with links in place of copies.
    pub(super) fn assemble(&self, dir: &Path) -> Result<()> {
        let own = tempfile::tempdir_in(dir)?;
        let mut env = vec!["PATH=/opt/env/bin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin".to_owned()];
        env.extend(self.env.iter().map(ToString::to_string));
        if let Some(environment) = self.environment()? {
            fs::create_dir(own.path().join("opt"))?;
            symlink(&environment, own.path().join("opt/env"))?;
            // The cache is usually in root's home, which Debian closes to other users.
            fs::create_dir(own.path().join("root"))?;
            let bytecode = cache::section(BYTECODE)?.join(environment.file_name().unwrap_or_default());
            env.push(format!("PYTHONPYCACHEPREFIX={}", bytecode.display()));
        }
        for (path, source) in self.files {
            let (source, target) = (fs::canonicalize(source()?)?, own.path().join(path.trim_start_matches('/')));
            fs::create_dir_all(target.parent().unwrap_or(own.path()))?;
            fs::hard_link(&source, &target).or_else(|_| fs::copy(&source, &target).map(drop))?;
        }

        let system = self.system()?;
        symlink(system.join("layer.tar"), dir.join("system.tar"))?;
        let digests = [fs::read_to_string(system.join("digest"))?, pack(own.path(), &dir.join("own.tar"))?];
        let config = json!({
            "os": "linux",
            "architecture": if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" },
            "config": {"Env": env, "Entrypoint": self.entrypoint, "Cmd": self.command, "User": self.user.to_string()},
            "rootfs": {"type": "layers", "diff_ids": digests},
        });
        let manifest = json!([{"Config": "config.json", "RepoTags": self.names, "Layers": ["system.tar", "own.tar"]}]);
        fs::write(dir.join("config.json"), config.to_string())?;
        Ok(fs::write(dir.join("manifest.json"), manifest.to_string())?)
    }

    /// The folder with the Debian layer and its digest.
    fn system(&self) -> Result<PathBuf> {
        let what = format!("a Debian system {}", self.debian.join(" "));
        cache::entry("layers", (BASE, self.debian), what.trim_end(), |dir| {
            let root = dir.join("root");
            if self.debian.is_empty() {
                debian::unpack(&root, BASE)?;
                add_system_files(&root)?;
            } else {
                debian::install(&root, &[BASE, self.debian].concat())?;
            }
            fs::write(dir.join("digest"), pack(&root, &dir.join("layer.tar"))?)?;
            Ok(fs::remove_dir_all(root)?)
        })
    }

    fn environment(&self) -> Result<Option<PathBuf>> {
        let fill = |prefix: &Path| {
            programs::conda_create(prefix, self.conda)?;
            if !self.pypi.is_empty() {
                let mut uv = Command::new(programs::node("uv")?);
                uv.args(["pip", "install", "--quiet", "--python"]).arg(prefix).args(self.pypi).run()?;
            }
            Ok(())
        };
        let what = [self.conda, self.pypi].concat().join(" ");
        (!what.is_empty()).then(|| cache::entry(ENVIRONMENTS, (self.conda, self.pypi), &what, fill)).transpose()
    }
}

/// Adds the folders and files that the packages' scripts would have created, had they been run.
fn add_system_files(root: &Path) -> Result<()> {
    for dir in ["etc", "root", "tmp", "usr/local/bin"] {
        fs::create_dir_all(root.join(dir))?;
    }
    fs::set_permissions(root.join("tmp"), Permissions::from_mode(0o1777))?;
    fs::write(root.join("etc/passwd"), "root:x:0:0::/root:/bin/bash\nnobody:x:65534:65534::/:/bin/false\n")?;
    fs::write(root.join("etc/group"), "root:x:0:\nnogroup:x:65534:\n")?;
    Ok(fs::write(root.join("etc/nsswitch.conf"), "hosts: files dns\n")?)
}

/// Packs the folder `root` as an uncompressed layer, and returns its digest.
fn pack(root: &Path, layer: &Path) -> Result<String> {
    fs::set_permissions(root, Permissions::from_mode(0o755))?;
    Command::new("tar").args(["--create", "--file"]).arg(layer).arg("--directory").arg(root).arg(".").run()?;
    let sum = Command::new(programs::kubernetes("openssl")?).args(["sha256", "-r"]).arg(layer).run()?;
    Ok(format!("sha256:{}", sum.split(' ').next().context("openssl printed no digest")?))
}
