//! Where a job's time has gone.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The seconds that a job has spent in each state.
#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Seconds {
    /// Suspended, or waiting with no pod on a node.
    pub queued: u64,
    /// From the first pod on a node until enough pods have started.
    pub starting: u64,
    /// Training, as far as the operator can tell.
    pub running: u64,
    /// Silent, or with a pod on a node that does not respond.
    pub stalled: u64,
    /// From a failure until enough pods have started again.
    pub recovering: u64,
}

/// A span of time that a job spends in one state.
#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Period {
    /// Which of the `seconds` it counts towards.
    pub state: TimeState,
    /// When it began.
    pub since: Time,
}

/// What a job spends its time on.
#[derive(Clone, Copy, Debug, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
#[expect(missing_docs, reason = "each is described as a field of Seconds")]
pub enum TimeState {
    Queued,
    Starting,
    Running,
    Stalled,
    Recovering,
}

impl TimeState {
    /// Every state, in the order of a job's life.
    pub const ALL: &[Self] = &[Self::Queued, Self::Starting, Self::Running, Self::Stalled, Self::Recovering];

    /// Its name in the status and in metrics.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Queued => "queued",
            Self::Starting => "starting",
            Self::Running => "running",
            Self::Stalled => "stalled",
            Self::Recovering => "recovering",
        }
    }
}

impl Period {
    /// A period that begins at this time.
    pub fn new(state: TimeState, since: Timestamp) -> Self {
        Self { state, since: Time(since) }
    }
}

impl Seconds {
    /// The seconds in one state.
    pub fn of(mut self, state: TimeState) -> u64 {
        *self.field(state)
    }

    /// These seconds and those of a period that ends at `end`.
    pub fn with(mut self, period: &Period, end: Timestamp) -> Self {
        let length = u64::try_from(end.as_second() - period.since.0.as_second()).unwrap_or(0);
        let seconds = self.field(period.state);
        *seconds = seconds.saturating_add(length);
        self
    }

    /// The percentage of all but the queued time that was spent running, rounded down, if there was any such time. It
    /// is an upper bound, since work that is done again after a restart counts as running.
    pub fn goodput(self) -> Option<u64> {
        let held =
            [self.starting, self.running, self.stalled, self.recovering].into_iter().fold(0, u64::saturating_add);
        self.running.saturating_mul(100).checked_div(held)
    }

    fn field(&mut self, state: TimeState) -> &mut u64 {
        match state {
            TimeState::Queued => &mut self.queued,
            TimeState::Starting => &mut self.starting,
            TimeState::Running => &mut self.running,
            TimeState::Stalled => &mut self.stalled,
            TimeState::Recovering => &mut self.recovering,
        }
    }
}
