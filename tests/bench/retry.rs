//! How soon a Retry's attempt starts, with no history and with 100,000 settled actions.
//!
//! The services are separate processes on loopback. Each Retry meets a sleeping worker and an exhausted save, whose
//! attempt fails again. Two spans are measured:
//!
//! - *commit to claim*: between the times of the events `task_retried` and `save_attempted`, on the database's clock.
//!   Each is read inside its transaction, so the span includes the Retry's writes and commit, but not the claim's.
//! - *call to provider*: from just before the client sends `RetryTask` until the attempt's `ReadFiles` reaches the
//!   provider's proxy. It contains the first span, and so bounds it from above.

#[allow(dead_code)]
#[path = "../black-box/support/mod.rs"]
mod support;
mod times;

use std::time::{Duration, Instant};

use belay_api::recovery::{Ending, NextStep, RetryOutcome, SaveState};
use sqlx::AssertSqlSafe;

use self::support::platform::{failure, result};
use self::support::provider::{Call, External};
use self::support::saves::{ONE_ATTEMPT, Scene};
use self::times::report;

const WARM_UP: usize = 10;

/// Each table of a settled task, how its row is found, and what differs in the nth copy.
const HISTORY: [(&str, &str, &str); 5] = [
    ("tasks", "id = 'settled'", "'id', task, 'latest_run_id', run"),
    ("continuations", "task_id = 'settled'", "'id', run, 'task_id', task"),
    ("runs", "task_id = 'settled'", "'id', run, 'task_id', task, 'continuation_id', run"),
    ("saves", "state = 'complete'", "'run_id', run"),
    ("actions", "task_id = 'settled'", "'id', run, 'task_id', task, 'run_id', run"),
];

/// Settles one action through the API, and copies it with its task, continuation, run and save.
async fn add_history(scene: &mut Scene, actions: usize) {
    let run = scene.exhausted("settled", result(NextStep::Done)).await;
    run.mend();
    scene.retry(&run).await;
    scene.saved("settled").await;
    let database = &scene.deployment.database;
    for (table, original, changes) in HISTORY {
        let insert = format!(
            "INSERT INTO belay_recovery.{table} OVERRIDING USER VALUE
             SELECT copy.* FROM (SELECT t FROM belay_recovery.{table} t WHERE {original}) AS original,
               (SELECT 'settled-' || n AS task, md5(n::text)::uuid AS run FROM generate_series(2, {actions}) n) AS ids,
               jsonb_populate_record(original.t, jsonb_build_object({changes})) AS copy"
        );
        sqlx::raw_sql(AssertSqlSafe(insert)).execute(database).await.unwrap();
    }
    // What autovacuum and the checkpointer would have done while that history grew.
    for statement in ["VACUUM ANALYZE", "CHECKPOINT"] {
        sqlx::raw_sql(statement).execute(database).await.unwrap();
    }
    let settled = "SELECT count(*) FROM belay_recovery.actions WHERE outcome IS NOT NULL AND task_id LIKE 'settled%'";
    assert_eq!(scene.deployment.count(settled).await, actions as i64);
}

async fn retry(scene: &Scene, run: &External) -> (Duration, Duration) {
    let (call, sent) = (run.calls(Call::ReadFiles) + 1, Instant::now());
    let arrived = async {
        run.called(Call::ReadFiles, call).await;
        sent.elapsed()
    };
    let (outcome, to_provider) = tokio::join!(scene.retry(run), arrived);
    assert_eq!(outcome, RetryOutcome::Accepted);
    scene.reaches(run.task(), SaveState::Exhausted).await;

    let span = sqlx::query_scalar(
        "SELECT extract(epoch FROM max(at) FILTER (WHERE kind = 'save_attempted')
                                 - max(at) FILTER (WHERE kind = 'task_retried'))::float8
         FROM belay_recovery.events WHERE task_id = $1",
    );
    (Duration::from_secs_f64(span.bind(run.task()).fetch_one(&scene.deployment.database).await.unwrap()), to_provider)
}

async fn measure(scene: &Scene, run: &External, retries: usize, history: &str) {
    let mut spans = Vec::new();
    for _ in 0..WARM_UP + retries {
        spans.push(retry(scene, run).await);
    }
    let (to_claim, to_provider) = spans.into_iter().skip(WARM_UP).unzip();
    report(&format!("commit to claim, {history}"), to_claim);
    report(&format!("call to provider, {history}"), to_provider);
}

#[tokio::main]
async fn main() {
    // Only `cargo bench` passes this flag. Under `cargo test` a short round shows that the benchmark works.
    let (retries, actions) = if std::env::args().any(|flag| flag == "--bench") { (500, 100_000) } else { (10, 1_000) };
    let mut scene = Scene::with(ONE_ATTEMPT).await;
    let run = scene.exhausted("measured", failure(Ending::Configuration)).await;
    measure(&scene, &run, retries, "no history").await;
    add_history(&mut scene, actions).await;
    measure(&scene, &run, retries, &format!("{actions} settled actions")).await;
}
