//! Sorts what is stuck by its cause. No action, effect or gate's waiter is in two groups.

use std::collections::{HashMap, HashSet};

use belay_api::recovery::inbox_group::Cause;
use belay_api::recovery::{self as wire, Ground};
use belay_api::time::{from_timestamp, timestamp};
use belay_service::{Time, input};

use super::blocking::Blocking;
use super::count;
use crate::api::sight::subtree;
use crate::api::view;
use crate::rules::action::{ActionCause, ActionId, ActionKind};
use crate::rules::due::GRACE;
use crate::rules::gate::Gate;
use crate::store::board::{OwnerKind, Stuck};

/// How much of a title, or of a gate's reason, the inbox has.
pub const SHOWN_CHARACTERS: usize = 200;

pub struct Group<'a> {
    pub key: String,
    pub for_people: bool,
    pub cause: Cause,
    pub entries: Vec<Entry<'a>>,
}

pub struct Entry<'a> {
    pub task: &'a str,
    pub subject: Subject<'a>,
    pub since: Time,
    /// When Belay tries again.
    pub due: Option<Time>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject<'a> {
    Action(ActionId),
    /// The key of an unknown effect.
    Effect(&'a str),
    /// A task that is halted, or a gate's waiter to which nothing else has happened.
    Wait,
}

impl Entry<'_> {
    pub fn is_missed(&self, now: Time) -> bool {
        self.due.is_some_and(|due| due + GRACE < now)
    }
}

/// The groups of what is not hidden, in no order.
pub fn of<'a>(stuck: &'a Stuck, gates: &[Gate], hidden: &HashSet<String>) -> Vec<Group<'a>> {
    let (mut groups, places) = of_gates(gates, hidden);
    let (mut gated, mut delays) = (HashMap::new(), HashMap::new());
    for waiter in stuck.waiters.iter().filter(|waiter| !hidden.contains(&waiter.task_id)) {
        let task = waiter.task_id.as_str();
        delays.extend(waiter.delay_end.map(|end| (task, end)));
        if let Some(place) = waiter.gate.as_ref().and_then(|gate| places.get(gate)) {
            gated.insert(task, (*place, Entry { task, subject: Subject::Wait, since: waiter.queued_at, due: None }));
        }
    }

    let in_doubt: HashSet<_> = stuck.effects.iter().map(|effect| effect.task_id.as_str()).collect();
    let mut by_cause: HashMap<_, Vec<_>> = HashMap::new();
    for action in stuck.actions.iter().filter(|action| !hidden.contains(&action.task_id)) {
        let (task, is_save) = (action.task_id.as_str(), action.cause.kind() == ActionKind::Save);
        let is_belays = action.owner == OwnerKind::System;
        // Belay continues no task until a person has decided on its effect, so that is all there is to show.
        if is_belays && !is_save && in_doubt.contains(task) {
            continue;
        }
        let due = if is_save { action.save_due } else { delays.get(task).copied() };
        let entry = Entry {
            task,
            subject: Subject::Action(action.id),
            since: action.opened_at,
            due: due.filter(|_| is_belays),
        };
        // No gate holds up a save, or what somebody else owns.
        match gated.get_mut(task).filter(|_| is_belays && !is_save) {
            Some((_, waiter)) => *waiter = entry,
            None => by_cause.entry((action.owner == OwnerKind::Board, action.cause)).or_default().push(entry),
        }
    }

    gated.into_values().for_each(|(place, entry)| groups[place].entries.push(entry));
    groups
        .extend(by_cause.into_iter().map(|((for_people, cause), entries)| Group::of_cause(for_people, cause, entries)));
    groups.push(of_effects(stuck, hidden));
    groups.extend(of_halted(stuck, hidden));
    groups.retain(Group::is_news);
    groups
}

/// An empty group for each gate, and the place of each gate's id among them.
fn of_gates<'a>(gates: &[Gate], hidden: &HashSet<String>) -> (Vec<Group<'a>>, HashMap<String, usize>) {
    let (mut groups, mut by_key, mut places) = (Vec::new(), HashMap::new(), HashMap::new());
    for gate in gates {
        let group = Group::of_gate(view::gate(gate), hidden);
        let place = *by_key.entry(group.key.clone()).or_insert_with(|| {
            groups.push(group);
            groups.len() - 1
        });
        places.insert(gate.id(), place);
    }
    (groups, places)
}

