//! Each service's resident memory when idle: after its start, and after it has worked. The target is 50 MiB.
//!
//! The services are separate processes, with metrics, JSON logs and a collector. The work is whole runs, each with a
//! sandbox and a save.

#[allow(dead_code)]
#[path = "../black-box/support/mod.rs"]
mod support;

use belay_api::recovery::NextStep;

use self::support::collector::Collector;
use self::support::platform::result;
use self::support::probes::Probes;
use self::support::saves::Scene;

const TARGET_MIB: f64 = 50.0;

async fn report(scene: &Scene, when: &str) {
    for service in &scene.deployment.services {
        Probes::of(&service.process).await.scrape().await;
        let status = std::fs::read_to_string(format!("/proc/{}/status", service.process.pid().as_raw_pid())).unwrap();
        let [resident, own] = ["VmRSS:", "RssAnon:"].map(|field| {
            let kib = status.lines().find_map(|line| line.strip_prefix(field)?.strip_suffix("kB")).unwrap();
            kib.trim().parse::<f64>().unwrap() / 1024.0
        });
        let (what, verdict) =
            (format!("{}, {when}", service.name), if resident <= TARGET_MIB { "within" } else { "OVER" });
        println!("{what:<32} {resident:>5.1} MiB resident   ({own:.1} not from files; {verdict} {TARGET_MIB})");
    }
}

#[tokio::main]
async fn main() {
    // Only `cargo bench` passes this flag. Under `cargo test` a short round shows that the benchmark works.
    let runs = if std::env::args().any(|flag| flag == "--bench") { 200 } else { 2 };
    let collector = Collector::start();
    let settings =
        format!("[telemetry]\nlisten = '127.0.0.1:0'\nformat = 'json'\notlp_endpoint = '{}'", collector.endpoint);
    let scene = Scene::with(&settings).await;
    report(&scene, "just started").await;
    for run in 0..runs {
        let task = format!("task-{run}");
        scene.working(&task).await.finish(result(NextStep::Done)).await;
        scene.saved(&task).await;
    }
    report(&scene, &format!("after {runs} runs")).await;
}
