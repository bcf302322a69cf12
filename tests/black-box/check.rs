//! `belay check` finds what is planted, and takes nothing in flight for it.

use std::fs;

use belay_api::authority::Role;
use belay_api::recovery::*;
use belay_api::workspace::workspace_check_service_server::{WorkspaceCheckService, WorkspaceCheckServiceServer};
use belay_api::workspace::{CheckHoldsRequest, CheckHoldsResponse, CheckSnapshotsRequest, CheckSnapshotsResponse};
use belay_client::{WorkspaceCheckClient, request_id};
use serde_json::json;
use sqlx::AssertSqlSafe;
use tonic::transport::server::{Server, TcpIncoming};
use tonic::{Request, Response, Status};

use crate::support::deciding::{blocked_by, plain, scenarios};
use crate::support::deployment::Deployment;
use crate::support::platform::{facts, failure, result, save};
use crate::support::process::Process;
use crate::support::saves::{ONE_ATTEMPT, Scene};
use crate::terminal::shell::{call, command, printed};

#[tokio::test]
async fn a_check_tells_a_violation_from_work_in_flight() {
    scenarios!(Scene::with(&format!("{ONE_ATTEMPT}lost_after = '10000h'\ncontinuation_delay = '0s'")).await;
        an_empty_company_is_sound,
        work_in_flight_is_counted,
        each_planted_violation_is_found,
        damage_to_the_store_is_found,
        a_private_task_is_checked_and_not_named,
        only_an_administrator_may_check,
        a_service_that_answers_anybody_is_found,
    );
}

/// Each violation as its promise, its task and its sentence.
async fn violations(deployment: &Deployment) -> Vec<String> {
    let output = call(deployment, &["check", "--json"]).await;
    let line =
        |it: &serde_json::Value| ["promise", "task_id", "sentence"].map(|key| it[key].as_str().unwrap()).join(" ");
    let found: Vec<_> = output.json()["violations"].as_array().unwrap().iter().map(line).collect();
    output.exited(i32::from(!found.is_empty()));
    found
}

async fn sql(deployment: &Deployment, statements: &str) {
    let statements = format!("SET LOCAL search_path TO belay_recovery, belay_workspace; {statements}");
    sqlx::raw_sql(AssertSqlSafe(statements)).execute(&deployment.database).await.unwrap();
}

async fn an_empty_company_is_sound(scene: &mut Scene) {
    printed(call(&scene.deployment, &["check"]).await, &["Checked 0 tasks and 0 holds", "No violation was found."]);
}

async fn work_in_flight_is_counted(scene: &mut Scene) {
    scene.working("saved").await.finish(result(NextStep::Done)).await;
    scene.saved("saved").await;
    scene.working("live").await;
    scene.exhausted("stuck", result(NextStep::Done)).await;
    let held = scene.platform.get("stuck").await.facts.unwrap().workspace_id;
    for (task, facts) in [("in-line", facts(&held)), ("blocked", blocked_by(&["live"]))] {
        scene.platform.put(task, facts).await;
        scene.platform.queue(task).await;
    }
    scene.platform.put("twice", plain()).await;
    for _ in 0..2 {
        scene.platform.finish(&scene.platform.start("twice").await, failure(Ending::Transient)).await;
    }
    let mut effects = scene.platform.recovery.effects(&scene.platform.token);
    let description = Some(EffectDescription { kind: EffectKind::Command.into(), ..Default::default() });
    let (task_id, key) = ("live".into(), "mail".into());
    let begin = BeginEffectRequest { request_id: request_id(), task_id, key, description, ..Default::default() };
    effects.begin_effect(begin).await.unwrap();

    let report = call(&scene.deployment, &["check", "--json"]).await.exited(0).json();
    assert_eq!(report["in_flight"], json!({"live_runs": 1, "saves": 1, "continuations": 3}));
    assert_eq!(report["checked"], json!({"tasks": 6, "holds": 3, "snapshots": 4, "bytes": "saved".len()}));
    let quick = call(&scene.deployment, &["check", "--skip-snapshots"]).await;
    printed(quick, &["read back 0 snapshots", "In flight: 1 live run, 1 save, 3 continuations."]);
}

