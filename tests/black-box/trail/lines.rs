//! Who holds a workspace and who waits for it, and the list of workspaces.

use belay_api::Reason;
use belay_api::authority::{Role, WhoAmIRequest};
use belay_api::recovery::*;
use belay_api::workspace::{ListWorkspacesRequest, ListWorkspacesResponse, Privacy, SetWorkspacePrivacyRequest};
use belay_client::request_id;
use tonic::Status;

use super::{hidden, trail};
use crate::support::deciding::waits_on;
use crate::support::input::explain;
use crate::support::platform::{Platform, facts, is_offered, refused, result, run_id};
use crate::support::shelf::Shelf;

pub async fn line(caller: &Platform, workspace: &str) -> Result<DiagnoseWorkspaceResponse, Status> {
    let request = DiagnoseWorkspaceRequest { workspace_id: workspace.into() };
    Ok(trail(caller).diagnose_workspace(request).await?.into_inner())
}

pub async fn listed(caller: &Platform, page_size: u32, token: &str) -> Result<ListWorkspacesResponse, Status> {
    let request = ListWorkspacesRequest { page_size, page_token: token.into() };
    Ok(caller.workspaces().list_workspaces(request).await?.into_inner())
}

pub async fn make_private(platform: &Platform, workspace: &str, grantees: &[&str]) {
    let privacy = Some(Privacy { private: true, grantees: grantees.iter().map(ToString::to_string).collect() });
    let request = SetWorkspacePrivacyRequest { request_id: request_id(), workspace_id: workspace.into(), privacy };
    platform.workspaces().set_workspace_privacy(request).await.unwrap();
}

fn ids(nodes: &[Node]) -> Vec<&str> {
    nodes.iter().map(|node| node.task_id.as_str()).collect()
}

async fn join(platform: &Platform, task: &str, facts: TaskFacts) {
    platform.put(task, facts).await;
    platform.queue(task).await;
}

pub async fn a_line_is_in_order_and_leads_to_its_holder(shelf: &mut Shelf) {
    let (platform, viewer) = (&shelf.platform, &shelf.deployment.member("vera", Role::Viewer).await);
    let path = shelf.directory("mkdir inner");
    let outer = platform.directory(&path).await.unwrap();
    platform.put("holder", facts(&outer)).await;
    let started = platform.start("holder").await;
    join(platform, "inside", facts(&platform.directory(&path.join("inner")).await.unwrap())).await;
    platform.until("inside", |task| waits_on(task) == Some(WaitReason::Overlap)).await;
    join(platform, "z-first", facts(&outer)).await;
    join(platform, "asking", TaskFacts { question_id: "q".into(), ..facts(&outer) }).await;
    join(platform, "a-second", facts(&outer)).await;

    let DiagnoseWorkspaceResponse { holder, waiters, cut } = line(viewer, &outer).await.unwrap();
    let holder = holder.unwrap();
    assert_eq!((&*holder.task_id, &*holder.run_id), ("holder", run_id(&started)));
    assert_eq!((ids(&waiters), cut), (vec!["z-first", "a-second", "inside"], false));
    for waiter in waiters {
        let why = explain(viewer, &waiter.task_id).await.unwrap();
        assert_eq!(ids(&why.chain), [&*waiter.task_id, "holder"]);
        assert_eq!((&why.chain[0], &why.chain[1].run_id, &why.next), (&waiter, &holder.run_id, &holder.r#move));
    }

    platform.finish(&started, result(NextStep::Done)).await;
    platform.until("z-first", is_offered).await;
    assert_eq!(line(viewer, &outer).await.unwrap().holder, None);
}

pub async fn a_line_shows_nothing_of_what_is_hidden(shelf: &mut Shelf) {
    let (platform, viewer) = (&shelf.platform, &shelf.deployment.member("vera", Role::Viewer).await);
    let (workspace, free) = (shelf.stored().await, DiagnoseWorkspaceResponse::default());
    platform.put("secret-holder", hidden(facts(&workspace))).await;
    platform.start("secret-holder").await;
    join(platform, "secret-waiter", hidden(facts(&workspace))).await;
    assert_eq!(line(viewer, &workspace).await.unwrap(), free);
    assert_eq!(line(viewer, &request_id()).await.unwrap(), free);

    join(platform, "in-sight", facts(&workspace)).await;
    let (seen, why) = (line(viewer, &workspace).await.unwrap(), explain(viewer, "in-sight").await.unwrap());
    assert_eq!((&seen.holder, ids(&seen.waiters)), (&None, vec!["in-sight"]));
    assert_eq!(seen.waiters[0].r#move.as_ref().unwrap().ground(), Ground::Workspace);
    assert_eq!((ids(&why.chain), why.next.as_ref().unwrap().ground()), (vec!["in-sight"], Ground::Hidden));
    assert!(!format!("{seen:?} {why:?}").contains("secret"));

    let whole = line(&shelf.owner, &workspace).await.unwrap();
    assert_eq!(ids(whole.holder.as_slice()), ["secret-holder"]);
    assert_eq!(ids(&whole.waiters), ["secret-waiter", "in-sight"]);

    shelf.deployment.bootstrap("globex").await;
    let stranger = shelf.deployment.client(shelf.deployment.token("globex", "owner"));
    let who = shelf.deployment.admin_with(stranger.token.clone()).authority().who_am_i(WhoAmIRequest {}).await;
    assert_eq!(who.unwrap().into_inner().company_name, "globex");
    assert_eq!(line(&stranger, &workspace).await.unwrap(), free);
    assert_eq!(listed(&stranger, 0, "").await.unwrap(), ListWorkspacesResponse::default());
}

pub async fn workspaces_are_listed_for_those_who_may_read_them(shelf: &mut Shelf) {
    let (platform, owner) = (&shelf.platform, &shelf.owner);
    let [held, closed, shared] = [shelf.stored().await, shelf.stored().await, shelf.stored().await];
    let started = shelf.start(&held).await;
    make_private(platform, &closed, &[]).await;
    make_private(platform, &shared, &["owner"]).await;

    let all = listed(platform, 3, "").await.unwrap().workspaces;
    assert_eq!(Vec::from_iter(all.iter().map(|workspace| &workspace.id)), [&shared, &closed, &held]);
    assert_eq!(all[2].holder_run_id, run_id(&started));

    let first = listed(owner, 2, "").await.unwrap();
    assert_eq!(first.workspaces, [owner.get_workspace(&shared).await.unwrap()]);
    assert!(!first.next_page_token.contains(&closed));
    assert_eq!(listed(owner, 1, &first.next_page_token).await.unwrap().workspaces[0].id, held);

    let operator = shelf.deployment.member("otto", Role::Operator).await;
    assert_eq!(refused(listed(&operator, 0, "").await), Reason::PermissionDenied);
    assert_eq!(refused(listed(owner, 0, "soon").await), Reason::InvalidArgument);
}
