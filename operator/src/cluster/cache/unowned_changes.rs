//! Taking in changes to what jobs do not own, and marking the jobs that they concern.

use std::sync::Arc;

use trainyard_api::common::keys;
use trainyard_engine::blueprint::Labels;
use trainyard_engine::kinds::{ClusterInfoItem, KINDS};
use trainyard_engine::observed::EventNote;
use trainyard_engine::observed::metadata::{Header, Metadata};
use trainyard_engine::resource::{CRD, Resource, WORKLOAD};

use super::Cache;
use super::unowned::{Content, Item, Source};
use crate::cluster::watch_spec::{Topic, WatchSpec};

impl Cache {
    pub(super) fn apply_unowned(
        &mut self,
        watch_spec: WatchSpec,
        json: &str,
        deleted: bool,
    ) -> serde_json::Result<(String, u64)> {
        let Header { metadata }: Header<'_, Labels> = serde_json::from_str(json)?;
        let (uid, version) = (metadata.uid.to_string(), metadata.version());
        let namespace = metadata.namespace.to_string();
        if let Topic::Events(_) = watch_spec.topic {
            if let Some((about, about_uid, event_note)) = EventNote::from_json(json)? {
                let source = Source { watch_spec, uid: uid.clone(), version, namespace, about };
                if !deleted {
                    self.put_event_note(about_uid, source, event_note);
                } else if self.unowned.sources.get(&about_uid).is_some_and(|held| held.uid == uid) {
                    self.remove_event_note(&about_uid);
                }
            }
        } else {
            let content = if deleted { None } else { decode(watch_spec, &metadata, json)? };
            let item = content.map(|(name, content)| Item { namespace, name, version, content });
            self.replace_item(watch_spec, &uid, item.as_ref());
        }
        Ok((uid, version))
    }

    pub(super) fn sweep_unowned(&mut self, watch_spec: WatchSpec, vanished: impl Fn(&str, u64) -> bool) {
        let items = self.unowned.items.get(&watch_spec).into_iter().flatten();
        let gone: Vec<_> = items.filter(|(uid, it)| vanished(uid, it.version)).map(|(uid, _)| uid.clone()).collect();
        for uid in gone {
            self.replace_item(watch_spec, &uid, None);
        }
        self.remove_event_notes(|_, _, source| {
            source.watch_spec == watch_spec && vanished(&source.uid, source.version)
        });
    }

    /// Drops the notes about objects that no job owns, or owns any more.
    pub(in crate::cluster) fn drop_stray_event_notes(&mut self) {
        self.remove_event_notes(|cache, about_uid, source| !cache.owns(&source.namespace, &source.about, about_uid));
    }

    fn owns(&self, namespace: &str, name: &str, uid: &str) -> bool {
        self.jobs_named_in(namespace, name).iter().filter_map(|id| self.entries.get(id)).any(|entry| {
            entry.owned.pods.get(name).is_some_and(|pod| pod.uid == uid)
                || entry.owned.objects.values().any(|objects| objects.get(name).is_some_and(|it| it.uid == uid))
        })
    }

    /// An Event can be seen before its pod, so the name decides at first whether it may be about a job's object.
    fn put_event_note(&mut self, about_uid: String, source: Source, event_note: EventNote) {
        let jobs = self.jobs_named_in(&source.namespace, &source.about);
        // A watch brings Events in order, and a list does not.
        if jobs.is_empty() || self.unowned.sources.get(&about_uid).is_some_and(|held| held.version > source.version) {
            return;
        }
        if self.unowned.event_notes.get(&about_uid) != Some(&event_note) {
            self.unowned.event_notes.insert(about_uid.clone(), event_note);
            for id in jobs {
                self.touch(&id);
            }
        }
        self.unowned.sources.insert(about_uid, source);
    }

    /// Removes the notes that `picks` chooses, given the UID of the object and the Event.
    fn remove_event_notes(&mut self, picks: impl Fn(&Self, &str, &Source) -> bool) {
        let picked = self.unowned.sources.iter().filter(|(about_uid, source)| picks(self, about_uid, source));
        for about_uid in picked.map(|(about_uid, _)| about_uid.clone()).collect::<Vec<_>>() {
            self.remove_event_note(&about_uid);
        }
    }

    fn remove_event_note(&mut self, about_uid: &str) {
        self.unowned.event_notes.remove(about_uid);
        if let Some(source) = self.unowned.sources.remove(about_uid) {
            self.touch_jobs_named_in(&source.namespace, &source.about);
        }
    }

    fn replace_item(&mut self, watch_spec: WatchSpec, uid: &str, new: Option<&Item>) {
        let items = self.unowned.items.entry(watch_spec).or_default();
        let old = match new {
            Some(item) => items.insert(uid.to_owned(), item.clone()),
            None => items.remove(uid),
        };
        let Some(item) = new.or(old.as_ref()) else { return };
        if let Content::Request(request) = &item.content {
            self.unowned.drop_request(uid);
            if new.is_some() {
                let requests = self.unowned.requests.entry((item.namespace.clone(), item.name.clone())).or_default();
                requests.push(request.clone());
                requests.sort_by_key(|request| request.version);
            }
            self.touch_jobs_named_in(&item.namespace, &item.name);
        } else if old.as_ref().map(|old| &old.content) != new.map(|new| &new.content) {
            self.news.crds |= watch_spec == WatchSpec::CRDS;
            self.refresh_cluster_info();
        }
    }

