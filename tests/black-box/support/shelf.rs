//! A company whose runs are shell scripts, for tests of what the workspace service keeps.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use belay_api::provider::{Incarnation, incarnation};
use belay_api::recovery::{AddAttachmentRequest, NextStep, Save, SaveState, Started};
use belay_api::workspace::*;
use belay_client::request_id;
use sqlx::AssertSqlSafe;
use tonic::{Status, Streaming};

use super::deployment::Deployment;
use super::in_time;
use super::platform::{Platform, facts, result, run_id, save};
use super::provider::Provider;
use super::sandbox::{Sandbox, as_hold, fill};

/// Each file's and link's mode, and its bytes or text.
pub type Contents = BTreeMap<PathBuf, (u32, Vec<u8>)>;

pub fn contents(directory: &Path) -> Contents {
    let mut found = Contents::new();
    for entry in fs::read_dir(directory).unwrap().map(Result::unwrap) {
        let (name, path, status) = (PathBuf::from(entry.file_name()), entry.path(), entry.metadata().unwrap());
        if status.is_dir() {
            found.extend(contents(&path).into_iter().map(|(below, file)| (name.join(below), file)));
        } else {
            let bytes = fs::read_link(&path).map(|text| text.into_os_string().into_vec()).or_else(|_| fs::read(&path));
            found.insert(name, (status.permissions().mode(), bytes.unwrap()));
        }
    }
    found
}

/// The contents of an archive that starts with `tar`, and goes on in a stream.
pub async fn rest_of(mut tar: Vec<u8>, mut pieces: Streaming<ExportSnapshotResponse>) -> Result<Contents, Status> {
    while let Some(piece) = in_time("an archive", pieces.message()).await? {
        tar.extend(piece.tar);
    }
    let directory = tempfile::tempdir().unwrap();
    tar::Archive::new(&tar[..]).unpack(directory.path()).unwrap();
    Ok(contents(directory.path()))
}

/// Runs a script, which must succeed, and returns what it printed. Git reads none of the user's configuration.
#[track_caller]
pub fn sh(directory: &Path, script: &str) -> String {
    let mut command = std::process::Command::new("sh");
    command.args(["-ec", script]).current_dir(directory);
    command.env("GIT_CONFIG_GLOBAL", "/dev/null").env("GIT_CONFIG_NOSYSTEM", "1").env("GIT_OPTIONAL_LOCKS", "0");
    for role in ["AUTHOR", "COMMITTER"] {
        command.env(format!("GIT_{role}_NAME"), "Test").env(format!("GIT_{role}_EMAIL"), "test@example.com");
    }
    let output = command.output().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{script}\n{printed}{}", String::from_utf8_lossy(&output.stderr));
    printed.trim_end().into()
}

/// A snapshot, and what its sandbox held.
pub struct Left {
    pub id: String,
    pub contents: Contents,
}

pub struct Shelf {
    pub deployment: Deployment,
    pub provider: Provider,
    pub platform: Platform,
    pub owner: Platform,
    hours_ahead: u32,
}

impl Shelf {
    pub async fn with(settings: &str) -> Self {
        let (deployment, provider) = Deployment::with_provider(settings).await;
        Self { platform: deployment.platform(), owner: deployment.owner(), deployment, provider, hours_ahead: 0 }
    }

    /// Moves the workspace service's clock forward.
    pub async fn pass_hours(&mut self, hours: u32) {
        self.hours_ahead += hours;
        let steer = format!(
            "CREATE OR REPLACE FUNCTION belay_workspace.clock() RETURNS timestamptz LANGUAGE sql
               AS $$ SELECT clock_timestamp() + interval '{} hours' $$",
            self.hours_ahead
        );
        sqlx::raw_sql(AssertSqlSafe(steer)).execute(&self.deployment.database).await.unwrap();
    }

    /// A new directory under the roots, in which a script has run.
    pub fn directory(&self, script: &str) -> PathBuf {
        let path = self.deployment.path("roots").join(request_id());
        fs::create_dir(&path).unwrap();
        sh(&path, script);
        path
    }

    pub async fn stored(&self) -> String {
        self.platform.stored(&request_id()).await
    }

    pub async fn create(&self, request: CreateWorkspaceRequest) -> Result<Workspace, Status> {
        Ok(self.owner.workspaces().create_workspace(request).await?.into_inner().workspace.unwrap())
    }

    pub async fn head(&self, workspace: &str) -> String {
        self.owner.get_workspace(workspace).await.unwrap().head_snapshot_id
    }

    pub async fn task(&self, workspace: &str) -> String {
        self.platform.put(&request_id(), facts(workspace)).await.id
    }

    /// Starts the run of a new task.
    pub async fn start(&self, workspace: &str) -> Started {
        self.platform.start(&self.task(workspace).await).await
    }

    /// The same, in a local sandbox in which a script has run.
    pub async fn working(&self, workspace: &str, script: &str) -> (Started, Sandbox) {
        let started = self.start(workspace).await;
        let sandbox = Sandbox::ready(&self.platform, &started).await;
        sh(&sandbox.root, script);
        (started, sandbox)
    }

