//! Debian packages, unpacked into folders of the cache. The machine's own packages and services are left alone.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use super::process::Run;

/// Unpacks `packages` and all that they depend on into the new folder `root`, without running their scripts.
pub fn unpack(root: &Path, packages: &[&str]) -> Result<()> {
    Ok(fs::remove_dir_all(fetch_into(root, packages)?)?)
}

/// Makes `root` a small Debian system in which `packages` are installed and configured.
pub fn install(root: &Path, packages: &[&str]) -> Result<()> {
    let archives = fetch_into(root, &[&["?essential"], packages].concat())?;
    let mut configure = Command::new("unshare");
    configure.args(["--mount", "--net", "--pid", "--uts", "--fork", "--kill-child"]);
    configure.args(["sh", "-ec", include_str!("configure.sh"), "configure"]).arg(root).run()?;
    Ok(fs::remove_dir_all(archives)?)
}

/// Downloads and extracts `packages` into `root`, and returns the folder within it that holds their archives.
fn fetch_into(root: &Path, packages: &[&str]) -> Result<PathBuf> {
    let archives = root.join("archives");
    fs::create_dir_all(archives.join("partial"))?;
    download(&archives, packages)?;

    // Some packages still ship files in the folders that have become links into /usr.
    for merged in ["bin", "sbin", "lib", "lib64"] {
        fs::create_dir_all(root.join("usr").join(merged))?;
        symlink(Path::new("usr").join(merged), root.join(merged))?;
    }
    let extract = r#"for archive in archives/*.deb; do
        dpkg-deb --fsys-tarfile "$archive" | tar --extract --keep-directory-symlink \
            --exclude=./usr/share/doc --exclude=./usr/share/man --exclude=./usr/share/locale
    done"#;
    Command::new("bash").current_dir(root).args(["-eo", "pipefail", "-c", extract]).run()?;
    Ok(archives)
}

fn download(archives: &Path, packages: &[&str]) -> Result<()> {
    let apt = |lists: Option<&Path>| {
        let mut apt = Command::new("apt-get");
        // An empty status file tells apt that nothing is installed, so it fetches every dependency.
        apt.args(["--quiet", "--yes", "-oDir::State::status=/dev/null", "-oDebug::NoLocking=1"]);
        apt.args(["-oDir::Cache::pkgcache=", "-oDir::Cache::srcpkgcache=", "-oAPT::Sandbox::User=root"]);
        apt.arg(format!("-oDir::Cache::archives={}", archives.display()));
        apt.args(lists.map(|lists| format!("-oDir::State::lists={}", lists.display())));
        apt
    };
    let fetch = |lists| apt(lists).args(["install", "--download-only", "--no-install-recommends"]).args(packages).run();
    if fetch(None).is_err() {
        // The machine's package lists are missing or stale.
        let lists = archives.join("lists");
        fs::create_dir_all(lists.join("partial"))?;
        // The machine's update hooks are meant for its own package lists, and some of them start services.
        let no_hooks = archives.join("apt.conf");
        fs::write(&no_hooks, "#clear APT::Update;\n")?;
        // The update also fails if an unrelated source is unreachable, so its error counts only if the fetch fails too.
        let updated = apt(Some(&lists)).arg("--config-file").arg(no_hooks).arg("update").run();
        fetch(Some(&lists)).map_err(|error| updated.err().unwrap_or(error))?;
    }
    Ok(())
}
