//! The calls that only read.

use belay_api::recovery::*;
use belay_service::guard::{Caller, op};
use belay_service::input::Page;
use belay_service::{Result, input};

use super::Api;
use super::view::View;
use crate::store::Load;

impl Api {
    pub(super) async fn get_task(&self, caller: Caller, request: GetTaskRequest) -> Result<GetTaskResponse> {
        let target = self.task_target(&caller, &request.task_id).await?;
        let store = self.store.open(&self.guard.permit::<op::ReadTask>(&caller, &target).await?);
        let state = store.read(caller.company()?, Load::task(&request.task_id)).await?;
        // The change that this read has found may be the one that hid the task.
        if state.task.facts.access.private || state.task.facts.parent.is_some() {
            let now = self.task_target(&caller, &request.task_id).await?;
            if now != target {
                self.guard.permit::<op::ReadTask>(&caller, &now).await?;
            }
        }
        let task = self.shown(&caller, Some(View::new(&state, &store.settings).task())).await;
        Ok(GetTaskResponse { task, resource: Some(target.resource()) })
    }

    pub(super) async fn get_run(&self, caller: Caller, request: GetRunRequest) -> Result<GetRunResponse> {
        let (permit, run, task) = self.permit_run::<op::ReadTask>(&caller, &request.run_id).await?;
        let store = self.store.open(&permit);
        let state = store.read(caller.company()?, Load::run(&task, run)).await?;
        Ok(GetRunResponse { run: View::new(&state, &store.settings).run(run) })
    }

    pub(super) async fn list_tasks(&self, caller: Caller, request: ListTasksRequest) -> Result<ListTasksResponse> {
        let store = self.store.open(&self.permit_company::<op::ListTasks>(&caller).await?);
        let page = Page::new(request.page_size, &request.page_token)?;
        let (states, next_page_token) = store.list_tasks(caller.company()?, &page).await?;
        let tasks = states.iter().map(|state| View::new(state, &store.settings).task()).collect();
        Ok(ListTasksResponse { tasks: self.visible(&caller, tasks).await?, next_page_token })
    }

    pub(super) async fn list_actions(
        &self,
        caller: Caller,
        request: ListActionsRequest,
    ) -> Result<ListActionsResponse> {
        let (company, task) = (caller.company()?, input::optional_id("task_id", &request.task_id)?);
        let store = match &task {
            Some(task) => {
                let store = self.store.open(&self.permit_task::<op::ReadTask>(&caller, task).await?);
                store.read(company, Load::task(task)).await?;
                store
            }
            None => self.store.open(&self.permit_company::<op::ListTasks>(&caller).await?),
        };
        let (filter, page) =
            ((task.as_deref(), request.include_settled), Page::new(request.page_size, &request.page_token)?);
        let list = store
            .list_actions(company, filter, &page, |state, action| View::new(state, &store.settings).action(action));
        let (mut actions, next_page_token) = list.await?;
        if task.is_none() {
            let readable =
                self.readable(&caller, actions.iter().map(|action| action.task_id.as_str()).collect()).await?;
            actions.retain(|action| readable.contains(&action.task_id));
        }
        Ok(ListActionsResponse { actions, next_page_token })
    }
}
