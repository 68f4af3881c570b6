//! The benchmark, at a size at which only its counts mean anything.

use serde_json::{Value, json};
use trainyard_e2e::bench::{Contender, Figure, Sample, measure};
use trainyard_e2e::{Json, operator};

/// The sample, and what the API server has stored of the pods and Services, less what differs by chance.
fn run(workload: &str, contender: &Contender) -> (Sample, Vec<Value>) {
    let mut objects = Vec::new();
    let sample = measure(workload.parse().unwrap(), contender, |sandbox| {
        for plural in ["pods", "services"] {
            let list = sandbox.api().get(&format!("/api/v1/namespaces/bench/{plural}")).unwrap();
            objects.extend(list.items("/items").iter().map(|object| {
                let spec = object["spec"].to_string();
                let token_volume = object.at("/spec/volumes/0/name").as_str().unwrap_or("kube-api-access");
                let annotations =
                    object.at("/metadata/annotations").as_object().map(|it| it.keys().collect::<Vec<_>>());
                json!([object.name(), object.at("/metadata/labels"), annotations, spec.replace(token_volume, "token")])
            }));
        }
    });
    (sample.unwrap(), objects)
}

#[test]
fn the_bare_client_makes_what_trainyard_makes() {
    let (sample, objects) = run("pytorch-2x3", &Contender::Trainyard);
    assert_eq!((sample.writes["create pods"], sample.writes["create services"], objects.len()), (6, 6, 12));
    assert!(sample.figures[&Figure::Peak] >= sample.figures[&Figure::Idle], "{sample:?}");
    assert_eq!(run("pytorch-2x3", &Contender::Bare).1, objects);
}

#[test]
fn an_operator_given_as_a_command_churns_through_every_job() {
    let program = format!("'{}'", operator::binary().unwrap().display());
    let other = Contender::Other {
        name: "other".to_owned(),
        setup: format!(r#"{program} crds | "$KUBECTL" create --filename=-"#),
        command: format!(
            "{program} operator --metrics-bind-address=127.0.0.1:0 --health-probe-bind-address=127.0.0.1:0"
        ),
    };
    let (sample, _) = run("churn-10", &other);
    assert_eq!((sample.writes["create pods"], sample.writes["delete pytorchjobs"]), (20, 10));
    assert!(sample.figures.contains_key(&Figure::Growth));
}

#[test]
fn with_one_service_a_start_is_over_once_each_job_has_its_own() {
    let (sample, objects) = run("start-2x3", &Contender::OneService);
    assert_eq!((sample.writes["create services"], objects.len()), (2, 8));
}
