//! Managing companies, members, agents, services and grants.

use belay_api::Reason;
use belay_api::authority::*;
use belay_client::{Connection, request_id};

use crate::support::admin::Admin;
use crate::support::deployment::Deployment;
use crate::support::eventually;
use crate::support::platform::refused;

#[tokio::test]
async fn an_instance_admin_makes_a_company_whose_owner_then_runs_it() {
    let deployment = Deployment::start().await;
    let root = deployment.admin("instance-admin");
    let create = CreateCompanyRequest {
        request_id: request_id(),
        name: "globex".into(),
        owner_name: "gus".into(),
        ..Default::default()
    };
    let created = root.principals().create_company(create.clone()).await.unwrap().into_inner();
    assert_eq!(root.principals().create_company(create.clone()).await.unwrap().into_inner(), created);
    let again = CreateCompanyRequest { request_id: request_id(), ..create };
    assert_eq!(refused(root.principals().create_company(again).await), Reason::NameTaken);
    let first =
        root.principals().list_companies(ListCompaniesRequest { page_size: 1, ..Default::default() }).await.unwrap();
    let rest = ListCompaniesRequest { page_size: 1, page_token: first.get_ref().next_page_token.clone() };
    let rest = root.principals().list_companies(rest).await.unwrap().into_inner();
    assert_eq!(first.into_inner().companies[0].name, "acme");
    assert_eq!((rest.companies, rest.next_page_token), (Vec::from_iter(created.company.clone()), String::new()));

    let company = created.company.unwrap().id;
    assert_eq!(refused(root.put_member("ada", Role::Admin).await), Reason::InvalidArgument, "no company is named");
    let visitor = deployment.admin_with(root.token.clone().for_company(&company).unwrap());
    let gus = deployment.admin_with(visitor.token_for("gus").await);
    let service =
        PutServiceRequest { request_id: request_id(), name: "runner".into(), kind: PrincipalKind::Platform.into() };
    gus.principals().put_service(service).await.unwrap();
    deployment.client(gus.token_for("runner").await).put("t", Default::default()).await;
    let listed =
        gus.principals().list_principals(ListPrincipalsRequest::default()).await.unwrap().into_inner().principals;
    assert_eq!(listed.iter().map(|it| it.name.as_str()).collect::<Vec<_>>(), ["gus", "runner"]);

    let intruder = deployment.admin_with(deployment.token("acme", "owner").for_company(&company).unwrap());
    assert_eq!(refused(intruder.who().await), Reason::Unauthenticated);
}

#[tokio::test]
async fn an_admin_cannot_become_or_unseat_an_owner() {
    let deployment = Deployment::start().await;
    let owner = deployment.admin("owner");
    let admin = deployment.admin_with(deployment.member("ada", Role::Admin).await.token);
    owner.put_member("second", Role::Owner).await.unwrap();
    let (_, owners_credential) = owner.create_token("second", &[]).await.unwrap();
    for reason in [
        refused(admin.put_member("ada", Role::Owner).await),
        refused(admin.put_member("second", Role::Viewer).await),
        refused(admin.put_member("second", Role::Owner).await),
        refused(admin.remove("second").await),
        refused(admin.create_token("second", &[]).await),
        refused(admin.revoke(&owners_credential).await),
    ] {
        assert_eq!(reason, Reason::PermissionDenied);
    }
    admin.put_member("bea", Role::Admin).await.unwrap();
    let logged = "SELECT count(*) FROM belay_authority.decisions WHERE decision <> 1 AND resource = 'principal ada'";
    eventually("the attempt to be logged", async || deployment.count(logged).await == 1).await;

    let platform = deployment.admin("platform");
    assert_eq!(refused(platform.put_agent("ada", "owner", Trust::Low).await), Reason::NameTaken);
    assert_eq!(refused(platform.create_token("ada", &[]).await), Reason::PermissionDenied);
    assert_eq!(refused(platform.remove("ada").await), Reason::PermissionDenied);
    assert_eq!(refused(platform.put_agent("bot", "platform", Trust::Low).await), Reason::NotFound);
}

