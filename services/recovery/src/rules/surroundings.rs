//! What a decision about one task reads of the rest of its company.

use std::collections::BTreeMap;
use std::time::Duration;

use belay_service::{Time, WorkspaceId};

use super::channel::Connection;
use super::gate::Gate;
use super::line::{Line, Share, Slots};
use super::outage::Account;
use super::task::RetryPolicy;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Surroundings {
    /// When this was read.
    pub now: Time,
    pub company: Company,
    /// What other tasks are doing at each workspace that this one has to do with.
    pub lines: BTreeMap<WorkspaceId, Line>,
    /// The same under each concurrency limit that it has to do with.
    pub slots: BTreeMap<Share, Slots>,
    /// One of its blockers that is open, if any is.
    pub blocker: Option<String>,
    /// The closed gates that cover it, the one that lasts longest first, and an outage of Belay's last.
    pub gates: Vec<Gate>,
    /// Its provider account, unless that is healthy.
    pub account: Option<Account>,
    /// The connection of its conversation.
    pub connection: Option<Connection>,
}

/// What a company chooses for all its tasks.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Company {
    /// Its limit on a failing save.
    pub give_up_after: Option<Duration>,
    pub retry: RetryPolicy,
    pub direct_chats: bool,
}
