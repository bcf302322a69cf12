//! `HoldService`: what only recovery calls.

use std::time::Duration;

use async_stream::try_stream;
use belay_api::workspace::hold_service_server::HoldService;
use belay_api::workspace::save_hold_response::News;
use belay_api::workspace::take_hold_response::Outcome;
use belay_api::workspace::*;
use belay_service::guard::{Caller, Permit, Target, op};
use belay_service::input::{self, Page};
use belay_service::{CompanyId, Replies, Result, handlers, replies};
use tokio::io::AsyncReadExt;
use tokio_util::io::SyncIoBridge;

use super::{Api, wire};
use crate::files::storage;
use crate::hold::HoldKey;
use crate::store::{self, Taken, feed};

const PROGRESS_EVERY: Duration = Duration::from_secs(1);
const PIECE: usize = 256 * 1024;

handlers! {
    impl HoldService for Api {
        type SaveHoldStream = SaveHoldResponse;
        type FollowHoldsStream = FollowHoldsResponse;
        type FetchAttachmentFilesStream = FetchAttachmentFilesResponse;

        fn take_hold(TakeHoldRequest) -> TakeHoldResponse;
        fn save_hold(SaveHoldRequest) -> Replies<SaveHoldResponse>;
        fn follow_holds(FollowHoldsRequest) -> Replies<FollowHoldsResponse>;
        fn fetch_attachments(FetchAttachmentsRequest) -> FetchAttachmentsResponse;
        fn fetch_attachment_files(FetchAttachmentFilesRequest) -> Replies<FetchAttachmentFilesResponse>;
    }
}

impl Api {
    async fn permit_manage(
        &self,
        caller: &Caller,
        hold: Option<HoldRef>,
    ) -> Result<(Permit<op::ManageHold>, store::HoldRef)> {
        let hold = wire::parse_hold_ref(hold)?;
        let target = Target::company(hold.key.company).workspace(hold.workspace).run(hold.key.run);
        Ok((self.guard.permit(caller, &target).await?, hold))
    }

    async fn permit_fetch(
        &self,
        caller: &Caller,
        company: &str,
        task: &str,
    ) -> Result<(Permit<op::FetchAttachments>, CompanyId)> {
        let (company, task) = (input::uuid("company_id", company)?, input::id("task_id", task)?);
        Ok((self.guard.permit(caller, &Target::company(company).task(&task)).await?, company))
    }

    async fn take_hold(&self, caller: Caller, request: TakeHoldRequest) -> Result<TakeHoldResponse> {
        let (permit, hold) = self.permit_manage(&caller, request.hold).await?;
        let outcome = match self.work.open(&permit).store.take(&permit.actor()?, &hold).await? {
            Taken::Epoch(epoch) => Outcome::Epoch(epoch),
            Taken::Held(workspace) => Outcome::HeldWorkspaceId(workspace.to_string()),
        };
        Ok(TakeHoldResponse { outcome: Some(outcome) })
    }

    async fn save_hold(&self, caller: Caller, request: SaveHoldRequest) -> Result<Replies<SaveHoldResponse>> {
        let (permit, hold) = self.permit_manage(&caller, request.hold).await?;
        let save = self.work.open(&permit).save(permit.actor()?, hold);
        Ok(replies(try_stream! {
            let mut reported = Progress::default();
            let settled = loop {
                if let Ok(outcome) = tokio::time::timeout(PROGRESS_EVERY, save.outcome.clone()).await {
                    break outcome?;
                }
                let progress = wire::progress(&save.progress);
                if progress != reported {
                    reported = progress;
                    yield SaveHoldResponse { news: Some(News::Progress(progress)) };
                }
            };
            yield SaveHoldResponse { news: Some(News::Settled(wire::hold(&settled))) };
        }))
    }

    async fn follow_holds(&self, caller: Caller, request: FollowHoldsRequest) -> Result<Replies<FollowHoldsResponse>> {
        let guard = self.guard.clone();
        let permit = guard.permit::<op::FollowHolds>(&caller, &Target::instance()).await?;
        let store = self.work.open(&permit).store.clone();
        let mut appended = self.wakes.subscribe(feed::TOPIC.into());
        let mut cursor = request.after_cursor.cast_signed();
        Ok(replies(try_stream! {
            loop {
                let events = store.events_after(cursor).await?;
                if events.is_empty() {
                    appended.sleep(None).await?;
                    continue;
                }
                guard.permit::<op::FollowHolds>(&caller, &Target::instance()).await?;
                for event in events {
                    cursor = event.cursor;
                    let hold = Some(wire::hold(&store.hold(event.key).await?));
                    yield FollowHoldsResponse { cursor: cursor.cast_unsigned(), company_id: event.key.company.to_string(), hold };
                }
            }
        }))
    }

    async fn fetch_attachments(
        &self,
        caller: Caller,
        request: FetchAttachmentsRequest,
    ) -> Result<FetchAttachmentsResponse> {
        let (permit, company) = self.permit_fetch(&caller, &request.company_id, &request.task_id).await?;
        let store = &self.work.open(&permit).store;
        let page = Page::new(request.page_size, &request.page_token)?;
        let (rows, next_page_token) = store.attachments(company, &request.task_id, &page).await?;
        let mut attachments = Vec::with_capacity(rows.len());
        for row in rows {
            let (exceptions, _) = store.exceptions(HoldKey { company, run: row.run_id }, &Page::new(0, "")?).await?;
            attachments.push(wire::attachment(row, exceptions));
        }
        Ok(FetchAttachmentsResponse { attachments, next_page_token })
    }

    async fn fetch_attachment_files(
        &self,
        caller: Caller,
        request: FetchAttachmentFilesRequest,
    ) -> Result<Replies<FetchAttachmentFilesResponse>> {
        let (permit, company) = self.permit_fetch(&caller, &request.company_id, &request.task_id).await?;
        let (work, id) = (self.work.open(&permit), input::uuid("attachment_id", &request.attachment_id)?);
        let (workspace, snapshot) = work.store.attachment_files(company, &request.task_id, id).await?;

        let (writer, mut reader) = tokio::io::duplex(PIECE);
        let (files, writer) = (work.files.clone(), std::io::BufWriter::with_capacity(PIECE, SyncIoBridge::new(writer)));
        let export = tokio::spawn(async move {
            files
                .blocking(move |files| {
                    files.repository(company, workspace).export_tar(snapshot, writer).map_err(storage)
                })
                .await
        });
        Ok(replies(try_stream! {
            loop {
                let mut tar = Vec::with_capacity(PIECE);
                if reader.read_buf(&mut tar).await.map_err(anyhow::Error::from)? == 0 {
                    break;
                }
                yield FetchAttachmentFilesResponse { tar };
            }
            export.await.map_err(anyhow::Error::from)??;
        }))
    }
}
