//! A client of the public API, with one token.

use std::collections::BTreeMap;

use belay_api::recovery::finish_run_request::Report;
use belay_api::recovery::start_run_response::Outcome;
use belay_api::recovery::*;
use belay_api::workspace::{
    Attachment, CreateWorkspaceRequest, ExportSnapshotRequest, GetWorkspaceRequest, Workspace, create_workspace_request,
};
use belay_api::{Reason, Refusal};
use belay_client::{Connection, RecoveryClient, RepairClient, Token, WorkspaceClient, request_id};
use tonic::{Status, Streaming};

use super::{HANG, in_time};

#[derive(Clone)]
pub struct Platform {
    pub recovery: Connection,
    pub workspace: Connection,
    pub token: Token,
}

/// The reason of a call that must have been refused.
#[track_caller]
pub fn refused<T>(reply: Result<T, Status>) -> Reason {
    Refusal::from(reply.err().expect("the call was not refused")).reason
}

pub fn facts(workspace: &str) -> TaskFacts {
    TaskFacts { agent_id: "agent".into(), workspace_id: workspace.into(), ..Default::default() }
}

pub fn result(next_step: NextStep) -> Report {
    Report::Result(RunResult { next_step: next_step.into(), ..Default::default() })
}

pub fn failure(ending: Ending) -> Report {
    Report::Failure(RunFailure { ending: ending.into(), text: "it broke".into(), ..Default::default() })
}

pub fn run_id(started: &Started) -> &str {
    &started.run.as_ref().unwrap().id
}

pub fn status(task: &Task) -> TaskStatus {
    task.facts.as_ref().unwrap().status()
}

/// The save of a task's latest run, or a blank.
pub fn save(task: &Task) -> Save {
    task.latest_run.clone().and_then(|run| run.save).unwrap_or_default()
}

pub fn is_offered(task: &Task) -> bool {
    task.continuation.as_ref().is_some_and(|continuation| continuation.wait.is_none())
}

/// A tar archive of these files.
pub fn archive(files: &[(&str, &str)]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for (path, text) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(text.len() as u64);
        header.set_mode(0o644);
        builder.append_data(&mut header, path, text.as_bytes()).unwrap();
    }
    builder.into_inner().unwrap()
}

/// The files of a tar archive that arrives in pieces, by path.
pub async fn unpack<T>(mut pieces: Streaming<T>, tar: fn(T) -> Vec<u8>) -> Result<BTreeMap<String, String>, Status> {
    let mut archive = Vec::new();
    while let Some(piece) = in_time("an archive", pieces.message()).await? {
        archive.extend(tar(piece));
    }
    let directory = tempfile::tempdir().unwrap();
    tar::Archive::new(&archive[..]).unpack(directory.path()).unwrap();
    Ok(super::machine::files(directory.path()))
}

/// Files as [`unpack`] returns them.
pub fn tree(files: &[(&str, &str)]) -> BTreeMap<String, String> {
    files.iter().map(|(name, text)| (name.to_string(), text.to_string())).collect()
}

impl Platform {
    pub fn recovery(&self) -> RecoveryClient {
        self.recovery.recovery(&self.token)
    }

    pub fn repairs(&self) -> RepairClient {
        self.recovery.repairs(&self.token)
    }

    pub fn workspaces(&self) -> WorkspaceClient {
        self.workspace.workspace(&self.token)
    }

    pub async fn create(&self, kind: create_workspace_request::Kind) -> Result<String, Status> {
        let request = CreateWorkspaceRequest { request_id: request_id(), kind: Some(kind), ..Default::default() };
        let reply = self.workspaces().create_workspace(request).await?;
        Ok(reply.into_inner().workspace.unwrap().id)
    }

    pub async fn stored(&self, name: &str) -> String {
        self.create(create_workspace_request::Kind::StoredName(name.into())).await.unwrap()
    }

    pub async fn directory(&self, path: &std::path::Path) -> Result<String, Status> {
        self.create(create_workspace_request::Kind::Directory(path.as_os_str().as_encoded_bytes().into())).await
    }

    pub async fn get_workspace(&self, id: &str) -> Result<Workspace, Status> {
        let request = GetWorkspaceRequest { workspace_id: id.into(), ..Default::default() };
        Ok(self.workspaces().get_workspace(request).await?.into_inner().workspace.unwrap())
    }

    pub async fn exported(&self, workspace: &str, snapshot: &str) -> BTreeMap<String, String> {
        let request = ExportSnapshotRequest {
            workspace_id: workspace.into(),
            snapshot_id: snapshot.into(),
            ..Default::default()
        };
        let pieces = self.workspaces().export_snapshot(request).await.unwrap().into_inner();
        unpack(pieces, |piece| piece.tar).await.unwrap()
    }

    pub async fn try_put(&self, task: &str, facts: TaskFacts) -> Result<Task, Status> {
        let request =
            PutTaskRequest { request_id: request_id(), task_id: task.into(), facts: Some(facts), ..Default::default() };
        Ok(self.recovery().put_task(request).await?.into_inner().task.unwrap())
    }

    pub async fn put(&self, task: &str, facts: TaskFacts) -> Task {
        self.try_put(task, facts).await.unwrap()
    }

