//! Identities and resources as the entities of `belay.cedarschema`.

use std::collections::{HashMap, HashSet};

use belay_api::authority::{self as wire, Resource};
use cedar_policy::{Entity, EntityId, EntityTypeName, EntityUid, RestrictedExpression as Value};

use crate::identity::{Agent, Identity, Key, Named, Person, Standing};
use crate::principal::Trust;

const TYPES: [&str; 8] = ["Action", "Resource", "Person", "Agent", "Platform", "Connector", "Service", "Hold"];

/// Parsed once: parsing a type's name costs more than a decision.
pub struct Types(HashMap<&'static str, EntityTypeName>);

fn text(text: impl ToString) -> Value {
    Value::new_string(text.to_string())
}

fn set<'a>(texts: impl IntoIterator<Item = &'a String>) -> Value {
    Value::new_set(texts.into_iter().map(text))
}

impl Types {
    pub fn new() -> anyhow::Result<Self> {
        Ok(Self(TYPES.into_iter().map(|name| Ok((name, name.parse()?))).collect::<anyhow::Result<_>>()?))
    }

    pub fn uid(&self, kind: &str, id: &str) -> EntityUid {
        EntityUid::from_type_name_and_id(self.0[kind].clone(), EntityId::new(id))
    }

    fn entity<const N: usize>(&self, kind: &str, facts: [(&str, Value); N]) -> anyhow::Result<Entity> {
        let facts = facts.map(|(name, value)| (name.to_owned(), value));
        Ok(Entity::new(self.uid(kind, "this"), facts.into(), HashSet::new())?)
    }

    pub fn principal(&self, identity: &Identity) -> anyhow::Result<Entity> {
        let named = |kind, who: &Named| self.entity(kind, [("company", text(who.company)), ("name", text(&who.name))]);
        match identity {
            Identity::Person(person) => self.person(person),
            Identity::Agent(agent) => self.agent(agent),
            Identity::Platform(who) => named("Platform", who),
            Identity::Connector(who) => named("Connector", who),
            Identity::Service(who) => named("Service", who),
            Identity::Hold(hold) => self.entity(
                "Hold",
                [("company", text(hold.company)), ("workspace", text(hold.workspace)), ("run", text(hold.run))],
            ),
        }
    }

    pub fn person(&self, person: &Person) -> anyhow::Result<Entity> {
        let facts = [
            ("company", text(person.who.company)),
            ("name", text(if person.standing == Standing::Visitor { "" } else { &person.who.name })),
            ("role", text(wire::Role::try_from(i32::from(person.role))?.name())),
            ("instance_admin", Value::new_bool(person.is_instance_admin())),
            ("grants", set(&person.grants)),
        ];
        self.entity("Person", facts)
    }

    fn agent(&self, Agent { who, key, record }: &Agent) -> anyhow::Result<Entity> {
        let (kind, run) = match key {
            Key::Standing => ("standing", text("")),
            Key::Scoped(_) => ("scoped", text("")),
            Key::Run { .. } => ("run", text(who.id)),
        };
        let trust = match record.as_ref().map(|record| record.trust) {
            Some(Trust::Standard) => "standard",
            Some(Trust::Low) => "low",
            None => "unknown",
        };
        let facts = [
            ("company", text(who.company)),
            ("name", text(&who.name)),
            ("key", text(kind)),
            ("tasks", set(key.tasks())),
            ("run", run),
            ("trust", text(trust)),
            ("grants", set(record.iter().flat_map(|record| &record.grants))),
        ];
        self.entity("Agent", facts)
    }

    pub fn resource(&self, what: &Resource) -> anyhow::Result<Entity> {
        let kind = Some(what.principal_kind()).filter(|kind| *kind != wire::PrincipalKind::Unspecified);
        let facts = [
            ("company", text(&what.company_id)),
            ("task", text(&what.task_id)),
            ("run", text(&what.run_id)),
            ("workspace", text(&what.workspace_id)),
            ("assignee", text(&what.agent_id)),
            ("private", Value::new_bool(what.private)),
            // The empty name is a visiting instance admin's.
            ("readers", set(what.readers.iter().filter(|name| !name.is_empty()))),
            ("principal_name", text(&what.principal_name)),
            ("principal_kind", text(kind.map(|kind| kind.name()).unwrap_or_default())),
        ];
        self.entity("Resource", facts)
    }
}
