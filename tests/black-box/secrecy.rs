//! Tokens and users' text are planted in calls that succeed and calls that are refused, and then looked for wherever
//! they must not be.

use std::fs;

use belay_api::recovery::finish_run_request::Report;
use belay_api::recovery::{NextStep, RunResult, SaveState};
use belay_api::workspace::ExceptionKind;
use belay_api::{Reason, Refusal};
use rustix::process::Signal;
use serde_json::{Value, json};
use sqlx::{AssertSqlSafe, PgPool};

use crate::support::api::{Api, text};
use crate::support::collector::Collector;
use crate::support::platform::{facts, run_id, save, tree};
use crate::support::provider::Fault;
use crate::support::saves::{ONE_ATTEMPT, Scene};

/// Every planted text repeats this, so that even a short piece of one is found.
const STEM: &str = "zqxj";
/// For each service, a call that it must have logged and traced.
const MARKERS: [(&str, &str); 3] =
    [("authority", "/CreateToken"), ("workspace", "/RegisterSandbox"), ("recovery", "/FinishRun")];

fn body(what: &str) -> String {
    format!("{STEM}{STEM} {what} {STEM}{STEM} {STEM}")
}

fn hex(text: &str) -> String {
    text.bytes().map(|byte| format!("{byte:02x}")).collect()
}

/// The first line that holds `needle` as text, as a `bytea` prints it, or as a slice of bytes does.
fn find<'a>(haystack: &'a str, needle: &str) -> Option<&'a str> {
    let listed = format!("{:?}", needle.as_bytes());
    let forms = [needle, &hex(needle), listed.trim_matches(['[', ']'])];
    let at = forms.iter().find_map(|form| haystack.find(form))?;
    haystack[haystack[..at].rfind('\n').map_or(0, |end| end + 1)..].lines().next()
}

#[track_caller]
fn assert_absent(place: &str, haystack: &str, needles: &[String]) {
    for needle in needles {
        assert_eq!(find(haystack, needle), None, "{place} must not hold {needle}");
    }
}

/// Every row of every table of the three schemas, one to a line.
async fn dump(database: &PgPool) -> String {
    let tables = "SELECT format('%I.%I', schemaname, tablename) FROM pg_tables WHERE schemaname LIKE 'belay%'";
    let mut rows = Vec::new();
    for table in sqlx::query_scalar::<_, String>(tables).fetch_all(database).await.unwrap() {
        let select = AssertSqlSafe(format!("SELECT '{table} ' || whole::text FROM {table} whole"));
        rows.extend(sqlx::query_scalar::<_, String>(select).fetch_all(database).await.unwrap());
    }
    rows.join("\n")
}

struct Planter {
    scene: Scene,
    owner: Api,
    platform: Api,
    tokens: Vec<String>,
    /// The message and the details of each refusal.
    errors: String,
}

impl Planter {
    async fn start(settings: &str) -> Self {
        let scene = Scene::with(&format!("{settings}\n{ONE_ATTEMPT}")).await;
        let tokens = ["owner", "platform", "instance-admin", "recovery", "workspace"];
        let tokens: Vec<_> = tokens.map(|name| scene.deployment.token_text("acme", name)).into();
        let api = Api::of(&scene.deployment);
        Self { owner: api.with(&tokens[0]), platform: api.with(&tokens[1]), scene, tokens, errors: String::new() }
    }

    /// Makes a call that may be refused.
    async fn attempt(&mut self, caller: &Api, rpc: &str, request: Value) -> Option<Reason> {
        let status = caller.try_call(rpc, request).await.err()?;
        let refusal = Refusal::from(status.clone());
        // A conflict hands the current task to a caller who may read it.
        let details = if refusal.reason == Reason::VersionConflict { &[] } else { status.details() };
        self.errors += &format!("{rpc}: {} {}\n", status.message(), details.escape_ascii());
        Some(refusal.reason)
    }

    async fn refused(&mut self, caller: &Api, rpc: &str, request: Value, reason: Reason) {
        assert_eq!(self.attempt(caller, rpc, request).await, Some(reason), "{rpc}");
    }

    async fn token(&mut self, request: Value) -> Value {
        let created = self.owner.call("CreateToken", request).await;
        self.tokens.push(text(&created, "/token"));
        created
    }

    async fn make_tokens(&mut self) {
        self.owner.call("PutAgent", json!({"name": "agent", "responsible_person": "owner"})).await;
        self.owner.call("PutService", json!({"name": "connector", "kind": "PRINCIPAL_KIND_CONNECTOR"})).await;
        self.token(json!({"principal_name": "agent"})).await;
        self.token(json!({"principal_name": "agent", "task_ids": ["failed"]})).await;
        self.token(json!({"principal_name": "connector"})).await;
        let revoked = self.token(json!({})).await;
        self.owner.call("RevokeToken", json!({"credential_id": revoked["credential"]["id"]})).await;
        let (signed, signature) = self.tokens[0].rsplit_once('.').unwrap();
        let forged = format!("{signed}.{}", signature.chars().rev().collect::<String>());
        self.tokens.extend([forged, "not-a-token-but-somebodys-password".into(), "oversized".repeat(1000)]);
    }

