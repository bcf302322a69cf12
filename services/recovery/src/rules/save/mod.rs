//! The saving of one run's files.
//!
//! ```text
//! scheduled ─▶ running ─▶ complete
//!                 ├─▶ scheduled           a transient failure
//!                 ├─▶ awaiting evidence   the stop is unproven
//!                 └─▶ exhausted
//! ```

pub mod attempt;
pub mod news;

use belay_api::recovery as wire;
use belay_api::workspace::Changes;
use belay_service::{HoldOutcome, Proof, Time, stored_enum};
use uuid::Uuid;

stored_enum! {
    /// A [`SaveState`] without its data.
    SavePhase: wire::SaveState { Scheduled, Running, AwaitingEvidence, Exhausted, Complete }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Save {
    pub state: SaveState,
    pub generation: u32,
    /// Grows with every change of state. A worker's writes count only while it is the one that the worker saw.
    pub revision: u64,
    /// Attempts begun in this generation.
    pub attempts: u32,
    pub first_failure_at: Option<Time>,
    pub failure: Option<Failure>,
    pub proof: Option<Proof>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum SaveState {
    Scheduled { due: Time },
    Running { lease_until: Time, takeovers: u32 },
    AwaitingEvidence { due: Time },
    Exhausted,
    Complete(Settlement),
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
    pub fn phase(&self) -> SavePhase {
        match self {
            Self::Scheduled { .. } => SavePhase::Scheduled,
            Self::Running { .. } => SavePhase::Running,
            Self::AwaitingEvidence { .. } => SavePhase::AwaitingEvidence,
            Self::Exhausted => SavePhase::Exhausted,
            Self::Complete(_) => SavePhase::Complete,
        }
    }
}

impl Save {
    pub(super) fn new(now: Time) -> Self {
        Self {
            state: SaveState::Scheduled { due: now },
            generation: 1,
            revision: 1,
            attempts: 0,
            first_failure_at: None,
            failure: None,
            proof: None,
        }
    }

    /// When a worker should next take it: for an attempt, or to take over one whose lease has lapsed.
    pub fn due(&self) -> Option<Time> {
        match self.state {
            SaveState::Running { lease_until, .. } => Some(lease_until),
            _ => self.tries_again(),
        }
    }

    /// When Belay tries again, if that is true.
    pub fn tries_again(&self) -> Option<Time> {
        match self.state {
            SaveState::Scheduled { due } | SaveState::AwaitingEvidence { due } => Some(due),
            SaveState::Running { .. } | SaveState::Exhausted | SaveState::Complete(_) => None,
        }
    }

    pub fn settlement(&self) -> Option<&Settlement> {
        match &self.state {
            SaveState::Complete(settlement) => Some(settlement),
            _ => None,
        }
    }

    fn advance(&mut self, state: SaveState) {
        self.state = state;
        self.revision += 1;
    }
}
