//! A deployment whose services ask at each point, with what the world does around a crash: it starts the service
//! again, repeats the call, and lets time pass.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use belay_api::recovery::finish_run_request::Report;
use belay_api::recovery::start_run_response::Outcome;
use belay_api::recovery::*;
use belay_api::workspace::{CollectGarbageRequest, FillSandboxRequest, HoldOutcome};
use belay_api::{Reason, Refusal};
use belay_client::request_id;
use belay_fault::Step;
use sqlx::PgPool;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;
use tonic::Status;

use super::points::{Pause, Points};
use crate::support::platform::{Platform, run_id, save};
use crate::support::process::Process;
use crate::support::sandbox::as_hold;
use crate::support::shelf::Shelf;
use crate::support::{HANG, eventually};

/// Only a scenario's own wait passes these deadlines. A save falls back after `2 * ATTEMPTS` failures.
const SETTINGS: &str = "
[recovery]
start_deadline = '1h'
lost_after = '1day'
unclaimed_after = '5years'
save_attempts = 3
rearm_delays = ['10m']
[workspace]
pack_grace = '0s'
";
pub const ATTEMPTS: u32 = 3;
const PAST_A_LEASE: Duration = Duration::from_secs(61);
const BEFORE_PINGS_FAIL: Duration = Duration::from_secs(8);
const LOOK: Duration = Duration::from_millis(15);

pub struct Stage {
    pub shelf: Shelf,
    pub platform: Platform,
    pub points: Points,
    /// How many packs the collections at points have deleted.
    pub taken: Arc<AtomicU64>,
    collector: AbortOnDropHandle<()>,
}

/// Each play makes a workspace, so the newest is the one that is being worked on.
async fn collect_in_each(
    mut pauses: mpsc::UnboundedReceiver<Pause>,
    owner: Platform,
    database: PgPool,
    taken: Arc<AtomicU64>,
) {
    while let Some(_pause) = pauses.recv().await {
        let newest = sqlx::query_scalar("SELECT id::text FROM belay_workspace.workspaces ORDER BY id DESC LIMIT 1");
        let workspace_id: String = newest.fetch_one(&database).await.unwrap();
        // The thread that waits may be the one that polls the service's sockets.
        if tokio::time::timeout(BEFORE_PINGS_FAIL, owner.get_workspace(&workspace_id)).await.is_err() {
            eprintln!("the service stands still at its point, so it cannot collect");
            continue;
        }
        let request = CollectGarbageRequest { request_id: request_id(), workspace_id, dry_run: false };
        match owner.workspaces().collect_garbage(request).await {
            Ok(reply) => _ = taken.fetch_add(reply.get_ref().deleted_packs, Relaxed),
            // The scenario may have the service down.
            Err(status) => assert_eq!(Refusal::from(status.clone()).reason, Reason::Unavailable, "{status}"),
        }
    }
}

impl Stage {
    pub async fn new() -> Self {
        let shelf = Box::pin(Shelf::with(SETTINGS)).await;
        let (points, pauses) = Points::listen(&shelf.deployment.path("points"));
        let (database, taken) = (shelf.deployment.database.clone(), Arc::<AtomicU64>::default());
        let collector = collect_in_each(pauses, shelf.owner.clone(), database, taken.clone());
        let collector = AbortOnDropHandle::new(tokio::spawn(collector));
        let mut stage = Self { platform: shelf.platform.clone(), shelf, points, taken, collector };
        stage.restart("workspace").await;
        stage.restart("recovery").await;
        stage
    }

    /// Returns when the new process listens, or has been killed on its way there.
    pub async fn restart(&mut self, name: &'static str) {
        let (deployment, points) = (&mut self.shelf.deployment, &self.points);
        let old = deployment.service(name).process.pid();
        deployment.service(name).process.kill().await;
        let address = deployment.address(name).to_string();
        let mut command = deployment.serving(name, address.split("//").last().unwrap());
        if name == "recovery" {
            deployment.steer(PAST_A_LEASE).await;
        }
        points.bury(old);
        let process = Process::spawn(command.env(belay_fault::point::VARIABLE, deployment.path("points")));
        tokio::select! {
            biased;
            () = points.kills(process.pid()) => {}
            _ = process.prints("is listening on") => {}
        }
        deployment.service(name).process = process;
    }

