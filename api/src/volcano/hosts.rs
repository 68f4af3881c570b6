use super::Task;
use crate::common::names;

/// The names by which a task's pods reach each other.
#[derive(Clone, Copy, Debug)]
pub struct Hosts<'a> {
    job: &'a str,
    task: &'a Task,
}

impl<'a> Hosts<'a> {
    /// The host names of one task, in the job with this name.
    pub fn new(job: &'a str, task: &'a Task) -> Self {
        Self { job, task }
    }

    /// What the task's pod names have before their index.
    pub fn prefix(&self) -> String {
        format!("{}-{}", self.job, self.task.name)
    }

    /// The host name that the template gives all its pods, if it does.
    pub fn fixed_name(&self) -> Option<&'a str> {
        self.task.pod_setting("hostname")
    }

    /// The name of the Service under which the host names resolve.
    pub fn subdomain(&self) -> &'a str {
        self.task.pod_setting("subdomain").unwrap_or(self.job)
    }

    /// The name of one replica.
    pub fn host(&self, index: u32) -> String {
        match self.fixed_name() {
            Some(name) => format!("{name}.{}", self.subdomain()),
            None => format!("{}-{}-{index}.{}", self.job, self.task.name, self.subdomain()),
        }
    }

    /// Each distinct name, in order.
    pub fn list(&self) -> Vec<String> {
        (0..self.distinct()).map(|index| self.host(index)).collect()
    }

    /// The total length of [`Self::list`] with `padding` more bytes for each name, computed without building the list.
    pub(super) fn list_bytes(&self, padding: usize) -> usize {
        names::indexed_bytes(self.distinct(), self.host(0).len() + padding)
    }

    /// The length of a list that has a name for every replica, even if the template gives them all the same one.
    pub(super) fn replica_list_bytes(&self, padding: usize) -> usize {
        if self.fixed_name().is_some() {
            return self.list_bytes(padding).saturating_mul(self.task.replicas as usize);
        }
        self.list_bytes(padding)
    }

    fn distinct(&self) -> u32 {
        if self.fixed_name().is_some() { self.task.replicas.min(1) } else { self.task.replicas }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_length_of_a_list_is_known_without_making_it() {
        for replicas in [0, 1, 10, 11, 1234] {
            let task = Task { name: "worker".to_owned(), replicas, ..Task::default() };
            let hosts = Hosts::new("j", &task);
            assert_eq!(hosts.list_bytes(2), hosts.list().iter().map(|host| host.len() + 2).sum::<usize>());
        }
    }
}
