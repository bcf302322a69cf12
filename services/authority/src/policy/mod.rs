//! A decision is a pure function of the identity, the operation and the facts. Cedar makes it, within three bounds that
//! no policy file can move.

mod alike;
mod entities;
mod load;
#[cfg(test)]
mod tests;

use std::collections::HashMap;

use anyhow::{Context as _, bail};
use belay_api::authority::{Answer, Decision, Operation, Resource};
use belay_service::CompanyId;
use cedar_policy::{Authorizer, Context, Entities, Entity, PolicyId, PolicySet, Request};

use self::entities::Types;
use crate::identity::{Agent, Identity};

const OTHER_COMPANY: &str = "nobody reaches another company";
const RESPONSIBLE_PERSON: &str = "an agent never has more than its responsible person";

pub struct Policy {
    /// Only the rules that can apply to each operation, so that a longer policy is no slower.
    actions: HashMap<Operation, Action>,
    /// Each rule's line and name.
    rules: HashMap<PolicyId, (usize, String)>,
    types: Types,
    authorizer: Authorizer,
}

struct Action {
    entity: Entity,
    /// The grant that it comes under, or nothing.
    grant: String,
    /// Whether an agent needs its responsible person to have it too.
    is_bounded: bool,
    /// Whether its rules treat tasks alike.
    for_alike: bool,
    rules: PolicySet,
}

/// Whether an operation is allowed, and the rule that says so.
struct Verdict(bool, String);

impl Policy {
    /// The resource's company must be filled in.
    pub fn decide(&self, who: &Identity, operation: Operation, what: &Resource) -> anyhow::Result<Answer> {
        let action = self.action(operation)?;
        // Whether a denial hides the task depends on the rules for reading it.
        let for_alike = action.for_alike && self.action(Operation::ReadTask)?.for_alike;
        let answer = |decision: Decision, rule| Answer {
            decision: decision.into(),
            rule,
            grant: action.grant.clone(),
            for_alike,
        };
        if what.company_id != who.company().to_string() && !matches!(who, Identity::Service(_)) {
            match (what.company_id == CompanyId::INSTANCE.to_string(), operation) {
                (true, Operation::WhoAmI | Operation::ManageInstance) => {}
                (true, _) => return Ok(answer(Decision::Denied, String::new())),
                (false, _) => return Ok(answer(Decision::Hidden, OTHER_COMPANY.into())),
            }
        }
        if operation == Operation::ManageInstance && !matches!(who, Identity::Person(it) if it.is_instance_admin()) {
            return Ok(answer(Decision::Denied, String::new()));
        }
        let resource = self.types.resource(what)?;
        let Verdict(allowed, rule) = self.judge(who, action, &resource)?;
        let decision = match read_operation(what) {
            _ if allowed => Decision::Allowed,
            Some(read) if read == operation || !self.judge(who, self.action(read)?, &resource)?.0 => Decision::Hidden,
            Some(_) | None => Decision::Denied,
        };
        Ok(answer(decision, rule))
    }

    fn action(&self, operation: Operation) -> anyhow::Result<&Action> {
        self.actions.get(&operation).context("the policy lacks an operation")
    }

    fn judge(&self, who: &Identity, action: &Action, resource: &Entity) -> anyhow::Result<Verdict> {
        let own = self.evaluate(self.types.principal(who)?, action, resource)?;
        if let Identity::Agent(Agent { record: Some(record), .. }) = who
            && own.0
            && action.is_bounded
        {
            let responsible = record.responsible.as_ref().map(|person| self.types.person(person)).transpose()?;
            let theirs = responsible.map(|person| self.evaluate(person, action, resource)).transpose()?;
            if !theirs.is_some_and(|Verdict(allowed, _)| allowed) {
                return Ok(Verdict(false, RESPONSIBLE_PERSON.into()));
            }
        }
        Ok(own)
    }

    fn evaluate(&self, principal: Entity, action: &Action, resource: &Entity) -> anyhow::Result<Verdict> {
        let request = Request::new(principal.uid(), action.entity.uid(), resource.uid(), Context::empty(), None)?;
        let entities = Entities::from_entities([principal, action.entity.clone(), resource.clone()], None)?;
        let response = self.authorizer.is_authorized(&request, &action.rules, &entities);
        // Cedar skips a rule that fails to evaluate, and that rule might have forbidden this.
        if let Some(error) = response.diagnostics().errors().next() {
            bail!("the policy failed: {error}");
        }
        let first = response.diagnostics().reason().filter_map(|rule| self.rules.get(rule)).min();
        let rule = first.map(|(_, name)| name.clone()).unwrap_or_default();
        Ok(Verdict(response.decision() == cedar_policy::Decision::Allow, rule))
    }
}

/// The operation that would show the resource, if it is something that can be hidden.
fn read_operation(resource: &Resource) -> Option<Operation> {
    if !resource.workspace_id.is_empty() {
        Some(Operation::ReadWorkspace)
    } else if !resource.task_id.is_empty() || !resource.run_id.is_empty() {
        Some(Operation::ReadTask)
    } else {
        None
    }
}
