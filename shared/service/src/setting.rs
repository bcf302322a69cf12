//! Readers for settings that must stay in a range.

use std::time::Duration;

use serde::de::{Deserializer, Error};

/// No time that Belay adds to its clock is longer, so that no sum overflows.
pub const LONGEST: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

/// A duration such as `30s` or `2h`, which may be zero.
pub fn delay<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    let duration: Duration = humantime_serde::deserialize(deserializer)?;
    if duration > LONGEST {
        return Err(D::Error::custom("it must be at most 10 years"));
    }
    Ok(duration)
}

/// A list of delays.
pub fn delays<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Duration>, D::Error> {
    #[derive(serde::Deserialize)]
    struct Delay(#[serde(deserialize_with = "delay")] Duration);

    let delays: Vec<Delay> = serde::Deserialize::deserialize(deserializer)?;
    Ok(delays.into_iter().map(|Delay(delay)| delay).collect())
}

/// A duration that repeats, and so would spin if it were zero.
pub fn period<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    let duration = delay(deserializer)?;
    if duration < Duration::from_millis(10) {
        return Err(D::Error::custom("it must be at least 10ms"));
    }
    Ok(duration)
}
