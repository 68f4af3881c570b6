//! The table of a sweep's results.

use std::collections::BTreeSet;

use k8s_openapi::jiff::Timestamp;
use trainyard_engine::logs::Match;

use super::style;
use crate::cli::job::Job;
use crate::cli::request::SweepMember;
use crate::cli::text::{self, BOLD, DIM, Line, plain, span, styled};

/// One job of a sweep, with the last step that it reported.
pub struct Row<'a> {
    pub job: &'a Job,
    pub membership: SweepMember,
    pub last_step: Option<Match>,
}

pub fn table(rows: &[Row<'_>], now: Timestamp) -> Vec<Line> {
    let mut variables = Vec::new();
    for (name, _) in rows.iter().flat_map(|row| &row.membership.values) {
        if !variables.contains(&name) {
            variables.push(name);
        }
    }
    let steps: Vec<_> = rows.iter().filter_map(|row| row.last_step.as_ref()).collect();
    let metrics: BTreeSet<_> = steps.iter().flat_map(|step| step.metrics.keys()).collect();

    let mut headings = vec!["JOB", "OUTCOME"];
    headings.extend(variables.iter().map(|name| name.as_str()));
    headings.push("TIME");
    headings.extend((!steps.is_empty()).then_some("STEP"));
    headings.extend(metrics.iter().map(|name| name.as_str()));
    let mut lines = vec![headings.into_iter().map(|heading| styled(BOLD, heading)).collect()];

    let cell = |text: Option<String>| plain(text.unwrap_or_else(|| "-".to_owned()));
    for Row { job, membership, last_step } in rows {
        let is_cut_short = job.is_leaving && !job.is_finished();
        let outcome = if is_cut_short { styled(DIM, "Deleted") } else { styled(style(job.phase()), job.phase()) };
        let value =
            |name: &String| membership.values.iter().find(|(own, _)| own == name).map(|(_, value)| value.clone());
        let mut cells = vec![plain(&job.meta.name), outcome];
        cells.extend(variables.iter().map(|name| cell(value(name))));
        cells.push(cell(if is_cut_short { None } else { job.duration(now).map(span) }));
        cells.extend((!steps.is_empty()).then(|| cell(last_step.as_ref().map(|last| last.step.to_string()))));
        cells.extend(
            metrics.iter().map(|&name| cell(last_step.as_ref().and_then(|last| last.metrics.get(name).cloned()))),
        );
        lines.push(cells);
    }
    text::table(lines)
}
