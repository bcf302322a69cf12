//! The watcher's timing, on a paused clock, against streams that the test feeds.

use futures::channel::mpsc::{UnboundedSender, unbounded};
use tokio::sync::mpsc;

use super::*;

const HOUR: Duration = Duration::from_secs(3600);
const OPENED: Update = Update::Refetch(Refetch::Opened);
const POLLED: Update = Update::Refetch(Refetch::Poll);

/// One call of `WatchEvents`.
struct Call {
    cursor: String,
    replies: UnboundedSender<Result<WatchEventsResponse, Status>>,
}

impl Call {
    fn send(&self, cursor: &str, events: Vec<Event>) {
        self.replies.unbounded_send(Ok(WatchEventsResponse { events, cursor: cursor.into() })).unwrap();
    }

    fn fail(&self, status: impl Into<Status>) {
        self.replies.unbounded_send(Err(status.into())).unwrap();
    }
}

struct Stage {
    watcher: Watcher,
    calls: mpsc::UnboundedReceiver<Call>,
    polls: Vec<Instant>,
}

impl Stage {
    fn new() -> Self {
        let (made, calls) = mpsc::unbounded_channel();
        let watcher = Watcher::over(move |cursor| {
            let (replies, stream) = unbounded();
            made.send(Call { cursor, replies }).unwrap();
            stream.boxed()
        });
        Self { watcher, calls, polls: Vec::new() }
    }

    /// Runs the watcher until it calls. Until then it may only poll.
    async fn call(&mut self) -> Call {
        loop {
            tokio::select! {
                biased;
                call = self.calls.recv() => return call.unwrap(),
                update = self.watcher.next() => assert_eq!(update.unwrap(), POLLED),
            }
            self.polls.push(Instant::now());
        }
    }

    async fn open(&mut self, cursor: &str) -> Call {
        let call = self.call().await;
        call.send(cursor, Vec::new());
        assert_eq!(self.next().await, OPENED);
        call
    }

    async fn next(&mut self) -> Update {
        self.watcher.next().await.unwrap()
    }

    async fn stays_quiet(&mut self) {
        assert!(tokio::time::timeout(HOUR, self.watcher.next()).await.is_err());
        assert!(self.calls.is_empty());
    }
}

fn events(numbers: &[u64]) -> Vec<Event> {
    numbers.iter().map(|&number| Event { number, kind: "task_put".into(), ..Default::default() }).collect()
}

#[tokio::test(start_paused = true)]
async fn it_refetches_at_each_opening_resumes_from_its_cursor_and_shows_nothing_twice() {
    let mut stage = Stage::new();
    let first = stage.open("0").await;
    assert_eq!(first.cursor, "");
    first.send("2", events(&[1, 2]));
    assert_eq!(stage.next().await, Update::Changed(events(&[1, 2])));
    stage.stays_quiet().await;

    drop(first);
    let second = stage.open("2").await;
    assert_eq!(second.cursor, "2");
    second.send("2", events(&[2]));
    second.send("3", events(&[1, 3, 3]));
    assert_eq!(stage.next().await, Update::Changed(events(&[3])));
}

#[tokio::test(start_paused = true)]
async fn while_it_is_down_it_polls_and_backs_off_within_bounds() {
    let mut stage = Stage::new();
    let mut call = stage.open("0").await;
    let (cut, mut pauses) = (Instant::now(), Vec::new());
    for _ in 0..20 {
        let failed = Instant::now();
        call.fail(Status::unavailable("down"));
        call = stage.call().await;
        pauses.push(failed.elapsed().as_millis());
    }
    assert!((125..=251).contains(&pauses[0]), "{pauses:?}");
    assert!(pauses[6..].iter().all(|pause| (7_500..=15_001).contains(pause)), "{pauses:?}");
    assert!(stage.polls.len() >= 20);
    assert!(stage.polls.iter().zip(1..).all(|(at, nth)| (*at - cut).as_secs() == POLL.as_secs() * nth));

    call.send("0", Vec::new());
    assert_eq!(stage.next().await, OPENED);
    stage.stays_quiet().await;
    let failed = Instant::now();
    drop(call);
    stage.call().await;
    assert!(failed.elapsed().as_millis() <= 251, "a steady stream resets the backoff");
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_keeps_breaking_does_not_reset_the_backoff() {
    let (mut stage, start) = (Stage::new(), Instant::now());
    for _ in 0..10 {
        stage.open("0").await;
    }
    assert!(start.elapsed() > Duration::from_secs(30));
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_does_not_open_is_superseded() {
    let mut stage = Stage::new();
    let silent = stage.call().await;
    stage.open("0").await;
    assert!(silent.replies.is_closed());
    assert!(stage.polls.len() >= 3);
}

#[tokio::test(start_paused = true)]
async fn a_useless_cursor_is_dropped_with_its_numbers() {
    for reason in [Reason::CursorExpired, Reason::ReaderTooSlow, Reason::InvalidArgument] {
        let mut stage = Stage::new();
        let first = stage.open("8").await;
        first.send("9", events(&[9]));
        stage.next().await;
        first.fail(reason.because("no"));
        let second = stage.open("3").await;
        assert_eq!(second.cursor, "");
        second.send("4", events(&[4]));
        assert_eq!(stage.next().await, Update::Changed(events(&[4])));
    }
}

#[tokio::test(start_paused = true)]
async fn a_change_of_access_is_a_refetch() {
    let mut stage = Stage::new();
    let call = stage.open("0").await;
    let change = vec![Event { number: 1, kind: ACCESS_CHANGED.into(), ..Default::default() }];
    call.send("1", change.clone());
    assert_eq!(stage.next().await, Update::Changed(change));
    assert_eq!(stage.next().await, Update::Refetch(Refetch::AccessChanged));
    stage.stays_quiet().await;
}

#[tokio::test(start_paused = true)]
async fn a_retry_after_delays_the_next_call_and_the_polls() {
    for (asked, waited) in [(Duration::from_secs(42), Duration::from_secs(42)), (HOUR * 24, LONGEST_RETRY_AFTER)] {
        let (mut stage, start) = (Stage::new(), Instant::now());
        stage.call().await.fail(Reason::RateLimited.because("later").retry_after(Some(asked)));
        stage.call().await;
        assert_eq!(start.elapsed().as_secs(), waited.as_secs());
        assert!(stage.polls.iter().all(|at| *at >= start + waited));
    }
}

#[tokio::test(start_paused = true)]
async fn a_refusal_of_the_caller_is_final() {
    for reason in [Reason::Unauthenticated, Reason::PermissionDenied] {
        let mut stage = Stage::new();
        stage.open("0").await.fail(reason.because("no"));
        for _ in 0..2 {
            assert_eq!(Refusal::from(stage.watcher.next().await.unwrap_err()).reason, reason);
            stage.watcher.hide();
            stage.watcher.show();
        }
        assert!(stage.calls.is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn a_hidden_watcher_asks_nothing_and_refetches_on_return() {
    let mut stage = Stage::new();
    let first = stage.open("0").await;
    first.send("1", events(&[1]));
    stage.watcher.hide();
    assert!(first.replies.is_closed());
    stage.stays_quiet().await;

    stage.watcher.show();
    assert_eq!(stage.next().await, Update::Refetch(Refetch::Shown));
    let second = stage.open("5").await;
    assert_eq!(second.cursor, "");
    stage.watcher.show();
    stage.stays_quiet().await;
}
