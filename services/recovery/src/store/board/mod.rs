//! Reads of a whole company at once. Each has a bound, and an index that keeps history out of its way.
//!
//! They return light rows of every task. Leaving out what the caller may not read is the handler's job.

mod halted;
mod history;
mod stuck;
mod tasks;

pub use self::history::{History, Hold};
pub use self::stuck::Stuck;
pub use super::actions::{Listed, OwnerKind, Search};

/// How many rows of one kind are read.
const MOST_ROWS: i64 = 25_000;

/// Whether any of these lists met the bound.
fn is_cut(lengths: &[usize]) -> bool {
    lengths.iter().any(|length| *length as i64 >= MOST_ROWS)
}
