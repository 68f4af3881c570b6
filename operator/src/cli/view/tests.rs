use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use trainyard_engine::failure::ROOT_CAUSE;
use trainyard_engine::kinds::PYTORCH_JOB;
use trainyard_engine::observed::{End, Exit, Pod, PodPhase, Trouble};

use super::list::{Row, Table};
use super::status::Page;
use super::*;
use crate::cli::job::Replica;

const WIDTH: usize = 80;
const TRACEBACK: &str = "Traceback (most recent call last):\n  File \"train.py\", line 9, in <module>\n\n\
    \x1b[31mRuntimeError\x1b[0m: CUDA out of memory. Tried to allocate 2.00 GiB, of which 1.06 GiB is free\x1b]0;x\x07";

fn now() -> Timestamp {
    "2026-03-01T12:10:00Z".parse().unwrap()
}

fn hints() -> Hints {
    Hints::new("trainyard", "default", [])
}

fn condition(type_: &str, status: &str, minute: u8, message: &str) -> Value {
    let time = format!("2026-03-01T12:{minute:02}:30Z");
    let reason = format!("PyTorchJob{type_}");
    json!({"type": type_, "status": status, "reason": reason, "message": message, "lastTransitionTime": time})
}

pub fn job(name: &str, workers: u32, status: &Value) -> Job {
    let template = json!({"spec": {"containers": [{"name": "pytorch", "image": "i"}]}});
    let role = |replicas| json!({"replicas": replicas, "template": template});
    let object = json!({
        "metadata": {"name": name, "namespace": "default", "uid": "u", "creationTimestamp": "2026-03-01T12:00:00Z"},
        "spec": {"pytorchReplicaSpecs": {"Master": role(1), "Worker": role(workers)}},
        "status": status,
    });
    Job::read(&PYTORCH_JOB, object).unwrap()
}

fn failed() -> Job {
    let outcome = format!("PyTorchJob bert failed: a replica failed{ROOT_CAUSE}bert-worker-1");
    job(
        "bert",
        2,
        &json!({
            "message": "a replica failed; bert-worker-1: \x1b[2JError",
            "conditions": [condition("Running", "False", 0, ""), condition("Failed", "True", 8, &outcome)],
            "startTime": "2026-03-01T12:00:00Z",
            "completionTime": "2026-03-01T12:08:30Z",
            "disruptions": 1,
            "replicaStatuses": {"Worker": {"failed": 1, "failedIndexes": "1"}},
            "failures": [
                {
                    "pod": "bert-worker-0", "node": "gpu-2", "time": "2026-03-01T12:03:00Z",
                    "reason": "PreemptionByScheduler", "disruption": true,
                },
                {
                    "pod": "bert-worker-1", "node": "gpu-0", "time": "2026-03-01T12:08:29Z",
                    "reason": "Error", "exitCode": 1, "message": TRACEBACK,
                },
            ],
        }),
    )
}

fn large() -> Job {
    job(
        "llama",
        999,
        &json!({
            "message": "989/1000 pods running; llama-worker-7 and 9 more: ImagePullBackOff: \
                Back-off pulling image \"registry.example.com/team/llama:2026-03\"",
            "conditions": [condition("Running", "True", 1, "")],
            "startTime": "2026-03-01T12:00:00Z",
            "replicaStatuses": {"Master": {"active": 1}, "Worker": {"active": 988, "pending": 10}},
            "scheduling": {"podGroup": "llama", "phase": "Running", "running": 989},
        }),
    )
}

pub fn replica(job: &Job, role: usize, index: u32, pod: Pod) -> Replica {
    let pod = Pod { node: format!("gpu-{}", index / 8), ..pod };
    Replica {
        name: job.roles()[role].naming.name(index),
        role,
        index,
        pod,
        main: String::new(),
        containers: Vec::new(),
    }
}

fn shown(lines: &[Line]) -> String {
    let text: Vec<_> = lines.iter().map(|line| line.paint(false)).collect();
    assert!(lines.iter().all(|line| line.width() <= WIDTH), "{text:#?}");
    text.join("\n")
}

fn page(job: &Job, replicas: &[Replica]) -> String {
    shown(
        &Page {
            last_output: None,
            job,
            replicas: Some(replicas),
            every_replica: false,
            hints: &hints(),
            now: now(),
            width: WIDTH,
        }
        .lines(),
    )
}

#[test]
fn the_status_of_a_failed_job_leads_with_its_root_cause() {
    let job = failed();
    let ended = |code| Some(End::Failed(Box::new(Exit { code: Some(code), ..Exit::default() })));
    let replicas = [
        replica(&job, 0, 0, Pod { stopped: true, end: ended(143), ..Pod::default() }),
        replica(
            &job,
            1,
            0,
            Pod {
                stopped: true,
                stamps: trainyard_engine::observed::Stamps { incarnation: 1, ..Default::default() },
                ..Pod::default()
            },
        ),
        replica(&job, 1, 1, Pod { end: ended(1), ..Pod::default() }),
    ];
    insta::assert_snapshot!(page(&job, &replicas));
}

#[test]
fn the_status_of_a_thousand_replicas_fits_one_screen() {
    let job = large();
    let running = Pod { phase: PodPhase::Running, ..Pod::default() };
    let trouble =
        Some(Box::new(Trouble { reason: "ImagePullBackOff".to_owned(), message: String::new(), public_message: None }));
    let pod =
        |index| if index % 100 == 7 { Pod { trouble: trouble.clone(), ..Pod::default() } } else { running.clone() };
    let mut replicas: Vec<_> = (0..998).map(|index| replica(&job, 1, index, pod(index))).collect();
    replicas.push(replica(&job, 0, 0, running));
    insta::assert_snapshot!(page(&job, &replicas));
}

#[test]
fn run_shows_a_panel_then_an_outcome_or_the_way_back() {
    let parts = [
        progress::panel(&large(), now(), WIDTH),
        progress::outcome(&failed(), &hints(), now(), WIDTH),
        progress::reattach_commands(&large(), &Hints::new("trainyard", "other", [("--context", "a b".to_owned())])),
    ];
    insta::assert_snapshot!(shown(&parts.join(&Line::default())));
}

#[test]
fn a_message_too_long_for_the_table_goes_below_its_job() {
    let rows = [failed(), large(), job("new", 1, &Value::Null)].map(|job| Row::of(&job, now()));
    insta::assert_snapshot!(shown(&Table::new(false, false, true).add(rows, WIDTH)));
}

#[test]
fn an_earlier_incident_is_not_blamed_for_a_missed_deadline() {
    let mut job = failed();
    job.status.conditions.explain_outcome("PyTorchJob bert failed: it ran past its deadline".to_owned());
    assert_eq!(progress::reason_and_cause(&job), ("it ran past its deadline", None));
}
