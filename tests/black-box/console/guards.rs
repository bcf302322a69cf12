//! What the console refuses, and what it says on every reply.

use belay_api::authority::Role;
use reqwest::Method;
use rustix::process::Signal;

use super::site::{Reply, Site, Visit};
use crate::support::deciding::scenarios;
use crate::support::deployment::Deployment;
use crate::support::issuer::browser;
use crate::support::machine::Machine;
use crate::support::platform::facts;
use crate::support::process::Process;
use crate::support::tools::Port;
use crate::support::{eventually, in_time};
use crate::tls::pki::{Authority, Mount};

struct Stage {
    deployment: Deployment,
    site: Site,
    owner: Visit,
}

impl Stage {
    async fn start() -> Self {
        let deployment = Deployment::start().await;
        let site = Site::spawn(Site::command(&deployment).env("BELAY_TELEMETRY__LOG", "warn,belay=trace")).await;
        Self { owner: site.sign_in(&deployment.token_text("acme", "owner")).await, deployment, site }
    }
}

#[tokio::test]
async fn every_request_passes_the_guards() {
    scenarios!(Stage::start().await;
        a_stranger_is_sent_to_sign_in_and_back,
        a_bad_token_is_refused_with_its_cause,
        a_session_is_sealed_and_any_replica_serves_it,
        a_form_from_elsewhere_is_refused,
        another_host_name_is_refused,
        every_reply_has_the_policy,
        a_revoked_token_ends_its_session_and_its_stream,
        an_outage_is_a_page_and_signs_nobody_out,
        shutdown_ends_streams_and_no_token_was_logged,
    );
}

