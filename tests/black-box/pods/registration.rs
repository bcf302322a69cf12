//! What may become a sandbox, and what the workspace service needs to start.

use belay_api::provider::Proof;
use belay_api::recovery::{Ending, SaveState};
use belay_api::{Reason, Refusal};
use belay_client::request_id;
use serde_json::{Value, json};

use super::api::{CLAIMS, PODS};
use super::kubelet::name;
use super::stage::{Objects, SAVE, STOP_PROOF, Stage, account};
use crate::support::platform::{failure, refused, save};
use crate::support::process::Process;

fn owner(version: &str, kind: &str) -> Value {
    json!([{"apiVersion": version, "kind": kind, "name": "owner", "uid": request_id(), "controller": true}])
}

pub async fn a_pod_that_cannot_be_a_sandbox_is_refused_and_left_alone(stage: &mut Stage) {
    let started = stage.first_run("unfit").await;
    let claim = name(&stage.objects(&started).claim).to_string();
    let refuses = async |pod: &Value, why: &str| {
        let refusal = Refusal::from(stage.register(&started, pod).await.expect_err(why));
        assert!(refusal.reason == Reason::SandboxMismatch && refusal.message.contains(why), "{why}: {refusal:?}");
    };
    type Spoil = fn(&mut Objects);
    let cases: [(&str, Spoil); 12] = [
        ("and the label", |it| it.pod["metadata"]["labels"] = Value::Null),
        ("and the label", |it| it.pod["metadata"]["labels"]["belay.dev/run"] = request_id().into()),
        ("restartPolicy: Never", |it| it.pod["spec"]["restartPolicy"] = "OnFailure".into()),
        ("belongs to a Job", |it| it.pod["metadata"]["ownerReferences"] = owner("batch/v1", "Job")),
        ("must set runAsUser", |it| it.pod["spec"]["securityContext"]["runAsUser"] = Value::Null),
        ("has no volume from", |it| it.pod["spec"]["volumes"][0] = json!({"name": "sandbox", "emptyDir": {}})),
        ("mounts all of", |it| it.agent()["volumeMounts"][0]["subPath"] = "part".into()),
        ("mounts all of", |it| it.agent()["volumeMounts"][0]["subPathExpr"] = "$(BELAY_RUN)".into()),
        ("mounts all of", |it| it.agent()["volumeMounts"][0]["readOnly"] = true.into()),
        ("is missing", |it| it.claim = Value::Null),
        ("has an owner", |it| it.claim["metadata"]["ownerReferences"] = owner("v1", "Pod")),
        ("was another pod's", |it| it.claim["metadata"]["annotations"] = json!({"belay.dev/pod-uid": request_id()})),
    ];
    for (why, change) in cases {
        let change = |it: &mut Objects| {
            it.secret = Value::Null;
            change(it);
        };
        let sandbox = stage.create(started.clone(), change).await;
        refuses(&sandbox.pod, why).await;
        for (kind, name) in [(PODS, sandbox.name()), (CLAIMS, &claim)] {
            stage.api.delete(kind, name, Some(0)).await;
            assert_eq!(stage.api.get(kind, name).await, None, "{why}: it got a finalizer");
        }
    }

    let sandbox = stage.create(started.clone(), |it| it.claim["metadata"]["finalizers"] = json!(["test/keep"])).await;
    let namesake = json!({"metadata": {"name": sandbox.name(), "uid": request_id()}});
    refuses(&namesake, "with that UID").await;
    stage.api.delete(CLAIMS, &claim, None).await;
    refuses(&sandbox.pod, "is being deleted").await;
    stage.api.erase(CLAIMS, &claim).await;
    stage.api.create(CLAIMS, &stage.objects(&started).claim).await;
    stage.kubelet.end_with(&sandbox.pod, 1, "").await;
    refuses(&sandbox.pod, "has ended").await;
    let path = json!({"metadata": {"name": "../secrets/other", "uid": request_id()}});
    assert_eq!(Refusal::from(stage.register(&started, &path).await.unwrap_err()).reason, Reason::InvalidArgument);

    // None of those counted, so the run can still have a sandbox, but only one.
    let pod = async |name: &str| {
        let mut pod = stage.objects(&started).pod;
        pod["metadata"]["name"] = name.into();
        stage.api.create(PODS, &pod).await
    };
    let (first, second) = (pod("first").await, pod("second").await);
    for _ in 0..2 {
        stage.register(&started, &first).await.unwrap();
        assert_eq!(stage.api.finalizers(PODS, "first").await, [STOP_PROOF]);
        assert_eq!(stage.api.finalizers(CLAIMS, &claim).await, [SAVE]);
    }
    refuses(&second, "another sandbox is registered").await;
    assert!(stage.api.finalizers(PODS, "second").await.is_empty());
    stage.kubelet.end_with(&first, 1, "").await;
    stage.reaches(&sandbox, SaveState::Complete).await;

    // A pod that is too late finds its hold closed, which is why "never registered" is a proof.
    let late = stage.create(stage.first_run("late").await, |it| it.run("touch work")).await;
    stage.platform.finish(&late.started, failure(Ending::Transient)).await;
    assert_eq!(save(&stage.reaches(&late, SaveState::Complete).await).proof(), Proof::NeverRegistered);
    assert_eq!(refused(stage.register(&late.started, &late.pod).await), Reason::HoldClosed);
    // It hears so from its registration or from its first heartbeat, whichever is answered first.
    let output = stage.kubelet.run(&late.pod).await;
    assert!(matches!(output.code, Some(1 | 130)), "{output:?}");
    assert!(!stage.kubelet.volume(&late.claim()).join("files").exists());
    assert!(stage.api.finalizers(PODS, late.name()).await.is_empty());
}

pub async fn a_registration_that_was_cut_short_is_still_proven_and_removed(stage: &mut Stage) {
    let sandbox = stage.registered("cut-short", |it| it.pod["spec"]["nodeName"] = Value::Null).await;
    // As if the service had died between its commit and its first patch.
    let bare = json!({"metadata": {"finalizers": null, "annotations": null}});
    stage.api.patch(PODS, sandbox.name(), bare.clone()).await;
    stage.api.patch(CLAIMS, &sandbox.claim(), bare).await;

    stage.platform.finish(&sandbox.started, failure(Ending::Transient)).await;
    assert_eq!(save(&stage.reaches(&sandbox, SaveState::Complete).await).proof(), Proof::PodNeverScheduled);
    stage.removed(&sandbox).await;
}

pub async fn a_missing_rule_is_named_at_the_start(stage: &mut Stage) {
    let kubeconfig = account(&stage.cluster, "lacking", &["patch persistentvolumeclaims", "get nodes"]).await;
    let mut command = stage.deployment.belay("belay_workspace");
    command
        .args(["serve", "workspace"])
        .env("BELAY_LISTEN", "127.0.0.1:0")
        .env("BELAY_TOKEN_FILE", stage.deployment.path("acme/workspace.token"))
        .env("BELAY_PEERS__AUTHORITY", stage.deployment.address("authority").to_string())
        .env("BELAY_WORKSPACE__KUBERNETES__KUBECONFIG", kubeconfig);
    let output = Process::spawn(&mut command).output().await.exited(1);
    output.said("workspace.kubernetes").said("may not patch persistentvolumeclaims, get nodes: grant that");
}
