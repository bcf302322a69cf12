//! The matrix's rows: an RPC, and its request as JSON.
//!
//! No cell may change what another finds. So a request changes nothing, fails a precondition, or makes something new
//! under the name `fresh`. A row that names the task, or anything of it, gets a private twin by itself.

use serde_json::{Value, json};

use super::cast::Ids;

type Request = fn(&Ids) -> Value;

/// A version that no task has, so the call is refused once it is permitted.
const STALE: u64 = 1_000_000;
const EVIDENCE: &str = "seen on the provider's console";

pub struct Row {
    pub rpc: &'static str,
    pub request: Request,
    pub note: &'static str,
    pub given: Option<(&'static str, Request)>,
    pub apart: bool,
    pub silent: bool,
}

fn row(rpc: &'static str, request: Request) -> Row {
    Row { rpc, request, note: "", given: None, apart: false, silent: false }
}

impl Row {
    /// Tells it from the RPC's other rows.
    fn note(self, note: &'static str) -> Self {
        Self { note, ..self }
    }

    /// A call that the owner makes before each cell, to make what the cell uses up.
    fn given(self, rpc: &'static str, request: Request) -> Self {
        Self { given: Some((rpc, request)), ..self }
    }

    /// It changes the task, and so gets one that no other row has.
    fn apart(self) -> Self {
        Self { apart: true, ..self }
    }

