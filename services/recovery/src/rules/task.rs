//! A task's facts, and the platform's changes to them. The platform's closing always wins.

use std::time::Duration;

use belay_api::recovery as wire;
use belay_api::{Reason, Refusal};
use belay_service::{RunId, WorkspaceId, stored_enum};

use super::action::{self, ActionOutcome};
use super::{EventKind, Moment, TaskState};

stored_enum! {
    Status: wire::TaskStatus { Backlog, Todo, InProgress, InReview, Blocked, Done, Cancelled }
}

impl Status {
    pub fn is_closed(self) -> bool {
        match self {
            Self::Done | Self::Cancelled => true,
            Self::Backlog | Self::Todo | Self::InProgress | Self::InReview | Self::Blocked => false,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Task {
    pub id: String,
    /// Zero until the first `PutTask` commits.
    pub version: u64,
    pub facts: Facts,
    pub stopped: bool,
    pub latest_run: Option<RunId>,
    pub episode: Option<Episode>,
}

/// What the platform mirrors.
#[derive(Clone, Debug, PartialEq)]
pub struct Facts {
    pub title: String,
    pub status: Status,
    pub agent: Option<String>,
    pub workspace: Option<WorkspaceId>,
    pub pool: String,
    pub retry: RetryPolicy,
    /// None takes the service's default, and zero lifts the limit.
    pub time_limit: Option<Duration>,
    pub parent: Option<String>,
    pub access: Access,
}

/// Who may read a private task, beside its agent.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Access {
    pub private: bool,
    pub responsible_person: Option<String>,
    pub grantees: Vec<String>,
}

impl Facts {
    fn readers(&self) -> impl Iterator<Item = &String> {
        self.agent.iter().chain(&self.access.responsible_person).chain(&self.access.grantees)
    }

    /// Whether somebody may have lost a right over this task or a descendant.
    pub fn narrows(&self, before: &Self) -> bool {
        (self.access.private, &self.parent) != (before.access.private, &before.parent)
            || (before.agent.is_some() && self.agent != before.agent)
            || before.readers().any(|reader| self.readers().all(|still| still != reader))
    }
}

/// What is absent takes the service's default.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct RetryPolicy {
    pub continuations: Option<u32>,
    pub delay: Option<Duration>,
}

/// The budget of one chain of failed runs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Episode {
    pub used: u32,
    /// Fixed when the episode begins, so that no later request can refill it.
    pub allowed: u32,
    pub repairs: u32,
}

/// A new value for one fact.
#[derive(Clone, Debug)]
pub enum Change {
    Title(String),
    Status(Status),
    Agent(Option<String>),
    Workspace(Option<WorkspaceId>),
    Pool(String),
    Retry(RetryPolicy),
    TimeLimit(Option<Duration>),
    Parent(Option<String>),
    Private(bool),
    ResponsiblePerson(Option<String>),
    Grantees(Vec<String>),
}

impl Task {
    /// Whether work begun by this agent still counts: the task is open, and still theirs.
    pub fn wants(&self, agent: &str) -> bool {
        !self.facts.status.is_closed() && self.facts.agent.as_deref() == Some(agent)
    }

    pub fn check_version(&self, seen: Option<u64>) -> Result<(), Refusal> {
        match seen {
            Some(seen) if seen != self.version => Err(Reason::VersionConflict.because(format!(
                "task {:?} is at version {}, not {seen}: read it with GetTask and decide again",
                self.id, self.version
            ))),
            Some(_) | None => Ok(()),
        }
    }

    pub(super) fn set_status(&mut self, moment: &mut Moment, status: Status) {
        if self.facts.status != status {
            self.facts.status = status;
            self.version += 1;
            moment.record(EventKind::StatusChanged, None, format!("{status:?}"));
        }
    }
}

pub fn put(state: &mut TaskState, moment: &mut Moment, changes: &[Change]) {
    let before = state.task.facts.clone();
    let facts = &mut state.task.facts;
    for change in changes.iter().cloned() {
        match change {
            Change::Title(title) => facts.title = title,
            Change::Status(status) => facts.status = status,
            Change::Agent(agent) => facts.agent = agent,
            Change::Workspace(workspace) => facts.workspace = workspace,
            Change::Pool(pool) => facts.pool = pool,
            Change::Retry(retry) => facts.retry = retry,
            Change::TimeLimit(limit) => facts.time_limit = limit,
            Change::Parent(parent) => facts.parent = parent,
            Change::Private(private) => facts.access.private = private,
            Change::ResponsiblePerson(person) => facts.access.responsible_person = person,
            Change::Grantees(grantees) => facts.access.grantees = grantees,
        }
    }
    if *facts == before && state.task.version > 0 {
        return;
    }
    state.task.version += 1;
    moment.record(EventKind::TaskPut, None, "");

    let facts = &state.task.facts;
    let (moved, pointless) =
        (facts.workspace != before.workspace, facts.status.is_closed() || facts.agent != before.agent);
    if let Some(continuation) = state.open_continuation_mut().filter(|_| moved) {
        continuation.change_line(moment.now);
    }
    // The episode stays: closing and opening a task buys no new budget.
    if pointless {
        action::settle_episode(state, moment, ActionOutcome::Retired);
    }
}
