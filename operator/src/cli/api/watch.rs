//! Watches that outlast dropped connections and restarts of the API server.

use std::collections::HashSet;
use std::time::Duration;

use futures::stream::{self, LocalBoxStream, StreamExt};
use kube::runtime::watcher::{self, Event};
use serde_json::Value;
use trainyard_engine::resource::Resource;

use super::{Api, Error, Filter, Object, PAGE};

const PAUSE: Duration = Duration::from_secs(1);
/// An API server that is starting refuses everyone for a moment, so a refusal counts only if it lasts.
const MOST_REFUSALS: u32 = 15;

#[derive(Debug)]
pub enum Update {
    Put(Value),
    /// An object was deleted. This is its last state.
    Gone(Value),
    /// A list is complete. An object whose UID is not in this set was deleted while the watch was down.
    Listed(HashSet<String>),
    /// The watch is down and is being tried again. This is sent once for each outage.
    Interrupted(Error),
}

impl Api {
    /// Watches objects. The stream never ends, and yields an error only if the watch is not permitted.
    pub fn watch(&self, resource: &Resource, filter: &Filter) -> LocalBoxStream<'_, Result<Update, Error>> {
        let config = watcher::Config {
            label_selector: filter.labels.clone(),
            field_selector: filter.fields(),
            ..watcher::Config::default().page_size(PAGE)
        };
        let events = watcher::watcher(self.objects(resource, filter.namespace.as_deref()), config).boxed_local();
        let watch = Watch { api: self, events, listed: HashSet::new(), is_down: false };
        stream::unfold(watch, |mut watch| async { Some((watch.next().await?, watch)) }).boxed_local()
    }

    fn explain_watch(&self, error: watcher::Error) -> Error {
        match error {
            watcher::Error::InitialListFailed(error)
            | watcher::Error::WatchStartFailed(error)
            | watcher::Error::WatchFailed(error) => self.explain(error),
            watcher::Error::WatchError(status) => self.explain(kube::Error::Api(status)),
            other @ watcher::Error::NoResourceVersion => self.unreachable(other),
        }
    }
}

struct Watch<'a> {
    api: &'a Api,
    events: LocalBoxStream<'a, watcher::Result<Event<Object>>>,
    listed: HashSet<String>,
    is_down: bool,
}

impl Watch<'_> {
    async fn next(&mut self) -> Option<Result<Update, Error>> {
        let mut refusals = 0;
        let update = loop {
            let error = match self.events.next().await? {
                Ok(Event::Init) => {
                    self.listed.clear();
                    continue;
                }
                Ok(Event::InitApply(object)) => {
                    self.listed.extend(object.metadata.uid.clone());
                    break Update::Put(object.json);
                }
                Ok(Event::InitDone) => break Update::Listed(std::mem::take(&mut self.listed)),
                Ok(Event::Apply(object)) => break Update::Put(object.json),
                Ok(Event::Delete(object)) => break Update::Gone(object.json),
                Err(error) => self.api.explain_watch(error),
            };
            refusals = if matches!(error.code, Some(401 | 403)) { refusals + 1 } else { 0 };
            if refusals == MOST_REFUSALS {
                return Some(Err(error));
            }
            // After a 410 the watcher lists again, which is routine.
            if error.code != Some(410) && !self.is_down {
                break Update::Interrupted(error);
            }
            tokio::time::sleep(PAUSE).await;
        };
        self.is_down = matches!(update, Update::Interrupted(_));
        Some(Ok(update))
    }
}
