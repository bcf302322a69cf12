//! Limits on a tree of files, by each way in which one arrives.

use std::fs;
use std::path::Path;

use belay_api::Reason;
use belay_api::recovery::{NextStep, Started};
use belay_api::workspace::create_workspace_request::Kind;
use belay_api::workspace::{
    CheckpointSandboxRequest, CreateWorkspaceRequest, ImportWorkspaceRequest, ImportWorkspaceResponse,
};
use belay_client::request_id;
use tonic::Status;

use super::{BYTES, ENTRIES, Rig};
use crate::support::platform::{result, run_id, save};
use crate::support::sandbox::{Sandbox, as_hold, fill};
use crate::support::shelf::{Shelf, sh};

/// A script that makes a tree of some size, the limit on that size, and what the refusal says.
type Bound = (fn(usize) -> String, usize, String);

fn bounds() -> [Bound; 3] {
    [
        (|entries| format!("touch $(seq {entries})"), ENTRIES, format!("limit of {ENTRIES} entries")),
        (|bytes| format!("printf x > a; truncate -s {} b", bytes - 1), BYTES, format!("limit of {BYTES} bytes")),
        (|depth| format!("mkdir -p {}", "d/".repeat(depth)), 256, "limit of depth 256".into()),
    ]
}

pub fn archive(directory: &Path) -> Vec<u8> {
    let output = std::process::Command::new("tar").args(["-cS", "."]).current_dir(directory).output().unwrap();
    assert!(output.status.success());
    output.stdout
}

pub async fn import(shelf: &Shelf, tar: Vec<u8>) -> Result<ImportWorkspaceResponse, Status> {
    let kind = Some(Kind::StoredName(request_id()));
    let workspace = Some(CreateWorkspaceRequest { request_id: request_id(), kind, ..Default::default() });
    let pieces = tokio_stream::iter([ImportWorkspaceRequest { workspace, tar }]);
    Ok(shelf.owner.workspaces().import_workspace(pieces).await?.into_inner())
}

/// A run whose sandbox is still to be filled.
pub async fn registered(shelf: &Shelf, workspace: &str) -> (Started, Sandbox) {
    let (started, mut sandbox) = (shelf.start(workspace).await, Sandbox::spawn().await);
    sandbox.register(&shelf.platform, &started).await.unwrap();
    (started, sandbox)
}

/// Fills a sandbox from a directory that is past the limit, and then at it.
async fn fill_from(rig: &mut Rig, (script, most, words): &Bound, reason: Reason) {
    let shelf = &rig.shelf;
    let directory = shelf.directory("true");
    let (started, sandbox) = registered(shelf, &shelf.platform.directory(&directory).await.unwrap()).await;
    sh(&directory, &script(most + 1));
    rig.refuses(reason, words, fill(&shelf.platform, &started)).await;
    sh(&directory, &format!("find . -mindepth 1 -delete; {}", script(*most)));
    fill(&shelf.platform, &started).await.unwrap();
    assert_eq!(sh(&sandbox.root, "find . | sort"), sh(&directory, "find . | sort"));
    rig.alive.push(sandbox);
}

pub async fn uploaded_or_filled(rig: &mut Rig) {
    for bound @ (script, most, words) in &bounds() {
        let shelf = &rig.shelf;
        let [at, past] = [*most, most + 1].map(|size| archive(&shelf.directory(&script(size))));
        rig.refuses(Reason::SourceRefused, words, shelf.attach("t", &past)).await;
        rig.refuses(Reason::SourceRefused, words, import(shelf, past)).await;
        shelf.attach("t", &at).await.unwrap();
        import(shelf, at).await.unwrap();
        fill_from(rig, bound, Reason::SourceRefused).await;
    }
}

pub async fn ignore_files(rig: &mut Rig) {
    fn comment(directory: &str, bytes: usize) -> String {
        format!("mkdir -p {directory}; head -c {bytes} /dev/zero | tr '\\0' '#' > {directory}/.belayignore\n")
    }
    let in_all = |bytes| {
        String::from_iter((0..8).map(|n| comment(&n.to_string(), 1_000_000))) + &comment(".", bytes - 8_000_000)
    };
    let bounds: [Bound; 3] = [
        (|bytes| comment(".", bytes), 1 << 20, "larger than 1 MiB".into()),
        (in_all, 8 << 20, "8 MiB".into()),
        (|patterns| format!("seq {patterns} > .belayignore"), 100_000, "100,000 patterns".into()),
    ];
    for bound in &bounds {
        fill_from(rig, bound, Reason::WorkspaceInvalid).await;
    }
}

/// A save that is refused goes on to its fallback, so nothing that compares rows can follow this.
pub async fn checkpointed_or_saved(rig: &mut Rig) {
    let (shelf, mut too_large) = (&rig.shelf, Vec::new());
    for (script, most, words) in bounds() {
        let workspace = shelf.stored().await;
        let (started, sandbox) = shelf.working(&workspace, &script(most + 1)).await;
        let request = CheckpointSandboxRequest { request_id: request_id(), run_id: run_id(&started).into() };
        let mut hold = as_hold(&shelf.platform, &started).workspaces();
        rig.refuses(Reason::SourceRefused, &words, hold.checkpoint_sandbox(request)).await;
        too_large.push((shelf.head(&workspace).await, workspace, started, sandbox, words));
    }
    for (script, most, _) in bounds() {
        let workspace = shelf.stored().await;
        let (started, _sandbox) = shelf.working(&workspace, &script(most)).await;
        let checkpoint = shelf.checkpoint(&started).await;
        shelf.finish(&started).await;
        assert_eq!(shelf.head(&workspace).await, checkpoint);
    }
    for (head, workspace, started, sandbox, words) in too_large {
        let task = shelf.platform.finish(&started, result(NextStep::Done)).await.task_id;
        let failure = save(&shelf.platform.until(&task, |task| !save(task).failure.is_empty()).await).failure;
        assert!(failure.contains(&words), "wanted {words:?}, and got {failure:?}");
        assert_eq!(shelf.head(&workspace).await, head);
        assert!(fs::read_dir(&sandbox.root).unwrap().next().is_some(), "the files are kept");
    }
}
