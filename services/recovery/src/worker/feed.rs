//! Follows the workspace service's feed from a stored cursor, so that a late proof or a settled hold wakes its task.
//!
//! Following is safe to repeat and in any order, so the cursor may trail the work, and every replica may follow at once.
//! An event that fails, with no outage to blame, is tried again beside those after it. The cursor stays before it.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use belay_api::Reason;
use belay_api::workspace::FollowHoldsResponse;
use belay_client::Backoff;
use belay_service::{Result, input};
use tokio::time::{Instant, sleep_until};

use crate::rules::save::news;
use crate::store::{Load, Store};
use crate::workspace::{self, Workspace};

/// For the events that have failed.
const RETRIES: Backoff = Backoff::new(Duration::from_millis(50), Duration::from_mins(1));

pub async fn follow(store: Store, workspace: Workspace) {
    let mut backoff = Backoff::default();
    loop {
        let Err(error) = follow_once(&store, &workspace, &mut backoff).await;
        tracing::warn!(%error, "not following the workspace service");
        backoff.wait().await;
    }
}

async fn follow_once(store: &Store, workspace: &Workspace, backoff: &mut Backoff) -> Result<Infallible> {
    let mut last = store.feed_cursor().await?;
    let mut events = workspace.follow_holds(last).await?;
    let (mut failed, mut retries, mut retry_at) = (BTreeMap::new(), RETRIES, Instant::now());
    loop {
        let (due, is_retry) = tokio::select! {
            event = events.message() => {
                let event = event.map_err(workspace::failed)?.ok_or_else(|| Reason::Unavailable.because("the feed ended"))?;
                last = event.cursor;
                (vec![event], false)
            }
            () = sleep_until(retry_at), if !failed.is_empty() => (std::mem::take(&mut failed).into_values().collect(), true),
        };
        for event in due {
            match apply(store, &event).await {
                Ok(()) => {}
                // A task that recovery does not know has nothing to wake.
                Err(error) if error.is(Reason::NotFound) => {}
                Err(error) if error.is_outage() => return Err(error),
                Err(error) => {
                    tracing::warn!(%error, cursor = event.cursor, "cannot apply the news of a hold yet");
                    failed.insert(event.cursor, event);
                }
            }
        }
        if failed.is_empty() {
            store.advance_feed_cursor(last).await?;
            retries.reset();
            backoff.reset();
        } else if is_retry {
            retry_at = Instant::now() + retries.pause();
        }
    }
}

async fn apply(store: &Store, event: &FollowHoldsResponse) -> Result<()> {
    let Some(hold) = &event.hold else { return Ok(()) };
    let (company, news) = (input::uuid("company_id", &event.company_id)?, workspace::news(hold)?);
    store.apply(company, Load::task(&hold.task_id), |state, moment| news::follow(state, moment, &news)).await
}
