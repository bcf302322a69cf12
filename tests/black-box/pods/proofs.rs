//! Each proof, and each thing that only looks like one.

use std::time::Duration;

use belay_api::provider::Proof;
use belay_api::recovery::*;
use belay_api::workspace::HoldOutcome;
use belay_api::{Reason, Refusal};
use belay_client::request_id;
use futures::future::join_all;
use serde_json::{Value, json};

use super::api::{CLAIMS, NODES, PODS, text};
use super::kubelet::{exited, not_found, running, status, waiting};
use super::stage::{SAVE, STOP_PROOF, Sandbox, Stage};
use crate::support::eventually;
use crate::support::platform::{failure, is_offered, save, tree};

/// The containers of [`crowded`]: an init container, a sidecar, the agent and an ephemeral one.
const CONTAINERS: [&str; 4] = ["install", "proxy", "agent", "debug"];

/// A registered pod with every kind of container.
async fn crowded(stage: &Stage, task: &str) -> Sandbox {
    let sidecar = json!({"name": "proxy", "image": "proxy", "restartPolicy": "Always"});
    let mut sandbox =
        stage.registered(task, |it| it.pod["spec"]["initContainers"].as_array_mut().unwrap().push(sidecar)).await;
    let debugger = json!({"spec": {"ephemeralContainers": [{"name": "debug", "image": "shell"}]}});
    sandbox.pod = stage.api.patch_part(PODS, sandbox.name(), "ephemeralcontainers", debugger).await.unwrap();
    sandbox
}

fn crowd(sandbox: &Sandbox, phase: &str, states: &[Value; 4]) -> Value {
    status(&sandbox.pod, phase, |name| states[CONTAINERS.iter().position(|own| *own == name).unwrap()].clone())
}

/// Ends the run, and checks that an attempt finds no proof and lets nothing go.
async fn stays_unproven(stage: &Stage, sandbox: &Sandbox, why: &str) -> Task {
    stage.platform.finish(&sandbox.started, failure(Ending::Transient)).await;
    is_unproven(stage, sandbox, why).await
}

/// Makes one more attempt, which must find no proof either.
async fn is_still_unproven(stage: &Stage, sandbox: &Sandbox, why: &str) -> Task {
    let before = save(&stage.platform.get(sandbox.task()).await).attempts_used;
    assert_eq!(stage.owner.retry(sandbox.task(), sandbox.run()).await, RetryOutcome::Accepted);
    stage.platform.until(sandbox.task(), |task| save(task).attempts_used > before).await;
    is_unproven(stage, sandbox, why).await
}

pub async fn is_unproven(stage: &Stage, sandbox: &Sandbox, why: &str) -> Task {
    let is_decided = |task: &Task| !matches!(save(task).state(), SaveState::Scheduled | SaveState::Running);
    let task = stage.platform.until(sandbox.task(), is_decided).await;
    let save = save(&task);
    assert_eq!((save.state(), save.proof()), (SaveState::AwaitingEvidence, Proof::Unspecified), "{task:#?}");
    assert!(save.failure.contains(why), "no {why:?} in {task:#?}");
    assert!(!is_offered(&task));
    task
}

async fn is_proven(stage: &Stage, sandbox: &Sandbox, proof: Proof) -> Task {
    let task = stage.reaches(sandbox, SaveState::Complete).await;
    assert_eq!(save(&task).proof(), proof, "{}", sandbox.task());
    task
}

/// The same for a pod that was filled, whose saver starts once it is.
pub async fn is_proven_and_saved(stage: &Stage, sandbox: &Sandbox, proof: Proof) {
    stage.run_saver(sandbox).await.exited(0);
    assert_eq!(save(&is_proven(stage, sandbox, proof).await).outcome(), HoldOutcome::Saved);
}

