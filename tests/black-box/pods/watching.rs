//! The finalizer and the watch, through outages of the database, the service and the API server.

use belay_api::provider::Proof;
use belay_api::recovery::{Ending, NextStep, SaveState};
use belay_api::{Reason, Refusal};
use rustix::process::Signal;

use super::api::PODS;
use super::proofs::{is_proven_and_saved, is_unproven};
use super::stage::{STOP_PROOF, Sandbox, Stage};
use crate::support::eventually;
use crate::support::platform::{failure, result, save, tree};
use crate::support::sandbox::Sandbox as Local;

/// Nobody has ended its run, so only the watch can have found its proof.
async fn is_noticed(stage: &Stage, sandbox: &Sandbox) {
    let task = stage.reaches(sandbox, SaveState::Complete).await;
    assert_eq!((save(&task).proof(), task.latest_run.unwrap().ending()), (Proof::PodTerminated, Ending::Lost));
    stage.removed(sandbox).await;
}

pub async fn the_finalizer_stays_until_the_proof_is_stored(stage: &mut Stage) {
    let sandbox = stage.registered("finalized", |_| {}).await;
    let mut obstacle = stage.deployment.database.begin().await.unwrap();
    sqlx::query("LOCK belay_workspace.stop_proofs IN SHARE MODE").execute(&mut *obstacle).await.unwrap();
    stage.api.delete(PODS, sandbox.name(), None).await;
    stage.kubelet.end_with(&sandbox.pod, 143, "").await;
    let waiting =
        "SELECT count(*) FROM pg_locks WHERE relation = 'belay_workspace.stop_proofs'::regclass AND NOT granted";
    eventually("the proof's commit", async || stage.deployment.count(waiting).await > 0).await;
    assert_eq!(stage.api.finalizers(PODS, sandbox.name()).await, [STOP_PROOF]);
    obstacle.rollback().await.unwrap();
    is_noticed(stage, &sandbox).await;
}

pub async fn a_pod_that_ends_while_the_service_is_down_is_noticed(stage: &mut Stage) {
    let sandbox = stage.registered("unwatched", |_| {}).await;
    stage.deployment.service("workspace").process.kill().await;
    stage.api.delete(PODS, sandbox.name(), None).await;
    stage.kubelet.end_with(&sandbox.pod, 143, "").await;
    stage.deployment.revive("workspace").await;
    is_noticed(stage, &sandbox).await;
}

pub async fn an_outage_of_the_api_server_proves_nothing_and_the_watch_outlasts_it(stage: &mut Stage) {
    let ended = stage.fill(stage.registered("ended-in-the-outage", |_| {}).await).await;
    let missed = stage.registered("missed", |_| {}).await;
    let later = stage.registered("later", |_| {}).await;
    let newcomer = stage.create(stage.first_run("newcomer").await, |_| {}).await;
    // A write that the watch does not hear of leaves its place older than anything that the next server remembers.
    stage.api.add_node("unrelated").await;
    stage.cluster.stop_api_server().await;

    stage.platform.finish(&ended.started, failure(Ending::Transient)).await;
    is_unproven(stage, &ended, "cannot reach Kubernetes").await;
    let refusal = Refusal::from(stage.register(&newcomer.started, &newcomer.pod).await.unwrap_err());
    assert_eq!(refusal.reason, Reason::Unavailable, "so a pod tries again, and its run does not fail");
    let started = stage.first_run("no-pod").await;
    Local::ready(&stage.platform, &started).await.write("work", "local");
    stage.platform.finish(&started, result(NextStep::Done)).await;
    let saved = save(&stage.platform.until("no-pod", |task| save(task).state() == SaveState::Complete).await);
    let workspace = &started.run.as_ref().unwrap().workspace_id;
    assert_eq!(stage.platform.exported(workspace, &saved.snapshot_id).await, tree(&[("work", "local")]));
    let another = stage.deployment.serve("workspace", "127.0.0.1:0").await;
    another.process.says("pods cannot be used yet").await;
    drop(another);

    // This pod ends before the watch is back, so only a new list can show it.
    stage.deployment.service("workspace").process.signal(Signal::STOP);
    stage.cluster.start_api_server().await;
    stage.kubelet.end_with(&missed.pod, 1, "").await;
    stage.deployment.service("workspace").process.signal(Signal::CONT);
    is_noticed(stage, &missed).await;
    stage.deployment.service("workspace").process.says("too old resource version").await;

    eventually("a new watch", async || stage.api.pod_watches().await == 1).await;
    stage.kubelet.end_with(&later.pod, 1, "").await;
    is_noticed(stage, &later).await;
    stage.register(&newcomer.started, &newcomer.pod).await.unwrap();
    let is_told = async || !stage.api.get(PODS, ended.name()).await.unwrap()["metadata"]["deletionTimestamp"].is_null();
    eventually("the stop that was owed", is_told).await;
    stage.kubelet.end_with(&ended.pod, 143, "").await;
    is_proven_and_saved(stage, &ended, Proof::PodTerminated).await;
    let log = stage.deployment.service("workspace").process.log();
    assert!(!log.contains("kube_client::client::builder"), "a failed request is logged once, where it is handled");
}
