//! Each company's rate and stream limits.

use std::time::Duration;

use belay_api::authority::Role;
use belay_api::recovery::AddAttachmentRequest;
use belay_api::{Reason, Refusal};
use belay_client::Token;

use crate::support::deployment::Deployment;
use crate::support::platform::*;
use crate::support::{eventually, in_time};

async fn until_limited(caller: &Platform) -> Refusal {
    let spend = async {
        loop {
            let refusal = Refusal::from(caller.try_get("missing").await.unwrap_err());
            if refusal.reason != Reason::NotFound {
                return refusal;
            }
        }
    };
    in_time("the limit", spend).await
}

#[tokio::test]
async fn a_flood_limits_only_its_own_share_and_loses_no_run() {
    let deployment = Deployment::with("[limits]\ncalls_per_second = 1\nburst = 8\n", None).await;
    deployment.bootstrap("globex").await;
    let (platform, agent) = (deployment.platform(), deployment.agent("agent", "owner").await);
    platform.put("t", facts("")).await;
    let started = platform.start("t").await;
    let run = deployment.client(Token::new(&started.run_token).unwrap());

    let refusal = until_limited(&agent).await;
    assert_eq!((refusal.reason, refusal.reason.code()), (Reason::RateLimited, tonic::Code::ResourceExhausted));
    assert!(refusal.retry_after.is_some_and(|after| after > Duration::ZERO && after <= Duration::from_secs(1)));
    until_limited(&deployment.member("vic", Role::Viewer).await).await;
    for _ in 0..4 {
        deployment.owner().get("t").await;
        platform.get("t").await;
    }
    assert_eq!(until_limited(&platform).await.reason, Reason::RateLimited);
    for _ in 0..8 {
        assert!(!run.heartbeat(&started).await.unwrap() && !platform.heartbeat(&started).await.unwrap());
        deployment.client(deployment.token("globex", "platform")).put("t", facts("")).await;
    }
    eventually("the limit to refill", async || agent.try_get("t").await.is_ok()).await;
}

#[tokio::test]
async fn a_closed_stream_makes_room_for_the_next() {
    let deployment = Deployment::with("[limits]\nstreams = 2\n", None).await;
    deployment.bootstrap("globex").await;
    let platform = deployment.platform();
    platform.put("t", facts("")).await;
    for _ in 0..3 {
        assert_eq!(refused(platform.watch("missing").await), Reason::NotFound, "a refused stream keeps no place");
    }
    let (first, _second) = (platform.watch("t").await.unwrap(), platform.claim("", 1).await);

    let refusal = Refusal::from(platform.watch("t").await.unwrap_err());
    assert_eq!((refusal.reason, refusal.retry_after.is_some()), (Reason::RateLimited, true));
    platform.get("t").await;
    deployment.agent("agent", "owner").await.watch("t").await.unwrap();
    deployment.client(deployment.token("globex", "platform")).claim("", 1).await;
    drop(first);
    eventually("a place", async || platform.watch("t").await.is_ok()).await;
}

#[tokio::test]
async fn a_removed_member_gets_no_place_for_a_call_that_sends_nothing() {
    let deployment = Deployment::start().await;
    let ada = deployment.member("ada", Role::Operator).await;
    assert_eq!(refused(ada.try_get("t").await), Reason::NotFound);
    deployment.admin("owner").remove("ada").await.unwrap();
    let silent = futures::stream::pending::<AddAttachmentRequest>();
    assert_eq!(refused(in_time("the call", ada.recovery().add_attachment(silent)).await), Reason::Unauthenticated);
}
