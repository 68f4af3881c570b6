//! The pods and other objects of jobs.

use trainyard_engine::kinds::Kind;
use trainyard_engine::observed::metadata::Metadata;
use trainyard_engine::observed::{Object, Pod};
use trainyard_engine::resource::{POD, Resource};
use trainyard_engine::{Removal, RemovalMode};

use super::{Cache, Entry};
use crate::cluster::watch_spec::{Topic, WatchSpec};
use crate::cluster::wire::{self, Encoded};

enum Item {
    Pod(Box<Pod>),
    Object(Object),
}

impl Item {
    fn decode<'a>(resource: &'static Resource, encoded: &Encoded<'a>) -> serde_json::Result<(Metadata<'a>, Self)> {
        if resource == POD {
            wire::pod(encoded).map(|(meta, pod)| (meta, Self::Pod(Box::new(pod))))
        } else {
            wire::object(resource, encoded).map(|(meta, object)| (meta, Self::Object(object)))
        }
    }
}

impl Cache {
    pub(super) fn apply_owned(
        &mut self,
        resource: &'static Resource,
        label: &str,
        encoded: &Encoded<'_>,
        deleted: bool,
    ) -> serde_json::Result<(String, u64)> {
        let (meta, item) = Item::decode(resource, encoded)?;
        self.put_owned(resource, label, &meta, item, deleted);
        let version = meta.version();
        Ok((meta.uid.into_owned(), version))
    }

    fn put_owned(&mut self, resource: &'static Resource, label: &str, meta: &Metadata<'_>, item: Item, deleted: bool) {
        // An object with the labels of two kinds is in two watches, and only its owner's counts.
        match meta
            .controller()
            .and_then(|owner| Some((owner, Kind::find(&owner.api_version, &owner.kind)?.listed_as())))
        {
            Some((_, kind)) if kind.watch_label(resource) != label => {}
            Some((owner, kind)) => {
                let entry = self.entry(&owner.uid, kind);
                let changed = match item {
                    Item::Pod(pod) => {
                        // A watch also reports a deletion when a pod loses the label that it selects by.
                        let gone = deleted && meta.is_out_of_grace();
                        entry.put_pod(&meta.name, Pod { gone, out_of_sight: deleted && !gone, ..*pod })
                    }
                    Item::Object(object) if deleted => entry.remove(resource, &meta.name, &object.uid),
                    Item::Object(object) => entry.put_object(resource, &meta.name, object),
                };
                if !entry.is_needed() {
                    self.entries.remove(&*owner.uid);
                } else if changed {
                    self.touch(&owner.uid);
                }
            }
            None => self.disown(resource, meta),
        }
        if deleted {
            self.name_is_free(resource, meta);
        }
    }

    /// Notes an object that we created or changed, unless the watch has already shown a later state.
    pub(in crate::cluster) fn wrote(
        &mut self,
        id: &str,
        resource: &'static Resource,
        reply: &Encoded<'_>,
    ) -> serde_json::Result<()> {
        let Some(label) = self.entries.get(id).map(|entry| entry.kind.watch_label(resource)) else { return Ok(()) };
        let (metadata, item) = Item::decode(resource, reply)?;
        let progress = self.progress.get(&WatchSpec { resource, topic: Topic::Owned(label) });
        let pod = self.entries.get(id).and_then(|entry| entry.owned.pods.get(&*metadata.name));
        let listed = pod.is_some_and(|pod| pod.uid == metadata.uid);
        if progress.is_some_and(|&shown| shown < metadata.version()) && !listed {
            // A reply has only metadata, so of a changed object it must not replace what the watch has shown.
            let held = self
                .entries
                .get_mut(id)
                .and_then(|entry| entry.owned.objects.get_mut(resource)?.get_mut(&*metadata.name));
            match held.filter(|held| held.uid == metadata.uid) {
                Some(held) => held.fingerprint = metadata.fingerprint(),
                None => self.put_owned(resource, label, &metadata, item, false),
            }
        }
        self.touch(id);
        Ok(())
    }

    /// Changes what is known of one of a job's pods, if the cache still has it.
    pub(in crate::cluster) fn edit_pod(&mut self, id: &str, name: &str, uid: &str, edit: impl FnOnce(&mut Pod)) {
        let pod = self.entries.get_mut(id).and_then(|entry| entry.owned.pods.get_mut(name));
        if let Some(pod) = pod.filter(|pod| pod.uid == uid) {
            edit(pod);
            self.touch(id);
        }
    }

    /// One of a job's pods.
    pub(in crate::cluster) fn pod(&self, id: &str, name: &str) -> Option<&Pod> {
        self.entries.get(id)?.owned.pods.get(name).map(Box::as_ref)
    }

