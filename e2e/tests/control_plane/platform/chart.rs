//! The Helm chart and the kustomizations install the same.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use trainyard_e2e::sandbox::{OLDEST_KUBERNETES, OPERATOR_NAMESPACE, Run, programs};
use trainyard_e2e::{Json, OrFail, repository, yaml};

use super::{helm, manifests};

/// Objects by kind and name, without what the two tools must do differently.
fn objects(command: &mut Command) -> BTreeMap<String, Value> {
    let mut objects = BTreeMap::new();
    for document in command.run().or_fail().split("\n---\n") {
        let mut object: Value = serde_saphyr::from_str(document).unwrap();
        match object.text("/kind") {
            "" | "Namespace" => continue,
            "ClusterRole" => object["rules"] = json!(rights(&object)),
            "CustomResourceDefinition" => drop(object["metadata"].as_object_mut().unwrap().remove("annotations")),
            _ => {}
        }
        objects.insert(format!("{} {}", object.text("/kind"), object.name()), object);
    }
    objects
}

fn rights(role: &Value) -> BTreeSet<String> {
    let mut rights = BTreeSet::new();
    for rule in role.items("/rules") {
        for group in rule.items("/apiGroups") {
            for resource in rule.items("/resources") {
                rights.extend(rule.items("/verbs").iter().map(|verb| format!("{verb} {resource} in {group}")));
            }
        }
    }
    rights
}

fn kustomized(directory: &Path) -> BTreeMap<String, Value> {
    objects(Command::new(programs::kubernetes("kubectl").or_fail()).arg("kustomize").arg(directory))
}

fn template(values: &str) -> Command {
    template_for(OLDEST_KUBERNETES, values)
}

fn template_for(kubernetes: &str, values: &str) -> Command {
    let mut helm = Command::new(helm());
    helm.args([
        "template",
        "trainyard",
        "--kube-version",
        kubernetes,
        "--namespace",
        OPERATOR_NAMESPACE,
        "--set",
        values,
    ]);
    helm.arg(manifests("chart"));
    helm
}

#[test]
fn the_chart_installs_what_each_kustomization_does() {
    let own = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink(manifests(""), own.path().join("manifests")).unwrap();
    let components = ["manifests/components/volcano-job", "manifests/components/monitoring"];
    let kustomization = json!({ "resources": ["manifests/overlays/single-namespace"], "components": components });
    fs::write(own.path().join("kustomization.yaml"), kustomization.to_string()).unwrap();
    let mpi = own.path().join("mpi");
    fs::create_dir(&mpi).unwrap();
    let components = ["../manifests/components/mpi-v2beta1", "../manifests/components/mpi-v2beta1-storage"];
    let kustomization = json!({ "resources": ["../manifests/base"], "components": components });
    fs::write(mpi.join("kustomization.yaml"), kustomization.to_string()).unwrap();
    for (directory, values) in [
        (mpi, "mpiV2beta1=true,mpiStorageVersion=v2beta1"),
        (manifests(""), "crds=true"),
        (manifests("overlays/all-in-one"), "dask=true,volcanoJob=true,volcanoCommand=true"),
        (own.path().to_owned(), "watchNamespace=training,volcanoJob=true,monitoring=true"),
    ] {
        let (expected, actual) = (kustomized(&directory), objects(&mut template(values)));
        assert!(expected.keys().eq(actual.keys()), "{values}: {:?} and {:?}", expected.keys(), actual.keys());
        for (name, object) in expected {
            assert!(actual[&name] == object, "{values}: {name}: {:#} is not {object:#}", actual[&name]);
        }
    }
}

#[test]
fn naming_the_operators_image_names_the_agents_too() {
    let own = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink(manifests(""), own.path().join("manifests")).unwrap();
    let images = json!([{ "name": "trainyard", "newName": "example.com/t", "newTag": "7" }]);
    let kustomization = json!({ "resources": ["manifests/overlays/all-in-one"], "images": images });
    fs::write(own.path().join("kustomization.yaml"), kustomization.to_string()).unwrap();
    for installed in [
        kustomized(own.path()),
        objects(&mut template("image.repository=example.com/t,image.tag=7")),
        objects(&mut template("agentImage=example.com/t:7")),
    ] {
        let annotations = installed["Deployment trainyard"].at("/spec/template/metadata/annotations");
        assert_eq!(annotations["trainyard.dev/agent-image"], "example.com/t:7");
    }
}

