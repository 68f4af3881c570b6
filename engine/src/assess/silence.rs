//! Whether a job has gone silent.
//!
//! Only the pod that wrote last is followed, so a healthy job costs the same whatever its size. The others are asked
//! once that one is silent. A false hang kills a healthy job, so whatever is not proven counts as output.

use std::collections::HashSet;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;

use super::containers::{Container, main_containers};
use super::steps;
use crate::blueprint::{Purpose, Rule, Trigger};
use crate::clock::{after, between, stamp};
use crate::inputs::Inputs;
use crate::logs::{LogRead, Output, Question, Reading, StepTrack};
use crate::observed::ReplicaState;
use crate::state::JobState;

/// A hang is found up to two checks late: one to see the last line, and one to see that a peer's log is empty.
const CHECKS_PER_TIMEOUT: u32 = 10;
/// Every job is checked for the warning, and a late warning costs little.
const CHECKS_PER_WARNING: u32 = 3;
const SHORTEST_INTERVAL: Duration = Duration::from_millis(500);
/// How much older than its interval the followed pod's latest check may be, for a verdict.
const OLDEST_CHECK: Duration = Duration::from_secs(30);

/// A silence of a certain length to look for.
#[derive(Clone, Copy)]
struct Search<'a> {
    inputs: &'a Inputs<'a>,
    length: Duration,
    interval: Duration,
    launched: Timestamp,
    is_for_a_hang: bool,
}

/// A span of time in which a pod is known to have written nothing that counts.
#[derive(Clone, Copy)]
struct Silence {
    since: Timestamp,
    until: Timestamp,
}

/// How often a job with this rule for a hang is checked.
pub fn hang_interval(rule: &Rule) -> Duration {
    (rule.after.unwrap_or_default() / CHECKS_PER_TIMEOUT).max(SHORTEST_INTERVAL)
}

/// Since when the job has been silent, if that is long enough for this rule.
pub fn hung_since<'a>(inputs: &'a Inputs<'a>, state: &JobState, rule: &Rule) -> Option<Timestamp> {
    let containers = watched_containers(inputs, state)?;
    // What an agent or a host's daemon writes as it starts does not show that the job reports its progress.
    let has_written = |container: &Container<'_>| {
        let last_line = output(inputs, *container).and_then(|output| output.last_line);
        container.role.purpose != Purpose::Host && last_line.is_some_and(|line| !line.is_from_an_agent)
    };
    let must_have_written = rule.trigger == Trigger::Silent { once_it_has_written: true };
    if must_have_written && !containers.iter().any(has_written) && steps::counted_track(inputs, state).is_none() {
        return None;
    }
    Search::for_hang(inputs, state, rule)?.run(state, &containers, &mut Vec::new())
}

/// When a job that is known to have been silent since this time last wrote something that counts.
///
/// That was within one check before. The node's timestamp tells when, and is believed only within those bounds.
pub fn last_output<'a>(inputs: &'a Inputs<'a>, state: &JobState, silent_since: Timestamp) -> Timestamp {
    let by_the_node = match steps::counted_track(inputs, state) {
        Some(track) => track.pace.map(|[_, (time, _)]| time),
        None => {
            main_containers(inputs, state).into_iter().filter_map(|it| Some(output(inputs, it)?.last_line?.time)).max()
        }
    };
    let of_warning = inputs.blueprint.policy.logs.silence_warning.map(warning_interval);
    let interval = inputs.blueprint.hang_rule().map(hang_interval).into_iter().chain(of_warning).min();
    let earliest = silent_since.checked_sub(interval.unwrap_or_default()).unwrap_or(silent_since);
    by_the_node.map_or(earliest, |time| time.clamp(earliest, silent_since))
}

/// How long after its start a silence is found at the latest, if it is looked for at all.
pub fn longest_unnoticed(inputs: &Inputs<'_>) -> Duration {
    let policy = &inputs.blueprint.policy.logs;
    let lengths = inputs.blueprint.hang_rule().and_then(|rule| rule.after).into_iter().chain(policy.silence_warning);
    let shortest = lengths.min().filter(|_| policy.are_read).unwrap_or_default();
    shortest.saturating_add(shortest / 2)
}

fn warning_interval(length: Duration) -> Duration {
    (length / CHECKS_PER_WARNING).max(SHORTEST_INTERVAL)
}

