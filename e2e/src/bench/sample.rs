//! What one run measured.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::workload::Workload;
use crate::sandbox::Request;

/// Something that is measured. Times are in seconds, and memory is in resident MiB.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Figure {
    /// From the first submission until every pod and Service exists.
    Start,
    /// How long a job of one pod waits for it, when submitted a tenth into the start.
    Latecomer,
    /// The operator's CPU time, without that of starting it.
    Cpu,
    /// The API server's CPU time over the same span, for all of its clients.
    ServerCpu,
    /// The operator's memory before the workload.
    Idle,
    /// The most memory that the operator had, across its restart.
    Peak,
    /// Under churn, the memory in the last tenth of the run over that in the second.
    Growth,
    /// The operator's requests for a change, events included.
    Writes,
    /// Those of them that were answered with a conflict.
    Conflicts,
    /// From starting the operator again, with all jobs running, until new jobs get their pods.
    Restart,
    /// The writes that the restart caused.
    RestartWrites,
    /// The operator's requests for logs while jobs are watched.
    LogReads,
    /// The most of those in one second.
    LogRate,
}

impl Figure {
    pub(super) fn heading(self) -> &'static str {
        match self {
            Self::Start => "Start, s",
            Self::Latecomer => "Latecomer, s",
            Self::Cpu => "CPU, s",
            Self::ServerCpu => "API server CPU, s",
            Self::Idle => "Idle, MiB",
            Self::Peak => "Peak, MiB",
            Self::Growth => "Growth",
            Self::Writes => "Writes",
            Self::Conflicts => "Conflicts",
            Self::Restart => "Restart, s",
            Self::RestartWrites => "Restart writes",
            Self::LogReads => "Log reads",
            Self::LogRate => "Most a second",
        }
    }

    /// A value with about three significant digits.
    pub(super) fn show(self, value: f64) -> String {
        let is_count =
            matches!(self, Self::Writes | Self::Conflicts | Self::RestartWrites | Self::LogReads | Self::LogRate);
        let decimals = if is_count { 0 } else { usize::from(value < 100.0) + usize::from(value < 10.0) };
        format!("{value:.decimals$}")
    }
}

/// One run of one workload against one contender.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Sample {
    /// What was run.
    pub workload: Workload,
    /// The name of who ran it.
    pub contender: String,
    /// The figures that apply to the two.
    pub figures: BTreeMap<Figure, f64>,
    /// The operator's writes by verb and resource, such as `create pods`.
    pub writes: BTreeMap<String, u32>,
}

impl Sample {
    pub(super) fn new(workload: Workload, contender: &str) -> Self {
        Self { workload, contender: contender.to_owned(), figures: BTreeMap::new(), writes: BTreeMap::new() }
    }

    pub(super) fn set(&mut self, figure: Figure, value: f64) {
        self.figures.insert(figure, value);
    }

    pub(super) fn count(&mut self, figure: Figure, count: usize) {
        self.set(figure, u32::try_from(count).map_or(f64::INFINITY, f64::from));
    }

    pub(super) fn count_writes(&mut self, writes: &[Request]) {
        self.count(Figure::Writes, writes.len());
        self.count(Figure::Conflicts, writes.iter().filter(|write| write.code == 409).count());
        for Request { verb, resource, subresource, .. } in writes {
            let what = format!("{verb} {resource}/{subresource}");
            *self.writes.entry(what.trim_end_matches('/').to_owned()).or_default() += 1;
        }
    }
}
