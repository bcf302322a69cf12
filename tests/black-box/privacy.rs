//! Private tasks with their descendants, private workspaces, and scoped keys.

use belay_api::Reason;
use belay_api::authority::Role;
use belay_api::recovery::*;
use belay_api::workspace::create_workspace_request::Kind;
use belay_api::workspace::{CreateWorkspaceRequest, GetHoldRequest, Privacy, SetWorkspacePrivacyRequest};
use belay_client::{Token, request_id};

use crate::support::deployment::Deployment;
use crate::support::platform::*;

fn names(names: &[&str]) -> Vec<String> {
    names.iter().map(ToString::to_string).collect()
}

fn private(grantees: &[&str]) -> TaskFacts {
    TaskFacts { private: true, grantees: names(grantees), ..facts("") }
}

fn under(parent: &str) -> TaskFacts {
    TaskFacts { parent_id: parent.into(), ..facts("") }
}

/// Oldest first, over pages of two.
async fn listed(caller: &Platform) -> Vec<String> {
    let (mut ids, mut request) = (Vec::new(), ListTasksRequest { page_size: 2, ..Default::default() });
    loop {
        let page = caller.recovery().list_tasks(request.clone()).await.unwrap().into_inner();
        ids.extend(page.tasks.into_iter().map(|task| task.id));
        if page.next_page_token.is_empty() {
            return ids.into_iter().rev().collect();
        }
        request.page_token = page.next_page_token;
    }
}

#[tokio::test]
async fn a_private_task_hides_its_descendants_and_their_runs() {
    let deployment = Deployment::start().await;
    let (platform, owner) = (deployment.platform(), deployment.owner());
    let ada = deployment.member("ada", Role::Viewer).await;
    let (gil, cy) = (deployment.member("gil", Role::Operator).await, deployment.member("cy", Role::Operator).await);
    let (adas_agent, owners_agent) = (deployment.agent("agent", "ada").await, deployment.agent("bot", "owner").await);
    platform.put("open", facts("")).await;
    platform.put("top", TaskFacts { responsible_person: "ada".into(), ..private(&["gil", "bot"]) }).await;
    platform.put("child", TaskFacts { responsible_person: "cy".into(), ..under("top") }).await;
    platform.put("grandchild", under("child")).await;
    platform.put("inner", TaskFacts { parent_id: "child".into(), agent_id: String::new(), ..private(&["cy"]) }).await;

    assert_eq!(listed(&platform).await, ["open", "top", "child", "grandchild", "inner"]);
    for reader in [&ada, &gil, &adas_agent] {
        assert_eq!(listed(reader).await, ["open", "top", "child", "grandchild"]);
    }
    assert_eq!(listed(&cy).await, ["open", "child", "grandchild", "inner"]);
    assert_eq!(listed(&owner).await, ["open"]);
    assert_eq!(listed(&owners_agent).await, ["open"], "a grantee, but its responsible person is none");

    let parent = async |caller: &Platform| caller.get("child").await.facts.unwrap().parent_id;
    assert_eq!((parent(&gil).await, parent(&cy).await), ("top".into(), String::new()));

    let started = platform.start("grandchild").await;
    platform.finish(&started, failure(Ending::Configuration)).await;
    let run = GetRunRequest { run_id: run_id(&started).into() };
    let actions = async |caller: &Platform| {
        caller.recovery().list_actions(ListActionsRequest::default()).await.unwrap().into_inner().actions.len()
    };
    assert_eq!((actions(&gil).await, actions(&owner).await), (1, 0));
    gil.recovery().get_run(run.clone()).await.unwrap();
    assert_eq!(refused(owner.recovery().get_run(run).await), Reason::NotFound);
    assert_eq!(refused(owner.stop("grandchild").await), Reason::NotFound);
    assert_eq!(refused(ada.stop("grandchild").await), Reason::PermissionDenied, "reading it is no right to change it");

    let mut watching = gil.watch("grandchild").await.unwrap();
    platform.put("top", private(&[])).await;
    assert_eq!(ends(&mut watching).await, Reason::NotFound);
    platform.put("child", facts("")).await;
    assert_eq!(listed(&owner).await, ["open", "child", "grandchild"]);
}

