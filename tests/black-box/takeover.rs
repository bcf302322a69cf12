//! With two replicas of the workspace service, only a hold's current save reads its sandbox, and nothing destroys one
//! that owes files. The test plays recovery, so that it chooses which replica gets each attempt.

use belay_api::Reason;
use belay_api::provider::Liveness;
use belay_api::workspace::{CheckpointSandboxRequest, Hold, HoldOutcome, SaveGoal};
use belay_client::request_id;
use tokio::task::JoinHandle;
use tonic::Status;

use crate::support::deciding::scenarios;
use crate::support::eventually;
use crate::support::holds::Holds;
use crate::support::platform::{refused, tree};
use crate::support::provider::{Call, External, Fault};
use crate::support::sandbox::as_hold;
use crate::support::saves::Scene;

struct Site {
    scene: Scene,
    runs: Vec<External>,
}

type Attempt = JoinHandle<Result<Hold, Status>>;

impl Site {
    async fn start() -> Self {
        let (mut scene, mut runs) = (Scene::with("").await, Vec::new());
        for task in ["checkpoint", "owed", "fallback", "save"] {
            runs.push(scene.working(task).await);
        }
        scene.deployment.service("recovery").process.kill().await;
        let second = scene.deployment.serve("workspace", "127.0.0.1:0").await;
        scene.deployment.services.push(second);
        Self { scene, runs }
    }

    /// A task's run, and its hold at each replica.
    async fn run(&self, task: &str) -> (&External, [Holds; 2]) {
        let run = self.runs.iter().find(|run| run.task() == task).unwrap();
        let first = Holds::of(&self.scene.deployment, &run.started).await;
        let second = first.at(&self.scene.deployment.services.last().unwrap().address);
        (run, [first, second])
    }
}

/// Begins an attempt at each replica in turn, while the provider keeps their stops waiting. Then it lets them stop,
/// checks that the first gives way, and returns the second, whose read of the files is kept waiting.
async fn take_over(run: &External, replicas: &[Holds; 2], goal: SaveGoal) -> Attempt {
    run.fail(Fault::Hang);
    #[expect(clippy::async_yields_async, reason = "the attempt goes on while the next begins")]
    let begin = async |replica: usize| {
        let holds = replicas[replica].clone();
        let attempt = tokio::spawn(async move { holds.settle(goal).await });
        run.called(Call::Stop, replica + 1).await;
        attempt
    };
    let (earlier, current) = (begin(0).await, begin(1).await);
    run.fail(Fault::HeldOpen);
    let refusal = earlier.await.unwrap().unwrap_err();
    assert!(refusal.message().contains("taken over"), "{refusal}");
    run.called(Call::ReadFiles, 1).await;
    assert_eq!((run.calls(Call::ReadFiles), run.calls(Call::Destroy)), (1, 0));
    assert_eq!(replicas[0].probe().await.outcome(), HoldOutcome::Unspecified);
    current
}

#[tokio::test]
async fn only_the_current_save_touches_a_sandbox_that_owes_files() {
    scenarios!(Site::start().await;
        a_save_that_was_taken_over_reads_nothing,
        a_fallback_that_was_taken_over_reads_nothing_and_frees_nothing,
        a_checkpoint_that_a_save_overtook_reads_nothing,
        nothing_destroys_a_sandbox_until_its_owed_files_are_captured,
    );
}

async fn a_save_that_was_taken_over_reads_nothing(site: &mut Site) {
    let (run, replicas) = site.run("save").await;
    let current = take_over(run, &replicas, SaveGoal::Save).await;
    run.mend();
    let saved = current.await.unwrap().unwrap();
    assert_eq!(saved.outcome(), HoldOutcome::Saved);
    assert_eq!(site.scene.platform.exported(&saved.workspace_id, &saved.snapshot_id).await, tree(&[("work", "save")]));
    run.called(Call::Destroy, 1).await;

    assert_eq!(replicas[0].settle(SaveGoal::Save).await.unwrap().snapshot_id, saved.snapshot_id);
    assert_eq!(run.calls(Call::ReadFiles), 1);
}

async fn a_fallback_that_was_taken_over_reads_nothing_and_frees_nothing(site: &mut Site) {
    let (run, replicas) = site.run("fallback").await;
    let current = take_over(run, &replicas, SaveGoal::Fallback).await;
    run.mend();
    let freed = current.await.unwrap().unwrap();
    assert_eq!((freed.outcome(), &*freed.owed, freed.attachment_ids.len()), (HoldOutcome::Abandoned, "", 1));
}

async fn a_checkpoint_that_a_save_overtook_reads_nothing(site: &mut Site) {
    let (run, [_, second]) = site.run("checkpoint").await;
    // It has found the hold open by the time that it waits for this table.
    let mut lock = site.scene.deployment.database.begin().await.unwrap();
    sqlx::query("LOCK belay_workspace.repositories IN EXCLUSIVE MODE").execute(&mut *lock).await.unwrap();
    let request = CheckpointSandboxRequest { request_id: request_id(), run_id: run.run_id().into() };
    let mut client = as_hold(&site.scene.platform, &run.started).workspaces();
    let checkpoint = tokio::spawn(async move { client.checkpoint_sandbox(request).await });
    let waiting = "SELECT count(*) FROM pg_locks WHERE NOT granted AND mode = 'RowExclusiveLock'";
    eventually("the checkpoint", async || site.scene.deployment.count(waiting).await > 0).await;

    run.fail(Fault::NoProof);
    assert_eq!(refused(second.settle(SaveGoal::Save).await), Reason::StopUnproven);
    lock.commit().await.unwrap();
    assert_eq!((refused(checkpoint.await.unwrap()), run.calls(Call::ReadFiles)), (Reason::HoldClosed, 0));
}

async fn nothing_destroys_a_sandbox_until_its_owed_files_are_captured(site: &mut Site) {
    let (run, [first, second]) = site.run("owed").await;
    run.fail(Fault::Unreadable);
    assert_eq!(refused(first.settle(SaveGoal::Save).await), Reason::ProviderFailed);
    for (replica, goal) in [(&second, SaveGoal::Fallback), (&first, SaveGoal::Save), (&first, SaveGoal::Capture)] {
        let hold = replica.settle(goal).await.unwrap();
        assert!(hold.outcome() == HoldOutcome::Abandoned && hold.owed.contains("cannot be read"), "{hold:?}");
    }
    // A start takes up every clean-up that is due.
    let third = site.scene.deployment.serve("workspace", "127.0.0.1:0").await;
    run.fail(Fault::HeldOpen);
    let (reads, capturer) = (run.calls(Call::ReadFiles), first.at(&third.address));
    let capture = tokio::spawn(async move { capturer.settle(SaveGoal::Capture).await });
    run.called(Call::ReadFiles, reads + 1).await;
    assert_eq!((run.calls(Call::Destroy), run.liveness().await), (0, Liveness::Stopped));

    run.mend();
    let captured = capture.await.unwrap().unwrap();
    assert_eq!((&*captured.owed, captured.attachment_ids.len()), ("", 1));
    run.called(Call::Destroy, 1).await;
}