    /// Notes that we have removed an object, so that it is not repeated while the watch lags.
    pub(in crate::cluster) fn removed(&mut self, id: &str, removal: &Removal) {
        let Some(owned) = self.entries.get_mut(id).map(|entry| &mut entry.owned) else { return };
        let object = owned.objects.get_mut(removal.resource).and_then(|objects| objects.get_mut(&removal.name));
        if let Some(object) = object.filter(|object| object.uid == removal.uid) {
            object.leaving = true;
        } else if let Some(pod) = owned.pods.get_mut(&removal.name).filter(|pod| pod.uid == removal.uid) {
            match (removal.mode, &mut pod.deletion) {
                (RemovalMode::Stop, _) => pod.stopped = true,
                (RemovalMode::Force, Some(deletion)) => deletion.deadline = deletion.began,
                _ => pod.dismissed = true,
            }
        } else {
            self.unowned.drop_request(&removal.uid);
        }
        self.touch(id);
    }

    /// Drops the last states of deleted pods, now that the status has them.
    pub(in crate::cluster) fn forget_deleted_pods(&mut self, id: &str, uids: &[String]) {
        if !uids.is_empty()
            && let Some(entry) = self.entries.get_mut(id)
        {
            let uids: std::collections::HashSet<_> = uids.iter().collect();
            entry.owned.pods.retain(|_, pod| !uids.contains(&pod.uid));
        }
    }

    pub(super) fn sweep_owned(
        &mut self,
        resource: &'static Resource,
        label: &str,
        vanished: impl Fn(&str, u64) -> bool,
    ) {
        self.entries.retain(|id, entry| {
            if entry.kind.watch_label(resource) != label {
                return true;
            }
            let owned = &entry.owned;
            let pods = if resource == POD { Some(&owned.pods) } else { None };
            let pods = pods.into_iter().flatten().map(|(name, pod)| (name, &pod.uid, pod.version));
            let objects =
                owned.objects.get(resource).into_iter().flatten().map(|(name, it)| (name, &it.uid, it.version));
            let gone = pods.chain(objects).filter(|(_, uid, version)| vanished(uid, *version));
            for (name, uid) in gone.map(|(name, uid, _)| (name.clone(), uid.clone())).collect::<Vec<_>>() {
                self.news.dirty.extend(entry.remove(resource, &name, &uid).then(|| id.clone()));
            }
            entry.is_needed()
        });
    }

    /// Takes an object whose owner reference was removed out of its job's sight.
    fn disown(&mut self, resource: &'static Resource, meta: &Metadata<'_>) {
        for id in self.jobs_named_in(&meta.namespace, &meta.name) {
            if self.entries.get_mut(&id).is_some_and(|entry| entry.remove(resource, &meta.name, &meta.uid)) {
                self.touch(&id);
            }
        }
    }

    /// A job that was created again need not sit out its retry delay once its namesake's object is gone.
    fn name_is_free(&mut self, resource: &'static Resource, meta: &Metadata<'_>) {
        for id in self.jobs_named_in(&meta.namespace, &meta.name) {
            if meta.controller().is_none_or(|owner| owner.uid != *id) {
                self.retry_now(&id, |target, _| target.resource == resource && target.name == meta.name);
            }
        }
    }
}

impl Entry {
    /// Tells whether the engine would see a difference.
    fn put_pod(&mut self, name: &str, mut pod: Pod) -> bool {
        let Some(held) = self.owned.pods.get_mut(name) else {
            self.owned.pods.insert(name.to_owned(), Box::new(pod));
            return true;
        };
        let same = held.uid == pod.uid;
        // The reply to a create has only metadata, so the watch adds to it at the same version.
        if pod.version < held.version && !(same && pod.gone) {
            return false;
        }
        if same {
            pod.remember(held);
            // A live read has shown it to be gone, and the watch is still on its way there.
            pod.gone |= held.gone;
        }
        held.version = pod.version;
        std::mem::replace(&mut **held, pod) != **held
    }

    fn put_object(&mut self, resource: &'static Resource, name: &str, mut object: Object) -> bool {
        let objects = self.owned.objects.entry(resource).or_default();
        match objects.get_mut(name) {
            Some(held) if object.version < held.version => false,
            Some(held) => {
                object.leaving |= held.leaving && held.uid == object.uid;
                held.version = object.version;
                std::mem::replace(held, object) != *held
            }
            None => objects.insert(name.to_owned(), object).is_none(),
        }
    }

    fn remove(&mut self, resource: &'static Resource, name: &str, uid: &str) -> bool {
        if resource == POD {
            let pod = self.owned.pods.get_mut(name).filter(|pod| pod.uid == uid);
            return pod.is_some_and(|pod| !pod.gone && !std::mem::replace(&mut pod.out_of_sight, true));
        }
        let Some(objects) = self.owned.objects.get_mut(resource) else { return false };
        let removed = objects.get(name).is_some_and(|held| held.uid == uid) && objects.remove(name).is_some();
        if objects.is_empty() {
            self.owned.objects.remove(resource);
        }
        removed
    }

    /// Without a job, an entry lasts only as long as something of it exists.
    pub(super) fn is_needed(&self) -> bool {
        let has_pods = || self.owned.pods.values().any(|pod| !pod.gone && !pod.out_of_sight);
        self.job.is_some() || !self.owned.objects.is_empty() || has_pods()
    }
}
