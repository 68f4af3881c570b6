//! What the engine plans, step by step, for each case that the docs describe.
//!
//! A test takes a job through a short story and asserts its outcome and counts. Its snapshot has every plan on the
//! way. After a deliberate change, run `INSTA_UPDATE=always cargo test --workspace --test plans` and read the diff.
#![cfg(test)]

mod agents;
mod cluster;
mod driver;
mod logs;
mod manifests;
mod pods;
mod story;
mod transcript;

mod clocks;
mod edits;
mod endings;
mod failures;
mod gangs;
mod in_place;
mod in_place_simulation;
mod kueue;
mod limits;
mod lives;
mod nodes;
mod supervision;
mod takeover;
mod time;
mod volcano;
