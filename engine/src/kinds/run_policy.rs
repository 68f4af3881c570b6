//! The shared `runPolicy` and restart policies, as the engine's limits and rows of its rule table.

use std::collections::BTreeSet;
use std::time::Duration;

use trainyard_api::common::{
    CleanPodPolicy, HumanDuration, Lenient, Problem, Recovery, RestartPolicy, RestartScope, RunPolicy, keys,
};

use super::yaml;
use crate::blueprint::{Action, Charge, Cleanup, Codes, JobMeta, Loss, Policy, Role, RoleId, Rule, Scope, Trigger};

const BACKOFF_LIMIT_WITH_RECOVERY: u32 = 6;
const RECOVERY_KEYS: [&str; 5] = ["restart", "disruptionLimit", "fatalExitCodes", "startTimeout", "lostNodeTimeout"];

/// A job's `runPolicy`, with the recovery settings that apply to it.
#[derive(Clone, Debug)]
pub struct Run<'a> {
    spec: &'a RunPolicy,
    recovery: Option<Recovery>,
    /// What is wrong with the recovery annotation.
    pub problems: Vec<Problem>,
}

impl<'a> Run<'a> {
    /// Takes recovery from the spec, else from the job's annotation, else from `default`.
    pub fn new(spec: &'a RunPolicy, job: &JobMeta, default: Option<&Recovery>) -> Self {
        let annotation = if spec.recovery.is_none() { job.annotations.get(keys::RECOVERY_ANNOTATION) } else { None };
        let (annotated, problems) = match annotation.map(|text| parse_recovery(text)).transpose() {
            Ok(recovery) => (recovery, Vec::new()),
            Err(message) => {
                let field = format!("metadata.annotations[{}]", keys::RECOVERY_ANNOTATION);
                (None, vec![Problem::setting(field, message)])
            }
        };
        Self { spec, recovery: spec.recovery.clone().or(annotated).or_else(|| default.cloned()), problems }
    }

    /// Whether recovery is set, by any means.
    pub fn recovers(&self) -> bool {
        self.recovery.is_some()
    }

    /// The job's limits and switches. A negative number is taken as unset.
    pub fn policy(&self) -> Policy {
        let recovery = self.recovery.as_ref();
        let count = |number: Option<i32>| u32::try_from(number?).ok();
        let seconds = |number: Option<i64>| u64::try_from(number?).ok().map(Duration::from_secs);
        Policy {
            managed_elsewhere: self.spec.is_managed_elsewhere(),
            suspend: self.spec.suspend,
            backoff_limit: count(self.spec.backoff_limit).or(recovery.map(|_| BACKOFF_LIMIT_WITH_RECOVERY)),
            disruption_limit: count(recovery.and_then(|recovery| recovery.disruption_limit)),
            deadline: seconds(self.spec.active_deadline_seconds),
            ttl: seconds(self.spec.ttl_seconds_after_finished.map(i64::from)),
            lost_node_timeout: recovery.and_then(|recovery| duration(recovery.lost_node_timeout.as_ref())),
            fenced: self.scope() == Scope::Job,
            recovers: self.recovers(),
            ..Policy::default()
        }
    }

    /// What `cleanPodPolicy` asks for, if it is set.
    pub fn cleanup(&self) -> Option<Cleanup> {
        self.spec.clean_pod_policy.as_ref().and_then(Lenient::valid).map(|&policy| cleanup(policy))
    }

    /// The rows for the whole job, which go before any role's: fatal exit codes and the start timeout.
    pub fn job_rules(&self) -> Vec<Rule> {
        let Some(recovery) = &self.recovery else { return Vec::new() };
        // The engine searches this list for every failed pod, and the schema lets a code be repeated without limit.
        let codes: BTreeSet<i32> = recovery.fatal_exit_codes.iter().copied().collect();
        let fatal = || Codes::OneOf(codes.iter().copied().collect());
        let mut rules = Vec::new();
        if !recovery.fatal_exit_codes.is_empty() {
            let triggers = [Trigger::Failed(fatal()), Trigger::Crashed(fatal())];
            rules.extend(triggers.map(|trigger| Rule::new(None, trigger, Action::Fail, "FatalExitCode")));
        }
        if let Some(timeout) = duration(recovery.start_timeout.as_ref()) {
            rules.push(Rule::new(None, Trigger::NotStarted, Action::Fail, "StartTimeout").after(Some(timeout)));
        }
        rules
    }

