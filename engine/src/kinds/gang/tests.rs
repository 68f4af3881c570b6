use super::*;
use crate::blueprint::{JobMeta, Need};
use crate::kinds::{DASK_JOB, Settings};
use crate::resource::POD_GROUPS;

/// Adds a gang to a job whose roles each give their replicas, their PriorityClass, their CPUs and whether they are held back.
fn with_gang(flag: &str, policy: &Value, roles: &[(u32, &str, &str, bool)]) -> Blueprint {
    let pod = json!({"spec": {}});
    let spec = json!({"job": pod, "cluster": {"spec": {"scheduler": {"spec": {}, "service": {}}, "worker": pod}}});
    let (job, spec) = (JobMeta { name: "j".into(), ..JobMeta::default() }, spec.to_string());
    let priorities = [("high".to_owned(), 10), ("low".to_owned(), -10)].into();
    let cluster_info = ClusterInfo { pod_group_apis: POD_GROUPS.into(), priorities, ..ClusterInfo::default() };
    let input = Input {
        job: &job,
        spec: &spec,
        status: &Value::Null,
        settings: &Settings::default(),
        cluster_info: &cluster_info,
    };
    let mut blueprint = DASK_JOB.blueprint(&input).unwrap();
    for (role, &(replicas, class, cpu, held_back)) in blueprint.roles.iter_mut().zip(roles) {
        let spec = json!({"priorityClassName": class, "containers": [{"resources": {"requests": {"cpu": cpu}}}]});
        role.template.0.insert("spec".into(), spec);
        role.replicas = replicas;
        role.start_after.needs = held_back.then_some(Need { role: 0, ready: 1 }).into_iter().collect();
    }
    let settings = Settings { gang_scheduler: Some(flag.into()), ..Settings::default() };
    add_gang(blueprint, Some(&serde_json::from_value(policy.clone()).unwrap()), &Input { settings: &settings, ..input })
}

fn spec(flag: &str, policy: &Value, roles: &[(u32, &str, &str, bool)]) -> Value {
    with_gang(flag, policy, roles).parts.companions(&Membership::default())[0].body["spec"].clone()
}

#[test]
fn a_partial_gang_counts_pods_by_priority_and_then_in_role_order() {
    let cpu = |minimum: u32, classes: [&str; 3]| {
        let roles = [(2, classes[0], "1", false), (2, classes[1], "10", false), (2, classes[2], "100", false)];
        spec("volcano", &json!({"minAvailable": minimum}), &roles)["minResources"]["cpu"].clone()
    };
    assert_eq!(cpu(3, ["", "", ""]), "12");
    assert_eq!(cpu(3, ["", "", "high"]), "201");
    assert_eq!(cpu(5, ["low", "no-such-class", ""]), "221");
}

#[test]
fn held_back_pods_are_never_in_the_minimum() {
    let roles = [(1, "high", "8", true), (2, "", "100m", false), (1, "", "100m", false)];
    for policy in [json!({}), json!({"minAvailable": 4}), json!({"minAvailable": -1})] {
        assert_eq!(spec("plugins", &policy, &roles), json!({"minMember": 3, "minResources": {"cpu": "300m"}}));
    }
}

#[test]
fn each_api_gets_its_own_settings_and_its_least_size() {
    let policy = json!({
        "minAvailable": 0, "minResources": {"cpu": 0.5},
        "queue": "q", "priorityClass": "p", "scheduleTimeoutSeconds": 9,
    });
    let resources = json!({"cpu": "500m"});
    assert_eq!(
        spec("Volcano", &policy, &[]),
        json!({"minMember": 0, "minResources": resources, "queue": "q", "priorityClassName": "p"})
    );
    assert_eq!(
        spec("plugins", &policy, &[]),
        json!({"minMember": 1, "minResources": resources, "scheduleTimeoutSeconds": 9})
    );
}

#[test]
fn an_empty_flag_means_no_gang() {
    let blueprint = with_gang("", &json!({}), &[]);
    assert_eq!((blueprint.gang, blueprint.obstacle), (None, None));
}