/// Adds the reads that are due, and gives the job's next `silentSince`.
pub fn warning<'a>(inputs: &'a Inputs<'a>, state: &JobState, reads: &mut Vec<LogRead>) -> Option<Time> {
    let containers = watched_containers(inputs, state)?;
    let hang = inputs.blueprint.hang_rule().and_then(|rule| Search::for_hang(inputs, state, rule));
    if let Some(hang) = hang {
        hang.run(state, &containers, reads);
    }
    let length = inputs.blueprint.policy.logs.silence_warning?;
    let interval = warning_interval(length);
    let search =
        Search { inputs, length, interval, launched: state.attempt.stage.launched_at()?, is_for_a_hang: false };
    let mut routine = Vec::new();
    let found = search.run(state, &containers, &mut routine);
    reads.extend(routine.into_iter().map(|read| LogRead { is_routine: hang.is_none(), ..read }));

    // A new operator knows nothing yet, so a stored silence stands until something is seen to have been written.
    let has_resumed = |since: &Time| match steps::counted_track(inputs, state) {
        Some(track) => track.advanced > Some(since.0),
        None => containers.iter().any(|it| output(inputs, *it).is_some_and(|it| it.wrote_after >= Some(since.0))),
    };
    inputs.training.silent_since.clone().filter(|since| !has_resumed(since)).or(found.map(stamp))
}

/// The job's main containers, if every replica that has not ended runs. Those that have ended are among them, since the
/// only rank that prints may well finish a moment before the others.
fn watched_containers<'a>(inputs: &'a Inputs<'a>, state: &JobState) -> Option<Vec<Container<'a>>> {
    let containers = main_containers(inputs, state);
    let running = containers.iter().filter(|it| it.pod.state() == ReplicaState::Running).count();
    let unfinished = inputs.pods.roles.iter().map(|role| role.size.saturating_sub(role.state(state).ended()) as usize);
    let is_up =
        |it: &Container<'_>| !it.pod.node_is_silent && !it.pod.trouble.as_ref().is_some_and(|it| it.is_crash_loop());
    (running >= unfinished.sum() && containers.iter().all(is_up)).then_some(containers)
}

fn output(inputs: &Inputs<'_>, container: Container<'_>) -> Option<Output> {
    match inputs.observed.logs.reading(container.pod_name, &container.run())? {
        Reading::Known(output) => Some(output),
        Reading::Unreadable(_) => None,
    }
}

impl<'a> Search<'a> {
    fn for_hang(inputs: &'a Inputs<'a>, state: &JobState, rule: &Rule) -> Option<Self> {
        let launched = state.attempt.stage.launched_at()?;
        Some(Self { inputs, length: rule.after?, interval: hang_interval(rule), launched, is_for_a_hang: true })
    }

