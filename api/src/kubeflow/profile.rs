//! What sets a kind apart, and the validation that follows from it.

use std::collections::BTreeSet;

use super::ReplicaSpecs;
use crate::common::{Lenient, MAX_REPLICAS, Problem, ReplicaSpec, RestartPolicy, RunPolicy, names};

/// The most roles that a job may have. CEL's cost estimate needs a bound.
pub(super) const MAX_ROLES: u8 = 16;

/// What sets one Kubeflow kind apart from the others.
#[derive(Clone, Copy, Debug)]
pub struct Profile {
    /// The field of the spec that holds the roles.
    pub replica_field: &'static str,
    /// The roles that the kind knows, in the order in which their pods are created.
    pub roles: &'static [RoleProfile],
    /// Whether the kind accepts roles of other names too, and ignores upper and lower case in the names of its own.
    pub any_role: bool,
    /// The container that every template must have. `None` means the first, of any name.
    pub main_container: Option<&'static str>,
    /// The port on which replicas reach each other. A kind without one has no Services.
    pub port: Option<Port>,
    /// The restart policy of a role that sets none.
    pub restart_policy: RestartPolicy,
}

/// A named port and its default number.
#[derive(Clone, Copy, Debug)]
pub struct Port {
    /// The port's name on the main container.
    pub name: &'static str,
    /// The port's number, unless the main container declares another under that name.
    pub number: i32,
}

/// A role that a kind knows.
#[derive(Clone, Copy, Debug)]
pub struct RoleProfile {
    /// The role's key in the replica map.
    pub name: &'static str,
    /// Whether every job must have this role.
    pub required: bool,
    /// Whether the role must have exactly one replica.
    pub single: bool,
    /// Whether its pods' names and labels have an index.
    pub indexed: bool,
    /// The number of replicas if the spec gives none.
    pub default_replicas: u32,
}

impl RoleProfile {
    /// An optional role of any size.
    pub(super) const fn new(name: &'static str) -> Self {
        Self { name, required: false, single: false, indexed: true, default_replicas: 1 }
    }

    pub(super) fn missing_message(self) -> String {
        format!("add a {} role", self.name)
    }

    pub(super) fn single_message(self) -> String {
        format!("there is exactly one {}: set its replicas to 1", self.name)
    }
}

impl Profile {
    /// The known role that a key of the replica map stands for.
    pub fn role(&self, key: &str) -> Option<&'static RoleProfile> {
        self.roles.iter().find(|role| role.name == key || (self.any_role && role.name.eq_ignore_ascii_case(key)))
    }

    /// How many replicas the role under this key has. A negative number gives none.
    pub fn replicas(&self, key: &str, spec: &ReplicaSpec) -> u32 {
        match spec.replicas {
            Some(replicas) => replicas.try_into().unwrap_or(0),
            None => self.role(key).map_or(1, |role| role.default_replicas),
        }
    }

    /// The path of the replica map.
    pub fn replica_path(&self) -> String {
        format!("spec.{}", self.replica_field)
    }

    /// What is wrong with the parts of a job that all kinds have.
    pub(super) fn problems(&self, name: &str, specs: &ReplicaSpecs, run_policy: &RunPolicy) -> Vec<Problem> {
        let path = self.replica_path();
        let mut problems = Vec::from_iter(self.name_problem(name, specs));
        problems.extend(self.map_problems(&path, specs));
        for (key, spec) in specs {
            problems.extend(self.role_problems(&format!("{path}.{key}"), key, spec));
        }
        problems.extend(run_policy.problems("spec.runPolicy"));
        problems
    }

    pub(super) fn unknown_role_message(&self) -> String {
        if self.any_role {
            return "name each role with letters, digits and '-', with a letter or digit at each end".to_owned();
        }
        let names: Vec<_> = self.roles.iter().map(|role| role.name).collect();
        format!("name each role {}, in that case", names.join(" or "))
    }

    fn name_problem(&self, name: &str, specs: &ReplicaSpecs) -> Option<Problem> {
        let last_pods = specs.iter().filter_map(|(key, spec)| {
            let last = self.replicas(key, spec).checked_sub(1)?;
            let indexed = self.role(key).is_none_or(|role| role.indexed);
            Some(if indexed { format!("{name}-{key}-{last}") } else { format!("{name}-{key}") })
        });
        let too_long = || names::derived_name(name, &last_pods.max_by_key(String::len)?.to_lowercase());
        if self.port.is_some() {
            return names::service_name("metadata.name", name).or_else(too_long);
        }
        // Without Services, a name may have dots. A pod's name must still fit a host name, or Open MPI 4 crashes.
        // The pods could be created all the same, so a job that already has some goes on.
        let problem = too_long()?;
        Some(Problem::setting(problem.field, problem.message))
    }

    fn map_problems(&self, path: &str, specs: &ReplicaSpecs) -> Vec<Problem> {
        let missing = self.roles.iter().filter(|role| role.required && !specs.contains_key(role.name));
        let mut problems: Vec<_> = missing.map(|role| Problem::shape(path, role.missing_message())).collect();
        if specs.is_empty() {
            problems.push(Problem::shape(path, NO_ROLES));
        }
        if specs.len() > MAX_ROLES.into() {
            problems.push(Problem::setting(path, format!("use at most {MAX_ROLES} roles")));
        }
        if specs.keys().map(|key| key.to_lowercase()).collect::<BTreeSet<_>>().len() < specs.len() {
            problems.push(Problem::shape(path, SAME_ROLE_TWICE));
        }
        if specs.iter().map(|(key, spec)| self.replicas(key, spec)).fold(0, u32::saturating_add) > MAX_REPLICAS {
            problems.push(Problem::shape(path, too_many_replicas()));
        }
        problems
    }

    fn role_problems(&self, path: &str, key: &str, spec: &ReplicaSpec) -> Vec<Problem> {
        let mut problems = Vec::new();
        let role = self.role(key);
        if role.is_none() && (!self.any_role || names::dns_label(path, &key.to_ascii_lowercase()).is_some()) {
            problems.push(Problem::shape(path, self.unknown_role_message()));
        }
        if let Some(negative) = Problem::below(path, "replicas", spec.replicas, 0) {
            problems.push(Problem::shape(negative.field, negative.message));
        } else if let Some(role) = role.filter(|role| role.single && self.replicas(key, spec) != 1) {
            problems.push(Problem::shape(format!("{path}.replicas"), role.single_message()));
        }
        let policy = spec.restart_policy.as_ref().filter(|policy| !matches!(policy, Lenient::Invalid(v) if v == ""));
        problems.extend(Problem::invalid(path, "restartPolicy", policy, "Always, OnFailure, Never or ExitCode"));

        let path = format!("{path}.template");
        if spec.template.is_empty() {
            problems.extend((spec.replicas != Some(0)).then(|| Problem::shape(path, NO_TEMPLATE)));
            return problems;
        }
        problems.extend(spec.template.problems(&path));
        if let Some(main) = self.main_container.filter(|main| spec.template.container(main).is_none()) {
            problems.push(Problem::shape(format!("{path}.spec.containers"), no_main_container(main)));
        }
        problems
    }
}

pub(super) const NO_ROLES: &str = "add at least one role, such as Worker";
pub(super) const SAME_ROLE_TWICE: &str = "two roles differ only in case: remove or rename one";
pub(super) const NO_TEMPLATE: &str = "add the template of this role's pods";

pub(super) fn too_many_replicas() -> String {
    format!("use at most {MAX_REPLICAS} replicas in all")
}

pub(super) fn no_main_container(name: &str) -> String {
    format!("name the container that trains {name}")
}
