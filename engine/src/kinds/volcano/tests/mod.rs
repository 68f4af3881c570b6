mod blueprint;
mod plugins;
mod status;

use serde_json::{Value, json};

use crate::blueprint::{Blueprint, Companion, JobMeta, Membership, Wiring};
use crate::kinds::{ClusterInfo, Input, Settings, VOLCANO_JOB};

fn yaml(text: &str) -> Value {
    serde_saphyr::from_str(text).unwrap()
}

/// A job `j` with this spec. A task gets one container, `main`, unless its template has its own.
fn job_in(cluster_info: &ClusterInfo, spec: &str, status: &Value) -> Blueprint {
    let mut spec = yaml(spec);
    for task in spec["tasks"].as_array_mut().unwrap() {
        let pod = &mut task["template"]["spec"];
        if pod["containers"].is_null() {
            pod["containers"] = json!([{ "name": "main", "image": "train" }]);
        }
    }
    let job = JobMeta { name: "j".into(), namespace: "ns".into(), uid: "0123abcd-4567".into(), ..JobMeta::default() };
    let input = Input { job: &job, spec: &spec.to_string(), status, settings: &Settings::default(), cluster_info };
    VOLCANO_JOB.blueprint(&input).unwrap()
}

fn job(spec: &str) -> Blueprint {
    job_in(&ClusterInfo::default(), spec, &Value::Null)
}

fn wiring(job: &Blueprint, role: usize, index: u32) -> Wiring {
    job.parts.wiring(role, index, &trainyard_api::common::JobStatus::default())
}

fn companion(job: &Blueprint, kind: &str, name: &str) -> Option<Companion> {
    let all = job.parts.companions(&Membership { entropy: Some([7; 32]), ..Membership::default() });
    all.into_iter().find(|companion| companion.resource.kind == kind && companion.name == name)
}
