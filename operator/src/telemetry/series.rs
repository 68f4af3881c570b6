//! What the families of metrics share.

use std::collections::HashMap;
use std::hash::Hash;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use prometheus_client::registry::{Metric, Registry};

/// The value of a label that has too many values already.
pub const OTHER: &str = "other";

pub type Labels<const N: usize> = [(&'static str, String); N];

pub fn register<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}

/// The label values that have series, and when each was last used. This keeps the number of series bounded.
#[derive(Debug)]
pub struct RecentValues<V>(HashMap<V, Timestamp>);

impl<V> Default for RecentValues<V> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<V: Clone + Eq + Hash> RecentValues<V> {
    /// Gives the value, or `other` if there is no room for it, and tells whether what it gives is new.
    pub fn admit(&mut self, value: V, other: V, most: usize, now: Timestamp) -> (V, bool) {
        let value = if self.0.len() < most || self.0.contains_key(&value) { value } else { other };
        (value.clone(), self.0.insert(value, now).is_none())
    }

    pub fn take_unused(&mut self, retention: Duration, now: Timestamp) -> Vec<V> {
        let oldest = now.checked_sub(retention).unwrap_or(Timestamp::MIN);
        self.0.extract_if(|_, used| *used < oldest).map(|(value, _)| value).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
