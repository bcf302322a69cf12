//! Talks to the issuer, by way of its discovery document. No address ever comes from a token.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use reqwest::header::ACCEPT;
use reqwest::redirect::Policy;
use reqwest::{Certificate, Client, RequestBuilder, Response, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use url::{Host, Url};

use crate::keys::KeySet;

/// For both requests together.
const TIMEOUT: Duration = Duration::from_secs(4);
const LARGEST_REPLY: usize = 1024 * 1024;

pub struct Source {
    issuer: String,
    discovery: Url,
    ca_file: Option<PathBuf>,
}

#[derive(Deserialize)]
pub struct Discovery {
    issuer: String,
    jwks_uri: String,
    /// An issuer that signs nobody in, such as a cluster's, has neither.
    pub authorization_endpoint: Option<String>,
    pub token_endpoint: Option<String>,
}

#[derive(Deserialize)]
struct Published {
    keys: Vec<serde_json::Value>,
}

impl Source {
    pub fn new(issuer: String, ca_file: Option<PathBuf>) -> anyhow::Result<Self> {
        ensure!(
            !issuer.contains(['?', '#']) && !issuer.contains(char::is_whitespace),
            "oidc.issuer must have no query, fragment or space"
        );
        let mut discovery = address(&issuer).context("oidc.issuer cannot be used")?;
        discovery.set_path(&format!("{}/.well-known/openid-configuration", discovery.path().trim_end_matches('/')));
        client(&discovery, ca_file.as_deref())?;
        Ok(Self { issuer, discovery, ca_file })
    }

    pub async fn keys(&self) -> anyhow::Result<KeySet> {
        in_time(async {
            // Discovery is repeated each time, since an issuer may move its keys.
            let keys = address(&self.discover().await?.jwks_uri).context("its jwks_uri cannot be used")?;
            let published: Published = self.get(keys).await.context("its jwks_uri failed")?;
            Ok(KeySet::new(published.keys))
        })
        .await
    }

    pub async fn discover(&self) -> anyhow::Result<Discovery> {
        let found: Discovery = self.get(self.discovery.clone()).await.context("discovery failed")?;
        ensure!(
            found.issuer == self.issuer,
            "its discovery document names another issuer: oidc.issuer must match it, to the trailing slash"
        );
        Ok(found)
    }

    async fn get<T: DeserializeOwned>(&self, url: Url) -> anyhow::Result<T> {
        let reply = send(self.client(&url).await?.get(url)).await?;
        ensure!(reply.status() == StatusCode::OK, "it answered {}", reply.status());
        json(reply).await
    }

    /// Requests are rare. A client for each sees a replaced CA file, and leaves no idle connection.
    pub async fn client(&self, url: &Url) -> anyhow::Result<Client> {
        let (target, ca_file) = (url.clone(), self.ca_file.clone());
        tokio::task::spawn_blocking(move || client(&target, ca_file.as_deref())).await?
    }
}

pub async fn in_time<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    tokio::time::timeout(TIMEOUT, work).await.map_err(|_| anyhow!("no answer in {TIMEOUT:?}"))?
}

pub async fn send(request: RequestBuilder) -> reqwest::Result<Response> {
    request
        .header(ACCEPT, "application/json, application/jwk-set+json")
        .send()
        .await
        .map_err(reqwest::Error::without_url)
}

pub async fn json<T: DeserializeOwned>(mut reply: Response) -> anyhow::Result<T> {
    let mut body = Vec::new();
    while let Some(piece) = reply.chunk().await.map_err(reqwest::Error::without_url)? {
        ensure!(body.len() + piece.len() <= LARGEST_REPLY, "its reply is larger than 1 MiB");
        body.extend_from_slice(&piece);
    }
    serde_json::from_slice(&body).map_err(|_| anyhow!("its reply is not the expected JSON"))
}

pub fn address(text: &str) -> anyhow::Result<Url> {
    let url = Url::parse(text).context("it is not a URL")?;
    ensure!(
        url.scheme() == "https" || (url.scheme() == "http" && is_loopback(&url)),
        "it must be https, or http on loopback"
    );
    ensure!(url.username().is_empty() && url.password().is_none(), "it must have no user or password");
    Ok(url)
}

fn is_loopback(url: &Url) -> bool {
    url.host().is_some_and(|host| match host {
        Host::Domain(name) => name == "localhost",
        Host::Ipv4(address) => address.is_loopback(),
        Host::Ipv6(address) => address.is_loopback(),
    })
}

fn client(url: &Url, ca_file: Option<&Path>) -> anyhow::Result<Client> {
    let mut client = Client::builder().user_agent("belay").redirect(Policy::none());
    if is_loopback(url) {
        // A proxy would see, and could replace, keys that travel in the clear.
        client = client.no_proxy();
    }
    if let Some(path) = ca_file {
        client = client.tls_certs_only(certificates(path).context("oidc.ca_file cannot be used")?);
    } else if url.scheme() == "http" {
        // The system may have no roots to load.
        client = client.tls_certs_only([]);
    }
    client.build().context("cannot load the certificates to trust: check oidc.ca_file, or the system's roots")
}

fn certificates(path: &Path) -> anyhow::Result<Vec<Certificate>> {
    let certificates = Certificate::from_pem_bundle(&std::fs::read(path)?)?;
    ensure!(!certificates.is_empty(), "it holds no PEM certificate");
    Ok(certificates)
}
