//! A job's replicas as a network: who there is, and under which name and port.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use trainyard_api::common::names;
use trainyard_api::kubeflow::Port;
use trainyard_api::kubeflow::roles::{CHIEF, MASTER, WORKER};

use crate::blueprint::{Naming, RoleId};

/// A job's roles, without their templates.
pub struct Layout {
    pub job: String,
    pub namespace: String,
    /// In the order of the blueprint's roles.
    pub groups: Vec<RoleLayout>,
    /// The role whose success is the job's.
    pub leader: Option<RoleId>,
}

/// The replicas of one role.
pub struct RoleLayout {
    pub id: RoleId,
    /// The role's name in the status.
    pub role: String,
    /// The same in names and labels.
    pub label: String,
    pub naming: Naming,
    /// The job's one Service, if its replicas have none of their own.
    pub subdomain: Option<String>,
    pub replicas: u32,
    /// The number of the framework's port.
    pub port: i32,
    /// The ports that the main container declares.
    pub declared_ports: Vec<Value>,
}

/// One replica.
#[derive(Clone, Copy)]
pub struct Replica<'a> {
    pub group: &'a RoleLayout,
    pub index: u32,
}

impl Layout {
    /// The Chief or Master leads if there is one, and else the workers do.
    pub fn new(job: &str, namespace: &str, groups: Vec<RoleLayout>) -> Self {
        let mut layout = Self { job: job.to_owned(), namespace: namespace.to_owned(), groups, leader: None };
        let leader = layout.staffed(CHIEF).or(layout.staffed(MASTER)).or(layout.group(WORKER));
        layout.leader = leader.map(|group| group.id);
        layout
    }

    pub fn group(&self, role: &str) -> Option<&RoleLayout> {
        self.groups.iter().find(|group| group.role == role)
    }

    /// The role of this name, if it has replicas.
    pub fn staffed(&self, role: &str) -> Option<&RoleLayout> {
        self.group(role).filter(|group| group.replicas > 0)
    }

    pub fn leader(&self) -> Option<&RoleLayout> {
        self.groups.get(self.leader?)
    }

    /// The replicas of all roles.
    pub fn size(&self) -> u32 {
        self.groups.iter().map(|group| group.replicas).sum()
    }

    /// A replica's place when all are counted in order, the master first.
    pub fn rank(&self, replica: Replica<'_>) -> u32 {
        self.groups.iter().take(replica.group.id).map(|group| group.replicas).sum::<u32>() + replica.index
    }

    /// Whether a replica's log is the job's: it leads, and of workers only the first does.
    pub fn is_primary(&self, replica: Replica<'_>) -> bool {
        self.leader == Some(replica.group.id) && (replica.group.role != WORKER || replica.index == 0)
    }
}

impl RoleLayout {
    /// The name by which the job's pods reach one replica.
    pub fn host(&self, index: u32) -> String {
        let pod = self.naming.name(index);
        match &self.subdomain {
            Some(service) => format!("{pod}.{service}"),
            None => pod,
        }
    }

    pub fn hosts(&self) -> impl Iterator<Item = String> {
        (0..self.replicas).map(|index| self.host(index))
    }

    /// The length of a list of all hosts with `extra` bytes around each, worked out without building the list.
    pub fn hosts_len(&self, extra: usize) -> usize {
        names::indexed_bytes(self.replicas, self.host(0).len() + extra)
    }

    /// The main container's ports and the framework's, as a Service takes them: each named, and none twice.
    pub fn service_ports(&self, framework: Port) -> Vec<Value> {
        let named = self.declared_ports.iter().any(|port| port["name"] == framework.name);
        let added = (!named).then(|| json!({ "name": framework.name, "containerPort": framework.number }));
        let ports = || self.declared_ports.iter().chain(&added);
        let name = |port: &'_ Value| text(port, "name").map(str::to_owned);
        let mut seen = BTreeSet::new();
        // Of two with the same number, the one with a name wins.
        let by_name = ports().filter(|port| name(port).is_some()).chain(ports().filter(|port| name(port).is_none()));
        by_name
            .filter_map(|port| {
                let (number, protocol) = (port["containerPort"].as_i64()?, text(port, "protocol").unwrap_or("TCP"));
                // This is too long for a container's port, so it cannot be the name of another.
                let name = name(port).unwrap_or_else(|| format!("unnamed-{}-port-{number}", protocol.to_lowercase()));
                seen.insert((number, protocol)).then(|| json!({ "name": name, "port": number, "protocol": protocol }))
            })
            .collect()
    }
}

/// A field that is a string and not empty.
pub fn text<'a>(object: &'a Value, field: &str) -> Option<&'a str> {
    object[field].as_str().filter(|text| !text.is_empty())
}
