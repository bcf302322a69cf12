//! What else admission refuses or waits for, and what wakes each wait.

use std::time::Duration;

use belay_api::Reason;
use belay_api::authority::Role;
use belay_api::recovery::*;
use belay_api::time::timestamp;
use prost_types::Timestamp;

use crate::support::deciding::*;
use crate::support::platform::*;

#[tokio::test]
async fn refusals_and_waits() {
    scenarios!(Desk::start().await;
        each_refusal_has_its_reason,
        an_asker_who_has_lost_the_right_gets_no_run,
        a_question_approval_or_review_holds_a_run_until_it_is_given,
        a_task_waits_for_each_blocker_to_be_done_cancelled_or_dropped,
        a_monitor_makes_exactly_one_continuation,
        an_offer_that_is_unclaimed_for_an_hour_is_raised_and_stands,
        a_limit_serves_its_waiters_in_order_and_a_turn_passes_on,
        a_gate_releases_its_waiters_in_order,
        a_busy_agent_keeps_nobody_else_from_the_companys_slots,
    );
}

async fn each_refusal_has_its_reason(desk: &mut Desk) {
    let with = |status: TaskStatus| TaskFacts { status: status.into(), ..plain() };
    for (name, facts, reason) in [
        ("done", with(TaskStatus::Done), Some(Reason::TaskClosed)),
        ("cancelled", with(TaskStatus::Cancelled), Some(Reason::TaskClosed)),
        ("unassigned", of_agent(""), Some(Reason::TaskUnassigned)),
        ("a-persons", TaskFacts { assignee_person: "ada".into(), ..of_agent("") }, Some(Reason::TaskUnassigned)),
        ("reassigned", of_agent("another"), None),
    ] {
        let offer = desk.first_run(name, plain(), result(NextStep::Unspecified)).await.continuation.unwrap();
        desk.platform.put(name, facts).await;
        assert_eq!(desk.refusal(name, desk.platform.try_start(name, &offer.id)).await, Reason::ContinuationGone);
        assert_eq!(desk.outcomes(name).await, [ActionOutcome::Retired], "{name}");
        if let Some(reason) = reason {
            assert_eq!(desk.refusal(name, desk.platform.try_start(name, "")).await, reason);
        }
    }
    assert_eq!(desk.platform.start("reassigned").await.run.unwrap().agent_id, "another");
    assert_eq!(desk.refusal("reassigned", desk.platform.try_start("reassigned", "")).await, Reason::RunLive);
    desk.owner.stop("reassigned").await.unwrap();
    assert_eq!(desk.refusal("reassigned", desk.platform.try_start("reassigned", "")).await, Reason::TaskStopped);
}

async fn an_asker_who_has_lost_the_right_gets_no_run(desk: &mut Desk) {
    let (admin, names) = (desk.deployment.admin("owner"), ["retried", "resolved"]);
    let retrier = desk.deployment.member("retrier", Role::Operator).await;
    let resolver = desk.deployment.member("resolver", Role::Operator).await;
    retrier.retry("retried", &desk.raised("retried", plain()).await.run_id).await;
    resolve(&resolver, back_to_todo(&desk.raised("resolved", plain()).await)).await.unwrap();
    admin.put_member("retrier", Role::Viewer).await.unwrap();
    admin.remove("resolver").await.unwrap();
    for name in names {
        assert_eq!(refused(desk.platform.try_start(name, "").await), Reason::RightLost, "{name}");
        let task = desk.task(name).await;
        let action = only_action(&task);
        assert_eq!((action.owner(), action.cause(), &task.continuation), (Owner::Board, ActionCause::RightLost, &None));
        assert_eq!(desk.owner.retry(name, &action.run_id).await, RetryOutcome::Accepted);
        desk.run(name, result(NextStep::Done)).await;
    }
}

