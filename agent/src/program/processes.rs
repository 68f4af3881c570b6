//! The container's processes, as `/proc` shows them.

use std::{fs, io, process};

/// What the kernel tells of a process without touching its memory, and so without ever waiting for it.
#[derive(Clone, Debug, Default)]
pub struct Process {
    pub pid: u32,
    pub parent: u32,
    /// The first 15 bytes of its name.
    pub name: String,
    /// Its state in words, such as `disk sleep`.
    pub state: String,
}

/// Every live process but the agent, in the order of their ids.
pub fn others() -> io::Result<Vec<Process>> {
    let mut others = Vec::new();
    for entry in fs::read_dir("/proc")? {
        let pid = entry?.file_name().to_str().and_then(|name| name.parse().ok());
        others.extend(pid.filter(|pid| *pid != process::id()).and_then(live));
    }
    others.sort_by_key(|process| process.pid);
    Ok(others)
}

fn live(pid: u32) -> Option<Process> {
    let status = fs::read(format!("/proc/{pid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let field = |name| status.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
    let (_, state) = field("State:")?.trim_end_matches(')').split_once('(')?;
    // A process shows as a zombie once its first thread has ended, while the others may still hold a GPU.
    if matches!(state, "zombie" | "dead") && matches!(field("Threads:"), None | Some("0" | "1")) {
        return None;
    }
    Some(Process { pid, parent: field("PPid:")?.parse().ok()?, name: field("Name:")?.into(), state: state.into() })
}
