//! Scenarios that once broke a promise. Each names the states that its steps must reach to be a test of that.

use crate::scenario::Pick::Named;
use crate::scenario::Step::{
    BreakGang, ContendQuota, Crash, CrashLoop, CrashNativeSidecar, Delete, Drain, Elapse, Evict, Exit, Failover,
    Finish, Flow, ForceDelete, Kubelet, Kubelets, MendGangs, NodePressure, RefuseDelete, RefuseStop, RefuseUpdates,
    RemoveLabel, Rest, ServeAllKinds, Stall, StandbyCatchesUp, Unserve, Unstall, User, Wait, Work,
};
use crate::scenario::{Edit, Scenario, Step, Watches};
use crate::spec::{FATAL_CODE, Flaw, Kind, Policy, Recovery, Restart, Spec};
use crate::world::play;

fn job(kind: Kind, workers: u32) -> Spec {
    Spec { kind, workers, image: "first", ..Spec::default() }
}

fn exit(pod: &'static str, code: i32) -> Step {
    Exit { pod: Named(pod), code, late: false }
}

fn edit(edit: Edit) -> Step {
    User(Named("a"), edit)
}

fn job_wide() -> Recovery {
    Recovery { job_wide: true, ..Recovery::default() }
}

fn scenario(spec: Spec, steps: &[Step]) -> Scenario {
    Scenario { jobs: vec![spec], steps: steps.to_vec(), ..Scenario::default() }
}

#[track_caller]
fn keeps_the_promises(spec: Spec, steps: &[Step], states: &[&str]) {
    plays_well(&scenario(spec, steps), states);
}

#[track_caller]
fn plays_well(scenario: &Scenario, states: &[&str]) {
    let (journal, verdict) = play(scenario);
    let trace = journal.trace.join("\n");
    if let Err(violation) = verdict {
        panic!("{trace}\n\n{violation}");
    }
    for state in states {
        assert!(journal.reached_by_steps.contains(*state), "{trace}\n\nthe steps did not reach {state:?}");
    }
}

#[test]
fn an_exit_on_sigterm_is_no_success_when_the_kubelets_delete_moves_the_deletion_time() {
    let spec = Spec { checkpoints: true, recovery: Some(Recovery::default()), ..job(Kind::Jax, 1) };
    let pod = Named("a-worker-0");
    keeps_the_promises(
        spec,
        &[Flow, Delete(pod), Kubelet(pod), Wait(1000), Kubelet(pod), Drain],
        &["exit 0 on SIGTERM"],
    );
}

#[test]
fn an_invalid_size_does_not_fail_a_job_whose_replicas_have_succeeded() {
    let steps = [Flow, edit(Edit::Flaw(Some(Flaw::Huge))), exit("a-worker-0", 0), Drain];
    keeps_the_promises(job(Kind::Volcano, 1), &steps, &["success at an invalid size"]);
}

#[test]
fn an_invalid_size_does_not_let_a_job_succeed_without_a_lost_replica() {
    let spec = Spec { recovery: Some(Recovery::default()), ..job(Kind::Jax, 2) };
    let huge = edit(Edit::Flaw(Some(Flaw::Huge)));
    keeps_the_promises(
        spec,
        &[Flow, huge, Delete(Named("a-worker-1")), Flow, exit("a-worker-0", 0), Drain],
        &["loss at an invalid size", "success at an invalid size"],
    );
}

#[test]
fn a_failure_that_is_reported_after_a_later_eviction_is_still_the_root_cause() {
    let recovery = Some(job_wide());
    let unreported = Exit { pod: Named("a-worker-0"), code: 1, late: true };
    let steps = [Flow, unreported, Wait(1000), NodePressure(Named("a-worker-1")), Flow];
    keeps_the_promises(Spec { recovery, ..job(Kind::Jax, 2) }, &steps, &["failure blamed, not the later disruption"]);
}

