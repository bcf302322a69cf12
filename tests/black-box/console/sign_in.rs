//! Signing in at a real OpenID Connect provider, and by the link that a command prints.

use reqwest::{Method, Url};
use rustix::process::Signal;
use serde_json::json;

use super::site::{Reply, Site, Visit};
use crate::support::api::{Api, text};
use crate::support::deciding::scenarios;
use crate::support::deployment::Deployment;
use crate::support::eventually;
use crate::support::issuer::{AUDIENCE, CLIENT_SECRET, Issuer, approve};
use crate::support::machine::Machine;
use crate::support::platform::facts;
use crate::support::process::Process;
use crate::support::tools::Port;

struct Stage {
    issuer: Issuer,
    deployment: Deployment,
    site: Site,
    _port: Port,
}

impl Stage {
    /// Two companies, each with a task of its own name.
    async fn start() -> Self {
        let port = Port::reserve();
        let public_url = format!("http://127.0.0.1:{port}");
        let issuer = Issuer::for_console(&public_url).await;
        let oidc = format!("[authority.oidc]\nissuer = '{}'\naudience = '{AUDIENCE}'", issuer.url);
        let deployment = Deployment::with(&oidc, None).await;
        deployment.bootstrap("globex").await;
        for company in ["acme", "globex"] {
            deployment.client(deployment.token(company, "platform")).put(company, facts("")).await;
        }
        std::fs::write(deployment.path("client.secret"), CLIENT_SECRET).unwrap();
        let mut command = Site::command(&deployment);
        command.env("BELAY_LISTEN", format!("127.0.0.1:{port}")).env("BELAY_CONSOLE__PUBLIC_URL", public_url);
        command.env("BELAY_CONSOLE__OIDC__ISSUER", &issuer.url).env("BELAY_CONSOLE__OIDC__CLIENT_ID", AUDIENCE);
        command.env("BELAY_CONSOLE__OIDC__CLIENT_SECRET_FILE", deployment.path("client.secret"));
        let site = Site::spawn(command.env("BELAY_TELEMETRY__LOG", "warn,belay=trace")).await;
        Self { issuer, deployment, site, _port: port }
    }

    /// Makes an operator whose subject is their name, and returns the company's id.
    async fn member(&self, company: &str, name: &str) -> String {
        let owner = Api::of(&self.deployment).with(&self.deployment.token_text(company, "owner"));
        let member = json!({ "name": name, "role": "ROLE_OPERATOR", "oidc_subject": name });
        text(&owner.call("PutMember", member).await, "/principal/company_id")
    }
}

