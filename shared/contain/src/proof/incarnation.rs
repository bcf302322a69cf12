//! One container, named well enough for another process to stop it and prove that it stopped.
//!
//! An incarnation is its launcher's claim. [`Incarnation::verify`] checks the claim while the container is alive,
//! which is what gives a later absence its meaning. Even so, nothing is signalled without being checked again.

use std::io;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::process::{Sighting, inspect};
use super::{Liveness, Pidfd, Process, Proof};
use crate::cgroup::OpenCgroup;
use crate::protocol::KEEPER_NAME;
use crate::{Cgroup, Error};

/// The identity of one container.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Incarnation {
    pub keeper: Process,
    /// `None` means that the keeper is the init of a PID namespace.
    pub cgroup: Option<Cgroup>,
}

/// What can be found of a container now.
enum Found {
    Namespace { init: Pidfd },
    Cgroup { cgroup: OpenCgroup, keeper: Option<Pidfd> },
    Nothing(Proof),
}

impl Incarnation {
    /// Checks that this is a live container of Belay's, which this process can stop without stopping itself. Call it
    /// before relying on any proof: a keeper that never existed would otherwise look like one that has ended.
    pub fn verify(&self) -> Result<(), Error> {
        self.try_verify().map_err(|why| Error::Unverified(why.to_string()))
    }

    fn try_verify(&self) -> io::Result<()> {
        let pid = self.keeper.pid;
        let keeper = match self.find()? {
            Found::Namespace { init } => init,
            Found::Cgroup { cgroup, keeper: Some(keeper) } => {
                require(cgroup.holds(pid)?, || format!("process {pid} is not in that cgroup"))?;
                require(is_keeper(pid)?, || format!("process {pid} is not a keeper"))?;
                require_outside(&cgroup)?;
                cgroup.check_killable()?;
                keeper
            }
            Found::Cgroup { keeper: None, .. } | Found::Nothing(_) => {
                return Err(io::Error::other("it is not running"));
            }
        };
        let signallable = rustix::process::Pid::from_raw(pid.cast_signed()).map(rustix::process::test_kill_process);
        require(signallable == Some(Ok(())), || format!("this user may not signal process {pid}"))?;
        // Still alive, so all that was read under its pid was about it.
        require(!keeper.has_ended()?, || "it is not running".to_owned())
    }

    /// Looks, and changes nothing.
    pub fn probe(&self) -> Liveness {
        let look = || {
            Ok(match self.find()? {
                Found::Namespace { .. } => Liveness::Alive,
                Found::Cgroup { cgroup, .. } if cgroup.is_populated()? => Liveness::Alive,
                Found::Cgroup { .. } => Liveness::Stopped(Proof::CgroupEmpty),
                Found::Nothing(proof) => Liveness::Stopped(proof),
            })
        };
        look().unwrap_or_else(|why: io::Error| Liveness::Unknown(why.to_string()))
    }

    /// Kills everything in the container and waits for the proof. It may be repeated, and raced.
    ///
    /// `Alive` means that a process outlasted `patience`, as one that is stuck on a dead disk or server can.
    pub async fn stop(&self, patience: Duration) -> Liveness {
        match tokio::time::timeout(patience, self.kill_and_wait()).await {
            Ok(Ok(proof)) => Liveness::Stopped(proof),
            Ok(Err(why)) => Liveness::Unknown(why.to_string()),
            Err(_elapsed) => self.probe(),
        }
    }

    async fn kill_and_wait(&self) -> io::Result<Proof> {
        match self.find()? {
            Found::Namespace { init } => {
                init.kill()?;
                init.ended().await?;
                Ok(Proof::PidNamespaceGone)
            }
            Found::Cgroup { cgroup, keeper } => {
                if cgroup.is_populated()? {
                    require_outside(&cgroup)?;
                    cgroup.kill()?;
                    cgroup.emptied().await?;
                }
                if let Some(keeper) = keeper {
                    keeper.ended().await?;
                }
                // An empty cgroup that stays behind is litter, and takes nothing from the proof.
                let _ = cgroup.remove();
                Ok(Proof::CgroupEmpty)
            }
            Found::Nothing(proof) => Ok(proof),
        }
    }

    /// Resolves when the keeper has ended, as it does when its launcher is killed, and never if that is unknown.
    /// This is a reason to call [`Incarnation::stop`], not a proof.
    pub async fn keeper_ended(&self) {
        let ended = match self.keeper.sight() {
            Sighting::Running(keeper) => keeper.ended().await.is_ok(),
            Sighting::Gone | Sighting::MachineBooted => true,
            Sighting::Unknown(_) => false,
        };
        if !ended {
            std::future::pending().await
        }
    }

    fn find(&self) -> io::Result<Found> {
        let keeper = match self.keeper.sight() {
            Sighting::Running(keeper) => Some(keeper),
            Sighting::Gone => None,
            Sighting::MachineBooted => return Ok(Found::Nothing(Proof::MachineBooted)),
            Sighting::Unknown(why) => return Err(io::Error::other(why)),
        };
        match (&self.cgroup, keeper) {
            (None, None) => Ok(Found::Nothing(Proof::PidNamespaceGone)),
            (None, Some(init)) => find_namespace(self.keeper.pid, init),
            (Some(cgroup), keeper) => find_cgroup(cgroup, keeper),
        }
    }
}

fn find_namespace(pid: u32, init: Pidfd) -> io::Result<Found> {
    let genuine = is_keeper(pid).and_then(|is_keeper| Ok(is_keeper && is_nested_init(pid)?));
    if init.has_ended()? {
        return Ok(Found::Nothing(Proof::PidNamespaceGone));
    }
    require(genuine?, || format!("process {pid} is not the keeper of a PID namespace"))?;
    Ok(Found::Namespace { init })
}

fn find_cgroup(claimed: &Cgroup, keeper: Option<Pidfd>) -> io::Result<Found> {
    let path = &claimed.path;
    match claimed.open().map_err(|why| io::Error::other(format!("cannot use cgroup {path:?}: {why}")))? {
        Some(cgroup) => Ok(Found::Cgroup { cgroup, keeper }),
        None => {
            let keeper_ended = keeper.map_or(Ok(true), |keeper| keeper.has_ended())?;
            require(keeper_ended, || format!("its keeper is running, but not in cgroup {path:?} with that id"))?;
            Ok(Found::Nothing(Proof::CgroupEmpty))
        }
    }
}

fn require_outside(cgroup: &OpenCgroup) -> io::Result<()> {
    require(!cgroup.holds(std::process::id())?, || "that cgroup holds the process that would prove it empty".to_owned())
}

fn is_keeper(pid: u32) -> io::Result<bool> {
    Ok(inspect(pid)?.stat().map_err(io::Error::other)?.comm == KEEPER_NAME)
}

/// Whether it is pid 1 of a namespace below this process's own.
fn is_nested_init(pid: u32) -> io::Result<bool> {
    let status = inspect(pid)?.status().map_err(io::Error::other)?;
    Ok(matches!(status.nspid.as_deref(), Some([_, .., 1])))
}

fn require(holds: bool, otherwise: impl FnOnce() -> String) -> io::Result<()> {
    if holds { Ok(()) } else { Err(io::Error::other(otherwise())) }
}
