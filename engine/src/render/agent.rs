//! Putting the agent into a pod.

use serde_json::{Map, Value, json};
use trainyard_api::common::PodTemplate;
use trainyard_api::common::keys::AGENT_CONTAINER;

use crate::blueprint::{Addition, Containers, Wiring};

/// Where the agent is in the operator's image, and the folder that it is copied to.
const IN_ITS_IMAGE: &str = "/trainyard-agent";
const FOLDER: &str = "/.trainyard";
const DEFAULT_GRACE: u64 = 30;

/// Makes the agent process 1 of the template's only container, with that container's command as its child.
pub fn wire(template: &PodTemplate, image: &str, wiring: &mut Wiring) {
    let Some(main) = template.containers().first() else { return };
    let grace = template.spec_field("terminationGracePeriodSeconds").and_then(Value::as_u64).unwrap_or(DEFAULT_GRACE);
    let file = main["terminationMessagePath"].as_str().filter(|it| !it.is_empty()).unwrap_or("/dev/termination-log");
    let mut command = vec![json!(format!("{FOLDER}/agent")), json!("run")];
    command.extend(["--grace", &grace.to_string(), "--termination-file", file].map(Value::from));
    command.extend(has_its_own_shared_memory(template, main).then(|| json!("--clean-shm")));
    command.push(json!("--"));
    let from_its_kind = wiring.additions.iter().rev().find_map(|(_, addition)| match addition {
        Addition::Field("command", command) => Some(command),
        _ => None,
    });
    command.extend(from_its_kind.unwrap_or(&main["command"]).as_array().into_iter().flatten().cloned());

    let mount = |read_only| json!({ "name": AGENT_CONTAINER, "mountPath": FOLDER, "readOnly": read_only });
    wiring.add(&Containers::First, Addition::Field("command", command.into()));
    wiring.add(&Containers::First, Addition::Mount(mount(true)));
    wiring.volumes.push(json!({ "name": AGENT_CONTAINER, "emptyDir": {} }));
    wiring.init_containers.push(json!({
        "name": AGENT_CONTAINER,
        "image": image,
        "command": [IN_ITS_IMAGE, "install", FOLDER],
        "volumeMounts": [mount(false)],
        // Whatever policy admits the main container then admits this one too.
        "securityContext": main["securityContext"].as_object().cloned().unwrap_or_default(),
        "resources": without_devices(&main["resources"]),
    }));
}

/// An init container that asks for what the main one does changes neither the pod's quality of service nor its share of a quota.
pub fn without_devices(resources: &Value) -> Value {
    let ordinary = |list: &str| {
        let amounts =
            ["cpu", "memory", "ephemeral-storage"].map(|name| (name.to_owned(), resources[list][name].clone()));
        amounts.into_iter().filter(|(_, amount)| !amount.is_null()).collect::<Map<_, _>>()
    };
    json!({ "requests": ordinary("requests"), "limits": ordinary("limits") })
}

/// Whether no one else has files in the container's `/dev/shm`: neither the host, nor a sidecar, nor another pod.
fn has_its_own_shared_memory(template: &PodTemplate, main: &Value) -> bool {
    let items = |list: Option<&'_ Value>| list.and_then(Value::as_array).cloned().unwrap_or_default();
    let is_shared_memory = |mount: &&Value| {
        matches!(mount["mountPath"].as_str().map(|path| path.trim_end_matches('/')), Some("/dev" | "/dev/shm"))
    };
    let (mounts, volumes) = (items(main.get("volumeMounts")), items(template.spec_field("volumes")));
    let is_the_pod_s =
        |mount: &Value| volumes.iter().any(|it| it["name"] == mount["name"] && it["emptyDir"].is_object());
    template.spec_field("hostIPC") != Some(&Value::Bool(true))
        && template.init_containers().iter().all(|container| container["restartPolicy"] != "Always")
        && mounts.iter().filter(is_shared_memory).all(is_the_pod_s)
}