/// What is done to a table's rows, and what must then be said.
const PLANTS: &[(&str, &str, &str, &str)] = &[
    (
        "holds",
        "task_id = 'live'",
        "UPDATE ? SET (workspace_id, epoch) = (SELECT workspace_id, 9 FROM ? WHERE task_id = 'stuck')",
        "ONE_WRITER  its workspace has two holds",
    ),
    (
        "runs",
        "task_id = 'live'",
        "UPDATE ? SET workspace_id = (SELECT workspace_id FROM ? WHERE task_id = 'stuck')",
        "ONE_WRITER live its run holds a workspace that another",
    ),
    (
        "runs",
        "task_id = 'twice'",
        "UPDATE ? SET state = 'running', lease_until = '9999-01-01', ended_at = NULL, ending = NULL, ending_text = NULL",
        "ONE_WRITER twice it has two live runs",
    ),
    ("saves", "outcome = 'saved'", "UPDATE ? SET proof = NULL", "PROOF_BEFORE_TRUST saved its run's files count"),
    ("saves", "outcome = 'saved'", "DELETE FROM ?", "NO_SILENT_LOSS saved its run's result is committed"),
    ("holds", "task_id = 'saved'", "UPDATE ? SET outcome = 'lost'", "NO_SILENT_LOSS  its hold settled otherwise"),
    ("saves", "outcome IS NULL", "DELETE FROM ?", "EVERY_HOLD_SETTLES stuck its run has ended, and no save"),
    ("saves", "outcome IS NULL", "UPDATE ? SET state = 'scheduled'", "EVERY_HOLD_SETTLES stuck its save has a next"),
    (
        "holds",
        "task_id = 'saved'",
        "UPDATE ? SET state = 'closing', outcome = NULL",
        "EVERY_HOLD_SETTLES  recovery takes its hold for settled",
    ),
    ("tasks", "id = 'twice'", "UPDATE ? SET episode_used = episode_allowed + 1", "ONCE twice its episode has had more"),
    ("workspaces", "name = 'live'", "UPDATE ? SET epoch = epoch + 1", "ONE_WRITER  its hold is not settled, and its"),
    ("runs", "task_id = 'live'", "UPDATE ? SET epoch = 9", "ONE_WRITER  its hold has another workspace or epoch"),
    ("holds", "task_id = 'live'", "UPDATE ? SET state = 'settled', outcome = 'lost'", "ONE_WRITER  it is live, and"),
    ("holds", "task_id = 'stuck'", "DELETE FROM ?", "ONE_WRITER  it was started under a hold that does not exist"),
    ("stop_proofs", "true", "DELETE FROM ?", "PROOF_BEFORE_TRUST  its files were saved with no stop proof"),
    ("workspaces", "name = 'saved'", "UPDATE ? SET head = NULL", "NO_SILENT_LOSS  it was the last to save, and its"),
    ("sandboxes", "state = 'in_use'", "UPDATE ? SET state = 'removed'", "NO_SILENT_LOSS  its sandbox is given up"),
    ("snapshots", "origin = 'run'", "DELETE FROM ?", "NO_SILENT_LOSS  its head or an attachment is not among"),
    ("saves", "outcome = 'saved'", "UPDATE ? SET snapshot_id = 'other'", "NO_SILENT_LOSS  its hold saved another"),
    (
        "runs",
        "task_id = 'stuck'",
        "UPDATE ? SET workspace_id = NULL",
        "EVERY_HOLD_SETTLES  it has a hold, and recovery",
    ),
    ("agenda", "task_id = 'stuck'", "DELETE FROM ?", "NOBODY_IS_STRANDED stuck it has a deadline that the worker"),
    ("tasks", "id = 'blocked'", "UPDATE ? SET blocker_ids = '{}'", "NOBODY_IS_STRANDED blocked its continuation waits"),
    (
        "continuations",
        "task_id = 'twice' AND cause = 'failed_run'",
        "UPDATE ? SET source_run_id = id(0)",
        "ONCE twice its run's",
    ),
    (
        "runs",
        "task_id = 'twice'",
        "UPDATE ? SET continuation_id = id(0)",
        "ONCE twice one of its continuations started",
    ),
    (
        "effect_attempts",
        "true",
        "INSERT INTO ? SELECT company_id, task_id, key, 2, phase, sender_id, sender, run_id, began_at FROM effect_attempts",
        "UNKNOWN_STAYS_UNKNOWN live an effect was sent again",
    ),
];

async fn each_planted_violation_is_found(scene: &mut Scene) {
    let deployment = &scene.deployment;
    // These would refuse a plant, which is their job.
    let guards =
        "DROP INDEX one_continuation_per_cause, a_continuation_is_consumed_once, one_undecided_attempt_per_effect,
                    one_hold_per_workspace, one_holder_per_workspace, one_live_run_per_task;
                  ALTER TABLE saves DROP CONSTRAINT saved_files_have_a_proof;
                  ALTER TABLE tasks DROP CONSTRAINT an_episode_keeps_its_budget";
    sql(deployment, guards).await;
    for (table, rows, plant, said) in PLANTS {
        let plant = plant.replace('?', table).replace("id(0)", "'00000000-0000-7000-8000-000000000000'");
        // A replica checks no foreign key.
        let (unchecked, kept) = ("SET LOCAL session_replication_role = replica", "public.kept");
        sql(deployment, &format!("{unchecked}; CREATE TABLE {kept} AS TABLE {table}; {plant} WHERE {rows}")).await;
        let found = violations(deployment).await;
        let put_back = format!("INSERT INTO {table} OVERRIDING SYSTEM VALUE TABLE {kept}; DROP TABLE {kept}");
        sql(deployment, &format!("{unchecked}; DELETE FROM {table}; {put_back}")).await;
        assert!(found.iter().any(|line| line.contains(said)), "{plant}: {found:#?}");
    }
    deployment.check().await;
}

