//! What Belay checks for itself before it takes a statement about a run with no workspace.

use belay_api::Reason;
use belay_api::authority::{Operation, Role};
use belay_api::recovery::*;
use belay_client::request_id;

use super::*;
use crate::support::platform::{result, run_id};

pub async fn all(desk: &mut Desk) {
    scenarios!(desk;
        neither_a_flag_nor_any_silence_is_proof,
        it_must_mean_the_unknown_outcome_and_its_run,
        a_task_that_has_moved_on_gets_no_continuation,
        a_later_run_refuses_it,
        it_must_be_well_formed,
        only_the_board_makes_it,
    );
}

async fn neither_a_flag_nor_any_silence_is_proof(desk: &mut Desk) {
    desk.platform.put("silent", unsafe_to_repeat()).await;
    let started = desk.platform.start("silent").await;
    desk.pass(2 * 3_600).await;
    let lost = desk.owner.get("silent").await;
    assert_eq!(lost.latest_run.as_ref().unwrap().ending(), Ending::Lost);
    assert_eq!(only_action(&lost).operations().collect::<Vec<_>>(), [Operation::ConfirmOwnerStop]);

    let said = statement(&lost);
    let flagged = ReconcileExecutionRequest { stopped: true, ..said.clone() };
    for silence in [0, 365 * 24 * 3_600] {
        desk.pass(silence).await;
        for statement in [&said, &flagged, &leading_to(TaskStatus::Done, &flagged)] {
            assert_eq!(unreconciled(desk, statement).await, Reason::StopUnproven);
        }
    }

    let attest = async |caller: &Platform, owner: &str| {
        let (target, evidence) = (said.target.clone(), "I switched its machine off myself.".into());
        let request =
            ConfirmOwnerStopRequest { request_id: request_id(), target, owner: owner.into(), stopped: true, evidence };
        caller.repairs().confirm_owner_stop(request).await
    };
    let operator = desk.deployment.member("olga", Role::Operator).await;
    assert_eq!(desk.refusal("silent", attest(&operator, run_id(&started))).await, Reason::PermissionDenied);
    assert_eq!(desk.refusal("silent", attest(&desk.owner, "another")).await, Reason::OwnerMismatch);
    let attested = attest(&desk.owner, run_id(&started)).await.unwrap().into_inner().task.unwrap();
    assert_eq!((attested.latest_run.unwrap().attested, attested.continuation), (true, None));
    assert_eq!(sequel(&reconcile(&operator, &said).await.unwrap()).cause(), Cause::Reconciliation);
}

async fn it_must_mean_the_unknown_outcome_and_its_run(desk: &mut Desk) {
    let earlier = desk.first_run("meant", plain(), failure(Ending::Transient)).await.latest_run.unwrap().id;
    let said = statement(&desk.run("meant", failure(Ending::UnknownOutcome)).await);
    let (own, other) = (said.target.clone().unwrap(), unknown(desk, "other").await.target.unwrap());
    for (target, reason) in [
        (RepairTarget { run_id: earlier, ..own.clone() }, Reason::WrongRun),
        (RepairTarget { run_id: other.run_id, ..own.clone() }, Reason::WrongRun),
        (RepairTarget { action_id: other.action_id, ..own }, Reason::ActionStale),
        (meaning(&desk.raised("misconfigured", plain()).await), Reason::WrongCause),
    ] {
        assert_eq!(
            unreconciled(desk, &ReconcileExecutionRequest { target: Some(target), ..said.clone() }).await,
            reason
        );
    }
}

async fn a_task_that_has_moved_on_gets_no_continuation(desk: &mut Desk) {
    let said = unknown(desk, "reassigned").await;
    desk.change("reassigned", |facts| facts.agent_id = "successor".into()).await;
    assert_eq!(unreconciled(desk, &said).await, Reason::WrongRun);
    assert_eq!(desk.refusal("reassigned", desk.platform.try_start("reassigned", "")).await, Reason::BoardDecides);
    // The way out that the refusal names.
    reconcile(&desk.owner, &leading_to(TaskStatus::Blocked, &said)).await.unwrap();
    desk.owner.reopen("reassigned").await.unwrap();
    assert_eq!(desk.platform.start("reassigned").await.run.unwrap().agent_id, "successor");

    let said = unknown(desk, "reviewed").await;
    desk.change("reviewed", |facts| (facts.agent_id, facts.reviewer) = ("successor".into(), "agent".into())).await;
    assert_eq!(waits_on(&reconcile(&desk.owner, &said).await.unwrap()), Some(WaitReason::Review));

    let said = unknown(desk, "closed").await;
    desk.close("closed", TaskStatus::Cancelled).await;
    assert_eq!(unreconciled(desk, &said).await, Reason::TaskClosed);
    let task = reconcile(&desk.owner, &leading_to(TaskStatus::Done, &said)).await.unwrap();
    assert_eq!((status(&task), task.continuation), (TaskStatus::Cancelled, None));
    assert_eq!(unreconciled(desk, &on_new_evidence(&said)).await, Reason::TaskClosed);
}

async fn a_later_run_refuses_it(desk: &mut Desk) {
    let said = unknown(desk, "overtaken").await;
    reconcile(&desk.owner, &leading_to(TaskStatus::Blocked, &said)).await.unwrap();
    desk.owner.reopen("overtaken").await.unwrap();
    let later = desk.platform.start("overtaken").await;
    assert_eq!(unreconciled(desk, &on_new_evidence(&said)).await, Reason::RunLive);
    desk.platform.finish(&later, result(NextStep::Blocked)).await;
    assert_eq!(unreconciled(desk, &on_new_evidence(&said)).await, Reason::NewerRun);
}

async fn it_must_be_well_formed(desk: &mut Desk) {
    let said = unknown(desk, "malformed").await;
    let changes: [fn(&mut ReconcileExecutionRequest); 9] = [
        |it| it.request_id = "seven".into(),
        |it| it.target.as_mut().unwrap().run_id.clear(),
        |it| it.execution = 0,
        |it| it.evidence = "é".repeat(19),
        |it| it.evidence = " ".repeat(40),
        |it| it.evidence = "é".repeat(12_001),
        |it| it.set_status(TaskStatus::InProgress),
        |it| it.set_status(TaskStatus::Backlog),
        |it| it.status = 99,
    ];
    for (index, change) in changes.iter().enumerate() {
        let mut bad = said.clone();
        change(&mut bad);
        assert_eq!(unreconciled(desk, &bad).await, Reason::InvalidArgument, "{index}");
    }
    let said = ReconcileExecutionRequest { request_id: request_id(), ..said };
    reconcile(&desk.owner, &said).await.unwrap();
    assert_eq!(unreconciled(desk, &on_new_evidence(&said)).await, Reason::RequestIdReused);
}

async fn only_the_board_makes_it(desk: &mut Desk) {
    let said = unknown(desk, "guarded").await;
    let agent = desk.deployment.agent("robot", "owner").await;
    let viewer = desk.deployment.member("vera", Role::Viewer).await;
    for caller in [&agent, &viewer, &desk.platform] {
        assert_eq!(desk.refusal("guarded", reconcile(caller, &said)).await, Reason::PermissionDenied);
    }
}
