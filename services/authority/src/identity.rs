//! Who a token's bearer is.

use belay_api::authority::{Principal, PrincipalKind};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// A person's place on their company's board.
#[derive(Clone, Copy, Debug, PartialEq, Eq, sqlx::Type)]
#[sqlx(type_name = "text", rename_all = "snake_case")]
pub enum Role {
    Owner,
    Admin,
    Operator,
    Viewer,
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Self::Owner => "owner",
            Self::Admin => "admin",
            Self::Operator => "operator",
            Self::Viewer => "viewer",
        }
    }
}

/// An agent, for the length of one run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunIdentity {
    pub company: Uuid,
    pub task: String,
    pub run: Uuid,
    pub agent: String,
}

/// Whoever prepares one run's sandbox.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HoldIdentity {
    pub company: Uuid,
    pub workspace: Uuid,
    pub run: Uuid,
}

/// A principal, with the facts that the policy reads.
#[derive(Clone, Debug)]
pub enum Identity {
    Person { id: Uuid, company: Uuid, name: String, role: Role },
    Platform { id: Uuid, company: Uuid, name: String },
    Service { id: Uuid, name: String },
    Run(RunIdentity),
    Hold(HoldIdentity),
}

impl From<&Identity> for Principal {
    fn from(identity: &Identity) -> Self {
        let (kind, id, company, name) = match identity {
            Identity::Person { id, company, name, .. } => (PrincipalKind::Person, id, Some(company), name.as_str()),
            Identity::Platform { id, company, name } => (PrincipalKind::Platform, id, Some(company), name.as_str()),
            Identity::Service { id, name } => (PrincipalKind::Service, id, None, name.as_str()),
            Identity::Run(run) => (PrincipalKind::Run, &run.run, Some(&run.company), run.agent.as_str()),
            Identity::Hold(hold) => (PrincipalKind::Hold, &hold.run, Some(&hold.company), "a hold token"),
        };
        Self {
            kind: kind.into(),
            id: id.to_string(),
            company_id: company.map(Uuid::to_string).unwrap_or_default(),
            name: name.into(),
        }
    }
}
