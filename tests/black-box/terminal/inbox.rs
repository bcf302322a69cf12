//! `belay inbox`, and gates wherever they are shown.

use belay_api::recovery::*;

use super::fail;
use super::shell::{call, command, offered, paste, printed};
use crate::support::deciding::{blocked_by, plain, seconds};
use crate::support::process::Process;
use crate::support::saves::Scene;

pub async fn the_most_blocking_group_is_first_and_its_commands_work(scene: &mut Scene) {
    let (deployment, platform) = (&scene.deployment, &scene.platform);
    assert_eq!(call(deployment, &["inbox"]).await.exited(0).stdout, "Nothing needs a person.\n");
    for number in 0..7 {
        fail(scene, &format!("broken-{number}"), plain(), Ending::Configuration, "no key").await;
    }
    let policy = |continuations| RetryPolicy { continuations: Some(continuations), delay: seconds(86_400) };
    fail(scene, "root", TaskFacts { retry_policy: Some(policy(0)), ..plain() }, Ending::Transient, "it broke").await;
    fail(scene, "later", TaskFacts { retry_policy: Some(policy(1)), ..plain() }, Ending::Transient, "it broke").await;
    platform.put("behind", blocked_by(&["root"])).await;

    let parts = ["holds up 1", "`belay retry root`", "no key", "and 2 more", "next try in 1d  later"];
    let inbox = printed(call(deployment, &["inbox"]).await, &parts).stdout;
    let headings: Vec<_> = inbox.lines().filter(|line| line.starts_with(char::is_alphanumeric)).collect();
    let expected = [
        "8 things need a person. Belay is handling 1 task.",
        "Run failed: 1 task, holding up 1 more",
        "Cannot run as configured: 7 tasks",
        "Belay is handling",
    ];
    assert_eq!(headings, expected, "{inbox}");
    assert!(!inbox.contains("broken-6"), "{inbox}");
    printed(call(deployment, &["inbox", "--all"]).await, &["`belay retry broken-6`", "tries again in 1d: it broke"]);
    let shell = command(deployment, &[]);
    let group = printed(paste(&shell, &offered(&inbox, "--group")).await, &["broken-0", "broken-6"]);
    assert!(!group.stdout.contains("root"), "{}", group.stdout);
    call(deployment, &["inbox", "--group", "none"]).await.exited(1).said_only(&["no group"]);

    let json = call(deployment, &["inbox", "--json"]).await.exited(0).json();
    let tasks: Vec<_> =
        json["tasks"].as_array().unwrap().iter().map(|task| task["task_id"].as_str().unwrap()).collect();
    assert_eq!((tasks.len(), &tasks[..2]), (8, &["root", "broken-0"][..]));
    assert_eq!(json["tasks"][0]["items"][0]["help"][0]["command"], "belay retry root");
    assert_eq!(json["handled"][0]["items"][0]["task_id"], "later");

    printed(paste(&shell, &(offered(&inbox, "--cause") + " --yes --rate 1000")).await, &["7 retried."]);
    printed(paste(&shell, &offered(&inbox, "retry root")).await, &["accepted"]);
    printed(call(deployment, &["inbox"]).await, &["Nothing needs a person."]);
}

pub async fn an_outage_is_one_line(scene: &mut Scene) {
    let deployment = &scene.deployment;
    let watch = Process::spawn(&mut command(deployment, &["watch"]));
    watch.says("watching").await;
    for task in ["down-1", "down-2", "down-3"] {
        let facts = TaskFacts { provider_account: "acme".into(), ..plain() };
        fail(scene, task, facts, Ending::Transient, "overloaded").await;
    }
    assert!(watch.prints("Outage on account acme").await.contains("probe"));
    let inbox = printed(call(deployment, &["inbox", "--all"]).await, &["Nothing needs a person."]).stdout;
    let lines: Vec<_> = inbox.lines().filter(|line| line.contains("Outage on account acme")).collect();
    assert!(matches!(lines[..], [line] if line.contains("probe")), "{inbox}");
    printed(call(deployment, &["pause", "--list"]).await, &["account acme", "outage", "by itself", "probe"]);

    printed(call(deployment, &["pause", "--project", "a b", "--reason", "release day"]).await, &[]);
    let inbox = printed(call(deployment, &["inbox"]).await, &["1 thing needs", "Pause on project a b", "release day"]);
    printed(paste(&command(deployment, &[]), &offered(&inbox.stdout, "resume")).await, &["is open"]);
    watch.prints("Pause on project a b is over.").await;
}
