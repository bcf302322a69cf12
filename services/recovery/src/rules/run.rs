//! One execution of an agent on a task.

use belay_api::recovery as wire;
use belay_service::{RunId, Time, WorkspaceId, stored_enum};

use super::continuation::{ContinuationId, Instruction};
use super::save::{Save, SaveState};

stored_enum! {
    Ending: wire::Ending {
        Result, NoNextStep, Lost, Transient, Unclassified, TimeLimit, Configuration, WorkspaceValidation,
        UnknownOutcome, Stopped, RateLimit,
    }
}
stored_enum! {
    NextStep: wire::NextStep { Done, Blocked, InReview, Question, Monitor, Person, Idle }
}
stored_enum! {
    ResultState: wire::ResultState { Accepted, Committed, Superseded, HandedOver }
}
stored_enum! {
    Execution: wire::Execution { Completed, NotPerformed, Mixed }
}
stored_enum! {
    /// A [`RunState`] without its data.
    RunPhase: wire::RunState { Starting, Running, Ended, Undone }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Run {
    pub id: RunId,
    pub agent: String,
    pub attempt: u32,
    pub continuation: ContinuationId,
    /// A repair has one. Its failure is charged to the repairs, not to the automatic continuations.
    pub instruction: Option<Instruction>,
    pub workspace: Option<WorkspaceId>,
    pub epoch: Option<u64>,
    pub started_at: Time,
    pub limit_at: Option<Time>,
    pub state: RunState,
    /// From the moment that a run with a workspace is no longer live.
    pub save: Option<Save>,
    /// What the board has said that it did, oldest first.
    pub reconciliations: Vec<Reconciliation>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Reconciliation {
    pub execution: Execution,
    pub evidence: String,
    pub person: String,
    pub at: Time,
}

#[derive(Clone, Debug, PartialEq)]
pub enum RunState {
    Starting { deadline: Time },
    Running { lease_until: Time },
    Ended(Ended),
    Undone,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Ended {
    pub at: Time,
    pub ending: Ending,
    pub text: String,
    pub result: Option<(NextStep, ResultState)>,
    pub details: Details,
    /// Whether its platform has said that it ended.
    pub reported: bool,
    /// Whether an administrator has attested its stop, where no hold could record that.
    pub attested: bool,
}

/// What a next step names.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Details {
    /// The reviewer, the question or the person.
    pub subject: Option<String>,
    pub monitor_at: Option<Time>,
}

impl RunState {
    pub fn phase(&self) -> RunPhase {
        match self {
            Self::Starting { .. } => RunPhase::Starting,
            Self::Running { .. } => RunPhase::Running,
            Self::Ended(_) => RunPhase::Ended,
            Self::Undone => RunPhase::Undone,
        }
    }
}

impl Run {
    /// Until when a live run may go unheard.
    pub fn lease_until(&self) -> Option<Time> {
        match self.state {
            RunState::Starting { deadline: until } | RunState::Running { lease_until: until } => Some(until),
            RunState::Ended(_) | RunState::Undone => None,
        }
    }

    pub fn is_live(&self) -> bool {
        self.lease_until().is_some()
    }

    pub fn ended(&self) -> Option<&Ended> {
        match &self.state {
            RunState::Ended(ended) => Some(ended),
            RunState::Starting { .. } | RunState::Running { .. } | RunState::Undone => None,
        }
    }

    /// The workspace whose hold this run has, or may have: a start that was undone may still have taken it.
    pub fn holding(&self) -> Option<WorkspaceId> {
        self.workspace.filter(|_| self.save.as_ref().is_none_or(|save| save.settlement.is_none()))
    }

    pub fn is_unsettled(&self) -> bool {
        self.is_live() || self.save.as_ref().is_some_and(|save| save.state != SaveState::Complete)
    }

    pub fn has_accepted_result(&self) -> bool {
        matches!(self.ended(), Some(Ended { result: Some((_, ResultState::Accepted)), .. }))
    }

    /// Whether its result still waits for its files.
    pub(super) fn is_finishing(&self) -> bool {
        self.has_accepted_result() && self.holding().is_some()
    }

    /// Every way out of being live goes through here, so every one of them owes a save.
    pub(super) fn close(&mut self, state: RunState, now: Time) {
        // A run that was ended from outside may not know yet, until its lease is over.
        let unaware = matches!(state, RunState::Ended(Ended { ending: Ending::Stopped | Ending::TimeLimit, .. }));
        let leases_end = self.lease_until().filter(|_| unaware).unwrap_or(now);
        self.state = state;
        self.save = self.workspace.map(|_| Save { leases_end, ..Save::new(now) });
    }
}
