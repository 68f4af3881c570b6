//! Installing, upgrading and removing, by the commands in the manual.

use std::process::Command;
use std::{env, fs};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use trainyard_e2e::sandbox::{OPERATOR_NAMESPACE, Run, programs};
use trainyard_e2e::{Cluster, Json, Namespace, Operator, OrFail, eventually, repository};

use super::{ELECT, documented, helm, manifests, pytorch, run_a_job, shell, versions};

const IMAGE: &str = "example.com/trainyard";

/// The commands in the manual's `sh` block that has `part` in it and comes first after `heading`.
fn documented_block(heading: &str, part: &str) -> String {
    let page = fs::read_to_string(repository().join("docs/install.md")).unwrap();
    let (_, section) = page.split_once(&format!("\n## {heading}\n")).unwrap();
    let mut blocks = section.split("```sh\n").skip(1).filter_map(|rest| rest.split("```").next());
    let block = blocks.find(|block| block.contains(part)).unwrap();
    // This tier runs no pods, so a rollout would never end.
    block.lines().filter(|line| !line.contains("rollout status")).collect::<Vec<_>>().join("\n")
}

/// Runs commands that write files, in a stand-in for the checkout, with `image` as `$IMAGE`.
fn run_beside_manifests(cluster: &Cluster, image: &str, commands: &str) -> Result<String> {
    let checkout = cluster.dir().join("checkout");
    if !checkout.exists() {
        fs::create_dir(&checkout)?;
        std::os::unix::fs::symlink(manifests(""), checkout.join("manifests"))?;
    }
    let tools = [programs::kubernetes("kubectl")?, helm()];
    let folders = tools.iter().filter_map(|tool| tool.parent()).chain(["/usr/bin".as_ref(), "/bin".as_ref()]);
    let mut shell = cluster.command("/bin/sh");
    shell.env("PATH", env::join_paths(folders)?).env("IMAGE", image);
    shell.current_dir(checkout).args(["-ec", commands]).run()
}

/// The manifests' bare name `trainyard` would be pulled from Docker Hub, where it is not ours. A Deployment's
/// generation shows that it has had no other image, not even for a moment.
#[track_caller]
fn assert_only_own_image_was_deployed(cluster: &Cluster) {
    let deployment = cluster.namespace_named(OPERATOR_NAMESPACE).object("deployments", "trainyard").get();
    let image = format!("{IMAGE}:{}", env!("CARGO_PKG_VERSION"));
    assert_eq!(deployment.text("/spec/template/spec/containers/0/image"), image);
    assert_eq!(deployment["metadata"]["generation"], 1);
}

/// Runs the commands of an install, which must first refuse to run without `$IMAGE`.
#[track_caller]
fn install(cluster: &Cluster, commands: &str) {
    let refusal = run_beside_manifests(cluster, "", commands).unwrap_err();
    assert!(refusal.to_string().contains("IMAGE"), "{refusal}");
    run_beside_manifests(cluster, IMAGE, commands).or_fail();
    assert_only_own_image_was_deployed(cluster);
}

#[track_caller]
fn upgrade(cluster: &Cluster, commands: &str) {
    run_beside_manifests(cluster, IMAGE, commands).or_fail();
    assert_only_own_image_was_deployed(cluster);
}

fn pod_template(cluster: &Cluster) -> Value {
    cluster.namespace_named(OPERATOR_NAMESPACE).object("deployments", "trainyard").get()["spec"]["template"].clone()
}

/// This tier runs no pods, so the Deployment's operator runs beside it.
fn deployed_operator(cluster: &Cluster) -> Operator {
    shell(cluster, "kubectl wait --for=condition=Established --timeout=3m crds --all");
    let container = pod_template(cluster).at("/spec/containers/0").clone();
    let flags = container.items("/args").iter().skip(1).filter_map(Value::as_str).chain([ELECT[1]]);
    let environment: Vec<_> = container.items("/env").iter().map(|it| (it.text("/name"), it.text("/value"))).collect();
    let mut operator = Operator::spawn(cluster, &flags.collect::<Vec<_>>(), &environment);
    operator.wait_ready();
    operator
}

fn start_two_jobs(ns: &Namespace) {
    let jobs = ["one", "two"].map(|name| pytorch(name, 1).create(ns));
    ns.run_pods(4);
    for job in jobs {
        job.wait_condition("Running");
    }
}

fn assert_uninstall_keeps_jobs_that_still_delete(ns: &Namespace, uninstall: &str) {
    let (cluster, pods) = (ns.cluster(), versions(ns, "pods"));
    shell(cluster, uninstall);
    let types = "deployments,services,pdb,serviceaccounts,roles,rolebindings,clusterroles,clusterrolebindings";
    let left = shell(cluster, &format!("kubectl get {types} --all-namespaces --output=name"));
    assert!(!left.contains("trainyard"), "{left}");
    assert_eq!(ns.names("pytorchjobs"), ["one", "two"]);
    assert_eq!(versions(ns, "pods"), pods);

    cluster.restart_controllers().or_fail();
    ns.object("pytorchjobs", "one").delete();
    ns.wait_names("pods", &["two-master-0", "two-worker-0"]);
    let namespace = ns.object("namespaces", ns.name());
    namespace.delete();
    namespace.wait_gone();
}

