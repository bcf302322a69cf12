//! Permits for tasks and runs, and hiding from a reply what its caller may not read.

use belay_api::recovery::{Task, Wait};
use belay_service::guard::{Caller, Op, Permit, Privacy, Target, Watch, op};
use belay_service::{CompanyId, Result, RunId, input};

use super::Api;
use crate::store::topic;

impl Api {
    /// The caller's company, unless theirs is the token of a run that has ended.
    async fn company_of(&self, caller: &Caller) -> Result<CompanyId> {
        let company = caller.company()?;
        if let Some(run) = caller.run() {
            self.facts.check_live(company, run).await?;
        }
        Ok(company)
    }

    pub(super) async fn permit_company<O: Op>(&self, caller: &Caller) -> Result<Permit<O>> {
        self.guard.permit(caller, &Target::company(self.company_of(caller).await?)).await
    }

    pub(super) async fn task_target(&self, caller: &Caller, task_id: &str) -> Result<Target> {
        self.facts.task(self.company_of(caller).await?, &input::id("task_id", task_id)?).await
    }

    pub(super) async fn permit_task<O: Op>(&self, caller: &Caller, task_id: &str) -> Result<Permit<O>> {
        self.guard.permit(caller, &self.task_target(caller, task_id).await?).await
    }

    /// A permit for a run, with the run's id and its task's. A token may report on its own run after the end: that
    /// changes nothing, and tells the run to stop.
    pub(super) async fn permit_run<O: Op>(&self, caller: &Caller, run_id: &str) -> Result<(Permit<O>, RunId, String)> {
        let run = input::uuid("run_id", run_id)?;
        let is_own_report = O::OPERATION == op::ReportRun::OPERATION && caller.run() == Some(run);
        let company = if is_own_report { caller.company()? } else { self.company_of(caller).await? };
        let task = self.facts.task_of(company, run).await?;
        let target = match &task {
            Some(task) => self.facts.task(company, task).await?.run(run),
            None => Target::company(company).privacy(Privacy::MISSING).run(run),
        };
        Ok((self.guard.permit(caller, &target).await?, run, task.ok_or_else(|| target.not_found())?))
    }

    /// A permit for a stream about a task.
    pub(super) async fn watch_permit<O: Op>(&self, caller: &Caller, task: &str) -> Result<(Permit<O>, Watch)> {
        let (company, api, task) = (caller.company()?, self.clone(), task.to_owned());
        let own_task = caller.run().and(caller.principal().task_ids.first()).map(|own| topic::task(company, own));
        let permit = move |caller| {
            let (api, task) = (api.clone(), task.clone());
            async move { api.permit_task(&caller, &task).await }
        };
        self.guard.watch(caller, own_task.into_iter().chain([topic::readers(company)]).collect(), permit).await
    }

    /// Whether the caller may read each of these tasks, in one round trip.
    pub(super) async fn readable(&self, caller: &Caller, tasks: &[&str]) -> Result<Vec<bool>> {
        if tasks.is_empty() {
            return Ok(Vec::new());
        }
        self.guard.filter::<op::ReadTask>(caller, &self.facts.tasks(caller.company()?, tasks).await?).await
    }

    /// The tasks that the caller may read, each as they may see it.
    pub(super) async fn visible(&self, caller: &Caller, tasks: Vec<Task>) -> Result<Vec<Task>> {
        let ids = tasks.iter().flat_map(|task| [task.id.as_str()].into_iter().chain(ahead(task)));
        let mut answers = self.readable(caller, &ids.collect::<Vec<_>>()).await?.into_iter();
        let visible = tasks.into_iter().filter_map(|task| {
            let readable = answers.next()?;
            let hidden_ahead = ahead(&task).is_some() && !answers.next()?;
            readable.then(|| if hidden_ahead { without_ahead(task) } else { task })
        });
        Ok(visible.collect())
    }

    /// A task that the caller may read, as they may see it. It never fails, since a change may have committed.
    pub(super) async fn shown(&self, caller: &Caller, task: Option<Task>) -> Option<Task> {
        let task = task?;
        let answers = self.readable(caller, &Vec::from_iter(ahead(&task))).await;
        Some(if answers.is_ok_and(|answers| !answers.contains(&false)) { task } else { without_ahead(task) })
    }
}

/// The other task that this one waits behind.
fn ahead(task: &Task) -> Option<&str> {
    Some(task.continuation.as_ref()?.wait.as_ref()?.ahead_task_id.as_str()).filter(|id| !id.is_empty())
}

pub(super) fn without_ahead(mut task: Task) -> Task {
    if let Some(wait) = task.continuation.as_mut().and_then(|continuation| continuation.wait.as_mut()) {
        *wait = Wait { reason: wait.reason, until_time: wait.until_time, ..Wait::default() };
    }
    task
}
