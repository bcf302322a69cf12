//! Making a sandbox's repository: the host's refs, index, config and hooks in a plain `.git` directory, whether the
//! host's is that, a submodule or a linked worktree. No lock is copied, and nothing in it leads to the host.

use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use belay_snapshot::Options;
use bstr::{BString, ByteSlice};
use walkdir::WalkDir;

use crate::config::Config;
use crate::error::{Cannot, Error, Result};
use crate::repo::Repo;
use crate::state::{Head, STASH, State};
use crate::{cache, files, lock};

/// Records an `index.lock` that the host had already. If it is unchanged when the run is over, it is stale.
pub(crate) const LOCK_SEEN: &str = "belay-lock-seen";

/// Where a sandbox's git finds the host's history.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Objects {
    /// In the cache, which a sandbox on this machine can read.
    Borrowed,
    Included,
}

#[derive(Clone, Copy)]
pub struct Gift<'a> {
    /// Holds the workspace's object caches. Only one call at a time may use it.
    pub caches: &'a Path,
    pub objects: Objects,
    /// A repository is given only if it lies under one of these.
    pub roots: &'a [PathBuf],
    pub options: &'a Options<'a>,
}

/// Creates `into` as the git directory for a copy of `worktree`, and returns the cache that it relies on. None means
/// that the `.git` of `worktree` is no repository. An unchanged repository gives the same tree, to the last mtime.
pub fn give(worktree: &Path, into: &Path, gift: &Gift) -> Result<Option<PathBuf>> {
    let Some(repo) = Repo::of_worktree(worktree)? else { return Ok(None) };
    if !gift.roots.iter().any(|root| repo.common.starts_with(root)) {
        return Err(Error::Unusable("its git directory is not under the workspace service's `directory_roots`".into()));
    }
    // Objects come last, so that they include all that the rest names.
    write_state(&State::read(&repo)?, into)?;
    let own =
        repo.config.is_true("extensions.worktreeconfig").then(|| Config::read(&repo.git_dir.join("config.worktree")));
    files::put(&into.join("config"), repo.config.clone().then(own.transpose()?.unwrap_or_default()).for_sandbox())?;
    for (from, name) in [
        (&repo.common, "hooks"),
        (&repo.common, "info"),
        (&repo.git_dir, "info"),
        (&repo.common, "logs/refs"),
        (&repo.git_dir, "logs/HEAD"),
    ] {
        copy_below(from, name, into)?;
    }
    copy_index(&repo, into)?;
    if let Some(lock) = lock::stamp(&repo) {
        files::put(&into.join(LOCK_SEEN), lock)?;
    }

    let cache = cache::place(gift.caches, &repo);
    let objects = cache::mirror(&repo, &cache, gift.options)?;
    for directory in ["hooks", "info", "objects/pack", "objects/info", "refs/heads", "refs/tags"] {
        fs::create_dir_all(into.join(directory)).cannot("create", into)?;
    }
    match gift.objects {
        Objects::Borrowed => {
            files::put(&into.join("objects/info/alternates"), [cache.as_os_str().as_bytes(), b"\n"].concat())?
        }
        Objects::Included => objects.iter().try_for_each(|path| {
            let link = into.join("objects").join(path);
            fs::create_dir_all(link.parent().unwrap_or(into))
                // The two may be on different disks.
                .and_then(|()| fs::hard_link(cache.join(path), &link).or_else(|_| copy_dated(&cache.join(path), &link)))
                .cannot("write", &link)
        })?,
    }
    fix_times(into)?;
    Ok(Some(cache))
}

/// Removes the caches of repositories that the workspace no longer has.
pub fn forget_others(caches: &Path, used: &[PathBuf]) -> Result<()> {
    let all = files::optional(fs::read_dir(caches)).cannot("list", caches)?.into_iter().flatten().flatten();
    all.map(|entry| entry.path())
        .filter(|cache| !used.contains(cache))
        .try_for_each(|cache| belay_snapshot::remove_tree(&cache).cannot("remove", &cache))
}