    fn touch_jobs_named_in(&mut self, namespace: &str, name: &str) {
        for id in self.jobs_named_in(namespace, name) {
            self.touch(&id);
        }
    }

    /// Notes that a watch's objects are forbidden or not served. A later failure of another sort does not undo that.
    pub(in crate::cluster) fn note_denied(&mut self, watch_spec: WatchSpec) {
        if watch_spec.resource == WORKLOAD {
            self.unowned.workloads_are_denied = true;
            self.refresh_cluster_info();
        }
    }

    /// A job may take its having no Workload as fact only once Workloads have been listed.
    pub(super) fn note_listed(&mut self, watch_spec: WatchSpec, is_listed: bool) {
        if watch_spec.resource == WORKLOAD {
            self.unowned.workloads_are_listed = is_listed;
            self.refresh_cluster_info();
        }
    }

    fn refresh_cluster_info(&mut self) {
        let cluster_info = self.unowned.gather_cluster_info();
        if cluster_info != *self.unowned.cluster_info {
            self.unowned.cluster_info = Arc::new(cluster_info);
            self.news.dirty.extend(self.entries.keys().cloned());
        }
    }
}

/// Returns an item's name and content. A request for something that is not a job of ours has none.
fn decode(
    watch_spec: WatchSpec,
    metadata: &Metadata<'_, Labels>,
    json: &str,
) -> serde_json::Result<Option<(String, Content)>> {
    if watch_spec.topic == Topic::Requests {
        return decode_request(watch_spec.resource, json);
    }
    let content = if watch_spec.resource == CRD {
        let label = |key| metadata.labels.as_ref()?.get(key);
        let revision = label(keys::REVISION_LABEL).and_then(|text| text.parse().ok()).unwrap_or(1);
        Content::Crd { ours: label(keys::SERVED_LABEL).is_some_and(|value| value == "true"), revision }
    } else {
        Content::Info(ClusterInfoItem::from_json(watch_spec.resource, json)?)
    };
    Ok(Some((metadata.name.to_string(), content)))
}

fn decode_request(resource: &Resource, json: &str) -> serde_json::Result<Option<(String, Content)>> {
    let api = KINDS.iter().filter_map(|kind| kind.behaviour.requests).find(|api| api.resource == resource);
    let Some(api) = api else { return Ok(None) };
    Ok((api.decode)(json)?.map(|request| (request.job_name.clone(), Content::Request(request))))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use trainyard_engine::kinds::TF_JOB;
    use trainyard_engine::resource::{EVENT, POD};

    use super::*;
    use crate::cluster::cache::Change;
    use crate::cluster::wire::Encoded;

    fn put(cache: &mut Cache, resource: &'static Resource, topic: Topic, object: &Value) {
        cache.apply(WatchSpec { resource, topic }, Change::Put(Encoded::Json(&object.to_string()))).unwrap();
    }

    #[test]
    fn only_the_newest_setup_failure_of_a_jobs_own_pod_is_kept() {
        let mut cache = Cache::default();
        put(&mut cache, TF_JOB.resource, Topic::Jobs, &json!({"metadata": {"name": "j", "uid": "job"}}));
        for (pod, reason, version) in [
            ("j-worker-0", "FailedAttachVolume", "3"),
            ("j-worker-0", "FailedMount", "2"),
            ("j-worker-0", "DNSConfigForming", "4"),
            ("web-0", "FailedMount", "5"),
            ("j-lookalike", "FailedMount", "6"),
        ] {
            let metadata = json!({"uid": version, "resourceVersion": version});
            let about = json!({"kind": "Pod", "name": pod, "uid": pod});
            let event = json!({"metadata": metadata, "involvedObject": about, "reason": reason});
            put(&mut cache, EVENT, Topic::Events(""), &event);
        }
        assert!(!cache.unowned.event_notes.contains_key("web-0"));

        let owner =
            json!({"apiVersion": "kubeflow.org/v1", "kind": "TFJob", "name": "j", "uid": "job", "controller": true});
        let pod = json!({"metadata": {"name": "j-worker-0", "uid": "j-worker-0", "ownerReferences": [owner]}});
        put(&mut cache, POD, Topic::Owned(TF_JOB.behaviour.watch_label), &pod);
        cache.drop_stray_event_notes();
        let kept: Vec<_> =
            cache.unowned.event_notes.iter().map(|(uid, it)| (uid.as_str(), it.reason.as_str())).collect();
        assert_eq!(kept, [("j-worker-0", "FailedAttachVolume")]);
    }
}
