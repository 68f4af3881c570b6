//! A failure, and the end of its container's output.

use trainyard_api::common::Failure;
use trainyard_engine::failure::{describe as describe_failure, summarize};

use crate::cli::job::Job;
use crate::cli::text::{BOLD, DIM, Line, PLAIN, last_drawn, plain};

/// A line that starts with `lead`, and names the failed pod, its node, and its exception or else the reason.
pub fn headline(job: &Job, failure: &Failure, lead: Line, width: usize) -> Vec<Line> {
    let mut text = match (summarize(failure, job.blueprint.as_ref()), failure.exit_code) {
        (Some(summary), Some(code)) => format!("{summary}, exit code {code} on {}", failure.node),
        (Some(summary), None) => format!("{summary}, on {}", failure.node),
        (None, _) => describe_failure(&Failure { message: String::new(), ..failure.clone() }),
    };
    if failure.disruption {
        text.push_str(", caused by the cluster");
    }
    lead.flow(BOLD, &text, width)
}

/// The last lines of the failure's termination message or log.
pub fn last_output(failure: &Failure, most: usize, width: usize) -> Vec<Line> {
    let lines: Vec<&str> = failure.message.lines().collect();
    let lines = lines.iter().skip(lines.len().saturating_sub(most));
    let quote = |line: &&str| Line::default().flow(PLAIN, &last_drawn(line), width.saturating_sub(4));
    lines
        .flat_map(quote)
        .map(|line| plain("  ").and(DIM, if line.width() == 0 { "|" } else { "| " }).then(line))
        .collect()
}
