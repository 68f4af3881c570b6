//! The sandbox of several nodes itself.

use anyhow::ensure;
use serde_json::{Value, json};
use trainyard_e2e::images::FRAMEWORKS;
use trainyard_e2e::sandbox::{GPU, GPUS_PER_NODE};
use trainyard_e2e::{Json, eventually};

use crate::fleet::{Fleet, spread};

/// A web server that takes all the GPUs of a node, and answers with that node's name.
fn server(name: &str) -> Value {
    let script = "echo $NODE_NAME | tee node; exec python -m http.server";
    let container = json!({"name": "main", "image": FRAMEWORKS.name(), "command": ["sh", "-ec", script]});
    let mut pod = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "labels": {"server": name}},
        "spec": {"hostname": name, "subdomain": "all", "containers": [container], "terminationGracePeriodSeconds": 1},
    });
    spread(&mut pod, GPUS_PER_NODE);
    pod
}

fn service(name: &str, spec: &Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec})
}

/// Waits until the pod `client` gets the name of the node of `server` from `address`.
#[track_caller]
fn wait_answer(fleet: &Fleet, client: &str, address: &str, server: &str) {
    let node = fleet.node_of(server);
    let fetch = format!("import urllib.request as web; print(web.urlopen('http://{address}/node', timeout=2).read())");
    eventually(&format!("{client} to reach {address}"), || {
        let answer = fleet.try_kubectl(&["exec", client, "--", "python", "-c", &fetch])?;
        ensure!(answer.contains(node.name()), "{answer}");
        Ok(())
    });
}

#[test]
fn pods_are_placed_by_gpus_and_reach_each_other_across_nodes_also_after_a_power_cycle() {
    let Some(fleet) = Fleet::start(&[FRAMEWORKS]) else { return };
    fleet.create(&service("all", &json!({"clusterIP": "None", "selector": {"spread": "true"}})));
    fleet.create(&service("front", &json!({"selector": {"server": "c"}, "ports": [{"port": 80, "targetPort": 8000}]})));
    for name in ["a", "b", "c"] {
        fleet.create(&server(name));
    }
    for name in ["a", "b", "c"] {
        fleet.wait_log(name, fleet.node_of(name).name());
    }
    fleet.create(&server("d")).wait_event(&format!("3 Insufficient {GPU}"));
    wait_answer(&fleet, "a", "b.all:8000", "b");
    wait_answer(&fleet, "b", "front", "c");

    // The pod that waits can run only where this one did, and only if that node still has its GPUs.
    let node = fleet.node_of("a");
    node.power_off();
    node.power_on();
    assert_eq!(node.get().at("/status/allocatable")[GPU], GPUS_PER_NODE.to_string());
    fleet.pod("a").delete();
    fleet.wait_log("d", node.name());
    wait_answer(&fleet, "d", "front", "c");
    wait_answer(&fleet, "b", "d.all:8000", "d");
}
