//! The authorization code flow with PKCE, as a web application's side of it. The caller keeps each attempt's secrets.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use chrono::Utc;
use reqwest::header::CONTENT_TYPE;
use serde::Deserialize;
use tokio::sync::Mutex;
use tokio::time::Instant;
use url::Url;
use url::form_urlencoded::{Serializer, byte_serialize};

use crate::claims::Claims;
use crate::source::{Source, address, in_time, json, send};

/// Anyone can begin a sign-in, and must not make a request to the issuer each time.
const REDISCOVER_AFTER: Duration = Duration::from_mins(10);

/// The `[console.oidc]` settings.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ClientSettings {
    /// Exactly as the issuer writes it in `iss`.
    pub issuer: String,
    pub client_id: String,
    /// A public client has none.
    pub client_secret_file: Option<PathBuf>,
    #[serde(default = "openid")]
    pub scopes: String,
    /// Trusted in place of the system's roots.
    pub ca_file: Option<PathBuf>,
}

fn openid() -> String {
    "openid".into()
}

pub struct Client {
    settings: ClientSettings,
    redirect: Url,
    source: Source,
    endpoints: Mutex<Option<(Instant, Endpoints)>>,
}

#[derive(Clone)]
struct Endpoints {
    authorization: Url,
    token: Url,
}

#[derive(Deserialize)]
struct Granted {
    id_token: Option<String>,
    error: Option<String>,
}

impl Client {
    /// Checks the settings. Makes no request, so the service starts while the issuer is down.
    pub fn new(settings: ClientSettings, redirect: Url) -> anyhow::Result<Self> {
        ensure!(!settings.client_id.is_empty(), "oidc.client_id is empty");
        ensure!(settings.scopes.split(' ').any(|scope| scope == "openid"), "oidc.scopes must include openid");
        let source = Source::new(settings.issuer.clone(), settings.ca_file.clone())?;
        let client = Self { settings, redirect, source, endpoints: Mutex::default() };
        client.secret()?;
        Ok(client)
    }

    /// Where to send a browser. `challenge` is the S256 digest of the attempt's verifier.
    pub async fn begin(&self, state: &str, nonce: &str, challenge: &str) -> anyhow::Result<Url> {
        let mut url = in_time(self.endpoints()).await?.authorization;
        url.query_pairs_mut().extend_pairs([
            ("response_type", "code"),
            ("client_id", &self.settings.client_id),
            ("redirect_uri", self.redirect.as_str()),
            ("scope", &self.settings.scopes),
            ("state", state),
            ("nonce", nonce),
            ("code_challenge", challenge),
            ("code_challenge_method", "S256"),
        ]);
        Ok(url)
    }

    /// Trades a code for this attempt's ID token. Its signature is left to whoever it is shown to.
    pub async fn finish(&self, code: &str, verifier: &str, nonce: &str) -> anyhow::Result<String> {
        let token = in_time(self.exchange(code, verifier)).await?;
        let claims = Claims::unverified(&token)?;
        claims.check_issuer(&self.settings.issuer)?;
        claims.accept(&self.settings.client_id, Utc::now())?;
        ensure!(claims.has_nonce(nonce), "its token belongs to another sign-in");
        Ok(token)
    }

    async fn exchange(&self, code: &str, verifier: &str) -> anyhow::Result<String> {
        let (url, id) = (self.endpoints().await?.token, &self.settings.client_id);
        let mut request = self.source.client(&url).await?.post(url);
        let mut fields = vec![
            ("grant_type", "authorization_code"),
            ("code", code),
            ("code_verifier", verifier),
            ("redirect_uri", self.redirect.as_str()),
        ];
        // RFC 6749 has both halves form-encoded before they are joined.
        let encoded = |text: &str| byte_serialize(text.as_bytes()).collect::<String>();
        match self.secret()? {
            Some(secret) => request = request.basic_auth(encoded(id), Some(encoded(&secret))),
            None => fields.push(("client_id", id)),
        }
        let body = Serializer::new(String::new()).extend_pairs(fields).finish();
        let reply = send(request.header(CONTENT_TYPE, "application/x-www-form-urlencoded").body(body)).await?;
        let status = reply.status();
        match json(reply).await.with_context(|| format!("its token endpoint answered {status}"))? {
            Granted { id_token: Some(token), .. } if status.is_success() => Ok(token),
            Granted { error: Some(error), .. } => bail!("it refused the code: {}", Self::error_code(&error)),
            Granted { .. } => bail!("it gave no ID token"),
        }
    }

    /// An issuer's `error`, if it is a code such as `access_denied` and so safe to show and to log.
    pub fn error_code(error: &str) -> &str {
        let is_code = error.len() <= 40 && error.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_');
        if is_code { error } else { "an unknown error" }
    }

    fn secret(&self) -> anyhow::Result<Option<String>> {
        let Some(path) = &self.settings.client_secret_file else { return Ok(None) };
        let secret = std::fs::read_to_string(path).context("cannot read oidc.client_secret_file")?;
        ensure!(!secret.trim().is_empty(), "oidc.client_secret_file is empty");
        Ok(Some(secret.trim().into()))
    }

    async fn endpoints(&self) -> anyhow::Result<Endpoints> {
        let mut known = self.endpoints.lock().await;
        if let Some((_, endpoints)) = known.as_ref().filter(|(since, _)| since.elapsed() < REDISCOVER_AFTER) {
            return Ok(endpoints.clone());
        }
        let found = self.source.discover().await?;
        let endpoint = |name, url: Option<String>| {
            address(&url.unwrap_or_default()).with_context(|| format!("its {name} cannot be used"))
        };
        let endpoints = Endpoints {
            authorization: endpoint("authorization_endpoint", found.authorization_endpoint)?,
            token: endpoint("token_endpoint", found.token_endpoint)?,
        };
        *known = Some((Instant::now(), endpoints.clone()));
        Ok(endpoints)
    }
}
