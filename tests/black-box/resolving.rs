//! `ResolveAction` by the board: its pairs, its refusals and its repeats.

mod agents;

use belay_api::authority::Role;
use belay_api::recovery::*;
use belay_api::{Reason, Refusal};
use belay_client::request_id;

use crate::support::deciding::*;
use crate::support::platform::*;
use crate::support::saves::Scene;

fn settings() -> String {
    format!("{PATIENT}repair_delay = '0s'\nsave_attempts = 1\n")
}

/// The action of a new task whose repairs are spent.
async fn unrepaired(desk: &Desk, task: &str, facts: TaskFacts) -> Action {
    desk.first_run(task, facts, result(NextStep::Unspecified)).await;
    desk.run(task, result(NextStep::Unspecified)).await;
    only_action(&desk.run(task, result(NextStep::Unspecified)).await).clone()
}

#[tokio::test]
async fn by_the_board() {
    let mut scene = Scene::with(&settings()).await;
    let _unsaved = scene.exhausted("unsaved", result(NextStep::Done)).await;
    scenarios!(Desk::at(scene.deployment);
        only_the_listed_pairs_resolve,
        blocked_needs_an_open_blocker_and_goes_on_after_it,
        back_to_todo_is_refused_while_anything_stands,
        a_hold_or_a_busy_agent_only_queues_the_continuation,
        a_cause_with_its_own_call_is_refused_by_naming_that,
        spent_repairs_give_one_run_and_no_new_budget,
        a_repeat_gets_the_receipt_and_another_outcome_conflicts,
        a_continuation_that_exists_gets_no_second,
        bad_requests_and_callers_are_refused,
    );
}

async fn only_the_listed_pairs_resolve(desk: &mut Desk) {
    use ActionOutcome::{Blocked, Cancelled, FalsePositive, Recovered, Restored, Retired, Unspecified};
    use TaskStatus::{Backlog, Done, InProgress, InReview, Todo};
    let kept = desk.raised("kept", plain()).await;
    for outcome in [Restored, Blocked, FalsePositive, Cancelled, Recovered, Retired, Unspecified] {
        for to in [Todo, Done, InReview, TaskStatus::Blocked, TaskStatus::Cancelled, Backlog, InProgress] {
            match (outcome, to) {
                (Restored, Todo) | (Restored | FalsePositive | Cancelled, Done | InReview) => {
                    let name = &format!("{outcome:?}-{to:?}");
                    let action = desk.raised(name, plain()).await;
                    let task = resolve(&desk.owner, resolution(&action, outcome, to)).await.unwrap();
                    assert_eq!((status(&task), desk.outcomes(name).await), (to, vec![outcome]));
                    assert_eq!(task.continuation.map(|it| it.cause()), (to == Todo).then_some(Cause::Resolution));
                }
                (Blocked, TaskStatus::Blocked) => {}
                _ => {
                    let reason = desk.unresolved(&desk.owner, resolution(&kept, outcome, to)).await;
                    assert_eq!(reason, Reason::InvalidArgument, "{outcome:?} with {to:?}");
                }
            }
        }
    }
}

async fn blocked_needs_an_open_blocker_and_goes_on_after_it(desk: &mut Desk) {
    desk.first_run("cause", plain(), result(NextStep::Done)).await;
    let action = desk.raised("effect", blocked_by(&["cause"])).await;
    let blocked = || resolution(&action, ActionOutcome::Blocked, TaskStatus::Blocked);
    assert_eq!(desk.unresolved(&desk.owner, blocked()).await, Reason::NoOpenBlocker);

    desk.close("cause", TaskStatus::Todo).await;
    let task = resolve(&desk.owner, blocked()).await.unwrap();
    assert_eq!((status(&task), waits_on(&task)), (TaskStatus::Blocked, Some(WaitReason::Blocker)));
    desk.close("cause", TaskStatus::Done).await;
    assert_eq!(waits_on(&desk.task("effect").await), None);
}