#[test]
fn a_job_that_is_resumed_at_an_invalid_size_comes_to_rest() {
    let (huge, toggle) = (edit(Edit::Flaw(Some(Flaw::Huge))), edit(Edit::ToggleSuspend));
    let suspended = [Flow, huge, toggle, Flow, Rest, toggle];
    let steps = [&suspended[..], &[Work { moves: 1, seed: 0 }, Stall(Watches::Jobs), Drain, Rest]].concat();
    keeps_the_promises(job(Kind::Jax, 1), &steps, &["resumed at an invalid size"]);
}

#[test]
fn an_incident_that_leaves_no_pod_to_stop_is_closed() {
    let recovery = Some(job_wide());
    keeps_the_promises(
        Spec { recovery, ..job(Kind::Jax, 1) },
        &[Flow, Stall(Watches::Jobs), exit("a-worker-0", 1), Drain, Rest],
        &["incident with no pod to stop"],
    );
}

#[test]
fn a_sidecar_in_a_pod_that_a_suspension_spares_is_stopped_and_does_not_hold_up_the_resume() {
    let (spec, toggle) = (Spec { sidecar: true, ..job(Kind::Volcano, 2) }, edit(Edit::ToggleSuspend));
    keeps_the_promises(
        spec.clone(),
        &[Flow, exit("a-worker-0", 0), toggle, Rest],
        &["sidecar stopped for a suspension"],
    );
    keeps_the_promises(
        spec,
        &[Flow, exit("a-worker-0", 0), toggle, Work { moves: 4, seed: 0 }, Crash(0), toggle, Drain],
        &["resumed beside a sidecar"],
    );
}

#[test]
fn evicting_a_pod_that_an_incident_is_stopping_does_not_make_it_a_disruption() {
    let recovery = Some(job_wide());
    let steps = [Flow, exit("a-worker-0", 1), Drain, Wait(1000), Evict(Named("a-worker-1")), Flow];
    keeps_the_promises(
        Spec { recovery, ..job(Kind::Jax, 2) },
        &steps,
        &["pod evicted while it is stopped", "incident charged as a failure"],
    );
}

#[test]
fn a_pod_that_no_scheduler_takes_is_told_of_though_the_reply_came_before_the_watch() {
    let scenario = scenario(job(Kind::Jax, 1), &[Stall(Watches::Pods), Drain, Rest]);
    plays_well(&Scenario { gang: Some("scheduler-plugins"), ..scenario }, &["said: has not taken it"]);
}

#[test]
fn a_stale_standby_does_not_restart_a_replica_for_pending_that_has_succeeded() {
    let policy = Some(Policy { event: "PodPending", action: "RestartPod", timeout: Some(20) });
    let before = [Drain, StandbyCatchesUp(Watches::Pods), Flow, exit("a-worker-0", 0), Drain, Wait(30_000)];
    let after = [Failover(0), Stall(Watches::Pods), Drain, Unstall];
    keeps_the_promises(
        Spec { policy, ..job(Kind::Volcano, 2) },
        &[&before[..], &after].concat(),
        &["stale standby took over", "pass unaware of a success"],
    );
}

#[test]
fn an_exit_on_the_sigterm_of_a_restart_is_no_success_when_the_nodes_clock_is_behind() {
    let spec = Spec { checkpoints: true, recovery: Some(job_wide()), ..job(Kind::XGBoost, 1) };
    let stopping = [Flow, exit("a-worker-0", 1), Drain, Kubelet(Named("a-master-0"))];
    for ending in [&[Flow][..], &[Crash(0), Flow]] {
        let scenario = Scenario { skews: vec![-5], ..scenario(spec.clone(), &[&stopping, ending].concat()) };
        plays_well(&scenario, &["exit 0 on SIGTERM, by a clock that is behind"]);
    }
}

#[test]
fn a_clock_that_is_ahead_does_not_switch_the_retry_delay_off() {
    let spec = Spec { recovery: Some(Recovery::default()), ..job(Kind::Jax, 1) };
    let steps = [Flow, exit("a-worker-0", 1), Flow, exit("a-worker-0", 1), Drain];
    plays_well(&Scenario { skews: vec![900], ..scenario(spec, &steps) }, &["second retry, by a clock that is ahead"]);
}

