//! Conversions between protobuf's times and Rust's.

use chrono::{DateTime, Utc};

/// A time on the wire.
pub fn timestamp(time: DateTime<Utc>) -> prost_types::Timestamp {
    std::time::SystemTime::from(time).into()
}

/// A time from the wire, unless it is out of range.
pub fn from_timestamp(time: prost_types::Timestamp) -> Option<DateTime<Utc>> {
    DateTime::from_timestamp(time.seconds, time.nanos.try_into().ok()?)
}

/// A duration from the wire, unless it is negative.
pub fn from_duration(duration: prost_types::Duration) -> Option<std::time::Duration> {
    // The conversion negates a negative one for its error, which overflows on the least.
    (duration.seconds >= 0).then(|| duration.try_into().ok()).flatten()
}

/// A duration on the wire. One that is too long for it becomes the longest that fits.
pub fn duration(duration: std::time::Duration) -> prost_types::Duration {
    duration.try_into().unwrap_or(prost_types::Duration { seconds: i64::MAX, nanos: 0 })
}