pub async fn each_proof_is_noticed_and_recorded_with_its_grade(stage: &mut Stage) {
    let (stage, ended) = (&*stage, Proof::PodTerminated);
    let cases = [
        ("succeeded", "Succeeded", [exited(0), exited(143), exited(0), exited(0)], ended),
        ("failed", "Failed", [exited(0), exited(0), exited(137), exited(137)], ended),
        ("init-failed", "Failed", [exited(1), waiting(), waiting(), waiting()], ended),
        ("agent-not-found", "Failed", [exited(0), exited(0), not_found(), exited(0)], Proof::PodStatusUnknown),
        ("sidecar-not-found", "Succeeded", [exited(0), not_found(), exited(0), waiting()], Proof::PodStatusUnknown),
    ];
    let sandboxes = join_all(cases.iter().map(|(task, ..)| crowded(stage, task))).await;
    assert_eq!(stage.api.pod_watches().await, 1);
    for ((_, phase, states, proof), sandbox) in cases.iter().zip(&sandboxes) {
        // Nobody reports the run's end, and no run is lost by silence here.
        stage.kubelet.end(&sandbox.pod, crowd(sandbox, phase, states)).await;
        let task = is_proven(stage, sandbox, *proof).await;
        assert_eq!((save(&task).outcome(), task.latest_run.unwrap().ending()), (HoldOutcome::Unused, Ending::Lost));
        stage.removed(sandbox).await;
    }

    // One is deleted by its platform, and one by Belay. Until then, either could still have been scheduled.
    for (task, by_belay) in [("deleted-unscheduled", false), ("ended-unscheduled", true)] {
        let sandbox = stage.registered(task, |it| it.pod["spec"]["nodeName"] = Value::Null).await;
        if by_belay {
            stage.platform.finish(&sandbox.started, failure(Ending::Transient)).await;
        } else {
            stage.api.delete(PODS, sandbox.name(), None).await;
        }
        is_proven(stage, &sandbox, Proof::PodNeverScheduled).await;
        stage.removed(&sandbox).await;
    }
}

pub async fn a_status_that_no_kubelet_vouches_for_proves_nothing(stage: &mut Stage) {
    let (stage, none, alive) = (&*stage, Value::Null, "is still alive");
    let cases = [
        ("running", "Running", [exited(0), running(), running(), running()], alive),
        ("no-terminal-phase", "Running", [exited(0), exited(0), exited(0), exited(0)], alive),
        ("failed-alone", "Failed", [none.clone(), none.clone(), none.clone(), none.clone()], "\"install\""),
        ("init-runs", "Failed", [running(), waiting(), waiting(), waiting()], "\"install\""),
        ("sidecar-runs", "Succeeded", [exited(0), running(), exited(0), exited(0)], "\"proxy\""),
        ("agent-runs", "Failed", [exited(0), exited(0), running(), exited(0)], "\"agent\""),
        ("agent-may-have-started", "Failed", [exited(0), exited(1), waiting(), waiting()], "\"agent\""),
        ("ephemeral-runs", "Succeeded", [exited(0), exited(0), exited(0), running()], "\"debug\""),
        ("ephemeral-unreported", "Succeeded", [exited(0), exited(0), exited(0), none], "\"debug\""),
        ("collected", "Failed", [exited(0), exited(0), not_found(), exited(0)], "\"agent\""),
    ];
    let check = async |(task, phase, states, why): &(&str, &str, [Value; 4], &str)| {
        let sandbox = stage.fill(crowded(stage, task).await).await;
        let mut status = crowd(&sandbox, phase, states);
        if *task == "collected" {
            status["conditions"] = json!([{"type": "DisruptionTarget", "status": "True", "reason": "DeletionByPodGC"}]);
        }
        stage.kubelet.write(&sandbox.pod, status).await.unwrap();
        // With no grace at all, its grace period has passed.
        stage.api.delete(PODS, sandbox.name(), Some(0)).await;
        stays_unproven(stage, &sandbox, why).await;
        assert_eq!(stage.api.finalizers(PODS, sandbox.name()).await, [STOP_PROOF]);

        let phase = if *phase == "Running" { "Failed" } else { phase };
        let states = states.clone().map(|state| if state["terminated"]["exitCode"] == 0 { state } else { exited(1) });
        stage.kubelet.end(&sandbox.pod, crowd(&sandbox, phase, &states)).await;
        is_proven_and_saved(stage, &sandbox, Proof::PodTerminated).await;
        stage.removed(&sandbox).await;
    };
    join_all(cases.iter().map(check)).await;
}

pub async fn a_node_proves_a_stop_only_when_it_is_down_and_out_of_service(stage: &mut Stage) {
    stage.api.add_node("failing").await;
    let sandbox = stage.fill(stage.registered("node", |it| it.place_on("failing")).await).await;
    stage.api.set_ready("failing", "Unknown").await;
    stays_unproven(stage, &sandbox, "node failing is not ready").await;
    stage.api.delete(NODES, "failing", None).await;
    is_still_unproven(stage, &sandbox, "node failing was deleted").await;

    stage.api.add_node("failing").await;
    stage.api.put_out_of_service("failing").await;
    is_still_unproven(stage, &sandbox, "is still alive").await;
    stage.api.set_ready("failing", "Unknown").await;
    is_proven_and_saved(stage, &sandbox, Proof::NodeOutOfService).await;
    is_let_go(stage, &sandbox).await;
}

/// Waits until only the pod collector has anything left to do.
pub async fn is_let_go(stage: &Stage, sandbox: &Sandbox) {
    eventually("the claim to go", async || stage.api.get(CLAIMS, &sandbox.claim()).await.is_none()).await;
    assert!(stage.api.finalizers(PODS, sandbox.name()).await.is_empty());
}

