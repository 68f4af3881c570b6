//! Asking whether a node is reachable. Nodes are not watched, since this is rare and a cluster has thousands.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use trainyard_engine::observed::node_is_reachable;
use trainyard_engine::resource::NODE;
use trainyard_engine::{RemovalMode, Work};

use super::context::Pass;
use crate::cluster::call::{Call, Server, Verb};

/// How often a node on which a pod will not terminate is looked at.
const NODE_RECHECK: Duration = Duration::from_secs(10);
/// How recent the word that a node is unreachable must be for one of its pods to be force-deleted.
const FRESH_ANSWER: Duration = Duration::from_secs(2);
const MOST_NODES_ASKED: usize = 50;

impl<S: Server> Pass<'_, S> {
    /// Looks at the nodes on which pods will not terminate, and tells whether the plan must be made again.
    pub(super) async fn learn_about_nodes(&self, work: &Work) -> bool {
        let suspects = work.suspect_nodes.get(..MOST_NODES_ASKED).unwrap_or(&work.suspect_nodes);
        let forces = work.removals.iter().any(|removal| removal.mode == RemovalMode::Force);
        let interval = if forces { FRESH_ANSWER } else { NODE_RECHECK };
        let asked = self.context.cache.lock().memory(self.id()).and_then(|memory| memory.nodes_asked.clone());
        let recheck = |asked: Timestamp| asked.checked_add(interval).unwrap_or(asked);
        if let Some((_, at)) = asked.filter(|(nodes, at)| nodes == suspects && recheck(*at) > self.began) {
            self.wake_by(recheck(at));
            return false;
        }
        let mut answers = BTreeMap::new();
        for node in suspects {
            let call = Call { verb: Verb::GetWhole, resource: NODE, namespace: String::new(), name: node.clone() };
            let reachable = match self.context.server.send(call).await {
                Ok(node) => node_is_reachable(&node).ok(),
                Err(failure) => (failure.code() == Some(404)).then_some(false),
            };
            answers.extend(reachable.map(|reachable| (node.clone(), reachable)));
        }
        let mut cache = self.context.cache.lock();
        if let Some(memory) = cache.memory(self.id()) {
            memory.nodes = answers;
            memory.nodes_asked = (!suspects.is_empty()).then(|| (suspects.to_vec(), (self.context.clock)()));
        }
        if !suspects.is_empty() {
            cache.touch(self.id());
        }
        !suspects.is_empty()
    }
}
