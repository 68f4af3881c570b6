//! Whether a job has a Service for each replica, or one for all of them.

use serde::Deserialize;
use serde_json::{Value, json};
use trainyard_api::common::{Problem, ServiceMode, keys};
use trainyard_api::kubeflow::Profile;

use super::{Draft, Layout, Replica};
use crate::blueprint::{Companion, Labels, Lifetime, Role, RoleId, UpdatePolicy, Wiring};
use crate::resource::{Resource, SERVICE};

const NOT_APPLIED: &str = "ServicesPerReplica";

/// What the pods of a job with one Service need in order to find each other.
pub struct JobService {
    cluster_domain: Option<String>,
    /// The roles whose pods would otherwise ask their node's resolver, which knows no Service.
    on_host_network: Vec<RoleId>,
}

impl JobService {
    /// Changes the draft to one Service, if that is the job's mode.
    pub fn choose(kind: &Resource, profile: &Profile, draft: &mut Draft<'_>) -> Option<Self> {
        if profile.port.is_none() || mode(kind, profile, draft) != ServiceMode::PerJob {
            return None;
        }
        for (role, group) in draft.roles.iter_mut().zip(&mut draft.layout.groups) {
            role.has_services = false;
            group.subdomain = Some(draft.layout.job.clone());
        }
        let on_host_network = draft.roles.iter().enumerate().filter(|(_, role)| misses_cluster_dns(role));
        Some(Self {
            cluster_domain: draft.input.settings.cluster_domain.clone(),
            on_host_network: on_host_network.map(|(id, _)| id).collect(),
        })
    }

    pub fn wire(&self, layout: &Layout, Replica { group, index }: Replica<'_>, wiring: &mut Wiring) {
        let pod = group.naming.name(index);
        wiring.join_subdomain(&pod, &layout.job, &layout.namespace, self.cluster_domain.as_deref());
        if self.on_host_network.contains(&group.id) {
            wiring.overlays.push(json!({ "dnsPolicy": "ClusterFirstWithHostNet" }));
        }
    }

    pub fn companion(layout: &Layout, labels: &Labels) -> Companion {
        // Replicas must find each other before any of them can be ready.
        headless(layout, &json!(labels), true)
    }
}

/// The Service of the job's name, below which the pods that it selects have their own names.
pub fn headless(layout: &Layout, selector: &Value, resolves_before_ready: bool) -> Companion {
    let spec = json!({ "clusterIP": "None", "publishNotReadyAddresses": resolves_before_ready, "selector": selector });
    Companion {
        resource: SERVICE,
        name: layout.job.clone(),
        body: json!({ "spec": spec }),
        lifetime: Lifetime::Job,
        update_policy: UpdatePolicy::Owned(&["/spec/selector", "/spec/publishNotReadyAddresses"]),
    }
}

/// The mode that the job started in, else that of its annotation, else the operator's.
fn mode(kind: &Resource, profile: &Profile, draft: &mut Draft<'_>) -> ServiceMode {
    let input = draft.input;
    let annotated = input.job.annotations.get(keys::SERVICES_ANNOTATION).map(|text| text.parse()).transpose();
    let annotated = annotated.unwrap_or_else(|fix: &str| {
        draft.problems.push(Problem::setting(format!("metadata.annotations[{}]", keys::SERVICES_ANNOTATION), fix));
        None
    });
    let started_in = started_in(input.status);
    let wanted = started_in.or(annotated).unwrap_or(input.settings.default_services);
    if wanted != ServiceMode::PerJob {
        return wanted;
    }
    if started_in.is_none() && input.cluster_info.outdated_kinds.contains(kind) {
        let message = "The job has a Service for each replica, since its CRD is too old to record another mode";
        draft.warnings.push((NOT_APPLIED, message.to_owned()));
        return ServiceMode::PerReplica;
    }
    let own_name = draft.roles.iter().find_map(|role| Some((&role.name, own_name_field(role, &draft.layout.job)?)));
    let Some((role, field)) = own_name else { return ServiceMode::PerJob };
    let field = format!("{}.{role}.template.spec.{field}", profile.replica_path());
    // The operator's default must not fail a manifest that works without it.
    if started_in.or(annotated).is_none() {
        draft.warnings.push((NOT_APPLIED, format!("The job has a Service for each replica, since it sets {field}")));
        return ServiceMode::PerReplica;
    }
    let fix = format!(
        "a job with one Service names its pods itself: remove this, or set {} to PerReplica",
        keys::SERVICES_ANNOTATION
    );
    draft.problems.push(Problem::setting(field, fix));
    ServiceMode::PerJob
}

/// The mode of a job that has started, under this operator or another.
fn started_in(status: &Value) -> Option<ServiceMode> {
    // Only Trainyard writes a phase.
    let is_inherited = status["phase"].is_null() && status["startTime"].is_string();
    let has_started = is_inherited || status["ledger"]["firstGeneration"].is_number() || has_run(status);
    has_started.then(|| ServiceMode::deserialize(&status["training"]["services"]).unwrap_or_default())
}

fn has_run(status: &Value) -> bool {
    status["conditions"].as_array().into_iter().flatten().any(|condition| condition["type"] == "Running")
}

/// A field by which a role's template names its pods otherwise than the job's Service needs.
fn own_name_field(role: &Role, job: &str) -> Option<&'static str> {
    let text = |field| role.template.spec_field(field).and_then(Value::as_str).filter(|text| !text.is_empty());
    if text("hostname").is_some() {
        Some("hostname")
    } else if text("subdomain").is_some_and(|subdomain| subdomain != job) {
        Some("subdomain")
    } else {
        // With a subdomain, the host's name could pass the kernel's 64 bytes, and the pod would never start.
        (role.template.spec_field("setHostnameAsFQDN") == Some(&json!(true))).then_some("setHostnameAsFQDN")
    }
}

/// On its node's network, a pod under the default policy uses the node's resolver. Any other policy is its user's choice.
fn misses_cluster_dns(role: &Role) -> bool {
    let policy = role.template.spec_field("dnsPolicy").and_then(Value::as_str).unwrap_or_default();
    role.template.spec_field("hostNetwork") == Some(&json!(true)) && matches!(policy, "" | "ClusterFirst")
}
