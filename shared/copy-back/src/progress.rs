//! Stands in for `Progress::advance`, which the snapshot engine does not export.
//!
//! Only its `Debug` form shows that a `Progress` was cancelled, and its counts cannot be moved from here. Once the
//! method is public it takes precedence over this trait, and this module can go.

use belay_snapshot::{Error, Progress};

pub trait Advance {
    fn advance(&self, entries: u64, bytes: u64) -> Result<(), Error>;
}

impl Advance for Progress {
    fn advance(&self, _entries: u64, _bytes: u64) -> Result<(), Error> {
        if format!("{self:?}").contains("cancelled: true") { Err(Error::Cancelled) } else { Ok(()) }
    }
}
