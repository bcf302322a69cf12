//! Attachments live in the workspace service, but reading one is a right on its task, so the calls enter here.

use belay_api::recovery::*;
use belay_api::workspace::{FetchAttachmentFilesRequest, FetchAttachmentsRequest};
use belay_service::guard::{Caller, op};
use belay_service::{Replies, Result};
use futures::{StreamExt, TryStreamExt};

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
