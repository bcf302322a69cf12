//! The chart's examples, and the values that it refuses.

use std::fs;
use std::path::Path;

use futures::future::join_all;
use serde_json::{Value, json};

use super::DEPLOY;
use super::release::{NAMESPACE, Release, SANDBOXES};
use crate::support::machine::belay;
use crate::support::process::{Output, Process};
use crate::support::tools::tool;

async fn helm(arguments: &[&str], example: &str, home: &Path) -> Output {
    let mut helm = tool("helm", home);
    helm.args(arguments).arg(format!("{DEPLOY}/chart")).args(["--namespace", NAMESPACE]);
    Process::spawn(helm.arg(format!("--values={DEPLOY}/chart/ci/{example}-values.yaml"))).output().await
}

/// Every object that an example renders, for a release named `other`.
async fn render(example: &str, changes: &str, home: &Path) -> Vec<Value> {
    let rendered = helm(&["template", "other", "--set", changes], example, home).await.exited(0).stdout;
    fs::write(home.join("rendered.yaml"), rendered).unwrap();
    let to_json = ["patch", "--local", "--type=merge", "--patch={}", "--filename=rendered.yaml", "--output=json"];
    let objects = Process::spawn(tool("kubectl", home).args(to_json)).output().await.exited(0).stdout;
    serde_json::Deserializer::from_str(&objects).into_iter().map(Result::unwrap).collect()
}

fn of_kind<'a>(objects: &'a [Value], kind: &str) -> Vec<&'a Value> {
    objects.iter().filter(|object| object["kind"] == kind).collect()
}

#[tokio::test]
async fn each_example_lints_and_renders_settings_that_the_binary_takes() {
    let home = tempfile::tempdir().unwrap();
    for (example, services) in [("production", 4), ("operators", 4), ("decisions", 2)] {
        helm(&["lint", "--strict"], example, home.path()).await.exited(0);
        let objects = render(example, "", home.path()).await;
        let settings = of_kind(&objects, "ConfigMap");
        assert_eq!(settings.len(), services, "{example}");
        for map in settings {
            let file = home.path().join("belay.toml");
            fs::write(&file, map["data"]["belay.toml"].as_str().unwrap()).unwrap();
            // It reads the settings, and then stops at the passwords, before it would connect to anything.
            let mut command = belay();
            command.args(["migrate", "--passwords-dir=/nowhere", "--config"]).arg(file);
            if map["metadata"]["labels"]["app.kubernetes.io/component"] == "console" {
                command.env("BELAY_DATABASE__URL", "postgres://127.0.0.1:1");
            }
            if map["data"]["saver.json"].is_string() {
                command.env("BELAY_WORKSPACE__KUBERNETES__REPLICA_ADDRESS", "https://127.0.0.1:7403");
            }
            Process::spawn(&mut command).output().await.exited(2).said_only(&["/nowhere/authority"]);
        }
    }
}

#[tokio::test]
async fn bad_values_are_refused_by_name() {
    let home = tempfile::tempdir().unwrap();
    let cases = [
        ("image.repository=", "repository"),
        ("company=", "company"),
        ("database.address=postgres://db/belay", "address"),
        ("database.passwordsSecret=", "passwordsSecret"),
        ("recovery.replica=3", "replica"),
        ("services.replicas=-1", "replicas"),
        ("services.maxUnavailable=0", "maxUnavailable"),
        ("user=0", "user"),
        ("sandboxes.ca=-----BEGIN CERTIFICATE----- and a PRIVATE KEY", "sandboxes/ca"),
        ("tls.existingSecret=", "exactly one of tls.existingSecret"),
        ("tls.cleartext=true", "exactly one of tls.existingSecret"),
        ("s3.bucket=", "set s3.bucket"),
        ("sandboxes.namespace=belay", "must differ"),
        ("sandboxes.caConfigMap=", "set sandboxes.ca"),
        ("console.publicUrl=https://example.com/belay", "publicUrl"),
        ("console.ingress.enabled=true", "set console.publicUrl"),
        ("console.ingress.enabled=true,console.publicUrl=https://example.com", "networkPolicy.browsers"),
        ("console.oidc.issuer=https://example.com,console.publicUrl=https://example.com", "clientId"),
        ("services.settings.tls.mutual=true", "savers have no certificate"),
    ];
    join_all(cases.map(async |(change, named)| {
        let refusal = helm(&["template", "belay", "--set", change], "production", home.path()).await.exited(1).stderr;
        let mut faults = refusal.lines().filter(|line| line.contains("- at ") || line.contains("execution error"));
        assert!(faults.any(|fault| fault.contains(named)), "{change}: {refusal}");
    }))
    .await;
}

/// Their operators' kinds are unknown here, so those are only read.
pub async fn the_api_server_takes_the_other_examples(release: &mut Release) {
    let home = tempfile::tempdir().unwrap();
    let changes = format!("sandboxes.namespace={SANDBOXES},sandboxes.createNamespace=false");
    let operators = render("operators", &changes, home.path()).await;
    let hosts =
        ["authority", "recovery", "workspace", "console"].map(|service| format!("other-belay-{service}.belay.svc"));
    let names = json!([hosts[0], hosts[1], hosts[2], hosts[3], "belay.example.com"]);
    assert_eq!(of_kind(&operators, "Certificate")[0]["spec"]["dnsNames"], names);
    let groups = of_kind(&operators, "PrometheusRule")[0]["spec"]["groups"].as_array().unwrap();
    let alerts = fs::read_to_string(format!("{DEPLOY}/monitoring/alerts.yaml")).unwrap();
    let rules = groups.iter().flat_map(|group| group["rules"].as_array().unwrap());
    assert_eq!(rules.filter(|rule| rule["alert"].is_string()).count(), alerts.matches("- alert:").count());

    let unknown = ["Certificate", "PodMonitor", "PrometheusRule"];
    for mut items in [operators, render("decisions", "", home.path()).await] {
        items.retain(|object| !unknown.iter().any(|kind| object["kind"] == *kind));
        let list = json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string();
        let trial = ["create", "--dry-run=server", "--warnings-as-errors", "--filename=-"];
        release.cluster.kubectl(&trial, &list).await.exited(0);
    }
}
