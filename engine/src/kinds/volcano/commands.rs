//! Volcano's Commands, by which `vcctl` asks for an action on a job.

use serde_json::{Value, json};

use super::JOB;
use crate::blueprint::JobMeta;
use crate::event::Event;
use crate::kinds::RequestApi;
use crate::observed::Request;
use crate::observed::metadata::Header;
use crate::resource::VOLCANO_COMMAND;
use crate::text::capped_field;

pub const API: RequestApi = RequestApi { resource: VOLCANO_COMMAND, decode, resume };

fn decode(json: &str) -> serde_json::Result<Option<Request>> {
    let Header { metadata }: Header<'_> = serde_json::from_str(json)?;
    let command: Value = serde_json::from_str(json)?;
    let (target, action) = (&command["target"], capped_field(&command["action"]));
    if metadata.is_leaving() || target["apiVersion"] != JOB.api_version || target["kind"] != JOB.kind {
        return Ok(None);
    }
    Ok(Some(Request {
        resource: VOLCANO_COMMAND,
        name: metadata.name.to_string(),
        uid: metadata.uid.to_string(),
        version: metadata.version(),
        job_name: capped_field(&target["name"]),
        job_uid: Some(capped_field(&target["uid"])).filter(|uid| !uid.is_empty()),
        // These are the reasons that Volcano's own controller gives.
        acknowledgement: vec![
            Event::normal("CommandIssued", format!("Command {} asks for {action}", metadata.name)),
            Event::normal("ExecuteAction", format!("Executing {action}")),
        ],
        action,
    }))
}

/// What `vcctl job resume` creates. The job owns it, so that it goes with the job should no operator carry it out.
fn resume(job: &JobMeta) -> Value {
    let target = json!({ "apiVersion": JOB.api_version, "kind": JOB.kind, "name": job.name, "uid": job.uid });
    json!({
        "apiVersion": VOLCANO_COMMAND.api_version,
        "kind": VOLCANO_COMMAND.kind,
        "metadata": { "generateName": format!("{}-resumejob-", job.name), "ownerReferences": [target] },
        "action": "ResumeJob",
        "target": target,
    })
}
