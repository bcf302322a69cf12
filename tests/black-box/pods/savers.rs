//! What a saver may do, and what becomes of one that goes wrong.

use std::fs;
use std::path::Path;

use belay_api::Reason;
use belay_api::provider::SendFilesRequest;
use belay_api::provider::send_files_request::Content;
use belay_api::recovery::*;
use belay_api::workspace::{HoldOutcome, PurgeWorkspaceRequest};
use belay_client::{Connection, Token, request_id};
use futures::channel::mpsc;
use futures::future::select;
use futures::{FutureExt, stream};
use serde_json::{Value, json};

use super::api::{CLAIMS, items, text};
use super::stage::{SAVE, Sandbox, Stage};
use crate::support::platform::{archive, refused, save, tree};
use crate::support::process::Process;
use crate::support::{eventually, in_time};

async fn token(stage: &Stage, saver: &Value) -> Token {
    let variables = items(&saver["spec"]["containers"][0]["env"]);
    let variable = variables.iter().find(|it| it["name"] == "BELAY_SAVER_TOKEN").unwrap();
    Token::new(&stage.kubelet.value(saver, variable).await).unwrap()
}

fn piece(tar: &[u8]) -> SendFilesRequest {
    SendFilesRequest { content: Some(Content::Tar(tar.into())) }
}

async fn is_refused(replica: &Connection, token: &Token) {
    let forged = stream::iter([piece(&archive(&[("work", "forged")]))]);
    assert_eq!(refused(replica.saver(token).send_files(forged).await), Reason::Unauthenticated);
}

/// Has one more attempt made, once the last one's saver is gone.
pub async fn retry(stage: &Stage, sandbox: &Sandbox) {
    eventually("the saver to go", async || stage.has_no_saver(sandbox).await).await;
    assert_eq!(stage.owner.retry(sandbox.task(), sandbox.run()).await, RetryOutcome::Accepted);
}

async fn is_saved(stage: &Stage, sandbox: &Sandbox) {
    stage.reaches(sandbox, SaveState::Complete).await;
    assert_eq!(stage.head(sandbox).await, tree(&[("work", sandbox.task())]));
    stage.removed(sandbox).await;
}

pub async fn a_saver_can_only_read_and_has_only_its_token(stage: &mut Stage) {
    let no_saver_yet = async |sandbox: &Sandbox| {
        stage.reaches(sandbox, SaveState::AwaitingEvidence).await;
        assert!(stage.has_no_saver(sandbox).await, "its run's word is no proof");
    };
    let sandbox = stage.worked("read-only", no_saver_yet).await;
    let saver = stage.saver(&sandbox).await;
    let (spec, container) = (&saver["spec"], &saver["spec"]["containers"][0]);
    let claim = json!({"claimName": sandbox.claim(), "readOnly": true});
    assert_eq!(spec["volumes"], json!([{"name": "sandbox", "persistentVolumeClaim": claim}]));
    assert_eq!(container["volumeMounts"], json!([{"name": "sandbox", "mountPath": "/sandbox", "readOnly": true}]));
    let variables: Vec<_> = items(&container["env"]).iter().map(|it| text(&it["name"])).collect();
    assert_eq!(variables, ["BELAY_WORKSPACE_ADDRESS", "BELAY_SAVER_MARK", "BELAY_SAVER_TOKEN"]);
    assert_eq!((&container["env"][2]["value"], &container["envFrom"]), (&Value::Null, &Value::Null));
    assert_eq!((&spec["automountServiceAccountToken"], &spec["restartPolicy"]), (&json!(false), &json!("Never")));
    let user = json!({"runAsNonRoot": true, "runAsUser": 65532, "runAsGroup": 65532, "supplementalGroups": [65532]});
    assert_eq!(spec["securityContext"], user, "the sandbox's user, and no fsGroup to change its modes");

    let with_its_token = stage.deployment.client(token(stage, &saver).await);
    let workspace = &sandbox.started.run.as_ref().unwrap().workspace_id;
    assert_eq!(refused(with_its_token.get_workspace(workspace).await), Reason::Unauthenticated);
    stage.kubelet.run(&saver).await.exited(0);
    is_saved(stage, &sandbox).await;
}

pub async fn the_saver_of_a_root_agent_can_read_other_users_files(stage: &mut Stage) {
    let sandbox = stage.create(stage.first_run("as-root").await, |it| {
        it.pod["spec"]["securityContext"] = json!({"runAsUser": 0});
        it.run("printf as-root > work");
    });
    let sandbox = sandbox.await;
    stage.kubelet.run(&sandbox.pod).await.exited(0);
    let saver = stage.saver(&sandbox).await;
    assert_eq!(saver["spec"]["containers"][0]["securityContext"], json!({"capabilities": {"add": ["DAC_OVERRIDE"]}}));
    stage.kubelet.run(&saver).await.exited(0);
    is_saved(stage, &sandbox).await;
}