    /// Each token goes to each service as a header, and to authority in a body.
    async fn use_tokens(&mut self) {
        let (platform, question) = (self.platform.clone(), json!({"operation": "OPERATION_LIST_TASKS"}));
        for token in self.tokens.clone() {
            let bearer = platform.with(&token);
            self.attempt(&bearer, "ListDecisions", json!({"page_size": 1})).await;
            self.attempt(&bearer, "GetTask", json!({"task_id": "failed"})).await;
            self.attempt(&bearer, "CreateWorkspace", json!({"stored_name": "site"})).await;
            let answer = platform.call("Authorize", json!({"subject": {"token": token}, "question": question})).await;
            self.errors += &format!("Authorize: {}\n", answer["rejection"]);
            let padded = json!({"subject": {"token": token}, "questions": vec![json!({}); 2_001]});
            self.refused(&platform, "BatchAuthorize", padded, Reason::InvalidArgument).await;
        }
        let mistaken = json!({"credential_id": self.tokens[0]});
        self.refused(&platform, "RevokeToken", mistaken, Reason::InvalidArgument).await;
    }

    /// A title, a failure's text and a stop reason.
    async fn fail_a_run(&mut self) {
        let (owner, platform) = (&self.owner.clone(), &self.platform.clone());
        let mut put = json!({"task_id": "failed", "facts": {"agent_id": "agent", "title": body("title")}});
        platform.call("PutTask", put.clone()).await;
        self.refused(owner, "PutTask", put.clone(), Reason::PermissionDenied).await;
        put["expected_version"] = 0.into();
        self.refused(platform, "PutTask", put.clone(), Reason::VersionConflict).await;
        put["facts"]["title"] = body("title").repeat(1000).into();
        self.refused(platform, "PutTask", put, Reason::InvalidArgument).await;

        let started = self.scene.platform.start("failed").await;
        let failure = json!({"ending": "ENDING_CONFIGURATION", "text": body("failure")});
        let finish = json!({"run_id": run_id(&started), "failure": failure});
        self.refused(owner, "FinishRun", finish.clone(), Reason::PermissionDenied).await;
        platform.with(&started.run_token).call("FinishRun", finish).await;
        self.tokens.push(started.run_token);
        self.refused(platform, "StartRun", json!({"task_id": "failed"}), Reason::BoardDecides).await;

        let stop = |task| json!({"task_id": task, "reason": body("stop reason")});
        owner.call("StopRun", stop("failed")).await;
        self.refused(owner, "StopRun", stop("unknown"), Reason::NotFound).await;
        self.refused(platform, "StartRun", json!({"task_id": "failed"}), Reason::TaskStopped).await;
    }

    async fn target(&self, task: &str) -> Value {
        let target = self.scene.target(task).await;
        json!({"task_id": target.task_id, "action_id": target.action_id, "run_id": target.run_id})
    }

    /// Files, a result's text, a note and evidence.
    async fn repair_a_save(&mut self) {
        let (owner, platform) = (&self.owner.clone(), &self.platform.clone());
        let run = self.scene.working("saved").await;
        self.tokens.extend([run.started.run_token.clone(), run.started.hold_token.clone()]);
        run.sh(&format!("echo {} > work", body("file"))).await;
        let hold = &platform.with(&run.started.hold_token);
        for (caller, rpc, mut upload) in [
            (hold, "UploadCheckpoint", json!({"run_id": run.run_id()})),
            (owner, "AddAttachment", json!({"task_id": "saved"})),
        ] {
            upload["tar"] = json!({"notes": body("file")});
            caller.call(rpc, upload.clone()).await;
            upload["tar"] = STEM.repeat(512).into();
            self.refused(caller, rpc, upload, Reason::InvalidArgument).await;
        }

        run.fail(Fault::Unreadable);
        run.finish(Report::Result(RunResult {
            next_step: NextStep::Done.into(),
            text: body("result"),
            ..Default::default()
        }))
        .await;
        self.scene.deployment.exhaust("saved", 1).await;
        let target = self.target("saved").await;
        let confirm = json!({"target": target, "owner": "nobody", "stopped": true, "evidence": body("evidence")});
        self.refused(platform, "ConfirmOwnerStop", confirm.clone(), Reason::PermissionDenied).await;
        self.refused(owner, "ConfirmOwnerStop", confirm, Reason::OwnerMismatch).await;
        self.refused(owner, "RecordFileRepair", json!({"target": target, "evidence": STEM}), Reason::InvalidArgument)
            .await;
        run.mend();
        owner.call("RetryExport", json!({"target": target, "note": body("note")})).await;
        let task = self.scene.reaches("saved", SaveState::Complete).await.latest_run.unwrap();
        let files = self.scene.owner.exported(&task.workspace_id, &task.save.unwrap().snapshot_id).await;
        assert_eq!(files["work"].trim(), body("file"));

        let run = self.scene.exhausted("repaired", Report::Result(RunResult::default())).await;
        let target = self.target(run.task()).await;
        owner.call("RecordFileRepair", json!({"target": target, "evidence": body("evidence")})).await;
        self.scene.reaches("repaired", SaveState::Complete).await;
    }
}