async fn back_to_todo_is_refused_while_anything_stands(desk: &mut Desk) {
    desk.platform.put("open", plain()).await;
    desk.pause(GateScope::Project, "paused").await;
    let action = desk.raised("held", plain()).await;
    for facts in [
        blocked_by(&["open"]),
        TaskFacts { question_id: "q".into(), ..plain() },
        TaskFacts { approval_id: "a".into(), ..plain() },
        TaskFacts { reviewer: "ada".into(), ..plain() },
        TaskFacts { project: "paused".into(), ..plain() },
    ] {
        desk.platform.put("held", facts).await;
        assert_eq!(desk.unresolved(&desk.owner, back_to_todo(&action)).await, Reason::TaskHeld);
    }
    desk.platform.put("held", plain()).await;
    desk.owner.stop("held").await.unwrap();
    assert_eq!(desk.unresolved(&desk.owner, back_to_todo(&action)).await, Reason::TaskStopped);

    let task = desk.first_run("live", plain(), result(NextStep::Unspecified)).await;
    desk.platform.start("live").await;
    assert_eq!(desk.unresolved(&desk.owner, back_to_todo(only_action(&task))).await, Reason::RunLive);
}

async fn a_hold_or_a_busy_agent_only_queues_the_continuation(desk: &mut Desk) {
    let action = desk.raised("behind-a-hold", plain()).await;
    let held = desk.task("unsaved").await.facts.unwrap().workspace_id;
    desk.change("behind-a-hold", |facts| facts.workspace_id = held).await;
    assert_eq!(waits_on(&resolve(&desk.owner, back_to_todo(&action)).await.unwrap()), Some(WaitReason::Workspace));

    let action = desk.raised("behind-a-run", of_agent("busy")).await;
    let agent_limits = vec![AgentLimit { agent_id: "busy".into(), max_runs: 1 }];
    desk.choose(CompanySettings { agent_limits, ..Default::default() }).await.unwrap();
    desk.platform.put("ahead", of_agent("busy")).await;
    desk.platform.start("ahead").await;
    assert_eq!(waits_on(&resolve(&desk.owner, back_to_todo(&action)).await.unwrap()), Some(WaitReason::AgentLimit));
}

async fn a_cause_with_its_own_call_is_refused_by_naming_that(desk: &mut Desk) {
    desk.first_run("invalid", plain(), failure(Ending::WorkspaceValidation)).await;
    desk.first_run("unknown", plain(), failure(Ending::UnknownOutcome)).await;
    for (name, call) in [("unsaved", "RecoverWorkspace"), ("invalid", "RetryTask"), ("unknown", "ReconcileExecution")] {
        let action = only_action(&desk.task(name).await).clone();
        for request in [back_to_todo(&action), resolution(&action, ActionOutcome::Cancelled, TaskStatus::Done)] {
            let refusal = Refusal::from(desk.unchanged(name, resolve(&desk.owner, request)).await.unwrap_err());
            assert!(refusal.reason == Reason::WrongCause && refusal.message.contains(call), "{refusal:?}");
        }
    }
}

async fn spent_repairs_give_one_run_and_no_new_budget(desk: &mut Desk) {
    let action = unrepaired(desk, "vague", plain()).await;
    desk.close("vague", TaskStatus::Backlog).await;
    assert_eq!(desk.unresolved(&desk.owner, back_to_todo(&action)).await, Reason::ActionStale);
    desk.close("vague", TaskStatus::Blocked).await;
    let task = resolve(&desk.owner, back_to_todo(&action)).await.unwrap();
    assert_eq!((sequel(&task).cause(), sequel(&task).instruction()), (Cause::Resolution, Instruction::Unspecified));
    let task = desk.run("vague", result(NextStep::Unspecified)).await;
    assert_eq!((only_action(&task).owner(), &task.continuation), (Owner::Board, &None));

    // What would bar the way back retires the action instead.
    desk.platform.put("open", plain()).await;
    for (name, facts) in [
        ("vague-reassigned", of_agent("another")),
        ("vague-blocked", blocked_by(&["open"])),
        ("vague-asking", TaskFacts { question_id: "q".into(), ..plain() }),
    ] {
        let action = unrepaired(desk, name, plain()).await;
        desk.platform.put(name, TaskFacts { status: TaskStatus::Blocked.into(), ..facts }).await;
        assert_eq!(desk.outcomes(name).await, [ActionOutcome::Retired]);
        assert_eq!(desk.unresolved(&desk.owner, back_to_todo(&action)).await, Reason::ActionSettled);
    }
}

