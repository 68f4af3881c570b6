//! The first step of a plan: what the pods and their logs show. It only answers questions, and changes nothing.

pub mod containers;
pub mod in_place;
pub mod inquiry;
pub mod nodes;
mod pods;
pub mod quota;
pub mod silence;
pub mod stacks;
pub mod steps;

pub use self::pods::{
    Fault, FaultKind, Success, earlier_root_cause, faults, lost_node, outdated, own_exits, rule_for, starts, successes,
    why_not_started,
};
