//! People sign in at a real OpenID Connect provider. It says who they are, and Belay says what they may do.

use belay_api::Reason;
use serde_json::{Value, json};
use tonic::{Code, Status};

use crate::support::api::{Api, text};
use crate::support::deployment::Deployment;
use crate::support::issuer::{AUDIENCE, Issuer};
use crate::support::platform::{facts, refused};

struct Stage {
    issuer: Issuer,
    deployment: Deployment,
    api: Api,
}

impl Stage {
    /// A company with one task, and an operator `ada` whose subject is `sub-ada`.
    async fn new(settings: &str) -> Self {
        let issuer = Issuer::start().await;
        let url = &issuer.url;
        let oidc = format!("[authority.oidc]\nissuer = '{url}'\naudience = '{AUDIENCE}'\ncool_down = '0s'\n{settings}");
        let deployment = Deployment::with(&oidc, None).await;
        deployment.platform().put("task", facts("")).await;
        let stage = Self { issuer, api: Api::of(&deployment), deployment };
        stage.put_member("acme", "ada", "ROLE_OPERATOR").await;
        stage
    }

    fn owner(&self, company: &str) -> Api {
        self.api.with(&self.deployment.token_text(company, "owner"))
    }

    /// Returns the company's id.
    async fn put_member(&self, company: &str, name: &str, role: &str) -> String {
        let member = json!({ "name": name, "role": role, "oidc_subject": format!("sub-{name}") });
        text(&self.owner(company).call("PutMember", member).await, "/principal/company_id")
    }

    async fn sign_in(&self, name: &str) -> Api {
        self.api.with(&self.issuer.sign_in(&format!("sub-{name}")).await)
    }
}

async fn read_task(caller: &Api) -> Result<Value, Status> {
    caller.try_call("GetTask", json!({ "task_id": "task" })).await
}

async fn who(caller: &Api) -> Value {
    caller.call("WhoAmI", json!({})).await["principal"].take()
}

#[track_caller]
fn assert_refused(reply: Result<Value, Status>, code: Code, cause: &str) {
    let status = reply.expect_err(cause);
    assert!(status.code() == code && status.message().contains(cause), "{status}, not {code:?} with {cause:?}");
}

#[tokio::test]
async fn a_person_who_signs_in_has_the_rights_of_their_role() {
    let stage = Stage::new("").await;
    let ada = stage.sign_in("ada").await;
    assert_eq!(who(&ada).await["name"], "ada");
    read_task(&ada).await.unwrap();
    stage.deployment.platform().start("task").await;
    let stop = json!({ "task_id": "task" });
    let create = json!({ "stored_name": "files" });
    assert_eq!(refused(ada.try_call("CreateWorkspace", create.clone()).await), Reason::PermissionDenied);

    stage.put_member("acme", "ada", "ROLE_VIEWER").await;
    assert_eq!(refused(ada.try_call("StopRun", stop.clone()).await), Reason::PermissionDenied);
    stage.put_member("acme", "ada", "ROLE_ADMIN").await;
    ada.call("StopRun", stop).await;
    ada.call("CreateWorkspace", create).await;
}

#[tokio::test]
async fn only_a_members_current_token_for_belay_is_accepted() {
    let (stage, other_issuer) = tokio::join!(Stage::new(""), Issuer::start());
    for (token, cause) in [
        (stage.issuer.sign_in("sub-stranger").await, "member"),
        (stage.issuer.sign_in("owner").await, "member"),
        (stage.issuer.sign_in_to_another_app("sub-ada").await, "audience"),
        (stage.issuer.expired_token("sub-ada").await, "expired"),
        (other_issuer.sign_in("sub-ada").await, "another issuer"),
    ] {
        assert_refused(read_task(&stage.api.with(&token)).await, Code::Unauthenticated, cause);
        let logs = stage.deployment.services.iter().map(|service| service.process.log()).collect::<String>();
        assert!(token.split('.').all(|part| !logs.contains(part)), "{logs}");
    }
}

#[tokio::test]
async fn a_new_key_at_the_issuer_needs_no_restart() {
    let mut stage = Stage::new("").await;
    stage.put_member("acme", "bo", "ROLE_VIEWER").await;
    read_task(&stage.sign_in("ada").await).await.unwrap();
    // Not used yet, since authority keeps its answer about a token for a moment.
    let old_key = stage.sign_in("bo").await;

    stage.issuer.restart().await;
    read_task(&stage.sign_in("ada").await).await.unwrap();
    assert_refused(read_task(&old_key).await, Code::Unauthenticated, "not signed with a key");
}

