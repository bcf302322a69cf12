//! Races: one cause has one continuation, a limit holds, and no wake-up falls between a look and a wait.

use belay_api::recovery::start_run_response::Outcome;
use belay_api::recovery::*;
use belay_api::{Reason, Refusal};
use belay_client::Connection;
use futures::future::join_all;
use tokio::task::JoinHandle;
use tonic::Status;

use crate::support::deciding::*;
use crate::support::eventually;
use crate::support::platform::*;

const CALLS: usize = 50;

#[tokio::test]
async fn races_on_two_replicas() {
    let mut desk = Desk::start().await;
    let replica = desk.deployment.serve("recovery", "127.0.0.1:0").await;
    desk.deployment.services.push(replica);
    scenarios!(desk;
        fifty_retries_yield_one_continuation,
        fifty_resolutions_yield_one_continuation,
        fifty_finishes_yield_one_continuation,
        fifty_messages_yield_one_continuation,
        fifty_of_every_kind_yield_one_continuation,
        a_blocker_that_closes_while_the_wait_is_recorded_wakes_it,
        a_gate_that_is_cleared_while_the_wait_is_recorded_wakes_it,
        a_subtree_that_leaves_its_gate_while_the_wait_is_recorded_wakes_it,
        racing_starts_fill_a_limit_and_never_exceed_it,
    );
}

/// Makes calls at once as one caller, to each replica in turn.
async fn race<T>(desk: &Desk, caller: &Platform, count: usize, call: impl AsyncFn(&Platform, usize) -> T) -> Vec<T> {
    let recovery = Connection::new(&desk.deployment.services.last().unwrap().address, None).unwrap();
    let callers = [caller.clone(), Platform { recovery, ..caller.clone() }];
    join_all((0..count).map(|index| call(&callers[index % 2], index))).await
}

fn assert_refused_only_as(replies: Vec<Result<(), Status>>, reasons: &[Reason]) {
    for refusal in replies.into_iter().filter_map(Result::err).map(Refusal::from) {
        assert!(reasons.contains(&refusal.reason), "{refusal:?}");
    }
}

/// Checks that one continuation has followed the task's first run, and that one of many starts consumes it.
async fn the_one_run(desk: &Desk, task: &str) -> Started {
    let offer = desk.task(task).await.continuation.unwrap();
    let starts = race(desk, &desk.platform, 8, async |platform, _| platform.try_start(task, &offer.id).await).await;
    let accepted: Vec<_> = starts.into_iter().flatten().collect();
    let [Outcome::Started(started)] = &accepted[..] else { panic!("{task}: {accepted:?}") };
    assert_eq!(desk.continuations(task).await, 2, "{task}");
    started.clone()
}

async fn running(desk: &Desk, task: &str) -> Started {
    let retry_policy = Some(RetryPolicy { continuations: None, delay: seconds(0) });
    desk.platform.put(task, TaskFacts { retry_policy, ..plain() }).await;
    desk.platform.start(task).await
}

async fn fifty_retries_yield_one_continuation(desk: &mut Desk) {
    let action = desk.raised("retried", plain()).await;
    let outcomes = race(desk, &desk.owner, CALLS, async |owner, _| owner.retry("retried", &action.run_id).await).await;
    let count = |outcome| outcomes.iter().filter(|it| **it == outcome).count();
    assert_eq!((count(RetryOutcome::Accepted), count(RetryOutcome::Joined)), (1, CALLS - 1));
    the_one_run(desk, "retried").await;
    desk.owner.stop("retried").await.unwrap();
}

async fn fifty_resolutions_yield_one_continuation(desk: &mut Desk) {
    let action = desk.raised("resolved", plain()).await;
    let replies = race(desk, &desk.owner, CALLS, async |it, _| resolve(it, back_to_todo(&action)).await.unwrap()).await;
    assert!(replies.iter().all(|reply| *reply == replies[0]));
    assert_eq!(desk.deployment.events("resolved", "action_resolved").await, 1);
    the_one_run(desk, "resolved").await;
    desk.owner.stop("resolved").await.unwrap();
}

async fn fifty_finishes_yield_one_continuation(desk: &mut Desk) {
    let started = running(desk, "finished").await;
    let reports = [failure(Ending::Transient), failure(Ending::Unclassified), result(NextStep::Unspecified)];
    let finish = async |platform: &Platform, index: usize| platform.finish(&started, reports[index % 3].clone()).await;
    let runs = race(desk, &desk.platform, CALLS, finish).await;
    assert!(runs.iter().all(|run| *run == runs[0]));
    let episode = desk.task("finished").await.episode.unwrap();
    assert_eq!(episode.continuations_used + episode.repairs_used, 1);
    the_one_run(desk, "finished").await;
    desk.owner.stop("finished").await.unwrap();
}

async fn fifty_messages_yield_one_continuation(desk: &mut Desk) {
    desk.raised("written-to", plain()).await;
    race(desk, &desk.owner, CALLS, async |owner, _| write_to(owner, "written-to").await.unwrap()).await;
    let messages = the_one_run(desk, "written-to").await.continuation.unwrap().messages;
    assert!(messages.iter().map(|message| message.number).eq(1..=CALLS as u64));
    desk.owner.stop("written-to").await.unwrap();
}

