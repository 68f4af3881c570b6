//! PaddleJob: collective with workers alone, or with masters as parameter servers.
//!
//! The servers exit when the trainers tell them to, and their success is the job's, so they run to completion.

use serde_json::json;
use trainyard_api::kubeflow::PaddleJobSpec;
use trainyard_api::kubeflow::roles::MASTER;

use super::{Draft, Framework, Layout, Replica};
use crate::blueprint::{Addition, Containers, Wiring};

pub struct Paddle;

impl Framework for Paddle {
    type Spec = PaddleJobSpec;
    const NAME: &'static str = "paddle";
    const CONTROLLER: &'static str = "paddlejob-controller";

    fn new(_: PaddleJobSpec, _: &mut Draft<'_>) -> Self {
        Self
    }

    fn wire(&self, layout: &Layout, replica: Replica<'_>, wiring: &mut Wiring) {
        let Some(leader) = layout.leader() else { return };
        let all = &Containers::Regular;
        wiring.env(all, "PYTHONUNBUFFERED", 1);
        wiring.env(all, "PADDLE_JOB_ID", &layout.job);
        wiring.env(all, "PADDLE_NNODES", layout.size());
        let leads = replica.group.id == leader.id;
        // The launcher takes the lead only if it finds its own address here, not its name.
        let host = if leads && replica.index == 0 {
            let source = json!({ "fieldRef": { "fieldPath": "status.podIP" } });
            wiring.add(all, Addition::Env(json!({ "name": "POD_IP_DUMMY", "valueFrom": source })));
            "$(POD_IP_DUMMY)".to_owned()
        } else {
            leader.host(0)
        };
        wiring.env(all, "PADDLE_MASTER", format_args!("{host}:{}", leader.port));
        if leader.role == MASTER {
            wiring.env(all, if leads { "PADDLE_SERVER_NUM" } else { "PADDLE_TRAINER_NUM" }, 1);
        }
    }
}
