//! Purging a task.

use belay_api::Reason;
use belay_api::authority::{Role, Trust};
use belay_api::provider::Liveness;
use belay_api::recovery::finish_run_request::Report;
use belay_api::recovery::*;
use belay_client::{Token, request_id};
use serde_json::json;

use super::{Scan, Site};
use crate::support::api::text;
use crate::support::eventually;
use crate::support::platform::*;
use crate::support::provider::{External, Fault};
use crate::support::saves::Scene;

const TASK: &str = "zqtask-id";
const PLANTED: [(&str, &str); 19] = [
    ("id", "belay_recovery.tasks.blocker_ids"),
    ("id", "belay_recovery.continuations.wait_key"),
    ("id", "belay_recovery.actions.repair_task_id"),
    ("id", "belay_workspace.holds.task_id"),
    ("id", "belay_authority.credentials.task_ids"),
    ("id", "belay_authority.receipts.reply"),
    ("title", "belay_recovery.receipts.reply"),
    ("message", "belay_recovery.messages"),
    ("payload", "belay_recovery.effects"),
    ("result", "belay_recovery.runs"),
    ("evidence", "belay_recovery.reconciliations"),
    ("gate", "belay_recovery.gates"),
    ("gate", "belay_recovery.events"),
    ("name", "/packs/"),
    ("content", "/packs/"),
    ("checkpoint", "/packs/"),
    ("attached", "/packs/"),
    ("secret", "/packs/"),
    ("key", "belay_workspace.exceptions"),
];

impl Site {
    async fn purge_task(&self, task: &str) -> Result<serde_json::Value, tonic::Status> {
        self.owner.try_call("PurgeTask", json!({"task_id": task})).await
    }

    /// Three runs: two that are saved, of which the second leaves only `landed`, and one whose files stay owed.
    async fn live_a_life(&mut self) -> External {
        let (platform, owner) = (self.scene.platform.clone(), self.scene.owner.clone());
        let first = self.scene.provider.start(&platform, TASK).await;
        first.sh("printf zqtask-checkpoint > draft").await;
        self.platform.call("CheckpointSandbox", json!({"run_id": first.run_id()})).await;
        first.sh("rm draft; printf zqtask-content > zqtask-name").await;
        let sender = self.owner.with(&first.started.run_token);
        let description = json!({"kind": "EFFECT_KIND_COMMAND", "summary": "a post", "payload": "zqtask-payload"});
        sender.call("BeginEffect", json!({"task_id": TASK, "key": "zqtask-effect", "description": description})).await;
        let sent = json!({"task_id": TASK, "key": "zqtask-effect", "attempt": 1, "outcome": "SEND_OUTCOME_DELIVERED"});
        sender.call("CompleteEffect", sent).await;
        let result = RunResult { next_step: NextStep::Done.into(), text: "zqtask-result".into(), ..Default::default() };
        first.finish(Report::Result(result)).await;
        self.scene.reaches(TASK, SaveState::Complete).await;

        owner.reopen(TASK).await.unwrap();
        let second = self.scene.provider.start(&platform, TASK).await;
        second.sh("rm zqtask-name; printf landed > landed").await;
        second.finish(failure(Ending::UnknownOutcome)).await;
        let action = self.scene.reaches(TASK, SaveState::Complete).await.actions.remove(0);
        let target = json!({"task_id": TASK, "action_id": action.id, "run_id": action.run_id});
        let evidence = "zqtask-evidence, as the provider's console shows";
        let reconcile = json!({"target": target, "execution": "EXECUTION_NOT_PERFORMED", "evidence": evidence});
        self.owner.call("ReconcileExecution", reconcile).await;

        let third = self.scene.provider.start(&platform, TASK).await;
        third.sh("printf zqtask-owed > owed").await;
        third.fail(Fault::Unreadable);
        third.finish(failure(Ending::Configuration)).await;
        self.scene.deployment.exhaust(TASK, 1).await;
        let target = Some(self.scene.target(TASK).await);
        let abandon = AbandonHoldRequest { request_id: request_id(), target, reason: "zqtask-reason".into() };
        owner.repairs().abandon_hold(abandon).await.unwrap();
        self.scene.reaches(TASK, SaveState::Owed).await;
        third
    }

