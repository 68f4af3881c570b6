//! The pods and Services that an active job lacks.

use std::collections::HashSet;

use crate::inputs::Inputs;
use crate::resource::SERVICE;
use crate::state::{JobState, Stage};
use crate::wait::{self, Wait};
use crate::work::NewReplica;

/// The replicas to create now. What holds back the others is added to `waits`.
pub fn missing<'a>(inputs: &'a Inputs<'a>, state: &JobState, waits: &mut Vec<Wait<'a>>) -> Vec<NewReplica> {
    let job_waits = wait::for_any_pod(inputs, state);
    // An attempt is in another stage only while one of these waits holds, or earlier pods terminate.
    let is_open = job_waits.is_empty() && matches!(state.attempt.stage, Stage::Starting { .. } | Stage::Running { .. });
    waits.extend(job_waits);
    waits.extend(wait::for_termination(inputs, state));

    let services = inputs.observed.owned.objects.get(SERVICE).into_iter().flat_map(|services| services.keys());
    let with_a_service: HashSet<_> = services.filter_map(|name| inputs.pods.names.find(name)).collect();
    let mut missing = Vec::new();
    for role in &inputs.pods.roles {
        let role_waits = wait::for_role(inputs, state, role);
        let may_create_pods = is_open && role_waits.is_empty();
        waits.extend(role_waits);
        let known = role.state(state);
        for (index, existing) in role.replicas() {
            let has_a_pod = existing.is_some_and(|replica| !replica.pod.gone);
            let pod = may_create_pods && !has_a_pod && !known.has_ended(index);
            let service = role.role.has_services && (pod || has_a_pod) && !with_a_service.contains(&(role.id, index));
            if pod || service {
                missing.push(NewReplica { role: role.id, index, service, pod });
            }
        }
    }
    missing
}
