//! The forms about a task and its actions.

use belay_api::recovery::*;

use super::*;
use crate::support::deciding::{back_to_todo, only_action, plain, resolve, sequel};
use crate::support::input::messages;
use crate::support::platform::{failure, result, status};

const RETRIED: &str = "Your Retry is accepted";

pub(super) async fn a_retry_is_one_request_and_a_later_one_is_another(seat: &mut Seat<Ledger>) {
    let (desk, task) = (&seat.stack, "re/try & <b>\r\n");
    desk.raised(task, plain()).await;
    let first = Form::at(&seat.owner, &task_page(task)).await;
    assert_eq!(first.action, Form::at(&seat.owner, &task_page(task)).await.action, "a reload is the same");
    first.succeeds(&[], RETRIED).await;
    assert_eq!(sequel(&desk.task(task).await).cause(), Cause::Retry);
    assert_eq!(desk.deployment.events(task, "task_retried").await, 1);

    // Each Stop leaves the task with the same run, in the same state.
    for retries in [2, 3] {
        desk.owner.stop(task).await.unwrap();
        Form::at(&seat.owner, &task_page(task)).await.succeeds(&[], RETRIED).await;
        assert!(!desk.task(task).await.stopped);
        assert_eq!(desk.deployment.events(task, "task_retried").await, retries);
    }
}

pub(super) async fn a_stale_retry_says_who_did_what(seat: &mut Seat<Ledger>) {
    let (desk, task) = (&seat.stack, "overtaken");
    let (action, grace) = (desk.raised(task, plain()).await, desk.deployment.member("grace", Role::Operator).await);
    let old = Form::at(&seat.owner, &task_page(task)).await;
    grace.retry(task, &action.run_id).await;
    desk.run(task, failure(Ending::Configuration)).await;
    let reply = old.is_stale(&desk.deployment, &[], &["another run", "grace", "Retry asked for"]).await;

    let current = Form::on(&seat.owner, &reply.body);
    grace.stop(task).await.unwrap();
    let reply = current.is_stale(&desk.deployment, &[], &["grace", "Task stopped"]).await;
    assert!(!reply.body.contains("Retry asked for"), "only what was not seen is listed");
    assert!(desk.task(task).await.stopped);

    Form::on(&seat.owner, &reply.body).succeeds(&[], RETRIED).await;
    assert!(!desk.task(task).await.stopped);
}

pub(super) async fn a_stop_means_the_run_that_was_seen(seat: &mut Seat<Ledger>) {
    let (desk, task, reason) = (&seat.stack, "stopped", [("reason", "it <loops>")]);
    desk.platform.put(task, plain()).await;
    let before_any = seat.open(task, "Stop").await;
    let first = desk.platform.start(task).await;
    before_any.is_stale(&desk.deployment, &reason, &["its first run"]).await;

    let during_first = seat.open(task, "Stop").await;
    desk.platform.finish(&first, failure(Ending::Transient)).await;
    desk.settle().await;
    desk.platform.start(task).await;
    let reply = during_first.is_stale(&desk.deployment, &reason, &["another run", "it &lt;loops&gt;</textarea>"]).await;

    Form::on(&seat.owner, &reply.body).succeeds(&reason, "Your Stop is recorded").await;
    let run = desk.task(task).await.latest_run.unwrap();
    assert_eq!((run.ending(), run.text.as_str()), (Ending::Stopped, "it <loops>"));
}

pub(super) async fn a_message_arrives_as_it_was_typed(seat: &mut Seat<Ledger>) {
    let (desk, task) = (&seat.stack, "told");
    desk.platform.put(task, plain()).await;
    says(&seat.open(task, "Leave a message").await.send(&[("text", "")]).await, 400, &["INVALID_ARGUMENT"]);
    for _ in 0..2 {
        let form = seat.open(task, "Leave a message").await;
        form.succeeds(&[("text", "one\r\n<two> é")], "Your message is saved").await;
    }
    let saved = messages(&desk.owner, task).await;
    let saved: Vec<_> = saved.iter().map(|it| (it.author_name.as_str(), it.text.as_str())).collect();
    assert_eq!(saved, [("owner", "one\n<two> é"); 2]);
}