#[tokio::test]
async fn no_token_or_body_reaches_a_log_a_span_or_an_error_and_no_token_a_table() {
    let mut collector = Collector::start();
    let settings = format!("[telemetry]\nlog = 'trace'\notlp_endpoint = '{}'", collector.endpoint);
    let mut planter = Planter::start(&settings).await;
    planter.make_tokens().await;
    planter.fail_a_run().await;
    planter.repair_a_save().await;
    planter.use_tokens().await;

    // A token's other parts can be made again by anyone, so its signature is the secret.
    let Planter { scene: Scene { deployment, .. }, tokens, errors, .. } = &mut planter;
    let signatures = tokens.iter().map(|token| token.rsplit('.').next().unwrap().chars().take(24).collect());
    let secret = fs::read_to_string(deployment.path("authority.secret")).unwrap().trim().to_owned();
    let secrets: Vec<String> = signatures.chain([secret]).collect();
    let planted = [&secrets[..], &[STEM.into()]].concat();

    for marker in ["UNAUTHENTICATED", "was revoked", "is malformed"] {
        assert!(find(errors, marker).is_some(), "no error says {marker}");
    }
    assert_absent("an error", errors, &planted);

    // A service that shuts down writes its last lines, spans and decisions.
    for service in std::mem::take(&mut deployment.services).into_iter().rev() {
        service.process.signal(Signal::TERM);
        let (name, output) = (service.name, service.process.output().await);
        let (_, marker) = MARKERS.iter().find(|(service, _)| *service == name).unwrap();
        let log = output.stdout + &output.stderr;
        assert!(find(&log, marker).is_some() && log.contains(" TRACE "), "{name} did not log {marker} in full");
        assert_absent(&format!("{name}'s log"), &log, &planted);

        let sender = format!("belay-{name}");
        let spans = collector.until("spans", |spans| spans.iter().any(|(service, _)| *service == sender)).await;
        let spans: Vec<_> =
            spans.iter().filter(|(service, _)| *service == sender).map(|it| format!("{it:?}")).collect();
        assert!(find(&spans.join("\n"), marker).is_some(), "{name} did not trace {marker}");
        assert_absent(&format!("{name}'s spans"), &spans.join("\n"), &planted);
    }

    let tables = dump(&deployment.database).await;
    for marker in ["belay_authority.credentials", "belay_workspace.holds", &body("title"), &hex(&body("title"))] {
        assert!(tables.contains(marker), "no table holds {marker}");
    }
    assert_absent("a table", &tables, &secrets);
}

#[tokio::test]
async fn a_file_that_holds_one_of_belays_tokens_is_left_out_of_an_attachment() {
    let mut scene = Scene::with(ONE_ATTEMPT).await;
    // The longest id makes the longest token.
    let task = "t".repeat(255);
    scene.platform.put(&task, facts(&scene.platform.stored("site").await)).await;
    let run = scene.provider.start(&scene.platform, &task).await;
    let (run_token, hold_token) = (&run.started.run_token, &run.started.hold_token);
    let standing = scene.deployment.token_text("acme", "platform");
    let files = [
        ("coloured.log", format!("token \x1b[32m{run_token}\x1b[0m")),
        ("escaped.json", format!(r#"{{"output": "token:\n{hold_token}"}}"#)),
        ("plain.log", format!("authorization: Bearer {run_token}")),
        ("requests.log", format!("GET /?authorization=Bearer%20{standing}")),
    ];
    for (name, text) in &files {
        run.sh(&format!("printf %s '{text}' > {name}")).await;
    }
    run.sh("printf harmless > work").await;
    run.fail(Fault::NoProof);
    run.finish(Report::Result(RunResult::default())).await;
    let fallen_back = |task: &_| !save(task).attachment_ids.is_empty();
    scene.deployment.drive(&task, fallen_back).await;

    let attachment = scene.owner.attachments(&task).await.remove(0);
    assert_eq!(scene.owner.attached(&task, &attachment.id).await, tree(&[("work", "harmless")]));
    let left_out: Vec<_> = attachment.exceptions.iter().map(|it| (&it.path[..], it.kind())).collect();
    assert_eq!(left_out, files.map(|(name, _)| (name.as_bytes(), ExceptionKind::Secret)));
}
