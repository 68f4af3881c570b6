//! The kernel's count of the container's processes that it has killed for lack of memory.

use std::fs;

/// The count, where the container's cgroup can be read.
pub fn kills() -> Option<u64> {
    let cgroups = fs::read_to_string("/proc/self/cgroup").ok()?;
    cgroups.lines().find_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        let (mount, file) = match controllers {
            "" => ("/sys/fs/cgroup", "memory.events"),
            "memory" => ("/sys/fs/cgroup/memory", "memory.oom_control"),
            _ => return None,
        };
        // A privileged container sees the node's whole tree, and any other has its own cgroup at the mount point.
        let counters = [path, ""].iter().find_map(|path| fs::read_to_string(format!("{mount}{path}/{file}")).ok())?;
        counters.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok())
    })
}
