//! XGBoostJob: the master runs XGBoost's tracker. LightGBM has none, so it is also told of every worker.

use trainyard_api::kubeflow::roles::{MASTER, WORKER};
use trainyard_api::kubeflow::{KubeflowSpec, XGBoostJobSpec};

use super::{Draft, Framework, Layout, Replica};
use crate::blueprint::{Containers, Wiring};
use crate::kinds::starter::{Lead, Starter};

pub struct XGBoost;

impl Framework for XGBoost {
    type Spec = XGBoostJobSpec;
    const NAME: &'static str = "xgboost";
    const CONTROLLER: &'static str = "xgboostjob-controller";
    const STARTER: Starter = Starter { lead: Lead::FirstNode(MASTER), ..super::workers_only::<Self::Spec>() };

    fn new(_: XGBoostJobSpec, draft: &mut Draft<'_>) -> Self {
        draft.give_ranks(&[MASTER, WORKER]);
        let bytes = draft.layout.group(WORKER).map_or(0, |workers| workers.hosts_len(",".len()));
        draft.limit_variable(
            &XGBoostJobSpec::PROFILE,
            "WORKER_ADDRS",
            bytes,
            "use fewer workers or a shorter job name",
        );
        Self
    }

    fn wire(&self, layout: &Layout, replica: Replica<'_>, wiring: &mut Wiring) {
        let all = &Containers::Regular;
        if let Some(master) = layout.group(MASTER) {
            wiring.env(all, "MASTER_PORT", master.port);
            wiring.env(all, "MASTER_ADDR", master.host(0));
        }
        wiring.env(all, "WORLD_SIZE", layout.size());
        wiring.env(all, "RANK", layout.rank(replica));
        wiring.env(all, "PYTHONUNBUFFERED", 1);
        if let Some(workers) = layout.staffed(WORKER) {
            wiring.env(all, "WORKER_PORT", workers.port);
            wiring.env(all, "WORKER_ADDRS", workers.hosts().collect::<Vec<_>>().join(","));
        }
    }
}
