//! Two replicas of each service, through PgBouncer and under load, while each is replaced and PostgreSQL restarts.

use std::cell::{Cell, RefCell};

use belay_postgres::SUPERUSER;
use futures::future::join_all;
use rustix::process::Signal;

use super::balancer::Balancer;
use super::load::{Load, RUNS};
use super::pooler::Pooler;
use crate::support::deployment::Deployment;
use crate::support::eventually;
use crate::support::machine::belay;
use crate::support::platform::{Platform, save, tree};
use crate::support::probes::Replica;
use crate::support::process::Process;

const SERVICES: [&str; 3] = ["authority", "workspace", "recovery"];
const TASKS_AT_ONCE: usize = 3;

/// Whatever an interruption leaves waiting is taken up within moments.
const SETTINGS: &str = "
    drain_delay = '200ms'
    connection_age = '1s'
    [recovery]
    continuation_delay = '0s'
    redeliver_after = '1s'
    save_delay = '50ms'
    save_attempts = 100
    save_lease = '3s'
";

struct Fleet {
    deployment: Deployment,
    pooler: Pooler,
    /// In the order of [`SERVICES`].
    balancers: [Balancer; 3],
    /// Each with its service's place in that order, oldest first.
    replicas: Vec<(usize, Replica)>,
}

impl Fleet {
    async fn start(mut deployment: Deployment) -> Self {
        for name in SERVICES {
            deployment.service(name).process.kill().await;
        }
        let balancers = [Balancer::start().await, Balancer::start().await, Balancer::start().await];
        let mut fleet = Self { pooler: Pooler::start(&deployment, 200).await, deployment, balancers, replicas: vec![] };
        for service in [0, 1, 2, 0, 1, 2] {
            fleet.add(service).await;
        }
        fleet
    }

    async fn add(&mut self, service: usize) {
        let mut command = self.pooler.replica(&self.deployment, SERVICES[service]);
        command.env("BELAY_PEERS__AUTHORITY", &self.balancers[0].address);
        let replica = Replica::start(command.env("BELAY_PEERS__WORKSPACE", &self.balancers[1].address)).await;
        self.balancers[service].add(&replica);
        self.replicas.push((service, replica));
    }

    /// The old one leaves before the new one comes, and only its readiness tells the balancer so.
    async fn replace_oldest(&mut self) {
        let (service, mut old) = self.replicas.remove(0);
        old.process.signal(Signal::TERM);
        assert_eq!(old.process.exit().await, Some(0));
        assert_eq!(old.process.log().lines().find(|line| line.contains("a call failed")), None);
        self.balancers[service].remove(&old);
        self.add(service).await;
    }

    async fn restart_postgres(&mut self) {
        self.deployment.stop_postgres().await;
        for (_, replica) in &self.replicas {
            replica.probes.says(503, "not listening for wake-ups").await;
        }
        self.deployment.revive_postgres().await;
        self.pooler.direct.lead_to(&self.deployment.postgres().url(SUPERUSER));
        for (_, replica) in &self.replicas {
            replica.probes.says(200, "ready").await;
        }
    }

    async fn check(&self) {
        let mut check = belay();
        self.deployment.reach(check.arg("check")).env("BELAY_WORKSPACE_ADDRESS", &self.balancers[1].address);
        Process::spawn(check.env("BELAY_ADDRESS", &self.balancers[2].address)).output().await.exited(0);
    }

    fn platform(&self) -> Platform {
        let [_, workspace, recovery] = self.balancers.each_ref().map(Balancer::connect);
        Platform { recovery, workspace, token: self.deployment.token("acme", "platform") }
    }
}

#[tokio::test]
async fn a_rolling_restart_and_a_restart_of_postgresql_lose_no_run_and_duplicate_no_continuation() {
    let (deployment, provider) = Deployment::with_provider(SETTINGS).await;
    let mut fleet = Fleet::start(deployment).await;
    let load = Load { workers: [fleet.platform(), fleet.platform()], provider: &provider, runs: Cell::new(0) };
    let (tasks, enough) = (RefCell::new(vec!["long".to_owned()]), Cell::new(false));

    let short_tasks = join_all((0..TASKS_AT_ONCE).map(async |_| {
        while !enough.get() {
            let task = format!("short-{}", tasks.borrow().len());
            tasks.borrow_mut().push(task.clone());
            load.whole_task(&task).await;
        }
    }));
    let trouble = async {
        // This run outlives every process that saw it start.
        let long = load.begin("long").await;
        let some_progress = async || {
            let before = load.runs.get();
            eventually("a run's end", async || load.runs.get() > before).await;
            load.heartbeat(&long).await;
        };
        for _ in 0..fleet.replicas.len() {
            some_progress().await;
            fleet.replace_oldest().await;
        }
        some_progress().await;
        fleet.check().await;
        fleet.restart_postgres().await;
        enough.set(true);
        load.complete("long", long).await;
    };
    tokio::join!(short_tasks, trouble);

    let (deployment, platform, tasks) = (&fleet.deployment, fleet.platform(), tasks.into_inner());
    let open = "SELECT count(*) FROM belay_recovery.tasks WHERE status <> 'done'";
    eventually("the last saves", async || deployment.count(open).await == 0).await;
    for task in &tasks {
        let task = platform.get(task).await;
        let workspace = platform.get_workspace(&task.facts.as_ref().unwrap().workspace_id).await.unwrap();
        assert_eq!((&workspace.head_snapshot_id, &*workspace.holder_run_id), (&save(&task).snapshot_id, ""));
        assert_eq!(platform.exported(&workspace.id, &workspace.head_snapshot_id).await, tree(&[("attempts", "123")]));
    }
    let runs = i64::from(RUNS) * tasks.len() as i64;
    for count in [
        "SELECT count(*) FROM belay_recovery.runs",
        "SELECT count(*) FROM belay_recovery.runs WHERE ending IN ('transient', 'result')",
        "SELECT count(DISTINCT continuation_id) FROM belay_recovery.runs",
        "SELECT count(*) FROM belay_recovery.continuations",
        "SELECT count(*) FROM belay_recovery.continuations WHERE state = 'consumed'",
        "SELECT count(*) FROM belay_workspace.holds WHERE outcome = 'saved'",
    ] {
        assert_eq!(deployment.count(count).await, runs, "{count}");
    }
    fleet.check().await;
    for (_, replica) in &fleet.replicas {
        assert_eq!(replica.process.log().lines().find(|line| line.contains("a call failed")), None);
    }
}
