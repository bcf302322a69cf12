//! `WorkspaceService`: what platforms and operators call.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use belay_api::Refusal;
use belay_api::workspace::workspace_service_server::WorkspaceService;
use belay_api::workspace::*;
use belay_service::database::until_no_race;
use belay_service::guard::{Caller, Op, Permit, Target, op};
use belay_service::input::{self, Page};
use belay_service::receipt::Receipt;
use belay_service::{Replies, Result, handlers, peek, replies};
use futures::{StreamExt, TryStreamExt};
use tonic::Streaming;

use super::{Api, wire};
use crate::hold::HoldKey;
use crate::store::workspaces::Kind;

const LISTED_OMISSIONS: usize = 100;

handlers! {
    impl WorkspaceService for Api {
        type ExportSnapshotStream = ExportSnapshotResponse;

        fn create_workspace(CreateWorkspaceRequest) -> CreateWorkspaceResponse;
        fn get_workspace(GetWorkspaceRequest) -> GetWorkspaceResponse;
        fn register_sandbox(RegisterSandboxRequest) -> RegisterSandboxResponse;
        fn fill_sandbox(FillSandboxRequest) -> FillSandboxResponse;
        fn checkpoint_sandbox(CheckpointSandboxRequest) -> CheckpointSandboxResponse;
        fn upload_checkpoint(Streaming<UploadCheckpointRequest>) -> UploadCheckpointResponse;
        fn export_snapshot(ExportSnapshotRequest) -> Replies<ExportSnapshotResponse>;
        fn get_hold(GetHoldRequest) -> GetHoldResponse;
    }
}

impl Api {
    async fn permit_hold<O: Op>(&self, caller: &Caller, run_id: &str) -> Result<(Permit<O>, HoldKey)> {
        let (company, run) = (caller.company()?, input::uuid("run_id", run_id)?);
        let workspace = self.facts.workspace_of(company, run).await?;
        let permit = self.guard.permit(caller, &Target::company(company).workspace(workspace).run(run)).await?;
        Ok((permit, HoldKey { company, run }))
    }

    async fn create_workspace(
        &self,
        caller: Caller,
        request: CreateWorkspaceRequest,
    ) -> Result<CreateWorkspaceResponse> {
        let permit = self.guard.permit::<op::CreateWorkspace>(&caller, &Target::company(caller.company()?)).await?;
        let (work, actor) = (self.work.open(&permit), permit.actor()?);
        let receipt = Receipt::new(&actor, &request.request_id, &request)?;
        let kind = match request.kind {
            Some(create_workspace_request::Kind::StoredName(name)) => Kind::Stored(input::id("stored_name", &name)?),
            Some(create_workspace_request::Kind::Directory(path)) => {
                let path = PathBuf::from(OsString::from_vec(path));
                Kind::Directory(work.files.blocking(move |files| files.resolve_directory(&path)).await?)
            }
            None => return Err(input::invalid("kind", "be a stored_name or a directory").into()),
        };
        let reply = |workspace: &_| CreateWorkspaceResponse { workspace: Some(wire::workspace(workspace)) };
        until_no_race(|| work.store.find_or_create(&actor, &receipt, &kind, request.start_from_checkpoint, reply)).await
    }

    async fn get_workspace(&self, caller: Caller, request: GetWorkspaceRequest) -> Result<GetWorkspaceResponse> {
        let company = input::optional_uuid("company_id", &request.company_id)?.map_or_else(|| caller.company(), Ok)?;
        let id = input::uuid("workspace_id", &request.workspace_id)?;
        let permit = self.guard.permit::<op::ReadWorkspace>(&caller, &Target::company(company).workspace(id)).await?;
        let workspace = self.work.open(&permit).store.workspace(company, id).await?;
        Ok(GetWorkspaceResponse { workspace: Some(wire::workspace(&workspace)) })
    }

    async fn register_sandbox(
        &self,
        caller: Caller,
        request: RegisterSandboxRequest,
    ) -> Result<RegisterSandboxResponse> {
        let (permit, key) = self.permit_hold::<op::PrepareSandbox>(&caller, &request.run_id).await?;
        let (work, actor) = (self.work.open(&permit), permit.actor()?);
        let receipt = Receipt::new(&actor, &request.request_id, &request)?;
        let incarnation = wire::parse_incarnation(request.incarnation)?;
        let verified = work.verify(&incarnation).await;

        let mut locked = work.store.lock(key).await?;
        let reply = match receipt.replay(&mut locked.transaction).await? {
            Some(first) => first,
            None => {
                locked.hold.register(&incarnation)?;
                verified?;
                let reply = RegisterSandboxResponse {
                    root: wire::bytes(&work.files.sandbox_root(key.run)),
                    scratch: wire::bytes(&work.files.scratch(key.run)),
                };
                receipt.record(&mut locked.transaction, &reply).await?;
                locked.commit(&actor).await?;
                reply
            }
        };
        // A repeat watches too: the first call may have been dropped just after its commit.
        work.watch(key, incarnation);
        Ok(reply)
    }

