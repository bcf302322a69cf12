//! Decides with Cedar. A decision is a pure function of the identity, the operation and the facts.

use std::collections::{HashMap, HashSet};

use anyhow::{Context as _, bail};
use belay_api::authority::{Decision, Operation, Resource};
use cedar_policy::{
    Authorizer, Context, Entities, Entity, EntityId, EntityTypeName, EntityUid, PolicySet, Request,
    RestrictedExpression, Schema, ValidationMode, Validator,
};

use crate::identity::Identity;

const RULES: &str = include_str!("../policy/belay.cedar");
const SCHEMA: &str = include_str!("../policy/belay.cedarschema");
const TYPES: [&str; 7] = ["Action", "Resource", "Person", "Platform", "Service", "Run", "Hold"];

pub struct Policy {
    rules: PolicySet,
    /// Parsed once: parsing a type's name costs more than a decision.
    types: HashMap<&'static str, EntityTypeName>,
}

impl Policy {
    pub fn built_in() -> anyhow::Result<Self> {
        let rules: PolicySet = RULES.parse().context("the policy does not parse")?;
        let (schema, _) = Schema::from_cedarschema_str(SCHEMA).context("the policy's schema does not parse")?;
        if let Some(error) = Validator::new(schema).validate(&rules, ValidationMode::Strict).validation_errors().next()
        {
            bail!("the policy does not validate: {error}");
        }
        let types = TYPES.into_iter().map(|name| Ok((name, name.parse()?))).collect::<anyhow::Result<_>>()?;
        Ok(Self { rules, types })
    }

    /// The decision, and the rule that allowed it.
    pub fn decide(&self, who: &Identity, operation: Operation, what: &Resource) -> anyhow::Result<(Decision, String)> {
        let principal = self.principal(who)?;
        let facts = [
            ("company", what.company_id.clone()),
            ("task", what.task_id.clone()),
            ("run", what.run_id.clone()),
            ("workspace", what.workspace_id.clone()),
        ];
        let resource = self.entity("Resource", facts)?;
        let (principal_id, resource_id) = (principal.uid(), resource.uid());
        let entities = Entities::from_entities([principal, resource], None)?;

        let allowing_rule = |operation: Operation| {
            let action = self.uid("Action", &action_name(operation));
            let request = Request::new(principal_id.clone(), action, resource_id.clone(), Context::empty(), None)?;
            let response = Authorizer::new().is_authorized(&request, &self.rules, &entities);
            // Cedar skips a rule that fails to evaluate, and that rule might have forbidden this.
            if let Some(error) = response.diagnostics().errors().next() {
                bail!("the policy failed: {error}");
            }
            let allowed = response.decision() == cedar_policy::Decision::Allow;
            let rule = response.diagnostics().reason().next().and_then(|rule| self.rules.annotation(rule, "id"));
            Ok(allowed.then(|| rule.unwrap_or_default().to_owned()))
        };
        if let Some(rule) = allowing_rule(operation)? {
            return Ok((Decision::Allowed, rule));
        }
        let visible = match read_operation(what) {
            Some(read) => allowing_rule(read)?.is_some(),
            None => true,
        };
        Ok((if visible { Decision::Denied } else { Decision::Hidden }, String::new()))
    }

    fn principal(&self, identity: &Identity) -> anyhow::Result<Entity> {
        match identity {
            Identity::Person { company, role, .. } => {
                self.entity("Person", [("company", company.to_string()), ("role", role.name().into())])
            }
            Identity::Platform { company, .. } => self.entity("Platform", [("company", company.to_string())]),
            Identity::Service { name, .. } => self.entity("Service", [("name", name.clone())]),
            Identity::Run(run) => self.entity(
                "Run",
                [("company", run.company.to_string()), ("task", run.task.clone()), ("run", run.run.to_string())],
            ),
            Identity::Hold(hold) => self.entity(
                "Hold",
                [
                    ("company", hold.company.to_string()),
                    ("workspace", hold.workspace.to_string()),
                    ("run", hold.run.to_string()),
                ],
            ),
        }
    }

