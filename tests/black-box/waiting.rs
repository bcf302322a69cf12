//! The ordered wait for a held workspace, and the delivery of continuations.

use std::time::Duration;

use belay_api::recovery::*;

use crate::support::deployment::Deployment;
use crate::support::platform::*;

#[tokio::test]
async fn waiters_are_served_in_order_and_an_unclaimed_turn_passes_on() {
    let mut deployment = Deployment::start().await;
    let platform = deployment.platform();
    let workspace = platform.stored("site").await;
    for task in ["holder", "c", "b", "a", "late"] {
        platform.put(task, facts(&workspace)).await;
    }
    let holder = platform.start("holder").await;
    for task in ["c", "b", "a"] {
        let wait = platform.queue(task).await;
        assert_eq!((wait.reason(), wait.ahead_task_id.as_str()), (WaitReason::Workspace, "holder"));
    }
    let mut claims = platform.claim("", 10).await;

    platform.finish(&holder, result(NextStep::Done)).await;
    assert_eq!(claims.next().await.task_id, "c");
    assert_eq!(platform.queue("late").await.ahead_task_id, "c", "a free workspace is kept for whoever has the turn");

    // Leaving the line passes the turn at once, and so does a minute of not taking it.
    platform.stop("c").await.unwrap();
    assert_eq!(claims.next().await.task_id, "b");
    deployment.advance(Duration::from_secs(61)).await;
    platform.until("a", is_offered).await;
    let a = platform.start("a").await;

    // The one that missed its turn has kept its place.
    platform.queue("b").await;
    platform.finish(&a, result(NextStep::Done)).await;
    platform.until("b", is_offered).await;
    assert!(!is_offered(&platform.get("late").await));
}

#[tokio::test]
async fn an_offer_is_delivered_again_until_it_is_consumed_and_only_to_its_pool() {
    let mut deployment = Deployment::start().await;
    let platform = deployment.platform();
    for (task, pool) in [("elsewhere", "gpu"), ("first", ""), ("second", "")] {
        platform.put(task, TaskFacts { pool: pool.into(), ..facts("") }).await;
        platform.finish(&platform.start(task).await, result(NextStep::Unspecified)).await;
    }
    let mut claims = platform.claim("", 1).await;
    let offer = claims.next().await;
    assert_eq!((offer.task_id.as_str(), offer.instruction()), ("first", Instruction::NameNextStep));

    // With a window of one, the next delivery is the same offer again, not the second.
    deployment.advance(Duration::from_secs(31)).await;
    assert_eq!(claims.next().await, offer);
    platform.try_start("first", &offer.id).await.unwrap();
    let offer = claims.next().await;
    assert_eq!(offer.task_id, "second");

    drop(claims);
    assert_eq!(platform.claim("", 1).await.next().await, offer);
}
