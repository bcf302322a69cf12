//! Live pages in Chromium, behind a relay that can cut their stream.

mod wire;

use belay_api::recovery::TaskFacts;
use fantoccini::Locator;
use serde_json::{Value, json};

use self::wire::Wire;
use super::site::Site;
use crate::support::browser::Browser;
use crate::support::deciding::scenarios;
use crate::support::deployment::Deployment;
use crate::support::eventually;
use crate::support::machine::belay;
use crate::support::platform::facts;
use crate::support::process::Process;

/// After this long without a message the script gives a stream up. It is the only timer of a page at rest.
const SILENCE: f64 = 75_000.0;

/// Runs before each page. It shows the page's timers, and speeds up all but its two time limits. While `held` is a
/// list, replies wait in it, and not even an abort ends them.
const SPY: &str = "
    const spy = window.spy = { pending: new Map(), delays: [], held: null };
    const [set, clear, get] = [setTimeout, clearTimeout, fetch];
    window.setTimeout = (then, delay) => {
        const id = set(() => (spy.pending.delete(id), then()), [20000, 75000].includes(delay) ? delay : delay / 50);
        spy.pending.set(id, delay);
        spy.delays.push(delay);
        return id;
    };
    window.clearTimeout = (id) => (spy.pending.delete(id), clear(id));
    window.fetch = async (url, options) => {
        const held = spy.held;
        if (!held) return get(url, options);
        const reply = await get(url);
        return new Promise((resolve) => held.push(() => resolve(reply)));
    };";

struct Stage {
    browser: Browser,
    wire: Wire,
    deployment: Deployment,
    _console: Process,
}

impl Stage {
    /// Signed in by a link, through the relay.
    async fn start() -> Self {
        let (deployment, browser) = tokio::join!(Deployment::start(), Browser::start());
        let mut command = belay();
        deployment.reach(&mut command).env("BELAY_AUTHORITY_ADDRESS", deployment.address("authority").to_string());
        let console = Process::spawn(command.arg("console"));
        let mut link: reqwest::Url = console.prints("/sign-in/link").await.trim().parse().unwrap();
        let wire = Wire::to(&format!("127.0.0.1:{}", link.port().unwrap())).await;
        link.set_port(Some(wire.port)).unwrap();
        browser.devtools("Page.addScriptToEvaluateOnNewDocument", json!({"source": format!("{{{SPY}}}")})).await;
        browser.goto(link.as_str()).await.unwrap();
        Self { browser, wire, deployment, _console: console }
    }

    async fn open(&self, path: &str) {
        self.wire.cut_streams(false);
        self.browser.goto(self.browser.current_url().await.unwrap().join(path).unwrap().as_str()).await.unwrap();
        self.rests().await;
    }

    async fn put(&self, task: &str) {
        self.deployment.platform().put(task, facts("")).await;
    }

    async fn until(&self, expression: &str) {
        eventually(expression, async || self.browser.evaluate(expression).await == true).await;
    }

    async fn is(&self, state: &str) {
        self.until(&format!("document.getElementById('live').dataset.state === '{state}'")).await;
    }

    /// Waits until the page has one stream, and no poll or fetch is to come.
    async fn rests(&self) {
        self.is("live").await;
        self.until(&format!("[...spy.pending.values()].join() === '{SILENCE}'")).await;
        eventually("one stream", async || self.wire.traffic().streams_open == 1).await;
    }

    /// Every node of the page, but for times, which age.
    async fn outline(&self) -> Value {
        let line = "(it) => [it.tagName, it.getAttribute('href'), it.childElementCount || it.closest('time') ? '' : it.textContent]";
        self.browser.evaluate(&format!("[...document.querySelectorAll('main *')].map({line})")).await
    }
}

#[tokio::test]
async fn a_live_page_stays_equal_to_a_reload() {
    scenarios!(Stage::start().await;
        a_change_shows_without_disturbing_the_visitor,
        a_cut_stream_is_polled_for_and_then_reconnects,
        a_late_reply_does_not_undo_a_newer_one,
        a_hidden_tab_makes_no_requests,
        a_page_whose_session_ends_goes_to_sign_in,
    );
}

