//! The table of jobs.

use k8s_openapi::jiff::Timestamp;

use super::{remarks, style, training};
use crate::cli::job::Job;
use crate::cli::text::{BOLD, Columns, DIM, Line, PLAIN, plain, span, styled};

const HEADINGS: [&str; 10] =
    ["NAMESPACE", "NAME", "STATE", "READY", "RESTARTS", "DURATION", "PROGRESS", "GOODPUT", "BAD-NODES", "MESSAGE"];
const NAMESPACE: usize = 0;
const STATE: usize = 2;
/// The columns that only `-o wide` shows.
const WIDE: [usize; 2] = [7, 8];
const MOST_MESSAGE_LINES: usize = 2;

pub struct Row([Line; HEADINGS.len()]);

impl Row {
    pub fn of(job: &Job, now: Timestamp) -> Self {
        let roles = job.status.replica_statuses.iter();
        let ready: u64 = roles.map(|(role, it)| u64::from(it.active.saturating_sub(job.crash_looping(role)))).sum();
        Self([
            plain(&job.meta.namespace),
            styled(DIM, format_args!("{}/", job.kind.handle())).and(PLAIN, &job.meta.name),
            if job.is_leaving { styled(DIM, "Deleting") } else { styled(style(job.phase()), job.phase()) },
            plain(format_args!("{ready}/{}", job.size())),
            plain(job.restarts()),
            plain(job.duration(now).map_or("-".to_owned(), span)),
            plain(training::brief(job)),
            plain(training::goodput(job, now)),
            plain(if job.training.bad_nodes.is_empty() { "-".to_owned() } else { job.training.bad_nodes.join(",") }),
            plain(remarks(job)),
        ])
    }

    pub fn deleted(mut self) -> Self {
        self.0[STATE] = styled(DIM, "Deleted");
        self
    }
}

/// A table to which rows can be added later.
pub struct Table {
    columns: Columns,
    hidden: Vec<usize>,
    owes_headings: bool,
}

impl Table {
    pub fn new(has_namespaces: bool, is_wide: bool, has_headings: bool) -> Self {
        let mut hidden = if is_wide { Vec::new() } else { WIDE.to_vec() };
        hidden.extend((!has_namespaces).then_some(NAMESPACE));
        Self { columns: Columns::default(), hidden, owes_headings: has_headings }
    }

    /// The cells of a row that this table shows.
    pub fn cells(&self, Row(cells): Row) -> Vec<Line> {
        (0..).zip(cells).filter(|(column, _)| !self.hidden.contains(column)).map(|(_, cell)| cell).collect()
    }

    /// A message that does not fit beside its job goes below it, since its end often says the most.
    pub fn add(&mut self, rows: impl IntoIterator<Item = Row>, width: usize) -> Vec<Line> {
        let has_headings = std::mem::take(&mut self.owes_headings);
        let headings = has_headings.then(|| Row(HEADINGS.map(|it| styled(BOLD, it))));
        let rows: Vec<Vec<Line>> = headings.into_iter().chain(rows).map(|row| self.cells(row)).collect();
        for row in &rows {
            self.columns.fit(row);
        }
        let mut lines = Vec::new();
        for mut row in rows {
            let is_heading = has_headings && lines.is_empty();
            let message = if self.columns.lay(row.clone()).width() > width { row.pop() } else { None };
            lines.push(self.columns.lay(row));
            if let Some(message) = message.filter(|message| message.width() > 0 && !is_heading) {
                lines.extend(styled(DIM, "  └ ").flow_within(DIM, &message.paint(false), width, MOST_MESSAGE_LINES));
            }
        }
        lines
    }
}
