//! What jobs depend on but do not own: CRDs, Queues, PriorityClasses, Commands and Events.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use trainyard_api::common::keys;
use trainyard_engine::blueprint::Labels;
use trainyard_engine::kinds::{Facts, Queue};
use trainyard_engine::resource::{CRD, POD_GROUPS, PRIORITY_CLASS};
use trainyard_engine::{Notice, Request};

use super::Cache;
use crate::cluster::wire::{self, Header, Meta};
use crate::cluster::{Feed, Topic};

#[derive(Debug, Default)]
pub(super) struct Ambient {
    /// Every object but Events, by feed and UID. `facts` and `requests` are derived from these.
    items: BTreeMap<Feed, HashMap<String, Item>>,
    pub facts: Arc<Facts>,
    /// By the namespace and name of their target, the oldest first.
    pub requests: HashMap<(String, String), Vec<Request>>,
    /// By the UID of the object they are about.
    pub notices: BTreeMap<String, Notice>,
    /// The Event behind each notice, under the same key.
    sources: HashMap<String, Source>,
}

/// The newest Event about a pod or PodGroup. Older ones expire before it does, so they are not kept.
#[derive(Debug)]
struct Source {
    feed: Feed,
    uid: String,
    version: u64,
    namespace: String,
    /// The name of the object that it is about.
    about: String,
}

#[derive(Clone, Debug)]
struct Item {
    namespace: String,
    /// Its own name, or that of the job that it is a request for.
    name: String,
    version: u64,
    content: Content,
}

#[derive(Clone, Debug, PartialEq)]
enum Content {
    Crd { ours: bool },
    Priority(i32),
    Queue(Queue),
    Request(Request),
}

impl Ambient {
    pub fn crd_is_ours(&self, name: &str) -> Option<bool> {
        let crd = self.items.get(&Feed::CRDS)?.values().find(|item| item.name == name)?;
        Some(crd.content == Content::Crd { ours: true })
    }

    pub fn drop_request(&mut self, uid: &str) {
        self.requests.retain(|_, requests| {
            requests.retain(|request| request.uid != uid);
            !requests.is_empty()
        });
    }

    fn gather_facts(&self) -> Facts {
        let installed = POD_GROUPS.into_iter().filter(|api| self.crd_is_ours(&api.crd_name()).is_some());
        let mut facts = Facts { pod_group_apis: installed.collect(), ..Facts::default() };
        for item in self.items.values().flat_map(HashMap::values) {
            match &item.content {
                Content::Priority(value) => drop(facts.priorities.insert(item.name.clone(), *value)),
                Content::Queue(queue) => drop(facts.queues.insert(item.name.clone(), queue.clone())),
                Content::Crd { .. } | Content::Request(_) => {}
            }
        }
        facts
    }
}

impl Cache {
    pub(super) fn apply_ambient(&mut self, feed: Feed, json: &str, deleted: bool) -> serde_json::Result<(String, u64)> {
        let Header { metadata }: Header<'_, Labels> = serde_json::from_str(json)?;
        let (uid, version) = (metadata.uid.to_string(), metadata.version());
        let namespace = metadata.namespace.to_string();
        if let Topic::Notices(_) = feed.topic {
            if let Some((about, about_uid, notice)) = wire::notice(json)? {
                let source = Source { feed, uid: uid.clone(), version, namespace, about };
                if !deleted {
                    self.put_notice(about_uid, source, notice);
                } else if self.ambient.sources.get(&about_uid).is_some_and(|held| held.uid == uid) {
                    self.remove_notice(&about_uid);
                }
            }
        } else {
            let content = if deleted { None } else { decode(feed, &metadata, json)? };
            let item = content.map(|(name, content)| Item { namespace, name, version, content });
            self.replace_item(feed, &uid, item.as_ref());
        }
        Ok((uid, version))
    }

    pub(super) fn sweep_ambient(&mut self, feed: Feed, vanished: impl Fn(&str, u64) -> bool) {
        let items = self.ambient.items.get(&feed).into_iter().flatten();
        let gone: Vec<_> = items.filter(|(uid, it)| vanished(uid, it.version)).map(|(uid, _)| uid.clone()).collect();
        for uid in gone {
            self.replace_item(feed, &uid, None);
        }
        self.remove_notices(|_, _, source| source.feed == feed && vanished(&source.uid, source.version));
    }

    /// Drops the notices about objects that no job owns, or owns any more.
    pub(in crate::cluster) fn drop_stray_notices(&mut self) {
        self.remove_notices(|cache, about_uid, source| !cache.owns(&source.namespace, &source.about, about_uid));
    }

    fn owns(&self, namespace: &str, name: &str, uid: &str) -> bool {
        self.jobs_named_in(namespace, name).iter().filter_map(|id| self.entries.get(id)).any(|entry| {
            entry.owned.pods.get(name).is_some_and(|pod| pod.uid == uid)
                || entry.owned.objects.values().any(|objects| objects.get(name).is_some_and(|it| it.uid == uid))
        })
    }

