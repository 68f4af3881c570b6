//! What is fetched or built once and shared by every sandbox of this user.

use std::env;
use std::fs::{self, File, TryLockError};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result};

use super::process::progress;

/// The folder of the cache that is named `section`. It is created if it is missing.
pub fn section(section: &str) -> Result<PathBuf> {
    let set = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let base = set("XDG_CACHE_HOME").or_else(|| Some(set("HOME")?.join(".cache")));
    let dir = base.context("set HOME or XDG_CACHE_HOME, for the sandbox's cache")?.join("trainyard").join(section);
    fs::create_dir_all(&dir).with_context(|| format!("cannot create {}", dir.display()))?;
    Ok(dir)
}

/// The directory for `key`, which `fill` creates the first time. `what` names its content in progress lines.
///
/// While one process runs `fill`, the others wait for it. A `fill` that was interrupted is started afresh.
pub fn entry(within: &str, key: impl Hash, what: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let mut hasher = DefaultHasher::new();
    key.hash(&mut hasher);
    let dir = section(within)?.join(format!("{:016x}", hasher.finish()));
    let complete = dir.join(".complete");
    if complete.exists() {
        return Ok(dir);
    }

    let lock = File::create(dir.with_extension("lock"))?;
    if let Err(TryLockError::WouldBlock) = lock.try_lock() {
        progress(format_args!("waiting for {what}, which is already being fetched"));
        lock.lock()?;
    }
    if !complete.exists() {
        progress(format_args!("fetching {what}"));
        let started = Instant::now();
        if dir.exists() {
            fs::remove_dir_all(&dir)?;
        }
        fill(&dir)?;
        fs::write(complete, what)?;
        progress(format_args!("fetched {what} in {} s", started.elapsed().as_secs()));
    }
    Ok(dir)
}
