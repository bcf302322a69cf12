//! `WatchEvents` as server-sent events, for the script that keeps a page live.
//!
//! A message is a JSON list of the tasks that changed, in which "" means that any page may have. The first one says so,
//! and a page that is fetched after it misses nothing, so no cursor is needed.

use std::collections::BTreeSet;
use std::time::Duration;

use async_stream::stream;
use axum::Router;
use axum::extract::State;
use axum::response::IntoResponse;
use axum::response::sse::{Event, Sse};
use axum::routing::get;
use belay_api::recovery::WatchEventsRequest;
use futures::StreamExt;
use tokio::time::{MissedTickBehavior, interval, timeout};

use crate::{App, Problem, Visitor};

pub const PATH: &str = "/events";
const ANY: &str = "";
/// Times on a page age, and a save's progress makes no event. This also shows proxies and the script a live stream.
const TICK: Duration = Duration::from_secs(30);
/// The API ends a stream whose token has ended. This ends one whose session has.
const LONGEST: Duration = Duration::from_hours(1);

pub fn routes() -> Router<App> {
    Router::new().route(PATH, get(follow))
}

async fn follow(State(app): State<App>, visitor: Visitor) -> Result<impl IntoResponse, Problem> {
    let mut replies = visitor.events().watch_events(WatchEventsRequest::default()).await?.into_inner();
    // The watch has begun only when its first reply comes.
    replies.message().await?;
    let changes = stream! {
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let tasks: BTreeSet<String> = tokio::select! {
                biased;
                _ = ticks.tick() => [ANY.into()].into(),
                reply = replies.message() => {
                    // Whatever ended it, the script polls and connects again.
                    let Ok(Some(reply)) = reply else { break };
                    let widened = |event: belay_api::recovery::Event| {
                        if event.kind == "access_changed" { ANY.into() } else { event.task_id }
                    };
                    reply.events.into_iter().map(widened).collect()
                }
            };
            if !tasks.is_empty() {
                yield Event::default().data(serde_json::Value::from_iter(tasks).to_string());
            }
        }
    };
    let changes = changes.take_until(timeout(LONGEST, app.shutdown.clone().cancelled_owned()));
    Ok(([("x-accel-buffering", "no")], Sse::new(changes.map(Ok::<_, std::convert::Infallible>))))
}
