//! A bucket that fails delays only what needs it, and is never taken for an empty one.

use belay_api::Reason;
use belay_api::recovery::{NextStep, SaveState, TaskStatus};
use belay_api::workspace::HoldOutcome;
use serde_json::json;

use super::{PREFIX, Site};
use crate::support::bucket::noise;
use crate::support::gateway::Mishap::{CutShort, Reset, Status};
use crate::support::gateway::{Mode, Verb};
use crate::support::platform::*;
use crate::support::sandbox::{Sandbox, fill};

pub async fn a_few_errors_and_cut_connections_cost_no_attempt(site: &mut Site) {
    site.gateway.reset();
    let workspace = site.saved("first").await;
    let (started, sandbox) = site.working(&workspace).await;
    sandbox.write("work", "second");
    site.gateway.reset();
    site.gateway.plan(Verb::List, &[Status(503), Reset]);
    site.gateway.plan(Verb::Get, &[Status(500), Reset, CutShort]);
    site.gateway.plan(Verb::Put, &[Status(503), Status(503), Reset]);
    site.finish(&started).await;
    assert_eq!((site.gateway.mishaps_left(), site.gateway.requests(Verb::Put)), (0, 4));

    site.gateway.plan(Verb::Delete, &[Status(503), Reset]);
    let collected = site.collect(&workspace).await;
    assert!(collected.failures.is_empty() && site.gateway.mishaps_left() == 0, "{collected:?}");
    assert_eq!(site.head(&workspace).await, tree(&[("work", "second")]));
}

/// Takes a task with no workspace to its end, and reads a workspace's record.
async fn the_rest_is_served(site: &Site, workspace: &str) {
    let started = site.start_run("").await;
    let task = site.platform.finish(&started, result(NextStep::Done)).await.task_id;
    site.platform.until(&task, |task| status(task) == TaskStatus::Done).await;
    site.platform.get_workspace(workspace).await.unwrap();
}

pub async fn a_bucket_that_fails_during_a_save_delays_only_that(site: &mut Site) {
    site.gateway.reset();
    let (workspace, work) = (site.saved("before").await, noise(1 << 20));
    let (started, sandbox) = site.working(&workspace).await;
    sandbox.write("work", &work);
    let before = (site.platform.get_workspace(&workspace).await.unwrap(), site.packs(&workspace).await);
    site.gateway.set(Mode::Holding);
    let task = site.platform.finish(&started, result(NextStep::Done)).await.task_id;
    site.gateway.holds(1).await;
    the_rest_is_served(site, &workspace).await;

    site.gateway.set(Mode::Down);
    let waiting = site.platform.until(&task, |task| !save(task).failure.is_empty()).await;
    let failed = save(&waiting);
    assert!(failed.failure.contains("object store") && failed.failure.contains("reset"), "{failed:?}");
    assert_eq!((failed.state(), failed.outcome()), (SaveState::Scheduled, HoldOutcome::Unspecified));
    assert_ne!(status(&waiting), TaskStatus::Done);
    assert_eq!(site.collect(&workspace).await.failures.len(), 1);
    assert_eq!((site.platform.get_workspace(&workspace).await.unwrap(), site.packs(&workspace).await), before);

    site.gateway.set(Mode::Up);
    site.deployment.steer_to(failed.due_time.unwrap()).await;
    site.platform.until(&task, |task| status(task) == TaskStatus::Done).await;
    assert!(site.head(&workspace).await == tree(&[("work", &work)]));
}

pub async fn a_bucket_that_is_down_at_the_start_delays_only_what_needs_it(site: &mut Site) {
    site.gateway.reset();
    let workspace = site.saved("before").await;
    site.gateway.set(Mode::Down);
    site.restart("", "").await;
    site.deployment.service("workspace").process.says("of workspace.s3 cannot be used yet").await;
    the_rest_is_served(site, &workspace).await;
    let (started, mut sandbox) = (site.start_run(&workspace).await, Sandbox::spawn().await);
    sandbox.register(&site.platform, &started).await.unwrap();
    assert_eq!(refused(fill(&site.platform, &started).await), Reason::StorageFailed);

    site.gateway.set(Mode::Up);
    fill(&site.platform, &started).await.unwrap();
    assert_eq!(sandbox.read("work"), "before");
    site.finish(&started).await;
}

pub async fn a_wrong_store_that_was_down_at_the_start_is_never_used(site: &mut Site) {
    site.gateway.reset();
    let (workspace, doomed) = (site.saved("before").await, site.saved("doomed").await);
    let head = site.platform.get_workspace(&workspace).await.unwrap().head_snapshot_id;
    let (started, sandbox) = site.working(&workspace).await;
    sandbox.write("work", "after");
    site.gateway.set(Mode::Down);
    site.restart(PREFIX, "elsewhere").await;
    site.gateway.set(Mode::Up);

    let task = site.platform.finish(&started, result(NextStep::Done)).await.task_id;
    let failed = save(&site.platform.until(&task, |task| !save(task).failure.is_empty()).await);
    let (export, purge) = (json!({"workspace_id": workspace, "snapshot_id": head}), json!({"workspace_id": doomed}));
    let complaints = [
        failed.failure.clone(),
        site.collect(&workspace).await.failures.concat(),
        site.owner.try_call("ExportSnapshot", export).await.unwrap_err().message().into(),
        site.owner.try_call("PurgeWorkspace", purge.clone()).await.unwrap_err().message().into(),
    ];
    assert!(complaints.iter().all(|why| why.contains("lacks marks/")), "{complaints:#?}");
    assert_eq!(site.bucket.names("").await, ["team"]);

    site.restart("", "").await;
    site.deployment.steer_to(failed.due_time.unwrap()).await;
    site.platform.until(&task, |task| status(task) == TaskStatus::Done).await;
    assert_eq!(site.head(&workspace).await, tree(&[("work", "after")]));
    site.owner.call("PurgeWorkspace", purge).await;
    assert_eq!(site.packs(&doomed).await, [""; 0]);
}
