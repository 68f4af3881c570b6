//! MPIJob: a launcher runs `mpirun`, which starts ranks in the workers. `launchMethod` says how it reaches them.

mod exec;
mod ssh;

use serde::Deserialize;
use serde_json::{Value, json};
use trainyard_api::common::{Lenient, Problem, RunPolicy};
use trainyard_api::kubeflow::mpi_v2beta1::{LaunchMethod, LauncherCreationPolicy, MANAGED_BY_MPI_OPERATOR};
use trainyard_api::kubeflow::roles::{LAUNCHER, WORKER};

use super::{Draft, Layout, builder};
use crate::blueprint::{Blueprint, Need, Purpose};
use crate::kinds::{Behaviour, Input};
use crate::resource::Resource;

pub const V1: &Resource = &Resource::new(super::API_VERSION, "MPIJob", "mpijobs");
pub const V2BETA1: &Resource = &Resource::new("kubeflow.org/v2beta1", "MPIJob", "mpijobs");

pub static BEHAVIOUR: Behaviour = Behaviour { blueprint, ..super::behaviour::<exec::Exec>() };

const CONFIG_VOLUME: &str = "mpi-job-config";
const CONFIG_DIR: &str = "/etc/mpi";
const HOSTFILE: &str = "hostfile";
const DISCOVERY_SCRIPT: &str = "discover_hosts.sh";
/// What a ConfigMap holds, less room for the scripts' fixed parts.
const MAX_HOST_LIST_BYTES: usize = 1023 * 1024;

/// The fields whose defaults differ between the versions. Under the CRD of an earlier release, a job has neither.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Launch {
    launch_method: Option<Lenient<LaunchMethod>>,
    launcher_creation_policy: Option<Lenient<LauncherCreationPolicy>>,
}

impl Launch {
    fn of(input: &Input<'_>) -> Self {
        input.decode().unwrap_or_default()
    }

    fn is_at_startup(&self) -> bool {
        self.launcher_creation_policy == Some(LauncherCreationPolicy::AtStartup.into())
    }
}

/// Whichever version a job was read as, its objects name it by that of its method, since Kueue matches owners exactly.
fn blueprint(_: &'static Resource, input: &Input<'_>) -> Result<Blueprint, Problem> {
    if Launch::of(input).launch_method == Some(LaunchMethod::Ssh.into()) {
        ssh::blueprint(input)
    } else {
        builder::blueprint::<exec::Exec>(V1, input)
    }
}

fn accept_either_manager(run_policy: &mut RunPolicy) {
    run_policy.managed_by.take_if(|manager| manager == MANAGED_BY_MPI_OPERATOR);
}

/// Makes the launcher lead, and the workers its hosts. `line_bytes` is what a line about a host takes beside its pod's name.
fn arrange_roles(draft: &mut Draft<'_>, line_bytes: usize, starts_early: bool) {
    draft.layout.leader = draft.layout.group(LAUNCHER).map(|launcher| launcher.id);
    let workers = draft.layout.staffed(WORKER);
    // Each worker has a line in the hostfile and one in the discovery script.
    if workers.is_some_and(|workers| 2 * workers.hosts_len(line_bytes) > MAX_HOST_LIST_BYTES) {
        let message = "the lists of hosts would not fit a ConfigMap: use fewer workers or a shorter job name";
        draft.problems.push(Problem::shape("spec.mpiReplicaSpecs", message));
    }
    let all_workers = workers.map(|workers| Need { role: workers.id, ready: workers.replicas });
    if !starts_early && let Some(launcher) = draft.role_mut(LAUNCHER) {
        launcher.start_after.needs.extend(all_workers);
    }
    if let Some(workers) = draft.role_mut(WORKER) {
        workers.purpose = Purpose::Host;
    }
}

fn config_volume(layout: &Layout, files: &[(&str, u32)]) -> Value {
    let items: Vec<_> = files.iter().map(|(file, mode)| json!({ "key": file, "path": file, "mode": mode })).collect();
    json!({ "name": CONFIG_VOLUME, "configMap": { "name": config_name(layout), "items": items } })
}

fn config_name(layout: &Layout) -> String {
    format!("{}-config", layout.job)
}

/// The name of the launcher's pod, and of any Role, RoleBinding and default ServiceAccount that it has.
fn launcher_name(layout: &Layout) -> String {
    format!("{}-launcher", layout.job)
}
