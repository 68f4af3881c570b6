//! What each plugin gives a job's pods, and which objects it needs.

mod frameworks;
mod ray;
mod ssh;
mod svc;

use trainyard_api::volcano::plugins::{Plugins, SvcOptions};
use trainyard_api::volcano::{Hosts, JobSpec, Task};

use crate::blueprint::{Addition, Companion, JobMeta, Membership, Wiring};

/// The job that a plugin works on.
#[derive(Clone, Copy)]
pub struct JobView<'a> {
    pub meta: &'a JobMeta,
    pub spec: &'a JobSpec,
    pub svc_options: &'a SvcOptions,
}

impl<'a> JobView<'a> {
    pub fn hosts(&self, task: &'a Task) -> Hosts<'a> {
        Hosts::new(&self.meta.name, task)
    }

    /// The replicas of the task of this name, which may not exist.
    fn replicas(&self, task: &str) -> u32 {
        self.spec.task(task).map_or(0, |task| task.replicas)
    }

    /// The name of one of its objects.
    fn object(&self, suffix: &str) -> String {
        format!("{}-{suffix}", self.meta.name)
    }
}

/// One plugin, with its arguments.
pub trait Plugin {
    /// Adds its part to the pod of one replica.
    fn wire(&self, job: JobView<'_>, task: &Task, index: u32, wiring: &mut Wiring);

    /// The objects that it needs.
    fn companions(&self, _job: JobView<'_>, _membership: &Membership<'_>) -> Vec<Companion> {
        Vec::new()
    }
}

/// A job's plugins by name, always in the same order.
pub fn active(plugins: &Plugins) -> impl Iterator<Item = (&'static str, &dyn Plugin)> {
    fn named<'a>(name: &'static str, plugin: Option<&'a impl Plugin>) -> Option<(&'static str, &'a dyn Plugin)> {
        Some((name, plugin?))
    }
    let all = [
        named("env", plugins.env.as_ref()),
        named("svc", plugins.svc.as_ref()),
        named("ssh", plugins.ssh.as_ref()),
        named("pytorch", plugins.pytorch.as_ref()),
        named("tensorflow", plugins.tensorflow.as_ref()),
        named("mpi", plugins.mpi.as_ref()),
        named("ray", plugins.ray.as_ref()),
        named("hcclrank", plugins.hcclrank.as_ref()),
    ];
    all.into_iter().flatten()
}

fn port(name: &str, number: u16) -> Addition {
    Addition::Port { name: name.to_owned(), number: number.into() }
}
