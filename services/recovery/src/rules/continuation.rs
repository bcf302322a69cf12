//! A durable offer to start one run. Every run comes from one, a task's first included, so there is one way to wait.

use belay_api::recovery as wire;
use belay_service::{RunId, Time, WorkspaceId, belay_id, stored_enum};

use super::{EventKind, Moment, TaskState};

belay_id!(ContinuationId);

stored_enum! {
    Cause: wire::Cause { Requested, FailedRun, Repair, UnsavedResult, Retry, Reconstruction }
}
stored_enum! {
    WaitReason: wire::WaitReason { Delay, Save, Workspace, Overlap }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Continuation {
    pub id: ContinuationId,
    pub agent: String,
    pub cause: Cause,
    pub source: Option<RunId>,
    pub attempt: u32,
    /// Its place in its workspace's line. It keeps that when it is given back.
    pub queued_at: Time,
    pub not_before: Time,
    /// The provider's retry-after, which not even a Retry shortens.
    pub floor: Time,
    /// Attachments that the board gave it.
    pub given: Vec<uuid::Uuid>,
    /// A workspace that the workspace service found held, inside or around this task's.
    pub overlap: Option<WorkspaceId>,
    pub state: ContinuationState,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ContinuationState {
    Waiting(WaitReason),
    /// While it has the turn, nobody else is admitted to its workspace. The offer outlasts the turn.
    Offered {
        turn_until: Option<Time>,
    },
    Consumed,
    Withdrawn,
}

impl Continuation {
    /// One that admission has not looked at yet.
    pub(super) fn new(moment: &mut Moment, agent: &str, cause: Cause, attempt: u32, not_before: Time) -> Self {
        let id = moment.new_id();
        moment.record(EventKind::ContinuationCreated, None, format!("{cause:?} {id}"));
        Self {
            id,
            agent: agent.into(),
            cause,
            source: None,
            attempt,
            queued_at: not_before,
            not_before,
            floor: moment.now,
            given: Vec::new(),
            overlap: None,
            state: ContinuationState::Waiting(WaitReason::Delay),
        }
    }

    /// One that a person asked for, due now.
    pub(super) fn after_latest_run(state: &TaskState, moment: &mut Moment, agent: &str, cause: Cause) -> Self {
        let latest = state.latest_run();
        let attempt = latest.filter(|_| state.task.episode.is_some()).map_or(1, |run| run.attempt + 1);
        Self { source: latest.map(|run| run.id), ..Self::new(moment, agent, cause, attempt, moment.now) }
    }

    /// Ends its delay, as far as the provider allows.
    pub(super) fn hurry(&mut self, now: Time) {
        self.not_before = self.not_before.min(now.max(self.floor));
        self.queued_at = self.queued_at.min(self.not_before);
    }

    pub fn is_open(&self) -> bool {
        match self.state {
            ContinuationState::Waiting(_) | ContinuationState::Offered { .. } => true,
            ContinuationState::Consumed | ContinuationState::Withdrawn => false,
        }
    }

    pub fn is_offered(&self) -> bool {
        matches!(self.state, ContinuationState::Offered { .. })
    }

    pub fn turn_until(&self) -> Option<Time> {
        match self.state {
            ContinuationState::Offered { turn_until } => turn_until,
            ContinuationState::Waiting(_) | ContinuationState::Consumed | ContinuationState::Withdrawn => None,
        }
    }

    /// Whether others who want its workspace must reckon with it.
    pub fn is_in_line(&self) -> bool {
        self.state == ContinuationState::Waiting(WaitReason::Workspace) || self.turn_until().is_some()
    }

    /// Hands it to admission again.
    pub(super) fn wait_again(&mut self) {
        self.state = ContinuationState::Waiting(WaitReason::Delay);
    }

    /// Sends it to the back of another workspace's line.
    pub(super) fn change_line(&mut self, now: Time) {
        self.wait_again();
        self.queued_at = self.not_before.max(now);
        self.overlap = None;
    }
}

pub(super) fn withdraw(state: &mut TaskState, moment: &mut Moment, why: &str) {
    if let Some(continuation) = state.open_continuation_mut() {
        continuation.state = ContinuationState::Withdrawn;
        moment.record(EventKind::ContinuationWithdrawn, None, why);
    }
}
