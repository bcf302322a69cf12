//! Control groups (version 2) as containers.
//!
//! A cgroup is known by its path and by its id, which the kernel does not reuse until the next boot. Once opened and
//! checked, it is reached only through that descriptor, so a successor at the same path is never touched.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Mode, OFlags};
use serde::{Deserialize, Serialize};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::error::{Context, Error};

const NAME_PREFIX: &str = "belay-run-";

/// The kernel delays a notification that closely follows another, and drops it if the cgroup is removed meanwhile.
/// So a wait looks again after this long, in case a second stopper got there first.
const LOST_NOTIFICATION: Duration = Duration::from_millis(250);

/// One cgroup, during one boot.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cgroup {
    /// Its directory, mount point included.
    pub path: String,
    /// The kernel's id for it, which is the directory's inode number.
    pub id: u64,
}

impl Cgroup {
    /// Makes a child of this process's cgroup, so that the limits set on the launcher also bind its commands.
    pub(crate) fn create() -> Result<Cgroup, Error> {
        let parent = directory_of(std::process::id()).cannot("find this process's cgroup")?;
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
        let path = format!("{}/{NAME_PREFIX}{}-{now:x}", parent.display(), std::process::id());
        let made = fs::create_dir(&path).and_then(|()| fs::metadata(&path));
        Ok(Cgroup { id: made.cannot(format_args!("create a cgroup in {parent:?}"))?.ino(), path })
    }

    /// Opens the cgroup, or returns `None` if it has been removed, which the kernel allows only when it is empty.
    pub(crate) fn open(&self) -> io::Result<Option<OpenCgroup>> {
        let path = Path::new(&self.path);
        let name = path.file_name().and_then(|name| name.to_str());
        if !path.is_absolute() || !name.is_some_and(|name| name.starts_with(NAME_PREFIX)) {
            return Err(io::Error::other("Belay did not make it"));
        }
        // Absence counts only inside a cgroup filesystem. Anywhere else, the filesystem may just not be mounted.
        for ancestor in path.ancestors() {
            let directory = match File::open(ancestor) {
                Err(cause) if cause.kind() == io::ErrorKind::NotFound => continue,
                other => other?,
            };
            if rustix::fs::fstatfs(&directory)?.f_type != libc::CGROUP2_SUPER_MAGIC as rustix::fs::FsWord {
                break;
            }
            let is_this_one = ancestor == path && directory.metadata()?.ino() == self.id;
            return Ok(is_this_one.then(|| OpenCgroup { directory, path: path.to_owned() }));
        }
        Err(io::Error::other("no cgroup v2 filesystem is mounted there"))
    }
}

#[derive(Debug)]
pub(crate) struct OpenCgroup {
    directory: File,
    path: PathBuf,
}

impl OpenCgroup {
    /// Whether the process is in this cgroup or one below it.
    pub(crate) fn holds(&self, pid: u32) -> io::Result<bool> {
        let member = directory_of(pid)?;
        unless_removed(fs::canonicalize(&self.path).map(|path| member.starts_with(path)))
    }

    pub(crate) fn is_populated(&self) -> io::Result<bool> {
        unless_removed(self.events().and_then(|events| populated(&events)))
    }

    /// Whether this process could kill the cgroup's processes.
    pub(crate) fn check_killable(&self) -> io::Result<()> {
        self.file("cgroup.kill", OFlags::WRONLY).map(drop)
    }

    /// Sends SIGKILL to every process in and below the cgroup, including any that is being forked.
    pub(crate) fn kill(&self) -> io::Result<()> {
        unless_removed(self.file("cgroup.kill", OFlags::WRONLY).and_then(|mut file| file.write_all(b"1")))
    }

    pub(crate) async fn emptied(&self) -> io::Result<()> {
        let wait = async {
            let events = self.events()?;
            // SAFETY: the `AsyncFd` owns the file, which is only ever borrowed from it, never replaced or closed.
            let events = unsafe { AsyncFd::register_with_interest(events, Interest::PRIORITY) }?;
            while populated(events.get_ref())? {
                if let Ok(changed) = tokio::time::timeout(LOST_NOTIFICATION, events.ready(Interest::PRIORITY)).await {
                    changed?.clear_ready();
                }
            }
            Ok(())
        };
        unless_removed(wait.await)
    }

    /// Blocks until the cgroup is empty or the deadline has passed.
    pub(crate) fn block_until_empty(&self, deadline: Instant) -> io::Result<()> {
        let events = self.events()?;
        let timeout = Timespec::try_from(LOST_NOTIFICATION).ok();
        while populated(&events)? && Instant::now() < deadline {
            rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&events, PollFlags::PRI)], timeout.as_ref()))?;
        }
        Ok(())
    }

    /// Removes the cgroup and any that a command made below it. The kernel refuses while one holds a process.
    pub(crate) fn remove(&self) -> io::Result<()> {
        fn remove_tree(path: &Path) -> io::Result<()> {
            for entry in fs::read_dir(path)? {
                let entry = entry?;
                if entry.file_type()?.is_dir() {
                    remove_tree(&entry.path())?;
                }
            }
            fs::remove_dir(path)
        }
        unless_removed(remove_tree(&self.path))
    }

    fn events(&self) -> io::Result<File> {
        self.file("cgroup.events", OFlags::RDONLY)
    }

    fn file(&self, name: &str, access: OFlags) -> io::Result<File> {
        Ok(rustix::fs::openat(&self.directory, name, access | OFlags::CLOEXEC, Mode::empty())?.into())
    }
}

fn populated(events: &File) -> io::Result<bool> {
    let mut buffer = [0; 256];
    let length = events.read_at(&mut buffer, 0)?;
    match String::from_utf8_lossy(&buffer[..length]).lines().find_map(|line| line.strip_prefix("populated ")) {
        Some(flag) => Ok(flag != "0"),
        None => Err(io::Error::other("cgroup.events does not say whether it is populated")),
    }
}

/// The files of a removed cgroup give these errors. It was empty, so there is nothing left to do or to find.
fn unless_removed<T: Default>(result: io::Result<T>) -> io::Result<T> {
    match result {
        Err(cause) if matches!(cause.raw_os_error(), Some(libc::ENOENT | libc::ENODEV)) => Ok(T::default()),
        other => other,
    }
}

/// The directory of a process's cgroup. The mount point varies, and a mount may show only a subtree.
fn directory_of(pid: u32) -> io::Result<PathBuf> {
    let process = procfs::process::Process::new(pid.try_into().map_err(io::Error::other)?);
    let groups = process.and_then(|process| process.cgroups()).map_err(io::Error::other)?;
    let mounts = procfs::process::Process::myself().and_then(|myself| myself.mountinfo()).map_err(io::Error::other)?;
    let unified = groups.into_iter().find(|group| group.hierarchy == 0);
    (mounts.into_iter().filter(|mount| mount.fs_type == "cgroup2"))
        .find_map(|mount| {
            let below = Path::new(&unified.as_ref()?.pathname).strip_prefix(&mount.root).ok()?;
            Some(mount.mount_point.components().chain(below.components()).collect())
        })
        .ok_or_else(|| io::Error::other("cgroup v2 is not mounted"))
}