fn write_state(state: &State, into: &Path) -> Result<()> {
    let path = |name: &BString| into.join(std::ffi::OsStr::from_bytes(name));
    let symbolic = |target: &BString| [b"ref: ", target.as_slice(), b"\n"].concat();
    match &state.head {
        Head::Branch(name) => files::put(&into.join("HEAD"), symbolic(name))?,
        Head::Detached(id) => files::put(&into.join("HEAD"), format!("{id}\n"))?,
    }
    let packed = state.refs.iter().flat_map(|(name, id)| [id.as_bytes(), b" ", name, b"\n"].concat());
    files::put(&into.join("packed-refs"), packed.collect::<Vec<_>>())?;
    state.symbolic.iter().try_for_each(|(name, target)| files::put(&path(name), symbolic(target)))?;
    state.operation.refs.iter().try_for_each(|(name, id)| files::put(&path(name), format!("{id}\n")))?;
    state.operation.files.iter().try_for_each(|(name, bytes)| files::put(&into.join(name), bytes))?;
    if !state.shallow.is_empty() {
        files::put(&into.join("shallow"), state.shallow.iter().flat_map(|id| [id, "\n"]).collect::<String>())?;
    }
    let Some((top, _)) = state.stashes.last() else { return Ok(()) };
    // The host's own log replaces this one, unless its refs are in a reftable.
    let (mut log, mut before) = (Vec::new(), "0".repeat(top.len()));
    for (id, message) in &state.stashes {
        log.extend(
            [format!("{before} {id} Belay <belay@localhost> 1000000000 +0000\t").as_bytes(), message, b"\n"].concat(),
        );
        before.clone_from(id);
    }
    files::put(&into.join("logs").join(STASH), log).and_then(|()| files::put(&into.join(STASH), format!("{top}\n")))
}

fn copy_below(from: &Path, name: &str, into: &Path) -> Result<()> {
    let is_wanted = |path: &Path| ![".sample", ".lock"].iter().any(|it| path.as_os_str().as_bytes().ends_with_str(it));
    for (path, status) in files::below(from, name)?.into_iter().filter(|(path, _)| is_wanted(path)) {
        let (source, copy) = (from.join(&path), into.join(&path));
        files::remove(&copy)?;
        let copied = fs::create_dir_all(copy.parent().unwrap_or(into)).and_then(|()| match status.file_type() {
            // A hook is often a link to a script in the tree. Any other link would lead to the host.
            kind if kind.is_symlink() && name == "hooks" && fs::read_link(&source)?.is_relative() => {
                symlink(fs::read_link(&source)?, &copy)
            }
            _ if source.is_file() => fs::copy(&source, &copy).map(drop),
            _ => Ok(()),
        });
        files::optional(copied).cannot("copy", &source)?;
    }
    Ok(())
}

fn copy_dated(from: &Path, to: &Path) -> std::io::Result<()> {
    let mut source = File::open(from)?;
    let mut copy = File::create_new(to)?;
    std::io::copy(&mut source, &mut copy)?;
    copy.set_modified(source.metadata()?.modified()?)
}

/// The index comes first, since any shared index that it names is there by then.
fn copy_index(repo: &Repo, into: &Path) -> Result<()> {
    let copy = |name: &Path| {
        let source = repo.git_dir.join(name);
        files::optional(copy_dated(&source, &into.join(name))).map(drop).cannot("copy", &source)
    };
    copy(Path::new("index"))?;
    let names = fs::read_dir(&repo.git_dir).cannot("list", &repo.git_dir)?.flatten().map(|entry| entry.file_name());
    names.filter(|name| name.as_bytes().starts_with(b"sharedindex.")).try_for_each(|name| copy(name.as_ref()))
}

/// The index keeps its mtime, by which git knows the entries that it cannot trust. Object files keep theirs, since they
/// may be the cache's own.
fn fix_times(into: &Path) -> Result<()> {
    let time = rustix::fs::Timespec { tv_sec: 1_000_000_000, tv_nsec: 0 };
    let (times, objects) =
        (rustix::fs::Timestamps { last_access: time, last_modification: time }, into.join("objects"));
    for entry in WalkDir::new(into) {
        let path = entry.cannot("list", into)?.into_path();
        if path != into.join("index") && !path.strip_prefix(&objects).is_ok_and(cache::is_object_file) {
            rustix::fs::utimensat(rustix::fs::CWD, &path, &times, rustix::fs::AtFlags::SYMLINK_NOFOLLOW)
                .cannot("write", &path)?;
        }
    }
    Ok(())
}