async fn a_question_approval_or_review_holds_a_run_until_it_is_given(desk: &mut Desk) {
    for (facts, reason) in [
        (TaskFacts { question_id: "q".into(), ..plain() }, WaitReason::Question),
        (TaskFacts { approval_id: "a".into(), ..plain() }, WaitReason::Approval),
        (TaskFacts { reviewer: "ada".into(), ..plain() }, WaitReason::Review),
    ] {
        let name = reason.as_str_name();
        desk.platform.put(name, facts).await;
        assert_eq!(desk.platform.queue(name).await.reason(), reason);
        assert_eq!(desk.unchanged(name, desk.platform.queue(name)).await.reason(), reason);
        let task = desk.platform.put(name, plain()).await;
        assert_eq!((waits_on(&task), task.episode, desk.continuations(name).await), (None, None, 1));
    }
}

async fn a_task_waits_for_each_blocker_to_be_done_cancelled_or_dropped(desk: &mut Desk) {
    let blockers = ["one", "two", "three"];
    for name in blockers {
        desk.platform.put(name, plain()).await;
    }
    desk.platform.put("behind", blocked_by(&blockers)).await;
    desk.platform.queue("behind").await;
    let ahead = async || desk.task("behind").await.continuation.unwrap().wait.map(|wait| wait.ahead_task_id);
    let first = ahead().await.unwrap();
    desk.close(&first, TaskStatus::Cancelled).await;
    let second = ahead().await.unwrap();
    assert_ne!(first, second);
    desk.run(&second, result(NextStep::Done)).await;
    let third = ahead().await.unwrap();
    assert!(third != first && third != second);
    desk.change("behind", |facts| facts.blocker_ids.retain(|id| *id != third)).await;
    assert_eq!(ahead().await, None);

    desk.close(&first, TaskStatus::Todo).await;
    assert_eq!(desk.platform.queue("behind").await.ahead_task_id, first);
    desk.close(&first, TaskStatus::Cancelled).await;
    assert_eq!(ahead().await, None);
}

async fn a_monitor_makes_exactly_one_continuation(desk: &mut Desk) {
    for count in 1..=2 {
        // Finer than PostgreSQL keeps, so that the same time could be taken for a new one.
        let time =
            Timestamp { nanos: 123_456_789, ..timestamp(desk.deployment.now().await + Duration::from_secs(600)) };
        let facts = TaskFacts { monitor_time: Some(time), ..plain() };
        desk.platform.put("watched", facts.clone()).await;
        desk.pass(500).await;
        assert_eq!(desk.task("watched").await.continuation, None);
        desk.pass(101).await;
        let task = desk.task("watched").await;
        assert_eq!((sequel(&task).cause(), waits_on(&task)), (Cause::Monitor, None));

        desk.run("watched", result(NextStep::Blocked)).await;
        desk.platform.put("watched", facts).await;
        desk.pass(600).await;
        assert_eq!(desk.continuations("watched").await, count);
    }
}

async fn an_offer_that_is_unclaimed_for_an_hour_is_raised_and_stands(desk: &mut Desk) {
    desk.platform.put("ignored", plain()).await;
    write_to(&desk.owner, "ignored").await.unwrap();
    desk.pass(3500).await;
    let before = desk.task("ignored").await;
    assert_eq!(before.actions, []);
    for wait in [101, 7200] {
        desk.pass(wait).await;
        let task = desk.task("ignored").await;
        assert_eq!((only_action(&task).kind(), only_action(&task).owner()), (ActionKind::Unclaimed, Owner::Board));
        assert_eq!(task.continuation, before.continuation);
    }
    desk.run("ignored", result(NextStep::Done)).await;
    assert_eq!(desk.outcomes("ignored").await, [ActionOutcome::Recovered]);
}

/// Which of these tasks have an offer.
async fn offered(desk: &Desk, tasks: &[String]) -> Vec<usize> {
    let mut offered = Vec::new();
    for (index, task) in tasks.iter().enumerate() {
        offered.extend(is_offered(&desk.task(task).await).then_some(index));
    }
    offered
}

/// New tasks of one agent, whose names sort against their order.
async fn line(desk: &Desk, agent: &str, count: usize) -> Vec<String> {
    let tasks: Vec<_> = (0..count).rev().map(|index| format!("{agent}-{index}")).collect();
    for task in tasks.iter().rev() {
        desk.platform.put(task, of_agent(agent)).await;
    }
    tasks
}

