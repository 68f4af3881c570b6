use clap::Parser;
use serde_json::{Value, json};
use trainyard_engine::kinds::KINDS;

use super::*;
use crate::cli::snapshot::Snapshot;

#[derive(Parser)]
struct Cli {
    #[command(flatten)]
    request: Request,
}

fn manifests(arguments: &str) -> Result<Manifests> {
    Cli::try_parse_from(["run"].into_iter().chain(arguments.split(' ')))?.request.manifests()
}

fn jobs(arguments: &str) -> Vec<Value> {
    manifests(arguments).unwrap().documents.into_iter().map(|document| document.object).collect()
}

#[test]
fn every_flag_reaches_the_manifest() {
    let job = jobs(
        "--image i --name j --nodes 3 --gpus 8 --cpu 4 --memory 16Gi --env A=b=c --volume data:/in --volume data:/out/ \
         --queue q --label team=x --retries 2 --disruption-limit 5 --fatal-exit-codes 3,4 --start-timeout 90s \
         --restart-in-place --hang-timeout 10m --progress-pattern (?<step>.+) -- torchrun -n train.py",
    );
    insta::assert_snapshot!(serde_saphyr::to_string(&job[0]).unwrap());
}

#[test]
fn every_kind_that_a_command_can_make_is_valid_and_has_as_many_nodes_as_were_asked_for() {
    let mut shapes = Vec::new();
    for kind in KINDS.iter().filter(|kind| kind.behaviour.starter.is_some()) {
        for nodes in [1, 3] {
            let manifests =
                manifests(&format!("--kind {} --nodes {nodes} --gpus 2 --image i -- x", kind.handle())).unwrap();
            let checked = files::check(kind, &manifests.documents[0], "default", None).unwrap();
            assert!(checked.faulty_templates.is_empty());
            let roles = checked.blueprint.roles;
            let with_gpus = roles.iter().filter(|role| role.template.containers()[0]["resources"].is_object());
            assert_eq!(with_gpus.map(|role| role.replicas).sum::<u32>(), nodes);
            if nodes == 3 {
                shapes.push(
                    roles.iter().map(|role| format!("{}{}", role.name, role.replicas)).collect::<Vec<_>>().concat(),
                );
            }
        }
    }
    assert_eq!(shapes, ["Worker3", "Master1Worker2", "Master1Worker2", "Worker3Launcher1", "Worker3", "Worker3"]);
}

#[test]
fn a_node_without_gpus_has_one_process_and_not_one_for_each_core() {
    assert_eq!(jobs("--image i -- x")[0]["spec"]["nprocPerNode"], "1");
    assert_eq!(jobs("--image i --gpus 8 -- x")[0]["spec"]["nprocPerNode"], Value::Null);
    assert_eq!(jobs("--image i --gpus 8 --kind mpi -- x")[0]["spec"]["slotsPerWorker"], 8);
}

#[test]
fn a_job_is_named_after_any_folder() {
    let request = Cli::parse_from(["run", "--image", "i", "--", "x"]).request;
    let long = "a".repeat(29) + " b";
    for (folder, prefix) in [
        ("My_Project v2", "my-project-v2-"),
        ("2026-bert", "bert-"),
        ("学習", "job-"),
        (&long, &long.replace(" b", "-")),
    ] {
        assert_eq!(compose::job(&request.job, &request.command, folder).unwrap()["metadata"]["generateName"], prefix);
    }
}

#[test]
fn a_sweep_has_a_job_for_each_combination() {
    let jobs = jobs("--image i --name s --sweep LR=0.1,$(X) --sweep B=1,2,3,4,5,6 -- x");
    assert_eq!((jobs.len(), &jobs[0]["metadata"]["name"]), (12, &json!("s-00")));
    assert_eq!(jobs[7]["metadata"]["labels"], json!({ SWEEP_LABEL: "s" }));
    let container = &jobs[7]["spec"]["pytorchReplicaSpecs"]["Master"]["template"]["spec"]["containers"][0];
    assert_eq!(container["env"], json!([{"name": "LR", "value": "$$(X)"}, {"name": "B", "value": "2"}]));
}

