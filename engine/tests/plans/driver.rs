//! Calls the engine: JSON goes in, and JSON and text come out.

use std::collections::BTreeMap;

use serde_json::{Value, from_value};
use trainyard_engine::agents::{Command, News};
use trainyard_engine::blueprint::Blueprint;
use trainyard_engine::event::{Event, Milestone};
use trainyard_engine::kinds::{ClusterInfo, Input, Kind, Queue, Settings, VOLCANO_JOB};
use trainyard_engine::logs::Answer;
use trainyard_engine::observed::{self, Object, Observed, Owned, Pod, Refusal, RefusalCause, Request, Target};
use trainyard_engine::resource::{POD, POD_GROUPS, Resource, VOLCANO_POD_GROUP};
use trainyard_engine::{LogWork, Plan, RemovalMode, kinds, render};

use crate::cluster::{self, Cluster, FINGERPRINT, Planned, Write, name, text};

const MOST_ROUNDS_OF_READS: usize = 12;

/// Plans once for the cluster's job, as an operator would that has just listed everything.
///
/// Logs are read at once, and only the plan that needs no more of them is returned.
pub fn plan(cluster: &Cluster) -> Planned {
    for _ in 0..MOST_ROUNDS_OF_READS {
        let (mut planned, mut work, commands) = plan_once(cluster);
        let (mut agents, mut reads) = (cluster.agent_memory.borrow_mut(), std::mem::take(&mut work.reads));
        for uid in &work.stacks {
            agents.ask_for_stacks(uid, cluster.now);
            if !cluster.containers[uid].is_frozen {
                agents.record(uid, News::Stacks(cluster.containers[uid].stacks.clone()));
            }
        }
        let (mut memory, now) = (cluster.log_memory.borrow_mut(), cluster.now);
        reads.retain(|read| memory.begin(read));
        if reads.is_empty() && work.stacks.is_empty() {
            let kind = Kind::find(text(&cluster.job["apiVersion"]), text(&cluster.job["kind"])).unwrap();
            planned.has_new_orders = agents.command(&commands, &owned(kind, cluster), now);
            return planned;
        }
        for read in reads {
            let reply = cluster.logs.serve(&read.pod, &read.parameters().into_iter().collect(), now);
            let answer =
                if cluster.unreadable == Some(&read.pod) { Answer::UNREADABLE } else { read.answer(reply.as_bytes()) };
            memory.record(read, answer, now, now);
            cluster.log_reads.update(|count| count + 1);
        }
    }
    panic!("the engine never stops reading logs");
}

fn plan_once(cluster: &Cluster) -> (Planned, LogWork, Vec<Command>) {
    let memory = cluster.log_memory.borrow();
    let (job, now) = (&cluster.job, cluster.now);
    let kind = Kind::find(text(&job["apiVersion"]), text(&job["kind"])).unwrap();
    let (meta, spec, stored) = (kind.read_job(&job.to_string()).unwrap().meta, job["spec"].to_string(), &job["status"]);
    let settings = Settings { gang_scheduler: cluster.gang_scheduler.map(str::to_owned), ..cluster.settings.clone() };
    let input =
        Input { job: &meta, spec: &spec, status: stored, settings: &settings, cluster_info: &cluster_info(cluster) };
    let observed = Observed {
        owned: &owned(kind, cluster),
        requests: &cluster.all("Command").map(request).collect::<Vec<_>>(),
        announced: &cluster.announced,
        events: &BTreeMap::new(),
        nodes: &cluster.reachable_nodes,
        refusals: &cluster.refusal.iter().map(refusal).collect(),
        logs: &memory,
        agents: &cluster.agent_memory.borrow(),
        entropy: [7; 32],
    };
    let kinds::Planned { plan, blueprint, status } = kind.plan(&input, &observed, now).unwrap().unwrap();
    let planned = Planned {
        status,
        store_first: plan.store_first,
        needs_live_read: plan.rests_on_absence || plan.rests_on_expiry.is_some(),
        writes: blueprint.map(|blueprint| writes(&blueprint, &plan)).unwrap_or_default(),
        orders: plan.work.commands.iter().map(|command| (command.uid.clone(), command.order)).collect(),
        has_new_orders: false,
        events: plan.events.iter().map(event).collect(),
        milestones: plan.milestones.iter().copied().map(milestone).collect(),
        wake: plan.wake,
        warnings: plan.warnings,
    };
    (planned, plan.logs, plan.work.commands)
}

