//! `HoldService`: what only recovery calls.

use std::time::Duration;

use async_stream::try_stream;
use belay_api::workspace::hold_service_server::HoldService;
use belay_api::workspace::save_hold_response::News;
use belay_api::workspace::take_hold_response::Outcome;
use belay_api::workspace::*;
use belay_service::guard::{Caller, Permit, Target, op};
use belay_service::{Goal, Replies, Result, handlers, input};
use tonic::Streaming;

use super::{Api, wire};
use crate::store::{self, Attestation, Taken, feed};
use crate::work::Provider;

const PROGRESS_EVERY: Duration = Duration::from_secs(1);

handlers! {
    impl HoldService for Api {
        type SaveHoldStream = SaveHoldResponse;
        type FollowHoldsStream = FollowHoldsResponse;
        type FetchAttachmentFilesStream = FetchAttachmentFilesResponse;

        fn take_hold(TakeHoldRequest) -> TakeHoldResponse;
        fn save_hold(SaveHoldRequest) -> Replies<SaveHoldResponse>;
        fn probe_hold(ProbeHoldRequest) -> ProbeHoldResponse;
        fn attest_stop(AttestStopRequest) -> AttestStopResponse;
        fn set_base_ref(SetBaseRefRequest) -> SetBaseRefResponse;
        fn align_branch(AlignBranchRequest) -> AlignBranchResponse;
        fn store_attachment(Streaming<StoreAttachmentRequest>) -> StoreAttachmentResponse;
        fn verify_attachments(VerifyAttachmentsRequest) -> VerifyAttachmentsResponse;
        fn follow_holds(FollowHoldsRequest) -> Replies<FollowHoldsResponse>;
        fn fetch_attachments(FetchAttachmentsRequest) -> FetchAttachmentsResponse;
        fn fetch_attachment_files(FetchAttachmentFilesRequest) -> Replies<FetchAttachmentFilesResponse>;
        fn fetch_attachment_changes(FetchAttachmentChangesRequest) -> FetchAttachmentChangesResponse;
        fn erase_task_files(EraseTaskFilesRequest) -> EraseTaskFilesResponse;
        fn erase_company_files(EraseCompanyFilesRequest) -> EraseCompanyFilesResponse;
    }
}

impl Api {
    async fn permit_manage(
        &self,
        caller: &Caller,
        hold: Option<HoldRef>,
    ) -> Result<(Permit<op::ManageHold>, store::HoldRef)> {
        let hold = wire::parse_hold_ref(hold)?;
        Ok((self.guard.permit(caller, &Target::company(hold.key.company)).await?, hold))
    }

    async fn take_hold(&self, caller: Caller, request: TakeHoldRequest) -> Result<TakeHoldResponse> {
        let (permit, hold) = self.permit_manage(&caller, request.hold).await?;
        let outcome = match self.work.open(&permit).store.take(&permit.actor(), &hold).await? {
            Taken::Epoch(epoch) => Outcome::Epoch(epoch),
            Taken::Held(workspace) => Outcome::HeldWorkspaceId(workspace.to_string()),
        };
        Ok(TakeHoldResponse { outcome: Some(outcome) })
    }

    async fn save_hold(&self, caller: Caller, request: SaveHoldRequest) -> Result<Replies<SaveHoldResponse>> {
        let hold = wire::parse_hold_ref(request.hold)?;
        let (permit, watch) =
            self.guard.watch_target::<op::ManageHold>(&caller, Target::company(hold.key.company)).await?;
        let goal = Goal::from_wire(request.goal).unwrap_or(Goal::Save);
        let provider = if request.spare_provider { Provider::Spare } else { Provider::Call };
        let save = self.work.open(&permit).settle(permit.actor(), hold, goal, provider).await?;
        Ok(watch.replies(try_stream! {
            let mut reported = Progress::default();
            let settled = loop {
                if let Ok(outcome) = tokio::time::timeout(PROGRESS_EVERY, save.outcome.clone()).await {
                    break outcome?;
                }
                let progress = wire::progress(&save.job.progress);
                if progress != reported {
                    reported = progress;
                    yield SaveHoldResponse { news: Some(News::Progress(progress)) };
                }
            };
            yield SaveHoldResponse { news: Some(News::Settled(wire::hold(&settled))) };
        }))
    }

    async fn probe_hold(&self, caller: Caller, request: ProbeHoldRequest) -> Result<ProbeHoldResponse> {
        let (permit, reference) = self.permit_manage(&caller, request.hold).await?;
        let (work, key) = (self.work.open(&permit), reference.key);
        let hold = work.probe(key).await?;
        let holder =
            work.store.workspace(key.company, hold.workspace).await?.holder.filter(|holder| *holder != key.run);
        Ok(ProbeHoldResponse {
            hold: Some(wire::hold(&hold)),
            holder_run_id: holder.map(|run| run.to_string()).unwrap_or_default(),
        })
    }

    async fn attest_stop(&self, caller: Caller, request: AttestStopRequest) -> Result<AttestStopResponse> {
        let (permit, reference) = self.permit_manage(&caller, request.hold).await?;
        let attestation = Attestation {
            owner: input::note("owner", &request.owner)?,
            attester: input::id("attester", &request.attester)?,
            evidence: input::note("evidence", &request.evidence)?,
        };
        let hold = self.work.open(&permit).attest(&permit.actor(), reference.key, &attestation).await?;
        Ok(AttestStopResponse { hold: Some(wire::hold(&hold)) })
    }

    async fn follow_holds(&self, caller: Caller, request: FollowHoldsRequest) -> Result<Replies<FollowHoldsResponse>> {
        let (permit, watch) = self.guard.watch_target::<op::FollowHolds>(&caller, Target::instance()).await?;
        let store = self.work.open(&permit).store.clone();
        let mut appended = self.wakes.subscribe(feed::TOPIC.into());
        let mut cursor = request.after_cursor.cast_signed();
        Ok(watch.replies(try_stream! {
            loop {
                let events = store.events_after(cursor).await?;
                if events.is_empty() {
                    appended.sleep(None).await?;
                    continue;
                }
                for event in events {
                    cursor = event.cursor;
                    let hold = Some(wire::hold(&store.hold(event.key).await?));
                    yield FollowHoldsResponse { cursor: cursor.cast_unsigned(), company_id: event.key.company.to_string(), hold };
                }
            }
        }))
    }
}
