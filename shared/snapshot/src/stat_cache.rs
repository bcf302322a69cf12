//! Remembers the content of files by their `stat`, so that a save need not read them again.
//!
//! A program can put back a file's size and mtime, but not its ctime. Two changes within one tick of the filesystem's
//! clock do share a ctime, so a file is remembered only once that tick is over. The cache is never synced: one that
//! fails its checksum is ignored.

use std::ffi::OsStr;
use std::fs::{self, OpenOptions};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;
use std::{io, thread};

use rustix::time::ClockId;
use serde::{Deserialize, Serialize};

use crate::content::Content;
use crate::disk::Status;
use crate::storage::{decode, encode};
use crate::tree::Timestamp;

/// Keys the checksum, so a cache of any other version fails it.
const VERSION: &str = "belay stat cache 1";

/// Covers the coarsest timestamps in use (2 s), a write call that is still copying, and some skew of a file server.
const SETTLE_SECONDS: i64 = 3;

/// A hash of a file's path and `stat`. It changes whenever the file does.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Fingerprint([u64; 2]);

impl Fingerprint {
    /// The path is included because some filesystems make their inode numbers up.
    pub fn of(directory: &Path, name: &OsStr, status: &Status) -> Self {
        let Status { identity, size, mtime, ctime, .. } = status;
        let times = [mtime.seconds as u64, mtime.nanos.into(), ctime.seconds as u64, ctime.nanos.into()];
        let mut hasher = blake3::Hasher::new();
        hasher.update([identity.device, identity.inode, *size].map(u64::to_le_bytes).as_flattened());
        hasher.update(times.map(u64::to_le_bytes).as_flattened());
        hasher.update(directory.as_os_str().as_bytes()).update(b"/").update(name.as_bytes());
        let mut halves = [[0; 8]; 2];
        hasher.finalize_xof().fill(halves.as_flattened_mut());
        Self(halves.map(u64::from_le_bytes))
    }
}

pub(crate) type Record = (Fingerprint, Content);

#[derive(Default)]
pub(crate) struct StatCache {
    /// Sorted by fingerprint.
    records: Vec<Record>,
}

impl StatCache {
    pub fn load(path: &Path) -> Self {
        let records = fs::read(path).ok().and_then(|bytes| {
            let (body, checksum) = bytes.split_last_chunk()?;
            if blake3::derive_key(VERSION, body) == *checksum { decode(body) } else { None }
        });
        Self { records: records.unwrap_or_default() }
    }

    pub fn get(&self, fingerprint: Fingerprint) -> Option<Content> {
        self.records.binary_search_by_key(&fingerprint, |record| record.0).ok().map(|found| self.records[found].1)
    }

    /// Writes `records` over this cache, if they differ from it. A failure only costs the next save time.
    pub fn replace(self, path: &Path, mut records: Vec<Record>) {
        records.sort_unstable_by_key(|record| record.0);
        if records == self.records {
            return;
        }
        drop(self);
        if let Err(error) = write(path, &records) {
            tracing::warn!(%error, path = %path.display(), "cannot write the stat cache");
        }
    }
}

fn write(path: &Path, records: &[Record]) -> io::Result<()> {
    let mut bytes = encode(&records);
    bytes.extend(blake3::derive_key(VERSION, &bytes));
    // Overwritten and then cut, because ext4 flushes a file that is emptied and rewritten when it is closed.
    let mut file = OpenOptions::new().write(true).create(true).truncate(false).mode(0o600).open(path)?;
    file.write_all(&bytes)?;
    file.set_len(bytes.len() as u64)
}

pub(crate) fn now() -> Timestamp {
    read_clock(ClockId::Realtime)
}

fn read_clock(clock: ClockId) -> Timestamp {
    let time = rustix::time::clock_gettime(clock);
    Timestamp { seconds: time.tv_sec, nanos: time.tv_nsec as u32 }
}

/// Whether a save that began at `started` may remember a file that it read.
pub(crate) fn has_settled(ctime: Timestamp, started: Timestamp) -> bool {
    ctime < Timestamp { seconds: started.seconds - SETTLE_SECONDS, ..started }
}

/// Whether `ctime` comes from a filesystem that keeps the kernel's time unrounded, so that [`outlast_tick`] is enough.
pub(crate) fn is_precise(ctime: Timestamp) -> bool {
    !ctime.nanos.is_multiple_of(1_000_000)
}

/// Waits a few milliseconds at most, until any change will get a ctime later than `moment`.
///
/// Returns false if that did not happen, which means that the clock was set back.
pub(crate) fn outlast_tick(moment: Timestamp) -> bool {
    for _ in 0..200 {
        if read_clock(ClockId::RealtimeCoarse) > moment {
            return true;
        }
        thread::sleep(Duration::from_micros(250));
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: i64, nanos: u32) -> Timestamp {
        Timestamp { seconds, nanos }
    }

    #[test]
    fn a_save_remembers_no_file_that_could_change_again_within_its_tick() {
        let started = at(100, 500);
        assert!(has_settled(at(96, 0), started));
        assert!(!has_settled(at(98, 0), started), "a filesystem that rounds to 2 s");
        assert!(!has_settled(at(100, 499), started));
        assert!(!has_settled(at(200, 0), started), "a clock that was set back");
    }

    #[test]
    fn a_fill_remembers_no_file_whose_ctime_may_be_rounded() {
        assert!(is_precise(at(100, 123_456_789)));
        assert!(!is_precise(at(100, 0)));
        assert!(!is_precise(at(100, 10_000_000)));
    }
}
