//! What a process has used, as Linux accounts for it.

use std::fs;

use anyhow::{Context, Result};

/// Fixed by Linux's interface, whatever the kernel's own tick.
const TICKS_PER_SECOND: f64 = 100.0;

#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    /// Seconds, in user and kernel mode.
    pub cpu: f64,
    /// Resident MiB, code included.
    pub memory: f64,
    /// The most that `memory` has been.
    pub peak: f64,
}

impl Usage {
    pub fn of(pid: u32) -> Result<Self> {
        let read =
            |file| fs::read_to_string(format!("/proc/{pid}/{file}")).context("the benchmark needs Linux's /proc");
        Self::parse(&read("stat")?, &read("status")?).context("cannot read a process's CPU time and memory")
    }

    fn parse(stat: &str, status: &str) -> Option<Self> {
        // The fields count from after the program's name, which may hold spaces.
        let times = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
        let ticks: f64 = times.map(|field| field.parse::<f64>().ok()).sum::<Option<_>>()?;
        let mebibytes = |key| {
            let line = status.lines().find_map(|line| line.strip_prefix(key))?;
            Some(line.split_whitespace().next()?.parse::<f64>().ok()? / 1024.0)
        };
        Some(Self { cpu: ticks / TICKS_PER_SECOND, memory: mebibytes("VmRSS:")?, peak: mebibytes("VmHWM:")? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn user_and_kernel_time_add_up_and_that_of_children_does_not() {
        let stat = "7 (an (odd) name) S 1 7 7 0 -1 4194304 900 0 0 0 125 25 900 900 20 0 1";
        let Usage { cpu, memory, peak } = Usage::parse(stat, "VmHWM:\t 3072 kB\nVmRSS:\t 2048 kB\n").unwrap();
        assert_eq!(format!("{cpu} {memory} {peak}"), "1.5 2 3");
    }
}
