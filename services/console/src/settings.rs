//! The `[console]` settings, and what is wrong with them.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use belay_oidc::{Client, ClientSettings};
use url::Url;

use crate::sign_in::CALLBACK;

const SHORTEST_SECRET: usize = 32;

#[derive(Clone, Debug, serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// Whoever has it and a session's cookie can read that session's token.
    pub secret_file: PathBuf,
    /// Without it, only requests for a loopback name are answered.
    pub public_url: Option<String>,
    /// Whether the service's `[tls]` is for serving too, and not only for calling.
    #[serde(default = "yes")]
    pub tls: bool,
    pub oidc: Option<ClientSettings>,
}

fn yes() -> bool {
    true
}

impl Settings {
    pub(crate) fn secret(&self) -> anyhow::Result<Vec<u8>> {
        let path = &self.secret_file;
        let secret = std::fs::read(path).with_context(|| format!("cannot read console.secret_file {path:?}"))?;
        let secret = secret.trim_ascii();
        ensure!(
            secret.len() >= SHORTEST_SECRET,
            "console.secret_file must hold at least {SHORTEST_SECRET} random characters: `openssl rand -base64 32` makes some"
        );
        Ok(secret.into())
    }

    pub(crate) fn public_url(&self) -> anyhow::Result<Option<Url>> {
        let Some(text) = &self.public_url else { return Ok(None) };
        let is_origin = |url: &Url| {
            matches!(url.scheme(), "http" | "https") && url.as_str() == url.origin().ascii_serialization() + "/"
        };
        let url = Url::parse(text).ok().filter(is_origin);
        url.map(Some).context("console.public_url must be an origin with no path, such as https://belay.example.com")
    }

    pub(crate) fn issuer(&self) -> anyhow::Result<Option<Client>> {
        let Some(oidc) = &self.oidc else { return Ok(None) };
        let public_url = self
            .public_url()?
            .context("console.oidc needs console.public_url, to which the issuer sends people back")?;
        Client::new(oidc.clone(), public_url.join(CALLBACK)?).map(Some).context("mend [console]")
    }
}
