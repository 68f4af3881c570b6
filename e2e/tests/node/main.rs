//! Real training on real nodes, through the operator as the shipped manifests install it.
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used, reason = "a test's helpers fail it by panicking")]

mod bad_nodes;
mod cli;
mod code;
mod dask;
mod diagnosis;
mod elastic;
mod example;
mod fleet;
mod frameworks;
mod goodput;
mod guide;
mod helm;
mod in_place;
mod in_place_training;
mod lost_nodes;
mod mpi;
mod one_service;
mod recovery;
mod root_causes;
mod sdk;
mod several_nodes;
mod silence;
mod trial;
