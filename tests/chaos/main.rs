//! Chaos on the real system: two replicas of each service run real agents while they, their database, their network,
//! their disks and their store fail. What the agents and the clients saw is then judged.
//!
//! RUNS and FAULTS say how much of it there is, and SEED chooses the work and the faults, but not their timing.

mod board;
mod calls;
mod database;
mod disk;
mod enclosure;
mod faults;
mod fleet;
mod history;
mod judge;
mod leftovers;
mod link;
mod platform;
mod silences;
#[allow(dead_code)]
#[path = "../black-box/support/mod.rs"]
mod support;
mod tampering;
mod tasks;

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use tokio::sync::watch;

use self::fleet::Fleet;
use self::history::History;
use self::leftovers::Baseline;
use self::platform::Platform;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

#[test]
fn the_promises_hold_under_chaos() {
    enclosure::run("the_promises_hold_under_chaos", |scratch| Box::pin(chaos(scratch)));
}

async fn chaos(scratch: &Path) {
    let (runs, count) = (setting("RUNS", 48), setting("FAULTS", faults::KINDS.len() as u64));
    let mut random = fastrand::Rng::with_seed(setting("SEED", 1));
    let fleet = Arc::new(Fleet::start(scratch, runs).await);
    let platform = Platform::start(fleet.clone(), random.fork());
    let deciding = board::decide_effects(&platform);

    let at_once = (runs / 16).clamp(3, 16);
    let work = async {
        // Memory is measured once caches and pools are warm.
        let calm = async { platform.has_started((runs / 25).max(1)).await };
        tasks::run_while(&platform, at_once, calm).await;
        let (baseline, began) = (Baseline::take(&fleet, platform.started()).await, Instant::now());

        let injected = watch::Sender::default();
        tasks::run_while(&platform, at_once, faults::inject(&platform, (runs, count), random, &injected)).await;
        println!("in {} s, with these faults: {:?}", began.elapsed().as_secs(), *injected.borrow());
        // A black hole never heals, and the last ones must not be in the way of the checks.
        for (_, link) in &fleet.links {
            link.lock().await.cut_forgotten();
        }
        board::have_all_files_saved(&platform).await;
        baseline
    };
    let baseline = tokio::select! {
        baseline = work => baseline,
        never = deciding => match never {},
        never = leftovers::show_trend(&platform) => match never {},
    };

    let history = History::gather(&platform).await;
    println!("{}", history.summary());
    let breaches = judge::breaches(&history);
    assert!(breaches.is_empty(), "{} breaches:\n{}", breaches.len(), breaches[..breaches.len().min(30)].join("\n"));
    tampering::is_noticed(&history);
    let reached = |has: fn(&history::End) -> bool| runs < 5000 || history.ends.values().any(has);
    assert!(reached(|end| end.rearms > 0) && reached(|end| !end.attached.is_empty()), "the faults were too mild");
    platform.stop();
    fleet.check().await;
    baseline.has_nothing_left_over(&fleet).await;
    fleet.has_logged_no_failure();
}
