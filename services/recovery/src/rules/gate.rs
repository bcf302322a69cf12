//! A gate keeps runs from starting. Each has an end, a person who answers for it, or an outage that Belay is handling.

use belay_api::recovery as wire;
use belay_service::{Time, stored_enum};

stored_enum! {
    Scope: wire::GateScope { Company, Project, Subtree, Agent, ProviderAccount }
}
stored_enum! {
    GateKind: wire::GateKind { Pause, Budget, Outage, RateLimit, Fence }
}
stored_enum! {
    Phase: wire::OutagePhase { Closed, Probing, Resuming }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Gate {
    pub scope: Scope,
    pub key: String,
    pub kind: GateKind,
    pub reason: String,
    pub until: Option<Time>,
    pub person: Option<String>,
    /// If Belay closed it for a run of failures, and so opens it too.
    pub outage: Option<Progress>,
}

/// What any member may know of an outage.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Progress {
    pub began: Time,
    pub phase: Phase,
    pub next: Time,
    pub failed_probes: u32,
}

impl Gate {
    /// What its waiters are found by.
    pub fn id(&self) -> String {
        format!("{} {} {}", i32::from(self.scope), i32::from(self.kind), self.key)
    }
}
