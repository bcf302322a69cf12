//! The gauges that an operator is paged for. They are read from the last census, so a scrape runs no SQL.
//!
//! A census follows a commit on any replica, since every change sends a wake-up, and the earliest deadline, since the
//! worker may move that without one. An idle stack has neither.

use std::pin::pin;
use std::time::{Duration, Instant};

use belay_service::Time;
use belay_service::metrics::gauge;
use futures::{FutureExt, Stream, StreamExt};
use tokio::sync::watch;

use crate::rules::due::GRACE;
use crate::store::Store;
use crate::store::census::Census;

/// The least time between two censuses.
const PAUSE: Duration = Duration::from_secs(3);

#[derive(Clone, Copy)]
struct Taken {
    census: Census,
    at: Instant,
}

impl Taken {
    /// How long before the census this was.
    fn since(&self, time: Option<Time>) -> f64 {
        time.map_or(0.0, |time| (self.census.now - time).as_seconds_f64().max(0.0))
    }

    /// It grows between censuses, for what cannot end without causing one.
    fn age(&self, began: Option<Time>) -> f64 {
        began.map_or(0.0, |_| self.since(began) + self.at.elapsed().as_secs_f64())
    }

    fn until_deadline(&self) -> Option<Duration> {
        let left = (self.census.earliest_deadline? - self.census.now).to_std().unwrap_or_default();
        Some(left.saturating_sub(self.at.elapsed()))
    }
}

/// Each gauge's name, unit, description and value.
type Gauge = (&'static str, &'static str, &'static str, fn(&Taken) -> f64);

const GAUGES: [Gauge; 9] = [
    ("belay.live_runs", "", "Runs that are starting or running.", |it| it.census.live_runs as f64),
    ("belay.unsettled_holds", "", "Holds whose run has ended.", |it| it.census.unsettled_holds as f64),
    ("belay.oldest_unsettled_hold", "s", "Time since the run of the oldest of those holds ended.", |it| {
        it.age(it.census.oldest_unsettled_hold)
    }),
    ("belay.owed_saves", "", "Runs whose hold was freed with files still owed.", |it| it.census.owed_saves as f64),
    ("belay.missed_deadlines", "", "Steps that are due and over a minute late.", |it| {
        it.census.missed_deadlines as f64
    }),
    ("belay.oldest_overdue_deadline", "s", "How late the most overdue step is.", |it| {
        it.since(it.census.earliest_deadline)
    }),
    ("belay.board_actions", "", "Open actions that the board owns.", |it| it.census.board_actions as f64),
    ("belay.oldest_board_action", "s", "Time since the oldest of those actions was opened.", |it| {
        it.age(it.census.oldest_board_action)
    }),
    ("belay.unknown_effects", "", "Effects that may or may not have happened.", |it| it.census.unknown_effects as f64),
];

/// Runs until `wake_ups` ends. While a census fails the gauges are left out, since old counts would pass for news.
pub async fn keep_census(store: Store, wake_ups: impl Stream) {
    let last = watch::Sender::new(None::<Taken>);
    for (name, unit, about, read) in GAUGES {
        let last = last.subscribe();
        gauge(name, unit, about, move || last.borrow().as_ref().map(read));
    }
    let mut wake_ups = pin!(wake_ups.map(drop).fuse());
    let mut failing = false;
    loop {
        // This census covers them. The limit is for commits that come faster than they are dropped.
        let _ = tokio::task::unconstrained(wake_ups.as_mut().take(1024).count()).now_or_never();
        let census = store.census(GRACE.as_secs_f64()).await;
        if let (Err(error), false) = (&census, std::mem::replace(&mut failing, census.is_err())) {
            tracing::warn!(%error, "cannot take a census; still trying");
        }
        let taken = census.ok().map(|census| Taken { census, at: Instant::now() });
        last.send_replace(taken);
        tokio::time::sleep(PAUSE).await;

        let patience = taken.map_or(Some(Duration::ZERO), |taken| taken.until_deadline());
        if let Ok(None) = tokio::time::timeout(patience.unwrap_or(Duration::MAX), wake_ups.next()).await {
            return;
        }
    }
}