    /// Makes a task that the purged one blocks, one that it repairs, and one that waits for the workspace behind it.
    async fn surround(&self, workspace: &str) -> PutTaskRequest {
        let platform = &self.scene.platform;
        let blocked = TaskFacts { blocker_ids: vec![TASK.into()], ..facts("") };
        let put = PutTaskRequest {
            request_id: request_id(),
            task_id: "blocked".into(),
            facts: Some(blocked),
            ..Default::default()
        };
        platform.recovery().put_task(put.clone()).await.unwrap();
        assert_eq!(platform.queue("blocked").await.ahead_task_id, TASK);

        platform.put("repaired", facts("")).await;
        platform.finish(&platform.start("repaired").await, failure(Ending::Configuration)).await;
        let action = platform.get("repaired").await.actions.remove(0).id;
        self.owner
            .call("DelegateAction", json!({"task_id": "repaired", "action_id": action, "repair_task_id": TASK}))
            .await;

        let gate = json!({"scope": "GATE_SCOPE_SUBTREE", "key": TASK, "reason": "zqtask-gate", "person": "owner"});
        self.owner.call("SetGate", json!({"gate": gate})).await;
        self.owner.call("ClearGate", json!({"scope": "GATE_SCOPE_SUBTREE", "key": TASK})).await;
        let opened = "SELECT count(*) FROM belay_recovery.events WHERE kind = 'gate_opened'";
        eventually("the gate", async || self.scene.deployment.count(opened).await == 1).await;
        self.owner.call("PostMessage", json!({"task_id": TASK, "text": "zqtask-message"})).await;
        platform.until(TASK, is_offered).await;
        platform.put("behind", facts(workspace)).await;
        assert_eq!(platform.queue("behind").await.ahead_task_id, TASK);
        self.owner.call("SetGate", json!({"gate": gate})).await;
        put
    }
}

pub async fn nothing_of_a_task_stays_and_its_neighbours_go_on(site: &mut Site) {
    let (platform, admin) = (site.scene.platform.clone(), site.scene.deployment.admin("owner"));
    let neighbour = site.scene.working("neighbour").await;
    neighbour.finish(result(NextStep::Done)).await;
    let workspace = site.scene.saved("neighbour").await.facts.unwrap().workspace_id;
    let earlier = platform.get_workspace(&workspace).await.unwrap().head_snapshot_id;
    let put = json!({"request_id": request_id(), "task_id": TASK,
        "facts": {"agent_id": "agent", "workspace_id": workspace, "title": "zqtask-title"}});
    site.platform.call("PutTask", put.clone()).await;
    let owing = site.live_a_life().await;
    let notes = json!({"task_id": "neighbour", "tar": {"notes": "the neighbour's"}});
    let notes = text(&site.owner.call("AddAttachment", notes).await, "/attachment/id");
    let files = json!({"log": "zqtask-attached", "zqtask-key/.env": "zqtask-secret", "notes": "the neighbour's"});
    site.owner.call("AddAttachment", json!({"task_id": TASK, "tar": files})).await;
    admin.put_agent("scoped", "owner", Trust::Standard).await.unwrap();
    let key = async |tasks| {
        site.scene.deployment.client(Token::new(&admin.create_token("scoped", tasks).await.unwrap().0).unwrap())
    };
    let (only, wider) = (key(&[TASK]).await, key(&[TASK, "neighbour"]).await);
    let put_blocked = site.surround(&workspace).await;
    site.logged(TASK).await;
    Scan::of(&site.scene.deployment).await.finds("zqtask", &PLANTED);
    let mut watching = platform.watch(TASK).await.unwrap();
    let cursor = text(&site.owner.call("WatchEvents", json!({})).await, "/cursor");

    let purge = json!({"request_id": request_id(), "task_id": TASK});
    site.owner.call("PurgeTask", purge.clone()).await;
    site.logged("neighbour-was-asked-about-later").await;
    Scan::of(&site.scene.deployment).await.lacks("zqtask");

    assert_eq!(ends(&mut watching).await, Reason::NotFound);
    assert_eq!(owing.liveness().await, Liveness::Destroyed);
    site.scene.deployment.quiet().await;
    assert!(is_offered(&platform.get("blocked").await) && is_offered(&platform.get("behind").await));
    let mut events = site.owner.open("WatchEvents", json!({"cursor": cursor})).await.unwrap();
    events.next().await.unwrap();
    let events = events.next().await.unwrap().to_string();
    assert!(events.contains("task_purged") && events.contains("access_changed"), "{events}");

    let head = platform.get_workspace(&workspace).await.unwrap().head_snapshot_id;
    assert_eq!(platform.exported(&workspace, &head).await, tree(&[("landed", "landed"), ("work", "neighbour")]));
    assert_eq!(platform.exported(&workspace, &earlier).await, tree(&[("work", "neighbour")]));
    assert_eq!(platform.attached("neighbour", &notes).await, tree(&[("notes", "the neighbour's")]));
    assert_eq!(refused(only.try_get("neighbour").await), Reason::Unauthenticated, "a key never widens");
    assert!(wider.try_get("neighbour").await.is_ok());
    assert_eq!(refused(wider.try_get("blocked").await), Reason::NotFound);
    let replayed = platform.recovery().put_task(put_blocked).await.unwrap().into_inner().task.unwrap();
    assert_eq!((replayed.version, replayed.facts.unwrap().blocker_ids), (1, Vec::new()));

    assert_eq!(
        refused(site.platform.try_call("PutTask", put).await),
        Reason::NotFound,
        "a late repeat revives nothing"
    );
    site.owner.call("PurgeTask", purge.clone()).await;
    assert_eq!(refused(site.purge_task(TASK).await), Reason::NotFound);
    platform.put(TASK, facts("")).await;
    site.owner.call("PurgeTask", purge).await;
    assert_eq!(platform.get(TASK).await.version, 1, "a repeat leaves a later task of that id alone");
    let lines = "SELECT count(*) FROM belay_recovery.events WHERE kind = 'task_purged'";
    assert_eq!(site.scene.deployment.count(lines).await, 1);
    platform.stop("behind").await.unwrap();
}

