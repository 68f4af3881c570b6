//! The sandbox and the harness themselves.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use trainyard_e2e::sandbox::{Api, Image, OPERATOR_NAMESPACE, Run, Sandbox, Tier};
use trainyard_e2e::{Cluster, Exit, Job, Json, OrFail, eventually, images, node_tier_runs};

static CLUSTER: LazyLock<Cluster> = LazyLock::new(Cluster::bare);

fn pod(name: &str) -> Value {
    let containers = json!([{"name": "main", "image": "any"}, {"name": "proxy", "image": "any"}]);
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": {"containers": containers}})
}

#[test]
fn a_played_pod_goes_through_the_phases_of_a_real_one() {
    let ns = CLUSTER.namespace();
    ns.apply(pod("p"));
    let kubelet = ns.kubelet("p");
    assert_eq!(kubelet.unschedulable("no GPU").get().condition("PodScheduled")["message"], "no GPU");
    assert_eq!(kubelet.waiting("ImagePullBackOff", "no image").get()["status"]["phase"], "Pending");
    assert_eq!(kubelet.run().get().condition("Ready")["status"], "True");

    let looping = kubelet.restarted(3, 1).waiting("CrashLoopBackOff", "again").get();
    assert_eq!(looping["status"]["phase"], "Running");
    assert_eq!(looping.at("/status/containerStatuses/0/restartCount"), 3);

    assert_eq!(kubelet.run().exit_container("main", Exit::out_of_memory()).get()["status"]["phase"], "Running");
    let ended = kubelet.succeed().get();
    assert_eq!(ended["status"]["phase"], "Failed");
    assert_eq!(ended.at("/status/containerStatuses/0/state/terminated/reason"), "OOMKilled");
}

#[test]
fn a_deleted_pod_goes_by_itself_unless_it_is_slow_to_stop() {
    let ns = CLUSTER.namespace();
    let [slow, prompt] = ["slow", "prompt"].map(|name| ns.kubelet(ns.create(&pod(name)).name()));
    slow.run().slow_to_stop().evict();
    prompt.run().delete();

    ns.wait_names("pods", &["slow"]);
    assert_eq!(slow.get().condition("DisruptionTarget")["reason"], "EvictionByEvictionAPI");
    slow.finish_shutdown(0).wait_gone();
}

#[test]
fn deleting_an_owner_collects_what_it_owns() {
    let ns = CLUSTER.namespace();
    let owner = ns.apply("apiVersion: v1\nkind: ConfigMap\nmetadata: {name: owner}");
    let reference = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": owner.get().uid()});
    ns.create(&pod("p")).patch(json!({"metadata": {"ownerReferences": [reference]}}));
    owner.delete();
    ns.wait_count("po", 0);
}

