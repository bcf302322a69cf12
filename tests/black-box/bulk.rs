//! Retry and resolve by filter, at the command line and through the client that the console shares.

use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use belay_api::authority::Role;
use belay_api::recovery::*;
use belay_client::bulk::{Bulk, Outcome, Step, Target};
use futures::StreamExt;
use rustix::process::Signal;
use serde_json::{Value, json};
use uuid::Uuid;

use crate::support::deciding::*;
use crate::support::eventually;
use crate::support::platform::*;
use crate::support::process::Process;
use crate::terminal::shell::{call, command, on_a_terminal, printed};

const FAST: NonZeroU32 = NonZeroU32::new(1000).unwrap();

#[tokio::test]
async fn many_tasks_are_retried_or_resolved_at_once() {
    scenarios!(Desk::start().await;
        each_filter_previews_its_own_and_changes_nothing,
        nothing_happens_without_the_users_word,
        a_refusal_fails_only_its_own_task,
        a_viewer_can_use_none,
        an_interruption_is_summed_up_truly,
        calls_are_paced_and_a_repeat_changes_nothing,
        a_task_that_has_run_since_the_preview_is_left_alone,
        a_retry_undoes_no_decision_made_since_the_preview,
        tasks_that_are_left_out_take_no_place_in_a_preview,
    );
}

/// Tasks of one project that need the board, named `PROJECT-0` and on.
async fn stuck(desk: &Desk, project: &str, amount: usize) -> Vec<String> {
    let tasks: Vec<_> = (0..amount).map(|number| format!("{project}-{number}")).collect();
    for task in &tasks {
        desk.raised(task, TaskFacts { project: project.into(), ..plain() }).await;
    }
    tasks
}

async fn retried(desk: &Desk, tasks: &[String]) -> Vec<i64> {
    futures::future::join_all(tasks.iter().map(|task| desk.deployment.events(task, "task_retried"))).await
}

/// Each task with its result.
fn results(answer: &Value) -> Vec<String> {
    let line = |it: &Value| format!("{} {}", it["task_id"].as_str().unwrap(), it["result"].as_str().unwrap());
    answer["results"].as_array().unwrap().iter().map(line).collect()
}

async fn targets(desk: &Desk, project: &str, step: &Step) -> (Bulk, Vec<Target>) {
    let bulk = Bulk::new(desk.owner.recovery(), desk.owner.repairs());
    let filter = ActionFilter { project: project.into(), ..Default::default() };
    let targets = bulk.preview(filter, step, 100).await.unwrap().targets();
    (bulk, targets)
}

async fn outcomes(bulk: &Bulk, step: &Step, targets: &[Target], rate: NonZeroU32) -> Vec<Outcome> {
    let results = bulk.run(Uuid::new_v4(), step.clone(), targets.to_vec(), rate, std::future::pending());
    results.map(|(_, outcome)| outcome).collect().await
}

async fn each_filter_previews_its_own_and_changes_nothing(desk: &mut Desk) {
    desk.raised("a", TaskFacts { project: "web".into(), ..of_agent("bot") }).await;
    desk.raised("b", TaskFacts { provider_account: "acme".into(), ..plain() }).await;
    desk.first_run("c", plain(), failure(Ending::UnknownOutcome)).await;
    let all = ["a previewed", "b previewed", "c skipped"];
    let filters: [(&str, &[&str]); 9] = [
        ("--all", &all),
        ("--owner board --matching BROKE", &all),
        ("--cause configuration", &all[..2]),
        ("--kind unknown-outcome", &all[2..]),
        ("--project web", &all[..1]),
        ("--agent bot", &all[..1]),
        ("--account acme", &all[1..2]),
        ("--account acme --project web", &[]),
        ("--matching %", &[]),
    ];
    for (flags, expected) in filters {
        let arguments: Vec<_> = ["retry", "--dry-run", "--json"].into_iter().chain(flags.split(' ')).collect();
        let answer = desk.unchanged("a", call(&desk.deployment, &arguments)).await.exited(0).json();
        assert_eq!(results(&answer), expected, "{flags}");
    }
    let preview = call(&desk.deployment, &["retry", "--all", "--dry-run"]).await;
    printed(preview, &["a     retry  configuration", "c     skip", "3 tasks match. You cannot retry 1 of them now."]);

    let wrong: [&[&str]; 9] = [
        &["retry", "--all", "--json"],
        &["retry"],
        &["retry", "--yes"],
        &["retry", "a", "--project", "web"],
        &["retry", "a", "--dry-run"],
        &["retry", "--project", "", "--yes"],
        &["retry", "--all", "--rate", "0"],
        &["resolve", "--all", "--action", "x", "--yes"],
        &["resolve", "--all", "--outcome", "cancelled", "--status", "todo", "--yes"],
    ];
    for arguments in wrong {
        desk.unchanged("a", call(&desk.deployment, arguments)).await.exited(2).said_only(&["--"]);
    }
}

