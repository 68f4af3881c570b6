//! The logs of a story's pods, and a kubelet that serves them.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;

/// What pods have written, by their names. A pod that is not here has an empty log.
#[derive(Default)]
pub struct Logs {
    /// The records of each log. One that does not end in a newline is part of a longer line.
    pub lines: BTreeMap<String, Vec<(Timestamp, String)>>,
    /// How far the nodes' clocks are behind.
    pub lag: Duration,
}

impl Logs {
    pub fn write(&mut self, pod: &str, text: &str, now: Timestamp) {
        for line in text.lines() {
            self.add_record(pod, format!("{line}\n"), now);
        }
    }

    pub fn add_record(&mut self, pod: &str, text: String, now: Timestamp) {
        let log = self.lines.entry(pod.to_owned()).or_default();
        let earliest = log.last().map_or(Timestamp::MIN, |last| last.0 + Duration::from_micros(1));
        log.push(((now - self.lag).max(earliest), text));
    }

    /// A kubelet counts records, and gives a timestamp to the first one that it reads and to each that begins a line.
    pub fn serve(&self, pod: &str, query: &BTreeMap<&str, String>, now: Timestamp) -> String {
        let log = self.lines.get(pod).map_or(&[][..], Vec::as_slice);
        let since = match (query.get("sinceSeconds"), query.get("sinceTime")) {
            (Some(seconds), _) => now - self.lag - Duration::from_secs(seconds.parse().unwrap()),
            (None, time) => time.map_or(Timestamp::MIN, |time| time.parse().unwrap()),
        };
        let (mut reply, mut begins_a_line) = (String::new(), true);
        for (time, text) in &log[log.len().saturating_sub(query["tailLines"].parse().unwrap())..] {
            if *time >= since {
                let stamp = if begins_a_line { format!("{time:.9} ") } else { String::new() };
                reply.extend([stamp.as_str(), text]);
            }
            begins_a_line = text.ends_with('\n');
        }
        reply
    }
}
