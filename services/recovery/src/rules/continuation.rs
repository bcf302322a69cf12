//! A durable offer to start one run. Every run comes from one, a task's first included, so there is one way to wait.

use belay_api::recovery as wire;
use belay_service::{RunId, Time, WorkspaceId, belay_id, stored_enum};

use super::input::{Author, MessageId};
use super::{EventKind, Moment, TaskState, note};

belay_id!(ContinuationId);

stored_enum! {
    Cause: wire::Cause {
        Requested, FailedRun, Repair, UnsavedResult, Retry, Reconstruction, RateLimit, Message, AgentMessage, Monitor,
        Unblocked, Resolution, Reconciliation, Outage,
    }
}
stored_enum! {
    WaitReason: wire::WaitReason {
        Delay, Save, Workspace, Overlap, Blocker, Question, Approval, Review, Gate, AgentLimit, CompanyLimit, Effect,
    }
}
stored_enum! {
    Instruction: wire::Instruction { NameNextStep, NameReviewer }
}

impl Cause {
    /// Whether it goes on with an earlier run's work, and so with the outside request that that run served.
    fn goes_on(self) -> bool {
        match self {
            Self::FailedRun | Self::Repair | Self::UnsavedResult | Self::RateLimit | Self::Outage => true,
            Self::Retry | Self::Reconstruction | Self::Resolution | Self::Reconciliation => true,
            Self::Requested | Self::Message | Self::AgentMessage | Self::Monitor | Self::Unblocked => false,
        }
    }
}

impl WaitReason {
    pub(super) fn is_line(self) -> bool {
        matches!(self, Self::Workspace | Self::Overlap | Self::AgentLimit | Self::CompanyLimit)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Wait {
    pub reason: WaitReason,
    /// What whoever wakes it finds it by: the blocker, the gate or the limit.
    pub key: Option<String>,
}

impl Wait {
    pub(super) fn on(reason: WaitReason, key: &str) -> Self {
        Self { reason, key: Some(key.into()) }
    }
}

impl From<WaitReason> for Wait {
    fn from(reason: WaitReason) -> Self {
        Self { reason, key: None }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Continuation {
    pub id: ContinuationId,
    pub agent: String,
    pub cause: Cause,
    pub source: Option<RunId>,
    pub attempt: u32,
    /// Its place in any line. It keeps that when it is given back.
    pub queued_at: Time,
    pub not_before: Time,
    /// The provider's retry-after, which not even a Retry shortens.
    pub floor: Time,
    /// Attachments that the board gave it.
    pub given: Vec<uuid::Uuid>,
    /// A workspace that the workspace service found held, inside or around this task's.
    pub overlap: Option<WorkspaceId>,
    /// Only a repair has one.
    pub instruction: Option<Instruction>,
    /// Who asked for it, and must still have the right when it starts.
    pub asker: Option<Author>,
    /// The outside request that it serves, whose sender must still be allowed.
    pub request: Option<MessageId>,
    pub state: ContinuationState,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ContinuationState {
    Waiting(Wait),
    /// While it has the turn, its workspace and its slots are kept for it. The offer outlasts the turn.
    Offered {
        since: Time,
        turn_until: Option<Time>,
    },
    Consumed,
    Withdrawn {
        why: String,
    },
}

impl Continuation {
    /// One for the task's agent, due now, that admission has not looked at yet.
    pub(super) fn new(state: &TaskState, moment: &mut Moment, cause: Cause) -> Self {
        let (id, task) = (moment.new_id(), &state.task);
        moment.record(EventKind::ContinuationCreated, None, note::continuation(cause));
        let due = task.reset_at.map_or(moment.now, |reset| reset.max(moment.now));
        let in_episode = state.latest_run().filter(|_| task.episode.is_some());
        Self {
            id,
            agent: task.facts.agent.clone().unwrap_or_default(),
            cause,
            source: if cause == Cause::Requested { in_episode.map(|run| run.id) } else { task.latest_run },
            attempt: in_episode.map_or(1, |run| run.attempt + 1),
            queued_at: due,
            not_before: due,
            floor: due,
            given: Vec::new(),
            overlap: None,
            instruction: None,
            asker: None,
            request: task.request.filter(|_| cause.goes_on()),
            state: ContinuationState::Waiting(WaitReason::Delay.into()),
        }
    }

    /// Ends its delay, as far as the provider allows.
    pub(super) fn hurry(&mut self, now: Time) {
        self.not_before = self.not_before.min(now.max(self.floor));
        self.queued_at = self.queued_at.min(self.not_before);
    }

    pub fn is_open(&self) -> bool {
        match self.state {
            ContinuationState::Waiting(_) | ContinuationState::Offered { .. } => true,
            ContinuationState::Consumed | ContinuationState::Withdrawn { .. } => false,
        }
    }

    pub fn is_offered(&self) -> bool {
        matches!(self.state, ContinuationState::Offered { .. })
    }

    pub fn wait(&self) -> Option<&Wait> {
        if let ContinuationState::Waiting(wait) = &self.state { Some(wait) } else { None }
    }

    pub fn wait_reason(&self) -> Option<WaitReason> {
        self.wait().map(|wait| wait.reason)
    }

    pub fn offered_since(&self) -> Option<Time> {
        if let ContinuationState::Offered { since, .. } = self.state { Some(since) } else { None }
    }

    pub fn turn_until(&self) -> Option<Time> {
        match self.state {
            ContinuationState::Offered { turn_until, .. } => turn_until,
            ContinuationState::Waiting(_) | ContinuationState::Consumed | ContinuationState::Withdrawn { .. } => None,
        }
    }

    /// Whether others who want its workspace must reckon with it.
    pub fn is_in_line(&self) -> bool {
        self.wait_reason() == Some(WaitReason::Workspace) || self.turn_until().is_some()
    }

    /// Hands it to admission again.
    pub(super) fn wait_again(&mut self) {
        self.state = ContinuationState::Waiting(WaitReason::Delay.into());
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
        continuation.state = ContinuationState::Withdrawn { why: why.into() };
        moment.record(EventKind::ContinuationWithdrawn, None, why);
    }
}

/// Opens a continuation, and returns it to be filled in. The task must have none.
pub(super) fn open<'a>(state: &'a mut TaskState, moment: &mut Moment, cause: Cause) -> &'a mut Continuation {
    let continuation = Continuation::new(state, moment, cause);
    state.continuations.push_mut(continuation)
}
