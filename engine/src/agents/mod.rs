//! The agents in a job's pods: what they have said, and what that means for those pods. Nothing here decides anything.
//!
//! A pod's own code can forge what its agent says. So all of it is bounded, and it affects only that pod's job.

mod memory;
mod overlay;
pub mod stacks;

pub use self::memory::{Agents, Command, News};
pub(crate) use self::overlay::overlay;
