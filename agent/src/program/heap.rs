//! Making the C library give memory back.
//!
//! By default it would keep the 8 MiB or so that reading stacks takes for a moment. Safe code can change that only
//! through a variable that is read when a program starts, and which the command must not inherit.

use std::env;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;

const TUNABLES: &str = "GLIBC_TUNABLES";
const THRIFTY: &str =
    "glibc.malloc.arena_max=1:glibc.malloc.mmap_threshold=65536:glibc.malloc.mxfast=0:glibc.malloc.tcache_count=0";
/// This holds the container's own value of [`TUNABLES`], and its presence shows that the agent has started over.
const SAVED: &str = "TRAINYARD_SAVED_TUNABLES";

/// Starts the agent over with a thrifty heap. It returns if that has been done or cannot be.
pub fn tune() {
    if let (None, Ok(agent)) = (env::var_os(SAVED), env::current_exe()) {
        let saved = env::var_os(TUNABLES).unwrap_or_default();
        let _ = Command::new(agent).args(env::args_os().skip(1)).env(SAVED, saved).env(TUNABLES, THRIFTY).exec();
    }
}

/// The environment as the container gave it.
pub fn original_environment() -> impl Iterator<Item = (OsString, OsString)> {
    let is_tuned = env::var_os(SAVED).is_some();
    env::vars_os().filter_map(move |(name, value)| match name.to_str() {
        Some(TUNABLES) if is_tuned => None,
        Some(SAVED) => (!value.is_empty()).then(|| (TUNABLES.into(), value)),
        _ => Some((name, value)),
    })
}
