//! Checking what a move displaced, and giving it back if it is the host's.
//!
//! A slot may be discarded only if it equals the base's or the run's version, both of which the repository has. The
//! check needs no record of how far the move got, so it can be interrupted and repeated at any point.

use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;

use rustix::io::Errno;

use crate::compare::{Modes, Verdict, compare};
use crate::copier::Copier;
use crate::disk::{self, Status};
use crate::error::Error;
use crate::staging::Staging;
use crate::step::Move;

/// Leaves room for a suffix within the 255 bytes of a name.
const MAX_STEM: usize = 200;

/// Leaves nothing of the host's in the slot of `step`. Returns whether there was something.
pub fn rescue(copier: &Copier, staging: &Staging, step: &Move) -> Result<bool, Error> {
    let slot = Slot { copier, staging, step, name: step.slot_name() };
    if !slot.is_hosts()? {
        return Ok(false);
    }
    copier.between_writes();
    let failed = copier.failed("put back", step.place.path());
    let parent = match copier.open(step.place.parent()).map_err(failed) {
        Err(error) if error.is_race() || error.is_obstacle() => None,
        opened => Some(opened?),
    };
    if let Some(parent) = &parent {
        match slot.give_back(parent) {
            Err(error) if error.is_race() || error.is_obstacle() => {}
            given => return given.map(|()| true),
        }
    }
    // Its own directory is gone or closed to us.
    slot.keep_in(&staging.parent).map_err(failed)?;
    Ok(true)
}

struct Slot<'a> {
    copier: &'a Copier<'a>,
    staging: &'a Staging,
    step: &'a Move,
    name: OsString,
}

impl Slot<'_> {
    fn is_hosts(&self) -> Result<bool, Error> {
        let (fd, path) = (&self.staging.fd, self.step.place.path());
        let Some(old) = self.step.outgoing() else { return Ok(false) };
        Ok(disk::optional(Status::at(fd, &self.name)).map_err(self.copier.failed("read", path))?.is_some()
            && compare(self.copier, fd.as_fd(), &self.name, &old.entry, Modes::Unlocked, path)? != Verdict::Same
            && !self.is_runs(fd, &self.name)?)
    }

    fn is_runs(&self, parent: &OwnedFd, name: &OsStr) -> Result<bool, Error> {
        let Some(new) = self.step.incoming() else { return Ok(false) };
        let verdict = compare(self.copier, parent.as_fd(), name, &new.entry, Modes::Ignored, self.step.place.path())?;
        Ok(verdict == Verdict::Same)
    }

    fn give_back(&self, parent: &OwnedFd) -> Result<(), Error> {
        let (copier, name) = (self.copier, self.step.place.name());
        let failed = copier.failed("put back", self.step.place.path());
        match disk::rename(&self.staging.fd, &self.name, parent, name) {
            Err(Errno::EXIST) => {}
            renamed => return renamed.and_then(|()| self.moved(parent)).map_err(failed),
        }
        if self.is_runs(parent, name)? {
            copier.between_writes();
            disk::exchange(&self.staging.fd, &self.name, parent, name).map_err(failed)?;
            self.moved(parent).map_err(failed)?;
            copier.between_writes();
            if !self.is_hosts()? {
                return Ok(());
            }
        }
        // The host wrote the path both before and after the move, and a path holds one version.
        self.keep_in(parent).map_err(failed)
    }

    /// Moves the slot's content to a free name that is like its own.
    fn keep_in(&self, directory: &OwnedFd) -> rustix::io::Result<()> {
        let name = self.step.place.name().as_bytes();
        let stem = OsStr::from_bytes(&name[..name.len().min(MAX_STEM)]);
        for number in 1..u32::MAX {
            let mut kept = stem.to_owned();
            kept.push(format!(".host-{number}"));
            match disk::rename(&self.staging.fd, &self.name, directory, &kept) {
                Err(Errno::EXIST) => continue,
                renamed => renamed?,
            }
            tracing::warn!(path = ?self.step.place.path(), name = ?kept, "kept a host's version under another name");
            return self.moved(directory);
        }
        Err(Errno::EXIST)
    }

    fn moved(&self, directory: &OwnedFd) -> rustix::io::Result<()> {
        self.copier.unsynced.add(&self.staging.fd).and_then(|()| self.copier.unsynced.add(directory))
    }
}
