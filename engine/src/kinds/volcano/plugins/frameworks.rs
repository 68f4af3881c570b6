//! The plugins that only tell a pod where it stands: env, pytorch, tensorflow, mpi and hcclrank.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use trainyard_api::volcano::Task;
use trainyard_api::volcano::plugins::{Env, HcclRank, Mpi, Pytorch, Tensorflow};

use super::{JobView, Plugin, port};
use crate::blueprint::Containers::{All, Regular};
use crate::blueprint::Wiring;

const WAIT_CONTAINER: &str = "wait-for-master";
/// Takes the host, the port and the timeout as arguments. An image has either `nc` or a shell with `/dev/tcp`.
const WAIT_SCRIPT: &str = r#"deadline=$(($(date +%s) + $3))
until (nc -z -w 2 "$1" "$2" || : >"/dev/tcp/$1/$2") 2>/dev/null; do
  if [ "$(date +%s)" -ge "$deadline" ]; then
    echo "$1:$2 did not answer within $3 s" >&2
    exit 1
  fi
  sleep 2
done"#;
const HCCL_RANK: &str = "hccl/rankIndex";

impl Plugin for Env {
    fn wire(&self, _: JobView<'_>, _: &Task, index: u32, wiring: &mut Wiring) {
        wiring.env(&All, "VK_TASK_INDEX", index);
        wiring.env(&All, "VC_TASK_INDEX", index);
    }
}

impl Plugin for Pytorch {
    fn wire(&self, job: JobView<'_>, task: &Task, index: u32, wiring: &mut Wiring) {
        let Some(master) = job.spec.task(&self.master) else { return };
        let address = job.hosts(master).host(0);
        let workers = if self.worker == self.master { 0 } else { job.replicas(&self.worker) };
        wiring.add(&Regular, port("pytorchjob-port", self.port));
        wiring.env(&Regular, "MASTER_ADDR", &address);
        wiring.env(&Regular, "MASTER_PORT", self.port);
        wiring.env(&Regular, "WORLD_SIZE", master.replicas.saturating_add(workers));
        if let Some(rank) = rank(job, [&self.master, &self.worker], task, index) {
            wiring.env(&Regular, "RANK", rank);
        }
        let waits_already = task.template.init_containers().iter().any(|init| init["name"] == WAIT_CONTAINER);
        if self.wait && task.name == self.worker && task.name != self.master && !waits_already {
            let (port, seconds) = (self.port.to_string(), self.wait_seconds.to_string());
            wiring.init_containers.push(json!({
                "name": WAIT_CONTAINER,
                "image": self.wait_image,
                "command": ["sh", "-c", WAIT_SCRIPT, WAIT_CONTAINER, address, port, seconds],
            }));
        }
    }
}

impl Plugin for Tensorflow {
    fn wire(&self, job: JobView<'_>, task: &Task, index: u32, wiring: &mut Wiring) {
        if job.spec.tasks.len() == 1 && task.replicas == 1 {
            return;
        }
        let members = job.spec.tasks.iter().filter(|member| member.replicas > 0).filter_map(|member| {
            let address = |index| format!("{}:{}", job.hosts(member).host(index), self.port);
            Some((self.role_of(&member.name)?, (0..member.replicas).map(address).collect()))
        });
        let cluster: BTreeMap<&str, Vec<String>> = members.collect();
        let role = self.role_of(&task.name).unwrap_or(&task.name);
        wiring.env(&Regular, "TF_CONFIG", json!({ "cluster": cluster, "task": { "type": role, "index": index } }));
    }
}

impl Plugin for Mpi {
    fn wire(&self, job: JobView<'_>, task: &Task, _: u32, wiring: &mut Wiring) {
        if task.name == self.master {
            let Some(workers) = job.spec.task(&self.worker) else { return };
            wiring.env(&All, "MPI_HOST", job.hosts(workers).list().join(","));
        }
        wiring.add(&All, port("mpijob-port", self.port));
    }
}

impl Plugin for HcclRank {
    fn wire(&self, job: JobView<'_>, task: &Task, index: u32, wiring: &mut Wiring) {
        let given = |value: &Value| value.as_str().filter(|text| !text.is_empty()).map(str::to_owned);
        if task.template.0.get("metadata").and_then(|metadata| given(&metadata["annotations"][HCCL_RANK])).is_some() {
            return;
        }
        let mut variables = task.template.containers().iter().filter_map(|main| main["env"].as_array()).flatten();
        let literal = variables.find(|variable| variable["name"] == "RANK").and_then(|rank| given(&rank["value"]));
        let rank = literal.or_else(|| Some(rank(job, [&self.master, &self.worker], task, index)?.to_string()));
        wiring.annotations.extend(rank.map(|rank| (HCCL_RANK.to_owned(), rank)));
    }
}

/// Masters come first and workers after them. Other tasks have no rank.
fn rank(job: JobView<'_>, [master, worker]: [&str; 2], task: &Task, index: u32) -> Option<u32> {
    if task.name == master {
        return Some(index);
    }
    (task.name == worker).then(|| job.replicas(master).saturating_add(index))
}
