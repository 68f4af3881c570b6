use serde_json::{Value, json};

use super::Labels;

/// What one replica's pod gets on top of its role's template.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Wiring {
    /// Labels, which replace the template's of the same key.
    pub labels: Labels,
    /// Annotations, which replace the template's of the same key.
    pub annotations: Labels,
    /// Fields of the pod's spec, for where the template leaves them unset or empty.
    pub defaults: Vec<(&'static str, Value)>,
    /// Fields that are laid over the pod's spec. A map is merged, a list is extended, and any other value is replaced.
    pub overlays: Vec<Value>,
    /// The keys of labels that the pod must not have, wherever they come from.
    pub dropped_labels: Vec<&'static str>,
    /// Volumes, after the template's.
    pub volumes: Vec<Value>,
    /// Init containers, after the template's. [`Self::additions`] do not reach them.
    pub init_containers: Vec<Value>,
    /// What containers get, in order.
    pub additions: Vec<(Containers, Addition)>,
}

impl Wiring {
    /// Gives some containers something.
    pub fn add(&mut self, to: &Containers, addition: Addition) {
        self.additions.push((to.clone(), addition));
    }

    /// Gives some containers a variable, which wins over the user's of the same name.
    pub fn env(&mut self, to: &Containers, name: &str, value: impl std::fmt::Display) {
        self.add(to, Addition::Env(json!({ "name": name, "value": value.to_string() })));
    }

    /// Gives some containers a variable, unless the user gave them one of the same name.
    pub fn env_unless_set(&mut self, to: &Containers, name: &str, value: impl std::fmt::Display) {
        self.add(to, Addition::EnvUnlessSet(json!({ "name": name, "value": value.to_string() })));
    }

    /// Makes the pod `<host>.<service>` in the cluster's DNS, where its peers' short names then resolve too.
    pub fn join_subdomain(&mut self, host: &str, service: &str, namespace: &str, cluster_domain: Option<&str>) {
        let search = format!("{service}.{namespace}.svc.{}", cluster_domain.unwrap_or("cluster.local"));
        self.overlays.push(json!({ "hostname": host, "subdomain": service, "dnsConfig": { "searches": [search] } }));
    }

    /// Mounts a volume in some containers.
    pub fn mount(&mut self, to: &Containers, volume: &str, path: &str) {
        self.add(to, Addition::Mount(json!({ "name": volume, "mountPath": path })));
    }
}

/// Some of a template's containers.
#[derive(Clone, Debug, Eq, PartialEq)]
pub enum Containers {
    /// The regular container of this name.
    Named(String),
    /// The first regular container.
    First,
    /// Every regular container.
    Regular,
    /// Every regular and init container.
    All,
}

/// Something that a container gets.
#[derive(Clone, Debug, PartialEq)]
pub enum Addition {
    /// A variable, after the user's.
    Env(Value),
    /// A variable, unless the container has one of that name.
    EnvUnlessSet(Value),
    /// A port, unless the container has one of that name or number.
    Port {
        /// The port's name.
        name: String,
        /// The container's port number.
        number: i32,
    },
    /// A volume mount, unless the container has one at that path.
    Mount(Value),
    /// A field, such as `command`, in place of the template's.
    Field(&'static str, Value),
}
