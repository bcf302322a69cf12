//! The identity of a process, good across restarts of its observer and reboots of its machine.
//!
//! A pid means something only on one machine, during one boot, in one PID namespace, and until it is reused. An
//! identity records all four, and each is checked before the pid is looked at.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::str::FromStr;
use std::{fmt, fs, io};

use serde::{Deserialize, Serialize};

use super::{Liveness, Pidfd, Proof, machine};
use crate::Error;

/// One process. Its text form is a single token, `MACHINE:BOOT:NAMESPACE:PID:START`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Process {
    /// An opaque name for the machine.
    pub machine: String,
    pub boot_id: String,
    /// The inode of the namespace in which `pid` is counted: that of the observer, not always the process's own.
    pub pid_namespace: u64,
    pub pid: u32,
    /// Clock ticks from the boot to the process's start.
    pub start_time: u64,
}

/// What became of a process, as far as can be seen from here.
pub(super) enum Sighting {
    Running(Pidfd),
    Gone,
    MachineBooted,
    Unknown(String),
}

impl Process {
    /// The calling process.
    pub fn current() -> io::Result<Process> {
        Process::identify(std::process::id())
    }

    /// Whichever process has this pid now.
    pub(crate) fn identify(pid: u32) -> io::Result<Process> {
        if fs::read_link("/proc/self")? != Path::new(&std::process::id().to_string()) {
            return Err(io::Error::other("/proc shows another PID namespace than this process's"));
        }
        Ok(Process {
            machine: machine::current()?,
            boot_id: machine::boot_id()?,
            pid_namespace: fs::metadata("/proc/self/ns/pid")?.ino(),
            pid,
            start_time: start_time(pid)?,
        })
    }

    /// Whether this one process still runs. A zombie does not.
    pub fn probe(&self) -> Liveness {
        match self.sight() {
            Sighting::Running(_) => Liveness::Alive,
            Sighting::Gone => Liveness::Stopped(Proof::ProcessGone),
            Sighting::MachineBooted => Liveness::Stopped(Proof::MachineBooted),
            Sighting::Unknown(why) => Liveness::Unknown(why),
        }
    }

    pub(super) fn sight(&self) -> Sighting {
        self.try_sight()
            .unwrap_or_else(|cause| Sighting::Unknown(format!("cannot observe process {}: {cause}", self.pid)))
    }

    fn try_sight(&self) -> io::Result<Sighting> {
        let here = Process::current()?;
        let same_boot = self.boot_id == here.boot_id;
        if let Err(why) = machine::check_same(&self.machine, &here.machine, same_boot) {
            return Ok(Sighting::Unknown(why.to_owned()));
        }
        if !same_boot {
            return Ok(Sighting::MachineBooted);
        }
        if self.pid_namespace != here.pid_namespace {
            return Ok(Sighting::Unknown("it was started from another PID namespace".to_owned()));
        }
        let Some(pidfd) = Pidfd::open(self.pid)? else { return Ok(Sighting::Gone) };
        // In this order: if the handle's process is alive after the read, the read was about that process.
        let start_time = start_time(self.pid);
        if pidfd.has_ended()? || start_time? != self.start_time {
            return Ok(Sighting::Gone);
        }
        Ok(Sighting::Running(pidfd))
    }
}

pub(super) fn inspect(pid: u32) -> io::Result<procfs::process::Process> {
    procfs::process::Process::new(pid.try_into().map_err(io::Error::other)?).map_err(io::Error::other)
}

fn start_time(pid: u32) -> io::Result<u64> {
    Ok(inspect(pid)?.stat().map_err(io::Error::other)?.starttime)
}

impl fmt::Display for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Process { machine, boot_id, pid_namespace, pid, start_time } = self;
        write!(f, "{machine}:{boot_id}:{pid_namespace}:{pid}:{start_time}")
    }
}

impl FromStr for Process {
    type Err = Error;

    fn from_str(text: &str) -> Result<Process, Error> {
        let parse = || {
            let [machine, boot_id, pid_namespace, pid, start_time] = text.split(':').collect::<Vec<_>>()[..] else {
                return None;
            };
            let word = |word: &str| (!word.is_empty()).then(|| word.to_owned());
            Some(Process {
                machine: word(machine)?,
                boot_id: word(boot_id)?,
                pid_namespace: pid_namespace.parse().ok()?,
                pid: pid.parse().ok()?,
                start_time: start_time.parse().ok()?,
            })
        };
        parse().ok_or_else(|| Error::BadProcess(text.to_owned()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn round_trips_as_one_token() {
        let me = Process::current().unwrap();
        assert!(!me.to_string().contains(char::is_whitespace));
        assert_eq!(me.to_string().parse::<Process>().unwrap(), me);
        for bad in ["", "m:b:1:2", "m:b:1:2:3:4", "m::1:2:3", "m:b:1:-2:3"] {
            assert!(bad.parse::<Process>().is_err(), "{bad}");
        }
    }

    #[test]
    fn an_impossible_pid_proves_nothing() {
        for pid in [0, u32::MAX] {
            assert!(matches!(Process { pid, ..Process::current().unwrap() }.probe(), Liveness::Unknown(_)));
        }
    }

    #[test]
    fn a_child_is_gone_as_soon_as_it_ends_even_unreaped() {
        let mut child = std::process::Command::new("cat").stdin(std::process::Stdio::piped()).spawn().unwrap();
        let process = Process::identify(child.id()).unwrap();
        let pidfd = Pidfd::open(child.id()).unwrap().unwrap();
        assert_eq!(process.probe(), Liveness::Alive);

        drop(child.stdin.take());
        assert!(pidfd.ends_within(std::time::Duration::from_secs(60)).unwrap());
        assert_eq!(process.probe(), Liveness::Stopped(Proof::ProcessGone));
        child.wait().unwrap();
        assert_eq!(process.probe(), Liveness::Stopped(Proof::ProcessGone));
    }
}
