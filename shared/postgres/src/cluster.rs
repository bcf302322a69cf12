//! The directory: claiming it, creating its database, and running PostgreSQL's programs in it.
//!
//! A data directory is complete or absent, and nothing here ever removes a complete one.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, lchown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::sys::signal::{self, SigHandler, SigSet};
use rustix::io::{Errno, FdFlags, fcntl_setfd};
use rustix::process::{self, Signal};

use crate::account::Account;
use crate::error::{Context, Error};
use crate::log::Log;
use crate::{Installation, PORT, SUPERUSER, lock};

pub(crate) const DATA: &str = "data";
const UNFINISHED_DATA: &str = "data.new";

/// This process's exclusive use of a cluster, and its way to the socket.
#[derive(Debug)]
pub(crate) struct Claim(File);

impl Claim {
    /// A short path to the socket's directory, for any process of this user.
    pub(crate) fn socket_dir(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), self.0.as_raw_fd())
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        // Closing is not enough while another thread's child is between fork and exec.
        let _ = self.0.unlock();
    }
}

/// A cluster in which no process of an earlier server is left.
pub(crate) struct Cluster {
    path: PathBuf,
    account: Account,
    log: Log,
    /// The two descriptors that PostgreSQL inherits.
    directory: File,
    server_lock: File,
}

impl Cluster {
    /// Creates the directories if needed, and clears away what a killed server left.
    pub(crate) fn claim(dir: &Path) -> Result<(Claim, Cluster), Error> {
        let dir = std::path::absolute(dir).cannot("resolve", dir)?;
        let path = dir.join("cluster");
        create_private(&dir)?;
        create_private(&path)?;

        // Only a server whose starter is gone may be taken over.
        let claim = Claim(File::open(&path).cannot("open", &path)?);
        if !lock::acquire(&claim.0).cannot("lock", &path)? {
            return Err(Error::InUse { dir });
        }
        let lock_path = dir.join("server.lock");
        let server_lock = File::create(&lock_path).cannot("create", &lock_path)?;
        if !lock::take_over(&server_lock).cannot("lock", &lock_path)? {
            return Err(Error::InUse { dir });
        }

        let directory = File::open(&path).cannot("open", &path)?;
        let cluster = Cluster { account: account_of(&path)?, log: Log::begin(&dir)?, path, directory, server_lock };
        for stale in [cluster.pid_file(), cluster.path.join(format!(".s.PGSQL.{PORT}.lock"))] {
            unless_absent(fs::remove_file(&stale)).cannot("remove", &stale)?;
        }
        Ok((claim, cluster))
    }

    /// Creates the database unless it exists, and returns the installation that can serve it.
    pub(crate) fn ensure_database(&self) -> Result<Installation, Error> {
        let data = self.path.join(DATA);
        if !data.try_exists().cannot("read", &data)? {
            let installation = Installation::find_for(self.account, None)?;
            self.create_database(&installation)?;
            return Ok(installation);
        }
        let file = data.join("PG_VERSION");
        let text = fs::read_to_string(&file).cannot("read", &file)?;
        let version = text.trim().parse().map_err(io::Error::other).cannot("read a version from", &file)?;
        Installation::find_for(self.account, Some(version))
    }

    fn create_database(&self, installation: &Installation) -> Result<(), Error> {
        self.account.require_name()?;
        let unfinished = self.path.join(UNFINISHED_DATA);
        unless_absent(fs::remove_dir_all(&unfinished)).cannot("remove", &unfinished)?;

        let initdb = installation.bin().join("initdb");
        let status = (self.command(&initdb, Signal::KILL)?)
            .arg(format!("--pgdata={}/{UNFINISHED_DATA}", self.inherited_path()))
            .args(["--username", SUPERUSER, "--auth-local=trust", "--auth-host=reject"])
            .args(["--encoding=UTF8", "--locale=C", "--data-checksums", "--no-instructions"])
            .status()
            .cannot("run", &initdb)?;
        if !status.success() {
            return Err(self.log.failure("could not create its database", status));
        }

        // initdb has synced its files. What leads to them must be durable too, before the first commit.
        fs::rename(&unfinished, self.path.join(DATA)).cannot("rename", &unfinished)?;
        for dir in self.path.ancestors().take(3) {
            // An ancestor that cannot be read was not made here.
            let Ok(open) = File::open(dir) else { break };
            open.sync_all().cannot("sync", dir)?;
        }
        Ok(())
    }

