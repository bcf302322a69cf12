//! Takes out of a reply the tasks that its caller may not read, and the operations that they may not use. Authority is
//! asked about a whole reply at once.

use std::collections::{BTreeSet, HashMap, HashSet};

use belay_api::authority::Operation;
use belay_api::recovery::{Action, Effect, Gate, GateScope, Task};
use belay_service::Result;
use belay_service::guard::Caller;

use super::Api;

pub(super) type Question<'a> = (&'a str, Operation);

/// What a caller was found to be allowed, by task.
#[derive(Default)]
pub(super) struct Sight(HashMap<String, HashSet<Operation>>);

impl Api {
    pub(super) async fn sight(&self, caller: &Caller, mut questions: BTreeSet<Question<'_>>) -> Result<Sight> {
        questions.retain(|(task, _)| !task.is_empty());
        let (mut sight, mut tasks) = (Sight::default(), Vec::from_iter(questions.iter().map(|(task, _)| *task)));
        if tasks.is_empty() {
            return Ok(sight);
        }
        tasks.dedup();
        let targets = self.facts.tasks(caller.company()?, &tasks, Some(&caller.names())).await?;
        let targets: HashMap<_, _> = tasks.into_iter().zip(&targets).collect();
        let asked: Vec<_> = questions.iter().map(|(task, operation)| (*operation, targets[task])).collect();
        let answers = self.guard.filter_each(caller, &asked).await?;
        for ((task, operation), _) in questions.into_iter().zip(answers).filter(|(_, allowed)| *allowed) {
            sight.0.entry(task.into()).or_default().insert(operation);
        }
        Ok(sight)
    }

    /// A task that the caller may read, as they may see it. It never fails, since a change may have committed.
    pub(super) async fn shown(&self, caller: &Caller, task: Option<Task>) -> Option<Task> {
        let task = task?;
        let sight = self.sight(caller, about_task(&task).collect()).await.unwrap_or_default();
        Some(sight.task(task))
    }
}

pub(super) fn read(task: &str) -> Question<'_> {
    (task, Operation::ReadTask)
}

/// What must be asked in order to show a task, but for whether it may be read at all.
pub(super) fn about_task(task: &Task) -> impl Iterator<Item = Question<'_>> {
    let waits = task.continuation.iter().flat_map(|continuation| &continuation.wait);
    let ahead = waits.flat_map(|wait| wait.gate.iter().filter_map(subtree).chain([wait.ahead_task_id.as_str()]));
    let linked = task.facts.iter().flat_map(|facts| facts.blocker_ids.iter().chain([&facts.parent_id]));
    ahead.chain(linked.map(String::as_str)).map(read).chain(task.actions.iter().flat_map(about_action))
}

pub(super) fn about_action(action: &Action) -> impl Iterator<Item = Question<'_>> {
    action.operations().map(|operation| (action.task_id.as_str(), operation)).chain([read(&action.repair_task_id)])
}

pub(super) fn about_effect(effect: &Effect) -> impl Iterator<Item = Question<'_>> {
    effect.operations().map(|operation| (effect.task_id.as_str(), operation))
}

/// The task that a gate names, if it names one.
pub(super) fn subtree(gate: &Gate) -> Option<&str> {
    (gate.scope() == GateScope::Subtree).then_some(&gate.key)
}

impl Sight {
    pub fn allows(&self, task: &str, operation: Operation) -> bool {
        self.0.get(task).is_some_and(|allowed| allowed.contains(&operation))
    }

    pub fn reads(&self, task: &str) -> bool {
        self.allows(task, Operation::ReadTask)
    }

    fn hide(&self, task: &mut String) {
        if !self.reads(task) {
            task.clear();
        }
    }

    pub fn task(&self, mut task: Task) -> Task {
        if let Some(wait) = task.continuation.as_mut().and_then(|continuation| continuation.wait.as_mut()) {
            if !self.reads(&wait.ahead_task_id) {
                (wait.ahead_task_id, wait.holder_run_id) = Default::default();
            }
            if let Some(gate) = wait.gate.as_mut().filter(|gate| subtree(gate).is_some_and(|top| !self.reads(top))) {
                (gate.key, gate.reason) = Default::default();
            }
        }
        if let Some(facts) = &mut task.facts {
            self.hide(&mut facts.parent_id);
            facts.blocker_ids.retain(|blocker| self.reads(blocker));
        }
        Task { actions: task.actions.into_iter().map(|action| self.action(action)).collect(), ..task }
    }

    pub fn action(&self, mut action: Action) -> Action {
        self.hide(&mut action.repair_task_id);
        Action { operations: self.allowed(&action.task_id, action.operations()), ..action }
    }

    pub fn effect(&self, effect: Effect) -> Effect {
        Effect { operations: self.allowed(&effect.task_id, effect.operations()), ..effect }
    }

    fn allowed(&self, task: &str, operations: impl Iterator<Item = Operation>) -> Vec<i32> {
        operations.filter(|operation| self.allows(task, *operation)).map(i32::from).collect()
    }
}