    /// Its stream has nothing to send, so opening it is passing.
    fn silent(self) -> Self {
        Self { silent: true, ..self }
    }
}

pub fn all() -> Vec<Row> {
    [decisions(), principals(), tokens(), recovery(), repairs(), deciding(), board(), effects(), workspaces(), holds()]
        .into_iter()
        .flatten()
        .collect()
}

fn nothing(_: &Ids) -> Value {
    json!({})
}

fn decisions() -> Vec<Row> {
    fn question() -> Value {
        json!({"operation": "OPERATION_LIST_TASKS"})
    }
    vec![
        row("WhoAmI", nothing),
        row("Authenticate", nothing).note("oneself"),
        row("Authenticate", |it| json!({"subject": {"token": it.token}})).note("a token"),
        row("Authenticate", |_| json!({"subject": {"name": "peer"}})).note("a name"),
        row("Authorize", |_| json!({"question": question()})).note("oneself"),
        row("Authorize", |it| json!({"subject": {"token": it.token}, "question": question()})).note("a token"),
        row("BatchAuthorize", |_| json!({"subject": {"name": "peer"}, "questions": [question()]})).note("a name"),
        row("WatchAccess", nothing),
        row("ListDecisions", |_| json!({"page_size": 1})),
        row("IssueRunTokens", |it| {
            let (company, run, start) = (&it.company, &it.fresh, "2026-01-01T00:00:00Z");
            json!({"company_id": company, "task_id": "other", "run_id": run, "agent_id": "peer", "start_time": start})
        }),
        row("ForgetTask", |it| json!({"company_id": it.company, "task_id": it.fresh})),
        row("ForgetCompany", |it| json!({"company_id": it.company, "validate_only": true})),
    ]
}

fn principals() -> Vec<Row> {
    let viewer: Request = |it| json!({"name": it.fresh, "role": "ROLE_VIEWER"});
    let owner: Request = |it| json!({"name": it.fresh, "role": "ROLE_OWNER"});
    let agent: Request = |it| json!({"name": it.fresh, "responsible_person": "operator"});
    let named: Request = |it| json!({"name": it.fresh});
    vec![
        row("CreateCompany", |it| json!({"name": it.fresh, "owner_name": "first"})),
        row("ListCompanies", nothing),
        row("PutInstanceAdmin", named),
        row("PutMember", viewer).note("a viewer"),
        row("PutMember", owner).note("an owner"),
        row("PutAgent", agent),
        row("PutService", |it| json!({"name": it.fresh, "kind": "PRINCIPAL_KIND_PLATFORM"})),
        row("RemovePrincipal", named).note("an agent").given("PutAgent", agent),
        row("RemovePrincipal", named).note("a viewer").given("PutMember", viewer),
        row("RemovePrincipal", named).note("an owner").given("PutMember", owner),
        row("ListPrincipals", |_| json!({"page_size": 1})),
        row("SetGrant", |_| json!({"principal_name": "peer", "grant": "task:manage_checkouts", "granted": false})),
    ]
}

fn tokens() -> Vec<Row> {
    vec![
        row("CreateToken", nothing).note("one's own"),
        row("CreateToken", |_| json!({"principal_name": "peer"})).note("an agent's"),
        row("CreateToken", |_| json!({"principal_name": "connector"})).note("a connector's"),
        row("CreateToken", |_| json!({"principal_name": "reader"})).note("an admin's"),
        row("CreateToken", |_| json!({"principal_name": "owner"})).note("the owner's"),
        row("ListTokens", nothing).note("the company's"),
        row("ListTokens", |_| json!({"principal_name": "peer"})).note("an agent's"),
        row("RevokeToken", |it| json!({"credential_id": it.credential})).note("an agent's"),
        row("RotateSigningKey", nothing),
        row("RetireSigningKey", |it| json!({"key_id": it.signing_key})),
        row("ListSigningKeys", nothing),
    ]
}

fn recovery() -> Vec<Row> {
    let task: Request = |it| json!({"task_id": it.task});
    vec![
        row(
            "PutTask",
            |it| json!({"task_id": it.task, "facts": {"workspace_id": it.workspace}, "expected_version": STALE}),
        ),
        row("StartRun", |it| json!({"task_id": it.task, "continuation_id": it.fresh})),
        row("Heartbeat", |it| json!({"run_id": it.run})),
        row("Heartbeat", |it| json!({"run_id": it.dead_run})).note("the ended run"),
        // A late report is answered like the first, so it does not matter which cell ends the run.
        row("FinishRun", |it| json!({"run_id": it.run, "result": {"next_step": "NEXT_STEP_DONE"}})).apart(),
        row("StopRun", |it| json!({"task_id": it.task, "run_id": it.dead_run})),
        row("ReopenTask", |it| json!({"task_id": it.task, "expected_version": STALE})),
        row("ClaimContinuations", |it| json!({"pool": it.fresh})).silent(),
        row("GetTask", task),
        row("GetTask", |it| json!({"task_id": it.child})).note("its child"),
        row("WatchTask", task),
        row("ListTasks", nothing),
        row("GetRun", |it| json!({"run_id": it.run})),
        row("ListActions", nothing).note("the company's"),
        row("ListActions", task),
        row("AddAttachment", |it| json!({"task_id": it.task, "tar": {"notes": "text"}})),
        row("PutCompanySettings", nothing),
        row("GetCompanySettings", nothing),
        row("ListAttachments", |it| json!({"task_id": it.task, "page_size": 1})),
        row("ReadAttachment", |it| json!({"task_id": it.task, "attachment_id": it.attachment})),
        // The run is live and has the hold, so each purge is refused once it is permitted.
        row("PurgeTask", task),
        row("PurgeCompany", |it| json!({"company_id": it.company})),
    ]
}

/// The run is live and has no open action, so each repair is refused once it is permitted.
fn repairs() -> Vec<Row> {
    fn target(it: &Ids) -> Value {
        json!({"task_id": it.task, "action_id": it.fresh, "run_id": it.run})
    }
    vec![
        row("RetryTask", |it| json!({"task_id": it.task, "run_id": it.run})),
        row("RecoverWorkspace", |it| json!({"target": target(it)})),
        row("RetryExport", |it| json!({"target": target(it), "note": "mended"})),
        row(
            "ConfirmOwnerStop",
            |it| json!({"target": target(it), "owner": "it", "stopped": true, "evidence": EVIDENCE}),
        ),
        row("ReconstructWorkspace", |it| {
            let given = [&it.attachment];
            json!({"target": target(it), "attachment_ids": given, "acknowledge_loss": true, "evidence": EVIDENCE})
        }),
        row("RecordFileRepair", |it| json!({"target": target(it), "evidence": EVIDENCE})),
        row("AbandonHold", |it| json!({"target": target(it), "reason": "stuck"})),
        row(
            "RepairBaseRef",
            |it| json!({"target": target(it), "base_ref": "main", "expected_base_ref": "old", "expected_workspace_id": it.workspace}),
        ),
        row(
            "ReconcileBranch",
            |it| json!({"target": target(it), "workspace_id": it.workspace, "mode": "BRANCH_MODE_FORWARD"}),
        ),
        row(
            "ReconcileExecution",
            |it| json!({"target": target(it), "execution": "EXECUTION_MIXED", "evidence": EVIDENCE}),
        ),
    ]
}

fn deciding() -> Vec<Row> {
    let task: Request = |it| json!({"task_id": it.task});
    vec![
        row("ResolveAction", |it| {
            let (outcome, status) = ("ACTION_OUTCOME_RESTORED", "TASK_STATUS_TODO");
            json!({"task_id": it.task, "action_id": it.action, "outcome": outcome, "status": status})
        }),
        row("DelegateAction", |it| json!({"task_id": it.task, "action_id": it.action})),
        row("SetGate", |it| json!({"gate": {"scope": "GATE_SCOPE_PROJECT", "key": it.fresh, "person": "owner"}})),
        row("ClearGate", |it| json!({"scope": "GATE_SCOPE_SUBTREE", "key": it.task})),
        row("ListGates", nothing),
        row("PostMessage", |it| json!({"task_id": it.task, "text": "hello"})),
        row("ListMessages", |it| json!({"task_id": it.task, "page_size": 1})),
        row("PutConnection", |it| json!({"connection": {"id": it.fresh, "app": "chat"}})),
        row("PutConversation", task),
        row("ExplainTask", task),
        row("DiagnoseBlockers", task),
        row("DiagnoseWakes", task),
        row("DiagnoseSubtree", task),
        row("WatchEvents", nothing),
    ]
}

fn board() -> Vec<Row> {
    let task: Request = |it| json!({"task_id": it.task});
    vec![
        row("CheckTasks", |_| json!({"page_size": 1})),
        row("ListHeldRuns", |_| json!({"page_size": 1})),
        row("CheckHolds", |_| json!({"page_size": 1})),
        row("CheckSnapshots", nothing),
        row("GetInbox", nothing),
        row("GetOverview", nothing),
        row("SuggestTasks", |_| json!({"task_id": "mistyped"})),
        row("ListRuns", task),
        row("ListAudit", |it| json!({"task_id": it.task, "page_size": 1})),
        row("DiffAttachment", |it| json!({"task_id": it.task, "attachment_id": it.attachment})),
        row("DiagnoseWorkspace", |it| json!({"workspace_id": it.workspace})),
    ]
}

/// The live run's effect, which goes through the connector's connection.
pub fn effect(it: &Ids) -> Value {
    json!({"task_id": it.task, "key": "post", "description": {"kind": "EFFECT_KIND_CHAT_POST", "connection_id": "chat"}})
}

/// How that effect's one attempt ended.
pub fn completion(it: &Ids) -> Value {
    json!({"task_id": it.task, "key": "post", "attempt": 1, "outcome": "SEND_OUTCOME_UNKNOWN"})
}

fn effects() -> Vec<Row> {
    fn target(it: &Ids) -> Value {
        json!({"task_id": it.task, "key": "post", "connection_id": "chat", "attempt": STALE})
    }
    let named: Request = |it| json!({"task_id": it.task, "key": "post"});
    vec![
        row("QueueEffect", effect),
        row("BeginEffect", effect),
        row("BeginEffect", named).note("by key"),
        row("RenewEffect", named),
        row("CompleteEffect", completion),
        row("ClaimEffects", |_| json!({"connection_id": "chat"})).silent(),
        row("GetEffect", named),
        row("ListEffects", nothing).note("the company's"),
        row("ListEffects", |it| json!({"task_id": it.task})),
        row("ResolveEffect", |it| json!({"target": target(it), "decision": "EFFECT_DECISION_CANCEL"})),
        row("ReplayEffect", |it| json!({"target": target(it)})),
        row("ResolveEmail", |it| json!({"target": target(it), "decision": "EFFECT_DECISION_FAILED"})),
    ]
}

fn workspaces() -> Vec<Row> {
    let run: Request = |it| json!({"run_id": it.run});
    vec![
        row("CreateWorkspace", |it| json!({"stored_name": it.fresh})),
        row("CreateWorkspace", |it| json!({"stored_name": it.task})).note("its name").apart(),
        row("GetWorkspace", |it| json!({"workspace_id": it.workspace, "company_id": it.company})),
        row("ListWorkspaces", |_| json!({"page_size": 1})),
        row(
            "SetWorkspacePrivacy",
            |it| json!({"workspace_id": it.workspace, "privacy": {"private": it.private, "grantees": ["reader"]}}),
        ),
        row("RegisterSandbox", |it| {
            let sandbox = json!({"provider": "none", "sandbox": {"sandbox_id": "second", "incarnation_id": "1"}});
            json!({"run_id": it.run, "incarnation": {"external": sandbox}})
        }),
        row("FillSandbox", run),
        row("PullSandbox", run),
        row("CheckpointSandbox", run),
        row("UploadCheckpoint", |it| json!({"run_id": it.run, "tar": {"work": "text"}})),
        row("ExportSnapshot", |it| json!({"workspace_id": it.workspace, "snapshot_id": it.snapshot})),
        row(
            "ImportWorkspace",
            |it| json!({"workspace": {"request_id": it.fresh, "stored_name": it.fresh}, "tar": {"notes": "text"}}),
        ),
        row(
            "CreateWorkspace",
            |it| json!({"stored_name": it.fresh, "source": {"workspace_id": it.workspace, "snapshot_id": it.snapshot}}),
        )
        .note("a copy"),
        row("GetWorkspace", |it| json!({"name": it.task})).note("by name"),
        row("ListSnapshots", |it| json!({"workspace_id": it.workspace})),
        row("InspectBranch", |it| json!({"workspace_id": it.workspace})),
        row("CollectGarbage", |_| json!({"dry_run": true})).note("the company's"),
        row("CollectGarbage", |it| json!({"workspace_id": it.workspace, "dry_run": true})),
        row("GetHold", run),
        row("GetHold", |it| json!({"run_id": it.dead_run})).note("the ended run's"),
        row("PurgeWorkspace", |it| json!({"workspace_id": it.workspace})),
    ]
}

fn holds() -> Vec<Row> {
    fn hold(it: &Ids, run: &str) -> Value {
        json!({"company_id": it.company, "workspace_id": it.workspace, "task_id": it.task, "run_id": run})
    }
    vec![
        row("TakeHold", |it| json!({"hold": hold(it, &it.run)})),
        row("SaveHold", |it| json!({"hold": hold(it, &it.dead_run)})),
        row("ProbeHold", |it| json!({"hold": hold(it, &it.run)})),
        row("AttestStop", |it| json!({"hold": hold(it, &it.run), "owner": "it", "attester": "me"})),
        row(
            "StoreAttachment",
            |it| json!({"company_id": it.company, "task_id": it.task, "attachment_id": it.fresh, "tar": {"notes": "text"}}),
        ),
        row(
            "VerifyAttachments",
            |it| json!({"company_id": it.company, "task_id": it.task, "attachment_ids": [it.attachment]}),
        ),
        row("SetBaseRef", |it| json!({"company_id": it.company, "workspace_id": it.workspace, "base_ref": "main"})),
        row("AlignBranch", |it| json!({"company_id": it.company, "workspace_id": it.workspace})),
        row("FollowHolds", nothing),
        row("FetchAttachments", |it| json!({"company_id": it.company, "task_id": it.task, "page_size": 1})),
        row(
            "FetchAttachmentFiles",
            |it| json!({"company_id": it.company, "task_id": it.task, "attachment_id": it.attachment}),
        ),
        row(
            "FetchAttachmentChanges",
            |it| json!({"company_id": it.company, "task_id": it.task, "attachment_id": it.attachment}),
        ),
        row("EraseTaskFiles", |it| json!({"company_id": it.company, "task_id": it.task})),
        row("EraseCompanyFiles", |it| json!({"company_id": it.company})),
    ]
}