#[tokio::test]
async fn a_removed_member_is_refused_and_their_stream_closes() {
    let stage = Stage::new("").await;
    let ada = stage.sign_in("ada").await;
    let mut watch = ada.open("WatchTask", json!({ "task_id": "task" })).await.unwrap();
    watch.next().await.unwrap();

    stage.owner("acme").call("RemovePrincipal", json!({ "name": "ada" })).await;
    assert_refused(watch.next().await, Code::Unauthenticated, "member");
    assert_refused(read_task(&ada).await, Code::Unauthenticated, "member");
    assert_refused(read_task(&stage.sign_in("ada").await).await, Code::Unauthenticated, "member");
}

#[tokio::test]
async fn a_person_in_two_companies_chooses_with_the_header() {
    let stage = Stage::new("").await;
    stage.deployment.bootstrap("rival").await;
    stage.deployment.bootstrap("third").await;
    let acme = stage.put_member("acme", "ada", "ROLE_VIEWER").await;
    let rival = stage.put_member("rival", "ada", "ROLE_ADMIN").await;
    let third = text(&who(&stage.owner("third")).await, "/company_id");
    let ada = stage.sign_in("ada").await;

    assert_eq!(who(&ada.within(&acme)).await["role"], "ROLE_VIEWER");
    assert_eq!(who(&ada.within(&rival)).await["role"], "ROLE_ADMIN");
    read_task(&ada.within(&acme)).await.unwrap();
    assert_eq!(refused(read_task(&ada.within(&rival)).await), Reason::NotFound);
    assert_refused(read_task(&ada.within(&third)).await, Code::Unauthenticated, "member");
    assert_refused(read_task(&ada).await, Code::Unauthenticated, "belay-company");
}

/// A company binds a subject without that person's consent.
#[tokio::test]
async fn a_company_cannot_draw_in_the_calls_of_a_stranger() {
    let stage = Stage::new("").await;
    stage.deployment.bootstrap("rival").await;
    stage.put_member("rival", "bo", "ROLE_ADMIN").await;
    let instance_admin = stage.api.with(&stage.deployment.token_text("acme", "instance-admin"));
    instance_admin.call("PutInstanceAdmin", json!({ "name": "root", "oidc_subject": "sub-root" })).await;

    let acme = stage.put_member("acme", "root", "ROLE_VIEWER").await;
    let root = stage.sign_in("root").await;
    assert_eq!(who(&root).await["company_id"], "");
    assert_eq!(who(&root.within(&acme)).await["role"], "ROLE_ADMIN");

    let older = json!({ "name": "ada", "role": "ROLE_ADMIN", "oidc_subject": "sub-bo" });
    stage.owner("acme").call("PutMember", older).await;
    let create = stage.sign_in("bo").await.try_call("CreateWorkspace", json!({ "stored_name": "plans" })).await;
    assert_refused(create, Code::Unauthenticated, "belay-company");
}

#[tokio::test]
async fn known_keys_and_belays_own_tokens_outlast_the_issuer() {
    // Every use asks the issuer again, so a call succeeds only if the keys survive a failed refresh.
    let mut stage = Stage::new("refresh_after = '0s'").await;
    stage.put_member("acme", "bo", "ROLE_VIEWER").await;
    let (ada, bo) = (stage.sign_in("ada").await, stage.sign_in("bo").await);
    read_task(&ada).await.unwrap();
    stage.issuer.restart().await;
    let new_key = stage.sign_in("ada").await;
    stage.issuer.stop().await;

    read_task(&bo).await.unwrap();
    assert_refused(read_task(&new_key).await, Code::Unavailable, "OIDC issuer");
    read_task(&stage.owner("acme")).await.unwrap();

    // Authority starts without the issuer, and finds it later.
    stage.deployment.service("authority").process.kill().await;
    stage.deployment.revive("authority").await;
    stage.api = Api::of(&stage.deployment);
    who(&stage.owner("acme")).await;
    stage.issuer.restart().await;
    assert_eq!(who(&stage.sign_in("ada").await).await["name"], "ada");
}
