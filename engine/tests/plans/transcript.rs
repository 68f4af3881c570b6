//! A plan as text.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use trainyard_api::common::Training;

use crate::cluster::{Planned, Write, name, text};

/// One line for each part of a plan. Of the status it shows only the fields that differ from the stored ones.
pub fn lines(stored: &Value, plan: &Planned) -> Vec<String> {
    let mut lines = Vec::new();
    if plan.needs_live_read {
        lines.push("confirm by a live read".to_owned());
    }
    if plan.status != *stored {
        lines.push(if plan.store_first { "store first" } else { "store at leisure" }.to_owned());
        let (stored, next) = (without_the_account(stored), without_the_account(&plan.status));
        assert_ne!(stored, next, "the account of time costs a write of its own: {}", plan.status);
        changes("status", &stored, &next, &mut lines);
    }
    lines.extend(writes(&plan.writes));
    lines.extend(plan.events.iter().map(|event| format!("event {event}")));
    if !plan.milestones.is_empty() {
        lines.push(format!("count {}", plan.milestones.join(", ")));
    }
    lines
}

/// The account of time changes with nearly every status, and has tests of its own.
fn without_the_account(status: &Value) -> Value {
    let mut status = status.clone();
    let mut training = Training::from_status(&status).unwrap();
    (training.seconds, training.period) = (None, None);
    training.write_to(&mut status).unwrap();
    status
}

/// Gives one line to each object whose own fields changed. A field that was removed has a minus before it.
fn changes(path: &str, old: &Value, new: &Value, lines: &mut Vec<String>) {
    let (old, new) = (members(old), members(new));
    let (mut fields, mut nested) = (Vec::new(), Vec::new());
    for key in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
        match (old.get(key), new.get(key)) {
            (before, after) if before == after => {}
            (_, None) => fields.push(format!("-{key}")),
            (before, Some(after @ (Value::Object(_) | Value::Array(_)))) => {
                let path = format!("{path}.{key}");
                changes(path.trim_start_matches("status."), before.unwrap_or(&Value::Null), after, &mut nested);
            }
            (_, Some(Value::String(word))) if !word.is_empty() && !word.contains(' ') => {
                fields.push(format!("{key}={word}"));
            }
            (_, Some(after)) => fields.push(format!("{key}={after}")),
        }
    }
    if !fields.is_empty() {
        lines.push(format!("  {path}: {}", fields.join(" ")));
    }
    lines.append(&mut nested);
}

/// An object's fields by name, or a list's items by position.
fn members(value: &Value) -> BTreeMap<String, Value> {
    match value {
        Value::Object(fields) => fields.clone().into_iter().collect(),
        Value::Array(items) => items.iter().enumerate().map(|(at, item)| (at.to_string(), item.clone())).collect(),
        _ => BTreeMap::new(),
    }
}

/// Writes with the same verb share a line as long as they follow each other.
fn writes(writes: &[Write]) -> Vec<String> {
    let described: Vec<_> = writes.iter().map(verb_and_object).collect();
    let line = |run: &[(&str, String)]| {
        let objects: Vec<_> = run.iter().map(|(_, object)| object.as_str()).collect();
        format!("{} {}", run[0].0, objects.join(", "))
    };
    described.chunk_by(|(one, _), (other, _)| one == other).map(line).collect()
}

fn verb_and_object(write: &Write) -> (&'static str, String) {
    match write {
        Write::Create(object) => ("create", describe(object)),
        Write::Update(object) => ("update", describe(object)),
        Write::Delete(kind, name) => ("delete", format!("{kind} {name}")),
        Write::ForceDeletePod(name) => ("force-delete", format!("Pod {name}")),
        Write::StopPod(name) => ("stop", format!("Pod {name}")),
        Write::DeleteJob => ("delete", "the job".to_owned()),
    }
}

fn describe(object: &Value) -> String {
    let (kind, spec) = (text(&object["kind"]), &object["spec"]);
    let stamp = |key: &str| text(&object["metadata"]["annotations"][format!("trainyard.dev/{key}")]);
    let detail = match kind {
        "Pod" => format!(" (attempt {}, incarnation {})", stamp("attempt"), stamp("incarnation")),
        "PodGroup" => format!(" (minMember {})", spec["minMember"]),
        _ => String::new(),
    };
    format!("{kind} {}{detail}", name(object))
}
