//! Permits for tasks and runs, and hiding from a reply what its caller may not read.

use std::collections::{BTreeSet, HashSet};

use belay_api::recovery::Task;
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

    /// Those of these tasks that the caller may read, in one round trip.
    pub(super) async fn readable(&self, caller: &Caller, tasks: BTreeSet<&str>) -> Result<HashSet<String>> {
        if tasks.is_empty() {
            return Ok(HashSet::new());
        }
        let tasks = Vec::from_iter(tasks);
        let targets = self.facts.tasks(caller.company()?, &tasks, Some(&caller.names())).await?;
        let answers = self.guard.filter::<op::ReadTask>(caller, &targets).await?;
        Ok(tasks.into_iter().zip(answers).filter(|(_, readable)| *readable).map(|(task, _)| task.into()).collect())
    }

    /// The tasks that the caller may read, each as they may see it.
    pub(super) async fn visible(&self, caller: &Caller, tasks: Vec<Task>) -> Result<Vec<Task>> {
        let ids = tasks.iter().flat_map(|task| others(task).chain([task.id.as_str()]));
        let readable = self.readable(caller, ids.collect()).await?;
        Ok(tasks
            .into_iter()
            .filter(|task| readable.contains(&task.id))
            .map(|task| naming_only(&readable, task))
            .collect())
    }

    /// A task that the caller may read, as they may see it. It never fails, since a change may have committed.
    pub(super) async fn shown(&self, caller: &Caller, task: Option<Task>) -> Option<Task> {
        let task = task?;
        let readable = self.readable(caller, others(&task).collect()).await.unwrap_or_default();
        Some(naming_only(&readable, task))
    }
}

/// The other tasks that this one names.
fn others(task: &Task) -> impl Iterator<Item = &str> {
    let ahead = task.continuation.iter().flat_map(|it| &it.wait).map(|wait| wait.ahead_task_id.as_str());
    ahead.chain(task.facts.iter().map(|facts| facts.parent_id.as_str())).filter(|id| !id.is_empty())
}

pub(super) fn naming_only(readable: &HashSet<String>, mut task: Task) -> Task {
    let wait = task.continuation.as_mut().and_then(|continuation| continuation.wait.as_mut());
    if let Some(wait) = wait.filter(|wait| !readable.contains(&wait.ahead_task_id)) {
        (wait.ahead_task_id, wait.holder_run_id) = Default::default();
    }
    if let Some(facts) = task.facts.as_mut().filter(|facts| !readable.contains(&facts.parent_id)) {
        facts.parent_id.clear();
    }
    task
}
