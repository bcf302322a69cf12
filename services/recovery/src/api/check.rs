//! `RecoveryCheckService`.

use belay_api::Violation;
use belay_api::recovery::recovery_check_service_server::RecoveryCheckService;
use belay_api::recovery::*;
use belay_service::guard::{Caller, op};
use belay_service::input::{self, Page};
use belay_service::{Result, handlers};

use super::{Api, view};

const MOST_VIOLATIONS: usize = 1_000;

handlers! {
    impl RecoveryCheckService for Api {
        fn check_tasks(CheckTasksRequest) -> CheckTasksResponse;
        fn list_held_runs(ListHeldRunsRequest) -> ListHeldRunsResponse;
    }
}

impl Api {
    async fn check_tasks(&self, caller: Caller, request: CheckTasksRequest) -> Result<CheckTasksResponse> {
        let store = self.store.open(&self.permit_company::<op::CheckPromises>(&caller).await?);
        let page = Page::new(request.page_size, &request.page_token)?;
        let (mut checked, next_page_token) = store.check_tasks(caller.company()?, &page).await?;
        checked.breaches.truncate(MOST_VIOLATIONS);
        let tasks = checked.breaches.iter().map(|(task, _)| task.as_str()).collect();
        let hidden = self.hidden(&caller, store, tasks).await?;
        let violations = checked.breaches.into_iter().map(|(task, breach)| Violation {
            promise: breach.promise.into(),
            sentence: breach.sentence.into(),
            task_id: if hidden.contains(&task) { String::new() } else { task },
            run_id: view::text(breach.run),
            workspace_id: String::new(),
        });
        Ok(CheckTasksResponse {
            tasks: checked.tasks,
            violations: violations.collect(),
            live_runs: checked.live_runs,
            open_saves: checked.open_saves,
            open_continuations: checked.open_continuations,
            overdue_tasks: checked.overdue_tasks,
            next_page_token,
        })
    }

    async fn list_held_runs(&self, caller: Caller, request: ListHeldRunsRequest) -> Result<ListHeldRunsResponse> {
        let store = self.store.open(&self.permit_company::<op::CheckPromises>(&caller).await?);
        let only = input::optional_uuid("run_id", &request.run_id)?;
        let page = Page::new(request.page_size, &request.page_token)?;
        let (runs, next_page_token) = store.held_runs(caller.company()?, only, &page).await?;
        let runs = runs.into_iter().map(|run| HeldRun {
            run_id: run.id.to_string(),
            workspace_id: run.workspace_id.to_string(),
            epoch: run.epoch.unwrap_or_default().cast_unsigned(),
            running: run.running,
            outcome: run.outcome.map(Into::into).unwrap_or_default(),
            snapshot_id: run.snapshot_id.unwrap_or_default(),
        });
        Ok(ListHeldRunsResponse { runs: runs.collect(), next_page_token })
    }
}
