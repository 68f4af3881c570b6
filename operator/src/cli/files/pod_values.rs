//! The mistakes for which the API server most often refuses a pod whose fields are all known.
//!
//! The operator does not look for these: an admission webhook may complete such a pod, for example by adding a volume,
//! and otherwise the API server's own refusal fails the job.

use std::collections::HashSet;

use serde_json::Value;
use trainyard_api::common::{Problem, Quantity, names};

const MAX_PORT_NAME_LENGTH: usize = 15;
const PROBE_HANDLERS: [&str; 4] = ["exec", "grpc", "httpGet", "tcpSocket"];

/// A value in a manifest, with its path. A missing value is null.
#[derive(Clone)]
pub struct Field<'a> {
    pub path: String,
    pub value: &'a Value,
}

impl<'a> Field<'a> {
    pub fn get(&self, name: &str) -> Self {
        Self { path: format!("{}.{name}", self.path), value: &self.value[name] }
    }

    fn items(&self, name: &str) -> Vec<Self> {
        let items = self.value[name].as_array().into_iter().flatten().enumerate();
        items.map(|(index, value)| Self { path: format!("{}.{name}[{index}]", self.path), value }).collect()
    }

    fn keys(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.value.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null()).map(|(key, _)| key.as_str())
    }

    fn text(&self) -> &'a str {
        self.value.as_str().unwrap_or_default()
    }
}

/// Checks a pod's spec. `is_added_volume` tells whether the operator adds a volume of that name to the pod.
pub fn problems(spec: &Field<'_>, is_added_volume: impl Fn(&str) -> bool) -> Vec<Problem> {
    let mut found = Found::default();
    let volumes = spec.items("volumes");
    found.distinct(&volumes, "name");
    for volume in &volumes {
        let name = volume.get("name");
        found.0.extend(names::dns_label(&name.path, name.text()));
        if volume.keys().filter(|&key| key != "name").count() > 1 {
            found.add(volume, "has more than one source: keep one, and give the others volumes of their own");
        }
    }
    let declared: HashSet<_> = volumes.iter().map(|volume| volume.get("name").text()).collect();
    for container in [spec.items("initContainers"), spec.items("containers")].concat() {
        found.mounts(&container, |name| declared.contains(name) || is_added_volume(name));
        found.resources(&container.get("resources"));
        found.ports(&container);
        found.container_settings(&container);
    }
    found.one_of(&spec.get("dnsPolicy"), &["ClusterFirst", "ClusterFirstWithHostNet", "Default", "None"]);
    for toleration in spec.items("tolerations") {
        found.one_of(&toleration.get("operator"), &["Equal", "Exists", "Gt", "Lt"]);
        found.one_of(&toleration.get("effect"), &["NoSchedule", "PreferNoSchedule", "NoExecute"]);
        if toleration.get("operator").text() == "Exists" && !toleration.get("value").text().is_empty() {
            found.add(&toleration.get("value"), "the operator Exists takes no value: remove it, or use Equal");
        }
    }
    found.0
}

/// Checks a pod's `restartPolicy`. It matters only where the operator does not set one in its place.
pub fn restart_policy_problems(spec: &Field<'_>) -> Vec<Problem> {
    let mut found = Found::default();
    found.one_of(&spec.get("restartPolicy"), &["Always", "OnFailure", "Never"]);
    found.0
}

#[derive(Default)]
struct Found(Vec<Problem>);

impl Found {
    fn add(&mut self, field: &Field<'_>, message: impl Into<String>) {
        self.0.push(Problem::shape(&field.path, message));
    }

    fn one_of(&mut self, field: &Field<'_>, choices: &[&str]) {
        if !field.text().is_empty() && !choices.contains(&field.text()) {
            self.add(field, format!("{} is not valid: use one of {}", field.value, choices.join(", ")));
        }
    }