async fn a_repeat_gets_the_receipt_and_another_outcome_conflicts(desk: &mut Desk) {
    let action = desk.raised("twice", plain()).await;
    let request = back_to_todo(&action);
    let first = resolve(&desk.owner, request.clone()).await.unwrap();
    // By now the task has a newer action, which a late repeat must leave alone.
    desk.run("twice", failure(Ending::Configuration)).await;
    let colleague = desk.deployment.member("colleague", Role::Operator).await;
    for (caller, repeat) in [
        (&desk.owner, request.clone()),
        (&desk.owner, back_to_todo(&action)),
        (&colleague, ResolveActionRequest { note: "so did I".into(), ..back_to_todo(&action) }),
    ] {
        assert_eq!(desk.unchanged("twice", resolve(caller, repeat)).await.unwrap(), first);
    }
    for outcome in [ActionOutcome::Restored, ActionOutcome::Cancelled] {
        let other = resolution(&action, outcome, TaskStatus::Done);
        assert_eq!(desk.unresolved(&desk.owner, other).await, Reason::ActionSettled);
    }
    let reused = ResolveActionRequest { status: TaskStatus::Done.into(), ..request };
    assert_eq!(desk.unresolved(&desk.owner, reused).await, Reason::RequestIdReused);

    let audit = "SELECT count(*) FROM belay_recovery.events
                 WHERE task_id = 'twice' AND kind = 'action_resolved' AND note = 'mended' AND actor <> ''";
    assert_eq!(desk.deployment.count(audit).await, 1);
}

async fn a_continuation_that_exists_gets_no_second(desk: &mut Desk) {
    let before = desk.first_run("waiting", plain(), failure(Ending::Transient)).await;
    let after = resolve(&desk.owner, back_to_todo(only_action(&before))).await.unwrap();
    assert_eq!((&sequel(&after).id, after.episode), (&sequel(&before).id, before.episode));

    let before = desk.first_run("needless", plain(), failure(Ending::Transient)).await;
    let request = resolution(only_action(&before), ActionOutcome::FalsePositive, TaskStatus::InReview);
    assert_eq!(resolve(&desk.owner, request).await.unwrap().continuation, None);
}

async fn bad_requests_and_callers_are_refused(desk: &mut Desk) {
    let (action, other) = (desk.raised("asked", plain()).await, desk.raised("other", plain()).await);
    let of = |action_id: &str| ResolveActionRequest { action_id: action_id.into(), ..back_to_todo(&action) };
    let viewer = desk.deployment.member("viewer", Role::Viewer).await;
    for (caller, request, reason) in [
        (&desk.owner, of(&other.id), Reason::NotFound),
        (&desk.owner, of(&request_id()), Reason::NotFound),
        (&desk.owner, of("no-uuid"), Reason::InvalidArgument),
        (&desk.owner, ResolveActionRequest { note: "n".repeat(12_001), ..of(&action.id) }, Reason::InvalidArgument),
        (&viewer, of(&action.id), Reason::PermissionDenied),
        (&desk.platform, of(&action.id), Reason::PermissionDenied),
    ] {
        assert_eq!(desk.unresolved(caller, request).await, reason);
    }
}
