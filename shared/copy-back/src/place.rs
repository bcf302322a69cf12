//! The writes that the host can see. Each is one atomic call, and none destroys anything: what a move displaces
//! lands in its slot, to be checked there.
//!
//! Each first looks whether the host's file is still the one that was planned for. That only spares the host from
//! seeing its edit vanish and return; safety comes from the check afterwards.

use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{AtFlags, FileType};
use rustix::io::{Errno, Result};

use crate::copier::Copier;
use crate::disk::{self, OWNER_WRITE, Stamp, Status};
use crate::staging::Staging;
use crate::step::{Change, Move, Place, Retouch};

/// What was planned for is no longer there.
const GONE: Errno = Errno::NOENT;

pub fn put_in_place(copier: &Copier, staging: &Staging, step: &Move) -> Result<()> {
    let (parent, name, slot) = (copier.open(step.place.parent())?, step.place.name(), &step.slot_name());
    if let Some(old) = step.outgoing() {
        expect(Status::at(&parent, name)?, old.seen)?;
    }
    copier.between_writes();
    match step.change {
        Change::Create(_) => disk::rename(&staging.fd, slot, &parent, name)?,
        Change::Replace(..) => disk::exchange(&staging.fd, slot, &parent, name)?,
        Change::Delete(_) => disk::rename(&parent, name, &staging.fd, slot)?,
    }
    copier.unsynced.add(&staging.fd)?;
    copier.unsynced.add(&parent)
}

pub fn retouch(copier: &Copier, step: &Retouch) -> Result<()> {
    let (parent, name) = (copier.open(step.place.parent())?, step.place.name());
    let status = expect(Status::at(&parent, name)?, step.seen)?;
    if status.file_type == FileType::Symlink {
        step.mtime.map_or(Ok(()), |mtime| disk::set_link_mtime(&parent, name, mtime))?;
        // A link cannot be opened to be synced.
        return copier.unsynced.add_filesystem(&parent);
    }
    let file = disk::open_file(&parent, name)?;
    let now = expect(Status::of(&file)?, step.seen)?.stamp;
    if step.mode.is_some() && now.mode != step.seen.mode {
        return Err(GONE);
    }
    // The mode goes last: after a crash, the old mode is what tells the next plan that there is work left.
    if let Some(mtime) = step.mtime.filter(|mtime| *mtime != now.mtime) {
        disk::set_mtime(&file, mtime)?;
        copier.unsynced.add(&file)?;
        copier.between_writes();
    }
    step.mode.map_or(Ok(()), |mode| disk::set_mode(&file, mode).and_then(|()| copier.unsynced.add(&file)))
}

pub fn prune(copier: &Copier, place: &Place) -> Result<()> {
    let parent = copier.open(place.parent())?;
    rustix::fs::unlinkat(&parent, place.name(), AtFlags::REMOVEDIR)?;
    copier.unsynced.add(&parent)
}

pub fn unlock(copier: &Copier, directory: &Path, mode: u32) -> Result<()> {
    swap_mode(copier, copier.open(directory)?, mode, mode | OWNER_WRITE)
}

pub fn lock(copier: &Copier, directory: &Path, mode: u32) -> Result<()> {
    swap_mode(copier, copier.open(directory)?, mode | OWNER_WRITE, mode)
}

/// Any mode but `from` is the host's, or ours already, and stays.
fn swap_mode(copier: &Copier, directory: OwnedFd, from: u32, to: u32) -> Result<()> {
    if Status::of(&directory)?.stamp.mode != from {
        return Ok(());
    }
    disk::set_mode(&directory, to)?;
    copier.unsynced.add(&directory)
}

/// A directory's size, mode and mtime change with our own steps, so only its inode tells.
fn expect(status: Status, seen: Stamp) -> Result<Status> {
    let is_same = if status.is_directory() { status.stamp.inode == seen.inode } else { status.stamp == seen };
    if is_same { Ok(status) } else { Err(GONE) }
}
