//! A pod that never got its files keeps no workspace waiting for a proof, and gains none.

use belay_api::Reason;
use belay_api::provider::Proof;
use belay_api::recovery::*;
use belay_api::workspace::{HoldOutcome, PullSandboxRequest};
use belay_client::request_id;
use futures::stream;
use serde_json::json;

use super::api::{NODES, PODS};
use super::proofs::is_let_go;
use super::stage::{Sandbox, Stage};
use crate::support::platform::{failure, is_offered, refused, save};
use crate::support::sandbox::as_hold;

/// Ends the run, and checks that its first attempt frees the hold for good.
async fn is_freed(stage: &Stage, sandbox: &Sandbox, ending: Ending) -> Task {
    stage.platform.finish(&sandbox.started, failure(ending)).await;
    let task = stage.reaches(sandbox, SaveState::Complete).await;
    let save = save(&task);
    assert_eq!((save.outcome(), save.proof(), save.attempts_used), (HoldOutcome::Unused, Proof::Unspecified, 1));
    let workspace = stage.platform.get_workspace(&task.facts.as_ref().unwrap().workspace_id).await.unwrap();
    assert_eq!((&*workspace.holder_run_id, &*workspace.head_snapshot_id), ("", ""));

    let late = stream::iter([PullSandboxRequest { run_id: sandbox.run().into(), written: false }]);
    let mut client = as_hold(&stage.platform, &sandbox.started).workspaces();
    let pull = async { client.pull_sandbox(late).await?.into_inner().message().await };
    assert_eq!(refused(pull.await), Reason::HoldClosed);
    is_let_go(stage, sandbox).await;
    task
}

/// Its kubelet has no room for it, and so reports no container.
async fn rejected(stage: &Stage, task: &str) -> Sandbox {
    let sandbox = stage.registered(task, |_| {}).await;
    stage.kubelet.write(&sandbox.pod, json!({"phase": "Failed", "reason": "OutOfcpu"})).await.unwrap();
    sandbox
}

pub async fn a_pod_that_was_never_filled_frees_its_workspace_at_once(stage: &mut Stage) {
    let pending = stage.registered("deleted-pending", |_| {}).await;
    stage.api.delete(PODS, pending.name(), None).await;
    stage.api.add_node("preempted").await;
    let preempted = stage.registered("preempted", |it| it.place_on("preempted")).await;
    stage.api.delete(NODES, "preempted", None).await;

    for sandbox in [rejected(stage, "rejected").await, pending, preempted] {
        is_freed(stage, &sandbox, Ending::Transient).await;
        stage.platform.until(sandbox.task(), is_offered).await;
    }
}

pub async fn a_hold_that_was_freed_with_no_proof_reconciles_nothing(stage: &mut Stage) {
    let sandbox = rejected(stage, "rejected-unknown").await;
    let task = is_freed(stage, &sandbox, Ending::UnknownOutcome).await;
    let [action] = &task.actions[..] else { panic!("{task:#?}") };
    let target =
        Some(RepairTarget { task_id: task.id.clone(), action_id: action.id.clone(), run_id: sandbox.run().into() });
    let evidence = "Its kubelet never made a container.";
    let reconcile = async || {
        let request = ReconcileExecutionRequest {
            request_id: request_id(),
            target: target.clone(),
            execution: Execution::NotPerformed.into(),
            evidence: evidence.into(),
            ..Default::default()
        };
        stage.owner.repairs().reconcile_execution(request).await
    };
    assert_eq!(refused(reconcile().await), Reason::StopUnproven);

    let attestation = ConfirmOwnerStopRequest {
        request_id: request_id(),
        target: target.clone(),
        owner: sandbox.run().into(),
        stopped: true,
        evidence: evidence.into(),
    };
    stage.owner.repairs().confirm_owner_stop(attestation).await.unwrap();
    reconcile().await.unwrap();
    stage.platform.until(sandbox.task(), is_offered).await;
}