pub(super) async fn reopening_means_the_version_that_was_seen(seat: &mut Seat<Ledger>) {
    let (desk, task) = (&seat.stack, "reopened");
    desk.first_run(task, plain(), result(NextStep::Done)).await;
    let old = seat.open(task, "Reopen").await;
    desk.change(task, |facts| facts.title = "another job".into()).await;
    let reply = old.is_stale(&desk.deployment, &[TICKED], &["Task updated", "another job"]).await;
    assert!(!reply.body.contains(" checked"), "what changed must be acknowledged anew");

    Form::on(&seat.owner, &reply.body).succeeds_once_ticked(&desk.deployment, &[], "You reopened the task").await;
    assert_eq!(status(&desk.task(task).await), TaskStatus::Todo);
    assert_eq!(desk.deployment.events(task, "task_reopened").await, 1);
}

pub(super) async fn a_resolution_is_a_valid_pair_about_the_run_that_was_seen(seat: &mut Seat<Ledger>) {
    let (desk, task) = (&seat.stack, "resolved");
    let fields = [("resolution", "false-positive-done"), ("note", "it was fine")];
    let first = desk.first_run(task, plain(), failure(Ending::Transient)).await;
    let old = seat.open(task, "Resolve").await;
    assert_eq!(old.choices("resolution").len(), 7, "with no blocker, it cannot be blocked");
    says(&seat.owner.post(&old.action, &[("resolution", "blocked-done")]).await, 400, &["Choose the resolution"]);
    says(&seat.owner.post(&old.action, &[("resolution", "blocked")]).await, 409, &["NO_OPEN_BLOCKER"]);

    let second = desk.run(task, failure(Ending::Transient)).await;
    assert_eq!(only_action(&first).id, only_action(&second).id);
    let reply = old.is_stale(&desk.deployment, &fields, &["Another run of the task has failed"]).await;
    Form::on(&seat.owner, &reply.body).succeeds(&fields, "Your resolution is recorded").await;
    assert_eq!(status(&desk.task(task).await), TaskStatus::Done);
    assert_eq!(desk.outcomes(task).await, [ActionOutcome::FalsePositive]);

    let action = desk.raised("contested", plain()).await;
    let late = seat.open("contested", "Resolve").await;
    resolve(&desk.owner, back_to_todo(&action)).await.unwrap();
    late.is_stale(&desk.deployment, &fields, &["Action resolved", "mended", "it was fine</p>"]).await;
}

pub(super) async fn a_delegation_overwrites_none_that_was_not_seen(seat: &mut Seat<Ledger>) {
    let (desk, task) = (&seat.stack, "delegated");
    desk.raised(task, plain()).await;
    desk.platform.put("mending", plain()).await;
    desk.deployment.agent("mender", "owner").await;
    let (first, second) = (seat.open(task, "Delegate").await, seat.open(task, "Delegate").await);
    says(&first.send(&[("agent", "mender"), ("repair-task", "mendign")]).await, 404, &["value=\"mendign\""]);
    first.succeeds(&[("agent", "mender"), ("repair-task", "mending")], "repair task are recorded").await;
    second.is_stale(&desk.deployment, &[("agent", "agent")], &["Action delegated", "Agent mender"]).await;
    let action = only_action(&desk.task(task).await).clone();
    assert_eq!((action.owner_agent_id.as_str(), action.repair_task_id.as_str()), ("mender", "mending"));
}

