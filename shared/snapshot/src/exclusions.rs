//! What a save leaves out: the workspace's exclude list, and its `.belayignore` files, with git's pattern rules.
//!
//! The list comes first, and then the nearest file that has a match. Nothing below an excluded directory can be brought
//! in again. A `.belayignore` and a `.git` are never excluded, and no pattern reaches into a `.git`.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io::Read;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{PoisonError, RwLock};

use gix_ignore::glob::pattern::Case;
use gix_ignore::glob::{Pattern, wildmatch};

use crate::disk;
use crate::error::Error;
use crate::id::SnapshotId;
use crate::storage::Repository;
use crate::tree::{GIT, Kind};

const FILE: &str = ".belayignore";
const LARGEST_FILE: u64 = 1 << 20;

#[derive(Debug)]
pub struct Exclusions {
    list: Vec<Pattern>,
    /// By the directory that holds each file.
    files: RwLock<HashMap<PathBuf, Vec<Pattern>>>,
    is_frozen: bool,
}

fn parse(text: &[u8]) -> Vec<Pattern> {
    gix_ignore::parse(text, false).map(|(pattern, ..)| pattern).collect()
}

/// Whether the last pattern that matches excludes the path, if any matches.
fn judge(patterns: &[Pattern], path: &Path, is_directory: bool) -> Option<bool> {
    let path = path.as_os_str().as_bytes();
    let (name, mode) =
        (path.iter().rposition(|byte| *byte == b'/').map(|slash| slash + 1), wildmatch::Mode::NO_MATCH_SLASH_LITERAL);
    let matches =
        |it: &&Pattern| it.matches_repo_relative_path(path.into(), name, Some(is_directory), Case::Sensitive, mode);
    patterns.iter().rfind(matches).map(|pattern| !pattern.is_negative())
}

impl Exclusions {
    /// With the `.belayignore` files that a save finds on its way. Each entry of `list` is one line.
    pub fn as_found(list: &[String]) -> Self {
        Self { list: parse(list.join("\n").as_bytes()), files: RwLock::default(), is_frozen: false }
    }

    /// Learns the file in a directory that is about to be saved. As git does, it follows no link.
    pub(crate) fn enter(&self, directory: impl AsFd, path: &Path, names: &[std::ffi::OsString]) -> Result<(), Error> {
        if self.is_frozen || names.binary_search_by(|name| name.as_os_str().cmp(FILE.as_ref())).is_err() {
            return Ok(());
        }
        let Some(file) =
            disk::open_file(directory, FILE.as_ref()).ok().filter(|it| it.metadata().is_ok_and(|it| it.is_file()))
        else {
            return Ok(());
        };
        let mut text = Vec::new();
        file.take(LARGEST_FILE + 1)
            .read_to_end(&mut text)
            .map_err(|cause| Error::io("read", path.join(FILE), cause))?;
        self.learn(path, &text)
    }

    fn learn(&self, directory: &Path, text: &[u8]) -> Result<(), Error> {
        let invalid = |why| Err(Error::InvalidExclusions { path: directory.join(FILE), why });
        if text.len() as u64 > LARGEST_FILE {
            return invalid("it is larger than 1 MiB");
        }
        if text.contains(&0) {
            return invalid("it holds NUL bytes, as UTF-16 does: save it as UTF-8");
        }
        self.files.write().unwrap_or_else(PoisonError::into_inner).insert(directory.to_owned(), parse(text));
        Ok(())
    }

    /// For an entry of a directory that is itself not excluded.
    pub(crate) fn excludes(&self, directory: &Path, name: &OsStr, is_directory: bool) -> bool {
        let files = self.files.read().unwrap_or_else(PoisonError::into_inner);
        if (self.list.is_empty() && files.is_empty())
            || name == FILE
            || name == GIT
            || directory.iter().any(|it| it == GIT)
        {
            return false;
        }
        let path = directory.join(name);
        let in_file = |above: &Path| judge(files.get(above)?, path.strip_prefix(above).ok()?, is_directory);
        judge(&self.list, &path, is_directory).or_else(|| directory.ancestors().find_map(in_file)).unwrap_or(false)
    }

    /// The shortest beginning of a path that is excluded.
    pub(crate) fn first_excluded(&self, path: &Path, is_directory: bool) -> Option<PathBuf> {
        let (mut directory, mut names) = (PathBuf::new(), path.iter().peekable());
        while let Some(name) = names.next() {
            let is_excluded = self.excludes(&directory, name, is_directory || names.peek().is_some());
            directory.push(name);
            if is_excluded {
                return Some(directory);
            }
        }
        None
    }
}

impl Repository {
    /// With the `.belayignore` files of a snapshot, whatever becomes of them in a tree that was filled from it.
    pub fn exclusions(&self, snapshot: SnapshotId, list: &[String]) -> Result<Exclusions, Error> {
        let (reader, frozen) = (self.reader()?, Exclusions { is_frozen: true, ..Exclusions::as_found(list) });
        let mut pending = vec![(PathBuf::new(), snapshot.root())];
        while let Some((directory, tree)) = pending.pop() {
            for entry in reader.entries(tree)? {
                match entry.kind {
                    Kind::File(content) if entry.name == FILE => {
                        frozen.learn(&directory, &reader.beginning(&content, LARGEST_FILE + 1)?)?
                    }
                    Kind::Directory(tree) if entry.name != GIT => pending.push((directory.join(entry.name), tree)),
                    Kind::File(_) | Kind::Directory(_) | Kind::Symlink(_) | Kind::Omitted(_) => {}
                }
            }
        }
        Ok(frozen)
    }
}
