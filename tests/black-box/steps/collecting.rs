//! A collection that is cut short loses nothing that is retained, and the next one frees all that it would have.

use belay_api::provider::Liveness;
use belay_api::recovery::{NextStep, RecordFileRepairRequest, SaveState, Task};
use belay_api::workspace::{CollectGarbageRequest, HoldOutcome};
use belay_client::request_id;
use belay_fault::{Edge, Step};
use rustix::process::Signal;

use super::falling_back::target;
use super::saving::{working, workspace_of};
use super::stage::Stage;
use crate::support::platform::result;
use crate::support::provider::{External, Fault};
use crate::support::shelf::{Left, contents, sh};

const DAY: u32 = 24;

/// Once its history expires, it has a dead pack, and one of which its head needs a quarter.
struct Littered {
    workspace: String,
    head: Left,
}

impl Littered {
    async fn new(stage: &mut Stage) -> Self {
        let (workspace, junk) = (stage.shelf.stored().await, "head -c 30000 /dev/urandom > junk");
        let (started, sandbox) = stage.shelf.working(&workspace, "head -c 10000 /dev/urandom > kept").await;
        for _ in 0..2 {
            sh(&sandbox.root, junk);
            stage.shelf.checkpoint(&started).await;
        }
        sh(&sandbox.root, "rm junk");
        let head = Left { contents: contents(&sandbox.root), id: stage.shelf.finish(&started).await.snapshot_id };
        // The workspaces of other plays must add no points to this one.
        let others = "UPDATE belay_workspace.repositories SET collect_at = NULL WHERE workspace_id <> $1::uuid";
        sqlx::query(others).bind(&workspace).execute(&stage.shelf.deployment.database).await.unwrap();
        stage.shelf.pass_hours(8 * DAY).await;
        Self { workspace, head }
    }

    async fn assert_collected(&self, stage: &Stage) {
        self.assert_whole(stage).await;
        self.has_no_dead_data(stage).unwrap();
    }

    /// Its head is whole, and is all of its history.
    async fn assert_whole(&self, stage: &Stage) {
        stage.shelf.assert_whole(&self.workspace, &self.head).await;
        let history = stage.shelf.history(&self.workspace).await;
        assert!(history.iter().all(|snapshot| snapshot.id == self.head.id), "{history:#?}");
    }

    fn has_no_dead_data(&self, stage: &Stage) -> Result<(), String> {
        let packs = stage.shelf.packs(&self.workspace);
        if packs.iter().map(|(size, _)| size).sum::<u64>() < 12_000 { Ok(()) } else { Err(format!("{packs:?}")) }
    }
}

/// Asks again if the reply lists a failure, which a repeat of the request would only list again.
async fn collect(stage: &mut Stage, workspace: &str) {
    let owner = stage.shelf.owner.clone();
    for _ in 0..2 {
        let request =
            CollectGarbageRequest { request_id: request_id(), workspace_id: workspace.into(), dry_run: false };
        let reply = stage.call(async |_| owner.workspaces().collect_garbage(request.clone()).await).await;
        if reply.get_ref().failures.is_empty() {
            return;
        }
        assert!(stage.points.has_struck(), "{reply:?}");
    }
    panic!("the collection keeps failing");
}

pub async fn collection(stage: &mut Stage) {
    let littered = Littered::new(stage).await;
    stage.begin().await;
    collect(stage, &littered.workspace).await;
    stage.end().await;
    // A service that starts again collects too. Of two collectors one gives way, and leaves what it wrote to the next.
    if stage.points.has_struck() {
        let next = async |stage: &mut Stage| {
            collect(stage, &littered.workspace).await;
            littered.has_no_dead_data(stage)
        };
        stage.until(next).await;
        return littered.assert_whole(stage).await;
    }
    littered.assert_collected(stage).await;
}

/// The service makes a round when it starts. One frees the data and the next finds nothing more, and a round that
/// failed is taken up a day later.
pub async fn routine_collection(stage: &mut Stage) {
    let littered = Littered::new(stage).await;
    let due = "SELECT count(*) FROM belay_workspace.repositories WHERE collect_at IS NOT NULL";
    let claims = |stage: &Stage| {
        stage.points.passed().iter().filter(|it| (it.edge, it.step) == (Edge::After, Step::ClaimRepository)).count()
    };

    stage.begin().await;
    let mut rounds = 0;
    while stage.shelf.deployment.count(due).await > 0 {
        rounds += 1;
        assert!(rounds <= 5, "the repository never rests");
        // A round that still went on would take the repository from the next one.
        stage.shelf.deployment.service("workspace").process.signal(Signal::KILL);
        let (before, had_struck) = (claims(stage), stage.points.has_struck());
        stage.shelf.pass_hours(DAY + 1).await;
        stage.restart("workspace").await;
        // A round's last claim finds nothing. The round before may have gone on, and left nothing for its first.
        let round = async |stage: &mut Stage| {
            let is_over = claims(stage) >= before + 2 || stage.points.has_struck() != had_struck;
            let is_over = is_over || stage.shelf.deployment.count(due).await == 0;
            if is_over { Ok(()) } else { Err("a round that goes on".into()) }
        };
        stage.until(round).await;
    }
    stage.end().await;
    littered.assert_collected(stage).await;
}

async fn owing(stage: &mut Stage) -> (External, Task) {
    let run = working(stage).await;
    run.fail(Fault::Unreadable);
    stage.finish(&run.started, result(NextStep::Done)).await;
    let task = stage.drive_to(run.task(), SaveState::Owed).await;
    (run, task)
}

async fn expire(stage: &mut Stage, run: &External) {
    stage.shelf.pass_hours(31 * DAY).await;
    stage.begin().await;
    collect(stage, workspace_of(run)).await;
    let task = stage.drive_to(run.task(), SaveState::Complete).await;
    stage.end().await;

    stage.assert_settled(&task, HoldOutcome::Abandoned).await;
    assert_eq!(run.liveness().await, Liveness::Destroyed);
    stage.cancel(run.task()).await;
}

/// A sandbox whose files were never captured is given up after 30 days, and recovery hears of it.
pub async fn owed_expiry(stage: &mut Stage) {
    let (run, _) = owing(stage).await;
    expire(stage, &run).await;
}

/// So is one that was kept after a person had got its files out.
pub async fn kept_expiry(stage: &mut Stage) {
    let (run, task) = owing(stage).await;
    let request = RecordFileRepairRequest {
        request_id: request_id(),
        target: target(&task),
        evidence: "the files were copied out".into(),
    };
    stage.shelf.owner.repairs().record_file_repair(request).await.unwrap();
    stage.drive_to(run.task(), SaveState::Complete).await;
    assert_ne!(run.liveness().await, Liveness::Destroyed);
    expire(stage, &run).await;
}