#[tokio::test]
async fn an_instance_admin_is_no_reader_by_sharing_a_name_with_one() {
    let deployment = Deployment::start().await;
    let namesake = deployment.member("instance-admin", Role::Viewer).await;
    deployment.platform().put("t", private(&["instance-admin"])).await;
    let company = deployment.admin("owner").who().await.unwrap().company_id;
    let visitor = deployment.token("acme", "instance-admin").for_company(&company).unwrap();

    namesake.get("t").await;
    assert_eq!(refused(deployment.client(visitor.clone()).try_get("t").await), Reason::NotFound);
    assert_eq!(refused(deployment.admin_with(visitor).create_token("", &[]).await), Reason::NotFound);
}

#[tokio::test]
async fn a_waiting_task_does_not_name_a_hidden_one_ahead_of_it() {
    let deployment = Deployment::start().await;
    let (platform, owner) = (deployment.platform(), deployment.owner());
    let (reader, workspace) = (deployment.member("ada", Role::Viewer).await, platform.stored("shared").await);
    platform.put("secret-plan", TaskFacts { workspace_id: workspace.clone(), ..private(&["ada"]) }).await;
    platform.put("open", facts(&workspace)).await;
    let started = platform.start("secret-plan").await;
    platform.queue("open").await;

    let wait = reader.get("open").await.continuation.unwrap().wait.unwrap();
    assert_eq!((wait.ahead_task_id.as_str(), wait.holder_run_id.as_str()), ("secret-plan", run_id(&started)));
    let stale = ReopenTaskRequest { request_id: request_id(), task_id: "open".into(), expected_version: Some(99) };
    let conflict = owner.recovery().reopen_task(stale).await.unwrap_err();
    let hold =
        owner.workspaces().get_hold(GetHoldRequest { run_id: run_id(&started).into(), ..Default::default() }).await;
    assert!(!format!("{:?}", hold.unwrap()).contains("secret-plan"));
    for shown in [
        format!("{:?}", owner.get("open").await),
        format!("{:?}", owner.watch("open").await.unwrap().message().await.unwrap()),
        format!("{:?}", owner.recovery().list_tasks(ListTasksRequest::default()).await.unwrap()),
        format!("{:?}", owner.try_retry("open", "").await.unwrap()),
        String::from_utf8_lossy(conflict.details()).into(),
    ] {
        assert!(
            shown.contains(&workspace) && !shown.contains("secret-plan") && !shown.contains(run_id(&started)),
            "{shown}"
        );
    }
}

#[tokio::test]
async fn tasks_nest_with_no_cycle_and_at_most_64_deep() {
    let deployment = Deployment::start().await;
    let platform = deployment.platform();
    platform.put("1", private(&[])).await;
    for depth in 2..=64 {
        platform.put(&depth.to_string(), under(&(depth - 1).to_string())).await;
    }
    assert_eq!(refused(deployment.owner().try_get("64").await), Reason::NotFound);
    platform.put("root", facts("")).await;
    for (task, parent) in [("65", "64"), ("1", "root"), ("1", "3"), ("root", "root"), ("new", "new")] {
        assert_eq!(
            refused(platform.try_put(task, under(parent)).await),
            Reason::InvalidArgument,
            "{task} under {parent}"
        );
    }
    assert_eq!(refused(platform.try_put("orphan", under("nobody")).await), Reason::NotFound);
    assert_eq!(refused(platform.try_get("orphan").await), Reason::NotFound);
    let crowd = TaskFacts { grantees: (0..101).map(|number| number.to_string()).collect(), ..facts("") };
    assert_eq!(refused(platform.try_put("root", crowd).await), Reason::InvalidArgument);

    for round in 0..10 {
        let (a, b) = (format!("a{round}"), format!("b{round}"));
        tokio::join!(platform.put(&a, facts("")), platform.put(&b, facts("")));
        let (first, second) = tokio::join!(platform.try_put(&a, under(&b)), platform.try_put(&b, under(&a)));
        assert!(first.is_ok() != second.is_ok(), "{first:?} {second:?}");
    }
}

