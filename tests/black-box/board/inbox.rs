//! How the inbox groups and orders what is stuck.

use std::time::Duration;

use belay_api::authority::Operation;
use belay_api::recovery::finish_run_request::Report;
use belay_api::recovery::inbox_group::Cause;
use belay_api::recovery::*;
use belay_client::request_id;

use super::{counts, group, inbox, items, move_to, try_inbox};
use crate::support::deciding::*;
use crate::support::platform::failure;

pub async fn what_needs_a_person_is_apart_and_the_most_blocking_is_first(desk: &mut Desk) {
    move_to(desk, "ordered").await;
    let empty = inbox(&desk.owner).await;
    assert!(empty.for_people.is_empty() && empty.handled.is_empty() && !empty.cut);

    desk.first_run("eldest", plain(), failure(Ending::UnknownOutcome)).await;
    for task in ["old", "new", "root"] {
        desk.raised(task, TaskFacts { title: "é".repeat(300), ..plain() }).await;
    }
    let retried = desk.first_run("retried", plain(), failure(Ending::Transient)).await;
    // A diamond behind the root, and a circle behind that. What is closed waits for nothing.
    let waits: [(&str, &[&str]); 5] = [
        ("left", &["root"]),
        ("right", &["root"]),
        ("tip", &["left", "right"]),
        ("ring", &["tip"]),
        ("gone", &["old"]),
    ];
    for (task, blockers) in waits {
        desk.platform.put(task, blocked_by(blockers)).await;
    }
    desk.platform.put("left", blocked_by(&["root", "ring"])).await;
    desk.close("gone", TaskStatus::Cancelled).await;

    let seen = inbox(&desk.owner).await;
    assert_eq!(
        counts(&seen.for_people),
        [("people:configuration", 3, 4), ("people:cycle", 1, 2), ("people:unknown_outcome", 1, 0)]
    );
    assert_eq!(counts(&seen.handled), [("handled:failure", 1, 0)]);
    let (raised, handled) = (&seen.for_people[0], &seen.handled[0]);
    assert_eq!(raised.cause, Some(Cause::ActionCause(ActionCause::Configuration.into())));
    assert_eq!(items(raised), [("root", 4), ("old", 0), ("new", 0)]);
    assert_eq!((raised.since_time, raised.due_time), (raised.items[1].since_time, None));
    assert_eq!((handled.due_time, handled.missed_count), (Some(wait_end(&retried)), 0));

    let (item, task) = (&raised.items[0], desk.owner.get("root").await);
    assert_eq!(item.action.as_ref(), Some(only_action(&task)), "all views agree");
    assert!(only_action(&task).operations().any(|operation| operation == Operation::RetryTask));
    assert_eq!((&item.title, &item.latest_run_id), (&"é".repeat(200), &task.latest_run.unwrap().id));
    let newest = desk.deployment.count("SELECT max(number) FROM belay_recovery.events WHERE task_id = 'root'").await;
    assert_eq!(item.audit_number, newest.cast_unsigned());

    let page = group(&desk.owner, &raised.key, 1, 1).await;
    assert_eq!((items(&page), page.item_count), (vec![("old", 0)], 3));
    assert!(group(&desk.owner, &raised.key, u32::MAX, u32::MAX).await.items.is_empty());

    desk.close("eldest", TaskStatus::Cancelled).await;
    desk.close("retried", TaskStatus::Cancelled).await;
    let request = GetInboxRequest { group_key: handled.key.clone(), ..Default::default() };
    let emptied = try_inbox(&desk.owner, request).await.unwrap();
    assert!(emptied.handled.is_empty() && emptied.for_people.is_empty());
}

pub async fn a_gate_is_one_group_whose_waiters_are_in_no_other(desk: &mut Desk) {
    move_to(desk, "gated").await;
    let on = |account: &str| TaskFacts { provider_account: account.into(), ..plain() };
    desk.first_run("failed", on("limited"), failure(Ending::Transient)).await;
    desk.raised("raised", on("limited")).await;
    let limit = RunFailure { ending: Ending::RateLimit.into(), retry_after: seconds(500_000), ..Default::default() };
    let first = desk.first_run("first", on("limited"), Report::Failure(limit)).await;
    desk.platform.put("later", on("limited")).await;
    desk.platform.queue("later").await;
    desk.platform.put("behind", blocked_by(&["later"])).await;
    desk.change("failed", |facts| facts.title = "now it meets the gate".into()).await;
    desk.pause(GateScope::Project, "forgotten").await;
    desk.set_gate(&desk.owner, gate(GateScope::Project, "brief"), Some(500_000)).await.unwrap();

    let (seen, key) = (inbox(&desk.owner).await, "gate:rate_limit:provider_account:limited");
    assert_eq!(counts(&seen.for_people), [("people:configuration", 1, 0), ("gate:pause:project:forgotten", 0, 0)]);
    assert_eq!(counts(&seen.handled), [(key, 3, 1)]);
    let (limited, gate) = (&seen.handled[0], sequel(&first).wait.clone().unwrap().gate.unwrap());
    assert_eq!((limited.due_time, &limited.cause), (gate.until_time, &Some(Cause::Gate(gate))));
    assert!(limited.items.is_empty());

    let opened = group(&desk.owner, key, 0, 0).await;
    assert_eq!(items(&opened), [("later", 1), ("failed", 0), ("first", 0)]);
    let causes = Vec::from_iter(opened.items.iter().map(|item| item.action.as_ref().map(Action::cause)));
    assert_eq!(causes, [None, Some(ActionCause::Failure), Some(ActionCause::RateLimit)]);
}

