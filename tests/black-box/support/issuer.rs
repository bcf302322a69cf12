//! A real OpenID Connect provider on loopback, and a browser that signs people in at it.

use std::path::Path;

use reqwest::redirect::Policy;
use reqwest::{Client, ClientBuilder, RequestBuilder, Url};
use tokio::process::Command;

use super::HANG;
use super::process::Process;

pub const AUDIENCE: &str = "belay";
pub const CLIENT_SECRET: &str = "a secret: 100%+";

/// The PKCE example of RFC 7636.
const VERIFIER: &str = "dBjftJeZ4CVP-mB92K27uhbUJU1p1r_wW1gFWFOEjXk";
const CHALLENGE: &str = "E9Melhoa2OwvFrEMTJguCHaoeK1t8URWbuGJSstw-cM";

pub struct Issuer {
    pub url: String,
    process: Process,
}

impl Issuer {
    pub async fn start() -> Self {
        Self::with(&["0"]).await
    }

    /// One whose client is the console at this address, with [`CLIENT_SECRET`].
    pub async fn for_console(url: &str) -> Self {
        Self::with(&["0", url]).await
    }

    async fn with(arguments: &[&str]) -> Self {
        let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/oidc");
        assert!(directory.join("node_modules").exists(), "oidc-provider is missing: scripts/test installs it");
        let process = Process::spawn(Command::new("node").arg("issuer.js").args(arguments).current_dir(directory));
        let url = process.prints("the issuer is").await.rsplit(' ').next().unwrap().into();
        Self { url, process }
    }

    pub async fn stop(&mut self) {
        self.process.kill().await;
    }

    /// Starts it again at its old address, where it publishes only a new key.
    pub async fn restart(&mut self) {
        self.stop().await;
        *self = Self::with(&[self.url.rsplit(':').next().unwrap()]).await;
    }

    /// Returns the ID token, whose subject is `person`.
    pub async fn sign_in(&self, person: &str) -> String {
        self.code_flow(person, AUDIENCE, 3600).await
    }

    pub async fn sign_in_to_another_app(&self, person: &str) -> String {
        self.code_flow(person, "another-app", 3600).await
    }

    pub async fn expired_token(&self, person: &str) -> String {
        self.code_flow(person, AUDIENCE, -1).await
    }

    async fn code_flow(&self, person: &str, client: &str, lifetime: i32) -> String {
        let callback = format!("{}/signed-in", self.url);
        let app = [("client_id", client), ("redirect_uri", &callback)];

        let ask = [("response_type", "code"), ("scope", "openid")];
        let proof = [("code_challenge", CHALLENGE), ("code_challenge_method", "S256")];
        let start = Url::parse_with_params(&format!("{}/auth", self.url), [app, ask, proof].concat()).unwrap();
        let page = approve(start, person).await;
        let (_, code) = page.query_pairs().find(|(name, _)| name == "code").unwrap_or_else(|| panic!("{page}"));

        let grant = [("grant_type", "authorization_code"), ("code", &code), ("code_verifier", VERIFIER)];
        let exchange =
            browser().build().unwrap().post(format!("{}/token", self.url)).form(&[&app[..], &grant].concat());
        let reply = exchange.header("id-token-lifetime", lifetime).send().await.unwrap().bytes().await.unwrap();
        let reply: serde_json::Value = serde_json::from_slice(&reply).unwrap();
        reply["id_token"].as_str().unwrap_or_else(|| panic!("no ID token in {reply}")).into()
    }
}

/// An HTTP client that keeps cookies and follows no redirect.
pub fn browser() -> ClientBuilder {
    Client::builder().cookie_store(true).redirect(Policy::none()).no_proxy().tls_certs_only([]).timeout(HANG)
}

/// Answers an authorization request as `person`, and returns where the issuer sends them back to.
pub async fn approve(request: Url, person: &str) -> Url {
    let browser = browser().build().unwrap();
    let mut page = redirect(browser.get(request)).await;
    for prompt in ["login", "consent"] {
        let resume = redirect(browser.post(page).form(&[("prompt", prompt), ("login", person)])).await;
        page = redirect(browser.get(resume)).await;
    }
    page
}

/// Where a request is sent on to.
async fn redirect(request: RequestBuilder) -> Url {
    let reply = request.send().await.unwrap();
    match reply.headers().get("location") {
        Some(location) => reply.url().join(location.to_str().unwrap()).unwrap(),
        None => panic!("{} and no redirect: {:?}", reply.status(), reply.text().await),
    }
}
