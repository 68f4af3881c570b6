//! The API server and the Rust validator must agree on every job here.

use serde_json::{Value, json};
use trainyard_api::kubeflow::{
    JAXJobSpec, KubeflowSpec, MPIJobSpec, PaddleJobSpec, PyTorchJobSpec, TFJobSpec, XGBoostJobSpec,
};
use trainyard_e2e::{Json, namespace};

use super::{KINDS, job, named};

/// A job, and words that its refusal must have. Without any, it must be accepted.
type Case = (Value, &'static str);

const ACCEPTED: &str = "";

fn validator_accepts(job: &Value) -> bool {
    fn accepts<S: KubeflowSpec>(job: &Value) -> bool {
        S::deserialize(&job["spec"]).is_ok_and(|spec| spec.problems(job.name()).is_empty())
    }
    match job.text("/kind") {
        "TFJob" => accepts::<TFJobSpec>(job),
        "PyTorchJob" => accepts::<PyTorchJobSpec>(job),
        "XGBoostJob" => accepts::<XGBoostJobSpec>(job),
        "MPIJob" => accepts::<MPIJobSpec>(job),
        "JAXJob" => accepts::<JAXJobSpec>(job),
        "PaddleJob" => accepts::<PaddleJobSpec>(job),
        other => panic!("no validator for {other}"),
    }
}

fn assert_both_agree(cases: impl IntoIterator<Item = Case>) {
    let ns = namespace();
    let disagreements = cases.into_iter().filter_map(|(job, words)| {
        let (refusal, valid) = (ns.objection(&job), validator_accepts(&job));
        let as_expected = match &refusal {
            None => words == ACCEPTED && valid,
            Some(refusal) => words != ACCEPTED && refusal.contains(words) && !valid,
        };
        (!as_expected).then(|| format!("{job}\n  expected {words:?}; server: {refusal:?}; validator accepts: {valid}"))
    });
    let disagreements: Vec<_> = disagreements.collect();
    assert!(disagreements.is_empty(), "{}", disagreements.join("\n"));
}

/// A job of each kind with these workers.
fn with_workers(workers: &str) -> [Value; 6] {
    KINDS.map(|(kind, roles)| job(kind, &roles.replace("Worker: 2", &format!("Worker: {workers}")), ""))
}

#[test]
fn every_kind_checks_its_run_policy() {
    let policies = [
        ("{cleanPodPolicy: None, backoffLimit: 0, ttlSecondsAfterFinished: 0, suspend: true}", ACCEPTED),
        ("{managedBy: kueue.x-k8s.io/multikueue, schedulingPolicy: {minResources: {cpu: 0.5}}}", ACCEPTED),
        (
            "{recovery: {restart: Job, fatalExitCodes: [1, 255], startTimeout: 1h 30min, lostNodeTimeout: 1.5h}}",
            ACCEPTED,
        ),
        ("{cleanPodPolicy: Non}", r#"supported values: "All", "Running", "None""#),
        ("{managedBy: me}", "supported values"),
        ("{backoffLimit: -1}", "greater than or equal to 0"),
        ("{backoffLimit: 2147483648}", "less than or equal to"),
        ("{activeDeadlineSeconds: -1}", "greater than or equal to 0"),
        ("{ttlSecondsAfterFinished: -1}", "greater than or equal to 0"),
        ("{schedulingPolicy: {minAvailable: -1}}", "greater than or equal to 0"),
        ("{schedulingPolicy: {scheduleTimeoutSeconds: -1}}", "greater than or equal to 0"),
        ("{recovery: {restart: job}}", r#"supported values: "Replica", "Job""#),
        ("{recovery: {disruptionLimit: -1}}", "greater than or equal to 0"),
        ("{recovery: {fatalExitCodes: [0]}}", "greater than or equal to 1"),
        ("{recovery: {startTimeout: '30'}}", "such as 90s"),
        ("{recovery: {startTimeout: 18446744073709551615s 1000ms}}", "such as 90s"),
        ("{recovery: {lostNodeTimeout: -5m}}", "such as 90s"),
    ];
    assert_both_agree(policies.into_iter().flat_map(|(policy, words)| {
        KINDS.map(|(kind, roles)| (job(kind, roles, &format!("runPolicy: {policy}")), words))
    }));
}

#[test]
fn the_server_takes_every_unit_of_time_that_the_validator_does() {
    let units = "nanos nsec ns usec us µs millis msec ms seconds second secs sec s minutes minute mins min m \
                 hours hour hrs hr h days day d weeks week wks wk w months month M years year yrs yr y";
    let timeout = |unit| job("JAXJob", "Worker: 1", &format!("runPolicy: {{recovery: {{startTimeout: 2{unit}}}}}"));
    assert_both_agree(units.split(' ').map(|unit| (timeout(unit), ACCEPTED)).chain([(timeout("H"), "such as 90s")]));
}

#[test]
fn every_kind_checks_its_replicas_and_templates() {
    let workers = [
        ("{restartPolicy: ''}", ACCEPTED),
        ("{replicas: 9999, restartPolicy: ExitCode}", ACCEPTED),
        (
            "{container: {resources: {limits: {cpu: 0.5, nvidia.com/gpu: 1, memory: 1.5Gi}, requests: {cpu: 1e-1}}}}",
            ACCEPTED,
        ),
        ("-1", "greater than or equal to 0"),
        ("10001", "less than or equal to 10000"),
        ("{restartPolicy: onFailure}", "supported values"),
        ("{replicas: 1, template: null}", "add the template"),
        ("{template: {metadata: {}}}", "spec: Required value"),
        ("{template: {spec: {containers: []}}}", "at least 1 items"),
        ("{container: {image: ''}}", "set the image"),
        ("{container: {image: null}}", "set the image"),
        ("{container: {name: Train}}", "should match"),
        ("{template: {spec: {containers: [{name: a, image: i}, {name: a, image: i}]}}}", "Duplicate value"),
    ];
    assert_both_agree(workers.into_iter().flat_map(|(workers, words)| with_workers(workers).map(|job| (job, words))));
}

#[test]
fn each_kind_checks_its_roles() {
    let many_roles: Vec<_> = (0..17).map(|number| format!("r{number}: 1")).collect();
    let mut cases = vec![
        (job("TFJob", "{ps: 1, WORKER: 2, Board-2: 1}", ""), ACCEPTED),
        (job("TFJob", "{PS: {replicas: 0, template: null}, Worker: 1}", ""), ACCEPTED),
        (job("TFJob", "{}", ""), "add at least one role"),
        (job("TFJob", "{chief: 1, Master: 1}", ""), "keep one"),
        (job("TFJob", "{worker: 1, Worker: 1}", ""), "differ only in case"),
        (job("TFJob", "{my_role: 1}", ""), "letters, digits and '-'"),
        (job("TFJob", "{PS: 1, Worker: 10000}", ""), "at most 10000 replicas"),
        (job("TFJob", &format!("{{{}}}", many_roles.join(", ")), ""), "at most 16"),
        (job("PyTorchJob", "{Master: {}}", ""), ACCEPTED),
        (job("PyTorchJob", "{worker: 1}", ""), "Master or Worker, in that case"),
        (job("PyTorchJob", "{Master: 2}", ""), "exactly one Master"),
        (job("PyTorchJob", "{Master: 1, Worker: 0}", ""), "or remove the role"),
        (job("XGBoostJob", "{Master: 1, Worker: 0}", ""), ACCEPTED),
        (job("XGBoostJob", "{Worker: 1}", ""), "add a Master role"),
        (job("XGBoostJob", "{Master: 0}", ""), "exactly one Master"),
        (job("XGBoostJob", "{Master: 1, PS: 1}", ""), "Master or Worker"),
        (job("MPIJob", "{Launcher: {container: {name: any}}}", ""), ACCEPTED),
        (job("MPIJob", "{Worker: 1}", ""), "add a Launcher role"),
        (job("MPIJob", "{Launcher: 2}", ""), "exactly one Launcher"),
        (job("MPIJob", "{Launcher: 1, worker: 1}", ""), "Worker or Launcher"),
        (job("JAXJob", "{Master: 1, Worker: 1}", ""), "name each role Worker"),
        (job("PaddleJob", "{Master: 2, Worker: 1}", ""), ACCEPTED),
        (job("PaddleJob", "{PS: 1}", ""), "Master or Worker"),
    ];
    let without_main = with_workers("{container: {name: other}}").into_iter().filter(|job| job["kind"] != "MPIJob");
    cases.extend(without_main.map(|job| (job, "name the container that trains")));
    assert_both_agree(cases);
}

#[test]
fn each_kind_checks_its_own_fields() {
    let pytorch = |rest| job("PyTorchJob", "Worker: 2", rest);
    let mpi = |rest| job("MPIJob", "{Launcher: 1, Worker: 1}", rest);
    assert_both_agree([
        (job("TFJob", "Worker: 1", "successPolicy: ''"), ACCEPTED),
        (job("TFJob", "Worker: 1", "successPolicy: All"), "supported values"),
        (pytorch("nprocPerNode: gpu, elasticPolicy: {minReplicas: 2, maxReplicas: 2, rdzvConf: []}"), ACCEPTED),
        (pytorch("nprocPerNode: '0'"), "use 1 or more"),
        (pytorch("nprocPerNode: '-2'"), "use 1 or more"),
        (pytorch("nprocPerNode: '2', elasticPolicy: {nProcPerNode: 2}"), "remove the latter"),
        (pytorch("elasticPolicy: {minReplicas: 3, maxReplicas: 2}"), "minReplicas is above maxReplicas"),
        (pytorch("elasticPolicy: {minReplicas: 0}"), "greater than or equal to 1"),
        (pytorch("elasticPolicy: {maxReplicas: 0}"), "greater than or equal to 1"),
        (pytorch("elasticPolicy: {nProcPerNode: 0}"), "greater than or equal to 1"),
        (pytorch("elasticPolicy: {maxRestarts: -1}"), "greater than or equal to 0"),
        (pytorch("elasticPolicy: {rdzvPort: 65536}"), "less than or equal to 65535"),
        (pytorch("elasticPolicy: {rdzvBackend: c10}"), "supported values"),
        (job("PyTorchJob", "Master: 1", "elasticPolicy: {}"), "add a Worker role"),
        (mpi("mainContainer: mpi, slotsPerWorker: 8, cleanPodPolicy: Running"), ACCEPTED),
        (job("MPIJob", "Launcher: 1", "mainContainer: any"), ACCEPTED),
        (mpi("mainContainer: 'mpi; true'"), "name one of the containers"),
        (mpi("slotsPerWorker: -1"), "greater than or equal to 0"),
        (mpi("cleanPodPolicy: Non"), "supported values"),
        (job("PaddleJob", "Master: 1", "elasticPolicy: {}"), ACCEPTED),
        (job("PaddleJob", "Worker: 1", "elasticPolicy: {minReplicas: -1}"), "greater than or equal to 0"),
    ]);
}

#[test]
fn a_name_that_pods_or_services_could_not_have_is_refused_with_what_would_do() {
    let long = |length: usize, job| named(&"a".repeat(length), job);
    let mut cases = vec![
        (long(57, job("TFJob", "{PS: 11, Worker: 0}", "")), ACCEPTED),
        (long(52, job("TFJob", "{Worker: 1, Evaluator: {}}", "")), "at most 51 characters"),
        (long(54, job("MPIJob", "{Launcher: 1, Worker: {}}", "")), ACCEPTED),
        (long(55, job("MPIJob", "{Launcher: 1}", "")), "at most 54 characters"),
    ];
    cases.extend(with_workers("10").map(|job| (long(54, job), ACCEPTED)));
    cases.extend(with_workers("11").map(|job| (long(54, job), "at most 53 characters")));
    // An MPIJob has no Services, so its name need not be a DNS label.
    let unless_mpi = |job: Value, words| if job["kind"] == "MPIJob" { (job, ACCEPTED) } else { (job, words) };
    cases.extend(with_workers("1").map(|job| unless_mpi(named("a.b", job), "no dots")));
    cases.extend(with_workers("1").map(|job| unless_mpi(named("1st", job), "start it with a letter")));
    assert_both_agree(cases);
}

/// The validator never sees these, since the API server drops an unknown field or refuses the pod.
#[test]
fn a_misspelt_field_or_quantity_is_refused_by_name() {
    let ns = namespace();
    for (workers, words) in [
        ("{replica: 2}", "Worker.replica"),
        ("{container: {comand: [c]}}", "containers[0].comand"),
        ("{container: {env: [{name: N, valu: v}]}}", "env[0].valu"),
        ("{container: {resources: {limit: {cpu: 1}}}}", "resources.limit"),
        ("{container: {resources: {limits: {memory: 1GB}}}}", "limits.memory"),
        ("{container: {resources: {limits: {cpu: -1}}}}", "limits.cpu"),
        ("{template: {spec: {nodeSelectors: {}}}}", "spec.nodeSelectors"),
    ] {
        for job in with_workers(workers) {
            assert!(ns.objection(&job).unwrap_or_default().contains(words), "{job}");
        }
    }
    assert!(ns.refusal(job("TFJob", "Worker: 1", "runPolicy: {backofLimit: 1}")).contains("runPolicy.backofLimit"));
}

#[test]
fn the_manager_and_the_queue_cannot_be_changed() {
    let ns = namespace();
    let policy = "runPolicy: {managedBy: kueue.x-k8s.io/multikueue, schedulingPolicy: {queue: a}}";
    for (kind, roles) in KINDS {
        let job = ns.create(&job(kind, roles, policy));
        for change in [
            json!({ "managedBy": "kubeflow.org/training-operator" }),
            json!({ "managedBy": null }),
            json!({ "schedulingPolicy": { "queue": "b" } }),
        ] {
            let refusal = job.try_patch(json!({ "spec": { "runPolicy": change } })).unwrap_err();
            assert!(format!("{refusal:#}").contains("cannot be changed"), "{refusal:#}");
        }
    }
}

#[test]
fn what_the_server_cannot_check_fails_the_job_before_it_has_pods() {
    let ns = namespace();
    let failed = ns.create(&job("TFJob", "Worker: 9000", "")).wait_condition("Failed");
    assert_eq!(failed.condition("Failed")["reason"], "TFJobFailedValidation");
    assert!(failed.text("/status/message").contains("set enableDynamicWorker"), "{failed}");
    assert_eq!(ns.names("pods"), [""; 0]);
}