pub(super) async fn a_continuation_after_an_unknown_outcome_is_acknowledged(seat: &mut Seat<Ledger>) {
    let (desk, task) = (&seat.stack, "unknown");
    desk.first_run(task, plain(), failure(Ending::UnknownOutcome)).await;
    let (first, second) =
        (seat.open(task, "Say what the run did").await, seat.open(task, "Say what the run did").await);
    let terse = first.send(&[("execution", "completed"), ("evidence", "it did"), ("status", "blocked")]).await;
    says(&terse, 400, &["it did</textarea>", "value=\"completed\" checked"]);
    first.succeeds(&[("execution", "completed"), EVIDENCE, ("status", "blocked")], "Nothing replays it").await;
    assert_eq!(desk.outcomes(task).await, [ActionOutcome::NoReplay]);
    let message = seat.open(task, "Leave a message").await;
    says(&message.send(&[("text", "go on")]).await, 400, &["ruled out a replay", "tick the box"]);

    let anew = [("execution", "not-performed"), ("evidence", "The bank got neither payment."), ("status", "todo")];
    let reply = second.is_stale(&desk.deployment, &[&anew[..], &[TICKED]].concat(), &[EVIDENCE.1]).await;
    let current = Form::on(&seat.owner, &reply.body);
    assert_eq!(current.choices("status"), ["todo"]);
    current.succeeds_once_ticked(&desk.deployment, &anew, "one continuation is asked for").await;
    let task = desk.task(task).await;
    assert_eq!(sequel(&task).cause(), Cause::Reconciliation);
    let said: Vec<_> = task.latest_run.unwrap().reconciliations.iter().map(Reconciliation::execution).collect();
    assert_eq!(said, [Execution::Completed, Execution::NotPerformed]);
}

pub(super) async fn a_viewer_is_offered_nothing_and_can_send_nothing(seat: &mut Seat<Ledger>) {
    let (desk, task) = (&seat.stack, "watched");
    let (entry, _) = desk.ended(task, SendOutcome::Unknown).await;
    desk.raised("watched too", plain()).await;
    desk.pause(GateScope::Project, "web").await;
    let viewer = seat.site.sign_in(&member(&desk.deployment, "vera", Role::Viewer).await).await;
    let (before, mut forms) = (desk.deployment.callers_events().await, Vec::new());
    for page in ["/", "/gates", &task_page(&entry.task), &task_page("watched too")] {
        let seen = viewer.get(page).await;
        assert!(seen.status == 200 && !seen.body.contains("/forms/"), "{}", seen.body);
        forms.extend(values(&seat.owner.get(page).await.body, "href", "/forms/"));
    }
    assert!(forms.len() >= 8, "{forms:?}");
    for form in forms {
        let page = viewer.get(&form).await;
        assert!(!page.body.contains("showing="), "{form}: {}", page.body);
        assert!(page.status == 403 || form.starts_with("/forms/many"), "{form}: {}", page.body);
    }
    let retry = Form::at(&seat.owner, &task_page("watched too")).await;
    says(&viewer.post(&retry.action, &[]).await, 403, &["Nothing was done.", "PERMISSION_DENIED"]);
    assert_eq!(desk.deployment.callers_events().await, before);

    // An operator changes tasks, but needs a grant for effects and another for gates.
    let operator = seat.site.sign_in(&member(&desk.deployment, "otto", Role::Operator).await).await;
    let page = operator.get(&task_page(task)).await.body + &operator.get("/gates").await.body;
    assert!(page.contains("/forms/say") && !page.contains("/forms/res") && !page.contains("/forms/pause"), "{page}");
}

pub(super) async fn a_call_with_no_answer_is_offered_again_as_the_same_request(seat: &mut Seat<Ledger>) {
    let (task, text) = ("unanswered", [("text", "go on")]);
    seat.stack.platform.put(task, plain()).await;
    let form = Form::behind(&seat.owner, &task_page(task), "Leave a message").await;
    // The first sending arrives, and as far as the person knows its answer is lost.
    says(&form.send(&text).await, 303, &[]);
    seat.stack.deployment.service("recovery").process.kill().await;
    let reply = form.send(&text).await;
    says(&reply, 503, &["It may have been done", "go on</p>"]);

    seat.stack.deployment.revive("recovery").await;
    seat.stack.answers_again().await;
    let again = Form::on(&seat.owner, &reply.body);
    crate::support::eventually("the console to find recovery", async || again.send(&text).await.status == 303).await;
    assert_eq!(messages(&seat.stack.owner, task).await.len(), 1);
}