    async fn fill_sandbox(&self, caller: Caller, request: FillSandboxRequest) -> Result<FillSandboxResponse> {
        let (permit, key) = self.permit_hold::<op::PrepareSandbox>(&caller, &request.run_id).await?;
        let (work, actor) = (self.work.open(&permit), permit.actor()?);
        let receipt = Receipt::new(&actor, &request.request_id, &request)?;
        if let Some(first) = work.store.replay(&receipt).await? {
            return Ok(first);
        }
        let (filled, omissions) = work.fill(actor, key).await?;
        let omissions = omissions.iter().take(LISTED_OMISSIONS).map(wire::omission).collect();
        let reply = FillSandboxResponse {
            snapshot_id: filled.contents().to_string(),
            omissions,
            checkpoint_run_id: filled.resumed.map(|(run, _)| run.to_string()).unwrap_or_default(),
        };
        until_no_race(|| work.store.first_reply(&receipt, reply.clone())).await
    }

    async fn checkpoint_sandbox(
        &self,
        caller: Caller,
        request: CheckpointSandboxRequest,
    ) -> Result<CheckpointSandboxResponse> {
        let (permit, key) = self.permit_hold::<op::CheckpointSandbox>(&caller, &request.run_id).await?;
        let (work, actor) = (self.work.open(&permit), permit.actor()?);
        let receipt = Receipt::new(&actor, &request.request_id, &request)?;
        if let Some(first) = work.store.replay(&receipt).await? {
            return Ok(first);
        }
        let reply = CheckpointSandboxResponse { snapshot_id: work.checkpoint(actor, key).await?.to_string() };
        until_no_race(|| work.store.first_reply(&receipt, reply.clone())).await
    }

    async fn upload_checkpoint(
        &self,
        caller: Caller,
        requests: Streaming<UploadCheckpointRequest>,
    ) -> Result<UploadCheckpointResponse> {
        let (first, pieces) = peek(requests).await?;
        let (permit, key) = self.permit_hold::<op::CheckpointSandbox>(&caller, &first.run_id).await?;
        let (work, actor) = (self.work.open(&permit), permit.actor()?);
        let receipt = Receipt::new(&actor, &first.request_id, &first)?;
        if let Some(first) = work.store.replay(&receipt).await? {
            return Ok(first);
        }
        let snapshot =
            work.store_checkpoint(&actor, key, Some(pieces.map_ok(|piece| piece.tar).boxed()), Default::default());
        let reply = UploadCheckpointResponse { snapshot_id: snapshot.await?.to_string() };
        until_no_race(|| work.store.first_reply(&receipt, reply.clone())).await
    }

    async fn export_snapshot(
        &self,
        caller: Caller,
        request: ExportSnapshotRequest,
    ) -> Result<Replies<ExportSnapshotResponse>> {
        let (company, workspace) = (caller.company()?, input::uuid("workspace_id", &request.workspace_id)?);
        let permit =
            self.guard.permit::<op::ExportSnapshot>(&caller, &Target::company(company).workspace(workspace)).await?;
        let work = self.work.open(&permit);
        let snapshot = request.snapshot_id.parse().map_err(|_| input::invalid("snapshot_id", "be 64 hex digits"))?;
        if !work.store.has_snapshot(company, workspace, snapshot).await? {
            return Err(Refusal::not_found("snapshot", snapshot).into());
        }
        Ok(replies(
            work.files.pieces(company, workspace, snapshot).map_ok(|tar| ExportSnapshotResponse { tar }).err_into(),
        ))
    }

    async fn get_hold(&self, caller: Caller, request: GetHoldRequest) -> Result<GetHoldResponse> {
        let (permit, key) = self.permit_hold::<op::ReadWorkspace>(&caller, &request.run_id).await?;
        let work = self.work.open(&permit);
        let hold = work.store.hold(key).await?;
        let (exceptions, next_page_token) =
            work.store.exceptions(key.company, key.run.0, &Page::new(request.page_size, &request.page_token)?).await?;
        Ok(GetHoldResponse {
            hold: Some(wire::hold(&hold)),
            progress: work.job(key).map(|job| wire::progress(&job.progress)),
            exceptions: exceptions.into_iter().map(wire::exception).collect(),
            next_page_token,
        })
    }
}