    /// Ends a run well, and waits for its save.
    pub async fn finish(&self, started: &Started) -> Save {
        let task = self.platform.finish(started, result(NextStep::Done)).await.task_id;
        let is_over = |save: Save| save.state() == SaveState::Complete || !save.failure.is_empty();
        let save = save(&self.platform.until(&task, |task| is_over(save(task))).await);
        assert_eq!(save.outcome(), HoldOutcome::Saved, "{save:?}");
        save
    }

    pub async fn run(&self, workspace: &str, script: &str) -> Left {
        let (started, sandbox) = self.working(workspace, script).await;
        Left { contents: contents(&sandbox.root), id: self.finish(&started).await.snapshot_id }
    }

    /// Registers a snapshot as a run's sandbox, and fills that.
    pub async fn stage_restore(&self, started: &Started, snapshot: &str) -> Result<(), Status> {
        let incarnation = Some(Incarnation { provider: Some(incarnation::Provider::SnapshotId(snapshot.into())) });
        let request = RegisterSandboxRequest { request_id: request_id(), run_id: run_id(started).into(), incarnation };
        as_hold(&self.platform, started).workspaces().register_sandbox(request).await?;
        fill(&self.platform, started).await
    }

    pub async fn restore(&self, workspace: &str, snapshot: &str) -> Save {
        let started = self.start(workspace).await;
        self.stage_restore(&started, snapshot).await.unwrap();
        self.finish(&started).await
    }

    pub async fn checkpoint(&self, started: &Started) -> String {
        let request = CheckpointSandboxRequest { request_id: request_id(), run_id: run_id(started).into() };
        as_hold(&self.platform, started)
            .workspaces()
            .checkpoint_sandbox(request)
            .await
            .unwrap()
            .into_inner()
            .snapshot_id
    }

    pub async fn attach(&self, task: &str, tar: &[u8]) -> Result<Attachment, Status> {
        let piece = |tar: &[u8]| AddAttachmentRequest { tar: tar.into(), ..Default::default() };
        let mut pieces: Vec<_> = tar.chunks(200_000).map(piece).collect();
        (pieces[0].request_id, pieces[0].task_id) = (request_id(), task.into());
        Ok(self.owner.recovery().add_attachment(tokio_stream::iter(pieces)).await?.into_inner().attachment.unwrap())
    }

    pub async fn history(&self, workspace: &str) -> Vec<Snapshot> {
        let request = ListSnapshotsRequest { workspace_id: workspace.into(), ..Default::default() };
        self.owner.workspaces().list_snapshots(request).await.unwrap().into_inner().snapshots
    }

    pub async fn open(&self, workspace: &str, snapshot: &str) -> Result<Streaming<ExportSnapshotResponse>, Status> {
        let (workspace_id, snapshot_id) = (workspace.into(), snapshot.into());
        let request = ExportSnapshotRequest { workspace_id, snapshot_id, ..Default::default() };
        Ok(self.owner.workspaces().export_snapshot(request).await?.into_inner())
    }

    pub async fn export(&self, workspace: &str, snapshot: &str) -> Result<Contents, Status> {
        rest_of(Vec::new(), self.open(workspace, snapshot).await?).await
    }

    pub async fn assert_whole(&self, workspace: &str, left: &Left) {
        let exported = self.export(workspace, &left.id).await.unwrap();
        assert!(exported == left.contents, "it has {:?}, and had {:?}", exported.keys(), left.contents.keys());
    }

    /// Where a workspace's packs lie. The company must have stored something.
    pub fn pack_directory(&self, workspace: &str) -> PathBuf {
        let service = self.deployment.services.iter().find(|service| service.name == "workspace").unwrap();
        // As the service sees it, which may have mounts of its own.
        let objects = format!(
            "/proc/{}/root{}",
            service.process.pid().as_raw_nonzero(),
            self.deployment.path("data/objects").display()
        );
        let company = fs::read_dir(objects).unwrap().map(Result::unwrap).find(|entry| entry.file_name() != "marks");
        company.unwrap().path().join(workspace).join("packs")
    }

    /// A workspace's packs, each with its size first, so that the last is the largest.
    pub fn packs(&self, workspace: &str) -> BTreeSet<(u64, String)> {
        let packs = fs::read_dir(self.pack_directory(workspace)).into_iter().flatten().flatten();
        packs.filter_map(|it| Some((it.metadata().ok()?.len(), it.file_name().into_string().unwrap()))).collect()
    }

    /// Changes the bytes of a workspace's largest pack. Returns its name, and the bytes that it had.
    pub fn damage(&self, workspace: &str, change: fn(&mut Vec<u8>)) -> (String, Vec<u8>) {
        let (_, name) = self.packs(workspace).pop_last().unwrap();
        let path = self.pack_directory(workspace).join(&name);
        let good = fs::read(&path).unwrap();
        let mut bad = good.clone();
        change(&mut bad);
        fs::write(path, bad).unwrap();
        (name, good)
    }
}