async fn a_stranger_is_sent_to_sign_in_and_back(Stage { deployment, site, .. }: &mut Stage) {
    let (mut visit, token) = (Visit::to(&site.origin), deployment.token_text("acme", "owner"));
    visit.get("/events").await.says(401, "Sign in again");
    let form = visit.get("/task?id=a%26b").await.location().to_owned();
    assert_eq!(visit.get(&form).await.after(r#"method="post" action=""#), form);
    assert_eq!(visit.offer(&format!(" {token}\n"), &form).await.location(), "/task?id=a%26b");
    assert_eq!(visit.offer(&token, "/sign-in?next=//example.invalid").await.location(), "/");

    visit.read_form_token("/").await;
    assert_eq!(visit.post("/sign-out", &[]).await.location(), "/sign-in");
    assert_eq!(visit.get("/").await.location(), "/sign-in");
}

async fn a_bad_token_is_refused_with_its_cause(Stage { deployment, site, .. }: &mut Stage) {
    let mut visit = Visit::to(&site.origin);
    let reply = visit.offer("<b>guess</b>", "/sign-in").await;
    reply.says(401, r#"role="alert""#);
    assert!(!reply.body.contains("guess"));
    visit.offer("a\0b", "/sign-in").await.says(401, "characters that no token has");
    visit.offer(&deployment.token_text("acme", "recovery"), "/sign-in").await.says(403, "no company");
    visit.get("/sign-in/link?code=").await.says(401, "link has been used");
    assert_eq!(visit.get("/").await.location(), "/sign-in");
}

async fn a_session_is_sealed_and_any_replica_serves_it(Stage { deployment, site, .. }: &mut Stage) {
    let token = deployment.token_text("acme", "owner");
    let reply = Visit::to(&site.origin).offer(&token, "/sign-in").await;
    let (cookie, attributes) = reply.header("set-cookie").split_once(';').unwrap();
    assert!(attributes.contains("HttpOnly") && attributes.contains("SameSite=Lax"), "{attributes}");
    assert!(token.split('.').all(|part| !cookie.contains(part)));

    let replica = Site::start(deployment).await;
    let with = |cookie: &str| {
        Reply::to(Visit::to(&replica.origin).request(Method::GET, "/").header("cookie", cookie.as_bytes()))
    };
    with(&format!("other=\u{e9}; {cookie}")).await.says(200, "Sign out");
    assert_eq!(with(&cookie.replacen('=', "=AAAA", 1)).await.location(), "/sign-in");
}

async fn a_form_from_elsewhere_is_refused(Stage { deployment, site, owner }: &mut Stage) {
    let token = deployment.token_text("acme", "owner");
    let (own, others) = (owner.form_token.as_str(), site.sign_in(&token).await.form_token);
    // The guards come before any route, so they hold for forms that do not exist yet.
    for path in ["/sign-out", "/sign-in/company", "/no-such-form"] {
        let send = |form_token: &str, name: &str, value: &str| {
            Reply::to(owner.request(Method::POST, path).header(name, value).form(&[("form_token", form_token)]))
        };
        for (name, value) in [("origin", "http://127.0.0.1:1"), ("origin", "null"), ("sec-fetch-site", "same-site")] {
            send(own, name, value).await.says(403, "another origin");
        }
        for wrong in ["", &others] {
            send(wrong, "origin", &site.origin).await.says(403, "not from your present sign-in");
        }
    }
    owner.post("/no-such-form", &[]).await.says(404, "no page");
    owner.post("/no-such-form", &[("text", &"x".repeat(1 << 20))]).await.says(413, "at most 1 MiB");
    Visit::to(&site.origin).post("/sign-in", &[("token", &token)]).await.says(403, "nothing was done");
}

async fn another_host_name_is_refused(Stage { owner, .. }: &mut Stage) {
    for path in ["/", "/sign-in", "/events"] {
        let reply = Reply::to(owner.request(Method::GET, path).header("host", "example.invalid")).await;
        reply.says(421, "console.public_url");
    }
}

async fn every_reply_has_the_policy(Stage { site, owner, .. }: &mut Stage) {
    let script = owner.get("/").await.after(r#"<script type="module" src=""#);
    assert!(owner.get(&script).await.header("cache-control").contains("immutable"));
    let replies = [
        (200, owner.get("/").await),
        (200, owner.get("/assets/older/console.js").await),
        (303, Visit::to(&site.origin).get("/").await),
        (400, owner.get("/sign-in/link").await),
        (404, owner.get("/grpc.health.v1.Health/Check").await),
        (405, owner.get("/sign-out").await),
    ];
    for (status, reply) in replies {
        reply.says(status, if status >= 400 { "<h1>" } else { "" });
        let policy = reply.header("content-security-policy");
        assert!(policy.contains("default-src 'none'") && policy.contains("frame-ancestors 'none'"), "{policy}");
        assert!(!policy.contains("unsafe"), "{policy}");
        let headers = ["cache-control", "x-content-type-options", "referrer-policy"].map(|name| reply.header(name));
        assert_eq!(headers, ["no-store", "nosniff", "same-origin"]);
    }
}

/// Reads a stream until it has said something, or has ended.
async fn hears(stream: &mut reqwest::Response, text: &str) -> bool {
    let mut heard = String::new();
    while let Some(piece) = in_time(text, stream.chunk()).await.unwrap() {
        heard += &String::from_utf8_lossy(&piece);
        if heard.contains(text) {
            return true;
        }
    }
    false
}

async fn a_revoked_token_ends_its_session_and_its_stream(Stage { deployment, site, .. }: &mut Stage) {
    let admin = deployment.admin("owner");
    admin.put_member("vi", Role::Viewer).await.unwrap();
    let (token, credential) = admin.create_token("vi", &[]).await.unwrap();
    let visit = site.sign_in(&token).await;
    let mut stream = visit.request(Method::GET, "/events").send().await.unwrap();
    deployment.platform().put("news", facts("")).await;
    assert!(hears(&mut stream, r#""news""#).await);

    admin.revoke(&credential).await.unwrap();
    assert!(!hears(&mut stream, "the end").await);
    eventually("the session's end", async || visit.get("/").await.status == 303).await;
    visit.post("/no-such-form", &[]).await.says(401, "Nothing was done");
}

async fn an_outage_is_a_page_and_signs_nobody_out(Stage { deployment, owner, .. }: &mut Stage) {
    deployment.service("authority").process.kill().await;
    let reply = owner.get("/").await;
    deployment.revive("authority").await;
    reply.says(503, "Belay is not answering");
    reply.says(503, "data-live");
    eventually("the inbox", async || owner.get("/").await.status == 200).await;
}

async fn shutdown_ends_streams_and_no_token_was_logged(Stage { deployment, site, owner }: &mut Stage) {
    let mut stream = owner.request(Method::GET, "/events").send().await.unwrap();
    assert!(hears(&mut stream, "data:").await);
    site.process.signal(Signal::TERM);
    // A stream that was only cut off at the exit would fail to be read.
    assert!(!hears(&mut stream, "the end").await);
    assert_eq!(site.process.exit().await, Some(0));
    let log = site.process.log();
    assert!(deployment.token_text("acme", "owner").split('.').all(|part| !log.contains(part)), "{log}");
}

/// A console whose peers are down.
fn alone(machine: &Machine, peers: &Port, settings: &str) -> tokio::process::Command {
    let peer = format!("'http://127.0.0.1:{peers}'");
    let base = format!("listen = '127.0.0.1:0'\npeers = {{ authority = {peer}, recovery = {peer} }}");
    machine.write("belay.toml", &format!("{base}\n{settings}"));
    machine.write("secret", &"s".repeat(32));
    machine.belay(&["serve", "console", "--config", "belay.toml"])
}

#[tokio::test]
async fn under_mutual_tls_a_browser_needs_no_certificate() {
    let (machine, peers, authority) = (Machine::new(), Port::reserve(), Authority::new("ours"));
    let mount = Mount::new(&authority.issue());
    let settings = format!("console.secret_file = 'secret'\n{}", mount.settings());
    let site = Site::spawn(alone(&machine, &peers, &settings).env("BELAY_TLS__MUTUAL", "true")).await;
    let root = reqwest::Certificate::from_pem(authority.pem().as_bytes()).unwrap();
    let reply = Reply::to(browser().tls_certs_only([root]).build().unwrap().get(site.url("/sign-in"))).await;
    let cookie = reply.header("set-cookie");
    assert!(
        site.origin.starts_with("https:") && cookie.starts_with("__Host-") && cookie.contains("Secure"),
        "{cookie}"
    );

    let behind_a_proxy = Site::spawn(alone(&machine, &peers, &settings).env("BELAY_CONSOLE__TLS", "false")).await;
    assert!(behind_a_proxy.origin.starts_with("http:"));
}

#[tokio::test]
async fn a_bad_setting_is_named() {
    let (machine, peers) = (Machine::new(), Port::reserve());
    machine.write("short", "too short");
    let issuer = format!("oidc = {{ issuer = 'http://127.0.0.1:{peers}', client_id = 'belay' }}");
    for (settings, cause) in [
        ("", "console.secret_file is not set"),
        ("console.secret_file = 'short'", "at least 32"),
        ("console = { secret_file = 'secret', public_url = 'https://example.invalid/belay' }", "no path"),
        (&format!("console = {{ secret_file = 'secret', {issuer} }}"), "needs console.public_url"),
    ] {
        Process::spawn(&mut alone(&machine, &peers, settings)).output().await.exited(2).said_only(&[cause]);
    }
}
