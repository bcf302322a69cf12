//! Keeping authority's secret and the tokens in Kubernetes Secrets: one in each, so that a pod mounts only its own.
//!
//! Every write is a server-side apply. Unlike a plain create it names its object, so a Role can allow these Secrets
//! and no others.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, anyhow};
use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use kube::api::{Patch, PatchParams};
use serde_json::json;
use uuid::Uuid;

const MANAGER: &str = "belay-bootstrap";
const SECRET_KEY: &str = "secret";
const TOKEN_KEY: &str = "token";
const PATIENCE: Duration = Duration::from_secs(30);
const CONFLICT: u16 = 409;

pub struct Secrets {
    api: Api<Secret>,
    namespace: String,
    prefix: String,
}

/// Checks what the Secrets' names start with.
pub fn prefix(text: &str) -> Result<String, String> {
    let is_allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    let fits = (1..=63).contains(&text.len()) && text.bytes().all(is_allowed) && !text.starts_with('-');
    fits.then(|| text.into()).ok_or_else(|| "give up to 63 lower-case letters, digits and inner hyphens".into())
}

impl Secrets {
    /// Those of the kubeconfig's namespace, or else of the pod that this runs in.
    pub async fn open(prefix: &str, kubeconfig: Option<&Path>) -> anyhow::Result<Self> {
        let client = belay_kubernetes::client(kubeconfig).await?;
        let namespace = client.default_namespace().into();
        Ok(Self { api: Api::default_namespaced(client), namespace, prefix: prefix.into() })
    }

    pub fn token_name(&self, holder: &str) -> String {
        format!("{}-{holder}-token", self.prefix)
    }

    /// Authority's secret, which is made if there is none and never replaced. Of two that race, both get the winner's.
    pub async fn signing_secret(&self) -> anyhow::Result<Vec<u8>> {
        let name = format!("{}-signing-secret", self.prefix);
        if let Some(secret) = self.read(&name).await? {
            return Ok(secret);
        }
        let mut random = [0; 32];
        aws_lc_rs::rand::fill(&mut random)?;
        // Under a name of its own, this writer conflicts with any other that came first.
        let parameters = PatchParams::apply(&format!("{MANAGER}-{}", Uuid::new_v4()));
        let created = async {
            match self.apply(&name, SECRET_KEY, &BASE64_STANDARD.encode(random), &parameters).await {
                Err(kube::Error::Api(status)) if status.code == CONFLICT => Ok(()),
                other => other,
            }
        };
        self.call("create", &name, created).await?;
        self.read(&name).await?.with_context(|| format!("the Secret {name} was deleted as it was being made"))
    }

    pub async fn write_token(&self, holder: &str, token: &str) -> anyhow::Result<()> {
        let (name, parameters) = (self.token_name(holder), PatchParams::apply(MANAGER).force());
        self.call("write", &name, self.apply(&name, TOKEN_KEY, token, &parameters)).await
    }

    async fn read(&self, name: &str) -> anyhow::Result<Option<Vec<u8>>> {
        let found = self.call("read", name, self.api.get_opt(name)).await?;
        Ok(found.and_then(|secret| secret.data?.remove(SECRET_KEY)).map(|bytes| bytes.0))
    }

    async fn apply(&self, name: &str, key: &str, value: &str, parameters: &PatchParams) -> kube::Result<()> {
        let secret = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": name, "labels": {"app.kubernetes.io/managed-by": MANAGER}},
            "data": {key: BASE64_STANDARD.encode(value)},
        });
        self.api.patch(name, parameters, &Patch::Apply(secret)).await.map(drop)
    }

    async fn call<T>(&self, verb: &str, name: &str, call: impl Future<Output = kube::Result<T>>) -> anyhow::Result<T> {
        let reply = match tokio::time::timeout(PATIENCE, call).await {
            Ok(Err(kube::Error::Api(status))) => Err(anyhow!(status.message)),
            Ok(reply) => reply.map_err(anyhow::Error::from),
            Err(_) => Err(anyhow!("Kubernetes gave no answer in {PATIENCE:?}")),
        };
        reply.with_context(|| format!("cannot {verb} the Secret {name} in the namespace {}", self.namespace))
    }
}