fn refusal(refused: &cluster::Refusal) -> (Target, Refusal) {
    let cause = if refused.permanent { RefusalCause::Invalid } else { RefusalCause::Quota(String::new()) };
    let refusal = Refusal { message: refused.message.clone(), cause, tries: 1, retry_at: refused.retry_at };
    (Target::new(observed::Write::Create, POD, &refused.pod), refusal)
}

fn cluster_info(cluster: &Cluster) -> ClusterInfo {
    let mut cluster_info = cluster.info.clone();
    match cluster.gang_scheduler {
        None => {}
        Some("volcano") => {
            cluster_info.pod_group_apis.insert(VOLCANO_POD_GROUP);
            cluster_info.queues.insert("default".to_owned(), Queue { state: "Open".to_owned(), ..Queue::default() });
        }
        Some(_) => cluster_info.pod_group_apis.extend(POD_GROUPS),
    }
    cluster_info
}

fn owned(kind: &Kind, cluster: &Cluster) -> Owned {
    let mut owned = Owned::default();
    let deleted = cluster.deleted_pods.iter().map(|pod| (pod, true));
    for (json, gone) in deleted.chain(cluster.all("Pod").map(|pod| (pod, false))) {
        let pod = Pod::from(&serde_json::from_str(&json.to_string()).unwrap());
        owned.pods.insert(name(json).to_owned(), Box::new(Pod { gone, ..pod }));
    }
    for resource in kind.behaviour.owns.iter().copied().chain(POD_GROUPS) {
        for json in cluster.all(resource.kind).filter(|json| json["apiVersion"] == resource.api_version) {
            owned.objects.entry(resource).or_default().insert(name(json).to_owned(), object(resource, json));
        }
    }
    owned
}

fn object(resource: &Resource, json: &Value) -> Object {
    let group = || from_value(json["status"].clone()).unwrap_or_default();
    Object {
        uid: text(&json["metadata"]["uid"]).to_owned(),
        fingerprint: u64::from_str_radix(text(&json["metadata"]["annotations"][FINGERPRINT]), 16).ok(),
        group: POD_GROUPS.contains(&resource).then(group),
        ..Object::default()
    }
}

fn request(command: &Value) -> Request {
    let mut command = command.clone();
    command["target"]["apiVersion"] = VOLCANO_JOB.resource.api_version.into();
    command["target"]["kind"] = VOLCANO_JOB.resource.kind.into();
    (VOLCANO_JOB.behaviour.requests.unwrap().decode)(&command.to_string()).unwrap().unwrap()
}

fn writes(blueprint: &Blueprint, plan: &Plan) -> Vec<Write> {
    let work = &plan.work;
    if work.delete_job {
        return vec![Write::DeleteJob];
    }
    let mut writes = Vec::new();
    for removal in &work.removals {
        let name = removal.name.clone();
        writes.push(match removal.mode {
            RemovalMode::Delete => Write::Delete(removal.resource.kind, name),
            RemovalMode::Force => Write::ForceDeletePod(name),
            RemovalMode::Stop => Write::StopPod(name),
        });
    }
    writes.extend(work.updates.iter().map(|(companion, _)| Write::Update(render::companion(blueprint, companion))));
    writes.extend(work.companions.iter().map(|companion| Write::Create(render::companion(blueprint, companion))));
    for replica in &work.replicas {
        if replica.service {
            writes.push(Write::Create(render::service(blueprint, replica.role, replica.index).unwrap()));
        }
        if replica.pod {
            writes.push(Write::Create(
                render::pod(blueprint, &plan.status, &plan.training, replica.role, replica.index).unwrap(),
            ));
        }
    }
    writes
}

fn event(event: &Event) -> String {
    format!("{} {}: {}", if event.warning { "Warning" } else { "Normal" }, event.reason, event.message)
}

fn milestone(milestone: Milestone) -> String {
    match milestone {
        Milestone::Created => "created".to_owned(),
        Milestone::Started(wait) => format!("started after {}s", wait.as_secs()),
        Milestone::Restarted(times) => format!("restarted x{times}"),
        Milestone::Disrupted(times) => format!("disrupted x{times}"),
        Milestone::Recovered(wait) => format!("recovered after {}s", wait.as_secs()),
        Milestone::Succeeded => "succeeded".to_owned(),
        Milestone::Failed => "failed".to_owned(),
        Milestone::Deleted => "deleted".to_owned(),
    }
}
