//! Attachments live in the workspace service, but reading one is a right on its task, so the calls enter here.

use std::future::ready;

use belay_api::recovery::*;
use belay_api::workspace::{FetchAttachmentFilesRequest, FetchAttachmentsRequest, StoreAttachmentRequest};
use belay_service::guard::{Caller, op};
use belay_service::receipt::Receipt;
use belay_service::{Replies, Result, peek};
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryStreamExt};
use tonic::Streaming;

use super::Api;
use super::reads::read_as;
use crate::store::Load;
use crate::workspace::{Workspace, failed};

impl Api {
    async fn workspace_for_reader(&self, caller: &Caller, task: &str) -> Result<&Workspace> {
        let permit = self.permit_task::<op::ReadTask>(caller, task).await?;
        read_as(caller, self.store.open(&permit), Load::task(task)).await?;
        Ok(self.workspace.open(&permit))
    }

    /// The attachment's id follows from the request id, so the workspace service's row is this call's receipt.
    pub(super) async fn add_attachment(
        &self,
        caller: Caller,
        requests: Streaming<AddAttachmentRequest>,
    ) -> Result<AddAttachmentResponse> {
        let (first, pieces) = peek(requests).await?;
        let permit = self.permit_task::<op::AddAttachment>(&caller, &first.task_id).await?;
        let state = read_as(&caller, self.store.open(&permit), Load::task(&first.task_id)).await?;
        let actor = permit.actor()?;
        let head = StoreAttachmentRequest {
            company_id: actor.company.to_string(),
            attachment_id: Receipt::new(&actor, &first.request_id, &first)?.derived_id().to_string(),
            workspace_id: state.task.facts.workspace.map(|id| id.to_string()).unwrap_or_default(),
            task_id: first.task_id,
            tar: Vec::new(),
        };
        // A stream that breaks ends early, and an archive with no end marker is refused.
        let pieces = pieces
            .filter_map(|piece| ready(piece.ok()))
            .map(|piece| StoreAttachmentRequest { tar: piece.tar, ..Default::default() });
        let upload: BoxStream<'static, _> = futures::stream::iter([head]).chain(pieces).boxed();
        let reply = self.workspace.open(&permit).holds()?.store_attachment(upload).boxed().await;
        Ok(AddAttachmentResponse { attachment: reply.map_err(failed)?.into_inner().attachment })
    }

    pub(super) async fn list_attachments(
        &self,
        caller: Caller,
        request: ListAttachmentsRequest,
    ) -> Result<ListAttachmentsResponse> {
        let ListAttachmentsRequest { task_id, page_size, page_token } = request;
        let Ok(mut holds) = self.workspace_for_reader(&caller, &task_id).await?.holds() else {
            return Ok(ListAttachmentsResponse::default());
        };
        let request =
            FetchAttachmentsRequest { company_id: caller.company()?.to_string(), task_id, page_size, page_token };
        let page = holds.fetch_attachments(request).await.map_err(failed)?.into_inner();
        Ok(ListAttachmentsResponse { attachments: page.attachments, next_page_token: page.next_page_token })
    }

    pub(super) async fn read_attachment(
        &self,
        caller: Caller,
        request: ReadAttachmentRequest,
    ) -> Result<Replies<ReadAttachmentResponse>> {
        let ReadAttachmentRequest { task_id, attachment_id } = request;
        let mut holds = self.workspace_for_reader(&caller, &task_id).await?.holds()?;
        let request = FetchAttachmentFilesRequest { company_id: caller.company()?.to_string(), task_id, attachment_id };
        let pieces = holds.fetch_attachment_files(request).await.map_err(failed)?.into_inner();
        Ok(pieces
            .map_ok(|piece| ReadAttachmentResponse { tar: piece.tar })
            .map_err(|status| failed(status).into())
            .boxed())
    }
}