async fn a_change_shows_without_disturbing_the_visitor(stage: &mut Stage) {
    stage.put("watched").await;
    stage.open("/task?id=watched").await;
    let (browser, platform) = (&stage.browser, stage.deployment.platform());
    browser.element(Locator::Css("body")).await.send_keys("/half a wo").await.unwrap();
    browser.element(Locator::Css("#audit > summary")).await.click().await.unwrap();

    platform.put("watched", TaskFacts { title: "A <b>new</b> title".into(), ..facts("") }).await;
    browser.shows("A <b>new</b> title").await;
    stage.rests().await;
    let kept = "[document.getElementById('find').value, document.activeElement.matches('#audit[open] > summary')]";
    assert_eq!(browser.evaluate(kept).await, json!(["half a wo", true]));
    assert!(browser.title().await.unwrap().starts_with("A <b>new</b> title"));
    assert_eq!(browser.errors().await, Vec::<String>::new());
}

async fn a_cut_stream_is_polled_for_and_then_reconnects(stage: &mut Stage) {
    stage.open("/tasks").await;
    stage.wire.cut_streams(true);
    stage.is("polling").await;
    for task in ["polled-first", "polled-second"] {
        stage.put(task).await;
        stage.browser.shows(task).await;
    }

    // Only the pauses between tries are jittered, and so not whole numbers.
    let pauses = "spy.delays.filter((delay) => delay % 1)";
    stage.until(&format!("{pauses}.length >= 7")).await;
    let pauses: Vec<f64> = serde_json::from_value(stage.browser.evaluate(pauses).await).unwrap();
    assert!(pauses[..5].is_sorted() && pauses[6] >= 15_000.0, "{pauses:?}");
    assert!(pauses.iter().all(|pause| *pause <= 30_000.0), "{pauses:?}");

    stage.wire.cut_streams(false);
    stage.put("in-between").await;
    stage.browser.shows("in-between").await;
    stage.rests().await;
    let followed = stage.outline().await;
    stage.browser.refresh().await.unwrap();
    assert_eq!(followed, stage.outline().await);
}

async fn a_late_reply_does_not_undo_a_newer_one(stage: &mut Stage) {
    stage.open("/tasks").await;
    stage.browser.evaluate("spy.held = spy.late = []").await;
    stage.wire.cut_streams(true);
    stage.until("spy.late.length > 0").await;
    stage.browser.evaluate("spy.held = null").await;

    // No event tells of this task, and the poll is stuck: only the fetch on opening can show it.
    stage.put("newer").await;
    stage.wire.cut_streams(false);
    stage.browser.shows("newer").await;
    stage.rests().await;

    let release = "const parse = DOMParser.prototype.parseFromString, done = arguments[0];
        DOMParser.prototype.parseFromString = function (...given) {
            const page = parse.apply(this, given);
            setTimeout(() => done(document.body.innerText), 0);
            return page;
        };
        spy.late[0]();";
    let text = stage.browser.execute_async(release, Vec::new()).await.unwrap();
    assert!(text.as_str().unwrap().contains("newer"), "{text}");
}

async fn a_hidden_tab_makes_no_requests(stage: &mut Stage) {
    for (is_cut, task) in [(false, "unseen-live"), (true, "unseen-polling")] {
        stage.open("/tasks").await;
        stage.wire.cut_streams(is_cut);
        stage.is(if is_cut { "polling" } else { "live" }).await;
        stage.browser.minimize_window().await.unwrap();
        stage.is("paused").await;
        eventually("the stream's end", async || stage.wire.traffic().streams_open == 0).await;
        assert_eq!(stage.browser.evaluate("[document.hidden, spy.pending.size]").await, json!([true, 0]));

        // With no stream and no timer, nothing is left that could ask.
        let before = stage.wire.traffic();
        stage.put(task).await;
        assert!(!stage.browser.text().await.contains(task));
        // A poll that was sent just before the tab was hidden may reach the relay after it.
        assert!(is_cut || stage.wire.traffic() == before, "{before:?}, then {:?}", stage.wire.traffic());

        stage.wire.cut_streams(false);
        stage.browser.set_window_size(1280, 800).await.unwrap();
        stage.browser.shows(task).await;
        stage.rests().await;
    }
}

async fn a_page_whose_session_ends_goes_to_sign_in(stage: &mut Stage) {
    stage.open("/tasks").await;
    stage.browser.delete_all_cookies().await.unwrap();
    stage.put("secret").await;
    stage.browser.shows("open the link that it prints").await;
    stage.browser.photograph("sign-in-local").await;

    let site = Site::start(&stage.deployment).await;
    stage.browser.goto(&site.url("/")).await.unwrap();
    stage.browser.photograph("sign-in").await;
    site.sign_in_browser(&stage.browser, &stage.deployment.token_text("acme", "owner")).await;
    stage.is("live").await;
}
