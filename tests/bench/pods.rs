//! Many registered pods: how many watches and how much memory they cost, and how soon the end of one is proven.

#[allow(dead_code)]
#[path = "../black-box/pods"]
mod pods {
    pub mod api;
    pub mod kubelet;
    pub mod stage;
}
#[allow(dead_code)]
#[path = "../black-box/support/mod.rs"]
mod support;
mod times;

use std::time::Instant;

use belay_api::provider::Proof;
use futures::{StreamExt, stream};
use serde_json::Value;

use self::pods::stage::Stage;
use self::support::platform::save;
use self::times::report;

const AT_ONCE: usize = 4;

fn resident(stage: &mut Stage) -> f64 {
    let pid = stage.deployment.service("workspace").process.pid().as_raw_nonzero();
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<f64>().unwrap() / 1024.0
}

#[tokio::main]
async fn main() {
    // Only `cargo bench` passes this flag. Under `cargo test` a short round shows that the benchmark works.
    let count = if std::env::args().any(|flag| flag == "--bench") { 1_000 } else { 4 };
    let mut stage = Stage::start(async { None }).await;
    let before = resident(&mut stage);
    let register = async |number: usize| stage.registered(&number.to_string(), |it| it.secret = Value::Null).await;
    let sandboxes: Vec<_> = stream::iter(0..count).map(&register).buffered(AT_ONCE).collect().await;
    let (watches, after) = (stage.api.pod_watches().await, resident(&mut stage));
    println!(
        "{count} registered pods use {watches} watch; the workspace service grew from {before:.0} to {after:.0} MiB"
    );
    assert_eq!(watches, 1);

    let mut times = Vec::new();
    for sandbox in sandboxes.iter().take(100) {
        let began = Instant::now();
        stage.kubelet.end_with(&sandbox.pod, 1, "").await;
        stage.platform.until(sandbox.task(), |task| save(task).proof() == Proof::PodTerminated).await;
        times.push(began.elapsed());
    }
    report("a pod's end, until its task has the proof", times);
}