#[tokio::test]
async fn a_page_whose_readers_pass_a_messages_limit_is_still_filtered() {
    let deployment = Deployment::start().await;
    let (platform, reader) = (deployment.platform(), deployment.member("ada", Role::Viewer).await);
    let crowd = |depth: u32| (0..100).map(|number| format!("{depth}-{number:250}")).collect();
    platform.put("0", private(&["ada"])).await;
    for depth in 1..=20 {
        platform.put(&depth.to_string(), TaskFacts { grantees: crowd(depth), ..under(&(depth - 1).to_string()) }).await;
    }
    let page = reader.recovery().list_tasks(ListTasksRequest::default()).await.unwrap().into_inner();
    assert_eq!(page.tasks.len(), 21);
}

#[tokio::test]
async fn a_scoped_key_reaches_only_its_tasks() {
    let deployment = Deployment::start().await;
    let (platform, admin) = (deployment.platform(), deployment.admin("platform"));
    admin.put_agent("agent", "owner", Default::default()).await.unwrap();
    for task in ["a", "b", "c"] {
        platform.put(task, facts("")).await;
    }
    let scoped = deployment.client(Token::new(&admin.create_token("agent", &["a", "c"]).await.unwrap().0).unwrap());
    assert_eq!(listed(&scoped).await, ["a", "c"]);
    scoped.stop("a").await.unwrap();
    assert_eq!(refused(scoped.stop("b").await), Reason::NotFound);
    assert_eq!(refused(deployment.admin("owner").create_token("owner", &["a"]).await), Reason::InvalidArgument);
}

#[tokio::test]
async fn a_private_workspace_needs_both_runtime_manage_and_a_grant() {
    let deployment = Deployment::start().await;
    let (platform, owner) = (deployment.platform(), deployment.owner());
    let (admin, operator) =
        (deployment.member("ada", Role::Admin).await, deployment.member("olga", Role::Operator).await);
    let privacy = Some(Privacy { private: true, grantees: names(&["olga", "ada"]) });
    let kind = Some(Kind::StoredName("w".into()));
    let create = CreateWorkspaceRequest { request_id: request_id(), kind, privacy, ..Default::default() };
    let id = platform.workspaces().create_workspace(create).await.unwrap().into_inner().workspace.unwrap().id;
    let set = async |caller: &Platform, private| {
        let privacy = Some(Privacy { private, grantees: Vec::new() });
        let request = SetWorkspacePrivacyRequest { request_id: request_id(), workspace_id: id.clone(), privacy };
        caller.workspaces().set_workspace_privacy(request).await
    };

    assert_eq!(admin.get_workspace(&id).await.unwrap().privacy.unwrap().grantees, ["ada", "olga"]);
    assert_eq!(admin.stored("w").await, id);
    for outsider in [&owner, &operator] {
        assert_eq!(refused(outsider.get_workspace(&id).await), Reason::NotFound);
        assert_eq!(refused(set(outsider, false).await), Reason::NotFound);
    }
    assert_eq!(refused(owner.create(Kind::StoredName("w".into())).await), Reason::NameTaken);
    deployment.admin("owner").grant("olga", "runtime:manage", true).await.unwrap();
    operator.get_workspace(&id).await.unwrap();

    platform.put("t", facts(&id)).await;
    let started = platform.start("t").await;
    let hold = GetHoldRequest { run_id: run_id(&started).into(), ..Default::default() };
    assert_eq!(refused(owner.workspaces().get_hold(hold.clone()).await), Reason::NotFound);
    set(&admin, false).await.unwrap();
    owner.workspaces().get_hold(hold).await.unwrap();
}
