//! What authorization adds to a call, with the services as separate processes on loopback.
//!
//! A viewer's `StopRun` is authenticated, counted, has its facts read, is put to authority, and is refused before it
//! does anything else. A health check on the same connection does none of that. The difference is authorization.
//! Each task is asked about once, so every decision is also written to the log.

#[allow(dead_code)]
#[path = "../black-box/support/mod.rs"]
mod support;
mod times;

use std::time::{Duration, Instant};

use belay_api::Reason;
use belay_api::authority::Role;
use belay_api::recovery::recovery_service_client::RecoveryServiceClient;
use belay_api::recovery::{ListTasksRequest, StopRunRequest, TaskFacts};
use belay_client::{Token, request_id};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;

use self::support::deployment::Deployment;
use self::support::platform::{facts, refused};
use self::times::report;

const NO_LIMIT: &str = "[limits]\ncalls_per_second = 1000000\n";

async fn timed(call: impl Future) -> Duration {
    let sent = Instant::now();
    call.await;
    sent.elapsed()
}

#[tokio::main]
async fn main() {
    // Only `cargo bench` passes this flag. Under `cargo test` a short round shows that the benchmark works.
    let calls = if std::env::args().any(|flag| flag == "--bench") { 2_000 } else { 10 };
    let deployment = Deployment::with(NO_LIMIT, None).await;
    let (platform, owner) = (deployment.platform(), deployment.admin("owner"));
    let viewer = deployment.member("vic", Role::Viewer).await;
    for number in 0..calls.max(100) {
        platform
            .put(&number.to_string(), TaskFacts { private: number % 2 == 0, grantees: vec!["vic".into()], ..facts("") })
            .await;
    }
    let channel = tonic::transport::Endpoint::new(deployment.address("recovery").to_string()).unwrap().connect_lazy();
    let health = async || HealthClient::new(channel.clone()).check(HealthCheckRequest::default()).await.unwrap();
    let stop = async |token: &Token, task: usize| {
        let request = StopRunRequest { request_id: request_id(), task_id: task.to_string(), ..Default::default() };
        let reply = RecoveryServiceClient::with_interceptor(channel.clone(), token.clone()).stop_run(request).await;
        assert_eq!(refused(reply), Reason::PermissionDenied);
    };

    let (mut bare, mut busy) = (Vec::new(), Vec::new());
    for task in 0..calls {
        bare.push(timed(health()).await);
        busy.push(timed(stop(&viewer.token, task)).await);
    }
    // A change of role makes authority forget what it kept, as half a second of quiet would.
    let mut quiet = Vec::new();
    for task in 0..calls {
        owner.put_member("other", if task % 2 == 0 { Role::Viewer } else { Role::Operator }).await.unwrap();
        quiet.push(timed(stop(&viewer.token, task)).await);
    }
    let mut pages = Vec::new();
    for _ in 0..calls / 10 {
        pages.push(timed(async { viewer.recovery().list_tasks(ListTasksRequest::default()).await.unwrap() }).await);
    }

    let bare = report("a health check", bare);
    let busy = report("a refused call, its token used just before", busy);
    let quiet = report("a refused call, its token looked up anew", quiet);
    report("a filtered page of 100 tasks", pages);
    println!("authorization adds {:.2} ms at p50, or {:.2} ms with the look-up", busy - bare, quiet - bare);
}
