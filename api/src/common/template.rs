use std::borrow::Cow;
use std::collections::BTreeSet;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Problem, names, schema};

/// A pod template. It stays raw JSON, so that a field newer than this program still reaches the pod.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(transparent)]
pub struct PodTemplate(pub Map<String, Value>);

impl PodTemplate {
    /// Whether the template has no field at all.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// What would keep a pod from being created from this template. `path` is the field that holds it.
    pub fn problems(&self, path: &str) -> Vec<Problem> {
        container_problems(&format!("{path}.spec"), self.containers(), self.init_containers())
    }

    /// A field of the pod's spec.
    pub fn spec_field(&self, name: &str) -> Option<&Value> {
        self.0.get("spec")?.get(name)
    }

    /// The regular containers.
    pub fn containers(&self) -> &[Value] {
        self.spec_list("containers")
    }

    /// The init containers, native sidecars among them.
    pub fn init_containers(&self) -> &[Value] {
        self.spec_list("initContainers")
    }

    /// The regular container of this name.
    pub fn container(&self, name: &str) -> Option<&Value> {
        self.containers().iter().find(|container| container["name"] == name)
    }

    fn spec_list(&self, name: &str) -> &[Value] {
        list(self.spec_field(name))
    }
}

impl JsonSchema for PodTemplate {
    fn schema_name() -> Cow<'static, str> {
        "PodTemplate".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        schema::pod_template(generator)
    }
}

/// A pod's spec without metadata. Like a [`PodTemplate`], it stays raw JSON.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(transparent)]
pub struct PodSpec(pub Map<String, Value>);

impl PodSpec {
    /// What would keep a pod from being created from this spec. `path` is the field that holds it.
    pub fn problems(&self, path: &str) -> Vec<Problem> {
        container_problems(path, list(self.0.get("containers")), list(self.0.get("initContainers")))
    }
}

impl From<PodSpec> for PodTemplate {
    fn from(spec: PodSpec) -> Self {
        Self(Map::from_iter([("spec".to_owned(), Value::Object(spec.0))]))
    }
}

impl JsonSchema for PodSpec {
    fn schema_name() -> Cow<'static, str> {
        "PodSpec".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        schema::pod_spec(generator)
    }
}

fn list(value: Option<&Value>) -> &[Value] {
    value.and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

fn container_problems(path: &str, regular: &[Value], init: &[Value]) -> Vec<Problem> {
    let mut problems = Vec::new();
    if regular.is_empty() {
        problems.push(Problem::shape(format!("{path}.containers"), "add at least one container"));
    }
    let mut seen = BTreeSet::new();
    for (list, containers) in [("containers", regular), ("initContainers", init)] {
        for (index, container) in containers.iter().enumerate() {
            let field = |name: &str| format!("{path}.{list}[{index}].{name}");
            let name = container["name"].as_str().unwrap_or_default();
            problems.extend(names::dns_label(&field("name"), name));
            if !seen.insert(name) {
                problems.push(Problem::shape(field("name"), format!("two containers are named {name:?}: rename one")));
            }
            if container["image"].as_str().is_none_or(str::is_empty) {
                problems.push(Problem::shape(field("image"), "set the image that this container runs"));
            }
        }
    }
    problems
}

#[cfg(test)]
mod tests {
    use super::*;

    fn faulty_fields(spec: &str) -> Vec<String> {
        let template = PodTemplate::from(serde_saphyr::from_str::<PodSpec>(spec).unwrap());
        template.problems("t").into_iter().map(|problem| problem.field).collect()
    }

    #[test]
    fn each_fault_of_a_container_names_its_field() {
        assert_eq!(faulty_fields("containers: [{name: a, image: i}]"), [""; 0]);
        assert_eq!(faulty_fields("containers: 3"), ["t.spec.containers"]);
        assert_eq!(
            faulty_fields("{containers: [{name: A, image: i}, {name: b}], initContainers: [{name: b, image: i}]}"),
            ["t.spec.containers[0].name", "t.spec.containers[1].image", "t.spec.initContainers[0].name"]
        );
    }
}