async fn damage_to_the_store_is_found(scene: &mut Scene) {
    let task = scene.platform.get("saved").await;
    let (workspace, deployment) = (&task.facts.as_ref().unwrap().workspace_id, &scene.deployment);
    let mut find = tokio::process::Command::new("find");
    find.arg(deployment.path("data/objects")).args(["-type", "f", "-path", &format!("*{workspace}*")]);
    let packs = Process::spawn(&mut find).output().await.exited(0).stdout;
    let has_work = |pack: &&str| fs::read(pack).unwrap().windows(5).any(|bytes| bytes == b"saved");
    let pack = packs.lines().find(has_work).expect("a file this small is stored as it is");
    let whole = fs::read(pack).unwrap();

    let mut flipped = whole.clone();
    flipped[whole.windows(5).position(|bytes| bytes == b"saved").unwrap()] ^= 1;
    fs::remove_file(pack).unwrap();
    fs::write(pack, flipped).unwrap();
    let said = call(deployment, &["check"]).await.exited(1).stdout;
    let expected = format!("P3 no silent loss: workspace {workspace}: its head cannot be read: pack ");
    assert!(said.starts_with(&expected) && said.ends_with("Found 1 violation.\n"), "{said}");
    call(deployment, &["check", "--skip-snapshots"]).await.exited(0);

    fs::remove_file(pack).unwrap();
    let head = &save(&task).snapshot_id;
    assert_eq!(
        violations(deployment).await,
        [format!("PROMISE_NO_SILENT_LOSS  its head cannot be read: no pack in the repository holds blob {head}")]
    );
    fs::write(pack, whole).unwrap();
    deployment.check().await;
}

async fn a_private_task_is_checked_and_not_named(scene: &mut Scene) {
    scene.platform.put("secret", TaskFacts { private: true, ..plain() }).await;
    scene.platform.start("secret").await;
    sql(&scene.deployment, "DELETE FROM agenda WHERE task_id = 'secret'").await;
    let expected = "PROMISE_NOBODY_IS_STRANDED  it has a deadline that the worker does not know of";
    assert_eq!(violations(&scene.deployment).await, [expected]);
}

async fn only_an_administrator_may_check(scene: &mut Scene) {
    let owner = scene.deployment.admin("owner");
    owner.put_member("otto", Role::Operator).await.unwrap();
    let mut check = command(&scene.deployment, &["check"]);
    let refused = Process::spawn(check.env("BELAY_TOKEN", owner.create_token("otto", &[]).await.unwrap().0));
    assert_eq!(refused.output().await.exited(1).said("check_promises").stdout, "");
}

/// Passes each call on under its own token, whoever made it.
struct OpenDoor(WorkspaceCheckClient);

#[tonic::async_trait]
impl WorkspaceCheckService for OpenDoor {
    async fn check_holds(&self, request: Request<CheckHoldsRequest>) -> Result<Response<CheckHoldsResponse>, Status> {
        self.0.clone().check_holds(request.into_inner()).await
    }

    async fn check_snapshots(
        &self,
        request: Request<CheckSnapshotsRequest>,
    ) -> Result<Response<CheckSnapshotsResponse>, Status> {
        self.0.clone().check_snapshots(request.into_inner()).await
    }
}

async fn a_service_that_answers_anybody_is_found(scene: &mut Scene) {
    let deployment = &scene.deployment;
    let door = OpenDoor(deployment.connect("workspace").workspace_checks(&deployment.token("acme", "owner")));
    let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = format!("http://{}", incoming.local_addr().unwrap());
    tokio::spawn(Server::builder().serve_with_incoming(WorkspaceCheckServiceServer::new(door), incoming));

    let check = Process::spawn(command(deployment, &["check"]).env("BELAY_WORKSPACE_ADDRESS", address));
    let said = check.output().await.exited(1).stdout;
    let is_found =
        |line: &str| line.starts_with("P8 ") && line.contains("the workspace service took a token that nobody");
    assert!(said.lines().any(is_found), "{said}");
}