pub async fn an_outage_is_handled_though_its_gate_has_no_end(desk: &mut Desk) {
    move_to(desk, "down").await;
    let gate = desk.outage("down").await;
    let seen = inbox(&desk.owner).await;
    let group = seen.handled.iter().find(|group| group.key == "gate:outage:provider_account:down").unwrap();
    assert_eq!((gate.until_time, group.due_time), (None, gate.outage.unwrap().next_time));
    assert_eq!((&group.cause, &seen.for_people), (&Some(Cause::Gate(gate)), &Vec::new()));
    assert_eq!(seen.handled.iter().map(|group| group.item_count).sum::<u32>(), 5, "each is in one group");
}

pub async fn an_unknown_effect_needs_a_person_even_on_a_closed_task(desk: &mut Desk) {
    move_to(desk, "effects").await;
    desk.first_run("sender", plain(), failure(Ending::Transient)).await;
    desk.platform.put("behind", blocked_by(&["sender"])).await;
    let mut effects = desk.platform.recovery.effects(&desk.platform.token);
    for (key, outcome) in [("sent", SendOutcome::Delivered), ("maybe", SendOutcome::Unknown)] {
        let (task_id, key) = ("sender".to_owned(), key.to_owned());
        let begin = BeginEffectRequest {
            request_id: request_id(),
            task_id: task_id.clone(),
            key: key.clone(),
            description: Some(EffectDescription { kind: EffectKind::Command.into(), ..Default::default() }),
            ..Default::default()
        };
        effects.begin_effect(begin).await.unwrap();
        let (request_id, outcome) = (request_id(), outcome.into());
        let complete = CompleteEffectRequest { request_id, task_id, key, attempt: 1, outcome, ..Default::default() };
        effects.complete_effect(complete).await.unwrap();
    }

    let GetInboxResponse { for_people: seen, handled, .. } = inbox(&desk.owner).await;
    assert_eq!((counts(&seen), counts(&handled)), (vec![("people:effect", 1, 1)], vec![]));
    assert_eq!((&seen[0].cause, &*seen[0].items[0].effect_key), (&Some(Cause::Ground(Ground::Effect.into())), "maybe"));
    assert!(seen[0].items[0].effect_operations().eq([Operation::ResolveEffect]));
    assert!(inbox(&desk.platform).await.for_people[0].items[0].effect_operations.is_empty());

    desk.close("sender", TaskStatus::Done).await;
    assert_eq!(counts(&inbox(&desk.owner).await.for_people), [("people:effect", 1, 0)]);
}

pub async fn a_missed_deadline_comes_first(desk: &mut Desk) {
    move_to(desk, "late").await;
    desk.first_run("timely", plain(), failure(Ending::Transient)).await;
    desk.platform.put("behind", blocked_by(&["timely"])).await;
    let retry_policy = Some(RetryPolicy { continuations: None, delay: seconds(3_600) });
    let late = desk.first_run("late", TaskFacts { retry_policy, ..plain() }, failure(Ending::Transient)).await;

    // The worker passes over a task that is locked.
    let mut lock = desk.deployment.database.begin().await.unwrap();
    sqlx::query("SELECT FROM belay_recovery.tasks WHERE id = 'late' FOR UPDATE").execute(&mut *lock).await.unwrap();
    desk.deployment.steer(Duration::from_hours(2)).await;
    let seen = inbox(&desk.owner).await.handled.remove(0);
    assert_eq!(items(&seen), [("late", 0), ("timely", 1)]);
    assert_eq!((seen.missed_count, seen.due_time), (1, Some(wait_end(&late))));
    assert_eq!(seen.items[0].action.as_ref().unwrap().progress(), ActionProgress::Missed);

    lock.rollback().await.unwrap();
    desk.deployment.steer(Duration::from_secs(1)).await;
    desk.settle().await;
    assert_eq!(inbox(&desk.owner).await.handled[0].missed_count, 0);
}

pub async fn what_is_halted_with_no_action_needs_a_person_too(desk: &mut Desk) {
    move_to(desk, "halted").await;
    for task in ["stopped", "stopped alone", "reassigned", "hen", "ping"] {
        desk.platform.put(task, plain()).await;
    }
    desk.owner.stop("stopped").await.unwrap();
    desk.owner.stop("stopped alone").await.unwrap();
    write_to(&desk.owner, "reassigned").await.unwrap();
    desk.platform.put("reassigned", of_agent("another")).await;
    for (task, blocker) in [("waiter", "stopped"), ("last", "waiter"), ("egg", "hen"), ("hen", "egg")] {
        desk.platform.put(task, blocked_by(&[blocker])).await;
    }
    // The owner may not know of this cycle.
    desk.platform.put("pong", TaskFacts { private: true, ..blocked_by(&["ping"]) }).await;
    desk.platform.put("ping", blocked_by(&["pong"])).await;

    let seen = inbox(&desk.owner).await.for_people;
    assert_eq!(counts(&seen), [("people:stop", 1, 2), ("people:cycle", 1, 1), ("people:reassignment", 1, 0)]);
    assert_eq!(seen.iter().flat_map(items).collect::<Vec<_>>(), [("stopped", 2), ("egg", 1), ("reassigned", 0)]);

    for task in ["stopped", "hen", "reassigned"] {
        desk.close(task, TaskStatus::Cancelled).await;
    }
    assert_eq!(inbox(&desk.owner).await.for_people, []);
}
