//! Headless Chromium with an empty profile. It can resolve no name but loopback's.

use std::ops::Deref;
use std::path::{Path, PathBuf};

use fantoccini::elements::Element;
use fantoccini::{Client, ClientBuilder, Locator};
use hyper_util::client::legacy::connect::HttpConnector;
use rustix::process::{Signal, geteuid, kill_process_group};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::process::Process;
use super::tools::{Port, tool};
use super::{HANG, eventually};

const FLAGS: [&str; 11] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-dev-shm-usage",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost, EXCLUDE *.localhost",
    // It then ends with its driver, however that ends.
    "--remote-debugging-pipe",
];

/// Dereferences to its WebDriver session.
pub struct Browser {
    client: Client,
    session: String,
    driver: Process,
    _port: Port,
    home: TempDir,
}

impl Browser {
    pub async fn start() -> Self {
        let (home, port) = (tempfile::tempdir().unwrap(), Port::reserve());
        let mut command = tool("chromedriver", home.path());
        let driver = Process::spawn(command.arg(format!("--port={port}")).env("TMPDIR", home.path()).process_group(0));
        driver.prints("started successfully").await;

        // Chromium refuses to use its sandbox as root.
        let flags: Vec<_> = FLAGS.into_iter().chain(geteuid().is_root().then_some("--no-sandbox")).collect();
        let options = json!({"args": flags, "prefs": {"download.default_directory": home.path().join("downloads")}});
        let capabilities = [("goog:chromeOptions", options), ("goog:loggingPrefs", json!({"browser": "SEVERE"}))];
        let address = format!("http://127.0.0.1:{port}");
        let mut builder = ClientBuilder::new(HttpConnector::new());
        builder.capabilities(capabilities.into_iter().map(|(name, value)| (name.into(), value)).collect());
        let client = builder.connect(&address).await.unwrap();
        let session = format!("{address}/session/{}", client.session_id().await.unwrap().unwrap());
        let browser = Self { client, session, driver, _port: port, home };
        browser.resize(1280, 800).await;
        browser
    }

    async fn post(&self, path: &str, body: Value) -> Value {
        let request = reqwest::Client::builder().no_proxy().build().unwrap().post(format!("{}/{path}", self.session));
        let reply = request.body(body.to_string()).send().await.unwrap();
        let (status, body) = (reply.status(), reply.text().await.unwrap());
        assert!(status.is_success(), "{path}: {body}");
        serde_json::from_str::<Value>(&body).unwrap()["value"].take()
    }

    /// One command of the DevTools protocol.
    pub async fn devtools(&self, method: &str, parameters: Value) -> Value {
        self.post("goog/cdp/execute", json!({"cmd": method, "params": parameters})).await
    }

    /// The errors that pages have logged since the last call, such as a script's or the content security policy's.
    pub async fn errors(&self) -> Vec<String> {
        let entries = self.post("se/log", json!({"type": "browser"})).await;
        entries.as_array().unwrap().iter().map(|entry| entry["message"].as_str().unwrap().into()).collect()
    }

    pub async fn resize(&self, width: u64, height: u64) {
        let metrics = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.devtools("Emulation.setDeviceMetricsOverride", metrics).await;
        self.devtools("Emulation.setScrollbarsHidden", json!({"hidden": true})).await;
    }

    /// "light" or "dark".
    pub async fn prefer(&self, scheme: &str) {
        let features = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        self.devtools("Emulation.setEmulatedMedia", features).await;
    }

    /// The value of a JavaScript expression.
    pub async fn evaluate(&self, expression: &str) -> Value {
        self.execute(&format!("return {expression}"), Vec::new()).await.unwrap()
    }

    /// Waits for an element.
    pub async fn element(&self, locator: Locator<'_>) -> Element {
        let wait = self.wait().at_most(HANG).every(std::time::Duration::from_millis(20));
        match wait.for_element(locator).await {
            Ok(element) => element,
            Err(error) => panic!("no {locator:?} ({error}) in:\n{}", self.text().await),
        }
    }

    /// What the page says. Empty while one page replaces another.
    pub async fn text(&self) -> String {
        let text = self.execute("return document.body.innerText", Vec::new()).await.unwrap_or_default();
        text.as_str().unwrap_or_default().into()
    }

    /// Waits until the page says something.
    pub async fn shows(&self, text: &str) {
        eventually(&format!("the page to say {text:?}"), async || self.text().await.contains(text)).await;
    }

    /// Waits for the first download to end.
    pub async fn download(&self) -> PathBuf {
        let is_whole = |path: &PathBuf| {
            let name = path.file_name().unwrap().to_string_lossy();
            !name.starts_with('.') && !name.ends_with(".crdownload")
        };
        let found = || {
            let paths: Vec<_> =
                self.home.path().join("downloads").read_dir().ok()?.flatten().map(|entry| entry.path()).collect();
            paths.iter().all(is_whole).then(|| paths.first().cloned())?
        };
        eventually("a download", async || found().is_some()).await;
        found().unwrap()
    }

    /// Saves the whole page as `NAME.png`, if SCREENSHOTS names a directory for that.
    pub async fn photograph(&self, name: &str) {
        let Some(directory) = std::env::var_os("SCREENSHOTS") else { return };
        let measure = async |expression| self.evaluate(expression).await.as_u64().unwrap();
        let (width, height) = (measure("innerWidth").await, measure("innerHeight").await);
        self.resize(width, measure("document.documentElement.scrollHeight").await).await;
        std::fs::create_dir_all(&directory).unwrap();
        std::fs::write(Path::new(&directory).join(format!("{name}.png")), self.screenshot().await.unwrap()).unwrap();
        self.resize(width, height).await;
    }
}

impl Deref for Browser {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = kill_process_group(self.driver.pid(), Signal::KILL);
    }
}
