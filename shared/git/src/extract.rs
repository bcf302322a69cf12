//! Taking a sandbox's repository out of a snapshot, into a directory of Belay's. Only regular files with known names
//! are written, so nothing in it leads anywhere that the run chose.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use belay_snapshot::{Content, Entry, Kind, Progress, Reader, SnapshotId};

use crate::error::{Cannot, Error, Result};
use crate::operation::{OPERATION_FILES, PSEUDO_REFS};
use crate::repo::{Repo, pointer};
use crate::{DOT_GIT, cache, files};

const SHARED: [&str; 6] = ["config", "refs", "packed-refs", "reftable", "shallow", "logs/refs/stash"];
const OWN: [&str; 4] = ["HEAD", "index", "refs", "reftable"];
const LARGEST_POINTER: u64 = 64 << 10;

/// One snapshot.
#[derive(Clone, Copy)]
pub struct Stored<'a> {
    pub reader: &'a Reader,
    pub snapshot: SnapshotId,
    pub progress: &'a Progress,
}

/// Where in a snapshot a working tree's repository is.
pub struct Layout {
    pub git_dir: PathBuf,
    pub common: PathBuf,
}

impl Stored<'_> {
    /// No link is followed.
    pub fn find(&self, path: &Path) -> Result<Option<Kind>> {
        let mut found = Kind::Directory(self.snapshot.root());
        for name in path {
            let Kind::Directory(tree) = found else { return Ok(None) };
            let Some(entry) = self.reader.entries(tree)?.into_iter().find(|entry| entry.name == name) else {
                return Ok(None);
            };
            found = entry.kind;
        }
        Ok(Some(found))
    }

    pub fn read(&self, path: &Path) -> Result<Option<Vec<u8>>> {
        let Some(Kind::File(content)) = self.find(path)? else { return Ok(None) };
        Ok(Some(self.reader.beginning(&content, LARGEST_POINTER)?))
    }

    /// None if the `.git` of `worktree` does not lead to a repository in the snapshot.
    pub fn layout(&self, worktree: &Path) -> Result<Option<Layout>> {
        let dot_git = worktree.join(DOT_GIT);
        let git_dir = match self.read(&dot_git)? {
            Some(text) => self.follow(worktree, pointer(&text, "gitdir: "))?,
            None => self.follow(Path::new(""), Some(&dot_git))?,
        };
        let Some(git_dir) = git_dir else { return Ok(None) };
        let common = match self.read(&git_dir.join("commondir"))? {
            Some(text) => self.follow(&git_dir, pointer(&text, ""))?,
            None => Some(git_dir.clone()),
        };
        Ok(common.map(|common| Layout { git_dir, common }))
    }

    /// An absolute path began with wherever the sandbox was, so its longest ending that is a git directory is taken.
    fn follow(&self, from: &Path, pointer: Option<&Path>) -> Result<Option<PathBuf>> {
        let Some(pointer) = pointer else { return Ok(None) };
        let (whole, mut names) = (from.join(pointer), Vec::new());
        for component in whole.components() {
            match component {
                Component::Normal(name) => names.push(name),
                Component::ParentDir if names.pop().is_none() => return Ok(None),
                Component::ParentDir | Component::CurDir | Component::RootDir | Component::Prefix(_) => {}
            }
        }
        // A pointer to a repository elsewhere also ends in `.git`, and must not be taken for the one at the top.
        let starts = if pointer.is_absolute() {
            names.len() - usize::from(names.last().is_some_and(|it| *it == DOT_GIT))
        } else {
            1
        };
        for candidate in (0..starts).map(|start| names[start..].iter().collect::<PathBuf>()) {
            if matches!(self.find(&candidate.join("HEAD"))?, Some(Kind::File(_))) {
                return Ok(Some(candidate));
            }
        }
        Ok(None)
    }

    /// The regular files at or below a path, by their paths from `root`.
    pub fn files(&self, root: &Path, name: &OsStr) -> Result<Vec<(PathBuf, Content)>> {
        let (mut found, mut pending) =
            (Vec::new(), Vec::from_iter(self.find(&root.join(name))?.map(|kind| (PathBuf::from(name), kind))));
        while let Some((path, kind)) = pending.pop() {
            match kind {
                Kind::File(content) => found.push((path, content)),
                Kind::Directory(tree) => {
                    pending.extend(self.reader.entries(tree)?.into_iter().map(|it| (path.join(it.name), it.kind)))
                }
                Kind::Symlink(_) | Kind::Omitted(_) => {}
            }
        }
        Ok(found)
    }

    /// Empty for what is no directory.
    pub fn entries(&self, path: &Path) -> Result<Vec<Entry>> {
        let Some(Kind::Directory(tree)) = self.find(path)? else { return Ok(Vec::new()) };
        Ok(self.reader.entries(tree)?)
    }

    /// Without git's samples, which a sandbox is not given.
    pub fn hooks(&self, layout: &Layout) -> Result<Vec<(OsString, Kind)>> {
        let all = self.entries(&layout.common.join("hooks"))?.into_iter();
        Ok(all.filter(|it| !it.name.as_bytes().ends_with(b".sample")).map(|it| (it.name, it.kind)).collect())
    }

    pub fn write(&self, content: &Content, to: &Path) -> Result<()> {
        files::put(to, "")?;
        self.reader.write_content(content, &File::options().write(true).open(to).cannot("write", to)?)?;
        Ok(self.progress.advance(1, content.size())?)
    }

    pub fn copy<N: AsRef<OsStr>>(&self, from: &Path, names: impl IntoIterator<Item = N>, to: &Path) -> Result<()> {
        for name in names {
            // The run may have been killed while it held a lock.
            let unlocked = |(path, _): &(PathBuf, Content)| !files::is_lock(path);
            for (path, content) in self.files(from, name.as_ref())?.into_iter().filter(unlocked) {
                self.write(&content, &to.join(path))?;
            }
        }
        Ok(())
    }

    /// Writes the repository at `into`. It borrows from `lenders`, and from those of `caches` that it did before.
    pub fn extract(&self, layout: &Layout, into: &Path, caches: &Path, mut lenders: Vec<PathBuf>) -> Result<Repo> {
        let git_dir = if layout.git_dir == layout.common { into.to_owned() } else { into.join("worktrees/own") };
        self.copy(&layout.common, SHARED, into)?;
        let own = OWN
            .into_iter()
            .chain(OPERATION_FILES)
            .chain(PSEUDO_REFS)
            .filter(|name| git_dir != into || !SHARED.contains(name));
        self.copy(&layout.git_dir, own, &git_dir)?;
        let shared_indexes = self
            .entries(&layout.git_dir)?
            .into_iter()
            .map(|entry| entry.name)
            .filter(|name| name.as_bytes().starts_with(b"sharedindex."));
        self.copy(&layout.git_dir, shared_indexes, &git_dir)?;
        if git_dir != into {
            files::put(&git_dir.join("commondir"), "../..\n")?;
        }

        let objects = layout.common.join("objects");
        let borrowed = self.read(&objects.join("info/alternates"))?.unwrap_or_default();
        lenders.extend(
            cache::alternates(Path::new(""), &borrowed)
                .filter(|it| it.parent() == Some(caches) && it.file_name().is_some()),
        );
        lenders.retain(|lender| lender.is_dir());
        for (path, content) in self.files(&layout.common, "objects".as_ref())? {
            let name = path.strip_prefix("objects").unwrap_or(&path);
            // Git uses a pack only where its index lies beside it.
            let parts = if name.starts_with("pack") {
                vec![name.with_extension("pack"), name.with_extension("idx")]
            } else {
                vec![name.to_owned()]
            };
            let is_lent =
                |lender: &PathBuf| lender.starts_with(caches) && parts.iter().all(|part| lender.join(part).exists());
            // An empty one is what a crash leaves, and would hide a good copy.
            let is_whole = content.size() > 0 || name.extension().is_some_and(|it| it == "promisor");
            if cache::is_object_file(name) && is_whole && !lenders.iter().any(is_lent) {
                self.write(&content, &into.join(&path))?;
            }
        }
        let lines: Vec<_> = lenders.iter().flat_map(|lender| [lender.as_os_str().as_bytes(), b"\n"].concat()).collect();
        files::put(&into.join("objects/info/alternates"), lines)?;
        fs::create_dir_all(into.join("refs")).cannot("create", into)?;
        Repo::open(&git_dir)?.ok_or_else(|| Error::Unusable("it has no HEAD".into()))
    }
}
