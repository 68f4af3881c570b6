//! A job under way, and how it ended.

use k8s_openapi::jiff::Timestamp;
use trainyard_api::common::{Failure, Phase};
use trainyard_engine::blueprint::Role;
use trainyard_engine::failure::ROOT_CAUSE;

use super::{Hints, commands, incident, indented, remarks, style, training};
use crate::cli::job::Job;
use crate::cli::request::{SWEEP_LABEL, SweepMember};
use crate::cli::text::{BAD, BOLD, BUSY, DIM, GOOD, Line, PLAIN, Style, WARY, counted, plain, span, styled, table};

const BAR: usize = 20;
const SPINNER: [char; 8] = ['⠋', '⠙', '⠸', '⢰', '⣠', '⣄', '⡆', '⠇'];
const MOST_REMARK_LINES: usize = 4;

/// The live panel that `run` draws at the bottom of the terminal.
pub fn panel(job: &Job, now: Timestamp, width: usize) -> Vec<Line> {
    let mut lines = vec![spinner(job, now).then(title(job, now))];
    lines.extend(indented(table(job.roles().iter().map(|role| role_row(job, role)).collect())));
    lines.extend(training::bar(job, now).map(|bar| plain("  ").then(bar).clipped(width.saturating_sub(1))));
    if !remarks(job).is_empty() {
        lines.extend(plain("  ").flow_within(WARY, remarks(job), width.saturating_sub(1), MOST_REMARK_LINES));
    }
    lines
}

/// A job's one line in the panel of a sweep.
pub fn brief(job: &Job, now: Timestamp) -> Line {
    let line = spinner(job, now).then(title(job, now)).and(PLAIN, "  ");
    match training::describe(job, now) {
        Some(step) if remarks(job).is_empty() => line.and(PLAIN, step),
        _ => line.and(WARY, remarks(job)),
    }
}

fn spinner(job: &Job, now: Timestamp) -> Line {
    let frame = SPINNER[usize::try_from(now.subsec_millisecond() / 125).unwrap_or(0) % SPINNER.len()];
    styled(style(job.phase()), format_args!("{frame} "))
}

/// A job's name, phase, time and restarts.
pub(super) fn title(job: &Job, now: Timestamp) -> Line {
    let details: Vec<_> = job.duration(now).map(span).into_iter().chain(restart_counts(job)).collect();
    let title = styled(BOLD, job.handle()).and(PLAIN, "  ").and(style(job.phase()).bold(), job.phase());
    if details.is_empty() { title } else { title.and(DIM, format_args!("  {}", details.join(", "))) }
}

fn restart_counts(job: &Job) -> Vec<String> {
    let counts = [(job.status.restarts, "restart"), (job.status.disruptions, "disruption")];
    counts.into_iter().filter(|(number, _)| *number > 0).map(|(number, noun)| counted(number, noun)).collect()
}

/// A role's name, a bar that shows the states of its replicas, and their counts.
pub(super) fn role_row(job: &Job, role: &Role) -> Vec<Line> {
    let (counts, looping) = (job.replicas(role), job.crash_looping(&role.name));
    let shares = [
        (counts.succeeded, GOOD, "█", "succeeded"),
        (counts.active.saturating_sub(looping), BUSY, "▓", "running"),
        (looping, BAD, "!", "crash-looping"),
        (counts.failed, BAD, "x", "failed"),
        (counts.pending, WARY, "░", "pending"),
    ];
    let shares: Vec<_> = shares.into_iter().filter(|(number, ..)| *number > 0).collect();
    let mut words: Vec<_> = shares.iter().map(|(number, .., state)| format!("{number} {state}")).collect();
    match words.first_mut() {
        Some(first) => *first = first.replacen(' ', &format!("/{} ", role.replicas), 1),
        None if job.is_finished() && role.replicas > 0 => words.push(format!("{0}/{0} stopped", role.replicas)),
        None => words.push(format!("0/{} running", role.replicas)),
    }
    let parts = shares.iter().map(|&(number, style, glyph, _)| (number as usize, style, glyph)).collect();
    vec![plain(&role.name), bar(parts, role.replicas as usize), plain(words.join(", "))]
}

