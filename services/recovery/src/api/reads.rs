//! The calls that only read.

use belay_api::recovery::*;
use belay_api::{Reason, Refusal};
use belay_service::guard::{Caller, Target, op};
use belay_service::input::Page;
use belay_service::{Result, input};

use super::Api;
use super::view::View;
use crate::rules::TaskState;
use crate::store::{Load, Store};

impl Api {
    pub(super) async fn get_task(&self, caller: Caller, request: GetTaskRequest) -> Result<GetTaskResponse> {
        Ok(GetTaskResponse { task: Some(self.read_task(&caller, &request.task_id).await?) })
    }

    pub(super) async fn read_task(&self, caller: &Caller, task: &str) -> Result<Task> {
        let permit = self.permit_task::<op::ReadTask>(caller, task).await?;
        let store = self.store.open(&permit);
        let state = read_as(caller, store, Load::task(task)).await?;
        Ok(View::new(&state, &store.settings).task())
    }

    pub(super) async fn get_run(&self, caller: Caller, request: GetRunRequest) -> Result<GetRunResponse> {
        let (permit, run, task) = self.permit_run::<op::ReadTask>(&caller, &request.run_id).await?;
        let store = self.store.open(&permit);
        let state = read_as(&caller, store, Load::run(&task, run)).await?;
        Ok(GetRunResponse { run: View::new(&state, &store.settings).run(run) })
    }

    pub(super) async fn list_tasks(&self, caller: Caller, request: ListTasksRequest) -> Result<ListTasksResponse> {
        let company = caller.company()?;
        let permit = self.guard.permit::<op::ListTasks>(&caller, &Target::company(company)).await?;
        let store = self.store.open(&permit);
        let (states, next_page_token) =
            store.list_tasks(company, &Page::new(request.page_size, &request.page_token)?).await?;
        let tasks = states.iter().map(|state| View::new(state, &store.settings).task()).collect();
        Ok(ListTasksResponse { tasks, next_page_token })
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
                read_as(&caller, store, Load::task(task)).await?;
                store
            }
            None => self.store.open(&self.guard.permit::<op::ListTasks>(&caller, &Target::company(company)).await?),
        };
        let (filter, page) =
            ((task.as_deref(), request.include_settled), Page::new(request.page_size, &request.page_token)?);
        let list = store
            .list_actions(company, filter, &page, |state, action| View::new(state, &store.settings).action(action));
        let (actions, next_page_token) = list.await?;
        Ok(ListActionsResponse { actions, next_page_token })
    }
}

/// Reads a task for a caller. A run token dies with its run, which only recovery can know.
pub(super) async fn read_as(caller: &Caller, store: &Store, load: Load<'_>) -> Result<TaskState> {
    let state = store.read(caller.company()?, load).await?;
    if caller.run().is_some_and(|own| state.live_run().is_none_or(|live| live.id != own)) {
        let dead: Refusal = Reason::Unauthenticated.because("this run has ended, and its token with it");
        return Err(dead.into());
    }
    Ok(state)
}
