//! Who a token's bearer is now, with the facts that the policy reads.

use belay_api::authority::{self as wire, PrincipalKind};
use belay_service::CompanyId;
use uuid::Uuid;

use crate::principal::{Kind, Principal, Role, Trust};
use crate::token::{HoldClaim, RunClaim};

#[derive(Clone, Debug)]
pub enum Identity {
    Person(Person),
    Agent(Agent),
    Platform(Named),
    Connector(Named),
    Service(Named),
    Hold(HoldClaim),
}

#[derive(Clone, Debug)]
pub struct Named {
    pub company: CompanyId,
    pub id: Uuid,
    pub name: String,
}

#[derive(Clone, Debug)]
pub struct Person {
    pub who: Named,
    pub role: Role,
    pub grants: Vec<String>,
    pub standing: Standing,
    pub oidc_subject: Option<String>,
}

/// By what right a person acts in a company.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// Of the company, or of the instance and so its admin.
    Member,
    MemberAndInstanceAdmin,
    /// An instance admin, whose name means nothing in this company.
    Visitor,
}

#[derive(Clone, Debug)]
pub struct Agent {
    /// Under a run token, the id is the run's.
    pub who: Named,
    pub key: Key,
    /// None for a run of an agent that authority has not been told of.
    pub record: Option<Record>,
}

#[derive(Clone, Debug)]
pub enum Key {
    Standing,
    Scoped(Vec<String>),
    Run { task: String },
}

#[derive(Clone, Debug)]
pub struct Record {
    pub trust: Trust,
    pub grants: Vec<String>,
    /// None once they are removed.
    pub responsible: Option<Person>,
}

/// A row of `current_principals`.
#[derive(sqlx::FromRow)]
pub struct Current {
    #[sqlx(flatten)]
    pub principal: Principal,
    responsible_name: Option<String>,
    responsible_role: Option<Role>,
    responsible_grants: Option<Vec<String>>,
}

impl From<Current> for Identity {
    fn from(current: Current) -> Self {
        let Principal { company, id, name, kind, role, oidc_subject, trust, responsible_id, grants, .. } =
            current.principal;
        let who = Named { company, id, name };
        let member =
            |who, role, grants, oidc_subject| Person { who, role, grants, standing: Standing::Member, oidc_subject };
        match kind {
            Kind::Person => Self::Person(member(who, role.unwrap_or(Role::Viewer), grants, oidc_subject)),
            Kind::Agent => {
                let responsible = responsible_id.zip(current.responsible_name).zip(current.responsible_role);
                let responsible = responsible.map(|((id, name), role)| {
                    member(Named { company, id, name }, role, current.responsible_grants.unwrap_or_default(), None)
                });
                let record = Record { trust: trust.unwrap_or(Trust::Low), grants, responsible };
                Self::Agent(Agent { who, key: Key::Standing, record: Some(record) })
            }
            Kind::Platform => Self::Platform(who),
            Kind::Connector => Self::Connector(who),
            Kind::Service => Self::Service(who),
        }
    }
}

impl Person {
    pub fn is_instance_admin(&self) -> bool {
        self.standing != Standing::Member || self.who.company == CompanyId::INSTANCE
    }
}

impl Key {
    pub fn tasks(&self) -> &[String] {
        match self {
            Self::Standing => &[],
            Self::Scoped(tasks) => tasks,
            Self::Run { task } => std::slice::from_ref(task),
        }
    }
}

impl Identity {
    pub fn of_run(run: RunClaim, agent: Option<Self>) -> Self {
        let record = if let Some(Self::Agent(agent)) = agent { agent.record } else { None };
        let who = Named { company: run.company.into(), id: run.run, name: run.agent };
        Self::Agent(Agent { who, key: Key::Run { task: run.task }, record })
    }

    /// The names by which it may read what is private: its own, and its responsible person's.
    pub fn names(&self) -> impl Iterator<Item = &String> {
        let (own, responsible) = match self {
            Self::Agent(Agent { who, record, .. }) => {
                (Some(who), record.as_ref().and_then(|it| it.responsible.as_ref()))
            }
            Self::Person(Person { who, .. }) | Self::Platform(who) | Self::Connector(who) => (Some(who), None),
            Self::Service(_) | Self::Hold(_) => (None, None),
        };
        own.into_iter().chain(responsible.map(|person| &person.who)).map(|who| &who.name)
    }

    pub fn company(&self) -> CompanyId {
        match self {
            Self::Person(Person { who, .. })
            | Self::Agent(Agent { who, .. })
            | Self::Platform(who)
            | Self::Connector(who)
            | Self::Service(who) => who.company,
            Self::Hold(hold) => hold.company.into(),
        }
    }
}

impl From<&Identity> for wire::Principal {
    fn from(identity: &Identity) -> Self {
        let named = |kind: PrincipalKind, who: &Named| Self {
            kind: kind.into(),
            id: who.id.to_string(),
            company_id: if who.company == CompanyId::INSTANCE { String::new() } else { who.company.to_string() },
            name: who.name.clone(),
            ..Self::default()
        };
        match identity {
            Identity::Person(person) => Self {
                role: person.role.into(),
                instance_admin: person.is_instance_admin(),
                visiting: person.standing == Standing::Visitor,
                grants: person.grants.clone(),
                oidc_subject: person.oidc_subject.clone().unwrap_or_default(),
                ..named(PrincipalKind::Person, &person.who)
            },
            Identity::Agent(Agent { who, key, record }) => {
                let responsible = record.as_ref().and_then(|record| record.responsible.as_ref());
                Self {
                    trust: record.as_ref().map(|record| record.trust.into()).unwrap_or_default(),
                    responsible_person: responsible.map(|person| person.who.name.clone()).unwrap_or_default(),
                    grants: record.iter().flat_map(|record| record.grants.clone()).collect(),
                    task_ids: key.tasks().to_vec(),
                    ..named(if matches!(key, Key::Run { .. }) { PrincipalKind::Run } else { PrincipalKind::Agent }, who)
                }
            }
            Identity::Platform(who) => named(PrincipalKind::Platform, who),
            Identity::Connector(who) => named(PrincipalKind::Connector, who),
            Identity::Service(who) => named(PrincipalKind::Service, who),
            Identity::Hold(hold) => named(
                PrincipalKind::Hold,
                &Named { company: hold.company.into(), id: hold.run, name: "a hold token".into() },
            ),
        }
    }
}