/// Draws a bar. Every part gets at least one cell, so that one failure among a thousand replicas shows.
fn bar(mut parts: Vec<(usize, Style, &str)>, total: usize) -> Line {
    let known: usize = parts.iter().map(|(number, ..)| number).sum();
    if total > known || parts.is_empty() {
        parts.push((total.saturating_sub(known), DIM, "·"));
    }
    for (cells, ..) in &mut parts {
        *cells = (*cells * BAR / total.max(known).max(1)).max(1);
    }
    let sum: usize = parts.iter().map(|(cells, ..)| cells).sum();
    if let Some(largest) = parts.iter_mut().map(|(cells, ..)| cells).max() {
        *largest = (*largest + BAR).saturating_sub(sum);
    }
    parts.into_iter().fold(Line::default(), |line, (cells, style, glyph)| line.and(style, glyph.repeat(cells)))
}

/// One line on a finished job, followed by the cause if it failed.
pub fn outcome(job: &Job, hints: &Hints, now: Timestamp, width: usize) -> Vec<Line> {
    let took = |word| job.duration(now).map(|seconds| format!(" {word} {}", span(seconds))).unwrap_or_default();
    let restart_counts = restart_counts(job).join(" and ");
    let restart_counts = if restart_counts.is_empty() { restart_counts } else { format!(", with {restart_counts}") };
    if job.phase() == Phase::Succeeded {
        let success = styled(GOOD.bold(), format_args!("✓ {} succeeded", job.handle()));
        let last_step = training::describe(job, now).map(|step| plain("  ").and(DIM, step).clipped(width));
        return [success.and(PLAIN, took("in") + &restart_counts)].into_iter().chain(last_step).collect();
    }
    let mut lines =
        vec![styled(BAD.bold(), format_args!("✗ {} failed", job.handle())).and(PLAIN, took("after") + &restart_counts)];
    lines.extend(why_it_failed(job, width));
    if let Some(root) = reason_and_cause(job).1 {
        lines.extend(incident::last_output(root, usize::MAX, width));
        if !root.pod.is_empty() {
            lines.extend(commands(vec![("Whole log:", hints.command("logs --failed", job))]));
        }
    }
    lines
}

pub(super) fn why_it_failed(job: &Job, width: usize) -> Vec<Line> {
    let (reason, root) = reason_and_cause(job);
    let root = root.into_iter().flat_map(|root| incident::headline(job, root, plain("  Root cause: "), width));
    plain("  ").flow(PLAIN, reason, width).into_iter().chain(root).collect()
}

/// Why a job failed, and the failure behind that. The status has no field that says whether its last failure ended the
/// job, or was an earlier incident before a missed deadline. Only the outcome's message tells the two apart.
pub(super) fn reason_and_cause(job: &Job) -> (&str, Option<&Failure>) {
    let message = job.status.conditions.outcome().map_or(job.status.message.as_str(), |outcome| &outcome.message);
    let message =
        message.strip_prefix(&format!("{} {} failed: ", job.kind.resource.kind, job.meta.name)).unwrap_or(message);
    match (message.split_once(ROOT_CAUSE), job.root_cause()) {
        (Some((reason, _)), Some(root)) => (reason, Some(root)),
        _ => (message, None),
    }
}

/// The commands for a job that `run` has stopped following. They are the same for all jobs of a sweep.
pub fn reattach_commands(job: &Job, hints: &Hints) -> Vec<Line> {
    let (subject, argument) = match SweepMember::of(&job.meta) {
        Some(SweepMember { sweep, .. }) => (format!("The sweep {sweep}"), format!("-l {SWEEP_LABEL}={sweep}")),
        None => (job.handle(), job.handle()),
    };
    let steps = [("Follow it", "logs -f"), ("Wait for it", "wait"), ("Delete it", "delete")];
    let steps = steps.map(|(purpose, verb)| (purpose, hints.command_on(verb, argument.clone(), job))).into();
    std::iter::once(plain(format_args!("{subject} goes on in the cluster."))).chain(commands(steps)).collect()
}
