//! What a task's state at rest must satisfy. Whatever is under way has a row on the agenda, committed with the change
//! that caused it, so a step with no row is one that nobody will ever take.

use belay_api::Promise;
use belay_service::{RunId, Time};

use super::TaskState;
use super::admission::{self, Verdict};
use super::continuation::{ContinuationState, WaitReason};
use super::due::{self, GRACE, Lane};
use crate::Settings;

#[derive(Debug, PartialEq)]
pub struct Breach {
    pub promise: Promise,
    pub sentence: &'static str,
    pub run: Option<RunId>,
}

/// What the worker has been told of one task.
#[derive(Default)]
pub struct Planned {
    pub agenda: Vec<(Lane, Time)>,
    /// Whether the gate that it waits on has opened, and is still releasing its waiters.
    pub is_being_released: bool,
}

impl Planned {
    fn due(&self, lane: Lane) -> Option<Time> {
        self.agenda.iter().find(|(planned, _)| *planned == lane).map(|(_, due)| *due)
    }

    /// A released waiter is due at its place in line, which says nothing of how long it has been due.
    pub fn is_overdue(&self, now: Time) -> bool {
        self.agenda.iter().any(|(lane, due)| *lane != Lane::Release && *due + GRACE < now)
    }
}

pub fn breaches(state: &TaskState, planned: &Planned, now: Time, settings: &Settings) -> Vec<Breach> {
    let mut found = Vec::new();
    let mut breach = |promise, sentence, run| found.push(Breach { promise, sentence, run });
    let saving = state.runs.iter().find(|run| !run.is_live() && run.is_unsettled()).map(|run| run.id);

    for run in state.runs.iter().filter(|run| !run.is_live() && run.holding().is_some()) {
        if run.save.as_ref().and_then(|save| save.due()).is_none() {
            breach(Promise::EveryHoldSettles, "its run has ended, and no save of its hold is due", Some(run.id));
        }
    }
    for (lane, deadline) in due::deadlines(state, settings) {
        let Some(deadline) = deadline else { continue };
        match (lane, planned.due(lane)) {
            // A decision's time may follow from a setting that has changed since, so only a save's is compared.
            (Lane::Save | Lane::CleanUp, due) if due.is_none_or(|due| due > deadline.max(now) + GRACE) => {
                breach(Promise::EveryHoldSettles, "its save has a next step that the worker will not take", saving);
            }
            (Lane::Decide, None) => {
                breach(Promise::NobodyIsStranded, "it has a deadline that the worker does not know of", None);
            }
            _ => {}
        }
    }
    if is_asleep(state, planned, now) {
        breach(Promise::NobodyIsStranded, "its continuation waits for nothing, and nothing will wake it", None);
    }
    if state.task.episode.is_some_and(|episode| episode.used > episode.allowed) {
        breach(Promise::Once, "its episode has had more continuations than its budget", None);
    }
    found
}

/// A missed wake-up.
fn is_asleep(state: &TaskState, planned: &Planned, now: Time) -> bool {
    let Some(open) = state.open_continuation() else { return false };
    let ContinuationState::Waiting(wait) = &open.state else { return false };
    let is_woken = planned.due(Lane::Release).is_some()
        || planned.due(Lane::Decide).is_some_and(|due| due <= now + GRACE)
        || (wait.reason == WaitReason::Gate && planned.is_being_released);
    !is_woken && admission::admit(state, open, state.around.now) == Verdict::Admit
}