    /// A command that inherits the cluster's two descriptors and no others, has no terminal, and gets `farewell`
    /// when the *thread* that spawns it ends. It must be spawned while this `Cluster` lives.
    pub(crate) fn command(&self, program: &Path, farewell: Signal) -> Result<Command, Error> {
        let mut command = self.account.command(program);
        command.stdout(self.log.writer()?).stderr(self.log.writer()?);
        let inherited = [self.directory.as_raw_fd(), self.server_lock.as_raw_fd()];
        let parent = process::getpid();
        let detach = move || {
            process::setsid()?;
            // SAFETY: the default disposition runs no code. A shell starts background jobs with SIGINT ignored.
            unsafe { signal::signal(signal::SIGINT, SigHandler::SigDfl) }?;
            SigSet::empty().thread_set_mask()?;
            // This runs after the change of user, which would clear it.
            process::set_parent_process_death_signal(Some(farewell))?;
            if process::getppid() != Some(parent) {
                return Err(Errno::SRCH.into());
            }
            close_fds::set_fds_cloexec(3, &[]);
            for descriptor in inherited {
                // SAFETY: the `Cluster` kept it open until the fork, and the child closes nothing before exec.
                fcntl_setfd(unsafe { BorrowedFd::borrow_raw(descriptor) }, FdFlags::empty())?;
            }
            Ok(())
        };
        // SAFETY: `detach` makes only async-signal-safe system calls, and allocates nothing.
        unsafe { command.pre_exec(detach) };
        Ok(command)
    }

    /// The cluster's path, as a process started by [`Cluster::command`] reaches it.
    pub(crate) fn inherited_path(&self) -> String {
        format!("/proc/self/fd/{}", self.directory.as_raw_fd())
    }

    pub(crate) fn pid_file(&self) -> PathBuf {
        self.path.join(DATA).join("postmaster.pid")
    }

    pub(crate) fn log(&self) -> &Log {
        &self.log
    }
}

/// Anyone who reaches the socket is trusted, so these permissions are the authentication.
fn create_private(dir: &Path) -> Result<(), Error> {
    DirBuilder::new().recursive(true).mode(0o700).create(dir).cannot("create", dir)?;
    fs::set_permissions(dir, Permissions::from_mode(0o700)).cannot("restrict access to", dir)
}

/// A cluster keeps the account that it has, even if a better one has been added to the machine since.
fn account_of(cluster: &Path) -> Result<Account, Error> {
    let owner = fs::metadata(cluster).cannot("read", cluster)?;
    if process::geteuid().is_root() && owner.uid() != 0 {
        return Ok(Account::Unprivileged { uid: owner.uid(), gid: owner.gid() });
    }
    let account = Account::choose()?;
    if let Account::Unprivileged { uid, gid } = account {
        hand_over(cluster, uid, gid).cannot("give an unprivileged user", cluster)?;
    }
    Ok(account)
}

/// Gives away a new cluster, or one that root restored from a copy. The top goes last, so that an interrupted
/// hand-over is done again.
fn hand_over(dir: &Path, uid: u32, gid: u32) -> io::Result<()> {
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            hand_over(&entry.path(), uid, gid)?;
        } else {
            lchown(entry.path(), Some(uid), Some(gid))?;
        }
    }
    lchown(dir, Some(uid), Some(gid))
}

fn unless_absent(removal: io::Result<()>) -> io::Result<()> {
    match removal {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(()),
        other => other,
    }
}