    pub async fn try_start(&self, task: &str, continuation: &str) -> Result<Outcome, Status> {
        let request =
            StartRunRequest { request_id: request_id(), task_id: task.into(), continuation_id: continuation.into() };
        Ok(self.recovery().start_run(request).await?.into_inner().outcome.unwrap())
    }

    pub async fn start(&self, task: &str) -> Started {
        match self.try_start(task, "").await.unwrap() {
            Outcome::Started(started) => started,
            Outcome::Queued(queued) => panic!("{task} must wait: {queued:?}"),
        }
    }

    pub async fn queue(&self, task: &str) -> Wait {
        match self.try_start(task, "").await.unwrap() {
            Outcome::Queued(queued) => queued.wait.unwrap(),
            Outcome::Started(_) => panic!("{task} started"),
        }
    }

    pub async fn try_finish(&self, run: &str, report: Report) -> Result<Run, Status> {
        let request = FinishRunRequest { request_id: request_id(), run_id: run.into(), report: Some(report) };
        Ok(self.recovery().finish_run(request).await?.into_inner().run.unwrap())
    }

    pub async fn finish(&self, started: &Started, report: Report) -> Run {
        self.try_finish(run_id(started), report).await.unwrap()
    }

    /// Whether the run should stop.
    pub async fn heartbeat(&self, started: &Started) -> Result<bool, Status> {
        Ok(self.recovery().heartbeat(HeartbeatRequest { run_id: run_id(started).into() }).await?.into_inner().stop)
    }

    pub async fn stop(&self, task: &str) -> Result<Task, Status> {
        let request = StopRunRequest { request_id: request_id(), task_id: task.into(), ..Default::default() };
        Ok(self.recovery().stop_run(request).await?.into_inner().task.unwrap())
    }

    pub async fn reopen(&self, task: &str) -> Result<Task, Status> {
        let request = ReopenTaskRequest { request_id: request_id(), task_id: task.into(), expected_version: None };
        Ok(self.recovery().reopen_task(request).await?.into_inner().task.unwrap())
    }

    /// A Retry by someone who saw `run` as the task's latest.
    pub async fn try_retry(&self, task: &str, run: &str) -> Result<RetryTaskResponse, Status> {
        let request = RetryTaskRequest {
            request_id: request_id(),
            task_id: task.into(),
            run_id: run.into(),
            expected_decisions: None,
        };
        Ok(self.repairs().retry_task(request).await?.into_inner())
    }

    pub async fn retry(&self, task: &str, run: &str) -> RetryOutcome {
        self.try_retry(task, run).await.unwrap().outcome()
    }

    pub async fn attachments(&self, task: &str) -> Vec<Attachment> {
        let request = ListAttachmentsRequest { task_id: task.into(), ..Default::default() };
        self.recovery().list_attachments(request).await.unwrap().into_inner().attachments
    }

    pub async fn attached(&self, task: &str, attachment: &str) -> BTreeMap<String, String> {
        let request = ReadAttachmentRequest { task_id: task.into(), attachment_id: attachment.into() };
        let pieces = self.recovery().read_attachment(request).await.unwrap().into_inner();
        unpack(pieces, |piece| piece.tar).await.unwrap()
    }

    pub async fn try_get(&self, task: &str) -> Result<Task, Status> {
        Ok(self.recovery().get_task(GetTaskRequest { task_id: task.into() }).await?.into_inner().task.unwrap())
    }

    pub async fn get(&self, task: &str) -> Task {
        self.try_get(task).await.unwrap()
    }

    pub async fn watch(&self, task: &str) -> Result<Streaming<WatchTaskResponse>, Status> {
        Ok(self.recovery().watch_task(WatchTaskRequest { task_id: task.into() }).await?.into_inner())
    }

    /// Waits until the task is as `holds` wants it.
    pub async fn until(&self, task: &str, holds: impl Fn(&Task) -> bool) -> Task {
        let mut changes = self.watch(task).await.unwrap();
        let mut last = None;
        while let Ok(change) = tokio::time::timeout(HANG, changes.message()).await {
            let task = change.unwrap().unwrap().task.unwrap();
            if holds(&task) {
                return task;
            }
            last = Some(task);
        }
        panic!("the task stays at {last:#?}");
    }

    pub async fn claim(&self, pool: &str, max_outstanding: u32) -> Claims {
        let request = ClaimContinuationsRequest { pool: pool.into(), max_outstanding };
        Claims(self.recovery().claim_continuations(request).await.unwrap().into_inner())
    }
}

pub struct Claims(pub Streaming<ClaimContinuationsResponse>);

impl Claims {
    pub async fn next(&mut self) -> Continuation {
        in_time("a continuation", self.0.message()).await.unwrap().unwrap().continuation.unwrap()
    }
}

/// Why a stream ends. What it sends until then is dropped.
pub async fn ends<T>(stream: &mut Streaming<T>) -> Reason {
    loop {
        match in_time("a stream to end", stream.message()).await {
            Ok(message) => assert!(message.is_some(), "the stream ended with no reason"),
            Err(status) => return Refusal::from(status).reason,
        }
    }
}
