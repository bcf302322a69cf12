//! Companies that use the same names, request ids and files never see or affect each other, and what is another's or
//! private is answered like what does not exist.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;

use belay_api::Reason;
use belay_api::recovery::{Ending, SaveState};
use belay_api::workspace::ExportSnapshotRequest;
use belay_client::request_id;
use serde_json::{Value, json};
use tonic::{Code, Status};
use uuid::Uuid;

use crate::matrix::cast::{Cast, Ids, Who};
use crate::matrix::rows;
use crate::support::api::{Api, text};
use crate::support::deployment::Deployment;
use crate::support::platform::{Platform, facts, failure, is_offered, refused, run_id, save, tree, unpack};
use crate::support::sandbox::Sandbox;
use crate::support::{eventually, machine};

const WORK: [(&str, &str); 1] = [("work", "the same in both")];

/// A company whose task `t` has had a failed run that saved [`WORK`], and is offered again in the pool `pool`.
struct Company {
    id: String,
    owner: Api,
    platform: Api,
    typed: Platform,
    /// Each mutation that made it so, with its caller and its reply.
    history: Vec<(Api, &'static str, Value, Value)>,
    /// What Belay called the things that it made.
    made: Value,
}

impl Company {
    async fn start(deployment: &Deployment, name: &str) -> Self {
        deployment.bootstrap(name).await;
        let [owner, platform] =
            ["owner", "platform"].map(|it| Api::of(deployment).with(&deployment.token_text(name, it)));
        let id = text(&owner.call("WhoAmI", json!({})).await, "/principal/company_id");
        let typed = deployment.client(deployment.token(name, "platform"));
        let mut company = Self { id, owner, platform, typed, history: Vec::new(), made: Value::Null };
        company.populate().await;
        company
    }

    /// Every company's nth mutation has the same request id.
    async fn change(&mut self, caller: &Api, rpc: &'static str, mut request: Value) -> Value {
        request["request_id"] = Uuid::from_u128(self.history.len() as u128 + 1).to_string().into();
        let reply = caller.call(rpc, request.clone()).await;
        self.history.push((caller.clone(), rpc, request, reply.clone()));
        reply
    }

    async fn populate(&mut self) {
        let (owner, platform) = (&self.owner.clone(), &self.platform.clone());
        self.change(owner, "PutMember", json!({"name": "ada", "role": "ROLE_OPERATOR"})).await;
        self.change(owner, "PutAgent", json!({"name": "agent", "responsible_person": "ada"})).await;
        let key = self.change(owner, "CreateToken", json!({"principal_name": "agent"})).await;
        let workspace = self.change(platform, "CreateWorkspace", json!({"stored_name": "site"})).await;
        let workspace = text(&workspace, "/workspace/id");
        let facts =
            json!({"agent_id": "agent", "workspace_id": workspace, "pool": "pool", "retry_policy": {"delay": "0s"}});
        self.change(platform, "PutTask", json!({"task_id": "t", "facts": facts})).await;
        let attachment = self.change(owner, "AddAttachment", json!({"task_id": "t", "tar": tree(&WORK)})).await;

        let started = self.typed.start("t").await;
        let sandbox = Sandbox::ready(&self.typed, &started).await;
        sandbox.write(WORK[0].0, WORK[0].1);
        let failed = json!({"run_id": run_id(&started), "failure": {"ending": "ENDING_TRANSIENT"}});
        self.change(platform, "FinishRun", failed).await;
        let task = self.typed.until("t", |task| is_offered(task) && save(task).state() == SaveState::Complete).await;
        self.made = json!({
            "token": key["token"],
            "credential": key["credential"]["id"],
            "workspace": workspace,
            "attachment": attachment["attachment"]["id"],
            "run": run_id(&started),
            "snapshot": save(&task).snapshot_id,
            "action": task.actions[0].id,
            "continuation": task.continuation.unwrap().id,
        });
    }

    fn made(&self, what: &str) -> &str {
        self.made[what].as_str().unwrap()
    }

    async fn lists(&self) -> Value {
        json!({
            "tasks": self.owner.call("ListTasks", json!({})).await["tasks"],
            "actions": self.owner.call("ListActions", json!({"include_settled": true})).await["actions"],
            "attachments": self.owner.call("ListAttachments", json!({"task_id": "t"})).await["attachments"],
            "principals": self.owner.call("ListPrincipals", json!({})).await["principals"],
            "tokens": self.owner.call("ListTokens", json!({})).await["credentials"],
        })
    }

