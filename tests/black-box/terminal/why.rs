//! `belay why`, `belay log`, and who stands in line for a workspace.

use belay_api::recovery::*;

use super::fail;
use super::shell::{HOSTILE, call, command, offered, paste, printed};
use crate::support::deciding::{plain, sequel};
use crate::support::platform::*;
use crate::support::saves::Scene;

/// The command on the line that is labelled `help`.
#[track_caller]
fn help(why: &str) -> String {
    offered(why.lines().find(|line| line.starts_with("help ")).unwrap_or_else(|| panic!("no help in:\n{why}")), "belay")
}

pub async fn a_waiting_task_names_its_holder(scene: &mut Scene) {
    let (deployment, platform) = (&scene.deployment, &scene.platform);
    let run = scene.working("holder").await;
    let workspace = platform.get("holder").await.facts.unwrap().workspace_id;
    for task in ["first", "second"] {
        platform.put(task, facts(&workspace)).await;
        platform.queue(task).await;
    }
    let why = printed(call(deployment, &["why", "second"]).await, &["held by", "A run is live"]).stdout;
    assert!(why.starts_with("Task second waits for its workspace, which task holder holds."), "{why}");

    let queue = printed(call(deployment, &["workspace", "queue", "--workspace", "holder"]).await, &[]).stdout;
    let turns: Vec<Vec<_>> = queue.lines().map(|line| line.split_whitespace().take(2).collect()).collect();
    assert_eq!(turns, [["TURN", "TASK"], ["holds", "holder"], ["1", "first"], ["2", "second"]]);
    printed(call(deployment, &["workspace", "list"]).await, &["holder", "stored", "held", &workspace]);
    let listed = call(deployment, &["workspace", "list", "--json"]).await.exited(0).json();
    assert_eq!(listed["workspaces"][0]["holder_run_id"], run.run_id());
}

pub async fn an_exhausted_save_is_mended_by_the_line_that_is_printed(scene: &mut Scene) {
    let run = scene.exhausted("unsaved", result(NextStep::Done)).await;
    let (deployment, platform) = (&scene.deployment, &scene.platform);
    platform.put("next", facts(&platform.get("unsaved").await.facts.unwrap().workspace_id)).await;
    platform.queue("next").await;
    let own = printed(call(deployment, &["why", "unsaved"]).await, &["Files not saved", "1 of 1 attempts"]).stdout;
    let behind = printed(call(deployment, &["why", "next"]).await, &["which task unsaved holds"]).stdout;
    assert_eq!(help(&own), help(&behind));

    run.mend();
    printed(paste(&command(deployment, &[]), &help(&behind)).await, &["accepted"]);
    platform.until("unsaved", |task| status(task) == TaskStatus::Done).await;
    platform.until("next", is_offered).await;
}

pub async fn so_is_an_exhausted_episode_whatever_its_name(scene: &mut Scene) {
    let no_budget = Some(RetryPolicy { continuations: Some(0), delay: None });
    for task in [HOSTILE, "it's 日本語 * $HOME", "--all"] {
        fail(scene, task, TaskFacts { retry_policy: no_budget, ..plain() }, Ending::Transient, "it broke").await;
        let why = printed(call(&scene.deployment, &["why", "--", task]).await, &["It needs a person.", "it broke"]);
        printed(paste(&command(&scene.deployment, &[]), &help(&why.stdout)).await, &["accepted"]);
        assert_eq!(sequel(&scene.platform.get(task).await).cause(), Cause::Retry);
    }
    assert!(!scene.deployment.path("pwned").exists());
}

pub async fn the_log_has_the_runs_and_who_did_what(scene: &mut Scene) {
    let deployment = &scene.deployment;
    fail(scene, "logged", plain(), Ending::Configuration, "no key").await;
    call(deployment, &["resolve", "logged", "--note", "made\none"]).await.exited(0);
    scene.platform.finish(&scene.platform.start("logged").await, result(NextStep::Done)).await;

    let log = printed(call(deployment, &["log", "logged"]).await, &[]).stdout;
    let lines: Vec<_> = log.lines().collect();
    assert!(lines[1].contains("misconfigured  no key") && lines[2].contains("done"), "{log}");
    assert!(
        lines.iter().any(|line| ["owner", "action resolved", r"made\none"].iter().all(|it| line.contains(it))),
        "{log}"
    );
    let newest = call(deployment, &["log", "logged", "-n", "1", "--json"]).await.exited(0).json();
    assert_eq!((&newest["runs"][0]["ending"], &newest["cut"]), (&"ENDING_RESULT".into(), &true.into()));
    assert_eq!(newest["entries"].as_array().unwrap().len(), 1);
}