async fn a_limit_serves_its_waiters_in_order_and_a_turn_passes_on(desk: &mut Desk) {
    for (agent, reason) in
        [("any", WaitReason::AgentLimit), ("named", WaitReason::AgentLimit), ("all", WaitReason::CompanyLimit)]
    {
        let limit = |max_runs| match agent {
            "any" => CompanySettings { max_runs_per_agent: Some(max_runs), ..Default::default() },
            "all" => CompanySettings { max_runs: Some(max_runs), ..Default::default() },
            _ => CompanySettings {
                max_runs_per_agent: Some(50),
                agent_limits: vec![AgentLimit { agent_id: agent.into(), max_runs }],
                ..Default::default()
            },
        };
        desk.choose(limit(1)).await.unwrap();
        let tasks = line(desk, agent, 8).await;
        let running = desk.platform.start(&tasks[0]).await;
        for task in &tasks[1..] {
            assert_eq!(desk.platform.queue(task).await.reason(), reason);
        }
        desk.platform.finish(&running, result(NextStep::Done)).await;
        assert_eq!(offered(desk, &tasks).await, [1]);
        desk.platform.queue(&tasks[2]).await;

        desk.pass(61).await;
        assert_eq!(offered(desk, &tasks).await, [1, 2]);
        let running = desk.platform.start(&tasks[2]).await;
        assert_eq!(desk.platform.queue(&tasks[1]).await.reason(), reason);
        desk.platform.finish(&running, result(NextStep::Done)).await;
        assert_eq!(offered(desk, &tasks).await, [1], "it keeps its place");
        desk.close(&tasks[1], TaskStatus::Cancelled).await;
        assert_eq!(offered(desk, &tasks).await, [3]);

        desk.choose(limit(3)).await.unwrap();
        assert_eq!(offered(desk, &tasks).await, [3, 4, 5]);
        desk.choose(CompanySettings::default()).await.unwrap();
        assert_eq!(offered(desk, &tasks).await, [3, 4, 5, 6, 7]);
        desk.pass(61).await;
    }
}

async fn a_gate_releases_its_waiters_in_order(desk: &mut Desk) {
    desk.choose(CompanySettings { max_runs_per_agent: Some(1), ..Default::default() }).await.unwrap();
    let tasks = line(desk, "paused", 5).await;
    desk.pause(GateScope::Agent, "paused").await;
    for task in &tasks {
        desk.platform.queue(task).await;
    }
    desk.resume(GateScope::Agent, "paused").await;
    for (index, task) in tasks.iter().enumerate() {
        assert_eq!(offered(desk, &tasks).await, [index]);
        desk.run(task, result(NextStep::Done)).await;
    }
}

async fn a_busy_agent_keeps_nobody_else_from_the_companys_slots(desk: &mut Desk) {
    desk.choose(CompanySettings { max_runs: Some(2), max_runs_per_agent: Some(1), ..Default::default() })
        .await
        .unwrap();
    let tasks = [line(desk, "busy", 2).await, line(desk, "brief", 1).await, line(desk, "late", 1).await].concat();
    let busy = desk.platform.start(&tasks[0]).await;
    assert_eq!(desk.platform.queue(&tasks[1]).await.reason(), WaitReason::AgentLimit);
    let brief = desk.platform.start(&tasks[2]).await;
    assert_eq!(desk.platform.queue(&tasks[3]).await.reason(), WaitReason::CompanyLimit);
    desk.platform.finish(&brief, result(NextStep::Done)).await;
    assert_eq!(offered(desk, &tasks).await, [3]);

    // A run fills its agent's slot until it ends, whoever has its task by then.
    desk.change(&tasks[0], |facts| facts.agent_id = "another".into()).await;
    assert_eq!(offered(desk, &tasks).await, [3]);
    desk.platform.finish(&busy, result(NextStep::Done)).await;
    assert_eq!(offered(desk, &tasks).await, [1, 3]);
}