    /// The decision log, once it has caught up with a call made now.
    async fn decisions(&self) -> Value {
        self.owner.with(self.made("token")).call("GetTask", json!({"task_id": "t"})).await;
        let log = async |request: Value| self.owner.call("ListDecisions", request).await["decisions"].clone();
        eventually("the decision log", async || log(json!({"principal_name": "agent"})).await != json!([])).await;
        log(json!({"page_size": 1000})).await
    }

    async fn is_whole(&self) -> bool {
        let (workspace_id, snapshot_id) = (self.made("workspace").into(), self.made("snapshot").into());
        let export = self
            .typed
            .workspaces()
            .export_snapshot(ExportSnapshotRequest { workspace_id, snapshot_id, ..Default::default() })
            .await;
        let Ok(pieces) = export else { return false };
        unpack(pieces.into_inner(), |piece| piece.tar).await.is_ok_and(|files| files == tree(&WORK))
    }
}

async fn two_companies() -> (Deployment, Company, Company) {
    let deployment = Deployment::start().await;
    let (acme, globex) = (Company::start(&deployment, "acme").await, Company::start(&deployment, "globex").await);
    (deployment, acme, globex)
}

fn uuids(value: &Value) -> BTreeSet<Uuid> {
    let words = value.to_string();
    words.split(|c: char| !c.is_ascii_hexdigit() && c != '-').filter_map(|word| word.parse().ok()).collect()
}

#[track_caller]
fn assert_disjoint(what: &str, ours: &Value, theirs: &Value) {
    assert!(!uuids(ours).is_empty() && !uuids(theirs).is_empty(), "{what} hold no ids");
    assert!(uuids(ours).is_disjoint(&uuids(theirs)), "{what} share an id:\n{ours}\n{theirs}");
}

/// Checks that two refusals are equal in code, message and details, once each real id stands for its made-up twin.
#[track_caller]
fn assert_alike(what: &str, real: &Status, made_up: &Status, twins: &[(&str, &str)]) {
    let whole =
        |status: &Status| format!("{:?} {} {}", status.code(), status.message(), status.details().escape_ascii());
    let swapped = twins.iter().fold(whole(made_up), |reply, (real, made_up)| reply.replace(made_up, real));
    assert_eq!(whole(real), swapped, "{what}");
}

/// An id of the same form and length that names nothing.
fn twin(id: &str) -> String {
    if id.len() == 64 { Uuid::new_v4().simple().to_string().repeat(2) } else { request_id() }
}

#[tokio::test]
async fn lists_and_receipts_are_each_companys_own() {
    let deployment = Deployment::start().await;
    let acme = Company::start(&deployment, "acme").await;
    let alone = acme.lists().await;
    let globex = Company::start(&deployment, "globex").await;

    let theirs = globex.lists().await;
    for (list, length) in [("tasks", 1), ("actions", 1), ("attachments", 1), ("principals", 4), ("tokens", 3)] {
        assert_eq!([&alone, &theirs].map(|lists| lists[list].as_array().unwrap().len()), [length; 2], "{list}");
        assert_disjoint(list, &alone[list], &theirs[list]);
    }
    assert_disjoint("decisions", &acme.decisions().await, &globex.decisions().await);
    for (caller, rpc, request, first) in acme.history.iter().chain(&globex.history) {
        assert_eq!(caller.call(rpc, request.clone()).await, *first, "a repeated {rpc}");
    }

    let bearer = json!({"subject": {"token": acme.made("token")}});
    assert_eq!(acme.platform.call("Authenticate", bearer.clone()).await["principal"]["name"], "agent");
    assert_eq!(globex.platform.call("Authenticate", bearer).await["principal"], Value::Null);

    let agent_reads = async |it: &Company| it.owner.with(it.made("token")).try_call("ListTasks", json!({})).await;
    let read_before = agent_reads(&acme).await.unwrap();
    globex.owner.call("StopRun", json!({"task_id": "t"})).await;
    globex.owner.call("RemovePrincipal", json!({"name": "agent"})).await;
    globex.owner.call("PutMember", json!({"name": "ada", "role": "ROLE_VIEWER"})).await;
    assert_eq!(refused(agent_reads(&globex).await), Reason::Unauthenticated);
    assert_eq!(agent_reads(&acme).await.unwrap(), read_before);
    assert_eq!(acme.lists().await, alone);
}

#[tokio::test]
async fn one_caller_has_separate_receipts_in_each_company() {
    let (deployment, acme, globex) = two_companies().await;
    let admin = Api::of(&deployment).with(&deployment.token_text("acme", "instance-admin"));
    for (rpc, mut request) in [
        ("CreateToken", json!({"principal_name": "ada"})),
        ("CreateWorkspace", json!({"stored_name": "second"})),
        ("AddAttachment", json!({"task_id": "t", "tar": tree(&WORK)})),
        ("StopRun", json!({"task_id": "t"})),
    ] {
        request["request_id"] = request_id().into();
        let ours = admin.within(&acme.id).call(rpc, request.clone()).await;
        assert_disjoint(rpc, &ours, &admin.within(&globex.id).call(rpc, request.clone()).await);
        assert_eq!(admin.within(&acme.id).call(rpc, request).await, ours, "a repeated {rpc}");
    }
}

#[tokio::test]
async fn streams_carry_only_their_own_companys_news() {
    let deployment = Deployment::start().await;
    let acme = Company::start(&deployment, "acme").await;
    let mut watch = acme.owner.open("WatchTask", json!({"task_id": "t"})).await.unwrap();
    let mut claims = acme.typed.claim("pool", 10).await;
    let mut task = watch.next().await.unwrap()["task"].clone();
    assert_eq!(claims.next().await.id, acme.made("continuation"));

    let globex = Company::start(&deployment, "globex").await;
    assert_eq!(globex.typed.claim("pool", 10).await.next().await.id, globex.made("continuation"));
    let retitle = |title| json!({"task_id": "t", "facts": {"title": title}, "update_mask": "title"});
    globex.platform.call("PutTask", retitle("theirs")).await;
    globex.owner.call("RemovePrincipal", json!({"name": "platform"})).await;

    // Whatever had leaked would come before these.
    let changed = acme.platform.call("PutTask", retitle("ours")).await["task"].clone();
    (task["facts"]["title"], task["version"]) = ("ours".into(), changed["version"].clone());
    assert_eq!(watch.next().await.unwrap()["task"], task);
    let facts = json!({"agent_id": "agent", "pool": "pool", "retry_policy": {"delay": "0s"}});
    acme.platform.call("PutTask", json!({"task_id": "next", "facts": facts})).await;
    acme.typed.finish(&acme.typed.start("next").await, failure(Ending::Transient)).await;
    assert_eq!(claims.next().await.task_id, "next");
}

#[tokio::test]
async fn equal_files_share_no_stored_object() {
    let (deployment, acme, globex) = two_companies().await;
    let store = deployment.path("data/objects");
    let keys: Vec<_> = machine::files(&store).into_keys().filter(|key| !key.starts_with("marks/")).collect();
    let [ours, theirs] = [&acme, &globex].map(|company| {
        let prefix = format!("{}/{}/", company.id, company.made("workspace"));
        keys.iter().filter(|key| key.starts_with(&prefix)).map(|key| store.join(key)).collect::<Vec<_>>()
    });
    assert_eq!(ours.len() + theirs.len(), keys.len(), "a key lacks its company: {keys:#?}");
    assert!(acme.is_whole().await && globex.is_whole().await);

    // Written in place, so that a hard link would be damaged too.
    for object in &ours {
        fs::write(object, vec![0; object.metadata().unwrap().size() as usize]).unwrap();
    }
    assert_eq!((acme.is_whole().await, globex.is_whole().await), (false, true));
    fs::remove_dir_all(store.join(&acme.id)).unwrap();
    assert_eq!((acme.is_whole().await, globex.is_whole().await), (false, true));

    assert_eq!(globex.typed.attached("t", globex.made("attachment")).await, tree(&WORK));
    let next = Sandbox::ready(&globex.typed, &globex.typed.start("t").await).await;
    assert_eq!(next.read(WORK[0].0), WORK[0].1);
}

#[tokio::test]
async fn another_companys_id_is_answered_like_one_that_names_nothing() {
    let (_deployment, acme, globex) = two_companies().await;
    let (owner, platform, target) =
        (&acme.owner, &acme.platform, |action, run| json!({"task_id": "t", "action_id": action, "run_id": run}));
    let (own_run, own_workspace) = (acme.made("run"), acme.made("workspace"));
    // Equal files have equal snapshot ids, so the foreign snapshot must hold something else.
    let added = globex.owner.call("AddAttachment", json!({"task_id": "t", "tar": {"only": "theirs"}})).await;
    let mut foreign = globex.made.clone();
    foreign["snapshot"] = added["attachment"]["snapshot_id"].clone();
    let export = json!({"workspace_id": globex.made("workspace"), "snapshot_id": foreign["snapshot"]});
    globex.owner.call("ExportSnapshot", export).await;
    acme.typed.put("empty", facts("")).await;

    for (caller, rpc, what, request) in [
        (owner, "GetRun", "run", json!({"run_id": "$"})),
        (platform, "Heartbeat", "run", json!({"run_id": "$"})),
        (platform, "FinishRun", "run", json!({"run_id": "$", "result": {}})),
        (owner, "GetHold", "run", json!({"run_id": "$"})),
        (platform, "GetHold", "run", json!({"run_id": "$"})),
        (platform, "CheckpointSandbox", "run", json!({"run_id": "$"})),
        (platform, "UploadCheckpoint", "run", json!({"run_id": "$", "tar": {}})),
        (owner, "RecoverWorkspace", "run", json!({"target": target(acme.made("action"), "$")})),
        (owner, "RecoverWorkspace", "action", json!({"target": target("$", own_run)})),
        (owner, "GetWorkspace", "workspace", json!({"workspace_id": "$"})),
        (platform, "GetWorkspace", "workspace", json!({"workspace_id": "$", "company_id": globex.id})),
        (platform, "SetWorkspacePrivacy", "workspace", json!({"workspace_id": "$", "privacy": {"private": true}})),
        (platform, "PutTask", "workspace", json!({"task_id": "empty", "facts": {"workspace_id": "$"}})),
        (platform, "ExportSnapshot", "workspace", json!({"workspace_id": "$", "snapshot_id": acme.made("snapshot")})),
        (owner, "ExportSnapshot", "snapshot", json!({"workspace_id": own_workspace, "snapshot_id": "$"})),
        (owner, "ReadAttachment", "attachment", json!({"task_id": "t", "attachment_id": "$"})),
        (platform, "StartRun", "continuation", json!({"task_id": "t", "continuation_id": "$"})),
        (owner, "RevokeToken", "credential", json!({"credential_id": "$"})),
        (platform, "RevokeToken", "credential", json!({"credential_id": "$"})),
    ] {
        let (real, case) = (foreign[what].as_str().unwrap(), format!("{rpc} with a foreign {what}"));
        let refusal = async |id: &str| {
            let request = request.to_string().replace('$', id).parse().unwrap();
            caller.try_call(rpc, request).await.expect_err(&case)
        };
        let made_up = twin(real);
        let reply = refusal(real).await;
        assert_ne!(reply.code(), Code::InvalidArgument, "{case}: {reply}");
        assert_alike(&case, &reply, &refusal(&made_up).await, &[(real, &made_up)]);
    }
}

/// It asks the matrix's rows, and so covers each RPC that is added.
#[tokio::test]
async fn a_private_task_or_workspace_is_answered_like_one_that_does_not_exist() {
    let cast = Cast::start().await;
    let (mut absent, mut twins) = (cast.private.clone(), Vec::new());
    let Ids { task, child, workspace, run, dead_run, action, attachment, snapshot, .. } = &mut absent.ids;
    for id in [task, child, workspace, run, dead_run, action, attachment, snapshot] {
        let made_up = twin(id);
        twins.push((std::mem::replace(id, made_up.clone()), made_up));
    }
    let twins: Vec<_> = twins.iter().map(|(real, made_up)| (real.as_str(), made_up.as_str())).collect();

    // A workspace's name is unique in its company, so making one cannot hide that the name is taken. A line is never refused,
    // and `trail::lines` compares those.
    let unlike = ["CreateWorkspace", "DiagnoseWorkspace"];
    for row in rows::all().iter().filter(|row| cast.names_a_place(row) && !unlike.contains(&row.rpc)) {
        for who in [Who::Owner, Who::Viewer, Who::Lead, Who::Run, Who::Hold, Who::Connector, Who::ForeignPlatform] {
            let case = format!("{} by {who:?}", row.rpc);
            let (real, made_up) = tokio::join!(cast.ask(who, row, &cast.private), cast.ask(who, row, &absent));
            assert_alike(&case, &real.expect_err(&case), &made_up.expect_err(&case), &twins);
        }
    }
}
