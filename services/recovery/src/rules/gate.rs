//! A gate keeps runs from starting. Each has an end, or a person who answers for it.

use belay_api::recovery as wire;
use belay_service::{Time, stored_enum};

stored_enum! {
    Scope: wire::GateScope { Company, Project, Subtree, Agent, ProviderAccount }
}
stored_enum! {
    GateKind: wire::GateKind { Pause, Budget, Outage, RateLimit, Fence }
}

#[derive(Clone, Debug, PartialEq, sqlx::FromRow)]
pub struct Gate {
    pub scope: Scope,
    pub key: String,
    pub kind: GateKind,
    pub reason: String,
    pub until: Option<Time>,
    pub person: Option<String>,
}

impl Gate {
    /// What its waiters are found by.
    pub fn id(&self) -> String {
        format!("{} {} {}", i32::from(self.scope), i32::from(self.kind), self.key)
    }
}