    async fn mend(&mut self) {
        for name in ["workspace", "recovery"] {
            while self.points.is_killed(self.shelf.deployment.service(name).process.pid()) {
                self.restart(name).await;
            }
        }
        if self.points.take_postponement() {
            self.shelf.deployment.steer(PAST_A_LEASE).await;
        }
    }

    /// Looks until it sees something. The error says what it saw instead.
    pub async fn until<T>(&mut self, mut look: impl AsyncFnMut(&mut Self) -> Result<T, String>) -> T {
        let deadline = tokio::time::Instant::now() + HANG;
        loop {
            Box::pin(self.mend()).await;
            match look(self).await {
                Ok(seen) => return seen,
                Err(instead) => assert!(tokio::time::Instant::now() < deadline, "it stays at {instead}"),
            }
            tokio::time::sleep(LOOK).await;
        }
    }

    /// Repeats a call for as long as its error says to.
    pub async fn call<T>(&mut self, mut call: impl AsyncFnMut(Platform) -> Result<T, Status>) -> T {
        self.until(async |stage| {
            call(stage.platform.clone()).await.map_err(|status| {
                let Refusal { reason, message, .. } = status.into();
                let is_the_fault =
                    matches!(reason, Reason::StorageFailed | Reason::ProviderFailed) && stage.points.has_struck();
                assert!(reason == Reason::Unavailable || is_the_fault, "{reason:?}: {message}");
                message
            })
        })
        .await
    }

    /// What comes before is the scenario's setting, which no trial disturbs.
    pub async fn begin(&mut self) {
        self.rest().await;
        self.points.count(true);
    }

    pub async fn end(&mut self) {
        // What follows these is left to the hourly collection when their reply is lost. A start brings that forward.
        if [Step::SettleHold, Step::RecordCapture, Step::ExpireSandbox].iter().any(|it| self.points.has_failed(*it)) {
            Box::pin(self.restart("workspace")).await;
        }
        self.rest().await;
        self.points.count(false);
        assert!(!self.collector.is_finished(), "a collection was refused");
    }

    /// Waits for the work that goes on after a save is complete.
    async fn rest(&mut self) {
        let left = "SELECT (SELECT count(*) FROM belay_workspace.sandboxes WHERE state = 'spent')
            + (SELECT count(*) FROM belay_workspace.current_saves JOIN belay_workspace.holds USING (run_id)
               WHERE state = 'settled' AND owed IS NULL)
            + (SELECT cursor FROM belay_workspace.feed_head) - (SELECT cursor FROM belay_recovery.feed_cursor)";
        self.until(async |stage| match stage.shelf.deployment.count(left).await {
            0 if stage.points.is_idle() => Ok(()),
            left => Err(format!("{left} spent sandboxes, unforgotten saves and unheard events")),
        })
        .await;
    }

    /// Waits for the scenario's own fault. A service that it killed stays down until the next wait or call.
    pub async fn prelude_ends(&self) {
        eventually("the scenario's own fault", async || !self.points.is_in_prelude()).await;
    }

    pub async fn start(&mut self, task: &str) -> Started {
        let request = StartRunRequest { request_id: request_id(), task_id: task.into(), ..Default::default() };
        let reply = self.call(async |platform| platform.recovery().start_run(request.clone()).await).await;
        match reply.into_inner().outcome.unwrap() {
            Outcome::Started(started) => started,
            Outcome::Queued(queued) => panic!("{task} must wait: {queued:?}"),
        }
    }

