//! The saving of one run's files.
//!
//! ```text
//! scheduled ─▶ running ─▶ complete, owed or lost
//!                 ├─▶ scheduled           a transient failure
//!                 ├─▶ awaiting evidence   a stop is unproven
//!                 └─▶ exhausted ─▶ re-arm ─▶ … ─▶ fallback
//! ```
//!
//! The fallback, a later capture and a release go through the same states under another [`Goal`]. Until the hold is
//! settled, every state has a due time, so no hold waits for a person.

pub mod attempt;
pub mod news;
pub mod rearm;

use belay_api::recovery as wire;
use belay_api::workspace::Changes;
use belay_service::{Goal, HoldOutcome, Proof, RunId, Time, stored_enum};
use uuid::Uuid;

use super::action::{self, ActionCause, Owner};
use super::{Moment, TaskState};

stored_enum! {
    /// A [`SaveState`] without its data.
    SavePhase: wire::SaveState { Scheduled, Running, AwaitingEvidence, Exhausted, Complete, Owed, Lost }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Save {
    pub state: SaveState,
    pub goal: Goal,
    pub opened_at: Time,
    pub generation: u32,
    /// Grows with every change of state. A worker's writes count only while it is the one that the worker saw.
    pub revision: u64,
    /// Attempts begun in this generation.
    pub attempts: u32,
    pub first_failure_at: Option<Time>,
    pub failure: Option<Failure>,
    /// No request refills these.
    pub rearms: u32,
    pub rearmed_at: Option<Time>,
    /// When the run and every worker that went unanswered have no lease left. No re-arm comes before.
    pub leases_end: Time,
    /// The provider's retry-after. Nothing that calls it comes before.
    pub floor: Time,
    pub proof: Option<Proof>,
    /// The hold's count of evidence, and what that was when the latest attempt began.
    pub evidence: u32,
    pub evidence_tried: u32,
    /// Once the hold is free.
    pub settlement: Option<Settlement>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SaveState {
    Scheduled {
        due: Time,
    },
    Running {
        lease_until: Time,
        takeovers: u32,
    },
    AwaitingEvidence {
        due: Time,
    },
    /// Due for a re-arm or, when those are spent, the fallback.
    Exhausted {
        due: Time,
    },
    Complete,
    /// The hold is free, but the sandbox still has files that are not captured for certain.
    Owed,
    /// An accepted result was destroyed with its sandbox, and the board has not acknowledged that.
    Lost,
}

/// Why an attempt failed.
#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    pub kind: FailureKind,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, sqlx::Type)]
#[sqlx(type_name = "text", rename_all = "snake_case")]
pub enum FailureKind {
    /// It may pass by itself.
    Transient,
    /// The worker got no answer, so the work may still be going on.
    Unanswered,
    /// Something that could write has not been proven stopped.
    Unproven,
    /// Another attempt would be refused too.
    Refused,
}

/// How the workspace service settled the hold.
#[derive(Clone, Debug, PartialEq)]
pub struct Settlement {
    pub outcome: HoldOutcome,
    pub snapshot: Option<String>,
    pub changes: Changes,
    pub attachments: Vec<Uuid>,
}

impl SaveState {
    pub fn phase(self) -> SavePhase {
        match self {
            Self::Scheduled { .. } => SavePhase::Scheduled,
            Self::Running { .. } => SavePhase::Running,
            Self::AwaitingEvidence { .. } => SavePhase::AwaitingEvidence,
            Self::Exhausted { .. } => SavePhase::Exhausted,
            Self::Complete => SavePhase::Complete,
            Self::Owed => SavePhase::Owed,
            Self::Lost => SavePhase::Lost,
        }
    }
}

impl Save {
    pub(super) fn new(now: Time) -> Self {
        Self {
            state: SaveState::Scheduled { due: now },
            goal: Goal::Save,
            opened_at: now,
            generation: 1,
            revision: 1,
            attempts: 0,
            first_failure_at: None,
            failure: None,
            rearms: 0,
            rearmed_at: None,
            leases_end: now,
            floor: now,
            proof: None,
            evidence: 0,
            evidence_tried: 0,
            settlement: None,
        }
    }

    /// When a worker should next look at it. For a running attempt, that is to take it over.
    pub fn due(&self) -> Option<Time> {
        match self.state {
            SaveState::Running { lease_until, .. } => Some(lease_until),
            _ => self.tries_again(),
        }
    }

    /// Whether, as far as recovery has heard, the stop of its sandbox or of a copier is unproven.
    pub(super) fn lacks_proof(&self) -> bool {
        self.proof.is_none() || self.failed_by(FailureKind::Unproven)
    }

    /// When Belay tries again, if that is true.
    pub fn tries_again(&self) -> Option<Time> {
        match self.state {
            SaveState::Scheduled { due } | SaveState::AwaitingEvidence { due } | SaveState::Exhausted { due } => {
                Some(due)
            }
            SaveState::Running { .. } | SaveState::Complete | SaveState::Owed | SaveState::Lost => None,
        }
    }

    pub fn failed_by(&self, kind: FailureKind) -> bool {
        self.failure.as_ref().is_some_and(|failure| failure.kind == kind)
    }

    pub(super) fn advance(&mut self, state: SaveState) {
        self.state = state;
        self.revision += 1;
    }

    /// A fallback can do without the provider, and a release never calls it.
    pub(super) fn not_before_floor(&self, time: Time) -> Time {
        match self.goal {
            Goal::Save | Goal::Capture => time.max(self.floor),
            Goal::Fallback | Goal::Release => time,
        }
    }

    /// Begins a generation, due as soon as the provider allows.
    pub(super) fn restart(&mut self, goal: Goal, now: Time) {
        (self.goal, self.attempts, self.first_failure_at) = (goal, 0, None);
        self.generation += 1;
        self.advance(SaveState::Scheduled { due: self.not_before_floor(now) });
    }

    /// The one transition behind Retry, `RecoverWorkspace` and `RetryExport`. Says whether it changed anything.
    pub(super) fn hurry(&mut self, now: Time) -> bool {
        let soonest = self.not_before_floor(now);
        match self.state {
            SaveState::Scheduled { due } | SaveState::AwaitingEvidence { due } if due > soonest => {
                self.advance(SaveState::Scheduled { due: soonest });
            }
            SaveState::Exhausted { .. } => self.restart(Goal::Save, now),
            SaveState::Owed => self.restart(Goal::Capture, now),
            SaveState::Scheduled { .. }
            | SaveState::AwaitingEvidence { .. }
            | SaveState::Running { .. }
            | SaveState::Complete
            | SaveState::Lost => return false,
        }
        true
    }

    /// The system owns a save for as long as it can mend it. An unproven copier outlasts even the fallback.
    fn owner(&self) -> Owner {
        match self.state {
            SaveState::Owed | SaveState::Lost => Owner::Board,
            SaveState::AwaitingEvidence { .. } if self.goal != Goal::Save => Owner::Board,
            _ => Owner::System,
        }
    }
}

impl TaskState {
    pub fn save(&self, run: RunId) -> Option<&Save> {
        self.run(run)?.save.as_ref()
    }

    pub(super) fn save_mut(&mut self, run: RunId) -> Option<&mut Save> {
        self.run_mut(run)?.save.as_mut()
    }
}

/// Keeps a failing save's action in step with it.
pub(super) fn update_action(state: &mut TaskState, moment: &mut Moment, id: RunId) {
    let Some(run) = state.run(id).cloned() else { return };
    if let Some(save @ Save { failure: Some(failure), .. }) =
        run.save.as_ref().filter(|save| save.state != SaveState::Complete)
    {
        action::record(state, moment, Some(id), ActionCause::Save, save.owner(), &failure.text);
    }
}
