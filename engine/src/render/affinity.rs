//! Keeping a pod off its job's bad nodes.

use serde_json::{Value, json};
use trainyard_api::common::BadNodePolicy;

use super::edit::{Fields, append, fields};

const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";
const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const HIGHEST_WEIGHT: u32 = 100;

/// Adds to the node affinity in a pod's spec, and keeps all that the user has put there.
pub fn keep_off(spec: &mut Fields, bad_nodes: &[String], policy: BadNodePolicy) {
    // No scheduler sees a pod that names its node, and the kubelet would turn it away for an affinity that excludes it.
    let names_its_node = spec.get("nodeName").and_then(Value::as_str).is_some_and(|name| !name.is_empty());
    if bad_nodes.is_empty() || names_its_node {
        return;
    }
    // A requirement on a field takes only one value. A node's hostname label can differ from its name.
    let not = |node| json!({ "key": "metadata.name", "operator": "NotIn", "values": [node] });
    let requirements: Vec<Value> = bad_nodes.iter().map(not).collect();
    fields(spec, "affinity", |affinity| {
        fields(affinity, "nodeAffinity", |affinity| {
            if policy == BadNodePolicy::Exclude {
                fields(affinity, REQUIRED, |selector| require(selector, &requirements));
            } else {
                let term = json!({ "weight": HIGHEST_WEIGHT, "preference": { "matchFields": requirements } });
                append(affinity, PREFERRED, term);
            }
        });
    });
}

/// A node needs to match only one of a selector's terms, so each gets the requirements.
fn require(selector: &mut Fields, requirements: &[Value]) {
    let Some(Value::Array(terms)) = selector.get_mut("nodeSelectorTerms") else {
        return append(selector, "nodeSelectorTerms", json!({ "matchFields": requirements }));
    };
    // An empty term matches no node, and would match nearly all with the requirements in it.
    let says_something = |term: &&mut Fields| term.values().filter_map(Value::as_array).any(|list| !list.is_empty());
    for term in terms.iter_mut().filter_map(Value::as_object_mut).filter(says_something) {
        for requirement in requirements {
            append(term, "matchFields", requirement.clone());
        }
    }
}
