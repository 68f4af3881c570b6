//! The Job's CRD. Its CEL rules refuse at once what [`JobSpec::problems`](super::JobSpec::problems) would fail later.
//!
//! The API server refuses a CRD if any rule could cost over 10 million steps in the largest job that the schema allows.
//! A rule about a task's policies counts once for every task, so those rules are kept short.

use kube::CustomResourceExt;

use super::validate::fix;
use super::{Action, GoDuration, Job, plugins};
use crate::common::MAX_REPLICAS;
use crate::common::crd::{CustomResourceDefinition, ValidationRule, add_rules, finish, rule, schema_at};
use crate::common::names::MAX_NAME_LENGTH;

const FIXED: &str = "cannot be changed: delete the job and create it again";
/// The most tasks whose names the CRD compares. The cost is quadratic, so a longer list is left to the validator.
const MAX_COMPARED_TASKS: usize = 32;

/// The CRD of `jobs.batch.volcano.sh`.
pub fn crd() -> CustomResourceDefinition {
    let mut crd = finish(Job::crd(), create_rules());
    add_rules(&mut crd, "spec", spec_rules());
    add_rules(&mut crd, "spec.tasks", task_list_rules());
    add_rules(&mut crd, "spec.tasks.*", task_rules());
    add_rules(&mut crd, "spec.volumes", volume_list_rules());
    for policies in ["spec.policies", "spec.tasks.*.policies"] {
        add_rules(&mut crd, policies, policy_list_rules());
        add_rules(&mut crd, &format!("{policies}.*"), policy_rules());
    }
    // This rule is quadratic, so for a task's policies it is left to the validator.
    let distinct = "self.all(p, !has(p.exitCode) || self.exists_one(q, has(q.exitCode) && q.exitCode == p.exitCode))";
    add_rules(&mut crd, "spec.policies", [rule(distinct, fix::REPEATED_CODE)]);
    if let Some(timeout) = schema_at(&mut crd, "spec.tasks.*.policies.*.timeout") {
        // The type's own rule matches a pattern, which costs too much here. A failed conversion refuses the value too.
        let converts = rule("duration(self) == duration(self)", format!("use {}", GoDuration::CHOICES));
        timeout.x_kubernetes_validations = Some(vec![converts]);
    }
    for topology in ["spec.networkTopology", "spec.tasks.*.partitionPolicy.networkTopology"] {
        let tier = "!has(self.highestTierAllowed) || self.?highestTierName.orValue('') == ''";
        add_rules(&mut crd, topology, [rule(tier, fix::ONE_TIER)]);
    }
    crd
}

fn create_rules() -> Vec<ValidationRule> {
    let digits = "(t.replicas > 1000 ? 4 : t.replicas > 100 ? 3 : t.replicas > 10 ? 2 : 1)";
    let longest = format!("size(self.metadata.name) + (has(t.name) ? size(t.name) : size('default0')) + 2 + {digits}");
    let uses = |names: &[&str]| format!("has(self.spec.plugins) && {names:?}.exists(p, p in self.spec.plugins)");
    let with_service = [&["svc"], &plugins::FRAMEWORKS[..]].concat();
    vec![
        rule(
            format!("self.spec.tasks.all(t, {longest} <= {MAX_NAME_LENGTH})"),
            format!(
                "a pod's name, <job>-<task>-<index>, must fit {MAX_NAME_LENGTH} characters: shorten the job's name"
            ),
        ),
        rule(
            format!("!({}) || self.metadata.name.matches('^[a-z][-a-z0-9]*$')", uses(&with_service)),
            "the svc plugin names a Service after the job: start its name with a letter, and use no dot",
        ),
        rule(
            format!("!({}) || !self.metadata.name.contains('.')", uses(&["ssh"])),
            "the ssh plugin names a volume after the job: use no dot in its name",
        ),
        rule(
            "!has(self.spec.volumes) || self.spec.volumes.all(v, !has(v.volumeClaim) || !has(v.volumeClaimName) \
             || v.volumeClaimName == '' || v.volumeClaimName.contains('-pvc-'))",
            format!("spec.volumes: {}", fix::ONE_CLAIM),
        ),
    ]
}

fn spec_rules() -> Vec<ValidationRule> {
    let mut rules = vec![
        at(
            "minAvailable",
            "!has(self.minAvailable) || self.minAvailable <= self.tasks.map(t, t.replicas).sum()",
            fix::JOB_MINIMUM,
        ),
        at(
            "plugins",
            format!("!has(self.plugins) || self.plugins.all(p, p in {:?})", plugins::NAMES),
            format!("use only {}", plugins::NAMES.join(", ")),
        ),
        at("runPolicy.schedulingPolicy", "!has(self.runPolicy) || !has(self.runPolicy.schedulingPolicy)", fix::GANG),
        at("volumes", "has(self.volumes) == has(oldSelf.volumes)", FIXED),
    ];
    for (plugin, lead) in [("mpi", "master"), ("ray", "head")] {
        // A plugin's arguments can name another task, and CEL cannot parse them, so the rule passes if there are any.
        let is_there = format!(
            "!has(self.plugins) || !('{plugin}' in self.plugins) || size(self.plugins['{plugin}']) > 0 \
             || self.tasks.exists(t, has(t.name) && t.name == '{lead}')"
        );
        rules.push(at("plugins", is_there, fix::lead_task(plugin, lead, lead)));
    }
    let fixed = ["queue", "schedulerName", "plugins", "networkTopology"];
    rules.extend(fixed.map(|field| {
        let unchanged = format!(
            "has(self.{field}) ? has(oldSelf.{field}) && self.{field} == oldSelf.{field} : !has(oldSelf.{field})"
        );
        at(field, unchanged, FIXED)
    }));
    rules
}

