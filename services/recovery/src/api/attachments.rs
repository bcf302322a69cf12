//! Attachments live in the workspace service, but reading one is a right on its task, so the calls enter here.

use std::future::ready;
use std::sync::{Arc, OnceLock};

use belay_api::Reason;
use belay_api::recovery::*;
use belay_api::workspace::{
    FetchAttachmentChangesRequest, FetchAttachmentChangesResponse, FetchAttachmentFilesRequest,
    FetchAttachmentsRequest, StoreAttachmentRequest,
};
use belay_service::guard::{Caller, Permit, op};
use belay_service::receipt::Receipt;
use belay_service::{Error, Replies, Result, peek};
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryStreamExt};
use tonic::Streaming;

use super::Api;
use crate::store::Load;
use crate::workspace::{Workspace, failed};

impl Api {
    /// The workspace service, once the task is known to exist.
    async fn workspace_for(&self, permit: &Permit<op::ReadTask>, task: &str) -> Result<&Workspace> {
        self.store.open(permit).read(permit.actor().company, Load::task(task)).await?;
        Ok(self.workspace.open(permit))
    }

    /// The attachment's id follows from the request id, so the workspace service's row is this call's receipt.
    pub(super) async fn add_attachment(
        &self,
        caller: Caller,
        requests: Streaming<AddAttachmentRequest>,
    ) -> Result<AddAttachmentResponse> {
        let (first, pieces) = peek(requests).await?;
        let (permit, watch) = self.watch_permit::<op::AddAttachment>(&caller, &first.task_id).await?;
        let (store, actor, load) = (self.store.open(&permit), permit.actor(), Load::task(&first.task_id));
        let (state, receipt) =
            (store.read(actor.company, load).await?, Receipt::new(&actor, &first.request_id, &first)?);
        let mut holds = self.workspace.open(&permit).holds()?;
        if actor.run.is_some() {
            // A run pays before its upload, which no transaction may outlast. A repeat finds the receipt, and is free.
            store.command(&actor, load, &receipt, |_, _| Ok(()), |_, ()| ()).await?;
        }
        let head = StoreAttachmentRequest {
            company_id: actor.company.to_string(),
            attachment_id: receipt.derived_id().to_string(),
            workspace_id: state.task.facts.workspace.map(|id| id.to_string()).unwrap_or_default(),
            task_id: first.task_id.clone(),
            tar: Vec::new(),
        };
        // A stream that breaks ends early, and an archive with no end marker is refused.
        let broken = Arc::new(OnceLock::new());
        let cause = broken.clone();
        let pieces = watch
            .uploads(pieces)
            .filter_map(move |piece| ready(piece.map_err(|refusal| cause.set(refusal)).ok()))
            .map(|piece| StoreAttachmentRequest { tar: piece.tar, ..Default::default() });
        let upload: BoxStream<'static, _> = futures::stream::iter([head]).chain(pieces).boxed();
        let reply = holds.store_attachment(upload).boxed().await;
        let reply = reply.map_err(|status| broken.get().cloned().map_or_else(|| failed(status), Into::into))?;
        // A purge of the task may have passed the workspace service just before the upload ended.
        if let Err(Error::Refused(gone)) = store.read(actor.company, load).await
            && gone.reason == Reason::NotFound
        {
            self.workspace.open(&permit).erase_task(actor.company, &first.task_id, uuid::Uuid::now_v7()).await?;
            return Err(gone.into());
        }
        Ok(AddAttachmentResponse { attachment: reply.into_inner().attachment })
    }

    pub(super) async fn list_attachments(
        &self,
        caller: Caller,
        request: ListAttachmentsRequest,
    ) -> Result<ListAttachmentsResponse> {
        let ListAttachmentsRequest { task_id, page_size, page_token, newest_first } = request;
        let permit = self.permit_task(&caller, &task_id).await?;
        let Ok(mut holds) = self.workspace_for(&permit, &task_id).await?.holds() else {
            return Ok(ListAttachmentsResponse::default());
        };
        let request = FetchAttachmentsRequest {
            company_id: caller.company()?.to_string(),
            task_id,
            page_size,
            page_token,
            newest_first,
        };
        let page = holds.fetch_attachments(request).await.map_err(failed)?.into_inner();
        Ok(ListAttachmentsResponse { attachments: page.attachments, next_page_token: page.next_page_token })
    }

    /// The workspace service knows whose the run's base is, so it is told who asks.
    pub(super) async fn diff_attachment(
        &self,
        caller: Caller,
        request: DiffAttachmentRequest,
    ) -> Result<DiffAttachmentResponse> {
        let DiffAttachmentRequest { task_id, attachment_id } = request;
        let permit = self.permit_task(&caller, &task_id).await?;
        let mut holds = self.workspace_for(&permit, &task_id).await?.holds()?;
        let (company_id, reader) = (caller.company()?.to_string(), Some(caller.subject()));
        let request = FetchAttachmentChangesRequest { company_id, task_id, attachment_id, reader };
        let FetchAttachmentChangesResponse { changes, against_base, cut } =
            holds.fetch_attachment_changes(request).await.map_err(failed)?.into_inner();
        Ok(DiffAttachmentResponse { changes, against_base, cut })
    }

    pub(super) async fn read_attachment(
        &self,
        caller: Caller,
        request: ReadAttachmentRequest,
    ) -> Result<Replies<ReadAttachmentResponse>> {
        let ReadAttachmentRequest { task_id, attachment_id } = request;
        let (permit, watch) = self.watch_permit(&caller, &task_id).await?;
        let mut holds = self.workspace_for(&permit, &task_id).await?.holds()?;
        let request = FetchAttachmentFilesRequest { company_id: caller.company()?.to_string(), task_id, attachment_id };
        let pieces = holds.fetch_attachment_files(request).await.map_err(failed)?.into_inner();
        Ok(watch.replies(pieces.map_ok(|piece| ReadAttachmentResponse { tar: piece.tar }).map_err(failed)))
    }
}
