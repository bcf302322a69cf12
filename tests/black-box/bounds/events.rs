//! Limits on a reader of events.

use belay_api::Reason;
use belay_api::recovery::{WatchEventsRequest, WatchEventsResponse};
use tonic::{Status, Streaming};

use super::{LAG, Rig};
use crate::support::in_time;

/// A stream, and the cursor at which it begins.
async fn open(rig: &Rig, cursor: &str) -> Result<(Streaming<WatchEventsResponse>, String), Status> {
    let (platform, request) = (&rig.shelf.platform, WatchEventsRequest { cursor: cursor.into() });
    let mut replies = platform.recovery.events(&platform.token).watch_events(request).await?.into_inner();
    let cursor = next(&mut replies).await?.cursor;
    Ok((replies, cursor))
}

async fn next(replies: &mut Streaming<WatchEventsResponse>) -> Result<WatchEventsResponse, Status> {
    in_time("a reply", replies.message()).await.map(Option::unwrap)
}

/// Adds events in one commit, each so old, and wakes their readers.
async fn append(rig: &Rig, count: usize, age: &str) {
    let statements = format!(
        "WITH head AS (UPDATE belay_recovery.event_heads SET number = number + {count} RETURNING *)
         INSERT INTO belay_recovery.events (company_id, number, kind, actor, note, at)
         SELECT company_id, number + 1 - n, 'added', '', '', belay_recovery.clock() - interval '{age}'
         FROM head, generate_series(1, {count}) n;
         SELECT pg_notify('belay_recovery', 'events ' || company_id) FROM belay_recovery.event_heads"
    );
    rig.sql(statements).await;
}

pub async fn the_age_of_a_cursor(rig: &mut Rig) {
    let (_, cursor) = open(rig, "").await.unwrap();
    // The clock goes on meanwhile.
    append(rig, 1, "167 hours 58 minutes").await;
    let (mut replies, _) = open(rig, &cursor).await.unwrap();
    let cursor = next(&mut replies).await.unwrap().cursor;

    append(rig, 1, "168 hours").await;
    rig.refuses(Reason::CursorExpired, "more than 604800 seconds old", open(rig, &cursor)).await;
}

pub async fn the_lag_of_a_reader(rig: &mut Rig) {
    let (mut replies, _) = open(rig, "").await.unwrap();
    append(rig, LAG, "0").await;
    assert_eq!(next(&mut replies).await.unwrap().events.len(), LAG);

    append(rig, LAG + 1, "0").await;
    rig.refuses(Reason::ReaderTooSlow, &format!("more than {LAG} events behind"), next(&mut replies)).await;
}