    /// Puts a role under a restart policy, and gives the rows for its failures and disruptions.
    pub fn restart_rules(&self, id: RoleId, role: &mut Role, policy: RestartPolicy) -> Vec<Rule> {
        role.charges_container_restarts = true;
        role.pod_restart_policy = Some(match policy {
            // The kubelet must not bring one rank back by itself.
            _ if self.scope() == Scope::Job => "Never",
            RestartPolicy::Always => "Always",
            RestartPolicy::OnFailure => "OnFailure",
            RestartPolicy::Never | RestartPolicy::ExitCode => "Never",
        });
        let action = match policy {
            RestartPolicy::Never if !self.recovers() => Action::Fail,
            _ => Action::Restart(self.scope(), Charge::ByCause),
        };
        let mut rules = Vec::new();
        if policy == RestartPolicy::ExitCode && !self.recovers() {
            rules.push(Rule::new(Some(id), Trigger::Failed(Codes::Permanent), Action::Fail, "PermanentExitCode"));
        }
        rules.extend([
            Rule::new(Some(id), Trigger::Failed(Codes::Any), action, "ReplicaFailed"),
            Rule::new(Some(id), Trigger::Lost(Loss::Deleted), action, "ReplicaDisrupted"),
            Rule::new(Some(id), Trigger::Lost(Loss::Evicted), action, "ReplicaDisrupted"),
        ]);
        rules
    }

    fn scope(&self) -> Scope {
        match self.recovery.as_ref().and_then(|recovery| recovery.restart.as_ref()?.valid()) {
            Some(RestartScope::Job) => Scope::Job,
            Some(RestartScope::Replica) | None => Scope::Replica,
        }
    }
}

/// The engine's form of a `cleanPodPolicy`.
pub fn cleanup(policy: CleanPodPolicy) -> Cleanup {
    match policy {
        CleanPodPolicy::All => Cleanup::DeleteAll,
        CleanPodPolicy::Running => Cleanup::DeleteRunning,
        CleanPodPolicy::None => Cleanup::Keep,
    }
}

/// Reads recovery settings from YAML, as the annotation and the flag give them.
///
/// No schema has checked this text, so anything unknown or out of range is an error, in one line that names the fix.
pub fn parse_recovery(text: &str) -> Result<Recovery, String> {
    let settings = yaml::parse_settings(text, "recovery", &RECOVERY_KEYS, "{restart: Job, startTimeout: 30m}")?;
    let recovery: Recovery = serde_path_to_error::deserialize(settings).map_err(|error| {
        let field = error.path().to_string();
        let form = if field == "fatalExitCodes" { "a list of numbers, such as [42]" } else { "a whole number" };
        format!("recovery.{field}: use {form}")
    })?;
    recovery.problems("recovery").first().map_or(Ok(recovery), |problem| Err(problem.to_string()))
}

fn duration(value: Option<&Lenient<HumanDuration>>) -> Option<Duration> {
    value?.valid().map(|duration| duration.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_recovery_setting_can_be_given_as_yaml() {
        let text = "{restart: Job, disruptionLimit: 3, fatalExitCodes: [42], startTimeout: 30m, lostNodeTimeout: 5m}";
        let written = serde_json::to_value(parse_recovery(text).unwrap()).unwrap();
        assert_eq!(written, serde_saphyr::from_str::<serde_json::Value>(text).unwrap());
    }

    #[test]
    fn a_plain_alias_is_read() {
        let recovery = parse_recovery("{startTimeout: &wait 5m, lostNodeTimeout: *wait}").unwrap();
        assert_eq!(duration(recovery.lost_node_timeout.as_ref()), Some(Duration::from_mins(5)));
    }

    #[test]
    fn bad_recovery_text_gets_one_line_with_the_fix() {
        for (text, fix) in [
            ("", "a YAML map"),
            ("restart: [", "a YAML map"),
            ("restrat: Job", "use restart, disruptionLimit"),
            ("restart: job", "recovery.restart: \"job\" is not valid: use Replica or Job"),
            ("disruptionLimit: -1", "use 0 or more"),
            ("disruptionLimit: many", "recovery.disruptionLimit: use a whole number"),
            ("fatalExitCodes: 42", "such as [42]"),
            ("fatalExitCodes: [0]", "use 1 to 255"),
            ("startTimeout: 30", "such as 90s"),
            ("startTimeout: 18446744073709551615s 1000ms", "such as 90s"),
        ] {
            let error = parse_recovery(text).unwrap_err();
            assert!(error.contains(fix) && !error.contains('\n'), "{text}: {error}");
        }
    }
}
