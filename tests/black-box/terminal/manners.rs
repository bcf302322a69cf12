//! What every command has in common: colour, errors, near names, patches and completions.

use std::fs;

use belay_api::recovery::*;
use serde_json::json;

use super::fail;
use super::shell::{call, command, on_a_terminal, paste, printed};
use crate::support::deciding::plain;
use crate::support::saves::Scene;

const ESCAPES: &str = "\x1b[35m\u{9b}2J\x07";

pub async fn colour_is_for_terminals_and_only_belays(scene: &mut Scene) {
    let facts = TaskFacts { title: ESCAPES.into(), ..plain() };
    fail(scene, "painted", facts, Ending::Configuration, ESCAPES).await;
    for arguments in [&["inbox"][..], &["why", "painted"], &["status", "painted"], &["status"], &["log", "painted"]] {
        let belay = || command(&scene.deployment, arguments);
        let drawn = on_a_terminal(belay(), "").await.exited(0).stdout;
        assert!(drawn.contains("\x1b[1m") && drawn.contains(r"\u{1b}[35m\u{9b}2J\u{7}"), "{drawn:?}");
        let without_belays =
            [0, 1, 2, 31, 32, 33, 36].iter().fold(drawn, |rest, it| rest.replace(&format!("\x1b[{it}m"), ""));
        assert!(!without_belays.contains(|c: char| c.is_control() && c != '\n'), "{without_belays:?}");

        let mut declined = belay();
        declined.env("NO_COLOR", "1");
        printed(on_a_terminal(declined, "").await, &[r"\u{1b}[35m"]);
        printed(call(&scene.deployment, arguments).await, &[r"\u{1b}[35m"]);
    }
    let json = printed(on_a_terminal(command(&scene.deployment, &["status", "painted", "--json"]), "").await, &[]);
    assert!(!json.stdout.contains('\u{9b}'));
    assert_eq!(json.json()["facts"]["title"], ESCAPES);
}

pub async fn a_mistyped_task_suggests_near_ones(scene: &mut Scene) {
    let deployment = &scene.deployment;
    scene.platform.put("fix-login", plain()).await;
    let commands = [
        "status",
        "why",
        "log",
        "watch",
        "retry",
        "stop",
        "resolve",
        "messages",
        "attachments",
        "effect list",
        "workspace recover",
        "pause --subtree",
        "can retry-task --task",
    ];
    for words in commands {
        let arguments: Vec<_> = words.split(' ').chain(["fix-logn"]).collect();
        call(deployment, &arguments).await.exited(1).said_only(&["no task", "did you mean fix-login?"]);
    }
    let far = call(deployment, &["why", "nothing like any of them"]).await.exited(1).said_only(&["no task"]);
    assert!(!far.stderr.contains("did you mean"));

    let error = call(deployment, &["resolve", "fix-logn", "--json"]).await.exited(1).json()["error"].take();
    assert_eq!((&error["reason"], &error["suggestions"]), (&json!("NOT_FOUND"), &json!(["fix-login"])));
    let usage = call(deployment, &["why", "--json"]).await.exited(2).said_only(&["<TASK>"]).json();
    assert_eq!(usage["error"]["exit"], 2);
    scene.platform.start("fix-login").await;
    let refused = call(deployment, &["retry", "fix-login", "--json"]).await.exited(1).json();
    assert_eq!(refused["error"]["reason"], "RUN_LIVE");
}

pub async fn an_attachment_is_a_patch_that_git_applies(scene: &mut Scene) {
    let deployment = &scene.deployment;
    scene.platform.put("attached", plain()).await;
    let text = format!("one\t{ESCAPES}\n");
    fs::write(deployment.path("notes"), &text).unwrap();
    call(deployment, &["attachments", "attached", "--add", "notes"]).await.exited(0);

    let apply = "mkdir applied && cd applied && git init -q && belay attachments attached --diff | git apply";
    paste(&command(deployment, &[]), apply).await.exited(0);
    assert_eq!(fs::read_to_string(deployment.path("applied/notes")).unwrap(), text);
    let drawn = on_a_terminal(command(deployment, &["attachments", "attached", "--diff"]), "").await.exited(0).stdout;
    assert!(drawn.contains("\x1b[32m+one\t\\u{1b}[35m"), "{drawn:?}");
    let json = call(deployment, &["attachments", "attached", "--diff", "--json"]).await.exited(0).json();
    assert_eq!(json["attachments"][0]["diff"]["changes"].as_array().unwrap().len(), 1);
}

pub async fn completions_complete(scene: &mut Scene) {
    let complete = r#"source <(belay completions bash); COMP_WORDS=(belay retry --cause no-n); COMP_CWORD=3
        _belay belay no-n --cause; echo "${COMPREPLY[@]}""#;
    assert_eq!(paste(&command(&scene.deployment, &[]), complete).await.exited(0).stdout, "no-next-step\n");
    for shell in ["zsh", "fish"] {
        printed(call(&scene.deployment, &["completions", shell]).await, &["inbox", "dry-run"]);
    }
}
