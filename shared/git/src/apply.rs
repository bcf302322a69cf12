//! Writing a plan to the host, under the lock of its index. Each step leaves a state that plans to the same end.

use std::fs;
use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::time::Duration;

use bstr::ByteSlice;
use rustix::fs::{CWD, RenameFlags};

use crate::error::{Cannot, Result};
use crate::files;
use crate::give::lock_stamp;
use crate::plan::{Plan, Side};
use crate::repo::{Repo, Update};
use crate::state::{Head, OPERATION_FILES, Operation, STASH};

const WHY: &str = "belay: the work of a run";
/// An editor's `git status` holds the lock for moments.
const LOCK_TRIES: u32 = 40;
const LOCK_PAUSE: Duration = Duration::from_millis(50);

/// The host's next index, in the file that keeps every other git from writing the present one.
pub struct IndexLock {
    file: PathBuf,
    index: PathBuf,
}

impl IndexLock {
    /// None if another holds it. A lock whose stamp is `stale` is passed by, and left where it is.
    pub fn take(host: &Repo, next: &[u8], stale: Option<&[u8]>) -> Result<Option<Self>> {
        let (index, lock) = (host.git_dir.join("index"), host.git_dir.join("index.lock"));
        let draft = host.owner.draft(&index, |mut file| file.write_all(next).cannot("write", &index))?;
        let mut taken = Self { file: draft, index };
        for _ in 0..LOCK_TRIES {
            if stale.is_some_and(|stale| lock_stamp(host).is_some_and(|now| now.as_bytes() == stale)) {
                return Ok(Some(taken));
            }
            // One that holds the same index is what an earlier try left.
            let is_ours = !next.is_empty() && files::read(&lock)?.is_some_and(|held| held == next);
            let flags = if is_ours { RenameFlags::empty() } else { RenameFlags::NOREPLACE };
            match rustix::fs::renameat_with(CWD, &taken.file, CWD, &lock, flags) {
                Err(errno) if errno.kind() == ErrorKind::AlreadyExists => std::thread::sleep(LOCK_PAUSE),
                renamed => {
                    renamed.cannot("lock", &lock)?;
                    taken.file = lock;
                    return Ok(Some(taken));
                }
            }
        }
        Ok(None)
    }

    /// For an index that was not known when the lock was taken.
    pub fn commit_as(self, next: &[u8]) -> Result<()> {
        let file =
            fs::File::create(&self.file).and_then(|mut file| file.write_all(next).and_then(|()| file.sync_all()));
        file.cannot("write", &self.file).and_then(|()| self.commit())
    }

    fn commit(mut self) -> Result<()> {
        fs::rename(&self.file, &self.index).cannot("write", &self.index)?;
        // From here on, a file of that name is another's.
        self.file.clear();
        files::sync_parent(&self.index)
    }
}

impl Drop for IndexLock {
    fn drop(&mut self) {
        // One that stays is known for ours by the next try, and for stale by the next run.
        let _ = fs::remove_file(&self.file);
    }
}

pub fn apply(host: (&Repo, &Side), run: &Side, plan: &Plan, lock: Option<IndexLock>) -> Result<()> {
    let (repo, now) = host;
    repo.update_refs(&plan.updates, WHY)?;
    for (id, message) in &plan.stashes {
        let message = if message.is_empty() { WHY.into() } else { message.to_str_lossy() };
        repo.git(["update-ref", "--create-reflog", "-m", &message, STASH, id]).run()?;
    }
    let Some(head) = &plan.checkout else { return Ok(()) };
    match head {
        _ if *head == now.state.head => {}
        Head::Branch(name) => repo.attach_head(name, WHY)?,
        Head::Detached(id) => repo.update_refs(&[Update::set("HEAD", id)], WHY)?,
    }
    replace_operation(repo, &now.state.operation, &run.state.operation)?;
    lock.filter(|_| now.index != run.index).map_or(Ok(()), |lock| {
        match fs::metadata(&lock.file).cannot("read", &lock.file)?.len() {
            // The run has no index at all.
            0 => files::remove(&lock.index),
            _ => lock.commit(),
        }
    })
}

pub fn replace_operation(repo: &Repo, old: &Operation, new: &Operation) -> Result<()> {
    let changed = old.refs.keys().filter(|name| !new.refs.contains_key(*name)).chain(new.refs.keys());
    let changed = changed.filter(|name| old.refs.get(*name) != new.refs.get(*name));
    repo.update_refs(
        &Vec::from_iter(changed.map(|name| Update::swap(name, old.refs.get(name), new.refs.get(name)))),
        WHY,
    )?;
    for (path, bytes) in new.files.iter().filter(|(path, bytes)| old.files.get(*path) != Some(bytes)) {
        repo.owner.write(&repo.git_dir.join(path), bytes)?;
    }
    for path in old.files.keys().filter(|path| !new.files.contains_key(*path)) {
        files::remove(&repo.git_dir.join(path))?;
    }
    // Git takes even an empty directory for an operation.
    for name in OPERATION_FILES.iter().filter(|name| new.files.keys().all(|path| !path.starts_with(name))) {
        let path = repo.git_dir.join(name);
        if path.is_dir() && files::below(&repo.git_dir, name)?.is_empty() {
            fs::remove_dir_all(&path).cannot("remove", &path)?;
        }
    }
    Ok(())
}
