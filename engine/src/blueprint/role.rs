use std::collections::HashMap;
use std::sync::OnceLock;

use trainyard_api::common::PodTemplate;

/// A role's position in [`Blueprint::roles`](super::Blueprint::roles).
pub type RoleId = usize;

/// A set of replicas created from one template.
#[derive(Clone, Debug, PartialEq)]
pub struct Role {
    /// Its key in `status.replicaStatuses`.
    pub name: String,
    /// What its pods are called.
    pub naming: Naming,
    /// How many replicas it has.
    pub replicas: u32,
    /// The user's template. A change to it replaces the pods that have not started.
    pub template: PodTemplate,
    /// The container whose exit code counts first. `None` means the first one.
    pub main_container: Option<String>,
    /// The pods' `restartPolicy`, in place of the template's.
    pub pod_restart_policy: Option<&'static str>,
    /// Whether restarts by the kubelet are charged to the backoff limit.
    pub charges_container_restarts: bool,
    /// The rank of its first replica, if each replica is one rank. The others follow in order.
    pub first_rank: Option<u32>,
    /// What its replicas are for.
    pub purpose: Purpose,
    /// What must be up before its pods are created.
    pub start_after: StartAfter,
    /// How many replicas restart together under [`Scope::Partition`](super::Scope::Partition). `None` means one.
    pub partition_size: Option<u32>,
    /// Whether each replica has a Service, named like its pod.
    pub has_services: bool,
    /// The `selector` in its status.
    pub selector: String,
    /// What becomes of its pods when the job ends.
    pub cleanup: Cleanup,
    /// The template's fingerprint, kept once it has been asked for, since every new pod carries it.
    pub(crate) fingerprint: OnceLock<u64>,
}

impl Role {
    /// A role whose replicas run to completion, with nothing else special about it.
    pub fn new(name: impl Into<String>, naming: Naming, replicas: u32, template: PodTemplate) -> Self {
        Self {
            name: name.into(),
            naming,
            replicas,
            template,
            main_container: None,
            pod_restart_policy: None,
            charges_container_restarts: false,
            first_rank: None,
            purpose: Purpose::Finish,
            start_after: StartAfter::default(),
            partition_size: None,
            has_services: false,
            selector: String::new(),
            cleanup: Cleanup::Stop,
            fingerprint: OnceLock::new(),
        }
    }

    /// The `restartPolicy` that its pods have.
    pub fn restart_policy(&self) -> &str {
        let in_template = || self.template.spec_field("restartPolicy")?.as_str().filter(|policy| !policy.is_empty());
        self.pod_restart_policy.or_else(in_template).unwrap_or("Always")
    }

    /// Whether its pods wait for another role's.
    pub fn is_held_back(&self) -> bool {
        !self.start_after.needs.is_empty()
    }
}

/// What a role's pods are called.
#[derive(Clone, Debug, Eq, PartialEq)]
pub enum Naming {
    /// This prefix, a hyphen and the index.
    Indexed(String),
    /// This name, for a role of one replica.
    Single(String),
}

impl Naming {
    /// The name of one replica's pod.
    pub fn name(&self, index: u32) -> String {
        match self {
            Self::Indexed(prefix) => format!("{prefix}-{index}"),
            Self::Single(name) => name.clone(),
        }
    }

    /// The replica that has this name.
    pub fn index(&self, name: &str) -> Option<u32> {
        match self {
            Self::Indexed(prefix) => {
                let digits = name.strip_prefix(prefix.as_str())?.strip_prefix('-')?;
                let canonical = digits == "0" || digits.starts_with(|first| matches!(first, '1'..='9'));
                if canonical { digits.parse::<u16>().ok().map(u32::from) } else { None }
            }
            Self::Single(only) => (only == name).then_some(0),
        }
    }
}

/// Finds the replica that has a name, at a cost that does not grow with the number of roles.
#[derive(Debug)]
pub struct ReplicaNames<'a> {
    roles: &'a [Role],
    /// Each role by its [`Naming`]'s prefix or only name. Of roles that share one, the first has it.
    by_stem: HashMap<(&'a str, bool), RoleId>,
}

impl<'a> ReplicaNames<'a> {
    /// Indexes a blueprint's roles.
    pub fn of(roles: &'a [Role]) -> Self {
        let stem = |role: &'a Role| match &role.naming {
            Naming::Indexed(prefix) => (prefix.as_str(), true),
            Naming::Single(name) => (name.as_str(), false),
        };
        Self { roles, by_stem: roles.iter().enumerate().rev().map(|(id, role)| (stem(role), id)).collect() }
    }

    /// The role and index of the replica whose pod has this name. The index may be beyond the role's size.
    pub fn find(&self, name: &str) -> Option<(RoleId, u32)> {
        let prefix = name.rsplit_once('-').map_or("", |(prefix, _)| prefix);
        [(prefix, true), (name, false)].iter().find_map(|stem| {
            let id = *self.by_stem.get(stem)?;
            Some((id, self.roles.get(id)?.naming.index(name)?))
        })
    }
}

/// What a role's replicas are for.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Purpose {
    /// They run to completion.
    Finish,
    /// They serve until the job ends, and share in its success, as parameter servers do.
    Serve,
    /// They only host another role's work, and have no outcome of their own, as MPI workers do.
    Host,
}

/// What must be up before a role's pods are created.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub struct StartAfter {
    /// The roles to wait for.
    pub needs: Vec<Need>,
    /// Whether one of them is enough.
    pub any: bool,
}

/// A number of a role's replicas that are ready or have succeeded.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Need {
    /// The role that is waited for.
    pub role: RoleId,
    /// How many of its replicas are needed.
    pub ready: u32,
}

/// What becomes of a role's pods when the job ends.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Cleanup {
    /// Those left with nothing to do are stopped. Their logs stay.
    Stop,
    /// They are left as they are.
    Keep,
    /// Those that have not ended are deleted, with their Services.
    DeleteRunning,
    /// All are deleted, with their Services.
    DeleteAll,
}
