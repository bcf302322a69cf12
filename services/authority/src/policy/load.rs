//! Reads a policy and checks it against the schema. Any fault stops the start, and is named by its line.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use anyhow::{Context, anyhow, bail, ensure};
use belay_api::authority::Operation;
use cedar_policy::{
    ActionConstraint, Authorizer, Entity, EntityUid, PolicyId, PolicySet, Schema, ValidationMode, Validator,
};
use miette::Diagnostic;

use super::entities::Types;
use super::{Action, Policy, alike};

pub(super) const BUILT_IN: &str = include_str!("../../policy/belay.cedar");
pub(super) const SCHEMA: &str = include_str!("../../policy/belay.cedarschema");

impl Policy {
    /// The policy in a file, or else the built-in one.
    pub fn load(file: Option<&Path>) -> anyhow::Result<Self> {
        let Some(file) = file else { return Self::parse(BUILT_IN).context("the built-in policy") };
        let text =
            std::fs::read_to_string(file).with_context(|| format!("cannot read the policy {}", file.display()))?;
        Self::parse(text.trim_start_matches('\u{feff}')).with_context(|| format!("mend the policy {}", file.display()))
    }

    pub(super) fn parse(text: &str) -> anyhow::Result<Self> {
        let rules: PolicySet = text.parse().map_err(|error| at_its_line(text, &error))?;
        ensure!(rules.policies().next().is_some(), "it has no rules, so nobody could do anything");
        if let Some(template) = rules.templates().next() {
            bail!("line {}: a rule cannot have a slot", line_of(text, &template.to_string()));
        }
        let (schema, _) = Schema::from_cedarschema_str(SCHEMA)?;
        let checked = Validator::new(schema.clone()).validate(&rules, ValidationMode::Strict);
        if let Some(error) = checked.validation_errors().min_by_key(|error| offset(*error)) {
            return Err(at_its_line(text, error));
        }

        let (types, hierarchy, particular) = (Types::new()?, schema.action_entities()?, alike::exceptions(&rules)?);
        let action = |operation: Operation| {
            let uid = types.uid("Action", &operation.name());
            let groups = hierarchy.ancestors(&uid).with_context(|| format!("the schema lacks {uid}"))?;
            let groups: HashSet<_> = groups.cloned().collect();
            let grant = groups.iter().map(|group| group.id().unescaped()).find(|group| group.contains(':'));
            let grant = grant.unwrap_or_default().to_owned();
            let own = rules.policies().filter(|rule| covers(rule.action_constraint(), &uid, &groups));
            let rules = PolicySet::from_policies(own.cloned())?;
            let is_bounded = !matches!(operation, Operation::WhoAmI | Operation::ReportRun | Operation::ReportEffect);
            let for_alike = !rules.policies().any(|rule| particular.contains(rule.id()));
            let entity = Entity::new_no_attrs(uid, groups);
            anyhow::Ok((operation, Action { entity, grant, is_bounded, for_alike, rules }))
        };
        let actions = Operation::all().map(action).collect::<Result<_, _>>()?;
        Ok(Self { actions, rules: names(text, &rules), types, authorizer: Authorizer::new() })
    }
}

fn covers(constraint: ActionConstraint, action: &EntityUid, groups: &HashSet<EntityUid>) -> bool {
    match constraint {
        ActionConstraint::Any => true,
        ActionConstraint::Eq(named) => named == *action,
        ActionConstraint::In(named) => named.iter().any(|named| named == action || groups.contains(named)),
    }
}

fn names(text: &str, rules: &PolicySet) -> HashMap<PolicyId, (usize, String)> {
    let names = rules.policies().map(|rule| {
        let line = line_of(text, &rule.to_string());
        let name = rule.annotation("id").map_or_else(|| format!("the rule at line {line}"), str::to_owned);
        (rule.id().clone(), (line, name))
    });
    names.collect()
}

fn line_of(text: &str, rule: &str) -> usize {
    line_at(text, text.find(rule).unwrap_or_default())
}

fn line_at(text: &str, offset: usize) -> usize {
    text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1
}

fn offset(error: &dyn Diagnostic) -> Option<usize> {
    Some(error.labels()?.next()?.offset())
}

fn at_its_line(text: &str, error: &dyn Diagnostic) -> anyhow::Error {
    let help = error.help().map(|help| format!(" ({help})")).unwrap_or_default();
    match offset(error) {
        Some(offset) => anyhow!("line {}: {error}{help}", line_at(text, offset)),
        None => anyhow!("{error}{help}"),
    }
}