/// Whether `user` may do something, such as `create pods`, in this namespace.
#[track_caller]
fn may(ns: &Namespace, user: &str, action: &str) -> bool {
    let mut kubectl = ns.cluster().kubectl();
    kubectl.args(["auth", "can-i", "--namespace", ns.name(), "--as", user]).args(action.split(' '));
    let output = kubectl.output().unwrap();
    // It also exits 1 when it cannot ask, and says no to a type that does not exist.
    let understood = !String::from_utf8_lossy(&output.stderr).contains("doesn't have a resource type");
    assert!(understood && (output.status.success() || output.stdout.starts_with(b"no")), "{action}: {output:?}");
    output.status.success()
}

#[test]
fn helm_upgrade_updates_the_crds_and_touches_no_pod_and_helm_uninstall_keeps_the_jobs() {
    let cluster = Cluster::bare();
    let old = cluster.dir().join("old-chart");
    Command::new("cp").arg("-RL").arg(manifests("chart")).arg(&old).run().or_fail();
    let file = old.join("definitions/kubeflow.org/pytorchjobs.yaml");
    fs::write(&file, fs::read_to_string(&file).unwrap().replace("name: State", "name: Old")).unwrap();
    install(&cluster, &documented("install.md", "helm install").replace("manifests/chart", old.to_str().unwrap()));
    let mut operator = deployed_operator(&cluster);
    let ns = cluster.namespace();
    start_two_jobs(&ns);
    let crd = ns.object("crds", "pytorchjobs.kubeflow.org");
    crd.wait_for("/spec/versions/0/additionalPrinterColumns/0/name", "Old");
    let pods = versions(&ns, "pods");

    upgrade(&cluster, &documented("install.md", "helm upgrade"));
    crd.wait_for("/spec/versions/0/additionalPrinterColumns/0/name", "State");
    let mut successor = deployed_operator(&cluster);
    assert!(operator.terminate().success());
    ns.settle();
    assert_eq!(versions(&ns, "pods"), pods);

    assert!(successor.terminate().success());
    assert_uninstall_keeps_jobs_that_still_delete(&ns, &documented("install.md", "helm uninstall"));
}

#[test]
fn the_default_install_is_restricted_gives_users_their_roles_and_can_be_removed_without_the_jobs() {
    let cluster = Cluster::bare();
    install(&cluster, &documented_block("With kustomize", "kubectl apply"));
    upgrade(&cluster, &documented_block("Upgrade", "kubectl apply"));
    let mut operator = deployed_operator(&cluster);
    let (ns, system) = (cluster.namespace(), cluster.namespace_named(OPERATOR_NAMESPACE));
    assert_eq!(ns.names("crds").len(), 6);

    let mut pod = json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": "operator" } });
    pod["spec"] = pod_template(&cluster)["spec"].clone();
    system.create(&pod).delete();
    pod["spec"]["securityContext"] = json!({});
    assert!(system.refusal(pod).contains("restricted"));

    for action in ["get secrets", "create secrets", "update pytorchjobs", "bind clusterroles", "patch crds"] {
        assert!(!may(&ns, "system:serviceaccount:trainyard-system:trainyard", action), "{action}");
    }
    for role in ["view", "edit"] {
        ns.kubectl(&["create", "rolebinding", role, "--clusterrole", role, "--user", role]);
    }
    eventually("the roles to be aggregated", || {
        ensure!(may(&ns, "view", "list tfjobs") && may(&ns, "edit", "create tfjobs"));
        Ok(())
    });
    assert!(!may(&ns, "view", "create tfjobs") && !may(&ns, "edit", "patch tfjobs --subresource=status"));

    start_two_jobs(&ns);
    assert!(operator.terminate().success());
    assert_uninstall_keeps_jobs_that_still_delete(&ns, &documented("install.md", "kubectl delete --all-namespaces"));
}

#[test]
fn the_single_namespace_install_runs_jobs_there_with_no_rights_over_pods_elsewhere() {
    let cluster = Cluster::bare();
    let (ns, other) = (cluster.namespace_named("training"), cluster.namespace());
    shell(&cluster, "kubectl apply -k manifests/overlays/single-namespace");
    let _operator = deployed_operator(&cluster);
    run_a_job(&ns, "j");
    for action in ["list pods", "create pods", "list pytorchjobs"] {
        assert!(!may(&other, "system:serviceaccount:trainyard-system:trainyard", action), "{action}");
    }
    let forbidden = cluster.requests(None).or_fail().into_iter().filter(|request| request.code == 403);
    assert_eq!(forbidden.collect::<Vec<_>>(), []);
}
