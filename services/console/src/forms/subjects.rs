//! What a form is about: a task, one of its actions or one of its effects, as the server shows it to this visitor.

use belay_api::authority::Operation;
use belay_api::recovery::*;
use belay_wording::{Words, action, capital, shorten, task};
use maud::{Markup, html};

use super::Pairs;
use crate::pages::parts::{code, folded, prose, task_link, text, time};
use crate::{Problem, Visitor};

const TITLE_CHARACTERS: usize = 200;

pub trait Subject: Sized + Send + Sync {
    /// The one that `named` names, if the server says that the visitor could use `operation` on it now.
    fn find(
        visitor: &Visitor,
        named: &Pairs,
        operation: Operation,
    ) -> impl Future<Output = Result<Option<Self>, Problem>> + Send;

    /// Its name, and the state that any call about it must carry.
    fn seen(&self) -> Pairs;

    /// Rows of a `dl`.
    fn facts(&self) -> Markup;

    /// The task whose audit trail tells of its changes.
    fn task(named: &Pairs) -> Option<&str> {
        Some(named.get("task"))
    }
}

pub async fn get_task(visitor: &Visitor, id: &str) -> Result<Task, Problem> {
    let reply = visitor.recovery().get_task(GetTaskRequest { task_id: id.into() }).await?;
    Ok(reply.into_inner().task.unwrap_or_default())
}

pub fn latest_run(task: &Task) -> &str {
    task.latest_run.as_ref().map_or("", |run| &run.id)
}

fn task_row(task: &Task) -> Markup {
    let title = task.facts.as_ref().map_or("", |facts| &facts.title);
    html! {
        dt { "Task" }
        dd { (task_link(&task.id)) @if !title.is_empty() { " · " (text(&shorten(title, TITLE_CHARACTERS))) } }
    }
}

impl Subject for Task {
    async fn find(visitor: &Visitor, named: &Pairs, operation: Operation) -> Result<Option<Self>, Problem> {
        let task = get_task(visitor, named.get("task")).await?;
        let why = visitor.diagnosis().explain_task(ExplainTaskRequest { task_id: task.id.clone() }).await?.into_inner();
        Ok(why.operations.contains(&operation.into()).then_some(task))
    }

    fn seen(&self) -> Pairs {
        Pairs::default().with("task", &self.id)
    }

    fn facts(&self) -> Markup {
        html! { (task_row(self)) dt { "State" } dd { (text(&capital(&task::state(self)))) } }
    }
}

pub struct OnAction {
    pub task: Task,
    pub action: Action,
}

pub fn name_action(action: &Action) -> Pairs {
    Pairs::default().with("task", &action.task_id).with("action", &action.id)
}

pub fn target(seen: &Pairs) -> RepairTarget {
    RepairTarget { task_id: seen.text("task"), action_id: seen.text("action"), run_id: seen.text("run") }
}

/// The action as it is now, while it is open or blocks replay.
pub async fn standing_action(visitor: &Visitor, named: &Pairs) -> Result<Option<Action>, Problem> {
    let task = get_task(visitor, named.get("task")).await?;
    Ok(task.actions.into_iter().find(|action| action.id == named.get("action")))
}

impl Subject for OnAction {
    async fn find(visitor: &Visitor, named: &Pairs, operation: Operation) -> Result<Option<Self>, Problem> {
        let task = get_task(visitor, named.get("task")).await?;
        let is_meant = |it: &&Action| it.id == named.get("action") && it.operations.contains(&operation.into());
        let action = task.actions.iter().find(is_meant).cloned();
        Ok(action.map(|action| Self { task, action }))
    }

    fn seen(&self) -> Pairs {
        name_action(&self.action).with("run", &self.action.run_id)
    }

    fn facts(&self) -> Markup {
        let Self { task, action } = self;
        html! {
            (task_row(task))
            dt { "Cause" } dd { (action::title(action.cause())) }
            @if !action.evidence.is_empty() { dt { "Evidence" } dd { (folded("evidence", &action.evidence)) } }
            dt { "Owner" } dd { (text(&capital(&action::owner(action)))) }
        }
    }
}

pub struct OnEffect {
    task: Task,
    pub effect: Effect,
}

pub fn name_effect(task: &str, key: &str) -> Pairs {
    Pairs::default().with("task", task).with("effect", key)
}

pub fn effect_target(seen: &Pairs) -> Result<EffectTarget, Problem> {
    Ok(EffectTarget {
        task_id: seen.text("task"),
        key: seen.text("effect"),
        connection_id: seen.text("connection"),
        attempt: seen.number("attempt")?,
        phase: seen.text("phase"),
        version: seen.number("version")?,
    })
}

impl Subject for OnEffect {
    async fn find(visitor: &Visitor, named: &Pairs, operation: Operation) -> Result<Option<Self>, Problem> {
        let task = get_task(visitor, named.get("task")).await?;
        let request = GetEffectRequest { task_id: task.id.clone(), key: named.text("effect") };
        let effect = visitor.effects().get_effect(request).await?.into_inner().effect;
        Ok(effect.filter(|effect| effect.operations.contains(&operation.into())).map(|effect| Self { task, effect }))
    }

    fn seen(&self) -> Pairs {
        let effect = &self.effect;
        name_effect(&effect.task_id, &effect.key)
            .with("connection", effect.description.as_ref().map_or("", |it| it.connection_id.as_str()))
            .with("attempt", effect.attempt.as_ref().map_or(0, |attempt| attempt.number))
            .with("phase", &effect.phase)
            .with("version", effect.version)
    }

    fn facts(&self) -> Markup {
        let effect = &self.effect;
        let about = effect.description.clone().unwrap_or_default();
        let phase = about.phases.iter().position(|phase| *phase == effect.phase);
        html! {
            (task_row(&self.task))
            dt { "Effect" } dd { (code(&effect.key)) " · " (about.kind().words()) }
            @if !about.summary.is_empty() { dt { "Summary" } dd { (prose(&about.summary)) } }
            @if !about.connection_id.is_empty() { dt { "Connection" } dd { (code(&about.connection_id)) } }
            @if let Some(phase) = phase {
                dt { "Phase" } dd { (code(&effect.phase)) ", " (phase + 1) " of " (about.phases.len()) }
            }
            @if let Some(attempt) = &effect.attempt {
                dt { "Attempt " (attempt.number) }
                dd {
                    "Begun by " (text(&attempt.sender)) ", " (time(attempt.begin_time, belay_wording::now()))
                    @if !attempt.text.is_empty() { (prose(&attempt.text)) }
                }
            }
        }
    }
}
