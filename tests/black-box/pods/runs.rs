//! `belay sandbox` inside a pod.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use belay_api::provider::Proof;
use belay_api::recovery::*;
use belay_api::workspace::pull_sandbox_response::Step;
use belay_api::workspace::{AttachmentKind, GetHoldRequest, HoldOutcome, PullSandboxRequest};
use belay_api::{Reason, Refusal};
use futures::channel::mpsc;
use futures::{StreamExt, stream};
use rustix::process::Signal;
use serde_json::json;

use super::api::{CLAIMS, PODS, text};
use super::stage::{Objects, Sandbox, Stage};
use crate::support::platform::{facts, failure, is_offered, refused, save, status, tree};
use crate::support::sandbox::{as_hold, fill};
use crate::support::{eventually, in_time};

pub async fn a_failed_run_is_saved_to_the_bucket_and_continues_in_another_pod(stage: &mut Stage) {
    let script = "echo draft > work; mkdir bin; printf 'cat work' > bin/show; chmod 750 bin/show; ln -s work link
                  head -c 3000000 /dev/urandom > large; test -z \"$BELAY_HOLD_TOKEN\" && exit 3";
    let first = stage.create(stage.first_run("continued").await, |it| it.run(script)).await;
    // As a kubelet leaves it for an fsGroup.
    fs::set_permissions(stage.kubelet.volume(&first.claim()), fs::Permissions::from_mode(0o2775)).unwrap();
    stage.kubelet.run(&first.pod).await.exited(3).said("the command exited with 3");
    stage.run_saver(&first).await.exited(0);
    let task = stage.platform.until("continued", is_offered).await;
    let saved = save(&task);
    assert_eq!((saved.outcome(), saved.proof()), (HoldOutcome::Saved, Proof::PodTerminated));
    assert_eq!(task.latest_run.unwrap().ending(), Ending::Unclassified);
    stage.removed(&first).await;

    let company = sqlx::query_scalar("SELECT company_id::text FROM belay_workspace.holds WHERE task_id = 'continued'");
    let company: String = company.fetch_one(&stage.deployment.database).await.unwrap();
    let packs = format!("{company}/{}/packs/", first.started.run.as_ref().unwrap().workspace_id);
    assert!(!stage.bucket.as_ref().unwrap().names(&packs).await.is_empty());
    // So the files can come from nowhere but the bucket.
    let old = stage.kubelet.volume(&first.claim());
    let large = fs::read(old.join("files/large")).unwrap();
    fs::remove_dir_all(old).unwrap();
    fs::remove_dir_all(stage.deployment.path("data")).unwrap();
    stage.restart_workspace("", |_| {}).await;

    let script = "sh bin/show && echo final >> link && mv large ../large";
    let second = stage.create(stage.platform.start("continued").await, |it| it.run(script)).await;
    assert_eq!(stage.kubelet.run(&second.pod).await.exited(0).stdout, "draft\n");
    let new = stage.kubelet.volume(&second.claim());
    assert!(fs::read(new.join("large")).unwrap() == large);
    assert_eq!(new.join("files/bin/show").metadata().unwrap().permissions().mode() & 0o777, 0o750);
    assert_eq!(new.join("files/bin").metadata().unwrap().permissions().mode() & 0o2000, 0, "it is not setgid");
    assert_ne!(status(&stage.platform.get("continued").await), TaskStatus::Done, "its files are not saved yet");
    stage.run_saver(&second).await.exited(0);
    stage.platform.until("continued", |task| status(task) == TaskStatus::Done).await;
    let both = "draft\nfinal\n";
    assert_eq!(stage.head(&second).await, tree(&[("bin/show", "cat work"), ("link", both), ("work", both)]));
    stage.removed(&second).await;
}