async fn nothing_happens_without_the_users_word(desk: &mut Desk) {
    let (tasks, arguments) = (stuck(desk, "asked", 2).await, ["retry", "--project", "asked"]);
    call(&desk.deployment, &arguments).await.exited(2).said_only(&["retries 2 tasks", "--yes"]);
    let declined = on_a_terminal(command(&desk.deployment, &arguments), "no\n").await.exited(1).stdout;
    assert!(declined.contains("asked-1") && declined.contains("nothing was changed"), "{declined}");
    assert_eq!(retried(desk, &tasks).await, [0, 0]);

    let agreed = on_a_terminal(command(&desk.deployment, &arguments), "yes\n").await.exited(0).stdout;
    assert!(agreed.contains("2 retried."), "{agreed}");
    call(&desk.deployment, &[&arguments[..], &["--yes"]].concat()).await.exited(0);
    assert_eq!(retried(desk, &tasks).await, [1, 1]);
}

async fn a_refusal_fails_only_its_own_task(desk: &mut Desk) {
    stuck(desk, "mixed", 3).await;
    desk.pause(GateScope::Subtree, "mixed-1").await;
    let arguments = ["resolve", "--project", "mixed", "--note", "mended", "--yes", "--json"];
    let answer = call(&desk.deployment, &arguments).await.exited(1).json();
    assert_eq!(results(&answer), ["mixed-0 resolved", "mixed-1 refused", "mixed-2 resolved"]);
    assert_eq!((&answer["results"][1]["reason"], &answer["counts"]["resolved"]), (&json!("TASK_HELD"), &json!(2)));
    assert_eq!(sequel(&desk.task("mixed-2").await).cause(), Cause::Resolution);

    desk.resume(GateScope::Subtree, "mixed-1").await;
    assert_eq!(results(&call(&desk.deployment, &arguments).await.exited(0).json()), ["mixed-1 resolved"]);
}

async fn a_viewer_can_use_none(desk: &mut Desk) {
    let tasks = stuck(desk, "seen", 1).await;
    desk.raised("seen-private", TaskFacts { project: "seen".into(), private: true, ..plain() }).await;
    desk.deployment.member("vi", Role::Viewer).await;
    let token = desk.deployment.admin("owner").create_token("vi", &[]).await.unwrap().0;
    let mut viewer = command(&desk.deployment, &["retry", "--project", "seen", "--yes"]);
    let output = Process::spawn(viewer.env("BELAY_TOKEN", token)).output().await.exited(1).said("none of them");
    assert!(output.stdout.contains("1 task matches") && !output.stdout.contains("private"), "{}", output.stdout);
    assert_eq!(retried(desk, &tasks).await, [0]);
}

