//! What a pod asks of its node, worked out from its template as the API server and the scheduler will.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Value;
use trainyard_api::common::{PodTemplate, Quantity};

/// Amounts by the name of their resource.
#[derive(Clone, Debug, Default, Eq, PartialEq, Serialize)]
#[serde(transparent)]
pub struct Resources(pub BTreeMap<String, Quantity>);

impl Resources {
    /// A pod's effective requests.
    pub fn requests(template: &PodTemplate) -> Self {
        let containers =
            Self::peak(template, |stated| Self::read(&stated["requests"]).or(Self::read(&stated["limits"])));
        let pod = template.spec_field("resources").unwrap_or(&Value::Null);
        let mut requests = Self::read(&pod["requests"]).or(containers).or(Self::read(&pod["limits"]));
        requests.add(&Self::overhead(template), 1);
        requests
    }

    /// A pod's effective limits.
    pub fn limits(template: &PodTemplate) -> Self {
        let pod = template.spec_field("resources").unwrap_or(&Value::Null);
        let mut limits = Self::read(&pod["limits"]).or(Self::peak(template, |stated| Self::read(&stated["limits"])));
        let mut overhead = Self::overhead(template);
        // What has no limit keeps none.
        overhead.0.retain(|name, _| limits.0.contains_key(name));
        limits.add(&overhead, 1);
        limits
    }

    /// The amounts of the extended resources, as which Kubernetes knows GPUs and other devices.
    pub fn extended(&self) -> impl Iterator<Item = (&str, u32)> {
        let is_extended = |name: &str| name.contains('/') && !name.contains("kubernetes.io/");
        let extended = self.0.iter().filter(move |(name, _)| is_extended(name));
        extended.filter_map(|(name, amount)| Some((name.as_str(), amount.units().filter(|&units| units > 0)?)))
    }

    /// Adds `other`, `count` times.
    pub fn add(&mut self, other: &Self, count: u32) {
        if count > 0 {
            self.merge(other, |ours, theirs| ours.plus(theirs.times(count)));
        }
    }

    /// The most that a pod's containers need at once. Init containers run in turn, each beside the sidecars before it.
    fn peak(template: &PodTemplate, amounts: impl Fn(&Value) -> Self) -> Self {
        let (mut running, mut starting) = (Self::default(), Self::default());
        for container in template.init_containers() {
            let mut needed = amounts(&container["resources"]);
            needed.add(&running, 1);
            if container["restartPolicy"] == "Always" {
                running = needed;
            } else {
                starting.merge(&needed, Ord::max);
            }
        }
        for container in template.containers() {
            running.add(&amounts(&container["resources"]), 1);
        }
        running.merge(&starting, Ord::max);
        running
    }

    fn overhead(template: &PodTemplate) -> Self {
        template.spec_field("overhead").map(Self::read).unwrap_or_default()
    }

    /// A bad or negative amount is left out. The API server will refuse the pod for it, and say why.
    pub(crate) fn read(list: &Value) -> Self {
        let amount = |value| Quantity::from_json(value).ok().filter(|amount| *amount >= Quantity::default());
        let entries = list.as_object().into_iter().flatten();
        Self(entries.filter_map(|(name, value)| Some((name.clone(), amount(value)?))).collect())
    }

    /// Takes from `fallback` the resources that this does not name.
    fn or(self, mut fallback: Self) -> Self {
        fallback.0.extend(self.0);
        fallback
    }

    fn merge(&mut self, other: &Self, combine: impl Fn(Quantity, Quantity) -> Quantity) {
        for (name, &theirs) in &other.0 {
            let ours = self.0.entry(name.clone()).or_default();
            *ours = combine(*ours, theirs);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn of(amounts: fn(&PodTemplate) -> Resources, spec: &str) -> Value {
        json!(amounts(&serde_saphyr::from_str(&format!("spec: {spec}")).unwrap()))
    }

    #[test]
    fn a_limit_stands_in_for_each_missing_request() {
        let spec = "{containers: [{resources: {requests: {cpu: 0.5}, limits: {cpu: 2, nvidia.com/gpu: 1}}}, {}]}";
        assert_eq!(of(Resources::requests, spec), json!({"cpu": "500m", "nvidia.com/gpu": "1"}));
        assert_eq!(of(Resources::limits, spec), json!({"cpu": "2", "nvidia.com/gpu": "1"}));
    }

    #[test]
    fn an_init_container_runs_beside_the_sidecars_before_it_only() {
        let spec = "{containers: [{resources: {requests: {cpu: 1, memory: 4Gi}}}], initContainers: [
            {restartPolicy: Always, resources: {requests: {cpu: 100m, memory: 1Gi}}},
            {resources: {requests: {cpu: 3, memory: 1Gi}}},
            {restartPolicy: Always, resources: {requests: {cpu: 200m, memory: 1Gi}}}]}";
        assert_eq!(of(Resources::requests, spec), json!({"cpu": "3100m", "memory": "6Gi"}));
    }

    #[test]
    fn pod_level_requests_win_and_overhead_comes_on_top() {
        let spec = "{resources: {requests: {cpu: 4}, limits: {memory: 8Gi}}, overhead: {cpu: 250m, memory: 1Gi},
            containers: [{resources: {requests: {cpu: 1}}}]}";
        assert_eq!(of(Resources::requests, spec), json!({"cpu": "4250m", "memory": "9Gi"}));
        assert_eq!(of(Resources::limits, spec), json!({"memory": "9Gi"}));
    }

    #[test]
    fn a_pod_level_limit_yields_to_the_containers_requests() {
        let spec = "{resources: {limits: {cpu: 4}}, containers: [{resources: {requests: {cpu: 1}}}]}";
        assert_eq!(of(Resources::requests, spec), json!({"cpu": "1"}));
    }

    #[test]
    fn nonsense_counts_as_nothing() {
        let spec = "{resources: 3, containers: [7, {resources: {requests: {cpu: lots, memory: -1}, limits: []}}]}";
        assert_eq!(of(Resources::requests, spec), json!({}));
    }
}
