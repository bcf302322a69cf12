//! `belay inbox`: what needs a person, by task, with the task that has waited longest first.

use std::collections::BTreeMap;

use belay_api::recovery::*;
use prost_types::Timestamp;
use serde_json::json;

use super::{gates, get_task, status};
use crate::effect::{self, tell};
use crate::output::{self, moment, quoted, relative, show, words};
use crate::paste::{self, Hint};
use crate::session::Session;

struct Item {
    since: Timestamp,
    subject: Subject,
    hints: Vec<Hint>,
}

enum Subject {
    Effect(Box<Effect>),
    Action(Box<Action>),
}

pub async fn inbox(session: &Session, json: bool) -> anyhow::Result<()> {
    let tasks = gather(session).await?;
    let fence = gates::closed(session).await?.into_iter().find(|gate| gate.kind() == GateKind::Fence);
    let resume = paste::line("resume", &[], "--kind fence").does("lets runs start, once you have looked at what ran");
    if json {
        let tasks = tasks.iter().map(|(task, items)| {
            let items = items.iter().map(Item::json).collect::<anyhow::Result<Vec<_>>>()?;
            Ok(json!({"task_id": task, "items": items}))
        });
        let mut answer = json!({"tasks": tasks.collect::<anyhow::Result<Vec<_>>>()?});
        if let Some(gate) = &fence {
            answer["fence"] = json!({"gate": output::json(gate)?, "help": [resume]});
        }
        output::show_json(&answer);
        return Ok(());
    }
    if let Some(gate) = &fence {
        show!("the company is fenced: {}", gate.reason);
        show!("    {resume}");
    } else if tasks.is_empty() {
        show!("Nothing needs a person.");
    }
    for (task, items) in &tasks {
        show!("task {}", quoted(task));
        for item in items {
            show!("  {}: {}", relative(item.since), item.sentence());
            item.hints.iter().for_each(|hint| show!("    {hint}"));
        }
    }
    Ok(())
}

async fn gather(session: &Session) -> anyhow::Result<Vec<(String, Vec<Item>)>> {
    let mut tasks = BTreeMap::<_, Vec<_>>::new();
    for effect in effect::list(session, "", EffectState::Unknown).await? {
        let since = effect.attempt.as_ref().and_then(|attempt| attempt.end_time).unwrap_or_default();
        let (items, hints) = (tasks.entry(effect.task_id.clone()).or_default(), tell::decisions(&effect));
        items.push(Item { since, hints, subject: Subject::Effect(effect.into()) });
    }
    let request = |page_token| ListActionsRequest { page_token, ..Default::default() };
    let call = async |request| session.as_person().list_actions(request).await;
    let actions = session.list(request, call, |page| (page.actions, page.next_page_token)).await?;
    let needs_the_board = |it: &Action| it.owner() == Owner::Board && it.outcome() == ActionOutcome::Unspecified;
    for action in actions.into_iter().filter(needs_the_board) {
        let (items, hints) = (tasks.entry(action.task_id.clone()).or_default(), help(session, &action).await?);
        items.push(Item {
            since: action.open_time.unwrap_or_default(),
            hints,
            subject: Subject::Action(action.into()),
        });
    }
    let mut tasks: Vec<_> = tasks.into_iter().collect();
    tasks.iter_mut().for_each(|(_, items)| items.sort_by_key(Item::order));
    tasks.sort_by_key(|(_, items)| items.first().map(Item::order));
    Ok(tasks)
}

async fn help(session: &Session, action: &Action) -> anyhow::Result<Vec<Hint>> {
    // Only a save's commands depend on more than its action.
    let run = match action.kind() {
        ActionKind::Save => get_task(session, &action.task_id).await?.latest_run,
        _ => None,
    };
    let mut hints = status::help(action, run.as_ref());
    if hints.is_empty() {
        hints.push(paste::on("why", &action.task_id).does("says who moves next"));
    }
    Ok(hints)
}

impl Item {
    fn order(&self) -> (i64, i32) {
        (self.since.seconds, self.since.nanos)
    }

    fn sentence(&self) -> String {
        match &self.subject {
            Subject::Effect(effect) => format!("effect {}", tell::unknown(effect)),
            Subject::Action(action) => {
                format!("{}: {}", words(action.kind().as_str_name(), "ACTION_KIND_"), action.evidence)
            }
        }
    }

    fn json(&self) -> anyhow::Result<serde_json::Value> {
        let (name, subject) = match &self.subject {
            Subject::Effect(effect) => ("effect", output::json(&**effect)?),
            Subject::Action(action) => ("action", output::json(&**action)?),
        };
        Ok(json!({"since": moment(Some(self.since)), name: subject, "help": self.hints}))
    }
}
