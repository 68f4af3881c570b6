//! The logs of a story's pods, and a kubelet that serves them.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;

/// What pods have written, by their names. A pod that is not here has an empty log.
#[derive(Default)]
pub struct Logs {
    pub lines: BTreeMap<String, Vec<(Timestamp, String)>>,
    /// How far the nodes' clocks are behind.
    pub lag: Duration,
}

impl Logs {
    pub fn write(&mut self, pod: &str, text: &str, now: Timestamp) {
        let log = self.lines.entry(pod.to_owned()).or_default();
        for line in text.lines() {
            let time =
                (now - self.lag).max(log.last().map_or(Timestamp::MIN, |last| last.0 + Duration::from_micros(1)));
            log.push((time, line.to_owned()));
        }
    }

    pub fn serve(&self, pod: &str, query: &BTreeMap<&str, String>, now: Timestamp) -> String {
        let log = self.lines.get(pod).map_or(&[][..], Vec::as_slice);
        let since = match (query.get("sinceSeconds"), query.get("sinceTime")) {
            (Some(seconds), _) => now - self.lag - Duration::from_secs(seconds.parse().unwrap()),
            (None, time) => time.map_or(Timestamp::MIN, |time| time.parse().unwrap()),
        };
        let tail = &log[log.len().saturating_sub(query["tailLines"].parse().unwrap())..];
        let lines: Vec<_> =
            tail.iter().filter(|line| line.0 >= since).map(|(time, text)| format!("{time:.9} {text}\n")).collect();
        lines.concat()
    }
}
