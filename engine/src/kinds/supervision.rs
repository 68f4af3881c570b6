//! `runPolicy.supervision`, which all kinds share, as the engine's settings and its rule for a hang.

use std::time::Duration;

use serde::Deserialize;
use trainyard_api::common::{Problem, Supervision, Training, keys};

use super::behaviour::Input;
use super::{in_place, yaml};
use crate::blueprint::{Action, Blueprint, Charge, LogPolicy, Rule, Scope, Trigger};
use crate::logs::Pattern;

const FIELD: &str = "spec.runPolicy.supervision";
const KEYS: [&str; 4] = ["hangTimeout", "progressPattern", "badNodes", "restartInPlace"];

/// Adds the supervision from the job's spec, else from its annotation, else from the operator's default.
pub(super) fn add_supervision(blueprint: &mut Blueprint, input: &Input<'_>) {
    let settings = input.settings;
    let own = own_supervision(input).unwrap_or_else(|problem| {
        blueprint.problems.push(problem);
        Some(Supervision::default())
    });
    let supervision = own.as_ref().or(settings.default_supervision.as_ref());
    let (progress_pattern, problems) = supervision.map(|it| check(it, FIELD)).unwrap_or_default();
    blueprint.problems.extend(problems);

    blueprint.policy.bad_nodes = supervision.and_then(|it| it.bad_nodes.as_ref()?.valid().copied()).unwrap_or_default();

    if supervision.is_some_and(|it| it.restart_in_place) {
        if in_place::restarts_together(blueprint) {
            blueprint.policy.agent = in_place::agent_policy(blueprint, input);
        } else if own.is_some() {
            let fix = "set runPolicy.recovery to {restart: Job}, or leave this out";
            blueprint.problems.push(Problem::setting(format!("{FIELD}.restartInPlace"), fix));
        }
    }

    let timeout = supervision.and_then(Supervision::valid_hang_timeout);
    let default_hang_timeout = if own.is_none() { timeout } else { None };
    blueprint.policy.logs = LogPolicy {
        are_read: settings.read_logs,
        are_asked_for: own.is_some() && (timeout.is_some() || progress_pattern.is_some()),
        silence_warning: settings.silence_warning,
        default_hang_timeout,
        progress_pattern,
    };
    let timeout = if own.is_some() { timeout } else { timeout.and_then(|timeout| as_at_the_start(timeout, input)) };
    if settings.read_logs && timeout.is_some() {
        let action =
            if blueprint.policy.recovers { Action::Restart(Scope::Job, Charge::ByCause) } else { Action::Fail };
        let trigger = Trigger::Silent { once_it_has_written: own.is_none() };
        blueprint.rules.push(Rule::new(None, trigger, action, "Hung").after(timeout));
    }
}

/// Reads supervision settings from YAML, as the annotation and the flag give them.
///
/// No schema has checked this text, so anything unknown or out of range is an error, in one line that names the fix.
pub fn parse_supervision(text: &str) -> Result<Supervision, String> {
    let settings = yaml::parse_settings(text, "supervision", &KEYS, "{hangTimeout: 10m}")?;
    let supervision: Supervision = serde_path_to_error::deserialize(settings).map_err(|error| {
        let field = error.path().to_string();
        let fix =
            if field == "restartInPlace" { "use true or false" } else { "write it as a string, in single quotes" };
        format!("supervision.{field}: {fix}")
    })?;
    check(&supervision, "supervision").1.first().map_or(Ok(supervision), |problem| Err(problem.to_string()))
}

fn own_supervision(input: &Input<'_>) -> Result<Option<Supervision>, Problem> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Spec {
        run_policy: Option<RunPolicy>,
    }
    #[derive(Deserialize)]
    struct RunPolicy {
        supervision: Option<Supervision>,
    }
    let spec: Spec = input.decode().map_err(|problem| Problem::setting(problem.field, problem.message))?;
    if let Some(supervision) = spec.run_policy.and_then(|policy| policy.supervision) {
        return Ok(Some(supervision));
    }
    let annotated = input.job.annotations.get(keys::SUPERVISION_ANNOTATION).map(|text| parse_supervision(text));
    let field = || format!("metadata.annotations[{}]", keys::SUPERVISION_ANNOTATION);
    annotated.transpose().map_err(|message| Problem::setting(field(), message))
}

/// Compiles the pattern, and lists what is wrong with the settings in the field at `path`.
fn check(supervision: &Supervision, path: &str) -> (Option<Pattern>, Vec<Problem>) {
    let mut problems = supervision.problems(path);
    let pattern = supervision.progress_pattern.as_deref().map(Pattern::new).transpose().unwrap_or_else(|message| {
        problems.push(Problem::setting(format!("{path}.progressPattern"), message));
        None
    });
    (pattern, problems)
}

/// A default time-out holds only for a job that started under one, and is never shorter than it was then.
fn as_at_the_start(timeout: Duration, input: &Input<'_>) -> Option<Duration> {
    let seconds = Training::from_status(input.status).ok()?.default_hang_timeout_seconds?;
    Some(timeout.max(Duration::from_secs(seconds)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bad_supervision_text_gets_one_line_with_the_field_and_the_fix() {
        let groups = (0..9).map(|number| format!("(?<m{number}>x)")).collect::<Vec<_>>().concat();
        for (text, fix) in [
            (String::new(), "a YAML map"),
            ("hangtimeout: 5m".to_owned(), "use hangTimeout, progressPattern"),
            ("hangTimeout: 30".to_owned(), "supervision.hangTimeout: 30 is not valid: use a number and a unit"),
            ("hangTimeout: 0s".to_owned(), "supervision.hangTimeout: use at least 1s"),
            (
                "badNodes: avoid".to_owned(),
                "supervision.badNodes: \"avoid\" is not valid: use Avoid, Exclude or Ignore",
            ),
            ("restartInPlace: always".to_owned(), "supervision.restartInPlace: use true or false"),
            ("progressPattern: [a]".to_owned(), "supervision.progressPattern: write it as a string"),
            (r"progressPattern: 'step \d+'".to_owned(), "supervision.progressPattern: add a group named step"),
            (r"progressPattern: '(?<step>\d+'".to_owned(), "supervision.progressPattern: unclosed group"),
            (r"progressPattern: '(?<=x)(?<step>\d+)'".to_owned(), "without look-around"),
            (r"progressPattern: '(?<step>(\d{500}){500})'".to_owned(), "too large once compiled"),
            (format!("progressPattern: '(?<step>1){}'", "x".repeat(512)), "shorten it to 512"),
            (format!("progressPattern: '(?<step>1){groups}'"), "at most 8 groups"),
        ] {
            let error = parse_supervision(&text).unwrap_err();
            assert!(error.contains(fix) && !error.contains('\n'), "{text}: {error}");
        }
    }
}