/// Follows the sign-in page's button, and returns the request that it makes of the issuer.
async fn begin(visit: &Visit) -> Url {
    let button = visit.get("/sign-in?next=%2Fgates").await.after(r#"<a class="button primary" href=""#);
    visit.get(&button).await.location().parse().unwrap()
}

async fn sign_in(visit: &Visit, person: &str) -> Reply {
    visit.get(approve(begin(visit).await, person).await.as_str()).await
}

#[tokio::test]
async fn people_sign_in_at_the_issuer() {
    scenarios!(Stage::start().await;
        a_member_comes_back_to_their_page,
        a_stranger_is_told_why_not,
        an_answer_counts_only_for_the_attempt_that_asked,
        a_member_of_two_companies_chooses,
        an_instance_admin_chooses_among_all,
        belay_console_uses_the_callers_own_token,
        an_issuer_that_is_down_is_named,
    );
}

async fn a_member_comes_back_to_their_page(stage: &mut Stage) {
    stage.member("acme", "ada").await;
    let visit = Visit::to(&stage.site.origin);
    assert_eq!(sign_in(&visit, "ada").await.location(), "/gates");
    visit.get("/task?id=acme").await.says(200, ">ada<");

    // A token that stops working is renewed at the issuer, with no page between.
    stage.deployment.admin("owner").remove("ada").await.unwrap();
    eventually("the session's end", async || visit.get("/gates").await.status == 303).await;
    assert_eq!(visit.get("/gates").await.location(), "/sign-in/issuer?next=%2Fgates");
}

async fn a_stranger_is_told_why_not(stage: &mut Stage) {
    let visit = Visit::to(&stage.site.origin);
    sign_in(&visit, "stranger").await.says(401, "member");
    assert_eq!(visit.get("/").await.location(), "/sign-in");
}

async fn an_answer_counts_only_for_the_attempt_that_asked(stage: &mut Stage) {
    stage.member("acme", "bo").await;
    let (visit, other) = (Visit::to(&stage.site.origin), Visit::to(&stage.site.origin));
    let parameter = |url: &Url, name: &str| url.query_pairs().find(|pair| pair.0 == name).unwrap().1.into_owned();
    let answer = approve(begin(&visit).await, "bo").await;
    let (code, state) = (parameter(&answer, "code"), parameter(&begin(&other).await, "state"));
    other.get(answer.as_str()).await.says(400, "not begun in this browser");
    // With the right state, the code still needs the verifier of its own attempt.
    other.get(&format!("/sign-in/callback?state={state}&code={code}")).await.says(502, "invalid_grant");

    let with_another_nonce = begin(&visit).await.as_str().replace("&nonce=", "&nonce=other");
    visit.get(approve(with_another_nonce.parse().unwrap(), "bo").await.as_str()).await.says(502, "another sign-in");

    let state = parameter(&begin(&visit).await, "state");
    visit.get(&format!("/sign-in/callback?state={state}&error=access_denied")).await.says(403, "access_denied");
    assert_eq!([visit.get("/").await.location(), other.get("/").await.location()], ["/sign-in"; 2]);
    stage.site.process.says("another sign-in").await;
    assert!(!stage.site.process.log().contains(&code));
}

async fn a_member_of_two_companies_chooses(stage: &mut Stage) {
    let (acme, globex) = (stage.member("acme", "cy").await, stage.member("globex", "cy").await);
    let mut visit = Visit::to(&stage.site.origin);
    let choice = sign_in(&visit, "cy").await.location().to_owned();
    assert_eq!(visit.get("/gates").await.location(), choice);
    visit.get(&choice).await.says(200, &format!(r#"value="{globex}"><bdi>globex<"#));
    visit.read_form_token(&choice).await;
    assert_eq!(visit.post(&choice, &[("company", &globex)]).await.location(), "/gates");
    visit.get("/task?id=globex").await.says(200, "Switch company");
    assert_eq!(visit.get("/task?id=acme").await.status, 404);

    // Signing in again keeps the company and the open forms. Another company ends those forms.
    visit.read_form_token("/").await;
    assert_eq!(sign_in(&visit, "cy").await.location(), "/gates");
    assert_eq!(visit.post(&choice, &[("company", &acme)]).await.location(), "/gates");
    assert_eq!(visit.get("/task?id=acme").await.status, 200);
    assert_eq!(visit.post("/sign-out", &[]).await.status, 403);
}

async fn an_instance_admin_chooses_among_all(stage: &mut Stage) {
    let mut visit = Visit::to(&stage.site.origin);
    let reply = visit.offer(&stage.deployment.token_text("acme", "instance-admin"), "/sign-in").await;
    let page = visit.get(reply.location()).await;
    page.says(200, ">acme<");
    page.says(200, ">globex<");
    visit.read_form_token(reply.location()).await;
    visit.post(reply.location(), &[("company", "acme")]).await.says(400, "UUID");
    visit.post(reply.location(), &[("company", &page.after(r#"name="company" value=""#))]).await;
    visit.get("/").await.says(200, "Switch company");
}

async fn belay_console_uses_the_callers_own_token(stage: &mut Stage) {
    let (machine, deployment) = (Machine::new(), &stage.deployment);
    let console = |token: &str| {
        let mut command = machine.belay(&["console", "--json"]);
        deployment.reach(&mut command).env("BELAY_AUTHORITY_ADDRESS", deployment.address("authority").to_string());
        Process::spawn(command.env("BELAY_TOKEN", token))
    };
    console("wrong").output().await.exited(1).said("token");

    let process = console(&deployment.token_text("globex", "owner"));
    let link = text(&serde_json::from_str(&process.prints("link").await).unwrap(), "/link");
    let visit = Visit::to(&link);
    assert_eq!(visit.get(&link).await.location(), "/");
    assert_eq!([visit.get("/task?id=globex").await.status, visit.get("/task?id=acme").await.status], [200, 404]);
    assert!(!machine.home.exists());
}

async fn an_issuer_that_is_down_is_named(stage: &mut Stage) {
    let visit = Visit::to(&stage.site.origin);
    let answer = approve(begin(&visit).await, "bo").await;
    stage.issuer.stop().await;
    visit.get(answer.as_str()).await.says(502, "at the issuer failed");
}

#[tokio::test]
async fn a_printed_link_signs_in_once_and_only_at_its_own_console() {
    let machine = Machine::with_home().await;
    let dev = Process::spawn(&mut machine.belay(&["dev"]));
    let link = dev.prints("/sign-in/link").await.trim().to_owned();
    let (visit, late) = (Visit::to(&link), Visit::to(&link));
    assert_eq!(visit.get("/").await.location(), "/sign-in");
    visit.get("/sign-in/link?code=guess").await.says(401, "belay console");

    let entered = visit.get(&link).await;
    visit.get(entered.location()).await.says(200, ">owner<");
    late.get(&link).await.says(401, "has been used");
    assert_eq!(late.get("/").await.location(), "/sign-in");
    assert_eq!(visit.get(&link).await.location(), "/", "whoever used it is not told off for a second click");

    // The cookie is for a host name that no other server has, is too short for a token, and opens no other console.
    let console = Process::spawn(&mut machine.belay(&["console"]));
    let second = console.prints("/sign-in/link").await.trim().to_owned();
    let host = |link: &str| Url::parse(link).unwrap().host_str().unwrap().to_owned();
    assert!(host(&link).ends_with(".localhost") && host(&link) != host(&second));
    let (cookie, attributes) = entered.header("set-cookie").split_once(';').unwrap();
    let token = std::fs::read_to_string(machine.home.join("keys/owner.token")).unwrap();
    assert!(!attributes.contains("Domain") && cookie.len() < token.len(), "{cookie}");
    let other = Visit::to(&second);
    assert_eq!(Reply::to(other.request(Method::GET, "/").header("cookie", cookie)).await.location(), "/sign-in");
    other.get(other.get(&second).await.location()).await.says(200, ">owner<");

    let port = Url::parse(&link).unwrap().port().unwrap().to_string();
    machine.call(&["console", "--port", &port]).await.exited(1).said_only(&["cannot listen", &port]);
    for (process, link) in [(console, second), (dev, link)] {
        process.signal(Signal::INT);
        assert!(!process.output().await.exited(0).stderr.contains(link.rsplit('=').next().unwrap()));
    }
}
