//! The agent that lets Trainyard restart a job's processes without replacing its pods.
//!
//! The program `trainyard-agent` runs as process 1 of a pod's main container. It observes and obeys, and the operator
//! decides. This library has its protocol and its decisions, and does no I/O.

pub mod machine;
pub mod protocol;
