//! The ConfigMap in which the ends of logs outlive their pods.
//!
//! For each incident in `status.failures` it has the root cause's log and the leader's. A key is
//! `<attempt>.<time of the incident>.<cause or leader>.<pod>`.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use trainyard_api::common::Failure;

use crate::assess::containers::leader_name;
use crate::assess::inquiry::Inquiry;
use crate::blueprint::{Blueprint, JobMeta};
use crate::inputs::Inputs;
use crate::render;
use crate::state::JobState;

/// Leaves room in a name of 253 characters.
const LONGEST_STEM: usize = 200;

/// The logs of a job's latest incident.
#[derive(Debug)]
pub struct Evidence {
    entries: BTreeMap<String, String>,
    /// How the keys of the incidents that the status still has begin.
    kept: Vec<String>,
}

/// One log in the ConfigMap.
#[derive(Debug, PartialEq)]
pub struct KeptLog<'a> {
    /// The attempt in which it was written.
    pub attempt: u32,
    /// The time of its incident, in Unix seconds.
    pub second: i64,
    /// Whether it is the root cause's, and not only the leader's.
    pub is_cause: bool,
    /// The pod that wrote it.
    pub pod: &'a str,
    /// Its last lines.
    pub text: &'a str,
}

pub(super) fn of(inputs: &Inputs<'_>, state: &JobState, inquiry: &Inquiry<'_, '_>) -> Option<Evidence> {
    let (root, leader) = (inquiry.root, leader_name(inputs));
    let entry = |(part, pod): (&str, &str)| {
        let text = &inquiry.tail(pod)?.ending.as_ref()?.text;
        (!text.is_empty()).then(|| (format!("{}{part}.{pod}", key_prefix(root)), text.clone()))
    };
    let entries = [("cause", root.pod.as_str()), ("leader", &leader)].into_iter().filter_map(entry).collect();
    let evidence = Evidence { entries, kept: state.failures.iter().map(key_prefix).collect() };
    let is_new = inputs.observed.logs.stored_evidence != Some(evidence.fingerprint());
    (is_new && !evidence.entries.is_empty()).then_some(evidence)
}

impl Evidence {
    /// The name of a job's ConfigMap. Jobs of different kinds may share a name, so it has part of the UID.
    pub fn name(job: &JobMeta) -> String {
        let stem: String = job.name.chars().take(LONGEST_STEM).collect();
        format!("{}-logs-{}", stem.trim_end_matches('.'), job.uid.chars().take(8).collect::<String>())
    }

    /// The logs in a job's ConfigMap, in the order of their incidents. Each incident's root cause comes first.
    pub fn read(config_map: &Value) -> Vec<KeptLog<'_>> {
        let entries = config_map["data"].as_object().into_iter().flatten();
        let mut logs: Vec<_> = entries.filter_map(|(key, text)| KeptLog::parse(key, text.as_str()?)).collect();
        logs.sort_by_key(|log| (log.attempt, log.second, !log.is_cause));
        logs.dedup_by_key(|log| (log.attempt, log.second, log.pod));
        logs
    }

    /// Tells evidence that is already stored from evidence that is not.
    pub fn fingerprint(&self) -> u64 {
        render::fingerprint(&self.entries)
    }

    /// The ConfigMap of a job that has none yet. It has none of the job's labels, so that no watch brings its text.
    pub fn config_map(&self, blueprint: &Blueprint) -> Value {
        let (job, owner) = (&blueprint.job, render::owner_reference(blueprint));
        let metadata = json!({ "name": Self::name(job), "namespace": job.namespace, "ownerReferences": [owner] });
        json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": self.entries })
    }

    /// The merge patch that adds these logs to the job's `existing` ConfigMap and drops the outdated ones, if it is the
    /// job's own and needs that.
    pub fn patch(&self, job: &JobMeta, existing: &Value) -> Option<Value> {
        render::ownership::controller(existing).filter(|owner| owner["uid"] == job.uid)?;
        let place = |key: &str| key.splitn(4, '.').take(3).collect::<Vec<_>>().join(".");
        let is_kept = |key: &str| {
            self.kept.iter().any(|prefix| key.starts_with(prefix))
                && self.entries.keys().all(|new| new == key || place(new) != place(key))
        };
        let old_keys = existing["data"].as_object().into_iter().flatten().map(|(key, _)| key);
        let dropped = old_keys.filter(|key| !is_kept(key)).map(|key| (key.clone(), Value::Null));
        let added = self.entries.iter().filter(|(key, text)| existing["data"][key] != **text);
        let data: serde_json::Map<_, _> = dropped.chain(added.map(|(key, text)| (key.clone(), json!(text)))).collect();
        let metadata = &existing["metadata"];
        let preconditions = json!({ "uid": metadata["uid"], "resourceVersion": metadata["resourceVersion"] });
        (!data.is_empty()).then(|| json!({ "metadata": preconditions, "data": data }))
    }
}

impl<'a> KeptLog<'a> {
    /// Whether it was kept for this incident.
    pub fn is_of(&self, incident: &Failure) -> bool {
        (self.attempt, self.second) == (incident.attempt, incident.time.0.as_second())
    }

    fn parse(key: &'a str, text: &'a str) -> Option<Self> {
        let mut parts = key.splitn(4, '.');
        let (attempt, second) = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
        Some(Self { attempt, second, is_cause: parts.next()? == "cause", pod: parts.next()?, text })
    }
}

fn key_prefix(incident: &Failure) -> String {
    format!("{}.{}.", incident.attempt, incident.time.0.as_second())
}
