//! Tasks whose saves have gone wrong, each with a workspace of its own in which its run wrote the file `work`.

use belay_api::recovery::finish_run_request::Report;
use belay_api::recovery::*;
use belay_client::request_id;

use super::deployment::Deployment;
use super::platform::{Platform, facts, save, tree};
use super::provider::{External, Fault, Provider};

/// With one attempt to a generation, a save is exhausted without steering the clock, and so without passing another
/// task's deadlines. Its next re-arm is then 30 minutes away.
pub const ONE_ATTEMPT: &str = "[recovery]\nsave_attempts = 1\n";

pub struct Scene {
    pub deployment: Deployment,
    pub provider: Provider,
    pub platform: Platform,
    pub owner: Platform,
}

impl Scene {
    pub async fn with(settings: &str) -> Self {
        let (deployment, provider) = Deployment::with_provider(settings).await;
        Self { platform: deployment.platform(), owner: deployment.owner(), deployment, provider }
    }

    /// A new task whose run has done its work.
    pub async fn working(&self, task: &str) -> External {
        self.platform.put(task, facts(&self.platform.stored(task).await)).await;
        let run = self.provider.start(&self.platform, task).await;
        run.sh(&format!("printf {task} > work")).await;
        run
    }

    /// A new task whose save is exhausted, with its stop proven and its files unreadable.
    pub async fn exhausted(&mut self, task: &str, report: Report) -> External {
        let run = self.working(task).await;
        run.fail(Fault::Unreadable);
        run.finish(report).await;
        self.deployment.exhaust(task, 1).await;
        run
    }

    /// The same, after a fallback whose capture failed.
    pub async fn owing(&mut self, task: &str, report: Report) -> External {
        let run = self.exhausted(task, report).await;
        let request = AbandonHoldRequest {
            request_id: request_id(),
            target: Some(self.target(task).await),
            reason: "stuck".into(),
        };
        self.owner.repairs().abandon_hold(request).await.unwrap();
        self.reaches(task, SaveState::Owed).await;
        run
    }

    /// A task's open action about a save.
    pub async fn target(&self, task: &str) -> RepairTarget {
        let actions = self.platform.get(task).await.actions;
        let action = actions.into_iter().find(|action| action.kind() == ActionKind::Save).expect("no save is owed");
        RepairTarget { task_id: action.task_id, action_id: action.id, run_id: action.run_id }
    }

    pub async fn retry(&self, run: &External) -> RetryOutcome {
        self.owner.retry(run.task(), run.run_id()).await
    }

    pub async fn cancel(&self, task: &str) {
        let facts = self.platform.get(task).await.facts.unwrap();
        self.platform.put(task, TaskFacts { status: TaskStatus::Cancelled.into(), ..facts }).await;
    }

    pub async fn save(&self, task: &str) -> Save {
        save(&self.platform.get(task).await)
    }

    pub async fn reaches(&self, task: &str, state: SaveState) -> Task {
        self.platform.until(task, |task| save(task).state() == state).await
    }

    /// Waits for a task's save, and checks that its work is its workspace's head and that the hold is free.
    pub async fn saved(&self, name: &str) -> Task {
        let task = self.reaches(name, SaveState::Complete).await;
        let workspace = self.platform.get_workspace(&task.facts.as_ref().unwrap().workspace_id).await.unwrap();
        assert_eq!(self.platform.exported(&workspace.id, &workspace.head_snapshot_id).await, tree(&[("work", name)]));
        assert_eq!(workspace.holder_run_id, "");
        task
    }

    pub async fn attempts(&self, task: &str) -> i64 {
        self.deployment.events(task, "save_attempted").await
    }
}