pub async fn what_is_at_work_or_has_children_is_refused(site: &mut Site) {
    let (platform, run) = (site.scene.platform.clone(), site.scene.working("busy").await);
    let workspace = platform.get("busy").await.facts.unwrap().workspace_id;
    let refusals = async |site: &Site| {
        [
            refused(site.purge_task("busy").await),
            refused(site.owner.try_call("PurgeWorkspace", json!({"workspace_id": workspace})).await),
            refused(site.instance.try_call("PurgeCompany", json!({"company_id": site.company})).await),
        ]
    };
    let before = platform.get("busy").await;
    assert_eq!(refusals(site).await, [Reason::RunLive, Reason::FilesUnsettled, Reason::RunLive]);
    site.purge(&["task", "busy", "--yes"]).await.exited(1).said("`belay stop busy` stops it");
    assert_eq!(platform.get("busy").await, before);

    run.fail(Fault::HeldOpen);
    run.finish(result(NextStep::Done)).await;
    assert_eq!(refusals(site).await, [Reason::FilesUnsettled; 3]);
    run.mend();
    let before = site.scene.saved("busy").await;

    platform.put("child", TaskFacts { parent_id: "busy".into(), ..facts("") }).await;
    assert_eq!(refused(site.purge_task("busy").await), Reason::HasChildren);
    let operator = site.scene.deployment.member("operator", Role::Operator).await;
    let request = PurgeTaskRequest { request_id: request_id(), task_id: "child".into() };
    assert_eq!(refused(operator.recovery().purge_task(request).await), Reason::PermissionDenied);
    site.purge(&["task", "child"]).await.exited(2).said("add --yes");
    assert_eq!(platform.get("busy").await, before);

    let purged = site.purge(&["task", "child", "--yes", "--json"]).await.exited(0);
    assert_eq!(purged.json(), json!({"purged": "task", "id": "child"}));
    site.purge_task("busy").await.unwrap();
}

pub async fn an_upload_that_outlasts_its_task_leaves_nothing(site: &mut Site) {
    let Scene { platform, deployment, .. } = &site.scene;
    let workspace = platform.stored("uploaded-to").await;
    platform.put("uploading", facts(&workspace)).await;
    let (pieces, upload) = futures::channel::mpsc::unbounded();
    let first = AddAttachmentRequest { request_id: request_id(), task_id: "uploading".into(), tar: Vec::new() };
    pieces.unbounded_send(first).unwrap();
    let purge = async {
        let begun = "SELECT FROM belay_workspace.repositories WHERE workspace_id = $1::uuid";
        let begun = || sqlx::query(begun).bind(&workspace).fetch_optional(&deployment.database);
        eventually("the upload", async || begun().await.unwrap().is_some()).await;
        site.purge_task("uploading").await.unwrap();
        let mut archive = tar::Builder::new(Vec::new());
        archive.append_path_with_name(deployment.path("belay.toml"), "late").unwrap();
        let tar = archive.into_inner().unwrap();
        pieces.unbounded_send(AddAttachmentRequest { tar, ..Default::default() }).unwrap();
        pieces.close_channel();
    };
    let (added, ()) = tokio::join!(async { platform.recovery().add_attachment(upload).await }, purge);
    assert_eq!(refused(added), Reason::NotFound);
    assert_eq!(
        deployment.count("SELECT count(*) FROM belay_workspace.attachments WHERE task_id = 'uploading'").await,
        0
    );
}

pub async fn a_purge_that_is_cut_short_is_finished(site: &mut Site) {
    for (task, restarts) in [("zqrepeated", false), ("zqresumed", true)] {
        let platform = site.scene.platform.clone();
        platform.put(task, facts("")).await;
        site.owner.call("AddAttachment", json!({"task_id": task, "tar": {"log": format!("{task}-attached")}})).await;
        site.scene.deployment.service("workspace").process.kill().await;
        assert_eq!(refused(site.purge_task(task).await), Reason::Unavailable);
        Scan::of(&site.scene.deployment).await.finds(task, &[("attached", "/packs/")]);
        assert_eq!(refused(platform.try_put(task, facts("")).await), Reason::Unavailable, "its id is not free yet");

        if restarts {
            site.scene.deployment.service("recovery").process.kill().await;
            site.scene.deployment.revive("workspace").await;
            site.scene.deployment.revive("recovery").await;
            let unfinished = "SELECT count(*) FROM belay_recovery.task_purges";
            eventually("the purge", async || site.scene.deployment.count(unfinished).await == 0).await;
        } else {
            // Its receipt answers, should the service finish the purge first.
            let repeat = json!({"request_id": request_id(), "task_id": task});
            assert_eq!(refused(site.owner.try_call("PurgeTask", repeat.clone()).await), Reason::Unavailable);
            site.scene.deployment.revive("workspace").await;
            eventually("a repeat", async || site.owner.try_call("PurgeTask", repeat.clone()).await.is_ok()).await;
        }
        Scan::of(&site.scene.deployment).await.lacks(task);
    }
}