#[test]
fn a_misspelt_field_is_refused_in_the_servers_words() {
    let mut misspelt = pod("p");
    misspelt["spec"]["containers"][0]["comand"] = json!(["true"]);
    assert!(CLUSTER.namespace().refusal(misspelt).contains(r#"unknown field "spec.containers[0].comand""#));
}

#[test]
fn requests_of_the_operators_accounts_are_logged_and_the_administrators_are_not() {
    let ns = CLUSTER.namespace();
    let administrators = ns.create(&pod("p"));
    CLUSTER.namespace_named(OPERATOR_NAMESPACE);
    let api = Api::connect(&CLUSTER.kubeconfig_of(OPERATOR_NAMESPACE, "default").unwrap()).unwrap();
    api.patch(&format!("{}/status", administrators.path()), &json!({})).unwrap_err();

    eventually("the refused patch alone", || {
        let writes = ns.writes();
        let seen: Vec<_> = writes.iter().map(|w| (&*w.verb, &*w.resource, &*w.subresource, &*w.name, w.code)).collect();
        ensure!(seen == [("patch", "pods", "status", "p", 403)], "{seen:?}");
        Ok(())
    });
}

#[test]
fn a_restarted_api_server_keeps_its_address_and_objects() {
    let cluster = Cluster::bare();
    let object = cluster.namespace().create(&pod("p"));
    let before = object.get();
    cluster.stop_api_server();
    cluster.api().get("/readyz").unwrap_err();
    cluster.restart_api_server().unwrap();
    assert_eq!(object.get(), before);
}

fn master_only() -> Value {
    Job::new("PyTorchJob", &[("Master", 1)]).manifest
}

#[test]
fn after_settling_the_operator_has_acted_on_what_came_before() {
    let ns = trainyard_e2e::namespace();
    let job = ns.apply(master_only());
    ns.settle();
    assert_eq!(ns.names("pods"), ["j-master-0"]);
    ns.kubelet("j-master-0").run().succeed();
    ns.settle();
    assert_eq!(job.get().condition("Succeeded")["status"], "True");
    job.wait_event("Created pod: j-master-0");
}

#[test]
fn a_private_operator_can_be_frozen_killed_and_restarted() {
    let cluster = Cluster::start();
    let (mut operator, ns) = (cluster.operator(&[]), cluster.namespace());
    operator.freeze();
    eventually("the operator to be stopped", || {
        let status = fs::read_to_string(format!("/proc/{}/status", operator.pid()))?;
        ensure!(status.contains("T (stopped)"), "{status}");
        Ok(())
    });
    let job = ns.apply(master_only());
    assert_eq!(ns.writes(), []);
    operator.thaw();
    ns.pod("j-master-0").wait_exists();

    let first = operator.pid();
    operator.kill();
    operator.probe("/healthz").unwrap_err();
    operator.restart();
    assert_ne!(operator.pid(), first);
    ns.kubelet("j-master-0").succeed();
    job.wait_condition("Succeeded");
    assert!(operator.terminate().success());
    operator.probe("/healthz").unwrap_err();
}

/// A pod that runs `script` once.
fn script(name: &str, image: &Image, script: &str) -> Value {
    let mut pod = pod(name);
    let container = json!({"name": "main", "image": image.name(), "command": ["bash", "-ec", script]});
    pod["spec"] = json!({"restartPolicy": "Never", "containers": [container]});
    pod
}

#[test]
fn real_pods_reach_each_other_and_the_api_server_and_nothing_else() {
    let Some(cluster) = Cluster::with_node(&[images::XGBOOST, images::KUBECTL_DELIVERY]) else { return };
    let ns = cluster.namespace();
    let mut server = script("server", &images::XGBOOST, "echo hello > greeting; exec python -m http.server");
    server["metadata"]["labels"] = json!({"app": "server"});
    ns.create(&server);
    ns.kubectl(&["expose", "pod", "server", "--port=80", "--target-port=8000"]);
    let fetch = "import urllib.request as web; print(web.urlopen('http://server/greeting', timeout=5).read().decode())";
    let client = script("client", &images::XGBOOST, &format!(r#"until python -c "{fetch}"; do sleep 1; done"#));
    ns.create(&client).wait_for("/status/phase", "Succeeded");
    assert!(ns.logs("client").contains("hello"));

    let mut kubectl = script("kubectl", &images::KUBECTL_DELIVERY, "kubectl auth whoami");
    kubectl["spec"]["containers"][0]["imagePullPolicy"] = json!("IfNotPresent");
    ns.create(&kubectl).wait_for("/status/phase", "Succeeded");
    assert!(ns.logs("kubectl").contains(&format!("system:serviceaccount:{}:default", ns.name())));

    let mut on_node = script("on-node", &Image::BASE, "cat /proc/net/route");
    on_node["spec"]["hostNetwork"] = json!(true);
    ns.create(&on_node).wait_for("/status/phase", "Succeeded");
    let routes = ns.logs("on-node");
    let destinations: Vec<_> = routes.lines().skip(1).filter_map(|route| route.split('\t').nth(1)).collect();
    // In the kernel's notation, these are 10.96.0.0, 10.244.0.0 twice, and 10.244.1.0.
    assert_eq!(destinations, ["0000600A", "0000F40A", "0000F40A", "0001F40A"], "only the cluster's ranges have routes");

    let refusal = ns.try_kubectl(&["exec", "server", "--", "touch", "/opt/env/spoilt"]).unwrap_err();
    assert!(refusal.to_string().contains("Read-only file system"), "{refusal}");

    let mut greedy = script("greedy", &images::XGBOOST, "exec python -c 'b\"x\" * 2**30'");
    greedy["spec"]["containers"][0]["resources"] = json!({"limits": {"memory": "64Mi"}});
    ns.create(&greedy).wait_for("/status/containerStatuses/0/state/terminated/exitCode", 137);
}

/// The files, processes, cgroups and mounts of the sandbox whose directory is `dir`.
fn traces(dir: &Path) -> Result<Vec<String>> {
    let name = dir.file_name().and_then(|name| name.to_str()).context("no name")?;
    let list = |dir| fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path());
    let mentions = |text: &[u8]| String::from_utf8_lossy(text).contains(name);
    let belongs = |process: &Path| {
        fs::read_link(process.join("cwd")).is_ok_and(|cwd| mentions(cwd.as_os_str().as_encoded_bytes()))
            || ["cmdline", "cgroup", "mountinfo"]
                .iter()
                .any(|file| fs::read(process.join(file)).is_ok_and(|t| mentions(&t)))
    };
    let processes = list("/proc").filter(|process| belongs(process));
    let cgroups = list("/sys/fs/cgroup").chain(["/sys/fs/cgroup".into()]).map(|hierarchy| hierarchy.join(name));
    let all = processes.chain(cgroups).chain([dir.to_owned()]);
    Ok(all.filter(|path| path.exists()).map(|path| path.display().to_string()).collect())
}

/// Starts `cargo sandbox` with a pod on each node, sends `signal` to its process group as a terminal would, and waits
/// for its traces to go.
fn leaves_nothing_after(signal: &str, flags: &[&str], node_count: usize) -> Result<()> {
    // Tests that run in a shell's background ignore SIGINT, and would pass that on.
    let mut command = Command::new("env");
    command.args(["--default-signal=INT", env!("CARGO_BIN_EXE_sandbox")]);
    // In a group of its own, it would outlive this test if it did not watch the pipe.
    command.args(flags).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut sandbox = command.arg("--until-eof").process_group(0).spawn()?;
    let mut lines = BufReader::new(sandbox.stdout.take().context("no output")?).lines();
    let mut quoted = || anyhow::Ok(lines.next().context("no line")??.split('\'').nth(1).context("no path")?.to_owned());
    let (kubeconfig, kubectl) = (quoted()?, quoted()?);
    let dir = Path::new(&kubeconfig).parent().context("no directory")?;
    let kubectl =
        |args: &[&str]| Command::new(&kubectl).env("KUBECONFIG", &kubeconfig).env("KUBECACHEDIR", dir).args(args).run();
    let nodes = kubectl(&["get", "nodes", "--output=jsonpath={.items[*].metadata.name}"])?;
    let nodes: Vec<_> = nodes.split_whitespace().collect();
    ensure!(nodes.len() == node_count, "{nodes:?}");
    for node in &nodes {
        let placed = json!({"spec": {"nodeName": node}}).to_string();
        kubectl(&["run", node, "--image", Image::BASE.name(), "--overrides", &placed])?;
    }
    for node in &nodes {
        kubectl(&["wait", "pod", node, "--for=condition=Ready", "--timeout=5m"])?;
    }
    ensure!(traces(dir)?.len() > 3, "a running sandbox shows");

    Command::new("sh").args(["-c", r#"kill -s "$0" -- "-$1""#, signal, &sandbox.id().to_string()]).run()?;
    eventually("the sandbox to be gone", || {
        let left = traces(dir)?;
        ensure!(left.is_empty(), "{left:?}");
        Ok(())
    });
    Ok(sandbox.wait().map(drop)?)
}

#[test]
fn ctrl_c_leaves_nothing_of_a_control_plane() {
    leaves_nothing_after("INT", &[], 0).or_fail();
}

#[test]
fn sigkill_leaves_nothing_of_a_node_and_its_pods() {
    if node_tier_runs() {
        leaves_nothing_after("KILL", &["--node"], 1).or_fail();
    }
}

#[test]
fn sigkill_leaves_nothing_of_several_nodes_and_their_pods() {
    if node_tier_runs() {
        leaves_nothing_after("KILL", &["--nodes", "2"], 2).or_fail();
    }
}

#[test]
fn a_dropped_sandbox_is_gone_at_once() {
    let dir = Sandbox::start(Tier::ControlPlane).unwrap().dir().to_owned();
    assert_eq!(traces(&dir).unwrap(), [""; 0]);
}

#[test]
fn a_missing_prerequisite_gets_one_line_on_how_to_get_it() {
    let empty = tempfile::tempdir().unwrap();
    for (args, advice) in [(None, "install micromamba, mamba or conda"), (Some("--node"), "a node needs")] {
        let mut command = Command::new(env!("CARGO_BIN_EXE_sandbox"));
        command.args(args).env_clear().env("PATH", empty.path()).env("XDG_CACHE_HOME", empty.path());
        let output = command.output().unwrap();
        let complaint = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success());
        assert!(complaint.lines().last().is_some_and(|line| line.contains(advice)), "{complaint}");
    }
}
