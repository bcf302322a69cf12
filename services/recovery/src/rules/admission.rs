//! The one function that says whether a run may start, and the ordered wait for a held workspace.
//!
//! Waiting is a state of the continuation. It spends and writes nothing. Whoever leaves a workspace's line wakes the
//! first waiter, and both sides hold the line's lock, so no wake-up falls between a look and a wait.

use belay_api::{Reason, Refusal};
use belay_service::{RunId, Time, WorkspaceId};

use super::continuation::{self, Continuation, ContinuationId, ContinuationState, WaitReason};
use super::save::SaveState;
use super::{EventKind, Moment, TaskState, action};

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

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Admit,
    Wait(WaitReason),
    Refuse(Refusal),
}

/// Decides for a continuation, whether it is open or was just consumed by a run that is starting.
pub fn admit(state: &TaskState, continuation: &Continuation, now: Time) -> Verdict {
    match refusal(state, continuation) {
        Some(refusal) => Verdict::Refuse(refusal),
        None => wait(state, continuation, now).map_or(Verdict::Admit, Verdict::Wait),
    }
}

fn refusal(state: &TaskState, continuation: &Continuation) -> Option<Refusal> {
    let (task, id) = (&state.task, &state.task.id);
    let other_live_run = state.live_run().filter(|run| run.continuation != continuation.id);
    Some(if task.facts.status.is_closed() {
        Reason::TaskClosed.because(format!("task {id:?} is closed: ReopenTask opens it"))
    } else if task.facts.agent.is_none() {
        Reason::TaskUnassigned.because(format!("task {id:?} has no agent: assign one with PutTask"))
    } else if !task.wants(&continuation.agent) {
        Reason::ContinuationGone.because(format!("task {id:?} was reassigned: call StartRun with no continuation"))
    } else if let Some(run) = other_live_run {
        Reason::RunLive.because(format!("run {} of task {id:?} is live: wait for it, or call StopRun", run.id))
    } else if task.stopped {
        Reason::TaskStopped.because(format!("an operator stopped task {id:?}: RetryTask or ReopenTask lets it run"))
    } else if has_unacknowledged_loss(state) {
        Reason::LossUnacknowledged
            .because(format!("a result of task {id:?} was lost: ReconstructWorkspace acknowledges that"))
    } else if action::board_decides(state) {
        let calls = if action::has_unknown_outcome(state) { "ReopenTask" } else { "RetryTask or ReopenTask" };
        Reason::BoardDecides.because(format!("the board owns the next step of task {id:?}: {calls} lets it run"))
    } else {
        return None;
    })
}

pub(super) fn has_unacknowledged_loss(state: &TaskState) -> bool {
    state.runs.iter().any(|run| run.save.as_ref().is_some_and(|save| save.state == SaveState::Lost))
}

pub(super) fn check_no_live_run(state: &TaskState) -> Result<(), Refusal> {
    match state.live_run() {
        Some(run) => Err(Reason::RunLive.because(format!("run {} is live: wait for it, or call StopRun", run.id))),
        None => Ok(()),
    }
}

fn wait(state: &TaskState, continuation: &Continuation, now: Time) -> Option<WaitReason> {
    if state.runs.iter().any(|run| !run.is_live() && run.holding().is_some()) {
        return Some(WaitReason::Save);
    }
    if now < continuation.not_before {
        return Some(WaitReason::Delay);
    }
    if state.line(continuation.overlap).is_some_and(|line| line.holder.is_some()) {
        return Some(WaitReason::Overlap);
    }
    let line = state.line(state.task.facts.workspace)?;
    let goes_first = continuation.turn_until().is_some() || continuation.state == ContinuationState::Consumed;
    let is_ahead = |first: &Waiter| first.has_turn || first.place < (continuation.queued_at, continuation.id);
    let must_wait = line.holder.is_some() || (!goes_first && line.first.as_ref().is_some_and(is_ahead));
    must_wait.then_some(WaitReason::Workspace)
}

/// Brings the open continuation in step with the task. The store calls this after every rule.
pub fn reconsider(state: &mut TaskState, moment: &mut Moment) {
    let Some(verdict) = state.open_continuation().map(|open| admit(state, open, moment.now)) else { return };
    if let Verdict::Refuse(refusal) = &verdict {
        return continuation::withdraw(state, moment, &refusal.message);
    }
    let turn_until = state.task.facts.workspace.map(|_| moment.now + moment.settings.turn);
    // An offer stands until StartRun takes it up, which runs admission again.
    let Some(waiting) = state.open_continuation_mut().filter(|open| !open.is_offered()) else { return };
    if let Verdict::Wait(reason) = verdict {
        waiting.state = ContinuationState::Waiting(reason);
    } else {
        waiting.state = ContinuationState::Offered { turn_until };
        waiting.overlap = None;
        moment.record(EventKind::ContinuationOffered, None, waiting.id.to_string());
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
        self.lines.get(&workspace?)
    }

    /// The workspaces whose lines a decision about this task reads or changes.
    pub fn workspaces(&self) -> impl Iterator<Item = WorkspaceId> {
        let overlap = self.open_continuation().and_then(|open| open.overlap);
        self.runs.iter().filter_map(|run| run.holding()).chain(self.task.facts.workspace).chain(overlap)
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
    for (&workspace, line) in &after.lines {
        let (was, is) = (before.standing(workspace), after.standing(workspace));
        if was == Standing::Holder && is != Standing::Holder {
            wakes.freed.push(workspace);
        }
        let made_way = was != is && was != Standing::Absent && matches!(is, Standing::Waiting | Standing::Absent);
        if made_way && line.holder.is_none() {
            wakes.tasks.extend(line.first.iter().map(|first| first.task.clone()));
        }
    }
    wakes
}
