//! A database cannot fence a process that writes a directory, so only that process's end lets another begin.

use std::fs;
use std::path::Path;

use belay_api::recovery::*;
use belay_api::workspace::{HoldOutcome, SaveGoal};
use rustix::process::Signal;

use crate::support::deployment::Deployment;
use crate::support::eventually;
use crate::support::machine::files;
use crate::support::platform::*;
use crate::support::sandbox::Sandbox;
use crate::support::saves::ONE_ATTEMPT;
use crate::support::shelf::sh;

const FILES: usize = 4_000;

fn is_copying(directory: &Path) -> bool {
    fs::read_dir(directory).unwrap().any(|entry| entry.unwrap().file_name().to_string_lossy().starts_with(".belay-"))
}

#[tokio::test]
async fn a_frozen_copier_keeps_out_the_next_and_keeps_the_hold_until_it_is_proven_stopped() {
    let settings = format!("{ONE_ATTEMPT}[workspace]\nprobe_interval = '50ms'\nsave_silence = '200ms'");
    let mut deployment = Deployment::with(&settings, None).await;
    let (platform, directory) = (deployment.platform(), deployment.path("roots"));
    fs::write(directory.join("edited"), "base").unwrap();
    fs::write(directory.join("deleted"), "base").unwrap();
    let workspace = platform.directory(&directory).await.unwrap();
    platform.put("t", facts(&workspace)).await;
    platform.put("next", facts(&workspace)).await;
    let started = platform.start("t").await;
    let sandbox = Sandbox::ready(&platform, &started).await;
    (0..FILES).for_each(|file| sandbox.write(&file.to_string(), "run"));
    sandbox.write("edited", "run");
    fs::remove_file(sandbox.root.join("deleted")).unwrap();
    let whole = files(&sandbox.root);

    platform.finish(&started, result(NextStep::Done)).await;
    eventually("the copy-back", async || is_copying(&directory)).await;
    deployment.service("workspace").process.signal(Signal::STOP);

    // Another replica, and a recovery that knows only that one, find a lapsed lease and a dropped connection.
    let replica = deployment.serve("workspace", "127.0.0.1:0").await;
    let mut frozen = std::mem::replace(deployment.service("workspace"), replica);
    deployment.service("recovery").process.kill().await;
    deployment.revive("recovery").await;
    let (platform, midway) = (deployment.platform(), files(&directory));
    assert!(is_copying(&directory));

    let blocked =
        |task: &Task| (save(task).goal(), save(task).state()) == (SaveGoal::Fallback, SaveState::AwaitingEvidence);
    deployment.steer(std::time::Duration::from_secs(61)).await;
    let task = deployment.drive("t", blocked).await;
    assert_eq!((save(&task).rearms_used, task.actions[0].owner()), (4, Owner::Board));
    assert!(task.actions[0].evidence.contains("may still be writing"), "{task:#?}");
    assert_eq!(platform.queue("next").await.ahead_task_id, "t");
    assert!(files(&directory) == midway, "no second copier wrote");

    frozen.process.kill().await;
    let task = platform.until("t", |task| status(task) == TaskStatus::Done).await;
    assert_eq!(save(&task).outcome(), HoldOutcome::Saved);
    assert!(files(&directory) == whole);
    platform.until("next", is_offered).await;
    deployment.check().await;
}

/// A git that outlives its parent, as one that waits for a slow disk would. It takes `gate`, and waits until that is closed.
const STUCK_GIT: &str = r#"#!/bin/sh
if [ "$1" = update-ref ] && mv "$0.gate" "$0.taken" 2>/dev/null; then
    trap '' TERM
    read -r _ <"$0.taken"
    exit 1
fi
PATH=${PATH#*:} exec git "$@"
"#;

#[tokio::test]
async fn a_dead_copier_is_not_proven_stopped_while_a_git_that_it_started_lives() {
    let tools = tempfile::tempdir().unwrap();
    fs::write(tools.path().join("script"), STUCK_GIT).unwrap();
    sh(tools.path(), "install script git");
    let path = format!("{}:{}", tools.path().display(), std::env::var("PATH").unwrap()).leak();
    let settings = format!("{ONE_ATTEMPT}[workspace]\nprobe_interval = '50ms'");
    let mut deployment = Deployment::with_variables(&settings, None, vec![("PATH", path)]).await;
    let (platform, directory) = (deployment.platform(), deployment.path("roots"));
    sh(&directory, "git init -qb main --template=; git commit -q --allow-empty -m base");
    platform.put("t", facts(&platform.directory(&directory).await.unwrap())).await;
    let started = platform.start("t").await;
    let sandbox = Sandbox::ready(&platform, &started).await;
    sh(&sandbox.root, "git commit -q --allow-empty -m run");

    sh(tools.path(), "mkfifo git.gate");
    platform.finish(&started, result(NextStep::Done)).await;
    let (mut gate, taken) = (None, tools.path().join("git.taken"));
    eventually("the git", async || {
        gate = tokio::net::unix::pipe::OpenOptions::new().open_sender(&taken).ok();
        gate.is_some()
    })
    .await;
    deployment.service("workspace").process.kill().await;
    deployment.revive("workspace").await;

    let has_tried =
        |task: &Task| save(task).failure.contains("may still be writing") || status(task) == TaskStatus::Done;
    assert_eq!(save(&deployment.drive("t", has_tried).await).outcome(), HoldOutcome::Unspecified);
    drop(gate);
    deployment.drive("t", |task| status(task) == TaskStatus::Done).await;
    assert_eq!(sh(&directory, "git log --format=%s"), "run\nbase");
    deployment.check().await;
}
