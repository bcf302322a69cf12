//! Clearing a gate over many waiting tasks, and `ExplainTask` in a small company and a large one.
//!
//! The services are separate processes on loopback. The first task of each kind is made through the API, and the rest
//! are copies of its rows.

#[allow(dead_code)]
#[path = "../black-box/support/mod.rs"]
mod support;
mod times;

use std::time::{Duration, Instant};

use belay_api::recovery::*;
use belay_client::request_id;
use sqlx::AssertSqlSafe;

use self::support::deployment::Deployment;
use self::support::platform::{Platform, facts};
use self::times::report;

const NO_LIMIT: &str = "[limits]\ncalls_per_second = 1000000\n";

/// Copies a row for each number `n` of a range, with some columns changed.
async fn copy(deployment: &Deployment, table: &str, original: &str, (from, to): (usize, usize), changes: &str) {
    let insert = format!(
        "INSERT INTO belay_recovery.{table}
         SELECT copy.* FROM (SELECT t FROM belay_recovery.{table} t WHERE {original}) AS original,
           generate_series({from}, {to}) AS n, jsonb_populate_record(original.t, jsonb_build_object({changes})) AS copy"
    );
    for statement in [insert, "VACUUM ANALYZE".into(), "CHECKPOINT".into()] {
        sqlx::raw_sql(AssertSqlSafe(statement)).execute(&deployment.database).await.unwrap();
    }
}

async fn puts(platform: &Platform, calls: usize) -> Vec<Duration> {
    let mut times = Vec::new();
    for _ in 0..calls {
        let sent = Instant::now();
        platform.put("other", TaskFacts { title: request_id(), ..facts("") }).await;
        times.push(sent.elapsed());
    }
    times
}

async fn release(waiters: usize, calls: usize) {
    let deployment = Deployment::with(NO_LIMIT, None).await;
    deployment.bootstrap("globex").await;
    let (platform, other) = (deployment.platform(), deployment.client(deployment.token("globex", "platform")));
    let (mut gates, scope) = (platform.recovery.gates(&platform.token), GateScope::Company.into());
    let gate = Some(Gate { scope, person: "owner".into(), ..Default::default() });
    gates.set_gate(SetGateRequest { request_id: request_id(), gate, duration: None }).await.unwrap();
    platform.put("1", facts("")).await;
    platform.queue("1").await;
    copy(&deployment, "tasks", "id = '1'", (2, waiters), "'id', n::text, 'position', md5(n::text)").await;
    let later =
        "'id', md5(n::text), 'task_id', n::text, 'queued_at', (original.t).queued_at + n * interval '1 microsecond'";
    copy(&deployment, "continuations", "task_id = '1'", (2, waiters), later).await;

    puts(&other, calls / 10).await;
    let usual = puts(&other, calls).await;
    let (cleared, mut during) = (Instant::now(), Vec::new());
    gates.clear_gate(ClearGateRequest { request_id: request_id(), scope, ..Default::default() }).await.unwrap();
    let reply = cleared.elapsed();
    while during.is_empty()
        || deployment.count("SELECT count(*) FROM belay_recovery.continuations WHERE wait_key IS NOT NULL").await > 0
    {
        during.extend(puts(&other, 50).await);
    }
    println!("ClearGate replied in {reply:.1?}, and all {waiters} were offered after {:.1?}", cleared.elapsed());

    let in_order = "SELECT count(*) FROM (
                      SELECT task_id::int = row_number() OVER (ORDER BY number) AS in_place
                      FROM belay_recovery.events WHERE kind = 'continuation_offered') AS offers WHERE in_place";
    assert_eq!(deployment.count(in_order).await, waiters as i64);
    let largest =
        "SELECT max(count) FROM (SELECT count(*) FROM belay_recovery.continuations GROUP BY xmin::text) AS commits";
    println!("in their order, and at most {} in one transaction", deployment.count(largest).await);
    report("another company's PutTask, before", usual);
    report("another company's PutTask, during the release", during);
}

async fn explain(sizes: [usize; 2], calls: usize) {
    let deployment = Deployment::with(NO_LIMIT, None).await;
    let (platform, owner) = (deployment.platform(), deployment.owner());
    platform.put("running", facts("")).await;
    platform.start("running").await;
    for (task, blocker) in [("middle", "running"), ("asked", "middle")] {
        platform.put(task, TaskFacts { blocker_ids: vec![blocker.into()], ..facts("") }).await;
        platform.queue(task).await;
    }
    let mut have = 3;
    for size in sizes {
        copy(&deployment, "tasks", "id = 'middle'", (have + 1, size), "'id', n::text, 'position', md5(n::text)").await;
        copy(
            &deployment,
            "continuations",
            "task_id = 'middle'",
            (have + 1, size),
            "'id', md5(n::text), 'task_id', n::text",
        )
        .await;
        have = size;
        let mut times = Vec::new();
        for _ in 0..calls {
            let (mut client, sent) = (owner.recovery.diagnosis(&owner.token), Instant::now());
            let explained = client.explain_task(ExplainTaskRequest { task_id: "asked".into() }).await.unwrap();
            times.push(sent.elapsed());
            assert_eq!(explained.get_ref().chain.len(), 3);
        }
        report(&format!("ExplainTask, a chain of 3 among {size} tasks"), times);
    }
}

#[tokio::main]
async fn main() {
    // Only `cargo bench` passes this flag. Under `cargo test` a short round shows that the benchmark works.
    let is_full = std::env::args().any(|flag| flag == "--bench");
    let (waiters, sizes, calls) = if is_full { (10_000, [1_000, 100_000], 500) } else { (20, [10, 100], 10) };
    release(waiters, calls).await;
    explain(sizes, calls).await;
}
