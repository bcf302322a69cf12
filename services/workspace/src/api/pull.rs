//! `PullSandbox`: the fill of a pod, which no replica can reach and so fetches its own files.

use async_stream::try_stream;
use belay_api::workspace::pull_sandbox_response::Step;
use belay_api::workspace::{PullSandboxRequest, PullSandboxResponse};
use belay_service::guard::{Caller, op};
use belay_service::{Replies, Result, peek};
use futures::future::{Either, select};
use futures::{FutureExt, StreamExt, TryStreamExt};
use tokio::sync::oneshot;
use tonic::Streaming;

use super::access::hold_key;
use super::{Api, wire};
use crate::work::Delivery;

impl Api {
    pub(super) async fn pull_sandbox(
        &self,
        caller: Caller,
        requests: Streaming<PullSandboxRequest>,
    ) -> Result<Replies<PullSandboxResponse>> {
        let (first, requests) = peek(requests).await?;
        let key = hold_key(&caller, &first.run_id)?;
        let (permit, watch) = self.watch_hold::<op::PrepareSandbox>(&caller, key).await?;
        let (work, actor) = (self.work.open(&permit).clone(), permit.actor());
        let (puller, delivered) = oneshot::channel();
        let fill = async move { work.fill(actor, key, Some(puller), None).await }.boxed();
        // Its first message came before any files, so it cannot vouch for them.
        let mut requests = requests.skip(1).boxed();
        let step = |step| PullSandboxResponse { step: Some(step) };
        Ok(watch.replies(try_stream! {
            let filled = match select(fill, delivered).await {
                Either::Left((filled, _)) => filled,
                Either::Right((Err(_), fill)) => fill.await,
                Either::Right((Ok(Delivery { snapshot, mut pieces, written }), fill)) => {
                    while let Some(tar) = pieces.try_next().await? {
                        yield step(Step::Tar(tar));
                    }
                    yield step(Step::SentSnapshotId(snapshot.to_string()));
                    let is_written = requests.try_next().await?.is_some_and(|request| request.written);
                    // A fill that has gone has its own error to tell.
                    let _ = written.send(is_written);
                    fill.await
                }
            };
            yield step(Step::Filled(wire::filled(filled?)));
        }))
    }
}
