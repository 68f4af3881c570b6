//! What must keep working: the jobs that earlier releases stored, and the oldest supported Kubernetes.

mod kinds;
mod oldest_kubernetes;
mod stored;
