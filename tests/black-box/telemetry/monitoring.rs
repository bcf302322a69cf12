//! `deploy/monitoring/` against promtool, the runbook, and what the services export.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::support::process::Process;
use crate::support::saves::Scene;
use crate::support::tools::tool;

fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

fn read(path: &str) -> String {
    fs::read_to_string(repository(path)).unwrap()
}

async fn promtool(arguments: &[&str]) {
    Process::spawn(tool("promtool", &repository("deploy/monitoring")).args(arguments)).output().await.exited(0);
}

/// What follows `key` on each line that starts with it.
fn values<'a>(yaml: &'a str, key: &str) -> Vec<&'a str> {
    yaml.lines().filter_map(|line| line.trim_start_matches([' ', '-']).strip_prefix(key)).collect()
}

fn dashboard_queries() -> Vec<String> {
    let dashboard: Value = serde_json::from_str(&read("deploy/monitoring/dashboard.json")).unwrap();
    let targets = dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    targets.map(|target| target["expr"].as_str().unwrap().into()).collect()
}

/// Each metric that a text names, with each label that it selects that metric by.
fn named(text: &str) -> BTreeSet<(&str, Option<&str>)> {
    fn word(text: &str) -> (&str, &str) {
        text.split_at(text.find(|it: char| !it.is_ascii_alphanumeric() && it != '_').unwrap_or(text.len()))
    }
    let uses = text.match_indices("belay_").map(|(at, _)| word(&text[at..]));
    let uses = uses.flat_map(|(metric, rest)| {
        let matchers = rest.strip_prefix('{').and_then(|rest| rest.split('}').next());
        let labels = matchers.into_iter().flat_map(|all| all.split(',')).map(|matcher| word(matcher.trim()).0);
        labels.map(Some).chain([None]).map(move |label| (metric, label))
    });
    uses.collect()
}

#[tokio::test]
async fn promtool_passes_the_alerts_and_parses_the_dashboard() {
    promtool(&["check", "rules", "alerts.yaml"]).await;
    promtool(&["test", "rules", "alerts.test.yaml"]).await;
    let (alerts, tests) = (read("deploy/monitoring/alerts.yaml"), read("deploy/monitoring/alerts.test.yaml"));
    assert_eq!(BTreeSet::from_iter(values(&alerts, "alert: ")), BTreeSet::from_iter(values(&tests, "alertname: ")));

    let queries = dashboard_queries().into_iter().map(|query| query.replace("$__rate_interval", "5m"));
    let rules: Vec<_> =
        queries.enumerate().map(|(n, query)| json!({ "record": format!("q{n}"), "expr": query })).collect();
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, json!({ "groups": [{ "name": "dashboard", "rules": rules }] }).to_string()).unwrap();
    promtool(&["check", "rules", file.path().to_str().unwrap()]).await;
}

#[test]
fn each_alert_links_to_a_heading_of_the_runbook() {
    let (alerts, runbook) = (read("deploy/monitoring/alerts.yaml"), read("doc/runbook.md"));
    let anchors: Vec<_> = values(&runbook, "## ").iter().map(|it| it.to_lowercase().replace(' ', "-")).collect();
    let rules: Vec<_> = alerts.split("- alert: ").skip(1).collect();
    assert!(!rules.is_empty());
    for rule in rules {
        let [anchor] = values(rule, "runbook_url: doc/runbook.md#")[..] else { panic!("no link in {rule}") };
        assert!(anchors.iter().any(|heading| heading == anchor), "the runbook has no heading for #{anchor}");
    }
}

/// After a save, and some calls.
pub async fn every_metric_that_is_named_is_exported(scene: &mut Scene) {
    super::probes(scene, "recovery").await.until("belay_live_runs", |_| true).await;
    let mut exported = String::new();
    for service in ["authority", "workspace", "recovery"] {
        exported += &super::probes(scene, service).await.scrape().await;
    }
    let (alerts, reference) = (read("deploy/monitoring/alerts.yaml"), read("doc/telemetry.md"));
    for text in [alerts, dashboard_queries().join("\n")] {
        assert!(named(&text).len() > 8);
        // Prometheus adds the namespace.
        for (metric, label) in named(&text).into_iter().filter(|(_, label)| *label != Some("namespace")) {
            let mut series = exported.lines().filter(|line| line.starts_with(&format!("{metric}{{")));
            let is_exported = series.any(|line| label.is_none_or(|label| line.contains(&format!("{label}=\""))));
            assert!(is_exported, "no {metric} with {label:?} in:\n{exported}");
        }
    }
    let families = values(&exported, "# TYPE ").into_iter().map(|line| line.split(' ').next().unwrap());
    let documented = named(&reference).into_iter().map(|(metric, _)| metric);
    assert_eq!(BTreeSet::from_iter(families), BTreeSet::from_iter(documented), "doc/telemetry.md is out of date");
}
