//! What the tests stand on: a user's machine, a deployment of three processes, and a platform that calls it.

pub mod admin;
pub mod api;
pub mod browser;
pub mod bucket;
pub mod cluster;
pub mod collector;
pub mod deciding;
pub mod deployment;
pub mod gateway;
pub mod holds;
pub mod input;
pub mod issuer;
pub mod machine;
pub mod platform;
pub mod probes;
pub mod process;
pub mod provider;
mod proxy;
pub mod relay;
pub mod sandbox;
pub mod saves;
pub mod shelf;
mod template;
pub mod tools;

use std::time::Duration;

/// Longer than anything should take on a loaded machine.
pub const HANG: Duration = Duration::from_secs(90);

/// Fails the test if `work` hangs.
pub async fn in_time<T>(what: &str, work: impl Future<Output = T>) -> T {
    tokio::time::timeout(HANG, work).await.unwrap_or_else(|_| panic!("gave up waiting for {what}"))
}

/// Waits for a state that announces itself nowhere, such as a row in another process's table.
pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let mut looks = tokio::time::interval(Duration::from_millis(10));
    in_time(what, async {
        while !holds().await {
            looks.tick().await;
        }
    })
    .await;
}
