//! Whether an operation's rules treat tasks alike, so that one decision can stand for thousands.
//!
//! They do if they read a task's id and its agent only to see whether that is absent, or is the principal's own. The
//! guard groups its questions by exactly that. Under any other rule it asks about each task.

use std::collections::HashSet;

use cedar_policy::{Policy, PolicyId, PolicySet};
use serde_json::Value;

/// The facts of a resource that differ among tasks which are alike.
const FACTS: [&str; 2] = ["task", "assignee"];
/// The ways to read them that cannot tell such tasks apart.
const HARMLESS: [&str; 6] = [
    r#"resource.task == """#,
    r#"resource.task != """#,
    r#"resource.assignee == """#,
    r#"resource.assignee != """#,
    "principal.tasks.contains(resource.task)",
    "resource.assignee == principal.name",
];

/// The rules that could tell such tasks apart.
pub fn exceptions(rules: &PolicySet) -> anyhow::Result<HashSet<PolicyId>> {
    let harmless = HARMLESS.into_iter().map(syntax_tree).collect::<Result<Vec<_>, _>>()?;
    let is_exception = |rule: &&Policy| !rule.to_json().is_ok_and(|tree| is_blind(&tree, &harmless));
    Ok(rules.policies().filter(is_exception).map(|rule| rule.id().clone()).collect())
}

fn syntax_tree(test: &str) -> anyhow::Result<Value> {
    let rule: Policy = format!("permit (principal, action, resource) when {{ {test} }};").parse()?;
    Ok(rule.to_json()?["conditions"][0]["body"].take())
}

fn is_blind(tree: &Value, harmless: &[Value]) -> bool {
    match tree {
        _ if harmless.contains(tree) => true,
        Value::Object(parts) => {
            FACTS.iter().all(|fact| tree["attr"] != *fact) && parts.values().all(|part| is_blind(part, harmless))
        }
        Value::Array(parts) => parts.iter().all(|part| is_blind(part, harmless)),
        Value::Null | Value::Bool(_) | Value::Number(_) | Value::String(_) => true,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::load::BUILT_IN;

    #[test]
    fn only_a_rule_that_singles_out_a_task_or_an_agent_tells_tasks_apart() {
        assert!(exceptions(&BUILT_IN.parse().unwrap()).unwrap().is_empty());
        for test in [
            r#"resource.task == "secret""#,
            r#"resource["task"] like "hr-*""#,
            r#"resource.task != "" && resource.assignee == "auditor""#,
            "[resource.task].contains(principal.name)",
        ] {
            let rules = format!("{BUILT_IN}\nforbid (principal, action, resource) when {{ {test} }};");
            assert_eq!(exceptions(&rules.parse().unwrap()).unwrap().len(), 1, "{test}");
        }
    }
}
