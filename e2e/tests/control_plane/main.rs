//! The real operator on a real control plane. The tests play the kubelet.
#![cfg(test)]

mod bench;
mod cli;
mod compatibility;
mod connections;
mod dask;
mod engine;
mod gang;
mod kubeflow;
mod kueue;
mod platform;
mod volcano;