    pub async fn fill(&mut self, started: &Started) {
        let run_id = run_id(started).into();
        let request = FillSandboxRequest { request_id: request_id(), run_id, ..Default::default() };
        self.call(async |platform| as_hold(&platform, started).workspaces().fill_sandbox(request.clone()).await).await;
    }

    pub async fn finish(&mut self, started: &Started, report: Report) {
        let request =
            FinishRunRequest { request_id: request_id(), run_id: run_id(started).into(), report: Some(report) };
        self.call(async |platform| platform.recovery().finish_run(request.clone()).await).await;
    }

    /// Passes each due time of the task's save, until the task is as `holds` wants it.
    pub async fn drive(&mut self, task: &str, holds: impl Fn(&Task) -> bool) -> Task {
        self.until(async |stage| {
            let task = stage.platform.try_get(task).await.map_err(|status| status.to_string())?;
            if holds(&task) {
                return Ok(task);
            }
            // No attempt is spent on a service that is down.
            if let Some(due) = save(&task).due_time.filter(|_| save(&task).state() != SaveState::Running)
                && stage.points.is_idle()
            {
                stage.shelf.deployment.steer_to(due).await;
            }
            Err(format!("{task:#?}"))
        })
        .await
    }

    pub async fn drive_to(&mut self, task: &str, state: SaveState) -> Task {
        self.drive(task, |task| save(task).state() == state).await
    }

    async fn count_for(&self, query: &'static str, key: &str) -> i64 {
        sqlx::query_scalar(query).bind(key).fetch_one(&self.shelf.deployment.database).await.unwrap()
    }

    /// Checks that the task's one run was started and ended once, and that its hold settled once and left nothing.
    pub async fn assert_settled(&self, task: &Task, outcome: HoldOutcome) {
        let (run, deployment) = (task.latest_run.as_ref().unwrap(), &self.shelf.deployment);
        assert_eq!(save(task).outcome(), outcome, "{task:#?}");
        for kind in ["run_confirmed", "run_ended"] {
            assert_eq!(deployment.events(&task.id, kind).await, 1, "{kind}");
        }
        for (what, query) in [
            ("taken", "SELECT count(*) FROM belay_workspace.audit WHERE run_id = $1::uuid AND change = 'hold_taken'"),
            (
                "settled",
                "SELECT count(*) FROM belay_workspace.audit WHERE run_id = $1::uuid AND change = 'hold_settled'",
            ),
            ("heard", "SELECT count(*) FROM belay_recovery.events WHERE run_id = $1::uuid AND kind = 'hold_settled'"),
        ] {
            assert_eq!(self.count_for(query, &run.id).await, 1, "how often the hold is {what}");
        }
        assert_eq!(self.platform.get_workspace(&run.workspace_id).await.unwrap().holder_run_id, "");
        assert!(!deployment.path("data/sandboxes").join(&run.id).exists(), "its sandbox stays");
        assert!(task.actions.iter().all(|action| action.kind() != ActionKind::Save), "{task:#?}");
    }

    /// How many continuations Belay itself has made for a task.
    pub async fn continuations(&self, task: &str) -> i64 {
        let count = "SELECT count(*) FROM belay_recovery.continuations WHERE task_id = $1 AND cause <> 'requested'";
        self.count_for(count, task).await
    }

    pub async fn head(&self, workspace: &str) -> BTreeMap<String, String> {
        self.platform.exported(workspace, &self.shelf.head(workspace).await).await
    }

    /// The files of a task's only attachment.
    pub async fn attached(&self, task: &str) -> BTreeMap<String, String> {
        let attachments = self.platform.attachments(task).await;
        let [attachment] = &attachments[..] else { panic!("{attachments:#?}") };
        self.platform.attached(task, &attachment.id).await
    }

    /// Withdraws what a task waits for, so that its deadlines add no points to a later play.
    pub async fn cancel(&self, task: &str) {
        let facts = self.platform.get(task).await.facts.unwrap();
        self.platform.put(task, TaskFacts { status: TaskStatus::Cancelled.into(), ..facts }).await;
    }
}
