//! After a purge, a planted string is nowhere in the database or the store. The same scan finds each one before it.

mod scan;
mod tasks;

use std::fs;

use belay_api::Reason;
use belay_api::provider::Liveness;
use belay_api::recovery::*;
use belay_client::request_id;
use serde_json::json;
use sqlx::AssertSqlSafe;
use tokio::process::Command;

use self::scan::Scan;
use crate::support::api::{Api, text};
use crate::support::deciding::scenarios;
use crate::support::eventually;
use crate::support::machine::{Machine, belay, files};
use crate::support::platform::*;
use crate::support::process::{Output, Process};
use crate::support::provider::Fault;
use crate::support::sandbox::Sandbox;
use crate::support::saves::{ONE_ATTEMPT, Scene};

const DIRECTORY: &str = "roots/zqspace-directory";
/// Git compresses nothing, so that the scan can read its objects.
const HISTORY: &str = "git init -qb zqspace-branch; git config core.compression 0
    printf zqspace-content > zqspace-name; git add .
    git -c user.name=n -c user.email=n@example.com commit -qm zqspace-commit; mkfifo zqspace-pipe";

struct Site {
    scene: Scene,
    company: String,
    owner: Api,
    platform: Api,
    instance: Api,
}

impl Site {
    async fn start() -> Self {
        let scene = Scene::with(&format!("{ONE_ATTEMPT}lost_after = '1h'\n")).await;
        // Made early, since the stat cache leaves out files that have only just changed.
        let directory = scene.deployment.path(DIRECTORY);
        fs::create_dir(&directory).unwrap();
        Process::spawn(Command::new("sh").args(["-ec", HISTORY]).current_dir(directory)).output().await.exited(0);
        let api = |name| Api::of(&scene.deployment).with(&scene.deployment.token_text("acme", name));
        let (owner, platform, instance) = (api("owner"), api("platform"), api("instance-admin"));
        let company = text(&owner.call("WhoAmI", json!({})).await, "/principal/company_id");
        Self { scene, company, owner, platform, instance }
    }

    /// Runs `belay purge` as the owner.
    async fn purge(&self, arguments: &[&str]) -> Output {
        Process::spawn(self.scene.deployment.reach(&mut belay()).arg("purge").args(arguments)).output().await
    }

    /// Waits until the decision log has a new entry about a task, and so all the entries before it.
    async fn logged(&self, task: &str) {
        let (subject, resource) = (self.scene.deployment.token_text("acme", "owner"), json!({"task_id": task}));
        let question = json!({"operation": "OPERATION_STOP_RUN", "resource": resource});
        self.platform.call("Authorize", json!({"subject": {"token": subject}, "question": question})).await;
        eventually("the decision log", async || {
            let logged = sqlx::query("SELECT FROM belay_authority.decisions WHERE resource = 'task ' || $1 LIMIT 1");
            logged.bind(task).fetch_optional(&self.scene.deployment.database).await.unwrap().is_some()
        })
        .await;
    }
}

#[tokio::test]
async fn what_is_purged_is_nowhere() {
    scenarios!(
        Site::start().await;
        tasks::nothing_of_a_task_stays_and_its_neighbours_go_on,
        tasks::what_is_at_work_or_has_children_is_refused,
        tasks::an_upload_that_outlasts_its_task_leaves_nothing,
        tasks::a_purge_that_is_cut_short_is_finished,
        a_purge_that_keeps_failing_holds_up_no_other,
        nothing_of_a_workspace_stays_and_its_directory_is_untouched,
        nothing_of_a_company_stays_and_another_is_untouched,
    );
}

async fn a_purge_that_keeps_failing_holds_up_no_other(site: &mut Site) {
    let database = site.scene.deployment.database.clone();
    let sql = async |statements: String| sqlx::raw_sql(AssertSqlSafe(statements)).execute(&database).await.unwrap();
    let (first, second) = (site.scene.platform.stored("first").await, site.scene.platform.stored("second").await);
    // A purge ends by putting its next look off.
    let (purges, rule) = ("belay_workspace.purges", "due_at < at + interval '1 hour'");
    sql(format!("ALTER TABLE {purges} ADD CONSTRAINT fault CHECK ({rule}) NOT VALID")).await;
    for workspace in [&first, &second] {
        site.owner.try_call("PurgeWorkspace", json!({"workspace_id": workspace})).await.unwrap_err();
    }
    let rule = format!("{rule} OR id <> '{first}'");
    sql(format!("ALTER TABLE {purges} DROP CONSTRAINT fault, ADD CONSTRAINT fault CHECK ({rule})")).await;

    let deployment = &mut site.scene.deployment;
    deployment.service("workspace").process.kill().await;
    deployment.revive("workspace").await;
    deployment.service("workspace").process.says("cannot finish a purge yet").await;
    let due = sqlx::query_scalar("SELECT id::text FROM belay_workspace.purges WHERE due_at < now()");
    let due: Vec<String> = due.fetch_all(&database).await.unwrap();
    sql(format!("ALTER TABLE {purges} DROP CONSTRAINT fault")).await;
    assert_eq!(due, [first]);
}

