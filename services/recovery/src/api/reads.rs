//! The calls that only read.

use belay_api::recovery::*;
use belay_service::guard::{Caller, op};
use belay_service::input::Page;
use belay_service::{Result, input};

use super::Api;
use super::sight::{about_action, about_task, read};
use super::view::View;
use crate::rules::action::{self, ActionKind};
use crate::store::{Load, Store};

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
        let task =
            self.shown(&caller, Some(View::new(&state, &store.settings).for_caller(caller.principal()).task())).await;
        Ok(GetTaskResponse { task, resource: Some(target.resource()) })
    }

    pub(super) async fn get_run(&self, caller: Caller, request: GetRunRequest) -> Result<GetRunResponse> {
        let (permit, run, task) = self.permit_run::<op::ReadTask>(&caller, &request.run_id).await?;
        let store = self.store.open(&permit);
        let state = store.read(caller.company()?, Load::run(&task, run)).await?;
        let view = View::new(&state, &store.settings).for_caller(permit.principal());
        let action =
            action::of_episode(&state).filter(|it| it.run == Some(run) && it.kind() == ActionKind::WorkspaceValidation);
        let action = action.map(|action| view.action(action));
        let sight = self.sight(&caller, action.iter().flat_map(about_action).collect()).await?;
        Ok(GetRunResponse { run: view.run(run), repair_action: action.map(|action| sight.action(action)) })
    }

    pub(super) async fn list_tasks(&self, caller: Caller, request: ListTasksRequest) -> Result<ListTasksResponse> {
        let store = self.store.open(&self.permit_company::<op::ListTasks>(&caller).await?);
        let page = Page::new(request.page_size, &request.page_token)?;
        let show = |state: &_| View::new(state, &store.settings).for_caller(caller.principal()).task();
        let (tasks, next_page_token) = store.list_tasks(caller.company()?, &page, show).await?;
        let questions = tasks.iter().flat_map(|task| about_task(task).chain([read(&task.id)])).collect();
        let sight = self.sight(&caller, questions).await?;
        let tasks = tasks.into_iter().filter(|task| sight.reads(&task.id)).map(|task| sight.task(task)).collect();
        Ok(ListTasksResponse { tasks, next_page_token })
    }

    /// The store, for a list of what belongs to one task or to all.
    pub(super) async fn open_for_list(&self, caller: &Caller, task: Option<&str>) -> Result<&Store> {
        let Some(task) = task else { return Ok(self.store.open(&self.permit_company::<op::ListTasks>(caller).await?)) };
        let store = self.store.open(&self.permit_task::<op::ReadTask>(caller, task).await?);
        store.read(caller.company()?, Load::task(task)).await?;
        Ok(store)
    }

    pub(super) async fn list_actions(
        &self,
        caller: Caller,
        request: ListActionsRequest,
    ) -> Result<ListActionsResponse> {
        let (company, task) = (caller.company()?, input::optional_id("task_id", &request.task_id)?);
        let store = self.open_for_list(&caller, task.as_deref()).await?;
        let (filter, page) =
            ((task.as_deref(), request.include_settled), Page::new(request.page_size, &request.page_token)?);
        let show =
            |state: &_, action: &_| View::new(state, &store.settings).for_caller(caller.principal()).action(action);
        let (actions, next_page_token) = store.list_actions(company, filter, &page, show).await?;
        let questions = actions.iter().flat_map(|action| about_action(action).chain([read(&action.task_id)])).collect();
        let sight = self.sight(&caller, questions).await?;
        let actions = actions.into_iter().filter(|it| sight.reads(&it.task_id)).map(|it| sight.action(it)).collect();
        Ok(ListActionsResponse { actions, next_page_token })
    }
}
