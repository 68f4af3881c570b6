//! The parts that every kind shares.

mod conditions;
pub mod crd;
mod duration;
mod indexes;
pub mod keys;
mod lenient;
pub mod names;
mod problem;
mod quantity;
mod recovery;
mod replica;
mod run_policy;
mod runs;
pub mod schema;
mod services;
mod status;
mod supervision;
mod template;
mod time;
mod training;

pub use conditions::{ConditionType, Conditions, JobCondition};
pub use duration::HumanDuration;
pub use indexes::{IndexCounts, IndexSet};
pub use lenient::Lenient;
pub use problem::{Problem, Severity};
pub use quantity::{Quantity, QuantityError};
pub use recovery::{Recovery, RestartScope};
pub use replica::{MAX_REPLICAS, MAX_VARIABLE_BYTES, ReplicaSpec, RestartPolicy};
pub use run_policy::{CleanPodPolicy, RunPolicy, SchedulingPolicy};
pub use services::ServiceMode;
pub(crate) use status::is_default;
pub use status::{Failure, JobStatus, Ledger, Phase, ReplicaStatus, Retry, Scheduling, Timer};
pub use supervision::{BadNodePolicy, Supervision};
pub use template::{PodSpec, PodTemplate};
pub use time::{Period, Seconds, TimeState};
pub use training::{InPlace, KueueStatus, NodeFault, Progress, SlowStop, Training};