async fn nothing_of_a_workspace_stays_and_its_directory_is_untouched(site: &mut Site) {
    let (platform, directory) = (site.scene.platform.clone(), site.scene.deployment.path(DIRECTORY));
    let made = directory.metadata().unwrap().modified().unwrap();
    eventually("files that are old enough to be cached", async || made.elapsed().unwrap().as_secs() >= 4).await;
    let workspace = platform.directory(&directory).await.unwrap();
    platform.put("tenant", facts(&workspace)).await;
    let started = platform.start("tenant").await;
    let sandbox = Sandbox::ready(&platform, &started).await;
    fs::remove_file(directory.join("zqspace-pipe")).unwrap();
    sandbox.write("draft", "zqspace-checkpoint");
    site.platform.call("CheckpointSandbox", json!({"run_id": run_id(&started)})).await;
    // A sandbox whose root is missing is never saved, so it is kept.
    sandbox.write("draft", "zqspace-kept");
    fs::rename(&sandbox.root, sandbox.root.with_file_name("moved")).unwrap();
    platform.finish(&started, failure(Ending::Configuration)).await;
    site.scene.reaches("tenant", SaveState::Owed).await;
    let attached = json!({"log": "zqspace-attached", "zqspace-key/.env": "zqspace-secret"});
    site.owner.call("AddAttachment", json!({"task_id": "tenant", "tar": attached})).await;
    let bystander = site.scene.working("bystander").await;
    bystander.finish(result(NextStep::Done)).await;
    site.scene.saved("bystander").await;

    let (before, untouched) = (Scan::of(&site.scene.deployment).await, files(&directory));
    let in_packs = ["branch", "name", "content", "checkpoint", "attached", "secret"].map(|what| (what, "/packs/"));
    before.finds("zqspace", &in_packs);
    before.finds(
        "zqspace",
        &[("directory", "workspace.workspaces"), ("directory", "workspace.receipts"), ("commit", "/git/")],
    );
    before.finds("zqspace", &[("pipe", "workspace.receipts"), ("key", "exceptions"), ("kept", "/sandboxes/")]);
    let on_disk =
        |scan: &Scan| scan.places(&workspace).into_iter().filter(|it| it.starts_with('/')).collect::<String>();
    for place in ["/objects/", "/git/", "/directories/"] {
        assert!(on_disk(&before).contains(place), "{place} is not among {:#?}", before.places(&workspace));
    }

    let purged = site.purge(&["workspace", directory.to_str().unwrap(), "--yes", "--json"]).await.exited(0);
    assert_eq!(purged.json()["id"], workspace);
    site.scene.reaches("tenant", SaveState::Complete).await;
    let after = Scan::of(&site.scene.deployment).await;
    after.lacks("zqspace");
    assert_eq!(on_disk(&after), "");
    assert_eq!(files(&directory), untouched);
    site.scene.saved("bystander").await;
    site.purge(&["workspace", &workspace, "--yes"]).await.exited(0);
    let lines = "SELECT FROM belay_workspace.audit WHERE change = 'workspace_purged' AND workspace_id = $1::uuid";
    assert_eq!(sqlx::query(lines).bind(&workspace).fetch_all(&site.scene.deployment.database).await.unwrap().len(), 1);

    let late = site.owner.try_call("AddAttachment", json!({"task_id": "tenant", "tar": {"log": "late"}})).await;
    assert!(late.unwrap_err().message().contains("has been purged"));
    site.scene.owner.reopen("tenant").await.unwrap();
    assert_eq!(refused(platform.try_start("tenant", "").await), Reason::WorkspaceInvalid);
    let task = site.scene.reaches("tenant", SaveState::Complete).await;
    assert_eq!(task.actions[0].kind(), ActionKind::WorkspaceValidation);
    assert_ne!(platform.directory(&directory).await.unwrap(), workspace);
}

