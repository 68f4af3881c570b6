//! How far a job's training has got, and what has cost it time.

use k8s_openapi::jiff::Timestamp;
use trainyard_api::common::{Progress, Seconds, SlowStop, TimeState};

use crate::cli::job::Job;
use crate::cli::text::{DIM, GOOD, Line, PLAIN, counted, plain, span, styled};

const BAR: u64 = 20;

/// The last line that any of a job's replicas has written.
pub struct LastOutput {
    pub pod: String,
    pub time: Timestamp,
    pub text: String,
}

/// The progress as it fits a column: a percentage, or the step if there is no total.
pub fn brief(job: &Job) -> String {
    match &job.training.progress {
        None => "-".to_owned(),
        Some(progress) => share(progress, 100).map_or(progress.step.to_string(), |percent| format!("{percent}%")),
    }
}

/// The step, the remaining time and the metrics.
pub fn describe(job: &Job, now: Timestamp) -> Option<String> {
    let progress = job.training.progress.as_ref()?;
    let total = progress.total.map(|total| format!("/{total}")).unwrap_or_default();
    let mut parts = vec![format!("step {}{total}", progress.step)];
    if let Some((remaining, updated)) = progress.remaining_seconds.zip(progress.update_time.as_ref()) {
        let left = i64::try_from(remaining)
            .unwrap_or(i64::MAX)
            .saturating_sub((now.as_second() - updated.0.as_second()).max(0));
        // A job that has stalled is not about to finish.
        if left > 0 && job.training.silent_since.is_none() {
            parts.push(format!("about {} left", span(left)));
        }
    }
    parts.extend(progress.metrics.iter().map(|(name, value)| format!("{name}={value}")));
    if progress.attempt != job.status.attempt {
        parts.push(format!("in attempt {}", progress.attempt));
    }
    Some(parts.join(", "))
}

/// A bar, if the total is known, and the description.
pub fn bar(job: &Job, now: Timestamp) -> Option<Line> {
    let (progress, text) = (job.training.progress.as_ref()?, describe(job, now)?);
    let Some(filled) = share(progress, BAR) else { return Some(plain(text)) };
    let cells = |glyph: &str, count| (0..count).map(|_| glyph).collect::<String>();
    let bar = styled(GOOD, cells("━", filled)).and(DIM, cells("─", BAR - filled));
    Some(bar.and(PLAIN, format_args!("  {}  {text}", brief(job))))
}

/// The job's goodput as it fits a column.
pub fn goodput(job: &Job, now: Timestamp) -> String {
    job.training.seconds_at(now).and_then(Seconds::goodput).map_or("-".to_owned(), |percent| format!("{percent}%"))
}

/// The job's goodput, and the time that it has spent in each state.
pub fn time_spent(job: &Job, now: Timestamp) -> Option<String> {
    let seconds = job.training.seconds_at(now)?;
    let spent = TimeState::ALL.iter().filter(|&&state| seconds.of(state) > 0);
    let spent =
        spent.map(|&state| format!("{} {}", span(seconds.of(state).try_into().unwrap_or(i64::MAX)), state.as_str()));
    let goodput = seconds.goodput().map(|percent| format!("{percent}% goodput: ")).unwrap_or_default();
    Some(goodput + &spent.collect::<Vec<_>>().join(", "))
}

/// The job's bad nodes, if it has any.
pub fn bad_nodes(job: &Job) -> Option<String> {
    let nodes = &job.training.bad_nodes;
    (!nodes.is_empty()).then(|| format!("it keeps off {}: {}", counted(nodes.len(), "bad node"), nodes.join(", ")))
}

/// What made a restart slow, with the fix.
pub fn slow_stop(job: &Job) -> Option<String> {
    let SlowStop { pod, seconds, .. } = job.training.slow_stop.as_ref()?;
    Some(format!(
        "a restart waited {} for {}, which ignored SIGTERM. Handle that signal (process 1 has no default for it), start \
         the program with exec if a shell runs it, or lower terminationGracePeriodSeconds",
        span((*seconds).into()),
        job.short(pod),
    ))
}

/// How many of so many parts are done.
fn share(progress: &Progress, parts: u64) -> Option<u64> {
    let total = progress.total?;
    (u128::from(progress.step.min(total)) * u128::from(parts)).checked_div(total.into())?.try_into().ok()
}
