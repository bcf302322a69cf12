//! Building the container around the keeper.
//!
//! Entering a namespace cannot be undone, so a process tries one plan and, if any step fails, reports and exits.
//!
//! An ordinary user gets the right to make namespaces from a user namespace that maps only its own uid and gid. The
//! keeper has every capability there. A command has none, because exec drops them for any uid but 0.

use std::ffi::CString;
use std::fs::{self, File};
use std::io;
use std::path::Path;

use nix::sched::{CloneFlags, unshare};
use nix::unistd::{ForkResult, fork};
use rustix::mount::{MountFlags, MountPropagationFlags, mount, mount_change};
use rustix::process::{self, Pid, WaitOptions};

use crate::error::{Context, Error};
use crate::protocol::{Containment, KEEPER_NAME, Setup};

/// What this process has become.
pub(super) enum Role {
    /// The keeper, as init of a new PID namespace.
    Init,
    /// The init's parent. A process cannot enter the PID namespace that it makes; only its children do.
    Reaper { keeper: Pid },
    /// The keeper, in a cgroup whose `cgroup.kill` it holds open.
    CgroupMember { kill: File },
}

pub(super) fn isolate(Setup { plan, cgroup }: &Setup) -> Result<Role, Error> {
    reset_signal_dispositions();
    let name = CString::new(KEEPER_NAME).cannot("name the keeper")?;
    rustix::thread::set_name(&name).cannot("name the keeper")?;

    let kill = cgroup.as_deref().map(|cgroup| join_cgroup(Path::new(cgroup))).transpose()?;
    let needs_namespace = plan.mount_namespace || plan.containment == Containment::PidNamespace;
    if needs_namespace && !process::geteuid().is_root() {
        enter_user_namespace()?;
    }
    if plan.mount_namespace {
        unshare(CloneFlags::CLONE_NEWNS).cannot("make a mount namespace")?;
        // The host's mounts and unmounts still arrive, and none made here leaves.
        mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)
            .cannot("keep mounts from reaching the host")?;
    }
    match kill {
        Some(kill) => Ok(Role::CgroupMember { kill }),
        None => fork_init(),
    }
}

/// The steps that only a process inside the PID namespace can take.
pub(super) fn settle(own_proc: bool) -> Result<(), Error> {
    if own_proc {
        let flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
        mount("proc", "/proc", "proc", flags, None).cannot("mount /proc")?;
    }
    // In a cgroup, orphans would otherwise go to an init that may never reap them.
    process::set_child_subreaper(Some(process::getpid())).cannot("adopt orphans")
}

/// All that the reaper does.
pub(super) fn reap(keeper: Pid) -> io::Result<()> {
    // Neither of these is needed to reap, so a failure is passed over.
    let _ = rustix::thread::set_name(c"belay-reaper");
    let _ = std::env::set_current_dir("/");
    rustix::io::retry_on_intr(|| process::waitpid(Some(keeper), WaitOptions::empty()))?;
    Ok(())
}

/// An ignored signal stays ignored across exec. Commands must not inherit that, and an ignored SIGCHLD would cost the
/// keeper their exit statuses. The keeper itself is safe behind its mask. SIGHUP is left as it came, for
/// that is how `nohup` works.
fn reset_signal_dispositions() {
    for signal in (1..=libc::SIGRTMAX()).filter(|signal| *signal != libc::SIGHUP) {
        // SAFETY: the default disposition runs no code. The call fails, harmlessly, for those that cannot be changed.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
}

fn join_cgroup(cgroup: &Path) -> Result<File, Error> {
    let kill = File::options().write(true).open(cgroup.join("cgroup.kill"));
    let kill = kill.cannot("open cgroup.kill, which needs Linux 5.14")?;
    fs::write(cgroup.join("cgroup.procs"), "0").cannot(format_args!("join {cgroup:?}"))?;
    Ok(kill)
}

fn enter_user_namespace() -> Result<(), Error> {
    let (uid, gid) = (process::geteuid().as_raw(), process::getegid().as_raw());
    unshare(CloneFlags::CLONE_NEWUSER).cannot("make a user namespace")?;
    fs::write("/proc/self/setgroups", "deny")
        .and_then(|()| fs::write("/proc/self/gid_map", format!("{gid} {gid} 1")))
        .and_then(|()| fs::write("/proc/self/uid_map", format!("{uid} {uid} 1")))
        .cannot("keep this user's ids in a user namespace")
}

fn fork_init() -> Result<Role, Error> {
    unshare(CloneFlags::CLONE_NEWPID).cannot("make a PID namespace")?;
    // SAFETY: `keeper_main` runs before any other thread exists, so the child may do anything that the parent could.
    match unsafe { fork() }.cannot("start the keeper")? {
        ForkResult::Child => Ok(Role::Init),
        ForkResult::Parent { child } => {
            let keeper = Pid::from_raw(child.as_raw()).ok_or(io::ErrorKind::InvalidData).cannot("start the keeper")?;
            Ok(Role::Reaper { keeper })
        }
    }
}