#[test]
fn a_start_that_a_silent_watch_hides_is_no_start_timeout() {
    let spec = Spec { recovery: Some(Recovery { start_timeout: true, ..Recovery::default() }), ..job(Kind::Jax, 1) };
    let steps = [Drain, Stall(Watches::Pods), Kubelets, Elapse(300_000)];
    keeps_the_promises(spec, &steps, &["pass unaware of a start", "relist asked for"]);
}

#[test]
fn a_failure_after_a_start_that_no_pass_saw_is_no_start_timeout() {
    let spec = Spec { recovery: Some(Recovery { start_timeout: true, ..Recovery::default() }), ..job(Kind::Jax, 1) };
    let steps = [Drain, Kubelets, Wait(40_000), exit("a-worker-0", 1), Crash(0), Drain];
    keeps_the_promises(spec, &steps, &["restart counted"]);
}

#[test]
fn a_success_that_a_silent_watch_hides_is_within_the_deadline() {
    let steps = [Flow, Stall(Watches::Pods), Finish(Named("a")), Elapse(30_000), Unstall, Elapse(30_000)];
    let spec = Spec { deadline: Some(20), ..job(Kind::Jax, 1) };
    keeps_the_promises(spec, &steps, &["pass unaware of a success", "Jax succeeded"]);
}

#[test]
fn a_volcano_job_whose_pods_all_ended_while_no_operator_ran_is_within_the_deadline() {
    let steps = [Flow, Finish(Named("a")), Wait(30_000), Crash(0), Drain];
    keeps_the_promises(Spec { deadline: Some(20), ..job(Kind::Volcano, 1) }, &steps, &["Volcano succeeded"]);
}

#[test]
fn a_start_that_a_silent_watch_hides_ends_a_policys_timeout() {
    for (event, before) in
        [("PodPending", &[Drain][..]), ("PodEvicted", &[Flow, ForceDelete(Named("a-worker-0")), Drain])]
    {
        let policy = Some(Policy { event, action: "AbortJob", timeout: Some(20) });
        let steps = [before, &[Stall(Watches::Pods), Kubelets, Elapse(30_000)]].concat();
        keeps_the_promises(Spec { policy, ..job(Kind::Volcano, 1) }, &steps, &["pass unaware of a start"]);
    }
}

#[test]
fn a_gang_is_broken_only_while_a_pod_waits_for_a_node() {
    let in_a_gang = |steps: &[Step]| Scenario {
        gang: Some("volcano"),
        ..scenario(Spec { restart: Restart::OnFailure, ..job(Kind::Jax, 2) }, steps)
    };
    let broken = [Flow, BreakGang(Named("a")), Evict(Named("a-worker-1")), Flow];
    plays_well(&in_a_gang(&[&broken[..], &[Elapse(70_000), Flow]].concat()), &["gang broke"]);
    let mends_unseen = [Stall(Watches::Pods), Stall(Watches::Others), MendGangs, Kubelets, Elapse(70_000)];
    plays_well(&in_a_gang(&[&broken[..], &mends_unseen].concat()), &["pass unaware of a start"]);
    let none_waits =
        [Flow, exit("a-worker-1", 0), Drain, Delete(Named("a-worker-1")), BreakGang(Named("a")), Elapse(70_000)];
    plays_well(&in_a_gang(&none_waits), &["group turned Unknown"]);
}

#[test]
fn an_autoscaler_that_cannot_be_updated_holds_up_no_pod() {
    let steps = [Flow, RefuseUpdates(Named("HorizontalPodAutoscaler a")), edit(Edit::Scale(2)), Flow, Rest];
    keeps_the_promises(
        Spec { led: true, ..job(Kind::PyTorch, 1) },
        &steps,
        &["Update banned", "said: a policy forbids it"],
    );
}

