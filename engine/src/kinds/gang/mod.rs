//! Gang scheduling: a PodGroup for a job of any kind, so that its pods are placed together or not at all.

mod api;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::time::Duration;

pub use api::PodGroupApi;
use serde_json::{Value, json};
use trainyard_api::common::{JobStatus, SchedulingPolicy};

use super::{ClusterInfo, Input, Settings};
use crate::blueprint::{
    Action, Blueprint, Charge, Companion, Dependence, Lifetime, Membership, Parts, Resources, Role, RoleId, Rule,
    Scope, Trigger, Wiring,
};
use crate::resource::Resource;

/// How long the survivors of a broken gang keep their nodes while the rest look for a place.
const BROKEN_GANG_GRACE: Duration = Duration::from_mins(1);

/// The PodGroup API that `--gang-scheduler-name` asks for.
pub(super) fn chosen_api(settings: &Settings) -> Option<&'static Resource> {
    let flag = settings.gang_scheduler.as_deref().filter(|flag| !flag.is_empty())?;
    Some(PodGroupApi::choose(flag).0.resource())
}

/// Puts a finished blueprint's pods in a gang, if the operator has a gang scheduler.
pub fn add_gang(mut blueprint: Blueprint, policy: Option<&SchedulingPolicy>, input: &Input<'_>) -> Blueprint {
    let Some(flag) = input.settings.gang_scheduler.as_deref().filter(|flag| !flag.is_empty()) else { return blueprint };
    let (api, scheduler) = PodGroupApi::choose(flag);
    if !input.cluster_info.pod_group_apis.contains(api.resource()) {
        blueprint.obstacle.get_or_insert_with(|| missing_api(api, flag));
        return blueprint;
    }
    let group = pod_group(api, &blueprint, policy.unwrap_or(&SchedulingPolicy::default()), input.cluster_info);
    blueprint.gang = Some(api.gang(group.name.clone()));
    blueprint.rules.push(broke_rule());
    // A pod of an earlier attempt would count towards the new attempt's minimum.
    blueprint.policy.fenced = true;
    blueprint.warnings.extend(blueprint.roles.iter().filter_map(|role| other_scheduler(role, scheduler)));
    let tasks = blueprint.roles.iter().map(|role| role.name.to_lowercase()).collect();
    let parts = WithGang {
        inner: blueprint.parts,
        api,
        scheduler: scheduler.to_owned(),
        tasks,
        group,
        members: members(&blueprint.roles),
    };
    Blueprint { parts: Box::new(parts), ..blueprint }
}

/// The row that queues a job again when its gang broke and cannot be placed, so that the survivors free their GPUs.
pub fn broke_rule() -> Rule {
    Rule::new(None, Trigger::GangBroke, Action::Restart(Scope::Job, Charge::ByCause), "GangBroke")
        .after(Some(BROKEN_GANG_GRACE))
}

/// Roles in the order in which a scheduler takes their pods: by descending priority, and otherwise as given.
pub fn by_priority<'a>(roles: &'a [Role], cluster_info: &ClusterInfo) -> Vec<(RoleId, &'a Role)> {
    let priority = |role: &Role| cluster_info.priorities.get(role.template.spec_field("priorityClassName")?.as_str()?);
    let mut roles: Vec<_> = roles.iter().enumerate().collect();
    roles.sort_by_key(|(_, role)| Reverse(priority(role).copied().unwrap_or(0)));
    roles
}

/// A role whose pods count towards a gang's minimum, by its position and its name.
pub type Member = (RoleId, String);

/// The roles that count towards a gang's minimum. A held-back pod is created only once the gang runs.
pub fn members(roles: &[Role]) -> Vec<Member> {
    let counted = roles.iter().enumerate().filter(|(_, role)| !role.is_held_back());
    counted.map(|(id, role)| (id, role.name.clone())).collect()
}

