//! The part of a played kubelet that serves logs. The real API server passes requests for `pods/log` on to it.

use std::collections::HashMap;
use std::fmt::Write;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Result;
use http::{Request, Response};
use hyper::body::Incoming;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::json;
use tokio::task::JoinHandle;

use crate::harness::tls;
use crate::sandbox::{Port, Sandbox};

/// A Node on loopback that has logs. A pod that has been given none writes all the time, as a healthy job does.
pub struct LogServer {
    node: String,
    logs: Arc<Mutex<HashMap<String, Log>>>,
    server: JoinHandle<()>,
    _port: Port,
}

#[derive(Clone)]
enum Log {
    Lines(Vec<(Timestamp, String)>),
    /// No answer ever comes.
    Unanswered,
    /// Far more than was asked for comes.
    Flood,
}

impl LogServer {
    /// Creates a Node of this name, and serves the logs of the pods that are bound to it.
    pub fn start(sandbox: &Sandbox, node: &str) -> Result<Self> {
        let (port, logs) = (Port::reserve()?, Arc::<Mutex<HashMap<String, Log>>>::default());
        let shared = logs.clone();
        let server = tls::serve(sandbox.dir(), &port, move |request| answer(shared.clone(), request))?;
        let status = json!({
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": port.number()}},
        });
        sandbox.api().post("/api/v1/nodes", &json!({"metadata": {"name": node}, "status": status}))?;
        Ok(Self { node: node.to_owned(), logs, server, _port: port })
    }

    /// The name of its Node.
    pub fn node(&self) -> &str {
        &self.node
    }

    /// Makes this text the whole log of the pods of this name, as if it had just been written.
    pub fn set(&self, pod: &str, text: &str) {
        let now = Timestamp::now();
        self.put(pod, Log::Lines(text.lines().map(|line| (now, line.to_owned())).collect()));
    }

    /// Lets the pods of this name write all the time again.
    pub fn resume(&self, pod: &str) {
        self.logs.lock().unwrap_or_else(PoisonError::into_inner).remove(pod);
    }

    /// Leaves every request for this pod's log unanswered.
    pub fn hang(&self, pod: &str) {
        self.put(pod, Log::Unanswered);
    }

    /// Answers every request for this pod's log with megabytes of control characters.
    pub fn flood(&self, pod: &str) {
        self.put(pod, Log::Flood);
    }

    fn put(&self, pod: &str, log: Log) {
        self.logs.lock().unwrap_or_else(PoisonError::into_inner).insert(pod.to_owned(), log);
    }
}

impl Drop for LogServer {
    fn drop(&mut self) {
        self.server.abort();
    }
}

/// The path is `/containerLogs/<namespace>/<pod>/<container>`.
async fn answer(logs: Arc<Mutex<HashMap<String, Log>>>, request: Request<Incoming>) -> Result<Response<String>> {
    let (now, pod) = (Timestamp::now(), request.uri().path().split('/').nth(3).unwrap_or_default());
    let log = logs.lock().unwrap_or_else(PoisonError::into_inner).get(pod).cloned();
    let mut lines = match log {
        None => vec![(now, "training".to_owned())],
        Some(Log::Lines(lines)) => lines,
        Some(Log::Unanswered) => std::future::pending().await,
        Some(Log::Flood) => return Ok(Response::new(format!("{now} \x1b[2J\x1b]0;x\x07\0noise\n").repeat(200_000))),
    };
    let pairs = request.uri().query().unwrap_or_default().split('&').filter_map(|pair| pair.split_once('='));
    let query: HashMap<_, _> = pairs.collect();
    let number = |name| query.get(name).and_then(|text| text.parse::<u32>().ok());
    let since = match (number("sinceSeconds"), query.get("sinceTime")) {
        (Some(seconds), _) => now.checked_sub(SignedDuration::from_secs(seconds.into()))?,
        (None, Some(time)) => time.replace("%3A", ":").parse()?,
        (None, None) => Timestamp::MIN,
    };
    lines.drain(..lines.len().saturating_sub(number("tailLines").map_or(usize::MAX, |count| count as usize)));
    let mut body = String::new();
    for (time, text) in lines.iter().filter(|(time, _)| *time >= since) {
        let stamp = if query.contains_key("timestamps") { format!("{time:.9} ") } else { String::new() };
        writeln!(body, "{stamp}{text}")?;
    }
    body.truncate(body.floor_char_boundary(number("limitBytes").map_or(usize::MAX, |count| count as usize)));
    Ok(Response::new(body))
}
