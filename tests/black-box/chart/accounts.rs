//! What the chart's service accounts may do, as the API server itself tells them, and its admission policy.

use std::collections::BTreeSet;

use k8s_openapi::api::authorization::v1::{SelfSubjectRulesReview, SelfSubjectRulesReviewSpec};
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use kube::api::{DeleteParams, Patch, PatchParams, PostParams};
use kube::{Api, Client};
use serde_json::json;

use super::release::{NAMESPACE, Release, SANDBOXES};
use crate::support::eventually;

/// Each right as `VERB RESOURCE` or `VERB RESOURCE/NAME`, but for the questions about itself that anyone may ask.
async fn rights(account: &Client, namespace: &str) -> BTreeSet<String> {
    let spec = SelfSubjectRulesReviewSpec { namespace: Some(namespace.into()) };
    let question = SelfSubjectRulesReview { spec, ..Default::default() };
    let answer = Api::all(account.clone()).create(&PostParams::default(), &question).await.unwrap().status.unwrap();
    assert!(!answer.incomplete);
    let mut rights = BTreeSet::new();
    for rule in answer.resource_rules {
        let names = rule.resource_names.iter().flatten().map(|name| format!("/{name}"));
        let names: Vec<_> = names.chain(rule.resource_names.is_none().then(String::new)).collect();
        for resource in rule.resources.iter().flatten().filter(|resource| !resource.starts_with("selfsubject")) {
            rights.extend(names.iter().flat_map(|name| each(&rule.verbs.join(" "), &format!("{resource}{name}"))));
        }
    }
    rights
}

fn each(verbs: &str, resource: &str) -> Vec<String> {
    verbs.split(' ').map(|verb| format!("{verb} {resource}")).collect()
}

pub async fn no_account_can_do_more_than_its_list(release: &mut Release) {
    let nodes = each("get", "nodes");
    let over_sandboxes = [
        each("get list watch create patch delete", "pods"),
        each("get patch delete", "persistentvolumeclaims"),
        each("create delete", "secrets"),
        nodes.clone(),
    ];
    let tokens = ["recovery", "workspace", "instance-admin", "owner", "platform"];
    let mut over_secrets = tokens.map(|name| each("create patch", &format!("secrets/belay-{name}-token"))).concat();
    over_secrets.extend(each("get create patch", "secrets/belay-signing-secret"));

    let expected = [
        ("belay-authority", [vec![], vec![], vec![]]),
        ("belay-recovery", [vec![], vec![], vec![]]),
        ("belay-console", [vec![], vec![], vec![]]),
        ("belay-workspace", [nodes.clone(), over_sandboxes.concat(), nodes]),
        ("belay-renew", [over_secrets, vec![], vec![]]),
    ];
    for (name, lists) in expected {
        let kubeconfig = release.cluster.kubeconfig_for(NAMESPACE, name).await;
        let account = belay_kubernetes::client(Some(&kubeconfig)).await.unwrap();
        for (namespace, list) in [NAMESPACE, SANDBOXES, "kube-system"].into_iter().zip(lists) {
            assert_eq!(rights(&account, namespace).await, BTreeSet::from_iter(list), "{name} in {namespace}");
        }
    }
    let left = ["get", "serviceaccounts,roles,rolebindings,jobs", "--namespace", NAMESPACE, "--output=name"];
    let left = release.cluster.kubectl(&left, "").await.exited(0).stdout;
    assert!(!left.contains("belay-setup") && !left.contains("job"), "the hooks leave nothing behind: {left}");
}

pub async fn not_even_an_administrator_can_let_go_of(release: &Release, pod: &str, claim: &str) {
    let pods = release.kubelet.api::<Pod>(SANDBOXES);
    let claims = release.kubelet.api::<PersistentVolumeClaim>(SANDBOXES);
    // The API server takes a moment to load a new policy.
    let trial = DeleteParams::default().dry_run();
    eventually("the policy", async || claims.delete(claim, &trial).await.is_err()).await;
    let refusal = claims.delete(claim, &DeleteParams::default()).await.unwrap_err().to_string();
    assert!(refusal.contains("until its files are saved"), "{refusal}");

    let (parameters, removal) = (PatchParams::default(), Patch::Merge(json!({"metadata": {"finalizers": null}})));
    for refusal in [
        pods.patch(pod, &parameters, &removal).await.unwrap_err(),
        pods.patch_status(pod, &parameters, &removal).await.unwrap_err(),
        claims.patch(claim, &parameters, &removal).await.unwrap_err(),
    ] {
        assert!(refusal.to_string().contains("only Belay removes its finalizers"), "{refusal}");
    }
    let note = Patch::Merge(json!({"metadata": {"annotations": {"team": "blue"}}}));
    claims.patch(claim, &parameters, &note).await.expect("any other change is allowed");
}
