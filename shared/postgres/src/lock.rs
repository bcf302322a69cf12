//! Keeps a second server off a cluster.
//!
//! Every process of a server inherits one locked descriptor, so getting that lock is the kernel's word that all of
//! them are gone. PostgreSQL's pid files cannot say that: after a kill or a reboot, their pid may be anyone's.

use std::fs::{self, File, Metadata, TryLockError};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

/// Time for a predecessor to end by itself. It was told to when its starter died.
const GRACE: Duration = Duration::from_millis(400);
/// Time for killed processes to leave the kernel, where a slow disk can hold them.
const PATIENCE: Duration = Duration::from_secs(30);

/// Locks `file`, unless its holder keeps it for longer than a dying process would.
pub(crate) fn acquire(file: &File) -> io::Result<bool> {
    let deadline = Instant::now() + GRACE;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(true),
            Err(TryLockError::Error(cause)) => return Err(cause),
            Err(TryLockError::WouldBlock) if Instant::now() >= deadline => return Ok(false),
            // flock has no timeout.
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(5)),
        }
    }
}

/// Locks `file`, killing what is left of an earlier server if it must. A busy backend, for one, does not notice that
/// its postmaster died. The write-ahead log makes this as safe as any crash.
pub(crate) fn take_over(file: &File) -> io::Result<bool> {
    let deadline = Instant::now() + PATIENCE;
    while !acquire(file)? {
        if Instant::now() >= deadline {
            return Ok(false);
        }
        kill_holders(&file.metadata()?)?;
    }
    Ok(true)
}

fn kill_holders(lock: &Metadata) -> io::Result<()> {
    for entry in fs::read_dir("/proc")?.flatten() {
        let pid = entry.file_name().to_str().and_then(|name| Pid::from_raw(name.parse().ok()?));
        // Opened before the check, so that the signal cannot reach a later owner of the pid.
        let Some(pidfd) = pid.and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok()) else { continue };
        if is_holder(&entry.path(), lock) {
            // It may have just ended. If it has not, the lock will say so.
            let _ = pidfd_send_signal(&pidfd, Signal::KILL);
        }
    }
    Ok(())
}

fn is_holder(process: &Path, lock: &Metadata) -> bool {
    let is_postgres = fs::read(process.join("comm")).is_ok_and(|name| matches!(&*name, b"postgres\n" | b"initdb\n"));
    is_postgres
        && (fs::read_dir(process.join("fd")).into_iter().flatten().flatten())
            .filter_map(|descriptor| fs::metadata(descriptor.path()).ok())
            .any(|open| (open.dev(), open.ino()) == (lock.dev(), lock.ino()))
}
