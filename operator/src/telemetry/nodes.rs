//! Which nodes jobs fail on, and which they take to be bad.

use std::collections::HashMap;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use trainyard_api::common::Failure;

use super::series::{Labels, OTHER, RecentValues, register};

/// The most series that each of the two metrics has. An autoscaler brings new names of nodes without end.
const MOST_SERIES: usize = 1000;
/// How long a series of incidents outlives its last one.
const RETENTION: Duration = Duration::from_hours(24);
/// How long a job's word against a node counts after the job's end.
const AFTER_THE_END: Duration = Duration::from_hours(1);

#[derive(Debug)]
pub struct Nodes {
    incidents: Family<Labels<2>, Counter>,
    incident_labels: RecentValues<Labels<2>>,
    blaming_jobs: Family<Labels<1>, Gauge>,
    /// The bad nodes of each job that has some, and its end, by the job's UID.
    blames: HashMap<String, (Vec<String>, Option<Timestamp>)>,
}

impl Nodes {
    pub fn new(registry: &mut Registry) -> Self {
        Self {
            incidents: register(registry, "trainyard_node_incidents", "Root causes by node and reason"),
            incident_labels: RecentValues::default(),
            blaming_jobs: register(registry, "trainyard_node_blaming_jobs", "Jobs that take a node to be bad"),
            blames: HashMap::new(),
        }
    }

    pub fn count(&mut self, incident: &Failure, now: Timestamp) {
        if !incident.node.is_empty() {
            let labels = |node: &str, reason: &str| [("node", node.to_owned()), ("reason", reason.to_owned())];
            let own = labels(&incident.node, &incident.reason);
            let (labels, _) = self.incident_labels.admit(own, labels(OTHER, OTHER), MOST_SERIES, now);
            self.incidents.get_or_create(&labels).inc();
        }
    }

    pub fn observe(&mut self, uid: &str, bad_nodes: Vec<String>, ended: Option<Timestamp>) {
        if bad_nodes.is_empty() {
            self.blames.remove(uid);
        } else {
            self.blames.insert(uid.to_owned(), (bad_nodes, ended));
        }
    }

    /// A job that is deleted ends then, unless it has ended before. So a short time to live does not hide its word.
    pub fn close(&mut self, uid: &str, now: Timestamp) {
        if let Some((_, ended)) = self.blames.get_mut(uid) {
            ended.get_or_insert(now);
        }
    }

    /// Leaves the counting to another leader.
    pub fn stop(&mut self) {
        self.blames.clear();
    }

    /// Brings the series up to the present, and drops those that have long been unused.
    pub fn refresh(&mut self, now: Timestamp) {
        for labels in self.incident_labels.take_unused(RETENTION, now) {
            self.incidents.remove(&labels);
        }
        let oldest = now.checked_sub(AFTER_THE_END).unwrap_or(Timestamp::MIN);
        self.blames.retain(|_, (_, ended)| ended.is_none_or(|ended| ended >= oldest));
        let mut jobs_by_node: HashMap<&str, i64> = HashMap::new();
        for node in self.blames.values().flat_map(|(nodes, _)| nodes) {
            *jobs_by_node.entry(node).or_default() += 1;
        }
        let mut worst_first: Vec<_> = jobs_by_node.into_iter().collect();
        worst_first.sort_by_key(|&(node, jobs)| (-jobs, node));
        self.blaming_jobs.clear();
        for (node, jobs) in worst_first.into_iter().take(MOST_SERIES) {
            self.blaming_jobs.get_or_create(&[("node", node.to_owned())]).set(jobs);
        }
    }
}

#[cfg(test)]
mod tests {
    use prometheus_client::encoding::prometheus_text;
    use serde_json::json;

    use super::*;

    #[test]
    fn series_are_bounded_and_go_in_time() {
        let (mut registry, start) = (Registry::default(), Timestamp::UNIX_EPOCH);
        let mut nodes = Nodes::new(&mut registry);
        for number in 0..1500 {
            let node = format!("node-{number}");
            let incident = json!({"node": node, "reason": "Error", "time": "1970-01-01T00:00:00Z"});
            nodes.count(&serde_json::from_value(incident).unwrap(), start);
            nodes.observe(&node, vec![node.clone(), "worst".to_owned()], None);
            nodes.close(&node, start);
        }
        let mut series_after = |hours| {
            let mut text = String::new();
            nodes.refresh(start + Duration::from_hours(hours));
            prometheus_text::encode(&mut text, &registry).unwrap();
            text.lines().filter(|line| !line.starts_with('#')).map(str::to_owned).collect::<Vec<_>>()
        };
        let series = series_after(0);
        assert!(series.contains(&r#"trainyard_node_blaming_jobs{node="worst"} 1500"#.to_owned()));
        assert!(series.contains(&r#"trainyard_node_incidents_total{node="other",reason="other"} 500"#.to_owned()));
        assert_eq!([series.len(), series_after(2).len(), series_after(25).len()], [2001, 1001, 0]);
    }
}