/// Takes the replicas that have ended out of a PodGroup's minimums. Their pods may be deleted and are not replaced, so
/// the scheduler would otherwise wait for them before it places any other pod.
pub fn without_ended(mut group: Companion, members: &[Member], membership: &Membership<'_>) -> Companion {
    let lower = |minimum: Option<&mut Value>, ended: u32, floor: u64| {
        if let Some(minimum) = minimum {
            let stated = minimum.as_u64().unwrap_or(0);
            *minimum = stated.saturating_sub(ended.into()).max(floor.min(stated)).into();
        }
    };
    for (role, name) in members {
        let ended = membership.ended.get(*role).copied().unwrap_or(0);
        lower(group.body.pointer_mut("/spec/minMember"), ended, 1);
        lower(group.body.pointer_mut("/spec/minTaskMember").and_then(|tasks| tasks.get_mut(name)), ended, 0);
    }
    group
}

fn pod_group(
    api: PodGroupApi,
    blueprint: &Blueprint,
    policy: &SchedulingPolicy,
    cluster_info: &ClusterInfo,
) -> Companion {
    let wanted = policy.min_available.and_then(|count| u32::try_from(count).ok()).unwrap_or(u32::MAX);
    let (mut members, mut requests) = (0, Resources::default());
    // A held-back pod is created only once the gang runs, so the gang cannot wait for it.
    for (_, role) in by_priority(&blueprint.roles, cluster_info).into_iter().filter(|(_, role)| !role.is_held_back()) {
        let taken = role.replicas.min(wanted - members);
        requests.add(&Resources::requests(&role.template), taken);
        members += taken;
    }
    let resources = match &policy.min_resources {
        Some(stated) => json!(Resources::read(&json!(stated))),
        None => json!(requests),
    };
    Companion {
        resource: api.resource(),
        name: blueprint.job.name.clone(),
        body: json!({
            "metadata": { "annotations": blueprint.job.annotations },
            "spec": api.spec(members, &resources, policy),
        }),
        lifetime: Lifetime::Run,
        update_policy: api.update_policy(),
    }
}

fn missing_api(api: PodGroupApi, flag: &str) -> String {
    format!(
        "the cluster does not serve PodGroup in {}, which --gang-scheduler-name={flag} needs: install {}, or start the \
         operator without that flag",
        api.resource().api_version,
        api.provider(),
    )
}

fn other_scheduler(role: &Role, scheduler: &str) -> Option<(&'static str, String)> {
    let named = role.template.spec_field("schedulerName")?.as_str()?;
    (!named.is_empty() && named != scheduler).then(|| {
        let message = format!(
            "{} keeps its schedulerName {named}, so {scheduler} does not place its pods with the gang",
            role.name
        );
        ("SetPodTemplateSchedulerName", message)
    })
}

/// A kind's parts, and the gang's on top.
struct WithGang {
    inner: Box<dyn Parts>,
    api: PodGroupApi,
    scheduler: String,
    /// What the scheduler calls each role.
    tasks: Vec<String>,
    group: Companion,
    members: Vec<Member>,
}

impl Parts for WithGang {
    fn wiring(&self, role: RoleId, index: u32, status: &JobStatus) -> Wiring {
        let mut wiring = self.inner.wiring(role, index, status);
        self.api.link(&mut wiring, &self.group.name, self.tasks.get(role).map_or("", String::as_str));
        wiring.defaults.push(("schedulerName", json!(self.scheduler)));
        wiring
    }

    fn service(&self, role: RoleId, index: u32) -> Value {
        self.inner.service(role, index)
    }

    fn companions(&self, membership: &Membership<'_>) -> Vec<Companion> {
        let mut companions = self.inner.companions(membership);
        companions.insert(0, without_ended(self.group.clone(), &self.members, membership));
        companions
    }

    fn dependence(&self, role: RoleId, companion: &Companion) -> Dependence {
        if companion.resource == self.group.resource {
            Dependence::Exists
        } else {
            self.inner.dependence(role, companion)
        }
    }
}