pub async fn an_attestation_lets_the_pod_go(stage: &mut Stage) {
    stage.api.add_node("silent").await;
    let sandbox = stage.fill(stage.registered("attested", |it| it.place_on("silent")).await).await;
    let task = stays_unproven(stage, &sandbox, "is still alive").await;
    let attest = async || {
        let request = ConfirmOwnerStopRequest {
            request_id: request_id(),
            target: Stage::target(&task),
            owner: format!("pod/{}/{}", sandbox.name(), text(&sandbox.pod["metadata"]["uid"])),
            stopped: true,
            evidence: "I pulled the plug of its node myself".into(),
        };
        stage.owner.repairs().confirm_owner_stop(request).await
    };
    assert_eq!(Refusal::from(attest().await.unwrap_err()).reason, Reason::OwnerAlive);
    stage.api.set_ready("silent", "Unknown").await;
    attest().await.unwrap();
    is_proven_and_saved(stage, &sandbox, Proof::Attested).await;
    is_let_go(stage, &sandbox).await;
}

/// A pod that wrote `work`, and was deleted by force when its node fell silent.
async fn erased(stage: &Stage, task: &str) -> Sandbox {
    stage.api.add_node(task).await;
    let change = |it: &mut super::stage::Objects| {
        it.place_on(task);
        it.run("printf $BELAY_TASK > work; echo written; read _");
    };
    let sandbox = stage.create(stage.first_run(task).await, change).await;
    let mut container = stage.kubelet.start(&sandbox.pod).await;
    container.prints("written").await;
    container.kill().await;
    stage.api.set_ready(task, "Unknown").await;
    stage.api.erase(PODS, sandbox.name()).await;
    stays_unproven(stage, &sandbox, "the pod is gone").await;
    sandbox
}

/// Checks that the task continues once, in a new pod, and returns what that pod found.
async fn continues_once(stage: &Stage, sandbox: &Sandbox) -> String {
    stage.platform.until(sandbox.task(), is_offered).await;
    let next = stage.create(stage.platform.start(sandbox.task()).await, |it| it.run("ls")).await;
    let found = stage.kubelet.run(&next.pod).await.exited(0).stdout;
    stage.run_saver(&next).await.exited(0);
    assert_eq!(stage.reaches(&next, SaveState::Complete).await.continuation, None);
    assert_eq!(stage.deployment.events(sandbox.task(), "continuation_created").await, 2, "the first run had one too");
    found
}

pub async fn a_pod_deleted_by_force_is_saved_on_later_evidence(stage: &mut Stage) {
    let sandbox = erased(stage, "forced").await;
    let mut namesake = stage.objects(&sandbox.started).pod;
    namesake["metadata"]["finalizers"] = json!([STOP_PROOF]);
    let namesake = stage.api.create(PODS, &namesake).await;
    stage.kubelet.end_with(&namesake, 0, "").await;
    // The watch has seen it, and knows of no hold that wants its proof.
    eventually("the namesake's release", async || stage.api.finalizers(PODS, sandbox.name()).await.is_empty()).await;
    is_still_unproven(stage, &sandbox, "the pod is gone").await;
    assert!(stage.has_no_saver(&sandbox).await);

    stage.api.put_out_of_service("forced").await;
    is_proven_and_saved(stage, &sandbox, Proof::NodeOutOfService).await;
    is_let_go(stage, &sandbox).await;
    let survivor = stage.api.get(PODS, sandbox.name()).await.expect("another incarnation was deleted");
    assert_eq!(survivor["metadata"]["uid"], namesake["metadata"]["uid"]);
    assert_eq!(continues_once(stage, &sandbox).await, "work\n");
}

pub async fn with_no_evidence_the_fallback_frees_the_hold(stage: &mut Stage) {
    let sandbox = erased(stage, "unheard").await;
    stage.deployment.steer(Duration::from_hours(101)).await;
    stage.run_saver(&sandbox).await.exited(0);
    let owed = save(&stage.reaches(&sandbox, SaveState::Owed).await);
    assert_eq!((owed.outcome(), owed.proof()), (HoldOutcome::Abandoned, Proof::Unspecified));
    assert_eq!(stage.platform.attached("unheard", &owed.attachment_ids[0]).await, tree(&[("work", "unheard")]));
    assert_eq!(continues_once(stage, &sandbox).await, "", "files with no proof are not the workspace's");
    assert_eq!(stage.api.finalizers(CLAIMS, &sandbox.claim()).await, [SAVE], "they are still owed");

    stage.api.put_out_of_service("unheard").await;
    stage.run_saver(&sandbox).await.exited(0);
    stage.removed(&sandbox).await;
}
