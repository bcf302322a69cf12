//! Times and durations, short enough for a column.

use std::time::{Duration, SystemTime};

use prost_types::Timestamp;

/// This machine's time, for a reply that does not carry Belay's.
pub fn now() -> Timestamp {
    SystemTime::now().into()
}

/// How long after `start` `end` is. Zero if it is not after it.
pub fn between(start: Timestamp, end: Timestamp) -> Duration {
    let millis = |time: Timestamp| i128::from(time.seconds) * 1000 + i128::from(time.nanos) / 1_000_000;
    Duration::from_millis((millis(end) - millis(start)).max(0).try_into().unwrap_or(u64::MAX))
}

/// "250ms", "45s", "3m 20s", "25m", "2h 5m", "3d 4h". The smaller unit is dropped once the larger reaches ten.
pub fn duration(duration: Duration) -> String {
    if (1..1000).contains(&duration.as_millis()) {
        return format!("{}ms", duration.as_millis());
    }
    let nearest = |unit: u64| duration.saturating_add(Duration::from_secs(unit) / 2).as_secs() / unit;
    if nearest(1) < 60 {
        return format!("{}s", nearest(1));
    }
    // The small unit in seconds, how many make the large one, their letters, and where the next pair takes over.
    let pairs = [(1, 60, 'm', 's', 60), (60, 60, 'h', 'm', 24), (3600, 24, 'd', 'h', u64::MAX)];
    let fits = pairs.into_iter().find(|&(unit, per, .., limit)| nearest(unit * per) < limit);
    let (unit, per, large, small, _) = fits.unwrap_or(pairs[2]);
    match (nearest(unit) / per, nearest(unit) % per) {
        (whole @ 1..10, rest @ 1..) => format!("{whole}{large} {rest}{small}"),
        _ => format!("{}{large}", nearest(unit * per)),
    }
}

/// The same, for a duration from the wire.
pub fn span(span: prost_types::Duration) -> String {
    duration(belay_api::time::from_duration(span).unwrap_or_default())
}

/// "3m ago", "in 2h" or "now". The past has one unit; the future, which someone may be waiting for, has two.
pub fn relative(time: Timestamp, now: Timestamp) -> String {
    let whole = |gap: Duration| Duration::from_secs(gap.saturating_add(Duration::from_millis(500)).as_secs());
    let (ahead, behind) = (whole(between(now, time)), whole(between(time, now)));
    if ahead.as_secs() > 0 {
        format!("in {}", duration(ahead))
    } else if behind.as_secs() > 0 {
        format!("{} ago", duration(behind).split(' ').next().unwrap_or_default())
    } else {
        "now".into()
    }
}

/// A time in UTC, to the second. Empty if there is none.
pub fn moment(time: Option<Timestamp>) -> String {
    time.map(|time| Timestamp { nanos: 0, ..time }.to_string()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_is_rounded_to_what_matters() {
        let millis = [0, 250, 29_600, 59_600, 200_000, 1_510_000, 3_599_000, 7_500_000, 86_399_000, 273_600_000];
        let said = millis.map(|millis| duration(Duration::from_millis(millis)));
        assert_eq!(said, ["0s", "250ms", "30s", "1m", "3m 20s", "25m", "1h", "2h 5m", "1d", "3d 4h"]);
    }

    #[test]
    fn a_time_is_told_against_the_given_now() {
        let at = |seconds| Timestamp { seconds, nanos: 0 };
        assert_eq!([-200, 0, 7200].map(|seconds| relative(at(seconds), at(0))), ["3m ago", "now", "in 2h"]);
        assert!(relative(at(i64::MIN), at(i64::MAX)).ends_with("d ago"));
    }
}