#[test]
fn a_service_that_cannot_be_deleted_holds_up_no_pod() {
    let refused = [Flow, RefuseDelete(Named("Service a-worker-1")), edit(Edit::Scale(1)), Flow];
    let steps = [&refused[..], &[Delete(Named("a-worker-0")), Flow, Rest]].concat();
    keeps_the_promises(Spec { restart: Restart::OnFailure, ..job(Kind::Jax, 2) }, &steps, &["Delete banned"]);
}

#[test]
fn a_survivor_that_cannot_be_stopped_is_deleted() {
    let steps = [Flow, RefuseStop(Named("Pod a-worker-1")), exit("a-worker-0", 1), Flow, Rest];
    keeps_the_promises(job(Kind::Jax, 2), &steps, &["pod deleted, as it cannot be stopped"]);
}

#[test]
fn a_pod_that_cannot_be_deleted_does_not_keep_changing_a_volcano_job_s_counts() {
    let steps = [Flow, RefuseDelete(Named("Pod a-worker-0")), edit(Edit::ToggleSuspend), Flow, Rest];
    keeps_the_promises(job(Kind::Volcano, 2), &steps, &["Delete banned"]);
}

#[test]
fn a_stop_that_meets_a_conflict_is_sent_again() {
    let steps = [Flow, ContendQuota, exit("a-worker-0", 1), Flow, Rest];
    keeps_the_promises(job(Kind::Jax, 2), &steps, &["patch refused with 409"]);
}

#[test]
fn a_native_sidecars_crash_is_neither_counted_nor_fatal() {
    let spec = Spec { native_sidecar: true, recovery: Some(Recovery::default()), ..job(Kind::Jax, 1) };
    let crash = |code| CrashNativeSidecar { pod: Named("a-worker-0"), code };
    keeps_the_promises(spec, &[Flow, crash(1), Drain, crash(FATAL_CODE), Rest], &["native sidecar restarted"]);
}

#[test]
fn a_job_carries_on_when_its_kind_is_served_again() {
    for kind in [Kind::Jax, Kind::Volcano] {
        let steps = [
            Flow,
            Unserve(Named("a")),
            Drain,
            ServeAllKinds,
            Drain,
            exit("a-worker-1", 0),
            Rest,
            Finish(Named("a")),
            Drain,
        ];
        keeps_the_promises(job(kind, 2), &steps, &["kind listed again", &format!("{kind:?} succeeded")]);
    }
}

#[test]
fn a_pod_that_loses_its_label_is_not_gone() {
    let spec = Spec { recovery: Some(job_wide()), ..job(Kind::Jax, 2) };
    keeps_the_promises(spec, &[Flow, RemoveLabel(Named("a-worker-1")), Rest], &["label put back"]);
}

#[test]
fn an_injected_container_gets_two_minutes_after_the_job_has_succeeded() {
    let steps = [Flow, Finish(Named("a")), Elapse(130_000)];
    keeps_the_promises(Spec { sidecar: true, ..job(Kind::Jax, 1) }, &steps, &["sidecar stopped after the end"]);
}

#[test]
fn a_worker_that_crash_loops_after_the_job_has_succeeded_is_stopped() {
    let steps = [Flow, exit("a-master-0", 0), Drain, CrashLoop(Named("a-worker-0")), Elapse(130_000)];
    keeps_the_promises(Spec { restart: Restart::OnFailure, ..job(Kind::XGBoost, 1) }, &steps, &["crash loop stopped"]);
}

#[test]
fn a_new_operator_does_not_look_for_every_pod_of_an_invalid_size() {
    let spec = Spec { recovery: Some(Recovery::default()), ..job(Kind::Volcano, 2) };
    let steps = [Flow, edit(Edit::Flaw(Some(Flaw::Huge))), ForceDelete(Named("a-worker-0")), Crash(0), Drain];
    keeps_the_promises(spec, &steps, &["loss at an invalid size"]);
}
