//! Follows the workspace service's feed from a stored cursor, so that a late proof or a settled hold wakes its task.
//!
//! Following is safe to repeat, so the cursor may trail the work, and every replica may follow at once.
//!
//! An event that fails twice, with no outage to blame, must not hold up every other task's. So those after it are
//! applied, and the cursor stays before it until a later stream has applied it too.

use std::convert::Infallible;

use belay_api::Reason;
use belay_api::workspace::FollowHoldsResponse;
use belay_client::Backoff;
use belay_service::{Result, input};

use crate::rules::save::news;
use crate::store::{Load, Store};
use crate::workspace::{self, Workspace};

pub async fn follow(store: Store, workspace: Workspace) {
    let (mut backoff, mut last_failed) = (Backoff::default(), 0);
    loop {
        let Err(error) = follow_once(&store, &workspace, &mut backoff, &mut last_failed).await;
        tracing::warn!(%error, "not following the workspace service");
        backoff.wait().await;
    }
}

async fn follow_once(
    store: &Store,
    workspace: &Workspace,
    backoff: &mut Backoff,
    last_failed: &mut u64,
) -> Result<Infallible> {
    let (mut events, mut has_gap) = (workspace.follow_holds(store.feed_cursor().await?).await?, false);
    while let Some(event) = events.message().await.map_err(workspace::failed)? {
        match apply(store, &event).await {
            Ok(()) => {}
            // A task that recovery does not know has nothing to wake.
            Err(error) if error.is(Reason::NotFound) => {}
            Err(error) if error.is_outage() => return Err(error),
            Err(error) if event.cursor > *last_failed => {
                *last_failed = event.cursor;
                return Err(error);
            }
            Err(error) => {
                tracing::error!(%error, cursor = event.cursor, "cannot apply the news of a hold");
                has_gap = true;
            }
        }
        if !has_gap {
            store.advance_feed_cursor(event.cursor).await?;
            backoff.reset();
        }
    }
    Err(Reason::Unavailable.because("the feed ended").into())
}

async fn apply(store: &Store, event: &FollowHoldsResponse) -> Result<()> {
    let Some(hold) = &event.hold else { return Ok(()) };
    let (company, news) = (input::uuid("company_id", &event.company_id)?, workspace::news(hold)?);
    store.apply(company, Load::task(&hold.task_id), |state, moment| news::follow(state, moment, &news)).await
}
