//! `WatchTask` and `ClaimContinuations`. Each sleeps until a commit wakes it.

use async_stream::try_stream;
use belay_api::recovery::*;
use belay_service::guard::{Caller, op};
use belay_service::{Replies, Result, input};
use uuid::Uuid;

use super::Api;
use super::view::View;
use crate::store::delivery::Claimer;
use crate::store::{Load, Store, topic};

const LARGEST_WINDOW: u32 = 1_000;

impl Api {
    pub(super) async fn watch_task(
        &self,
        caller: Caller,
        request: WatchTaskRequest,
    ) -> Result<Replies<WatchTaskResponse>> {
        let id = input::id("task_id", &request.task_id)?;
        let mut changes = self.wakes.subscribe(topic::task(caller.company()?, &id));
        let (_, watch) = self.watch_permit::<op::ReadTask>(&caller, &id).await?;
        // Each look has its own permit: the change that it finds may be the one that hid the task.
        let (api, request) = (self.clone(), GetTaskRequest { task_id: id });
        let mut task = self.get_task(caller.clone(), request.clone()).await?.task;
        Ok(watch.replies(try_stream! {
            loop {
                yield WatchTaskResponse { task: task.clone() };
                let sent = task.clone();
                while task == sent {
                    changes.sleep(None).await?;
                    task = api.get_task(caller.clone(), request.clone()).await?.task;
                }
            }
        }))
    }

    pub(super) async fn claim_continuations(
        &self,
        caller: Caller,
        request: ClaimContinuationsRequest,
    ) -> Result<Replies<ClaimContinuationsResponse>> {
        let (permit, watch) = self.watch_company::<op::ClaimContinuations>(&caller).await?;
        let company = caller.company()?;
        let pool = input::optional_id("pool", &request.pool)?.unwrap_or_default();
        let mut offers = self.wakes.subscribe(topic::pool(company, &pool));
        let claimer =
            Claimer { id: Uuid::new_v4(), company, pool, window: request.max_outstanding.clamp(1, LARGEST_WINDOW) };
        let claim = Claim { store: self.store.open(&permit).clone(), claimer };

        let deliveries = try_stream! {
            let Claim { store, claimer } = &claim;
            loop {
                for task in store.deliver(claimer).await? {
                    let state = store.read(company, Load::task(&task)).await?;
                    if let Some(offer) = state.open_continuation().filter(|open| open.is_offered()) {
                        let continuation = View::new(&state, &store.settings).continuation(offer);
                        yield ClaimContinuationsResponse { continuation: Some(continuation) };
                    }
                }
                offers.sleep(store.next_redelivery(claimer).await?).await?;
            }
        };
        Ok(watch.replies(deliveries))
    }
}

/// An open stream's deliveries. They are freed when it closes; failing that, they lapse.
struct Claim {
    store: Store,
    claimer: Claimer,
}

impl Drop for Claim {
    fn drop(&mut self) {
        let (store, claimer) = (self.store.clone(), self.claimer.clone());
        tokio::spawn(async move {
            if let Err(error) = store.release(&claimer).await {
                tracing::debug!(%error, "a closed stream's deliveries are left to lapse");
            }
        });
    }
}