async fn fifty_of_every_kind_yield_one_continuation(desk: &mut Desk) {
    // Each kind gets its chance to be first. The run is the second, so that there is an action to resolve.
    for first in 0..4 {
        let (name, token) = (&format!("mixed-{first}"), &desk.platform.token);
        let started = running(desk, name).await;
        desk.platform.finish(&started, failure(Ending::Transient)).await;
        let action = only_action(&desk.task(name).await).clone();
        let started = desk.platform.start(name).await;
        let call = async |owner: &Platform, index: usize| match (first + index / 2) % 4 {
            0 => {
                let platform = Platform { token: token.clone(), ..owner.clone() };
                platform.try_finish(run_id(&started), failure(Ending::Transient)).await.map(drop)
            }
            1 => owner.try_retry(name, run_id(&started)).await.map(drop),
            2 => resolve(owner, back_to_todo(&action)).await.map(drop),
            _ => write_to(owner, name).await,
        };
        assert_refused_only_as(race(desk, &desk.owner, CALLS, call).await, &[Reason::RunLive, Reason::ActionSettled]);
        assert_eq!((waits_on(&desk.task(name).await), desk.continuations(name).await), (None, 3), "{name}");
        desk.owner.stop(name).await.unwrap();
    }
}

const LOCK_WAITS: &str =
    "SELECT count(*) FROM pg_stat_activity WHERE usename = 'belay_recovery' AND wait_event_type = 'Lock'";

/// Asks for a run, and holds the call between its look around and the write of its wait, until the transaction ends.
async fn held_start(desk: &Desk, task: &'static str) -> (sqlx::PgTransaction<'static>, JoinHandle<Wait>) {
    desk.settle().await;
    let mut hold = desk.deployment.database.begin().await.unwrap();
    sqlx::query("LOCK belay_recovery.continuations IN SHARE MODE").execute(&mut *hold).await.unwrap();
    let platform = desk.platform.clone();
    let start = tokio::spawn(async move { platform.queue(task).await });
    eventually("the start", async || desk.deployment.count(LOCK_WAITS).await == 1).await;
    (hold, start)
}

async fn a_blocker_that_closes_while_the_wait_is_recorded_wakes_it(desk: &mut Desk) {
    desk.platform.put("blocker", plain()).await;
    desk.platform.put("blocked", blocked_by(&["blocker"])).await;
    let done = TaskFacts { status: TaskStatus::Done.into(), ..plain() };
    is_woken_by_a_racing_put(desk, ("blocked", WaitReason::Blocker), ("blocker", done)).await;
}

async fn a_subtree_that_leaves_its_gate_while_the_wait_is_recorded_wakes_it(desk: &mut Desk) {
    for (task, parent) in [("top", ""), ("branch", "top"), ("leaf", "branch")] {
        desk.platform.put(task, TaskFacts { parent_id: parent.into(), ..plain() }).await;
    }
    desk.pause(GateScope::Subtree, "top").await;
    is_woken_by_a_racing_put(desk, ("leaf", WaitReason::Gate), ("branch", plain())).await;
}

async fn is_woken_by_a_racing_put(
    desk: &Desk,
    (waiter, reason): (&'static str, WaitReason),
    (other, facts): (&'static str, TaskFacts),
) {
    let (hold, start) = held_start(desk, waiter).await;
    let platform = desk.platform.clone();
    let put = tokio::spawn(async move { platform.put(other, facts).await });
    eventually("the change", async || put.is_finished() || desk.deployment.count(LOCK_WAITS).await == 2).await;

    hold.rollback().await.unwrap();
    assert_eq!(start.await.unwrap().reason(), reason);
    put.await.unwrap();
    assert_eq!(waits_on(&desk.task(waiter).await), None);
    desk.owner.stop(waiter).await.unwrap();
}

async fn a_gate_that_is_cleared_while_the_wait_is_recorded_wakes_it(desk: &mut Desk) {
    desk.platform.put("gated", of_agent("gated")).await;
    for key in ["gated", "marker"] {
        desk.pause(GateScope::Agent, key).await;
    }
    let (hold, start) = held_start(desk, "gated").await;
    for key in ["gated", "marker"] {
        desk.resume(GateScope::Agent, key).await;
    }
    // Gates are taken in the order of their ends, so by then a worker has had its chance at the first.
    let marker = "SELECT count(*) FROM belay_recovery.gates WHERE key = 'marker'";
    eventually("the later gate's release", async || desk.deployment.count(marker).await == 0).await;

    hold.rollback().await.unwrap();
    assert_eq!(start.await.unwrap().reason(), WaitReason::Gate);
    assert_eq!(waits_on(&desk.task("gated").await), None);
    desk.owner.stop("gated").await.unwrap();
}

async fn racing_starts_fill_a_limit_and_never_exceed_it(desk: &mut Desk) {
    for (name, max_runs, max_runs_per_agent) in [("agent", None, Some(4)), ("company", Some(4), None)] {
        desk.choose(CompanySettings { max_runs, max_runs_per_agent, ..Default::default() }).await.unwrap();
        let mut left: Vec<_> = (0..16).map(|index| format!("{name}-{index}")).collect();
        for task in &left {
            desk.platform.put(task, of_agent(if max_runs.is_some() { task } else { "one" })).await;
        }
        while !left.is_empty() {
            let start = async |platform: &Platform, index: usize| platform.try_start(&left[index], "").await.unwrap();
            let outcomes = race(desk, &desk.platform, left.len(), start).await.into_iter();
            let live: Vec<_> = outcomes
                .filter_map(|it| if let Outcome::Started(started) = it { Some(started) } else { None })
                .collect();
            assert_eq!(live.len(), 4, "under the {name}'s limit");
            let finish = async |it: &Platform, index: usize| it.finish(&live[index], result(NextStep::Done)).await;
            let ended = race(desk, &desk.platform, live.len(), finish).await;
            left.retain(|task| ended.iter().all(|run| run.task_id != *task));

            desk.settle().await;
            let offers = "SELECT count(*) FROM belay_recovery.continuations WHERE state = 'offered'";
            assert_eq!(desk.deployment.count(offers).await, left.len().min(4) as i64, "under the {name}'s limit");
        }
    }
}
