//! All about one job, on one page.

use k8s_openapi::jiff::Timestamp;
use trainyard_api::common::{Failure, JobCondition, Phase};
use trainyard_engine::observed::Trouble;

use super::progress::{reason_and_cause, role_row, title, why_it_failed};
use super::{Hints, commands, incident, indented, remarks, replicas, style, training, unattended};
use crate::cli::job::{Job, Replica};
use crate::cli::text::{BAD, BOLD, Columns, DIM, Line, PLAIN, WARY, last_drawn, plain, span, styled, table};

/// Up to this many replicas get a line each.
const FEW: u64 = 16;
/// How many lines of output an earlier incident shows. The latest incident shows all that it has.
const OLDER_OUTPUT_LINES: usize = 2;

pub struct Page<'a> {
    pub job: &'a Job,
    /// `None` if the job's pods could not be read.
    pub replicas: Option<&'a [Replica]>,
    pub last_output: Option<&'a training::LastOutput>,
    pub every_replica: bool,
    pub hints: &'a Hints,
    pub now: Timestamp,
    pub width: usize,
}

impl Page<'_> {
    pub fn lines(&self) -> Vec<Line> {
        let sections = [
            ("Progress", self.progress()),
            ("Time", self.paragraph(&training::time_spent(self.job, self.now).unwrap_or_default())),
            ("Replicas", self.roles()),
            ("Gang", self.gang()),
            ("Timeline", self.timeline()),
            ("Incidents", self.incidents()),
            ("Next", self.next()),
        ];
        let mut lines = self.summary();
        for (heading, body) in sections.into_iter().filter(|(_, body)| !body.is_empty()) {
            lines.extend([Line::default(), styled(BOLD, heading)].into_iter().chain(body));
        }
        lines
    }

    fn paragraph(&self, text: &str) -> Vec<Line> {
        if text.is_empty() { Vec::new() } else { plain("  ").flow(PLAIN, text, self.width) }
    }

    fn remark(&self, text: &str) -> Vec<Line> {
        if text.is_empty() { Vec::new() } else { styled(WARY, "  • ").flow(PLAIN, text, self.width) }
    }

    fn rows(&self, rows: Vec<Line>) -> Vec<Line> {
        indented(rows).into_iter().map(|line| line.clipped(self.width)).collect()
    }

    fn summary(&self) -> Vec<Line> {
        let job = self.job;
        let leaving = self.remark(if job.is_leaving { "it is being deleted" } else { "" });
        let news = if job.phase() == Phase::Failed {
            why_it_failed(job, self.width)
        } else {
            remarks(job).split("; ").flat_map(|remark| self.remark(remark)).collect()
        };
        let slow_stop = self.remark(&training::slow_stop(job).unwrap_or_default());
        let bad_nodes = self.remark(&training::bad_nodes(job).unwrap_or_default());
        [vec![title(job, self.now)], leaving, news, slow_stop, bad_nodes].concat()
    }

    fn progress(&self) -> Vec<Line> {
        let last_line = self.last_output.map(|output| {
            let who_and_when = format!("{}, {}: ", self.job.short(&output.pod), self.ago(output.time));
            styled(DIM, who_and_when).and(PLAIN, last_drawn(&output.text))
        });
        self.rows(training::bar(self.job, self.now).or(last_line).into_iter().collect())
    }

    fn roles(&self) -> Vec<Line> {
        let job = self.job;
        let rows_of = if job.size() <= FEW || self.every_replica { replicas::each } else { replicas::grouped };
        let rows = |(id, role)| self.replicas.map(|replicas| rows_of(job, id, role, replicas)).unwrap_or_default();
        let rows: Vec<_> = job.roles().iter().enumerate().map(rows).collect();
        let mut columns = Columns::default();
        for row in rows.iter().flatten() {
            columns.fit(row);
        }
        let headings = table(job.roles().iter().map(|role| role_row(job, role)).collect());
        let role = |(heading, rows): (Line, Vec<Vec<Line>>)| {
            std::iter::once(heading).chain(indented(rows.into_iter().map(|row| columns.lay(row)).collect()))
        };
        self.rows(headings.into_iter().zip(rows).flat_map(role).collect())
    }

    fn gang(&self) -> Vec<Line> {
        let Some(gang) = &self.job.status.scheduling else { return Vec::new() };
        let phase = if gang.phase.is_empty() { "not yet seen by its scheduler" } else { &gang.phase };
        let counts = [(gang.running, "running"), (gang.succeeded, "succeeded"), (gang.failed, "failed")];
        let counts =
            counts.into_iter().filter(|(number, _)| *number > 0).map(|(number, state)| format!("{number} {state}"));
        let state: Vec<_> = std::iter::once(format!("PodGroup {} is {phase}", gang.pod_group)).chain(counts).collect();
        let words: Vec<&str> = [gang.reason.as_str(), &gang.message].into_iter().filter(|it| !it.is_empty()).collect();
        [self.paragraph(&state.join(", ")), self.paragraph(&words.join(": "))].concat()
    }

    fn timeline(&self) -> Vec<Line> {
        let (job, status) = (self.job, &self.job.status);
        let condition = |condition: &JobCondition| {
            let phases = [Phase::Running, Phase::Restarting, Phase::Suspended, Phase::Succeeded, Phase::Failed];
            let phase = phases.into_iter().find(|phase| phase.to_string() == condition.type_)?;
            // A condition's time may be put a second or two ahead, to keep it the newest.
            let latest = status.completion_time.as_ref().map_or(self.now, |end| end.0);
            let time = condition.last_transition_time.as_ref()?.0.min(latest);
            // When a job ends, its Running condition turns False but keeps its reason and time. For a job that was
            // never seen running, the condition is added at the end, and is not shown.
            let ran = phase == Phase::Running && condition.reason.ends_with("Running") && time < latest;
            let held = condition.is_true() || ran;
            let line = if held {
                styled(style(phase), phase)
            } else {
                (phase == Phase::Suspended).then(|| plain("Resumed"))?
            };
            Some((time, if phase.is_finished() || phase == Phase::Restarting { 2 } else { 0 }, line))
        };
        let failure = |failure: &Failure| {
            let who = if failure.pod.is_empty() { String::new() } else { format!("{}: ", job.short(&failure.pod)) };
            (failure.time.0, 1, plain(who).and(if failure.disruption { WARY } else { BAD }, &failure.reason))
        };
        let mut events = vec![(job.meta.created, 0, plain("Created"))];
        events.extend(status.conditions.0.iter().filter_map(condition).chain(status.failures.iter().map(failure)));
        events.sort_by_key(|(time, rank, _)| (*time, *rank));
        let row = |(time, _, what): (Timestamp, u8, Line)| {
            vec![plain(time.strftime("%b %d %H:%M:%S UTC")), styled(DIM, self.ago(time)), what]
        };
        self.rows(table(events.into_iter().map(row).collect()))
    }

    fn ago(&self, time: Timestamp) -> String {
        format!("{} ago", span(self.now.as_second() - time.as_second()))
    }

    fn incidents(&self) -> Vec<Line> {
        let failures = &self.job.status.failures;
        let incident = |(number, failure): (usize, &Failure)| {
            let lead = styled(DIM, format_args!("  {}  ", self.ago(failure.time.0)));
            let most = if number == failures.len() { usize::MAX } else { OLDER_OUTPUT_LINES };
            [incident::headline(self.job, failure, lead, self.width), incident::last_output(failure, most, self.width)]
                .concat()
        };
        (1..).zip(failures).flat_map(incident).collect()
    }

    fn next(&self) -> Vec<Line> {
        let (job, hints) = (self.job, self.hints);
        let live = if job.is_finished() { &[] } else { self.replicas.unwrap_or_default() };
        let held = live.iter().find_map(|replica| Some((replica, remedy(replica.pod.trouble.as_deref()?)?)));
        let root = if job.is_finished() { reason_and_cause(job).1 } else { job.root_cause() };
        let root = root.filter(|root| !root.pod.is_empty() || root.reason == "Hung");
        let advice = match (job.phase(), job.queue()) {
            _ if job.is_unattended(self.now) => unattended(job),
            (Phase::Suspended, Some(queue)) if job.training.kueue.managed_by_kueue => {
                format!("Kueue starts it once the queue {queue} has quota.")
            }
            (Phase::Suspended, Some(queue)) if job.training.kueue.queue.is_some() => {
                format!("Kueue does not start it. Resume it, and it waits for quota in the queue {queue}.")
            }
            (Phase::Suspended, Some(_)) => {
                "It waits for you to resume it, unless Kueue's own integration for its kind is on.".to_owned()
            }
            _ => held.map(|(_, remedy)| remedy).or_else(|| diagnosis(root?, job)).unwrap_or_default().to_owned(),
        };
        let mut steps = Vec::new();
        steps.extend(
            held.map(|(replica, _)| {
                ("See its events", hints.kubectl("describe", format!("pod/{}", replica.name), job))
            }),
        );
        steps.extend(root.map(|_| ("See what failed", hints.command("logs --failed", job))));
        steps.push(match job.phase() {
            Phase::Succeeded => ("Read the logs", hints.command("logs", job)),
            Phase::Failed => ("Run it again", hints.rerun(job)),
            Phase::Suspended if job.training.kueue.managed_by_kueue => {
                ("See the queue", hints.kubectl("get", "workloads".to_owned(), job))
            }
            Phase::Pending | Phase::Restarting
                if job.training.kueue.queue.is_some() && job.training.kueue.admitted_workload.is_none() =>
            {
                ("See the queue", hints.kubectl("get", "workloads".to_owned(), job))
            }
            Phase::Suspended => ("Resume it", hints.command("resume", job)),
            Phase::Pending | Phase::Running | Phase::Restarting => ("Follow the logs", hints.command("logs -f", job)),
        });
        [self.paragraph(&advice), commands(steps)].concat()
    }
}

fn remedy(trouble: &Trouble) -> Option<&'static str> {
    Some(match trouble.reason.as_str() {
        "ErrImagePull" | "ImagePullBackOff" | "InvalidImageName" | "ErrImageNeverPull" => {
            "Check the image's name and imagePullSecrets, and apply the job again: pods that have not started are \
             replaced."
        }
        "Unschedulable" => "No node can take the pod: lower its requests, check its tolerations, or add nodes.",
        "CreateContainerConfigError" => "Create the Secret or ConfigMap that the pod needs. It then starts by itself.",
        _ => return None,
    })
}

fn diagnosis(failure: &Failure, job: &Job) -> Option<&'static str> {
    Some(match (failure.reason.as_str(), failure.exit_code) {
        ("OOMKilled", _) => "It ran out of memory: raise its memory limit, or use smaller batches.",
        ("Hung", _) => "If it was only slow, raise runPolicy.supervision.hangTimeout above its longest pause.",
        ("StartError", _) | (_, Some(126 | 127)) => "Its command could not be run: check that the image has it.",
        _ if failure.disruption && job.is_finished() => {
            "The cluster took the pod away. To restart after that, set runPolicy.recovery."
        }
        _ => return None,
    })
}