    /// Adds the reads that are due, and gives the start of the job's silence if that is long enough.
    fn run(self, state: &JobState, containers: &[Container<'a>], reads: &mut Vec<LogRead>) -> Option<Timestamp> {
        let clock = &self.inputs.clock;
        // Most jobs are short or healthy, and need not be asked as soon as they start.
        if !self.is_for_a_hang && !clock.elapsed(self.launched, self.interval) {
            return None;
        }
        let track = steps::counted_track(self.inputs, state);
        let (lead, of_lead) = if let Some(track) = track {
            (track.pod.as_str(), Silence { since: track.unchanged_since, until: track.checked })
        } else {
            let wrote_after = |it: &&Container<'_>| output(self.inputs, **it).and_then(|it| it.wrote_after);
            let lead = *containers.iter().rev().max_by_key(wrote_after)?;
            (lead.pod_name, self.follow(lead, reads)?)
        };
        let others = containers.iter().copied().filter(|container| container.pod_name != lead);
        if !self.is_long_enough(of_lead) {
            // An empty log is silent only from when it was first seen so. Each pod is therefore seen once, early on.
            if self.is_for_a_hang && of_lead.until > of_lead.since {
                let is_unseen =
                    |it: &Container<'_>| self.inputs.observed.logs.reading(it.pod_name, &it.run()).is_none();
                reads.extend(others.filter(is_unseen).map(|container| container.ask(Question::LastLine)));
            }
            return None;
        }

        let (mut silences, mut rechecks) = (vec![Some(of_lead)], Vec::new());
        for container in others.clone() {
            let mut due = Vec::new();
            let silence = match track {
                Some(track) => self.follow_for_steps(container, track, &mut due),
                None => self.follow(container, &mut due),
            };
            let silence = silence.filter(|silence| self.is_long_enough(*silence));
            // In a huge job, checking the silent pods again must not crowd out those of which nothing is known.
            if silence.is_some() { &mut rechecks } else { &mut *reads }.append(&mut due);
            silences.push(silence);
        }
        reads.append(&mut rechecks);
        let silences: Vec<Silence> = silences.into_iter().collect::<Option<_>>()?;
        let is_current = between(of_lead.until, clock.now) <= self.interval + OLDEST_CHECK;
        // The step stands still while a replacement loads its data, so that time is not held against the job.
        let last_start = track.and_then(|_| containers.iter().map(|it| it.pod.last_start().min(clock.now)).max());
        let last_sign = last_start.max(self.last_output_of_removed_pods(containers));
        if last_sign.is_some_and(|time| !clock.elapsed(time, self.length)) || !is_current {
            return None;
        }
        // Each pod's silence has a start of its own, and the pods may have taken turns between them.
        let since = silences.iter().map(|silence| silence.since).max()?;
        let is_behind = |silence: &Silence| !self.is_long_enough(Silence { since, ..*silence });
        if track.is_some() || !silences.iter().any(is_behind) {
            return Some(since);
        }
        let lead = containers.iter().copied().filter(|container| container.pod_name == lead);
        let behind = lead.chain(others).zip(&silences).filter(|(_, silence)| is_behind(silence));
        reads.extend(behind.map(|(container, _)| container.ask(Question::LastLine)));
        None
    }

    /// The pod that did the printing may have been scaled away, or deleted after its success.
    fn last_output_of_removed_pods(self, containers: &[Container<'_>]) -> Option<Timestamp> {
        let present: HashSet<&str> = containers.iter().map(|container| container.pod_name).collect();
        let logs = self.inputs.observed.logs;
        let removed = logs.readings.iter().filter(|(pod, _)| !present.contains(pod.as_str()));
        let until = |reading: &Reading| match reading {
            // It may have written until the check that was next due.
            Reading::Known(output) => after(output.checked, self.interval),
            Reading::Unreadable(time) => *time,
        };
        let track = logs.track.as_deref().filter(|track| !present.contains(track.pod.as_str()));
        removed.map(|(_, (_, reading))| until(reading)).chain(track.map(|it| after(it.checked, self.interval))).max()
    }

    fn is_long_enough(self, silence: Silence) -> bool {
        silence.until >= after(silence.since, self.length)
    }

    /// Gives a pod's latest silence, and adds the read that is due.
    fn follow(self, container: Container<'_>, reads: &mut Vec<LogRead>) -> Option<Silence> {
        let (clock, output) = (&self.inputs.clock, self.known_output(container, reads)?);
        let silence = Silence { since: output.silent_since, until: output.checked };
        let is_proven = self.is_long_enough(silence);
        if !is_proven && clock.elapsed(silence.since, self.length) {
            reads.push(container.ask(Question::LastLine));
        } else if !is_proven && self.may_have_been_silent_before(output) {
            reads.push(container.ask(Question::Recent(self.length)));
        } else if clock.elapsed(output.checked, self.interval) {
            reads.push(container.ask(Question::LastLine));
        }
        Some(silence)
    }

    /// The same for a job that counts steps, in which this pod may write whatever it likes but a new step.
    fn follow_for_steps(
        self,
        container: Container<'_>,
        track: &StepTrack,
        reads: &mut Vec<LogRead>,
    ) -> Option<Silence> {
        let (clock, output) = (&self.inputs.clock, self.known_output(container, reads)?);
        let silence = Silence { since: output.silent_since, until: output.checked };
        let last_search = output.step_search(self.length);
        let search = last_search.filter(|search| !clock.elapsed(search.time, self.interval));
        let stepless = last_search.and_then(|it| Some(Silence { since: it.stepless_since?, until: it.time }));
        if !self.is_long_enough(silence) && clock.elapsed(silence.since, self.length) {
            reads.push(container.ask(Question::LastLine));
        } else if search.is_none() {
            let (pattern, window, step) = (track.pattern.clone(), self.length, track.step);
            reads.push(container.ask(Question::RecentSteps { pattern, window, step }));
        }
        // A search covers a window of the whole length. One from before the step last changed says nothing of this silence.
        let stepless = stepless.filter(|it| it.until >= track.unchanged_since);
        stepless.map(|it| Silence { until: after(it.since, self.length), ..it }).or(Some(silence))
    }

    /// What is known of a pod's output. If nothing is, this adds the read that is due.
    fn known_output(self, container: Container<'_>, reads: &mut Vec<LogRead>) -> Option<Output> {
        match self.inputs.observed.logs.reading(container.pod_name, &container.run()) {
            Some(Reading::Known(output)) => return Some(output),
            Some(Reading::Unreadable(time)) if !self.inputs.clock.elapsed(time, self.interval) => {}
            Some(Reading::Unreadable(_)) | None => reads.push(container.ask(Question::LastLine)),
        }
        None
    }

    /// Whether a pod's last line may be old enough already, since the pod was not followed when it wrote that.
    fn may_have_been_silent_before(self, output: Output) -> bool {
        let wrote_after = output.wrote_after.map_or(self.launched, |time| after(time, self.interval));
        output.last_line.is_some() && self.inputs.clock.elapsed(wrote_after, self.length)
    }
}
