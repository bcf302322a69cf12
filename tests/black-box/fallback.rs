//! The fallback frees a hold whatever else has gone wrong, and keeps the best files that it can get.

use std::fs;
use std::time::Duration;

use belay_api::recovery::*;
use belay_api::workspace::{HoldOutcome, SaveGoal};
use belay_client::request_id;
use rustix::fs::{CWD, Mode, mkfifoat};

use crate::support::deployment::Deployment;
use crate::support::machine::files;
use crate::support::platform::*;
use crate::support::provider::{Call, Fault};
use crate::support::sandbox::Sandbox;
use crate::support::saves::{ONE_ATTEMPT, Scene};

const NO_REARMS: &str = "[recovery]\nsave_attempts = 1\nrearm_delays = []\n";

#[tokio::test]
async fn a_read_that_never_returns_still_frees_the_hold() {
    let deployment = Deployment::with(&format!("{NO_REARMS}[workspace]\nstall = '1s'"), None).await;
    let platform = deployment.platform();
    let workspace = platform.stored("w").await;
    platform.put("t", facts(&workspace)).await;
    let started = platform.start("t").await;
    let sandbox = Sandbox::ready(&platform, &started).await;
    sandbox.write("work", "t");
    // Opening a pipe blocks in the kernel, as a dead disk does.
    let cache = sandbox.root.with_file_name("stat-cache");
    let _ = fs::remove_file(&cache);
    mkfifoat(CWD, &cache, Mode::RWXU).unwrap();

    platform.finish(&started, result(NextStep::Done)).await;
    let task = platform.until("t", |task| save(task).state() == SaveState::Owed).await;
    assert!(save(&task).failure.contains("no progress"), "{task:#?}");
    assert_eq!(platform.get_workspace(&workspace).await.unwrap().holder_run_id, "");
    assert_eq!(sandbox.read("work"), "t");
    deployment.check().await;
}

#[tokio::test]
async fn a_hold_is_abandoned_during_a_providers_retry_after_and_captured_when_that_ends() {
    let mut scene = Scene::with(ONE_ATTEMPT).await;
    let (run, delay) = (scene.working("t").await, Duration::from_hours(72));
    run.fail(Fault::RetryAfter(delay));
    run.finish(result(NextStep::Done)).await;
    scene.reaches("t", SaveState::Exhausted).await;
    let calls = run.calls(Call::Stop);
    run.mend();

    let target = Some(scene.target("t").await);
    let request = AbandonHoldRequest { request_id: request_id(), target, reason: "others wait".into() };
    scene.owner.repairs().abandon_hold(request).await.unwrap();
    let freed = save(&scene.platform.until("t", |task| save(task).outcome() == HoldOutcome::Abandoned).await);
    assert_eq!((freed.goal(), freed.state()), (SaveGoal::Capture, SaveState::Scheduled));
    assert_eq!((run.calls(Call::Stop), run.calls(Call::ReadFiles)), (calls, 0), "the provider is left alone");

    scene.deployment.steer(delay).await;
    let captured = save(&scene.reaches("t", SaveState::Complete).await);
    assert_eq!(scene.platform.attached("t", &captured.attachment_ids[0]).await, tree(&[("work", "t")]));
    scene.deployment.check().await;
}

#[tokio::test]
async fn a_damaged_journal_does_not_keep_later_runs_out() {
    let deployment = Deployment::start().await;
    let (platform, directory) = (deployment.platform(), deployment.path("roots"));
    fs::write(directory.join("file"), "base").unwrap();
    platform.put("t", facts(&platform.directory(&directory).await.unwrap())).await;
    let started = platform.start("t").await;
    let sandbox = Sandbox::ready(&platform, &started).await;
    sandbox.write("file", "run");
    fs::write(deployment.path("data/journals").join(run_id(&started)), "rubbish").unwrap();

    platform.finish(&started, result(NextStep::Done)).await;
    let task = platform.until("t", is_offered).await;
    assert_eq!(platform.attached("t", &save(&task).attachment_ids[0]).await, tree(&[("file", "run")]));
    let next = Sandbox::ready(&platform, &platform.start("t").await).await;
    assert_eq!(files(&next.root), tree(&[("file", "base")]));
    deployment.check().await;
}

#[tokio::test]
async fn a_sandbox_that_the_fallback_finds_destroyed_is_lost() {
    let mut scene = Scene::with(ONE_ATTEMPT).await;
    let run = scene.exhausted("t", result(NextStep::Done)).await;
    run.destroy().await;
    let target = Some(scene.target("t").await);
    let request = AbandonHoldRequest { request_id: request_id(), target, reason: "stuck".into() };
    scene.owner.repairs().abandon_hold(request).await.unwrap();
    let settled = scene.platform.until("t", |task| save(task).outcome() != HoldOutcome::Unspecified).await;
    assert_eq!((save(&settled).outcome(), save(&settled).state()), (HoldOutcome::Lost, SaveState::Lost));
    scene.deployment.check().await;
}

#[tokio::test]
async fn what_was_captured_is_the_last_word_once_the_sandbox_is_destroyed() {
    let scene = Scene::with(&format!("{NO_REARMS}[workspace]\nprobe_interval = '50ms'")).await;
    let run = scene.working("t").await;
    run.fail(Fault::NoProof);
    run.finish(failure(Ending::Transient)).await;
    scene.reaches("t", SaveState::Owed).await;

    run.destroy().await;
    run.mend();
    let closed = save(&scene.reaches("t", SaveState::Complete).await);
    let [attachment] = &closed.attachment_ids[..] else { panic!("{closed:?}") };
    assert_eq!(scene.platform.attached("t", attachment).await, tree(&[("work", "t")]));
    scene.deployment.check().await;
}

/// As it goes when a condemned pack has the same data, and cannot be deleted.
#[tokio::test]
async fn a_capture_whose_packs_can_never_be_pinned_still_frees_the_hold() {
    let mut scene = Scene::with(NO_REARMS).await;
    let run = scene.working("t").await;
    let refuse = "CREATE FUNCTION public.skip() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
                  CREATE TRIGGER skip BEFORE INSERT ON belay_workspace.packs FOR EACH ROW EXECUTE FUNCTION public.skip()";
    sqlx::raw_sql(refuse).execute(&scene.deployment.database).await.unwrap();
    run.finish(result(NextStep::Done)).await;
    let has_tried = |task: &Task| match save(task).state() {
        SaveState::Scheduled => save(task).goal() == SaveGoal::Fallback && save(task).attempts_used > 0,
        state => state == SaveState::Owed,
    };
    assert_eq!(save(&scene.deployment.drive("t", has_tried).await).state(), SaveState::Owed);

    sqlx::query("DROP FUNCTION public.skip CASCADE").execute(&scene.deployment.database).await.unwrap();
    scene.retry(&run).await;
    scene.reaches("t", SaveState::Complete).await;
    let attachments = scene.platform.attachments("t").await;
    assert_eq!(scene.platform.attached("t", &attachments[0].id).await, tree(&[("work", "t")]));
    scene.deployment.check().await;
}
