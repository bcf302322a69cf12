//! Files that reach a repository outside a run arrive whole and once, if their caller repeats a call when told to.

use belay_api::recovery::AddAttachmentRequest;
use belay_api::workspace::create_workspace_request::Kind;
use belay_api::workspace::{CreateWorkspaceRequest, SnapshotSource};
use belay_client::request_id;

use super::stage::Stage;
use crate::support::platform::tree;

pub async fn attachment(stage: &mut Stage) {
    let task = stage.shelf.task(&stage.shelf.stored().await).await;
    let mut tar = tar::Builder::new(Vec::new());
    tar.append_dir_all(".", stage.shelf.directory("printf added > file; printf secret > .env")).unwrap();
    let request =
        AddAttachmentRequest { request_id: request_id(), task_id: task.clone(), tar: tar.into_inner().unwrap() };
    let owner = stage.shelf.owner.clone();

    stage.begin().await;
    stage.call(async |_| owner.recovery().add_attachment(tokio_stream::once(request.clone())).await).await;
    stage.end().await;

    assert_eq!(stage.attached(&task).await, tree(&[("file", "added")]));
    stage.cancel(&task).await;
}

/// Leaving the directory's repository out writes trees that no snapshot names.
pub async fn copy_of_a_directory(stage: &mut Stage) {
    let directory =
        stage.shelf.directory("git init -q --template=; printf base > file; git add .; git commit -qm base");
    let workspace_id = stage.platform.directory(&directory).await.unwrap();
    let snapshot_id = stage.shelf.run(&workspace_id, "true").await.id;
    let request = CreateWorkspaceRequest {
        request_id: request_id(),
        kind: Some(Kind::StoredName(request_id())),
        source: Some(SnapshotSource { workspace_id, snapshot_id }),
        ..Default::default()
    };
    let owner = stage.shelf.owner.clone();

    stage.begin().await;
    let made = stage.call(async |_| owner.workspaces().create_workspace(request.clone()).await).await;
    stage.end().await;

    assert_eq!(stage.head(&made.into_inner().workspace.unwrap().id).await, tree(&[("file", "base")]));
}
