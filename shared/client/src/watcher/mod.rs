//! Following a company's changes through outages, for a view that must end equal to a fresh read.
//!
//! A watcher has no task of its own and owns at most one stream, which it reads only when its user asks. So it buffers
//! nothing, and a superseded stream is gone before the next one opens.

#[cfg(test)]
mod tests;

use std::time::Duration;

use belay_api::recovery::{Event, WatchEventsRequest, WatchEventsResponse};
use belay_api::{Reason, Refusal};
use futures::stream::BoxStream;
use futures::{StreamExt, TryFutureExt};
use tokio::time::{Instant, sleep_until};
use tonic::{Code, Response, Status};

use crate::{Backoff, EventClient};

const BACKOFF: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(15));
const POLL: Duration = Duration::from_secs(5);
/// A stream's first reply comes at once, so one that takes this long is given up.
const OPEN_LIMIT: Duration = Duration::from_secs(20);
/// Only a stream that lasted this long resets the backoff, or one that keeps breaking would cause a storm of reads.
const STEADY: Duration = Duration::from_secs(10);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(300);
const ACCESS_CHANGED: &str = "access_changed";

type Replies = BoxStream<'static, Result<WatchEventsResponse, Status>>;

/// What a view must do next.
#[derive(Clone, Debug, PartialEq)]
pub enum Update {
    /// Read everything again, and drop what is no longer there.
    Refetch(Refetch),
    /// Read these events' tasks again. There is at least one event, and none was given before.
    Changed(Vec<Event>),
}

/// Why everything must be read again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refetch {
    /// The stream has opened, and no change after this is missed.
    Opened,
    /// The stream is down.
    Poll,
    /// Tasks may have been hidden or shown.
    AccessChanged,
    /// The view was hidden.
    Shown,
}

enum Link {
    Hidden,
    Down { retry_at: Instant },
    Opening { replies: Replies, limit: Instant },
    Open { replies: Replies, since: Instant },
    Refused(Status),
}

/// Follows `WatchEvents`. It makes no request but inside [`Watcher::next`].
pub struct Watcher {
    open: Box<dyn FnMut(String) -> Replies + Send>,
    link: Link,
    cursor: String,
    /// The number of the last event that was given out.
    seen: u64,
    owed: Option<Refetch>,
    poll_at: Instant,
    backoff: Backoff,
}

impl Watcher {
    pub fn new(client: EventClient) -> Self {
        Self::over(move |cursor| {
            let mut client = client.clone();
            let call = async move { client.watch_events(WatchEventsRequest { cursor }).await };
            call.map_ok(Response::into_inner).try_flatten_stream().boxed()
        })
    }

    fn over(open: impl FnMut(String) -> Replies + Send + 'static) -> Self {
        let now = Instant::now();
        Self {
            open: Box::new(open),
            link: Link::Down { retry_at: now },
            cursor: String::new(),
            seen: 0,
            owed: None,
            poll_at: now + POLL,
            backoff: BACKOFF,
        }
    }

    /// Waits for the next update, for ever if the watcher is hidden. Cancelling it loses nothing.
    ///
    /// An error is final: it is one that no repeat would mend, such as UNAUTHENTICATED or PERMISSION_DENIED.
    pub async fn next(&mut self) -> Result<Update, Status> {
        loop {
            if let Some(why) = self.owed.take() {
                return Ok(Update::Refetch(why));
            }
            match &mut self.link {
                Link::Hidden => std::future::pending().await,
                Link::Refused(status) => return Err(status.clone()),
                Link::Down { retry_at } => tokio::select! {
                    biased;
                    () = sleep_until(*retry_at) => self.connect(),
                    () = sleep_until(self.poll_at) => self.poll(),
                },
                Link::Opening { replies, limit } => tokio::select! {
                    biased;
                    first = read(replies) => match first {
                        Ok(first) => self.opened(first),
                        Err(status) => self.lose(status),
                    },
                    () = sleep_until(*limit) => self.lose(Status::deadline_exceeded("the stream did not open")),
                    () = sleep_until(self.poll_at) => self.poll(),
                },
                Link::Open { replies, .. } => match read(replies).await.map(|reply| self.take(reply)) {
                    Ok(events) if events.is_empty() => {}
                    Ok(events) => return Ok(Update::Changed(events)),
                    Err(status) => self.lose(status),
                },
            }
        }
    }

    /// Closes the stream, and stops reconnecting and polling.
    pub fn hide(&mut self) {
        if !matches!(self.link, Link::Refused(_)) {
            (self.link, self.owed) = (Link::Hidden, None);
        }
    }

    /// Undoes [`Watcher::hide`]. What happened meanwhile is not replayed: the view reads everything instead.
    pub fn show(&mut self) {
        if matches!(self.link, Link::Hidden) {
            let now = Instant::now();
            self.forget();
            self.backoff.reset();
            (self.link, self.poll_at, self.owed) = (Link::Down { retry_at: now }, now + POLL, Some(Refetch::Shown));
        }
    }

    fn connect(&mut self) {
        self.link = Link::Opening { replies: (self.open)(self.cursor.clone()), limit: Instant::now() + OPEN_LIMIT };
    }

    fn poll(&mut self) {
        (self.owed, self.poll_at) = (Some(Refetch::Poll), Instant::now() + POLL);
    }

    fn opened(&mut self, first: WatchEventsResponse) {
        if let Link::Opening { replies, .. } = std::mem::replace(&mut self.link, Link::Hidden) {
            self.link = Link::Open { replies, since: Instant::now() };
        }
        (self.cursor, self.owed) = (first.cursor, Some(Refetch::Opened));
    }

    /// A reply's new events.
    fn take(&mut self, reply: WatchEventsResponse) -> Vec<Event> {
        let WatchEventsResponse { mut events, cursor } = reply;
        self.cursor = cursor;
        events.retain(|event| {
            let is_new = event.number > self.seen;
            self.seen = self.seen.max(event.number);
            is_new
        });
        if events.iter().any(|event| event.kind == ACCESS_CHANGED) {
            self.owed = Some(Refetch::AccessChanged);
        }
        events
    }

    /// A stream with no cursor begins now, so it repeats nothing. Its numbers may be lower, after a database's restore.
    fn forget(&mut self) {
        (self.cursor, self.seen) = (String::new(), 0);
    }

    fn lose(&mut self, status: Status) {
        let (now, refusal) = (Instant::now(), Refusal::from(status.clone()));
        match (refusal.reason, status.code()) {
            (Reason::CursorExpired | Reason::ReaderTooSlow, _) => self.forget(),
            (Reason::InvalidArgument, _) if !self.cursor.is_empty() => self.forget(),
            (_, Code::Unauthenticated | Code::PermissionDenied | Code::InvalidArgument | Code::Unimplemented) => {
                self.link = Link::Refused(status);
                return;
            }
            _ => {}
        }
        if let Link::Open { since, .. } = self.link {
            self.poll_at = now + POLL;
            if now - since >= STEADY {
                self.backoff.reset();
            }
        }
        // A poll is a request too, so it also waits for the retry-after.
        let asked = now + refusal.retry_after.unwrap_or_default().min(LONGEST_RETRY_AFTER);
        if asked > now {
            self.poll_at = self.poll_at.max(asked);
        }
        self.link = Link::Down { retry_at: asked + self.backoff.pause() };
    }
}

async fn read(replies: &mut Replies) -> Result<WatchEventsResponse, Status> {
    replies.next().await.unwrap_or_else(|| Err(Status::unavailable("the stream ended")))
}
