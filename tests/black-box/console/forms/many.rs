//! Many at once.

use std::time::{Duration, Instant};

use belay_api::recovery::*;

use super::*;
use crate::support::deciding::plain;
use crate::support::platform::{failure, status};

/// The checkboxes of a preview that belong to these tasks.
fn ticked<'a>(targets: &'a [String], tasks: &[&str]) -> Vec<(&'static str, &'a str)> {
    let of = |task: &&str| targets.iter().find(|target| target.starts_with(&format!("task={task}&"))).unwrap();
    tasks.iter().map(|task| ("target", of(task).as_str())).collect()
}

pub(super) async fn a_group_is_retried_as_it_was_previewed(seat: &mut Seat<Ledger>) {
    let desk = &seat.stack;
    for task in ["first", "second", "moved", "unticked"] {
        desk.raised(task, plain()).await;
    }
    let before = desk.deployment.callers_events().await;
    let form = Form::behind(&seat.owner, "/", "Retry all").await;
    let targets = form.choices("target");
    assert_eq!((targets.len(), desk.deployment.callers_events().await), (4, before));

    assert_eq!(Form::at(&seat.owner, "/forms/many?skip=3").await.choices("target"), targets[3..]);

    desk.raised("later", plain()).await;
    desk.owner.retry("moved", &desk.task("moved").await.latest_run.unwrap().id).await;
    desk.run("moved", failure(Ending::Configuration)).await;
    let mut fields = ticked(&targets, &["first", "moved", "second"]);
    let start = Instant::now();
    fields.push(("pace", "usual"));
    says(&form.send(&fields).await, 200, &["2 retried, 1 moved on."]);
    assert!(start.elapsed() >= Duration::from_millis(200), "three calls at ten a second");

    // A resend is the same calls, so it does not even lift a Stop that came since.
    desk.owner.stop("first").await.unwrap();
    says(&form.send(&fields).await, 200, &["2 retried, 1 moved on."]);
    assert!(desk.task("first").await.stopped);
    for (task, retries) in [("first", 1), ("second", 1), ("moved", 1), ("unticked", 0), ("later", 0)] {
        assert_eq!(desk.deployment.events(task, "task_retried").await, retries, "{task}");
    }
}

pub(super) async fn a_filter_resolves_with_a_result_for_each(seat: &mut Seat<Ledger>) {
    let (desk, of_api) = (&seat.stack, || TaskFacts { project: "api".into(), ..plain() });
    for task in ["free", "asking"] {
        desk.raised(task, of_api()).await;
    }
    desk.change("asking", |facts| facts.question_id = "which?".into()).await;
    desk.first_run("doubtful", of_api(), failure(Ending::UnknownOutcome)).await;
    let filter = link(&seat.owner.get("/").await.body, "Many at once");
    let form = Form::at(&seat.owner, &format!("{filter}?step=resolve&project=api&evidence=BROKE")).await;
    let targets = form.choices("target");
    assert!(targets.len() == 2 && form.page.contains("Left out: 1 task"), "{}", form.page);

    let mut fields = ticked(&targets, &["asking", "free"]);
    fields.extend([("pace", "fast"), ("note", "the key is back")]);
    says(&form.send(&fields).await, 400, &["Choose the resolution", "the key is back</textarea>"]);
    fields.push(("resolution", "restored-todo"));
    says(&form.send(&fields).await, 200, &["1 refused, 1 resolved.", "waits on its question"]);
    assert_eq!(status(&desk.task("free").await), TaskStatus::Todo);
    assert_eq!(desk.outcomes("free").await, [ActionOutcome::Restored]);
    assert_eq!(desk.outcomes("asking").await, [ActionOutcome::Unspecified]);
}

pub(super) async fn what_is_malformed_or_too_much_is_refused(seat: &mut Seat<Ledger>) {
    seat.stack.raised("bounded", plain()).await;
    let form = Form::at(&seat.owner, "/forms/many").await;
    let (targets, before) = (form.choices("target"), seat.stack.deployment.callers_events().await);
    for amount in [0, 201] {
        let fields = [vec![("target", targets[0].as_str()); amount], vec![("pace", "fast")]].concat();
        says(&form.send(&fields).await, 400, &["Choose from 1 to 200 tasks"]);
    }
    says(
        &seat.owner.post(&form.action, &[("target", "task=%3Cb%3E&decisions=0"), ("pace", "fast")]).await,
        200,
        &["1 refused."],
    );
    says(&seat.owner.get("/forms/many?cause=%3Cb%3E").await, 400, &["no cause", "&lt;b&gt;"]);
    says(&seat.owner.get("/forms/many?project=none").await, 200, &["No task has an open action that matches"]);
    assert_eq!(seat.stack.deployment.callers_events().await, before);
}