fn task_list_rules() -> [ValidationRule; 5] {
    let unchanged = |of: &str| format!("self.map(t, {of}) == oldSelf.map(t, {of})");
    // The cost estimate ignores a check of the list's size, but it does see the length of a literal list.
    let positions: Vec<_> = (0..MAX_COMPARED_TASKS).collect();
    let distinct_names = format!(
        "size(self) > {MAX_COMPARED_TASKS} || {positions:?}.all(i, i >= size(self) || !has(self[i].name) \
         || self.exists_one(t, has(t.name) && t.name == self[i].name))"
    );
    [
        rule(format!("self.map(t, t.replicas).sum() <= {MAX_REPLICAS}"), fix::replicas()),
        rule(distinct_names, fix::TASK_NAMES),
        rule(
            "self.all(t, !has(t.name) || !has(t.dependsOn) || !has(t.dependsOn.name) || !(t.name in t.dependsOn.name))",
            fix::CYCLE,
        ),
        rule(unchanged("t.?name.orValue('')"), format!("the tasks and their names {FIXED}")),
        rule(unchanged("t.?partitionPolicy.?partitionSize.orValue(0)"), format!("partitionSize {FIXED}")),
    ]
}

fn task_rules() -> [ValidationRule; 4] {
    let partitions =
        |holds: &str| format!("!has(self.partitionPolicy) || {}", holds.replace('$', "self.partitionPolicy"));
    [
        at("minAvailable", "!has(self.minAvailable) || self.minAvailable <= self.replicas", fix::TASK_MINIMUM),
        at("replicas", partitions("self.replicas == $.totalPartitions * $.partitionSize"), fix::PARTITIONED_REPLICAS),
        at("partitionPolicy.minPartitions", partitions("$.minPartitions <= $.totalPartitions"), fix::MIN_PARTITIONS),
        at(
            "minAvailable",
            partitions(
                "$.minPartitions == 0 || !has(self.minAvailable) || \
                 self.minAvailable == $.minPartitions * $.partitionSize",
            ),
            fix::PARTITIONED_MINIMUM,
        ),
    ]
}

fn volume_list_rules() -> [ValidationRule; 3] {
    [
        rule("self.all(v, self.exists_one(w, w.mountPath == v.mountPath))", fix::MOUNT_PATHS),
        rule("self.all(v, has(v.volumeClaim) || (has(v.volumeClaimName) && v.volumeClaimName != ''))", fix::ONE_CLAIM),
        rule("self.map(v, v.mountPath) == oldSelf.map(v, v.mountPath)", FIXED),
    ]
}

fn policy_list_rules() -> impl Iterator<Item = ValidationRule> {
    let names = |event: &str| format!("has(p.event) && p.event == '{event}' || has(p.events) && '{event}' in p.events");
    let events = ["*", "PodPending", "PodFailed", "PodEvicted", "TaskCompleted", "TaskFailed", "Unknown", "JobUpdated"];
    let named_once = |event| rule(format!("size(self.filter(p, {})) <= 1", names(event)), fix::REPEATED_EVENT);
    let only_any = "(!has(p.event) || p.event == '*') && (!has(p.events) || sets.contains(['*'], p.events))";
    let any_alone = rule(format!("!self.exists(p, {}) || self.all(p, {only_any})", names("*")), fix::ANY_ALONE);
    events.map(named_once).into_iter().chain([any_alone])
}

fn policy_rules() -> [ValidationRule; 4] {
    let internal = "['PodRunning', 'OutOfSync', 'CommandIssued']";
    let actions = Action::ALL.map(Action::as_str);
    [
        rule("(has(self.event) || has(self.events) && size(self.events) > 0) != has(self.exitCode)", fix::ONE_TRIGGER),
        rule(
            format!(
                "!(has(self.event) && self.event in {internal} || \
                 has(self.events) && sets.intersects(self.events, {internal}))"
            ),
            fix::EVENTS,
        ),
        at("exitCode", "!has(self.exitCode) || self.exitCode != 0", fix::EXIT_CODE),
        at("action", format!("has(self.exitCode) || has(self.action) && self.action in {actions:?}"), fix::actions()),
    ]
}

/// A rule whose refusal names a field of the object that it is about.
fn at(field: &str, holds: impl Into<String>, message: impl Into<String>) -> ValidationRule {
    ValidationRule { field_path: Some(format!(".{field}")), ..rule(holds, message) }
}
