//! How long a job takes to come back after a crash, on a real node.
//!
//! Every rank notes in one file when it starts, and the last rank when it crashes. They all read the same clock.

use std::fs;
use std::path::Path;
use std::process::{Child, Command};
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::sandbox::{Image, Run};
use crate::{Cluster, Job, eventually_within, images};

/// An attempt that began in place gets new pods if it fails within 10 s, so each runs for longer.
const ATTEMPT_LENGTH: Duration = Duration::from_secs(11);
const PATIENCE: Duration = Duration::from_mins(5);

const NOTE: &str = r#"note() { echo "$1 $TRAINYARD_ATTEMPT $(date +%s.%N)" >>"$NOTES/log"; }"#;
const CRASH: &str = r#"read -r _ <"$NOTES/crash"; note crash"#;
const PYTORCH: &str = "import os, time, torch, torch.distributed as dist
dist.init_process_group('gloo')
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
model(torch.ones(4)).sum().backward()
with open(os.environ['NOTES'] + '/log', 'a') as log:
    print('start', os.environ['TRAINYARD_ATTEMPT'], time.time(), file=log)
while True:
    time.sleep(0.2)
    model(torch.ones(4)).sum().backward()";

/// What each rank runs.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Program {
    /// A shell that exits on SIGTERM.
    Handler,
    /// A process that has no handler for SIGTERM.
    NoHandler,
    /// PyTorch's DDP, which counts as started after its first step.
    Pytorch,
}

/// How the ranks come back.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Method {
    /// With `restartInPlace`.
    InPlace,
    /// In new pods.
    Recreate,
    /// The limit: a loop on this machine that kills and starts the same processes.
    Bare,
}

/// The seconds from each crash until every rank has started again, less the stated retry delay.
pub fn recoveries(cluster: &Cluster, program: Program, method: Method, ranks: u32, crashes: u32) -> Result<Vec<f64>> {
    let namespace = cluster.namespace();
    let notes = cluster.dir().join(namespace.name());
    fs::create_dir(&notes)?;
    Command::new("mkfifo").current_dir(&notes).args(["crash", "never"]).run()?;
    let (script, mut bare) = (script(program, ranks), Vec::new());
    if method == Method::Bare {
        ensure!(program != Program::Pytorch, "the bare loop has no image with PyTorch");
        bare = spawn(&script, &notes, ranks, 0)?;
    } else {
        job(program, method, ranks, &script, &notes).create(&namespace);
    }

    let mut seconds = Vec::new();
    last_start(&notes, 0, ranks);
    for attempt in 0..crashes {
        sleep(if method == Method::InPlace { ATTEMPT_LENGTH } else { Duration::from_secs(1) });
        fs::write(notes.join("crash"), "now\n")?;
        if let Some(last_rank) = bare.last_mut() {
            last_rank.wait()?;
            kill(&mut bare)?;
            bare = spawn(&script, &notes, ranks, attempt + 1)?;
        }
        let started = last_start(&notes, attempt + 1, ranks);
        let crash_time = *times(&notes, "crash", attempt).first().context("the crash was not noted")?;
        let delay = if method == Method::Bare || attempt == 0 { 0.0 } else { f64::from(1 << (attempt - 1).min(8)) };
        seconds.push(started - crash_time - delay);
    }
    kill(&mut bare)?;
    Ok(seconds)
}

/// The last rank crashes when a line comes through the pipe.
fn script(program: Program, ranks: u32) -> String {
    let is_last = format!(r#"[ "$RANK" = {} ]"#, ranks - 1);
    match program {
        Program::Handler | Program::NoHandler => {
            let handler = if program == Program::Handler { "trap 'exit 0' TERM" } else { "" };
            let wait = r#"read -r _ <"$NOTES/never""#;
            format!("{NOTE}\n{handler}\nnote start\nif {is_last}; then {CRASH}; exit 1; fi\n{wait}")
        }
        Program::Pytorch => {
            let train = r#"python -c "$SCRIPT""#;
            format!("{NOTE}\nif {is_last}; then {train} & {CRASH}; exit 1; fi\nexec {train}")
        }
    }
}

fn job(program: Program, method: Method, ranks: u32, script: &str, notes: &Path) -> Job {
    let image = if program == Program::Pytorch { images::FRAMEWORKS } else { Image::BASE };
    let container = json!({
        "image": image.name(),
        "command": ["sh", "-c", script],
        "env": [{"name": "NOTES", "value": "/notes"}, {"name": "SCRIPT", "value": PYTORCH}],
        "volumeMounts": [{"name": "notes", "mountPath": "/notes"}],
    });
    let role = |replicas| json!({ "replicas": replicas, "container": container });
    let supervision = json!({ "restartInPlace": method == Method::InPlace, "badNodes": "Ignore" });
    Job::new("PyTorchJob", &[])
        .role("Master", role(1))
        .role("Worker", role(ranks - 1))
        .run_policy(json!({ "recovery": { "restart": "Job" }, "backoffLimit": 100, "supervision": supervision }))
        .each_role(|role| {
            role["template"]["spec"]["volumes"] = json!([{ "name": "notes", "hostPath": { "path": notes } }]);
        })
}

fn spawn(script: &str, notes: &Path, ranks: u32, attempt: u32) -> Result<Vec<Child>> {
    let start = |rank: u32| {
        let mut shell = Command::new("sh");
        shell.env("NOTES", notes).env("RANK", rank.to_string()).env("TRAINYARD_ATTEMPT", attempt.to_string());
        Ok(shell.args(["-c", script]).spawn()?)
    };
    (0..ranks).map(start).collect()
}

fn kill(ranks: &mut [Child]) -> Result<()> {
    ranks.iter_mut().try_for_each(Child::kill)?;
    Ok(ranks.iter_mut().try_for_each(|rank| rank.wait().map(drop))?)
}

/// Waits until every rank has started an attempt, and gives the time at which the last did.
fn last_start(notes: &Path, attempt: u32, ranks: u32) -> f64 {
    eventually_within(PATIENCE, &format!("attempt {attempt} to start"), || {
        let starts = times(notes, "start", attempt);
        ensure!(starts.len() == ranks as usize, "{} ranks have started", starts.len());
        Ok(starts.into_iter().fold(0.0, f64::max))
    })
}

fn times(notes: &Path, what: &str, attempt: u32) -> Vec<f64> {
    let (log, prefix) = (fs::read_to_string(notes.join("log")).unwrap_or_default(), format!("{what} {attempt} "));
    log.lines().filter_map(|line| line.strip_prefix(&prefix)?.parse().ok()).collect()
}