    fn entity<const N: usize>(&self, kind: &str, facts: [(&str, String); N]) -> anyhow::Result<Entity> {
        let facts = facts.map(|(name, value)| (name.to_owned(), RestrictedExpression::new_string(value)));
        Ok(Entity::new(self.uid(kind, "this"), facts.into(), HashSet::new())?)
    }

    fn uid(&self, kind: &str, id: &str) -> EntityUid {
        EntityUid::from_type_name_and_id(self.types[kind].clone(), EntityId::new(id))
    }
}

fn action_name(operation: Operation) -> String {
    operation.as_str_name().trim_start_matches("OPERATION_").to_lowercase()
}

/// The operation that would show the resource, if it is something that can be hidden.
fn read_operation(resource: &Resource) -> Option<Operation> {
    if !resource.workspace_id.is_empty() {
        Some(Operation::ReadWorkspace)
    } else if !resource.task_id.is_empty() {
        Some(Operation::ReadTask)
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use uuid::Uuid;

    use super::*;
    use crate::identity::{Role, RunIdentity};

    const OURS: Uuid = Uuid::from_u128(1);
    const RUN: Uuid = Uuid::from_u128(2);

    fn operations() -> impl Iterator<Item = Operation> {
        (1..).map_while(|number| Operation::try_from(number).ok())
    }

    fn decide(who: &Identity, operation: Operation, task: &str, run: Uuid) -> Decision {
        let resource = Resource {
            company_id: OURS.to_string(),
            task_id: task.into(),
            run_id: run.to_string(),
            workspace_id: String::new(),
        };
        Policy::built_in().unwrap().decide(who, operation, &resource).unwrap().0
    }

    fn person(company: Uuid, role: Role) -> Identity {
        Identity::Person { id: Uuid::nil(), company, name: "someone".into(), role }
    }

    #[test]
    fn the_schema_names_exactly_the_operations_of_the_api() {
        let (schema, _) = Schema::from_cedarschema_str(SCHEMA).unwrap();
        let actions: HashSet<_> = schema.actions().map(|action| action.id().unescaped().to_owned()).collect();
        assert_eq!(actions, operations().map(action_name).collect());
    }

    #[test]
    fn another_company_is_not_told_that_a_task_exists() {
        let company = Uuid::from_u128(9);
        let platform = Identity::Platform { id: Uuid::nil(), company, name: "theirs".into() };
        for operation in operations().filter(|operation| *operation != Operation::WhoAmI) {
            assert_eq!(decide(&person(company, Role::Owner), operation, "t", RUN), Decision::Hidden, "{operation:?}");
            assert_eq!(decide(&platform, operation, "t", RUN), Decision::Hidden, "{operation:?}");
        }
    }

    #[test]
    fn a_viewer_reads_but_does_not_stop() {
        assert_eq!(decide(&person(OURS, Role::Viewer), Operation::ReadTask, "t", RUN), Decision::Allowed);
        assert_eq!(decide(&person(OURS, Role::Viewer), Operation::StopRun, "t", RUN), Decision::Denied);
        assert_eq!(decide(&person(OURS, Role::Operator), Operation::StopRun, "t", RUN), Decision::Allowed);
    }

    #[test]
    fn a_run_reports_only_on_itself() {
        let run = Identity::Run(RunIdentity { company: OURS, task: "t".into(), run: RUN, agent: "a".into() });
        assert_eq!(decide(&run, Operation::ReportRun, "t", RUN), Decision::Allowed);
        assert_eq!(decide(&run, Operation::ReportRun, "t", Uuid::max()), Decision::Denied);
        assert_eq!(decide(&run, Operation::ReportRun, "other", Uuid::max()), Decision::Hidden);
        assert_eq!(decide(&run, Operation::StartRun, "t", RUN), Decision::Denied);
    }
}
