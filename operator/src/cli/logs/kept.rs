//! The ends of logs that the operator has kept, of pods that may be gone.

use anyhow::{Context, Result};
use trainyard_engine::{Evidence, KeptLog};

use crate::cli::job::Job;
use crate::cli::session::Session;
use crate::cli::text::{DIM, Line, styled};

/// Prints the kept logs that pass a test, and tells whether there were any. With `prefixed`, each line names its pod.
pub async fn print(
    session: &Session<'_>,
    job: &Job,
    is_wanted: impl Fn(&KeptLog<'_>) -> bool,
    tail: Option<i64>,
    prefixed: bool,
) -> Result<bool> {
    let config_map = session.api.evidence(job).await;
    let config_map = config_map.with_context(|| format!("cannot read the ConfigMap {}", Evidence::name(&job.meta)))?;
    let mut logs = config_map.as_ref().map(Evidence::read).unwrap_or_default();
    logs.retain(is_wanted);
    for KeptLog { pod, attempt, text, .. } in &logs {
        let heading = format!("the end of {}'s log in attempt {attempt}, as the operator kept it", job.short(pod));
        session.screen.say([styled(DIM, heading)]);
        let most = tail.and_then(|lines| usize::try_from(lines).ok()).unwrap_or(usize::MAX);
        let prefix = if prefixed { styled(DIM, format_args!("{} | ", job.short(pod))) } else { Line::default() };
        for line in text.lines().skip(text.lines().count().saturating_sub(most)) {
            session.screen.print_log(prefix.clone(), line);
        }
    }
    Ok(!logs.is_empty())
}