/// The first company goes, with all that the other scenarios left in it.
async fn nothing_of_a_company_stays_and_another_is_untouched(site: &mut Site) {
    // This is the last scenario, and it leaves no company to check.
    site.scene.deployment.check().await;
    site.scene.deployment.bootstrap("globex").await;
    let other = site.scene.deployment.client(site.scene.deployment.token("globex", "platform"));
    let theirs = other.stored("theirs").await;
    other.put("theirs", facts(&theirs)).await;
    let their_run = site.scene.provider.start(&other, "theirs").await;
    their_run.sh("printf theirs > work").await;

    let owing = site.scene.owing("zqfirm-task", failure(Ending::Configuration)).await;
    site.owner.call("PutMember", json!({"name": "zqfirm-person", "role": "ROLE_VIEWER"})).await;
    site.owner.call("AddAttachment", json!({"task_id": "zqfirm-task", "tar": {".env": "zqfirm-secret"}})).await;
    let planted = [("task", "belay_recovery"), ("task", "belay_workspace"), ("person", "audit"), ("secret", "/packs/")];
    Scan::of(&site.scene.deployment).await.finds("zqfirm", &planted);
    let mut watching = site.scene.platform.watch("zqfirm-task").await.unwrap();
    let unknown = site.instance.try_call("PurgeCompany", json!({"company_id": request_id()})).await;
    assert_eq!(refused(unknown), Reason::NotFound);

    // Writers race with a purge that its provider cuts short.
    owing.fail(Fault::Unreachable);
    let (platform, purge) = (site.scene.platform.clone(), json!({"company_id": site.company}));
    let tasks = async { while platform.try_put(&format!("zqfirm-{}", request_id()), facts("")).await.is_ok() {} };
    let named = || json!({"stored_name": format!("zqfirm-{}", request_id())});
    let workspaces = async { while site.platform.try_call("CreateWorkspace", named()).await.is_ok() {} };
    let (cut_short, (), ()) = tokio::join!(site.instance.try_call("PurgeCompany", purge.clone()), tasks, workspaces);
    assert_eq!(refused(cut_short), Reason::ProviderFailed);
    ends(&mut watching).await;
    for token in [&owing.started.run_token, &owing.started.hold_token] {
        assert_eq!(refused(site.owner.with(token).try_call("WhoAmI", json!({})).await), Reason::Unauthenticated);
    }
    assert_eq!(refused(site.scene.owner.try_get("zqfirm-task").await), Reason::Unauthenticated);
    owing.mend();
    site.instance.call("PurgeCompany", purge).await;

    // This is a write whose permit came before the purge.
    for schema in ["belay_recovery", "belay_workspace"] {
        let late = format!("INSERT INTO {schema}.receipts VALUES ($1::uuid, 'late', gen_random_uuid(), '', '')");
        let late = sqlx::query(sqlx::AssertSqlSafe(late)).bind(&site.company);
        assert!(late.execute(&site.scene.deployment.database).await.unwrap_err().to_string().contains("purged"));
    }
    their_run.finish(result(NextStep::Done)).await;
    other.until("theirs", |task| status(task) == TaskStatus::Done).await;
    let head = other.get_workspace(&theirs).await.unwrap().head_snapshot_id;
    assert_eq!(other.exported(&theirs, &head).await, tree(&[("work", "theirs")]));
    assert_eq!(owing.liveness().await, Liveness::Destroyed);
    let after = Scan::of(&site.scene.deployment).await;
    after.lacks("zqfirm");
    after.lacks("acme");
    let lines = [
        "belay_authority.audit.subject",
        "belay_recovery.company_purges.company_id",
        "belay_workspace.purges.company_id",
        "belay_workspace.purges.id",
    ];
    assert_eq!(after.places(&site.company), lines);
}

#[tokio::test]
async fn the_local_stack_starts_afresh_after_a_purge() {
    let machine = Machine::new();
    let workspace = async |task| text(&machine.status(task).await, "/facts/workspace_id");
    machine.run(&["--task", "first"], "printf one > one").await.exited(0);
    let purged = workspace("first").await;
    machine.call(&["purge", "workspace", ".", "--yes"]).await.exited(0);
    machine.run(&["--task", "second"], "cat one > two").await.exited(0);
    assert_ne!(workspace("second").await, purged);

    machine.call(&["purge", "company", "local", "--yes"]).await.exited(0).said("empty company");
    machine.call(&["status", "second"]).await.exited(1).said("there is no task");
    machine.run(&["--task", "third"], "cat two > three").await.exited(0);
    machine.assert_files(&[("one", "one"), ("two", "one"), ("three", "one")]);
}