async fn an_interruption_is_summed_up_truly(desk: &mut Desk) {
    let tasks = stuck(desk, "cut", 3).await;
    // The second task's call waits for this lock, so the signal comes before the third's however slow the machine is.
    let mut lock = desk.deployment.database.begin().await.unwrap();
    sqlx::query("SELECT FROM belay_recovery.tasks WHERE id = 'cut-1' FOR UPDATE").execute(&mut *lock).await.unwrap();
    let bulk = Process::spawn(&mut command(&desk.deployment, &["retry", "--project", "cut", "--yes"]));
    let waiting = "SELECT count(*) FROM pg_locks WHERE NOT granted";
    eventually("the second call", async || desk.deployment.count(waiting).await > 0).await;
    bulk.signal(Signal::INT);
    bulk.says("stopping").await;
    lock.rollback().await.unwrap();

    let output = bulk.output().await.exited(130).stdout;
    assert!(output.contains("Interrupted: 2 retried, 1 not tried."), "{output}");
    assert_eq!(retried(desk, &tasks).await, [1, 1, 0]);
}

async fn calls_are_paced_and_a_repeat_changes_nothing(desk: &mut Desk) {
    let tasks = stuck(desk, "paced", 3).await;
    let (bulk, targets) = targets(desk, "paced", &Step::Retry).await;
    let filter = ActionFilter { project: "paced".into(), ..Default::default() };
    let first_two = bulk.preview(filter, &Step::Retry, 2).await.unwrap();
    assert_eq!((first_two.targets(), first_two.cut), (targets[..2].to_vec(), true));

    let began = Instant::now();
    assert_eq!(outcomes(&bulk, &Step::Retry, &targets, NonZeroU32::new(5).unwrap()).await, vec![Outcome::Done; 3]);
    assert!(began.elapsed() >= Duration::from_millis(400));
    assert_eq!(outcomes(&bulk, &Step::Retry, &targets, FAST).await, vec![Outcome::Joined; 3]);
    assert_eq!(retried(desk, &tasks).await, [1, 1, 1]);
}

async fn a_task_that_has_run_since_the_preview_is_left_alone(desk: &mut Desk) {
    let resolve = Step::Resolve { outcome: ActionOutcome::Restored, status: TaskStatus::Done, note: String::new() };
    let facts = TaskFacts { project: "moved".into(), ..plain() };
    desk.first_run("moved", facts, failure(Ending::Transient)).await;
    let (bulk, targets) = targets(desk, "moved", &resolve).await;
    desk.wait_out("moved").await;
    let again = desk.run("moved", failure(Ending::Transient)).await;
    assert_eq!(only_action(&again).id, targets[0].action_id);
    for step in [Step::Retry, resolve] {
        assert_eq!(outcomes(&bulk, &step, &targets, FAST).await, [Outcome::MovedOn]);
    }
    assert_eq!(desk.outcomes("moved").await, [ActionOutcome::Unspecified]);
    assert_eq!(desk.deployment.events("moved", "task_retried").await, 0);
}

async fn a_retry_undoes_no_decision_made_since_the_preview(desk: &mut Desk) {
    let tasks = stuck(desk, "decided", 3).await;
    let (bulk, targets) = targets(desk, "decided", &Step::Retry).await;
    desk.owner.stop(&tasks[0]).await.unwrap();
    let action = only_action(&desk.task(&tasks[1]).await).clone();
    resolve(&desk.owner, back_to_todo(&action)).await.unwrap();

    let results = outcomes(&bulk, &Step::Retry, &targets, FAST).await;
    assert_eq!(results, [Outcome::MovedOn, Outcome::MovedOn, Outcome::Done]);
    assert!(desk.task(&tasks[0]).await.stopped);
}

async fn tasks_that_are_left_out_take_no_place_in_a_preview(desk: &mut Desk) {
    let facts = TaskFacts { project: "mixed".into(), ..plain() };
    desk.first_run("doubtful", facts, failure(Ending::UnknownOutcome)).await;
    let tasks = stuck(desk, "mixed", 2).await;
    let filter = ActionFilter { project: "mixed".into(), ..Default::default() };
    let preview =
        Bulk::new(desk.owner.recovery(), desk.owner.repairs()).preview(filter, &Step::Retry, 1).await.unwrap();
    let previewed: Vec<_> = preview.targets().into_iter().map(|target| target.task_id).collect();
    assert_eq!((&previewed[..], preview.entries.len(), preview.cut), (&tasks[..1], 2, true));
}