pub async fn a_token_works_once_for_one_attempt_at_one_replica(stage: &mut Stage) {
    let (sandbox, own) = (stage.worked("tokens", async |_| {}).await, stage.deployment.connect("workspace"));
    let first = stage.saver(&sandbox).await;
    let earlier = token(stage, &first).await;
    stage.kubelet.end_with(&first, 137, "out of memory").await;
    stage.fails_with(&sandbox, "out of memory").await;
    retry(stage, &sandbox).await;

    let current = token(stage, &stage.saver(&sandbox).await).await;
    is_refused(&own, &earlier).await;
    is_refused(&own, &Token::new(&sandbox.started.hold_token).unwrap()).await;
    let other = stage.deployment.serve("workspace", "127.0.0.1:0").await;
    is_refused(&Connection::new(&other.address, None).unwrap(), &current).await;
    drop(other);

    // Of two calls at once, one is let in. It sends a whole file and no end marker, which must not pass for a save.
    let call = || {
        let ((sender, pieces), mut client) = (mpsc::unbounded(), own.saver(&current));
        sender.unbounded_send(piece(&archive(&[("work", "half")])[..1024])).unwrap();
        (sender, async move { client.send_files(pieces).await }.boxed())
    };
    let ((one, first), (two, second)) = (call(), call());
    let (loser, winner) = in_time("a refusal", select(first, second)).await.factor_first();
    assert_eq!(refused(loser), Reason::Unauthenticated);
    drop((one, two));
    let _ = in_time("the call's end", winner).await;
    let failed = save(&stage.fails_with(&sandbox, "cut short").await);
    assert_eq!((failed.state(), failed.outcome()), (SaveState::Scheduled, HoldOutcome::Unspecified));
    retry(stage, &sandbox).await;

    let last = stage.saver(&sandbox).await;
    let mut again = stage.kubelet.command(&last, &last["spec"]["containers"][0]).await;
    stage.kubelet.run(&last).await.exited(0);
    Process::spawn(&mut again).output().await.exited(1).said("no save at this replica waits for that token");
    is_saved(stage, &sandbox).await;
}

pub async fn a_volume_that_is_not_the_sandbox_is_never_saved_and_goes_with_a_purge(stage: &mut Stage) {
    type Spoil = fn(&Path);
    let cases: [(&str, &str, Spoil); 3] = [
        ("emptied", "has no mark", |volume| fs::remove_dir_all(volume).unwrap()),
        ("rootless", "has lost its directory", |volume| fs::remove_dir_all(volume.join("files")).unwrap()),
        ("foreign", "was filled for another run", |volume| {
            let mark = fs::read_to_string(volume.join("mark")).unwrap();
            fs::write(volume.join("mark"), format!("{}{}", request_id(), &mark[36..])).unwrap();
        }),
    ];
    for (task, why, spoil) in cases {
        let sandbox = stage.worked(task, async |it: &Sandbox| spoil(&stage.kubelet.volume(&it.claim()))).await;
        // One for the save, and one for the fallback that follows a refusal at once.
        for _ in 0..2 {
            stage.run_saver(&sandbox).await.exited(1).said(why);
        }
        let owed = save(&stage.reaches(&sandbox, SaveState::Owed).await);
        assert!(owed.outcome() == HoldOutcome::Abandoned && owed.failure.contains(why), "{owed:?}");
        assert_eq!((owed.snapshot_id.as_str(), stage.head(&sandbox).await), ("", tree(&[])));
        assert_eq!(stage.api.finalizers(CLAIMS, &sandbox.claim()).await, [SAVE]);

        if task == "emptied" {
            let request = PurgeTaskRequest { request_id: request_id(), task_id: task.into() };
            stage.platform.recovery().purge_task(request).await.unwrap();
        } else {
            let workspace_id = sandbox.started.run.as_ref().unwrap().workspace_id.clone();
            let request = PurgeWorkspaceRequest { request_id: request_id(), workspace_id };
            stage.platform.workspaces().purge_workspace(request).await.unwrap();
        }
        assert_eq!(stage.api.get(CLAIMS, &sandbox.claim()).await, None, "a purge that succeeds has erased it");
        stage.removed(&sandbox).await;
    }
}

pub async fn a_saver_that_fails_or_never_starts_says_why(stage: &mut Stage) {
    let gate = |template: &mut Value| template["spec"]["schedulingGates"] = json!([{"name": "test/closed"}]);
    stage.restart_workspace("saver_patience = '100ms'", gate).await;
    let sandbox = stage.worked("troubled", async |_| {}).await;
    stage.fails_with(&sandbox, "did not call within 100ms: Pending, Scheduling is blocked").await;
    eventually("the saver to go", async || stage.has_no_saver(&sandbox).await).await;

    stage.restart_workspace("", |template| template["spec"]["serviceAccountName"] = "missing".into()).await;
    retry(stage, &sandbox).await;
    stage.fails_with(&sandbox, "Kubernetes refused to make a saver").await;
    eventually("its Secret to go", async || stage.has_no_saver(&sandbox).await).await;

    let half_a_pair = json!([{"name": "BELAY_KEY_FILE", "value": "key.pem"}]);
    stage.restart_workspace("", |template| template["spec"]["containers"][0]["env"] = half_a_pair).await;
    retry(stage, &sandbox).await;
    stage.run_saver(&sandbox).await.exited(2);
    stage.fails_with(&sandbox, "BELAY_KEY_FILE is set, so set BELAY_CERTIFICATE_FILE too").await;
    eventually("the saver to go", async || stage.has_no_saver(&sandbox).await).await;

    stage.restart_workspace("", |_| {}).await;
    retry(stage, &sandbox).await;
    stage.run_saver(&sandbox).await.exited(0);
    is_saved(stage, &sandbox).await;
}
