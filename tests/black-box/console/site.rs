//! A console in front of a deployment, and visits to it.

use fantoccini::Locator;
use reqwest::header::HeaderMap;
use reqwest::{Client, Method, RequestBuilder, Url};
use tokio::process::Command;

use crate::support::browser::Browser;
use crate::support::deployment::Deployment;
use crate::support::issuer::browser;
use crate::support::process::Process;

pub struct Site {
    pub origin: String,
    pub process: Process,
}

impl Site {
    pub async fn start(deployment: &Deployment) -> Self {
        Self::spawn(&mut Self::command(deployment)).await
    }

    /// The consoles of one deployment share a secret.
    pub fn command(deployment: &Deployment) -> Command {
        let secret = deployment.path("console.secret");
        std::fs::write(&secret, "a secret of thirty-two characters\n").unwrap();
        let mut command = deployment.serving("console", "127.0.0.1:0");
        command.env_remove("BELAY_DATABASE__URL").env_remove("BELAY_TOKEN_FILE");
        command.env("BELAY_PEERS__RECOVERY", deployment.address("recovery").to_string());
        command.env("BELAY_CONSOLE__SECRET_FILE", secret);
        command
    }

    pub async fn spawn(command: &mut Command) -> Self {
        let process = Process::spawn(command);
        let origin = process.prints("is listening on").await.rsplit(' ').next().unwrap().into();
        Self { origin, process }
    }

    pub fn url(&self, path: &str) -> String {
        format!("{}{path}", self.origin)
    }

    pub async fn sign_in(&self, token: &str) -> Visit {
        let mut visit = Visit::to(&self.origin);
        let reply = visit.offer(token, "/sign-in").await;
        assert_eq!(reply.status, 303, "{}", reply.body);
        visit.read_form_token("/no-such-page").await;
        visit
    }

    /// Ends on the inbox.
    pub async fn sign_in_browser(&self, browser: &Browser, token: &str) {
        browser.goto(&self.url("/sign-in")).await.unwrap();
        let field = browser.element(Locator::Id("token")).await;
        // Typing a token key by key takes seconds.
        browser.evaluate(&format!("document.getElementById('token').value = {token:?}")).await;
        field.send_keys("\n").await.unwrap();
        browser.element(Locator::Css("form.who")).await;
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("console:\n{}", self.process.log());
        }
    }
}

/// A browser without script, which follows no redirect. Its clones share its cookies.
#[derive(Clone)]
pub struct Visit {
    client: Client,
    pub origin: String,
    pub form_token: String,
}

impl Visit {
    /// With no cookies.
    pub fn to(url: &str) -> Self {
        let url = Url::parse(url).unwrap();
        // As in a browser, any name under `.localhost` is loopback.
        let client = browser().resolve(url.host_str().unwrap(), ([127, 0, 0, 1], 0).into()).build().unwrap();
        Self::with(client, url.origin().ascii_serialization())
    }

    pub fn with(client: Client, origin: String) -> Self {
        Self { client, origin, form_token: String::new() }
    }

    /// `path` may also be a whole address.
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, Url::parse(&self.origin).unwrap().join(path).unwrap())
    }

    pub async fn get(&self, path: &str) -> Reply {
        Reply::to(self.request(Method::GET, path)).await
    }

    /// Sends a form as one of the console's own pages would.
    pub async fn post(&self, path: &str, fields: &[(&str, &str)]) -> Reply {
        let mut fields = fields.to_vec();
        fields.push(("form_token", &self.form_token));
        Reply::to(self.request(Method::POST, path).header("origin", &self.origin).form(&fields)).await
    }

    /// Fills in the sign-in form at `path`.
    pub async fn offer(&mut self, token: &str, path: &str) -> Reply {
        self.read_form_token(path).await;
        self.post(path, &[("token", token)]).await
    }

    pub async fn read_form_token(&mut self, path: &str) {
        self.form_token = self.get(path).await.after(r#"name="form_token" value=""#);
    }
}

pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: String,
    pub bytes: Vec<u8>,
}

impl Reply {
    pub async fn to(request: RequestBuilder) -> Self {
        let response = request.send().await.unwrap();
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        let bytes = response.bytes().await.unwrap().to_vec();
        Self { status, headers, body: String::from_utf8_lossy(&bytes).into(), bytes }
    }

    #[track_caller]
    pub fn header(&self, name: &str) -> &str {
        let value = self.headers.get(name);
        value.unwrap_or_else(|| panic!("{} and no {name}: {}", self.status, self.body)).to_str().unwrap()
    }

    #[track_caller]
    pub fn location(&self) -> &str {
        self.header("location")
    }

    /// What follows `start`, up to the next quote.
    #[track_caller]
    pub fn after(&self, start: &str) -> String {
        let (_, rest) = self.body.split_once(start).unwrap_or_else(|| panic!("no {start:?} in {}", self.body));
        rest.split('"').next().unwrap().into()
    }

    #[track_caller]
    pub fn says(&self, status: u16, text: &str) {
        assert!(
            self.status == status && self.body.contains(text),
            "{}, not {status} {text:?}: {}",
            self.status,
            self.body
        );
    }
}
