//! The API server as its administrator, in plain JSON. A `kubectl` for each call would cost more than all the rest.

use std::path::Path;

use kube::Client;
use kube::api::{DeleteParams, GetParams, ListParams, Patch, PatchParams, PostParams};
use kube::core::Request;
use serde_json::{Value, json};

pub const NAMESPACE: &str = "sandboxes";
pub const PODS: &str = "pods";
pub const CLAIMS: &str = "persistentvolumeclaims";
pub const SECRETS: &str = "secrets";
pub const NODES: &str = "nodes";

#[derive(Clone)]
pub struct Api(Client);

fn of(kind: &str) -> Request {
    Request::new(if kind == NODES { "/api/v1/nodes".into() } else { format!("/api/v1/namespaces/{NAMESPACE}/{kind}") })
}

fn unless_missing(reply: kube::Result<Value>) -> Option<Value> {
    match reply {
        Err(kube::Error::Api(status)) if status.code == 404 => None,
        reply => Some(reply.unwrap()),
    }
}

#[track_caller]
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is no text"))
}

/// The items of a list that may be absent.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

impl Api {
    pub async fn connect(kubeconfig: &Path) -> Self {
        Self(belay_kubernetes::client(Some(kubeconfig)).await.unwrap())
    }

    pub async fn create(&self, kind: &str, object: &Value) -> Value {
        self.0.request(of(kind).create(&PostParams::default(), object.to_string().into()).unwrap()).await.unwrap()
    }

    pub async fn get(&self, kind: &str, name: &str) -> Option<Value> {
        unless_missing(self.0.request(of(kind).get(name, &GetParams::default()).unwrap()).await)
    }

    pub async fn list(&self, kind: &str, labels: &str) -> Vec<Value> {
        let list: Value = self.0.request(of(kind).list(&ListParams::default().labels(labels)).unwrap()).await.unwrap();
        items(&list["items"]).into()
    }

    /// A merge patch, in which a list replaces a list.
    pub async fn patch(&self, kind: &str, name: &str, patch: Value) -> Value {
        self.0.request(of(kind).patch(name, &PatchParams::default(), &Patch::Merge(patch)).unwrap()).await.unwrap()
    }

    /// The same for a part of an object, such as its status.
    pub async fn patch_part(&self, kind: &str, name: &str, part: &str, patch: Value) -> Option<Value> {
        let request = of(kind).patch_subresource(part, name, &PatchParams::default(), &Patch::Merge(patch));
        unless_missing(self.0.request(request.unwrap()).await)
    }

    /// With no `grace`, the object's own applies.
    pub async fn delete(&self, kind: &str, name: &str, grace: Option<u32>) {
        let parameters = DeleteParams { grace_period_seconds: grace, ..DeleteParams::default() };
        unless_missing(self.0.request(of(kind).delete(name, &parameters).unwrap()).await);
    }

    /// What an impatient administrator does: no grace, and no finalizers.
    pub async fn erase(&self, kind: &str, name: &str) {
        self.delete(kind, name, Some(0)).await;
        self.patch(kind, name, json!({"metadata": {"finalizers": null}})).await;
    }

    /// Those of an object that is gone are none.
    pub async fn finalizers(&self, kind: &str, name: &str) -> Vec<Value> {
        items(&self.get(kind, name).await.unwrap_or_default()["metadata"]["finalizers"]).into()
    }

    pub async fn add_node(&self, name: &str) {
        self.create(NODES, &json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}})).await;
        self.set_ready(name, "True").await;
    }

    pub async fn set_ready(&self, node: &str, status: &str) {
        let conditions = json!({"status": {"conditions": [{"type": "Ready", "status": status}]}});
        self.patch_part(NODES, node, "status", conditions).await.unwrap();
    }

    pub async fn put_out_of_service(&self, node: &str) {
        let taint = json!({"key": "node.kubernetes.io/out-of-service", "value": "nodeshutdown", "effect": "NoExecute"});
        self.patch(NODES, node, json!({"spec": {"taints": [taint]}})).await;
    }

    /// How many watches of one namespace's pods are open, by the server's own count. Its own are of the cluster.
    pub async fn pod_watches(&self) -> u32 {
        let metrics =
            self.0.request_text(Request::new("").get("metrics", &GetParams::default()).unwrap()).await.unwrap();
        let wanted = ["apiserver_longrunning_requests{", r#"resource="pods""#, r#"verb="WATCH""#];
        let lines = metrics.lines().filter(|line| wanted.iter().all(|part| line.contains(part)));
        let lines = lines.filter(|line| !line.contains(r#"scope="cluster""#));
        lines.map(|line| line.rsplit(' ').next().unwrap().parse::<u32>().unwrap()).sum()
    }
}