    fn distinct(&mut self, items: &[Field<'_>], key: &str) {
        let mut seen = HashSet::new();
        for field in items.iter().map(|item| item.get(key)) {
            if !field.text().is_empty() && !seen.insert(field.text()) {
                self.add(&field, format!("an earlier item has the {key} {}: make them differ", field.value));
            }
        }
    }

    fn mounts(&mut self, container: &Field<'_>, has_volume: impl Fn(&str) -> bool) {
        let mounts = container.items("volumeMounts");
        self.distinct(&mounts, "mountPath");
        for mount in mounts {
            let (name, sub_path) = (mount.get("name"), mount.get("subPath"));
            if !has_volume(name.text()) {
                self.add(&name, format!("the pod has no volume named {}: add it to volumes", name.value));
            }
            if sub_path.text().starts_with('/') || sub_path.text().split('/').any(|step| step == "..") {
                self.add(&sub_path, "use a path within the volume, without a leading / or any ..");
            }
        }
    }

    fn resources(&mut self, resources: &Field<'_>) {
        let (requests, limits) = (resources.get("requests"), resources.get("limits"));
        let amount = |field: &Field<'_>| Quantity::from_json(field.value).ok();
        for list in [&requests, &limits] {
            for name in list.keys() {
                let field = list.get(name);
                if !name.contains('/') && !is_shared(name) && !name.starts_with("hugepages-") {
                    self.add(&field, "unknown resource: use cpu, memory, or a full name such as nvidia.com/gpu");
                } else if !is_shared(name) && amount(&field).is_some_and(|amount| !amount.is_whole()) {
                    self.add(&field, "this resource cannot be divided: use a whole number");
                }
            }
        }
        for name in requests.keys() {
            let (request, limit) = (requests.get(name), limits.get(name));
            if !is_shared(name) && amount(&request) != amount(&limit) {
                self.add(&request, format!("this resource cannot be overcommitted: set limits.{name} to the same"));
            } else if amount(&limit).is_some() && amount(&request) > amount(&limit) {
                self.add(&request, format!("is above the limit of {}: lower it, or raise the limit", limit.value));
            }
        }
    }

    fn ports(&mut self, container: &Field<'_>) {
        let ports = container.items("ports");
        self.distinct(&ports, "name");
        for port in ports {
            let (name, number) = (port.get("name"), port.get("containerPort"));
            if !name.text().is_empty() && !is_port_name(name.text()) {
                let form = "lower-case letters, digits and single '-', with at least one letter";
                self.add(&name, format!("{} is not valid: use at most {MAX_PORT_NAME_LENGTH} {form}", name.value));
            }
            if number.value.as_i64().is_some_and(|number| !(1..=65535).contains(&number)) {
                self.add(&number, format!("{} is not a port: use 1 to 65535", number.value));
            }
            self.one_of(&port.get("protocol"), &["TCP", "UDP", "SCTP"]);
        }
    }

    fn container_settings(&mut self, container: &Field<'_>) {
        self.one_of(&container.get("imagePullPolicy"), &["Always", "IfNotPresent", "Never"]);
        for variable in container.items("env") {
            if !variable.get("value").text().is_empty() && variable.value["valueFrom"].is_object() {
                self.add(&variable, "has both value and valueFrom: remove one");
            }
        }
        for probe in ["livenessProbe", "readinessProbe", "startupProbe"].map(|name| container.get(name)) {
            if probe.value.is_object() && probe.keys().filter(|key| PROBE_HANDLERS.contains(key)).count() != 1 {
                self.add(&probe, format!("give exactly one of {}", PROBE_HANDLERS.join(", ")));
            }
        }
    }
}

/// Whether pods may share a resource, so that a request may be a fraction, or below its limit.
fn is_shared(resource: &str) -> bool {
    matches!(resource, "cpu" | "memory" | "ephemeral-storage") || resource.contains("kubernetes.io/")
}

fn is_port_name(name: &str) -> bool {
    name.len() <= MAX_PORT_NAME_LENGTH
        && names::dns_label("", name).is_none()
        && name.contains(char::is_alphabetic)
        && !name.contains("--")
}