#[test]
fn a_mistake_is_refused_with_its_flag_and_the_fix() {
    let eleven = "=1,2,3,4,5,6,7,8,9,10,11";
    let huge = (0..30).map(|name| format!("--sweep V{name}{eleven}")).collect::<Vec<_>>().join(" ");
    for (flags, message) in [
        (&*format!("--sweep A{eleven} --sweep B{eleven}"), "121 jobs: if you mean that, add --max-jobs 121"),
        (&huge, "--sweep: a sweep has at most 65535 jobs"),
        ("--sweep A=1,", "a value is empty"),
        ("--sweep A=1 --env A=2", "--sweep A: this variable is given twice"),
        ("--sweep WORLD_SIZE=2,4", "--sweep WORLD_SIZE: every PyTorchJob sets this variable itself"),
        ("--sweep WORLD_SIZE=4,1", "--sweep WORLD_SIZE: every PyTorchJob sets this variable itself"),
        ("--env A", "put = between"),
        ("--memory 16", "with its unit"),
        ("--memory 16GB", "with its unit"),
        ("--cpu 0", "a number of cores"),
        ("--nodes 0", "1..=10000"),
        ("--volume ./data:/data", "not a local folder"),
        ("--volume data:data", "an absolute path"),
        ("--volume a:/x --volume b:/x/", "/x already has a volume"),
        ("--kind daskjob", "any other kind needs a manifest"),
        ("--name My_Job", "--name"),
        ("--label a=b/c", "metadata.labels"),
        ("--progress-pattern x", "step"),
        ("--code absent", "--code: cannot read absent"),
        ("-f job.yaml", "cannot be used with"),
    ] {
        let error = format!("{:#}", manifests(&format!("--image i {flags} -- x")).unwrap_err());
        assert!(error.contains(message), "{flags}: {error}");
    }
    assert!(manifests("-f job.yaml --gpus 2").unwrap_err().to_string().contains("cannot be used with"));
}

#[test]
fn code_goes_into_the_main_container_s_own_working_directory() {
    let folder = tempfile::tempdir().unwrap();
    let snapshot = Snapshot::take(folder.path()).unwrap();
    let with_code = |main: &str| {
        let pod = format!("{{containers: [{{name: proxy, image: p}}, {{name: jax, image: i, {main}}}]}}");
        let spec = format!("{{jaxReplicaSpecs: {{Worker: {{template: {{spec: {pod}}}}}}}}}");
        let job = format!("{{apiVersion: kubeflow.org/v1, kind: JAXJob, metadata: {{name: j}}, spec: {spec}}}");
        let documents = vec![Document::composed(serde_saphyr::from_str(&job).unwrap())];
        let mut manifests = Manifests { documents, warnings: Vec::new() };
        // A manifest that was exported from the cluster has had code added once before.
        add_code(&mut manifests, &snapshot).and_then(|()| add_code(&mut manifests, &snapshot))?;
        anyhow::Ok(manifests.documents[0].object["spec"]["jaxReplicaSpecs"]["Worker"]["template"]["spec"].clone())
    };
    let pod =
        with_code("workingDir: /app/, securityContext: {runAsUser: 7}, resources: {limits: {cpu: 1, a.io/gpu: 1}}")
            .unwrap();
    assert_eq!(pod["containers"][0], json!({"name": "proxy", "image": "p"}));
    assert_eq!(pod["containers"][1]["volumeMounts"], json!([{"name": "trainyard-code", "mountPath": "/app"}]));
    let [unpacker] = &pod["initContainers"].as_array().unwrap()[..] else { panic!("{pod}") };
    assert_eq!((&unpacker["image"], &unpacker["securityContext"]), (&json!("i"), &json!({"runAsUser": 7})));
    assert_eq!(unpacker["resources"]["limits"], json!({"cpu": 1}));

    assert!(with_code("workingDir: /").unwrap_err().to_string().contains("would hide the whole image"));
    let mounted = with_code("volumeMounts: [{name: v, mountPath: /workspace}]").unwrap_err();
    assert!(mounted.to_string().contains("where a volume is mounted"));
}