#[test]
fn the_chart_and_its_image_have_the_codes_version() {
    let chart: Value = serde_saphyr::from_str(&fs::read_to_string(manifests("chart/Chart.yaml")).unwrap()).unwrap();
    assert_eq!([&chart["version"], &chart["appVersion"]], [env!("CARGO_PKG_VERSION"); 2]);
}

#[test]
fn values_reach_the_pod_and_a_misspelt_one_is_refused() {
    let values =
        "image.repository=example.com/t,image.tag=7,extraArgs={--log-format=json},nodeSelector.pool=system,crds=false";
    let objects = objects(&mut template(values));
    let pod = objects["Deployment trainyard"].at("/spec/template/spec");
    assert_eq!(pod.text("/containers/0/image"), "example.com/t:7");
    assert_eq!(pod.items("/containers/0/args").last().unwrap(), "--log-format=json");
    assert_eq!(pod.text("/nodeSelector/pool"), "system");
    assert!(!objects.keys().any(|name| name.starts_with("CustomResourceDefinition")));
    assert!(format!("{:#}", template("watchNamspace=a").run().unwrap_err()).contains("watchNamspace"));
}

#[test]
fn the_chart_and_the_manual_name_the_oldest_kubernetes_that_is_tested() {
    template_for(OLDEST_KUBERNETES, "crds=false").run().or_fail();
    let minor: u32 = OLDEST_KUBERNETES.strip_prefix("1.").unwrap().parse().unwrap();
    let refusal = template_for(&format!("1.{}.9", minor - 1), "crds=false").run().unwrap_err();
    assert!(refusal.to_string().contains("kubeVersion"), "{refusal}");
    for page in ["README.md", "docs/install.md"] {
        assert!(read(page).contains(&format!("Kubernetes {OLDEST_KUBERNETES} or later")), "{page}");
    }
}

fn read(path: &str) -> String {
    fs::read_to_string(repository().join(path)).unwrap()
}

/// The lines of shell that a job of a workflow runs.
fn commands(job: &Value) -> Vec<&str> {
    job.items("/steps").iter().flat_map(|step| step.text("/run").lines()).collect()
}

#[test]
fn the_released_chart_uses_every_image_that_the_release_builds() {
    let release = yaml(&read(".github/workflows/release.yaml"));
    // The release edits the chart's values with expressions such as `.image.repository = strenv(IMAGES) + "/name"`.
    let as_value = |command: &str| {
        let (value, name) = command.split('\'').nth(1)?.strip_prefix('.')?.split_once(" = strenv(IMAGES) + ")?;
        Some(format!("{value}=example.com{}", name.trim_matches('"')))
    };
    let values: Vec<_> = commands(&release["jobs"]["publish"]).into_iter().filter_map(as_value).collect();
    let deployment = objects(&mut template(&values.join(",")))["Deployment trainyard"].to_string();

    let image_name = |command: &str| Some(command.split_once("--tag \"$IMAGES/")?.1.split_once(':')?.0.to_owned());
    let built: Vec<_> = commands(&release["jobs"]["image"]).into_iter().filter_map(image_name).collect();
    assert_eq!(built, ["trainyard", "kubectl-delivery"]);
    for name in built {
        let image = format!("example.com/{name}:{}", env!("CARGO_PKG_VERSION"));
        assert!(deployment.contains(&image), "{image} is not in {deployment}");
    }
}

#[test]
fn the_workflows_and_the_image_build_with_the_workspaces_rust() {
    let rust = env!("CARGO_PKG_RUST_VERSION");
    assert!(read("manifests/Dockerfile").contains(&format!("FROM rust:{rust}-")));
    for (workflow, job) in [("ci", "test"), ("release", "binary")] {
        let text = read(&format!(".github/workflows/{workflow}.yaml"));
        let pin = format!("rustup default {rust}");
        assert_eq!(commands(&yaml(&text)["jobs"][job]).first(), Some(&pin.as_str()), "{workflow}");
        assert!(text.split("rust:").skip(1).all(|tag| tag.starts_with(rust)), "{workflow}");
    }
}
