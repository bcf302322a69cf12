//! Checks `doc/settings.md` against the settings themselves.
//!
//! Every table refuses a key that it does not know, and says which it does. So the keys are found by asking.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::settings::{NOT_SETTINGS, Settings};

const REFERENCE: &str = include_str!("../../../../doc/settings.md");
/// Stands for any name that the operator chooses.
const NAME: &str = "NAME";

/// What is said of settings that have only this path.
fn complaint(path: &[&str]) -> String {
    let settings =
        path.iter().rfold(json!({}), |inner, key| Value::Object([(key.to_string(), inner)].into_iter().collect()));
    serde_json::from_value::<Settings>(settings).err().map(|error| error.to_string()).unwrap_or_default()
}

fn quoted(text: &str) -> impl Iterator<Item = &str> {
    text.split('`').skip(1).step_by(2)
}

/// The keys of the table at a path, which are none if it is a single setting.
fn children(path: &[&str]) -> Vec<String> {
    let below = |more: &[&str]| complaint(&[path, more].concat());
    let refusal = below(&[NAME]);
    if refusal.starts_with("unknown") {
        // A choice among words is one setting.
        quoted(&refusal).skip(1).filter(|key| !below(&[key]).ends_with("expected unit")).map(String::from).collect()
    } else if below(&[NAME, NAME]).starts_with("unknown") {
        vec![NAME.into()]
    } else {
        Vec::new()
    }
}

fn keys_in_code(path: &[&str]) -> BTreeSet<String> {
    // A peer's own `tls` has the keys of the service's.
    let children = if let [_, .., "tls"] = path { Vec::new() } else { children(path) };
    if children.is_empty() {
        return [path.join(".")].into();
    }
    children.iter().flat_map(|key| keys_in_code(&[path, &[key]].concat())).collect()
}

/// The names in the first column of each table, after their section's `[table]`. One that starts with a dot is a
/// sibling of the one before it.
fn names_in_reference() -> Vec<String> {
    let (mut names, mut table) = (Vec::<String>::new(), String::new());
    for line in REFERENCE.lines() {
        if let Some(heading) = line.strip_prefix("## ") {
            table = quoted(heading).map(|name| format!("{}.", name.trim_matches(['[', ']']))).collect();
        }
        for name in line.strip_prefix('|').and_then(|row| row.split('|').next()).into_iter().flat_map(quoted) {
            let parent = names.last().and_then(|last| last.rsplit_once('.')).filter(|_| name.starts_with('.'));
            names.push(format!("{}{name}", parent.map_or(table.as_str(), |(parent, _)| parent)));
        }
    }
    names
}

#[test]
fn the_reference_has_every_setting_and_variable_and_no_other() {
    let variables = NOT_SETTINGS.iter().map(ToString::to_string);
    let in_code: BTreeSet<_> = keys_in_code(&[]).into_iter().chain(variables).collect();
    let in_reference = BTreeSet::from_iter(names_in_reference());
    let (missing, stale) = (&in_code - &in_reference, &in_reference - &in_code);
    assert!(missing.is_empty() && stale.is_empty(), "doc/settings.md lacks {missing:?}, and should not have {stale:?}");
}