#[tokio::test]
async fn one_owner_and_one_instance_admin_always_remain() {
    let deployment = Deployment::start().await;
    let (owner, root) = (deployment.admin("owner"), deployment.admin("instance-admin"));
    assert_eq!(refused(owner.remove("owner").await), Reason::LastOwner);
    assert_eq!(refused(owner.put_member("owner", Role::Admin).await), Reason::LastOwner);
    assert_eq!(refused(root.remove("instance-admin").await), Reason::LastOwner);
    assert_eq!(refused(root.remove("recovery").await), Reason::InvalidArgument);

    let second = deployment.admin_with(deployment.member("second", Role::Owner).await.token);
    let (a, b) = tokio::join!(owner.put_member("owner", Role::Viewer), second.put_member("second", Role::Viewer));
    assert!(a.is_ok() != b.is_ok(), "{a:?} {b:?}");

    let put = PutInstanceAdminRequest { request_id: request_id(), name: "next".into(), oidc_subject: None };
    root.principals().put_instance_admin(put).await.unwrap();
    let next = deployment.admin_with(root.token_for("next").await);
    next.remove("instance-admin").await.unwrap();
    assert_eq!(refused(root.who().await), Reason::Unauthenticated);
    deployment.bootstrap("acme").await;
    assert_eq!(deployment.admin("instance-admin").who().await.unwrap().name, "next", "there is always a way back in");
}

#[tokio::test]
async fn neither_a_grant_nor_a_token_comes_back_unasked() {
    let deployment = Deployment::start().await;
    let owner = deployment.admin("owner");
    let olga = deployment.admin_with(deployment.member("olga", Role::Operator).await.token);
    assert_eq!(owner.grant("olga", "runtime:manage", true).await.unwrap().grants, ["runtime:manage"]);
    assert_eq!(owner.put_member("olga", Role::Operator).await.unwrap().grants.len(), 1);
    owner.put_member("olga", Role::Viewer).await.unwrap();
    assert_eq!(refused(owner.grant("olga", "runtime:manage", true).await), Reason::NotGrantable);
    assert_eq!(refused(owner.grant("olga", "root", true).await), Reason::InvalidArgument);
    assert!(owner.put_member("olga", Role::Operator).await.unwrap().grants.is_empty());

    owner.grant("olga", "tools:manage_connections", true).await.unwrap();
    owner.remove("olga").await.unwrap();
    assert_eq!(refused(owner.remove("olga").await), Reason::NotFound);
    assert!(owner.put_member("olga", Role::Operator).await.unwrap().grants.is_empty());
    assert_eq!(refused(olga.who().await), Reason::Unauthenticated);
    let audited = "SELECT count(*) FROM belay_authority.audit WHERE subject = 'olga' AND actor LIKE 'person:%'";
    assert_eq!(deployment.count(audited).await, 8, "what changed nothing, or was refused, is not audited");
}

#[tokio::test]
async fn a_queued_change_does_not_undo_its_authors_demotion() {
    let deployment = Deployment::start().await;
    let owner = deployment.admin("owner");
    let replica = deployment.serve("authority", "127.0.0.1:0").await;
    let token = deployment.member("ada", Role::Admin).await.token;
    let ada = Admin { connection: Connection::new(&replica.address, None).unwrap(), token };

    // The demotion has the company's lock and waits for her row. Her own change is permitted, and waits behind it.
    let mut blocker = deployment.database.begin().await.unwrap();
    sqlx::query("SELECT FROM belay_authority.principals WHERE name = 'ada' FOR UPDATE")
        .execute(&mut *blocker)
        .await
        .unwrap();
    let waiting = async |count| {
        let waiting = "SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock'";
        eventually("a change to wait", async || deployment.count(waiting).await == count).await;
    };
    let (demotion, comeback, ()) = tokio::join!(
        owner.put_member("ada", Role::Viewer),
        async {
            waiting(1).await;
            ada.put_member("ada", Role::Admin).await
        },
        async {
            waiting(2).await;
            blocker.rollback().await.unwrap();
        }
    );
    demotion.unwrap();
    assert_eq!(refused(comeback), Reason::PermissionDenied);
}

#[tokio::test]
async fn a_former_admin_keeps_no_token_of_another_person() {
    let deployment = Deployment::start().await;
    let owner = deployment.admin("owner");
    let ada = deployment.admin_with(deployment.member("ada", Role::Admin).await.token);
    let bea = deployment.admin_with(deployment.member("bea", Role::Admin).await.token);
    let (as_bea, as_platform) = (ada.token_for("bea").await, ada.token_for("platform").await);
    let own = deployment.admin_with(ada.token_for("ada").await);
    owner.put_member("ada", Role::Operator).await.unwrap();

    assert_eq!(refused(deployment.admin_with(as_bea).who().await), Reason::Unauthenticated);
    for kept in [bea, own, deployment.admin_with(as_platform)] {
        kept.who().await.unwrap();
    }
    let listed =
        owner.tokens().list_tokens(ListTokensRequest { principal_name: "platform".into(), ..Default::default() }).await;
    let makers: Vec<_> = listed.unwrap().into_inner().credentials.into_iter().map(|it| it.maker_name).collect();
    assert_eq!(makers, ["", "ada"]);
}
