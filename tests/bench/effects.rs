//! Beginning and completing an effect, beside two ordinary commands on the same task. The kinds take turns, so that
//! each meets the same machine.

#[allow(dead_code)]
#[path = "../black-box/support/mod.rs"]
mod support;
mod times;

use std::time::{Duration, Instant};

use belay_api::recovery::*;
use belay_client::{Token, request_id};

use self::support::deployment::Deployment;
use self::support::platform::facts;
use self::times::report;

const SETTINGS: &str = "recovery.lost_after = '1h'\n[limits]\ncalls_per_second = 1000000\n";

async fn timed(work: impl Future<Output = ()>) -> Duration {
    let began = Instant::now();
    work.await;
    began.elapsed()
}

#[tokio::main]
async fn main() {
    // Only `cargo bench` passes this flag. Under `cargo test` a short round shows that the benchmark works.
    let rounds = if std::env::args().any(|flag| flag == "--bench") { 1_000 } else { 5 };
    let deployment = Deployment::with(SETTINGS, None).await;
    let platform = deployment.platform();
    let mut times: [Vec<Duration>; 3] = Default::default();
    // A task's run may leave only so many messages waiting, so each has a few rounds.
    for task in (0..rounds / 5).map(|number| number.to_string()) {
        platform.put(&task, facts("")).await;
        let token = Token::new(&platform.start(&task).await.run_token).unwrap();
        let (mut effects, mut input) = (platform.recovery.effects(&token), platform.recovery.input(&token));
        for key in (0..5).map(|number| number.to_string()) {
            let effect = async {
                let description = Some(EffectDescription { kind: EffectKind::Command.into(), ..Default::default() });
                let (task_id, key) = (task.clone(), key.clone());
                let begin =
                    BeginEffectRequest { request_id: request_id(), task_id, key, description, ..Default::default() };
                let begun = effects.begin_effect(begin).await.unwrap().into_inner();
                assert!(begun.send);
                let Effect { task_id, key, .. } = begun.effect.unwrap();
                let outcome = SendOutcome::Delivered.into();
                let complete = CompleteEffectRequest {
                    request_id: request_id(),
                    task_id,
                    key,
                    attempt: 1,
                    outcome,
                    ..Default::default()
                };
                effects.complete_effect(complete).await.unwrap();
            };
            times[0].push(timed(effect).await);
            let posts = async {
                for _ in 0..2 {
                    let post = PostMessageRequest {
                        request_id: request_id(),
                        task_id: task.clone(),
                        text: "hello".into(),
                        origin: None,
                    };
                    input.post_message(post).await.unwrap();
                }
            };
            times[1].push(timed(posts).await);
            let puts = async {
                for _ in 0..2 {
                    platform.put(&task, TaskFacts { title: request_id(), ..facts("") }).await;
                }
            };
            times[2].push(timed(puts).await);
        }
    }
    let delivered = deployment.count("SELECT count(*) FROM belay_recovery.effects WHERE state = 'delivered'").await;
    assert_eq!(delivered, rounds);
    let [effect, posts, puts] = times;
    let effect = report("a run's BeginEffect and CompleteEffect", effect);
    let (posts, puts) = (report("two of its PostMessage", posts), report("two of its platform's PutTask", puts));
    println!("an effect costs {:.2} times the first pair, and {:.2} times the second", effect / posts, effect / puts);
}