pub async fn a_pod_that_is_told_to_stop_has_not_succeeded(stage: &mut Stage) {
    let script = "trap 'printf tidied > work; exit 0' TERM; echo ready; read _";
    let evicted = stage.create(stage.first_run("evicted").await, |it| it.run(script)).await;
    let container = stage.kubelet.start(&evicted.pod).await;
    container.prints("ready").await;
    stage.api.delete(PODS, evicted.name(), None).await;
    container.signal(Signal::TERM);
    stage.kubelet.reap(&evicted.pod, container).await.exited(130);
    stage.run_saver(&evicted).await.exited(0);
    let run = stage.platform.until("evicted", is_offered).await.latest_run.unwrap();
    assert_eq!((run.ending(), run.text.as_str()), (Ending::Transient, "the pod was told to stop"));
    assert_eq!(stage.head(&evicted).await, tree(&[("work", "tidied")]));

    // This one gets no signal, and hears of an operator's Stop from a heartbeat.
    let change = |it: &mut Objects| {
        it.run(script);
        it.agent()["command"].as_array_mut().unwrap().insert(3, "--heartbeat=50ms".into());
    };
    let stopped = stage.create(stage.first_run("stopped").await, change).await;
    let container = stage.kubelet.start(&stopped.pod).await;
    container.prints("ready").await;
    stage.platform.stop("stopped").await.unwrap();
    stage.kubelet.reap(&stopped.pod, container).await.exited(130);
    stage.run_saver(&stopped).await.exited(0);
    let task = stage.reaches(&stopped, SaveState::Complete).await;
    assert_eq!((task.latest_run.unwrap().ending(), task.continuation), (Ending::Stopped, None));
}

/// Reads a whole archive, and ends the call with no word that it was written.
async fn pull_and_hang_up(stage: &Stage, sandbox: &Sandbox) {
    let (open, rest) = mpsc::unbounded();
    // A claim that is made before the files came counts for nothing.
    let requests = stream::iter([PullSandboxRequest { run_id: sandbox.run().into(), written: true }]).chain(rest);
    let mut client = as_hold(&stage.platform, &sandbox.started).workspaces();
    let mut replies = client.pull_sandbox(requests).await.unwrap().into_inner();
    while let Some(Step::Tar(_)) = in_time("an archive", replies.message()).await.unwrap().unwrap().step {}
    drop(open);
    let refusal = Refusal::from(in_time("the call's end", replies.message()).await.unwrap_err());
    assert!(refusal.reason == Reason::Unavailable && refusal.message.contains("did not confirm"), "{refusal:?}");
}

pub async fn an_interrupted_pull_is_not_marked_filled(stage: &mut Stage) {
    let given_up = stage.registered("unfilled", |_| {}).await;
    assert_eq!(refused(fill(&stage.platform, &given_up.started).await), Reason::SandboxMismatch, "a pod must pull");
    pull_and_hang_up(stage, &given_up).await;
    stage.kubelet.end_with(&given_up.pod, 1, "").await;
    assert_eq!(save(&stage.reaches(&given_up, SaveState::Complete).await).outcome(), HoldOutcome::Unused);
    stage.removed(&given_up).await;

    let repeated = stage.registered("refilled", |it| it.agent()["args"] = json!([])).await;
    pull_and_hang_up(stage, &repeated).await;
    let files = stage.kubelet.volume(&repeated.claim()).join("files");
    fs::create_dir(&files).unwrap();
    fs::write(files.join("half"), "of an earlier fill").unwrap();
    // These are the steps of a platform that has a launcher of its own.
    let step = async |step: &str| {
        let mut pod = repeated.pod.clone();
        pod["spec"]["containers"][0]["command"] = json!(["/opt/belay/belay", "sandbox", step, "--json"]);
        stage.kubelet.start(&pod).await.output().await
    };
    step("register").await.exited(0);
    step("checkpoint").await.exited(1).said("before a checkpoint");
    let filled = step("fill").await.exited(0).json();
    // Once it is filled, another fill must not undo the agent's work.
    fs::write(files.join("work"), "kept").unwrap();
    assert_eq!(step("fill").await.exited(0).json(), filled);
    let taken = step("checkpoint").await.exited(0).json();
    let workspace = &repeated.started.run.as_ref().unwrap().workspace_id;
    assert_eq!(stage.owner.exported(workspace, text(&taken["snapshot_id"])).await, tree(&[("work", "kept")]));
    stage.kubelet.end_with(&repeated.pod, 0, "").await;
    stage.run_saver(&repeated).await.exited(0);
    stage.reaches(&repeated, SaveState::Complete).await;
    assert_eq!(stage.head(&repeated).await, tree(&[("work", "kept")]));
}

