//! The requests that a save makes to a real bucket, and those of reading it back. They follow bytes, and not files.

#[allow(dead_code)]
#[path = "../black-box/support/mod.rs"]
mod support;

use std::time::Instant;

use belay_api::recovery::{NextStep, SaveState};

use self::support::bucket::{Bucket, noise};
use self::support::deployment::Deployment;
use self::support::gateway::{Gateway, Verb};
use self::support::platform::{facts, result, save};
use self::support::sandbox::Sandbox;

const VERBS: [Verb; 4] = [Verb::Put, Verb::Get, Verb::List, Verb::Delete];

#[tokio::main]
async fn main() {
    // Only `cargo bench` passes this flag. Under `cargo test` a short round shows that the benchmark works.
    let trees: &[(usize, usize)] = if std::env::args().any(|flag| flag == "--bench") {
        &[(10, 64), (1_000, 64), (100_000, 64), (1_000, 256), (1_000, 1_024)]
    } else {
        &[(2, 1), (500, 1)]
    };
    let bucket = Bucket::start().await;
    let gateway = Gateway::start(&bucket).await;
    let settings = format!("recovery.lost_after = '1h'\n{}", gateway.settings(&bucket));
    let deployment = Deployment::with_variables(&settings, None, bucket.variables().into()).await;
    let platform = deployment.platform();
    for &(files, mib) in trees {
        let task = format!("{files}-{mib}");
        let workspace = platform.stored(&task).await;
        platform.put(&task, facts(&workspace)).await;
        let started = platform.start(&task).await;
        let sandbox = Sandbox::ready(&platform, &started).await;
        for file in 0..files {
            std::fs::create_dir_all(sandbox.root.join((file / 100).to_string())).unwrap();
            sandbox.write(&format!("{}/{file}", file / 100), &noise((mib << 20) / files));
        }

        gateway.reset();
        let began = Instant::now();
        platform.finish(&started, result(NextStep::Done)).await;
        platform.until(&task, |task| save(task).state() == SaveState::Complete).await;
        let (time, [puts, gets, lists, deletes]) = (began.elapsed(), VERBS.map(|verb| gateway.requests(verb)));
        let saving = puts + gets + lists + deletes;

        let next = platform.start(&platform.put(&format!("{task}-next"), facts(&workspace)).await.id).await;
        gateway.reset();
        Sandbox::ready(&platform, &next).await;
        let filling: usize = VERBS.map(|verb| gateway.requests(verb)).iter().sum();
        println!(
            "{files:>7} files {mib:>5} MiB   save {saving:>4} requests ({puts} PUT, {gets} GET, {lists} LIST) in \
             {:.1} s   fill {filling:>4} requests",
            time.as_secs_f64()
        );
        assert!(saving <= 16 + mib / 2 && filling <= 16 + 2 * mib, "the requests do not follow the bytes");
    }
}
