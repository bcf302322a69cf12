//! Ordered waits: for a workspace, and for a slot under a concurrency limit.
//!
//! A continuation stands in one line at a time, and keeps its place when it changes lines. Whoever makes room wakes the
//! first waiter, and both sides hold the line's lock, so no wake-up falls between a look and a wait.

use belay_service::{RunId, Time, WorkspaceId};

use super::TaskState;
use super::continuation::{Continuation, ContinuationId, ContinuationState};

/// What other tasks are doing at one workspace.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Line {
    pub holder: Option<Holder>,
    /// Whoever has the turn, or else has waited longest.
    pub first: Option<Waiter>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Holder {
    pub task: String,
    pub run: RunId,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Waiter {
    pub task: String,
    pub has_turn: bool,
    pub place: (Time, ContinuationId),
}

/// Whose runs a concurrency limit counts.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Share {
    Agent(String),
    Company,
}

/// What other tasks are doing under one concurrency limit.
#[derive(Clone, Debug, PartialEq)]
pub struct Slots {
    pub limit: u32,
    /// By live runs, and by offers that have the turn.
    pub used: u32,
    pub first: Option<Waiter>,
}

impl Waiter {
    fn is_ahead_of(&self, continuation: &Continuation) -> bool {
        let has_had_its_turn = continuation.turn_until().is_some() || continuation.state == ContinuationState::Consumed;
        !has_had_its_turn && (self.has_turn || self.place < (continuation.queued_at, continuation.id))
    }
}

impl Line {
    pub(super) fn keeps_out(&self, continuation: &Continuation) -> bool {
        self.holder.is_some() || self.first.as_ref().is_some_and(|first| first.is_ahead_of(continuation))
    }

    /// The task that a waiter is behind.
    pub fn ahead(&self) -> Option<&str> {
        self.holder.as_ref().map(|holder| holder.task.as_str()).or(self.first.as_ref().map(|first| first.task.as_str()))
    }
}

impl Slots {
    pub(super) fn keeps_out(&self, continuation: &Continuation) -> bool {
        self.used >= self.limit || self.first.as_ref().is_some_and(|first| first.is_ahead_of(continuation))
    }
}

/// What a task is to a workspace's line.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Standing {
    Holder,
    HasTurn,
    Waiting,
    Absent,
}

impl TaskState {
    pub fn line(&self, workspace: Option<WorkspaceId>) -> Option<&Line> {
        self.around.lines.get(&workspace?)
    }

    /// The workspaces whose lines a decision about this task reads or changes.
    pub fn workspaces(&self) -> impl Iterator<Item = WorkspaceId> {
        let overlap = self.open_continuation().and_then(|open| open.overlap);
        self.runs.iter().filter_map(|run| run.holding()).chain(self.task.facts.workspace).chain(overlap)
    }

    /// The agents whose limits it reads or changes. A run outlasts a reassignment.
    pub fn agents(&self) -> impl Iterator<Item = &String> {
        self.live_run().map(|run| &run.agent).into_iter().chain(&self.task.facts.agent)
    }

    fn standing(&self, workspace: WorkspaceId) -> Standing {
        let in_line =
            self.open_continuation().filter(|open| open.is_in_line() && self.task.facts.workspace == Some(workspace));
        match in_line {
            _ if self.runs.iter().any(|run| run.holding() == Some(workspace)) => Standing::Holder,
            Some(open) if open.is_offered() => Standing::HasTurn,
            Some(_) => Standing::Waiting,
            None => Standing::Absent,
        }
    }

    fn uses_slot(&self, share: &Share) -> bool {
        let turn = self.open_continuation().filter(|open| open.turn_until().is_some()).map(|open| &open.agent);
        let user = self.live_run().map(|run| &run.agent).or(turn);
        user.is_some_and(|user| {
            matches!(share, Share::Company) || matches!(share, Share::Agent(agent) if agent == user)
        })
    }
}

/// Whom a change to one task must wake.
#[derive(Debug, Default, PartialEq)]
pub struct Wakes {
    /// Tasks whose turn may have come.
    pub tasks: Vec<String>,
    /// Workspaces that were freed, for whoever waits on an overlap.
    pub freed: Vec<WorkspaceId>,
}

pub fn wakes(before: &TaskState, after: &TaskState) -> Wakes {
    let mut wakes = Wakes::default();
    for (&workspace, line) in &after.around.lines {
        let (was, is) = (before.standing(workspace), after.standing(workspace));
        if was == Standing::Holder && is != Standing::Holder {
            wakes.freed.push(workspace);
        }
        let made_way = was != is && was != Standing::Absent && matches!(is, Standing::Waiting | Standing::Absent);
        if made_way && line.holder.is_none() {
            wakes.tasks.extend(line.first.iter().map(|first| first.task.clone()));
        }
    }
    // The first waiter takes the room or leaves the line, and either way wakes the next if room is left.
    for (share, slots) in &after.around.slots {
        if slots.used + u32::from(after.uses_slot(share)) < slots.limit {
            wakes.tasks.extend(slots.first.iter().map(|first| first.task.clone()));
        }
    }
    wakes
}
