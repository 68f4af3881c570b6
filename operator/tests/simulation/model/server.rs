//! The API server's answers to the operator.

use serde_json::{Value, json};
use trainyard::cluster::{Call, RequestError, Verb};
use trainyard_engine::resource::POD;

use super::store::GRACE_SECONDS;
use super::{Actor, BANNED, Banned, Cluster, Life, is_stop, text};
use crate::spec::INVALID_IMAGE;

impl Cluster {
    pub fn serve(&mut self, call: &Call) -> Result<Value, RequestError> {
        let Call { verb, resource, name, .. } = call;
        let stored = self.store.get(resource, name).cloned();
        let stored = match (verb, stored) {
            (Verb::List(selector), _) => {
                let has = |object: &Value, (key, value): (&str, &str)| object["metadata"]["labels"][key] == value;
                let pairs = || selector.split(',').filter_map(|pair| pair.split_once('='));
                let items = self.store.list(resource).filter(|object| pairs().all(|pair| has(object, pair)));
                let metadata = json!({ "resourceVersion": self.store.version.to_string() });
                return Ok(json!({ "metadata": metadata, "items": items.map(metadata_of).collect::<Value>() }));
            }
            (Verb::Create(object) | Verb::CreateLeniently(object), stored) => {
                return self.create(call, object, stored.is_some());
            }
            (_, None) => return refuse(404, "not found"),
            (_, Some(stored)) => stored,
        };
        let differs = |wanted: &Value, field| wanted[field].as_str().is_some_and(|it| it != text(&stored, field));
        match self.ban_on(verb, &stored) {
            Some(Banned::Update) => return refuse(422, BANNED),
            Some(Banned::Stop | Banned::Delete) => return refuse(403, BANNED),
            None => {}
        }
        if is_stop(verb) && std::mem::take(&mut self.quota_is_contended) {
            return refuse(409, "the quota has been modified");
        }
        match verb {
            Verb::GetWhole => return Ok(stored),
            Verb::WriteStatus { version, .. } if version.to_string() != text(&stored, "resourceVersion") => {
                return refuse(409, "the object has been modified");
            }
            Verb::WriteStatus { status, .. } => {
                self.store.update(resource, name, |job| job["status"] = status.clone());
            }
            Verb::Delete(options)
                if ["uid", "resourceVersion"].iter().any(|it| differs(&options["preconditions"], it)) =>
            {
                return refuse(409, "a precondition failed");
            }
            Verb::Delete(options) => {
                self.disturb(text(&stored, "uid"), Actor::Operator);
                self.store.delete(resource, name, options["gracePeriodSeconds"] == 0);
            }
            Verb::MergePatch(patch) if differs(&patch["metadata"], "uid") => return refuse(409, "the UID differs"),
            Verb::MergePatch(patch) => {
                for life in self.lives.iter_mut().filter(|life| life.uid == text(&stored, "uid")) {
                    life.told_to_stop |= is_stop(verb);
                }
                self.store.update(resource, name, |object| merge(object, patch));
            }
            Verb::MergeStatus(patch) if differs(&patch["metadata"], "resourceVersion") => {
                return refuse(409, "the object has been modified");
            }
            Verb::MergeStatus(patch) => drop(self.store.update(resource, name, |object| merge(object, patch))),
            Verb::JsonPatch(steps) => {
                let Some(patched) = patched(stored.clone(), steps) else {
                    return refuse(422, "the patch does not apply");
                };
                self.store.update(resource, name, |object| *object = patched);
            }
            Verb::Get | Verb::List(_) | Verb::Create(_) | Verb::CreateLeniently(_) => {}
        }
        Ok(metadata_of(self.store.get(resource, name).unwrap_or(&stored)))
    }

    /// Admission comes before storage, so a full quota refuses even a pod that exists.
    fn create(&mut self, call: &Call, object: &Value, exists: bool) -> Result<Value, RequestError> {
        let is_pod = call.resource == POD;
        if is_pod && object["spec"]["containers"][0]["image"] == INVALID_IMAGE {
            return refuse(422, "the Pod is not acceptable: spec.containers[0].image");
        } else if is_pod && self.quota_is_full {
            return refuse(403, "exceeded quota");
        } else if exists {
            return refuse(409, "already exists");
        }
        let mut stored = object.clone();
        if is_pod {
            stored["spec"]["terminationGracePeriodSeconds"] = json!(GRACE_SECONDS);
        }
        let uid = self.store.create(call.resource, stored);
        if is_pod {
            let skew = self.lives.len().checked_rem(self.skews.len()).map_or(0, |turn| self.skews[turn]);
            self.lives.push(Life::new(uid, object, self.store.clock.second(), skew));
        }
        Ok(metadata_of(self.store.get(call.resource, &call.name).unwrap()))
    }
}

pub fn metadata_of(object: &Value) -> Value {
    json!({ "metadata": object["metadata"] })
}

fn refuse(code: u16, message: &str) -> Result<Value, RequestError> {
    Err(RequestError::Refused { code, message: message.to_owned() })
}

fn merge(target: &mut Value, patch: &Value) {
    match patch.as_object() {
        Some(fields) => fields.iter().for_each(|(key, value)| merge(&mut target[key], value)),
        None => target.clone_from(patch),
    }
}

/// Knows `test`, and `add` to an object.
fn patched(mut object: Value, steps: &Value) -> Option<Value> {
    for step in steps.as_array()? {
        let (parent, key) = step["path"].as_str()?.rsplit_once('/')?;
        let field = &mut object.pointer_mut(parent)?[key.replace("~1", "/")];
        match step["op"].as_str()? {
            "add" => field.clone_from(&step["value"]),
            "test" if *field == step["value"] => {}
            _ => return None,
        }
    }
    Some(object)
}
