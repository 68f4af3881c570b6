//! What the engine has decided about a job, and the transitions by which that changes.

mod job;
mod stored;
mod transition;

pub use job::{
    Activity, Budget, FIRST_GENERATION, Hold, JobState, Lifecycle, Origin, Outcome, RoleState, Stage, Verdict,
};
pub use stored::phase_of;
pub use transition::{Explanation, MOST_BAD_NODES, ReplicaId, Transition};
