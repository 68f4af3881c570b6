//! The results of a sweep, with which `run` and `wait` end.

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::jiff::Timestamp;
use trainyard_engine::logs::Match;

use super::api::LogQuery;
use super::job::Job;
use super::request::SweepMember;
use super::session::Session;
use super::text::Line;
use super::view::sweep::{self, Row};

const AT_ONCE: usize = 16;
const LAST_LINES: i64 = 1000;

/// Prints a table of those jobs that belong to a sweep.
pub async fn print(session: &Session<'_>, jobs: &[Job]) {
    let members = jobs.iter().filter_map(|job| Some((job, SweepMember::of(&job.meta)?)));
    let row = async |(job, membership)| Row { job, membership, last_step: last_step(session, job).await };
    let mut rows: Vec<_> = stream::iter(members).map(row).buffered(AT_ONCE).collect().await;
    rows.sort_by_key(|row| &row.job.meta.name);
    if !rows.is_empty() {
        session.screen.say([Line::default()]);
        session.screen.print(sweep::table(&rows, Timestamp::now()));
    }
}

/// A job's status gets its last step only a moment after its outcome, so the log is asked first.
async fn last_step(session: &Session<'_>, job: &Job) -> Option<Match> {
    let stored = job.training.progress.clone().map(|it| Match { step: it.step, total: it.total, metrics: it.metrics });
    last_step_in_log(session, job).await.or(stored)
}

async fn last_step_in_log(session: &Session<'_>, job: &Job) -> Option<Match> {
    let pattern = job.blueprint.as_ref()?.policy.logs.progress_pattern.as_ref()?;
    let (role, index) =
        job.training.progress.as_ref().map_or(Some((job.leading_role(), 0)), |it| job.place(&it.pod))?;
    let replicas = session.api.replicas(job).await.ok()?;
    let replica = replicas.into_iter().find(|replica| (replica.role, replica.index) == (role, index))?;
    let (namespace, pod, container) = (job.meta.namespace.clone(), replica.name, replica.main);
    let query = LogQuery { namespace, pod, container, tail: Some(LAST_LINES), ..LogQuery::default() };
    let lines = session.api.log(query).await.ok()?;
    let later = async |earlier, line: super::api::LogLine| {
        Ok(line.text.rsplit('\r').find_map(|it| pattern.find(it)).or(earlier))
    };
    lines.try_fold(None, later).await.ok()?
}
