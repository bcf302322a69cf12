//! A stored principal, and the rules for changing one.

use belay_api::authority as wire;
use belay_api::{Reason, Refusal};
use belay_service::{CompanyId, input, stored_enum};
use uuid::Uuid;

stored_enum! {
    /// A person's place on their company's board.
    Role: wire::Role { Owner, Admin, Operator, Viewer }
}
stored_enum! {
    Trust: wire::Trust { Standard, Low }
}
stored_enum! {
    /// The kinds of principal that have a row.
    Kind: wire::PrincipalKind { Person, Agent, Platform, Connector, Service }
}

impl From<Kind> for wire::PrincipalKind {
    fn from(kind: Kind) -> Self {
        Self::try_from(i32::from(kind)).unwrap_or_default()
    }
}

/// A row of `principals`, whose constraints tie the optional columns to the kind.
#[derive(Clone, Debug, PartialEq, sqlx::FromRow)]
pub struct Principal {
    #[sqlx(rename = "company_id")]
    pub company: CompanyId,
    pub id: Uuid,
    pub name: String,
    pub kind: Kind,
    pub role: Option<Role>,
    pub oidc_subject: Option<String>,
    pub trust: Option<Trust>,
    pub responsible_id: Option<Uuid>,
    pub grants: Vec<String>,
    pub removed: bool,
}

impl Principal {
    /// The principal that a put changes: the one with this name, brought back if it was removed, or a new one.
    pub fn to_put(found: Option<&Self>, company: CompanyId, name: &str, kind: Kind) -> Result<Self, Refusal> {
        match found {
            Some(found) if found.kind == kind => Ok(Self { removed: false, ..found.clone() }),
            Some(found) => {
                let kind = wire::PrincipalKind::from(found.kind).name();
                Err(Reason::NameTaken.because(format!("{name:?} is a name of the kind {kind}: choose another")))
            }
            None => Ok(Self {
                company,
                id: Uuid::now_v7(),
                name: name.into(),
                kind,
                role: None,
                oidc_subject: None,
                trust: None,
                responsible_id: None,
                grants: Vec::new(),
                removed: false,
            }),
        }
    }

    /// A grant does not wait through another role and come back unasked.
    pub fn set_role(&mut self, role: Role) {
        if self.role.replace(role) != Some(role) {
            self.grants.clear();
        }
    }

    pub fn set_grant(&mut self, grant: &str, granted: bool) -> Result<(), Refusal> {
        let (fits, holders) = match grant {
            "runtime:manage" | "tools:manage_connections" => {
                (self.role == Some(Role::Operator), "owners and admins have it, and only an operator can be granted it")
            }
            "task:manage_checkouts" => (self.kind == Kind::Agent, "only an agent can be granted it"),
            "runtime:confirm_owner_stop" => (false, "owners and admins have it, and it cannot be granted"),
            "task:read" | "task:mutate" => (false, "it follows from a role, and from a task's agent and grantees"),
            _ => {
                return Err(input::invalid(
                    "grant",
                    "be runtime:manage, tools:manage_connections or task:manage_checkouts",
                ));
            }
        };
        if !fits {
            return Err(Reason::NotGrantable.because(format!("{grant} cannot be set for {:?}: {holders}", self.name)));
        }
        self.grants.retain(|held| held != grant);
        self.grants.extend(granted.then(|| grant.to_owned()));
        self.grants.sort();
        Ok(())
    }

    pub fn remove(&mut self) -> Result<(), Refusal> {
        if self.kind == Kind::Service {
            return Err(input::invalid("name", "not be one of Belay's own services; RevokeToken ends their tokens"));
        }
        (self.removed, self.oidc_subject, self.grants) = (true, None, Vec::new());
        Ok(())
    }

    /// Whether they can make tokens for fewer people than they could.
    pub fn ranks_below(&self, before: &Self) -> bool {
        let rank = |principal: &Self| match principal.role.filter(|_| !principal.removed) {
            Some(Role::Owner) => 2,
            Some(Role::Admin) => 1,
            Some(Role::Operator | Role::Viewer) | None => 0,
        };
        rank(self) < rank(before)
    }

    pub fn is_owner(&self) -> bool {
        !self.removed && self.role == Some(Role::Owner)
    }

    /// Whether this is an owner or an instance admin, of whom one must remain.
    pub fn is_keeper(&self) -> bool {
        self.is_owner() || (!self.removed && self.company == CompanyId::INSTANCE && self.kind == Kind::Person)
    }
}