    /// An Event can be seen before its pod, so the name decides at first whether it may be about a job's object.
    fn put_notice(&mut self, about_uid: String, source: Source, notice: Notice) {
        let jobs = self.jobs_named_in(&source.namespace, &source.about);
        // A watch brings Events in order, and a list does not.
        if jobs.is_empty() || self.ambient.sources.get(&about_uid).is_some_and(|held| held.version > source.version) {
            return;
        }
        if self.ambient.notices.get(&about_uid) != Some(&notice) {
            self.ambient.notices.insert(about_uid.clone(), notice);
            for id in jobs {
                self.touch(&id);
            }
        }
        self.ambient.sources.insert(about_uid, source);
    }

    /// Removes the notices that `picks` chooses, given the UID of the object and the Event.
    fn remove_notices(&mut self, picks: impl Fn(&Self, &str, &Source) -> bool) {
        let picked = self.ambient.sources.iter().filter(|(about_uid, source)| picks(self, about_uid, source));
        for about_uid in picked.map(|(about_uid, _)| about_uid.clone()).collect::<Vec<_>>() {
            self.remove_notice(&about_uid);
        }
    }

    fn remove_notice(&mut self, about_uid: &str) {
        self.ambient.notices.remove(about_uid);
        if let Some(source) = self.ambient.sources.remove(about_uid) {
            self.touch_jobs_named_in(&source.namespace, &source.about);
        }
    }

    fn replace_item(&mut self, feed: Feed, uid: &str, new: Option<&Item>) {
        let items = self.ambient.items.entry(feed).or_default();
        let old = match new {
            Some(item) => items.insert(uid.to_owned(), item.clone()),
            None => items.remove(uid),
        };
        let Some(item) = new.or(old.as_ref()) else { return };
        if let Content::Request(request) = &item.content {
            self.ambient.drop_request(uid);
            if new.is_some() {
                let requests = self.ambient.requests.entry((item.namespace.clone(), item.name.clone())).or_default();
                requests.push(request.clone());
                requests.sort_by_key(|request| request.version);
            }
            self.touch_jobs_named_in(&item.namespace, &item.name);
        } else if old.as_ref().map(|old| &old.content) != new.map(|new| &new.content) {
            self.news.crds |= feed == Feed::CRDS;
            self.refresh_facts();
        }
    }

    fn touch_jobs_named_in(&mut self, namespace: &str, name: &str) {
        for id in self.jobs_named_in(namespace, name) {
            self.touch(&id);
        }
    }

    fn refresh_facts(&mut self) {
        let facts = self.ambient.gather_facts();
        if facts != *self.ambient.facts {
            self.ambient.facts = Arc::new(facts);
            self.news.dirty.extend(self.entries.keys().cloned());
        }
    }
}

/// Returns an item's name and content. A Command for something that is not a job of ours has none.
fn decode(feed: Feed, metadata: &Meta<'_, Labels>, json: &str) -> serde_json::Result<Option<(String, Content)>> {
    if feed.topic == Topic::Requests {
        return Ok(wire::command(feed.resource, json)?.map(|(job, request)| (job, Content::Request(request))));
    }
    let content = if feed.resource == CRD {
        let marker = metadata.labels.as_ref().and_then(|labels| labels.get(keys::SERVED_LABEL));
        Content::Crd { ours: marker.is_some_and(|value| value == "true") }
    } else if feed.resource == PRIORITY_CLASS {
        Content::Priority(wire::priority(json)?)
    } else {
        Content::Queue(wire::queue(json)?)
    };
    Ok(Some((metadata.name.to_string(), content)))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use trainyard_engine::kinds::kubeflow::TF_JOB;
    use trainyard_engine::resource::{EVENT, POD, Resource};

    use super::*;
    use crate::cluster::Change;
    use crate::cluster::wire::Encoded;

    fn put(cache: &mut Cache, resource: &'static Resource, topic: Topic, object: &Value) {
        cache.apply(Feed { resource, topic }, Change::Put(Encoded::Json(&object.to_string()))).unwrap();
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
            put(&mut cache, EVENT, Topic::Notices(""), &event);
        }
        assert!(!cache.ambient.notices.contains_key("web-0"));

        let owner =
            json!({"apiVersion": "kubeflow.org/v1", "kind": "TFJob", "name": "j", "uid": "job", "controller": true});
        let pod = json!({"metadata": {"name": "j-worker-0", "uid": "j-worker-0", "ownerReferences": [owner]}});
        put(&mut cache, POD, Topic::Owned(TF_JOB.watch_label), &pod);
        cache.drop_stray_notices();
        let kept: Vec<_> = cache.ambient.notices.iter().map(|(uid, it)| (uid.as_str(), it.reason.as_str())).collect();
        assert_eq!(kept, [("j-worker-0", "FailedAttachVolume")]);
    }
}
