//! `WorkspaceCheckService`.

use belay_api::workspace::workspace_check_service_server::WorkspaceCheckService;
use belay_api::workspace::*;
use belay_api::{Promise, Violation};
use belay_service::guard::{Caller, Target, op};
use belay_service::input::{self, Page};
use belay_service::{Result, handlers};

use super::Api;
use crate::work::Work;

handlers! {
    impl WorkspaceCheckService for Api {
        fn check_holds(CheckHoldsRequest) -> CheckHoldsResponse;
        fn check_snapshots(CheckSnapshotsRequest) -> CheckSnapshotsResponse;
    }
}

impl Api {
    async fn work_to_check(&self, caller: &Caller) -> Result<&Work> {
        Ok(self.work.open(&self.guard.permit::<op::CheckPromises>(caller, &Target::company(caller.company()?)).await?))
    }

    async fn check_holds(&self, caller: Caller, request: CheckHoldsRequest) -> Result<CheckHoldsResponse> {
        let store = &self.work_to_check(&caller).await?.store;
        let only = input::optional_uuid("run_id", &request.run_id)?;
        let page = Page::new(request.page_size, &request.page_token)?;
        let (holds, next_page_token) = store.check_holds(caller.company()?, only, &page).await?;
        let mut reply = CheckHoldsResponse { next_page_token, ..Default::default() };
        for hold in holds {
            let (run_id, workspace_id) = (hold.run_id.to_string(), hold.workspace_id.to_string());
            reply.violations.extend(hold.breaches().map(|(promise, sentence)| Violation {
                promise: promise.into(),
                sentence: sentence.into(),
                task_id: String::new(),
                run_id: run_id.clone(),
                workspace_id: workspace_id.clone(),
            }));
            reply.holds.push(CheckedHold {
                run_id,
                workspace_id,
                epoch: hold.epoch.unwrap_or_default().cast_unsigned(),
                outcome: hold.outcome.map(Into::into).unwrap_or_default(),
                snapshot_id: hold.exported.unwrap_or_default(),
            });
        }
        Ok(reply)
    }

    async fn check_snapshots(&self, caller: Caller, request: CheckSnapshotsRequest) -> Result<CheckSnapshotsResponse> {
        let (work, page) = (self.work_to_check(&caller).await?, Page::new(1, &request.page_token)?);
        let (keys, next_page_token) = work.store.repositories_to_check(caller.company()?, &page).await?;
        let [key] = keys[..] else { return Ok(CheckSnapshotsResponse::default()) };
        let read = work.read_back(key).await?;
        let violation = |sentence| Violation {
            promise: Promise::NoSilentLoss.into(),
            sentence,
            workspace_id: key.workspace.to_string(),
            ..Default::default()
        };
        Ok(CheckSnapshotsResponse {
            snapshots: read.snapshots.try_into().unwrap_or(u32::MAX),
            bytes: read.bytes,
            violations: read.faults.into_iter().map(violation).collect(),
            next_page_token,
        })
    }
}