pub async fn a_volume_that_cannot_be_written_ends_the_run(stage: &mut Stage) {
    let sandbox = stage.create(stage.first_run("unwritable").await, |it| it.run("true")).await;
    fs::write(stage.kubelet.volume(&sandbox.claim()).join("scratch"), "in the way").unwrap();
    stage.kubelet.run(&sandbox.pod).await.exited(1).said("cannot write the sandbox's volume");
    let task = stage.reaches(&sandbox, SaveState::Complete).await;
    assert_eq!(
        (save(&task).outcome(), task.latest_run.unwrap().ending()),
        (HoldOutcome::Unused, Ending::Configuration)
    );
}

pub async fn a_checkpoint_outlives_its_volume(stage: &mut Stage) {
    let change = |it: &mut Objects| {
        it.run("printf early > ../next; mv ../next work; echo written; read _");
        it.agent()["command"][4] = "100ms".into();
    };
    let sandbox = stage.create(stage.first_run("checkpointed").await, change).await;
    let mut container = stage.kubelet.start(&sandbox.pod).await;
    container.prints("written").await;
    let workspace = &sandbox.started.run.as_ref().unwrap().workspace_id;
    eventually("a checkpoint", async || {
        let request = GetHoldRequest { run_id: sandbox.run().into(), ..Default::default() };
        let hold = stage.owner.workspaces().get_hold(request).await.unwrap().into_inner().hold.unwrap();
        let checkpoint = hold.checkpoint_snapshot_id;
        !checkpoint.is_empty() && !stage.owner.exported(workspace, &checkpoint).await.is_empty()
    })
    .await;

    container.kill().await;
    stage.api.erase(CLAIMS, &sandbox.claim()).await;
    stage.platform.finish(&sandbox.started, failure(Ending::Transient)).await;
    stage.kubelet.end_with(&sandbox.pod, 137, "").await;
    let owed = save(&stage.reaches(&sandbox, SaveState::Owed).await);
    assert!(owed.failure.contains("is missing, or was replaced"), "{owed:?}");
    let [attachment] = &stage.platform.attachments("checkpointed").await[..] else { panic!("{owed:?}") };
    assert_eq!(attachment.kind(), AttachmentKind::Checkpoint);
    assert_eq!(stage.platform.attached("checkpointed", &attachment.id).await, tree(&[("work", "early")]));
    assert_eq!(stage.head(&sandbox).await, tree(&[]), "a checkpoint never becomes the head");
}

pub async fn a_command_has_its_context_and_can_record_effects_and_report(stage: &mut Stage) {
    let facts = TaskFacts { agent_id: "limited".into(), ..facts(&stage.platform.stored("limited").await) };
    stage.platform.put("limited", facts).await;
    fs::write(stage.kubelet.volume("ca").join("given.json"), r#"{"hint": "from the platform"}"#).unwrap();
    let change = |it: &mut Objects| {
        it.run(
            "grep -q 'from the platform' $BELAY_CONTEXT || exit 9
             for _ in 1 2; do belay effect run --key mail -- sh -c 'printf sent >> work' || exit 8; done
             belay report rate-limit --after 1h",
        );
        let command = it.agent()["command"].as_array_mut().unwrap();
        command.splice(3..3, [json!("--context"), json!("/etc/belay/given.json")]);
    };
    let sandbox = stage.create(stage.platform.start("limited").await, change).await;
    stage.kubelet.run(&sandbox.pod).await.exited(0);
    stage.run_saver(&sandbox).await.exited(0);
    assert_eq!(stage.reaches(&sandbox, SaveState::Complete).await.latest_run.unwrap().ending(), Ending::RateLimit);
    assert_eq!(stage.head(&sandbox).await, tree(&[("work", "sent")]));
}
