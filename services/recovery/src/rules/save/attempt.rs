//! Attempts at a save: claimed under a lease, and bounded in number and time.
//!
//! Due times are stored when a failure is recorded, and never worked out again.

use belay_service::{RunId, WorkspaceId};

use super::{Failure, FailureKind, Save, SaveState};
use crate::rules::action::{self, ActionKind, Owner};
use crate::rules::{EventKind, Moment, TaskState};

/// An attempt that has killed this many workers is more likely the cause than the victim.
const TAKEOVERS_THAT_FAIL: u32 = 3;
const JITTER: f64 = 0.2;

/// A worker's right to one attempt. It is void once the save's generation or revision moves on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ticket {
    pub run: RunId,
    pub workspace: WorkspaceId,
    generation: u32,
    revision: u64,
}

/// Takes the task's save that is due, if there is one.
pub fn claim(state: &mut TaskState, moment: &mut Moment) -> Option<Ticket> {
    let (run, workspace, save) = state.runs.iter_mut().find_map(|run| {
        let save = run.save.as_mut().filter(|save| save.due().is_some_and(|due| due <= moment.now))?;
        Some((run.id, run.workspace?, save))
    })?;
    let takeovers = match save.state {
        SaveState::Scheduled { .. } | SaveState::AwaitingEvidence { .. } => {
            save.attempts += 1;
            moment.record(EventKind::SaveAttempted, run, format!("attempt {}", save.attempts));
            0
        }
        SaveState::Running { takeovers, .. } if takeovers + 1 < TAKEOVERS_THAT_FAIL => {
            moment.record(EventKind::SaveTakenOver, run, format!("attempt {}", save.attempts));
            takeovers + 1
        }
        SaveState::Running { .. } => {
            let text = format!("{TAKEOVERS_THAT_FAIL} workers in a row stopped during this attempt");
            record_failure(state, moment, run, Failure { kind: FailureKind::Transient, text });
            return None;
        }
        SaveState::Exhausted | SaveState::Complete(_) => return None,
    };
    save.advance(SaveState::Running { lease_until: moment.now + moment.settings.save_lease, takeovers });
    Some(Ticket { run, workspace, generation: save.generation, revision: save.revision })
}

/// Extends the lease, and says whether the ticket is still good.
pub fn renew(state: &mut TaskState, moment: &Moment, ticket: Ticket) -> bool {
    let Some(Save { state: SaveState::Running { lease_until, .. }, .. }) = held(state, ticket) else { return false };
    *lease_until = moment.now + moment.settings.save_lease;
    true
}

pub fn fail(state: &mut TaskState, moment: &mut Moment, ticket: Ticket, failure: Failure) {
    if held(state, ticket).is_some() {
        record_failure(state, moment, ticket.run, failure);
    }
}

fn held(state: &mut TaskState, ticket: Ticket) -> Option<&mut Save> {
    let save = state.run_mut(ticket.run)?.save.as_mut()?;
    ((save.generation, save.revision) == (ticket.generation, ticket.revision)).then_some(save)
}

fn record_failure(state: &mut TaskState, moment: &mut Moment, id: RunId, failure: Failure) {
    let Some(run) = state.run_mut(id) else { return };
    let Some(save) = &mut run.save else { return };
    let next = after_failure(save, moment, failure.kind);
    let owner = if next == SaveState::Exhausted { Owner::Board } else { Owner::System };
    save.advance(next);
    save.failure = Some(failure.clone());
    moment.record(EventKind::SaveFailed, id, &failure.text);
    let run = run.clone();
    action::record(state, moment, &run, ActionKind::Save, owner, &failure.text);
}

fn after_failure(save: &mut Save, moment: &mut Moment, kind: FailureKind) -> SaveState {
    let settings = moment.settings.clone();
    let window_ends = *save.first_failure_at.get_or_insert(moment.now) + settings.save_window;
    let doubled = settings.save_delay.saturating_mul(2u32.saturating_pow(save.attempts.saturating_sub(1)));
    let jitter = 1.0 + JITTER * (2.0 * moment.random.f64() - 1.0);
    let due = moment.now + doubled.min(2 * settings.save_window).mul_f64(jitter);
    let spent = save.attempts >= settings.save_attempts.get() || due > window_ends;
    match kind {
        FailureKind::Refused => SaveState::Exhausted,
        FailureKind::Transient | FailureKind::Unproven if spent => SaveState::Exhausted,
        FailureKind::Transient => SaveState::Scheduled { due },
        FailureKind::Unproven => SaveState::AwaitingEvidence { due },
    }
}
