//! `EventService`. A stream reads the table at its reader's pace, so nothing is buffered for a slow one.

use async_stream::try_stream;
use belay_api::recovery::event_service_server::EventService;
use belay_api::recovery::*;
use belay_api::time::timestamp;
use belay_api::{Reason, Refusal};
use belay_service::guard::{Caller, op};
use belay_service::{CompanyId, Replies, Result, handlers, input};

use super::Api;
use super::sight::read;
use crate::store::{Store, topic};

const BATCH: i64 = 500;

handlers! {
    impl EventService for Api {
        type WatchEventsStream = WatchEventsResponse;

        fn watch_events(WatchEventsRequest) -> Replies<WatchEventsResponse>;
    }
}

/// Where a stream begins, and the company's last event then.
async fn begin(store: &Store, company: CompanyId, cursor: &str) -> Result<(i64, i64)> {
    let (last, now) = store.last_event(company).await?;
    if cursor.is_empty() {
        return Ok((last, last));
    }
    let number = input::event_number(company, cursor)?;
    if number > last || number < store.first_cursor(company).await? {
        let why = "the cursor is from before the database was restored: watch with none, and fetch everything again";
        return Err(Reason::CursorExpired.because(why).into());
    }
    let next = store.events_after(company, number, 1).await?;
    if next.first().is_some_and(|next| next.at + store.settings.cursor_life < now) {
        let life = store.settings.cursor_life.as_secs();
        let why = format!("the cursor is more than {life} seconds old: watch with none, and fetch everything again");
        return Err(Reason::CursorExpired.because(why).into());
    }
    Ok((number, last))
}

fn too_slow(lag: impl std::fmt::Display) -> Refusal {
    let why = format!("this reader is more than {lag} events behind: watch with no cursor, and fetch everything again");
    Reason::ReaderTooSlow.because(why)
}

impl Api {
    async fn watch_events(&self, caller: Caller, request: WatchEventsRequest) -> Result<Replies<WatchEventsResponse>> {
        let (permit, watch) = self.watch_company::<op::WatchEvents>(&caller).await?;
        let (api, store, company) = (self.clone(), self.store.open(&permit).clone(), caller.company()?);
        let mut appended = self.wakes.subscribe(topic::events(company));
        let (mut seen, opened_at) = begin(&store, company, &request.cursor).await?;
        Ok(watch.replies(try_stream! {
            yield WatchEventsResponse { events: Vec::new(), cursor: input::cursor(company, seen) };
            loop {
                let notices = store.events_after(company, seen, BATCH).await?;
                let is_full = notices.len() as i64 == BATCH;
                // What was there before the stream opened is no fault of its reader's.
                let last = if is_full { store.last_event(company).await?.0 } else { seen + notices.len() as i64 };
                if last - seen.max(opened_at) > store.settings.watcher_lag.get().into() {
                    Err(too_slow(store.settings.watcher_lag))?;
                }
                seen = notices.last().map_or(seen, |last| last.number);
                let tasks = notices.iter().filter_map(|notice| notice.task_id.as_deref()).map(read).collect();
                let sight = api.sight(&caller, tasks).await?;
                let visible = notices.into_iter().filter(|notice| notice.task_id.as_ref().is_none_or(|task| sight.reads(task)));
                let events: Vec<_> = visible
                    .map(|it| Event {
                        number: it.number.cast_unsigned(),
                        kind: it.kind,
                        task_id: it.task_id.unwrap_or_default(),
                        time: Some(timestamp(it.at)),
                    })
                    .collect();
                if !events.is_empty() {
                    yield WatchEventsResponse { events, cursor: input::cursor(company, seen) };
                }
                if !is_full {
                    appended.sleep(None).await?;
                }
            }
        }))
    }
}
