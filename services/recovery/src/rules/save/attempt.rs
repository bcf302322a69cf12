//! Attempts at a save: claimed under a lease, and bounded in number and time.
//!
//! Due times are stored when a failure is recorded, and never worked out again.

use std::time::Duration;

use belay_service::{Goal, RunId, WorkspaceId};

use super::news::{self, HoldNews};
use super::{Failure, FailureKind, Save, SaveState, rearm, update_action};
use crate::rules::due::Lane;
use crate::rules::{EventKind, Moment, TaskState, note};

/// An attempt that has killed this many workers is more likely the cause than the victim.
const TAKEOVERS_THAT_FAIL: u32 = 3;
const JITTER: f64 = 0.2;
/// What has no last attempt must not spin, however short the settings' delay is.
const SHORTEST_ENDLESS_DELAY: Duration = Duration::from_millis(100);

/// A worker's right to one attempt. It is void once the save's generation or revision moves on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ticket {
    pub run: RunId,
    pub workspace: WorkspaceId,
    pub goal: Goal,
    /// The provider's retry-after has not passed.
    pub spare_provider: bool,
    generation: u32,
    revision: u64,
}

/// Takes the task's save that is due in one of these lanes, if there is one.
pub fn claim(state: &mut TaskState, moment: &mut Moment, lanes: &[Lane]) -> Option<Ticket> {
    let is_due = |save: &Save| lanes.contains(&Lane::of(save)) && save.due().is_some_and(|due| due <= moment.now);
    let (run, workspace, save) = state
        .runs
        .iter_mut()
        .find_map(|run| Some((run.id, run.workspace?, run.save.as_mut().filter(|save| is_due(save))?)))?;
    let takeovers = match save.state {
        SaveState::Scheduled { .. } | SaveState::AwaitingEvidence { .. } => {
            save.attempts += 1;
            save.evidence_tried = save.evidence;
            moment.record(EventKind::SaveAttempted, run, note::attempt(save, &moment.settings));
            0
        }
        SaveState::Running { takeovers, .. } if takeovers + 1 < TAKEOVERS_THAT_FAIL => {
            moment.record(EventKind::SaveTakenOver, run, format!("attempt {}", save.attempts));
            takeovers + 1
        }
        SaveState::Running { .. } => {
            let text = format!("{TAKEOVERS_THAT_FAIL} workers in a row stopped during this attempt");
            record_failure(state, moment, run, Failure { kind: FailureKind::Transient, text }, None);
            return None;
        }
        SaveState::Exhausted { .. } | SaveState::Complete | SaveState::Owed | SaveState::Lost => return None,
    };
    save.advance(SaveState::Running { lease_until: moment.now + moment.settings.save_lease, takeovers });
    let spare_provider = moment.now < save.floor;
    Some(Ticket {
        run,
        workspace,
        goal: save.goal,
        spare_provider,
        generation: save.generation,
        revision: save.revision,
    })
}

/// Extends the lease, and says whether the ticket is still good.
pub fn renew(state: &mut TaskState, moment: &Moment, ticket: Ticket) -> bool {
    let Some(Save { state: SaveState::Running { lease_until, .. }, .. }) = held(state, ticket) else { return false };
    *lease_until = moment.now + moment.settings.save_lease;
    true
}

/// The attempt ended with a settled hold.
pub fn succeed(state: &mut TaskState, moment: &mut Moment, ticket: Ticket, news: &HoldNews) {
    // A capture that leaves files owed changes nothing that the news alone would show.
    if let Some(save) = held(state, ticket).filter(|save| save.settlement.is_some()) {
        save.advance(SaveState::Owed);
    }
    news::follow(state, moment, news);
}

pub fn fail(
    state: &mut TaskState,
    moment: &mut Moment,
    ticket: Ticket,
    failure: Failure,
    retry_after: Option<Duration>,
) {
    if held(state, ticket).is_some() {
        record_failure(state, moment, ticket.run, failure, retry_after);
    }
}

fn held(state: &mut TaskState, ticket: Ticket) -> Option<&mut Save> {
    state.save_mut(ticket.run).filter(|save| (save.generation, save.revision) == (ticket.generation, ticket.revision))
}

fn record_failure(
    state: &mut TaskState,
    moment: &mut Moment,
    run: RunId,
    failure: Failure,
    retry_after: Option<Duration>,
) {
    let Some(save) = state.save_mut(run) else { return };
    moment.record(EventKind::SaveFailed, run, &failure.text);
    save.floor = save.floor.max(moment.now + retry_after.unwrap_or_default());
    if let (FailureKind::Unanswered, SaveState::Running { lease_until, .. }) = (failure.kind, save.state) {
        save.leases_end = save.leases_end.max(lease_until);
    }
    if failure.kind == FailureKind::Refused && save.goal == Goal::Save {
        rearm::fall_back(save, moment, run, "the files were refused");
    } else {
        let next = after_failure(save, moment, failure.kind);
        save.advance(next);
    }
    save.failure = Some(failure);
    update_action(state, moment, run);
    rearm::tick(state, moment);
}

fn after_failure(save: &mut Save, moment: &mut Moment, kind: FailureKind) -> SaveState {
    let (settings, now) = (moment.settings.clone(), moment.now);
    let doubled = settings.save_delay.saturating_mul(2u32.saturating_pow(save.attempts.saturating_sub(1)));
    let jitter = 1.0 + JITTER * (2.0 * moment.random.f64() - 1.0);
    let overtaken = kind == FailureKind::Unproven && save.evidence > save.evidence_tried;
    let delay = match save.goal {
        _ if overtaken => Duration::ZERO,
        Goal::Save => doubled.min(2 * settings.save_window),
        // Nothing comes after these, so they are tried until they work.
        Goal::Fallback | Goal::Capture | Goal::Release => doubled.min(settings.save_window).max(SHORTEST_ENDLESS_DELAY),
    };
    let due = save.not_before_floor(now + delay.mul_f64(jitter));

    let window_ends = *save.first_failure_at.get_or_insert(now) + settings.save_window;
    if save.goal == Goal::Save && (save.attempts >= settings.save_attempts.get() || due > window_ends) {
        SaveState::Exhausted { due: if overtaken { rearm::soonest(save, now) } else { rearm::due(save, moment) } }
    } else if kind == FailureKind::Unproven {
        SaveState::AwaitingEvidence { due }
    } else {
        SaveState::Scheduled { due }
    }
}