fn of_effects<'a>(stuck: &'a Stuck, hidden: &HashSet<String>) -> Group<'a> {
    let entries = stuck.effects.iter().filter(|effect| !hidden.contains(&effect.task_id)).map(|effect| Entry {
        task: &effect.task_id,
        subject: Subject::Effect(&effect.key),
        since: effect.since,
        due: None,
    });
    let cause = Cause::Ground(Ground::Effect.into());
    Group { key: "people:effect".into(), for_people: true, cause, entries: entries.collect() }
}

/// A cycle is one entry. It is left out if any of its tasks is hidden, since it would tell of that one.
fn of_halted<'a>(stuck: &'a Stuck, hidden: &HashSet<String>) -> Vec<Group<'a>> {
    let mut by_ground: HashMap<_, Vec<_>> = HashMap::new();
    for halted in stuck.halted.iter().filter(|it| !it.with.iter().chain([&it.task_id]).any(|id| hidden.contains(id))) {
        let entry = Entry { task: &halted.task_id, subject: Subject::Wait, since: halted.since, due: None };
        by_ground.entry(halted.ground).or_default().push(entry);
    }
    let group = |(ground, entries): (Ground, _)| {
        let key = format!("people:{}", word(ground.as_str_name(), "GROUND_"));
        Group { key, for_people: true, cause: Cause::Ground(ground.into()), entries }
    };
    by_ground.into_iter().map(group).collect()
}

/// An enum's value as a key spells it.
fn word(name: &str, prefix: &str) -> String {
    name.trim_start_matches(prefix).to_lowercase()
}

impl<'a> Group<'a> {
    fn of_cause(for_people: bool, cause: ActionCause, entries: Vec<Entry<'a>>) -> Self {
        let name = wire::ActionCause::try_from(i32::from(cause)).unwrap_or_default().as_str_name();
        let key = format!("{}:{}", if for_people { "people" } else { "handled" }, word(name, "ACTION_CAUSE_"));
        Self { key, for_people, cause: Cause::ActionCause(cause.into()), entries }
    }

    fn of_gate(mut gate: wire::Gate, hidden: &HashSet<String>) -> Self {
        let kind = word(gate.kind().as_str_name(), "GATE_KIND_");
        let key = if subtree(&gate).is_some_and(|top| hidden.contains(top)) {
            // Gates that look the same to the caller are one group.
            (gate.key, gate.reason) = Default::default();
            format!("gate:{kind}:hidden:{}:{}", view::text(gate.until_time.map(|end| end.seconds)), gate.person)
        } else {
            gate.reason = input::cut_to(SHOWN_CHARACTERS, &gate.reason);
            format!("gate:{kind}:{}:{}", word(gate.scope().as_str_name(), "GATE_SCOPE_"), gate.key)
        };
        let for_people = gate.until_time.is_none() && gate.outage.is_none();
        Self { key, for_people, cause: Cause::Gate(gate), entries: Vec::new() }
    }

    pub fn gate(&self) -> Option<&wire::Gate> {
        if let Cause::Gate(gate) = &self.cause { Some(gate) } else { None }
    }

    /// Even with no waiter yet, somebody should know of a gate that has no end.
    fn is_news(&self) -> bool {
        !self.entries.is_empty()
            || self.gate().is_some_and(|gate| gate.until_time.is_none() && subtree(gate) != Some(""))
    }

    /// All but its items.
    pub fn summary(&self, blocking: &mut Blocking<'_>, now: Time) -> wire::InboxGroup {
        let tasks: Vec<_> = self.entries.iter().map(|entry| entry.task).collect();
        let outage = self.gate().and_then(|gate| gate.outage.as_ref());
        let began = outage.and_then(|outage| from_timestamp(outage.start_time?));
        let opens = outage.and_then(|outage| outage.next_time).or_else(|| self.gate()?.until_time);
        wire::InboxGroup {
            key: self.key.clone(),
            cause: Some(self.cause.clone()),
            item_count: count(self.entries.len()),
            blocked_count: count(blocking.behind(&tasks).len()),
            missed_count: count(self.entries.iter().filter(|entry| entry.is_missed(now)).count()),
            since_time: self.entries.iter().map(|entry| entry.since).min().or(began).map(timestamp),
            due_time: opens.or_else(|| self.entries.iter().filter_map(|entry| entry.due).min().map(timestamp)),
            items: Vec::new(),
        }
    }
}
