//! The directories of an archive, gathered in memory because its members may come in any order.
//!
//! Of two members with one path the later wins, as in `tar`, unless only one of them is a directory.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use super::archive::Metadata;
use crate::error::Error;
use crate::id::TreeId;
use crate::options::{Progress, Quota};
use crate::saved::Tally;
use crate::storage::Packer;
use crate::tree::{Entry, Kind, Timestamp};

const ROOT: usize = 0;
/// For a directory that has no member of its own.
const IMPLIED: Metadata = Metadata { mode: 0o755, mtime: Timestamp { seconds: 0, nanos: 0 } };
/// How many hard links may lead to one another before their file has come.
const MAX_LINK_CHAIN: usize = 40;

pub struct Outline<'a> {
    quota: &'a Quota,
    /// Each comes after its parent.
    directories: Vec<Directory>,
}

#[derive(Default)]
struct Directory {
    path: PathBuf,
    metadata: Option<Metadata>,
    children: BTreeMap<OsString, Node>,
}

enum Node {
    Directory(usize),
    Leaf(Metadata, Kind),
    /// A hard link to a path that has not come yet.
    Forward(PathBuf),
}

impl<'a> Outline<'a> {
    pub fn new(quota: &'a Quota) -> Self {
        Self { quota, directories: vec![Directory::default()] }
    }

    pub fn add_directory(&mut self, path: &Path, metadata: Metadata) -> Result<(), Error> {
        let index = self.directory(path)?;
        if self.directories[index].metadata.replace(metadata).is_some() {
            // Repeats count, so that no archive can go on for ever.
            self.quota.charge_entry(0, || path.to_owned())?;
        }
        Ok(())
    }

    pub fn add_leaf(&mut self, path: &Path, metadata: Metadata, kind: Kind) -> Result<(), Error> {
        self.add(path, Node::Leaf(metadata, kind))
    }

    pub fn add_hard_link(&mut self, path: &Path, target: PathBuf) -> Result<(), Error> {
        match self.follow(path, &target)? {
            Some((metadata, kind)) => self.add_leaf(path, metadata, kind),
            None => self.add(path, Node::Forward(target)),
        }
    }

    /// Stores every directory, children first, and returns the root.
    pub fn store(self, packer: &Packer, progress: &Progress) -> Result<(TreeId, Tally), Error> {
        let mut tally = Tally::default();
        let mut trees = BTreeMap::new();
        for (index, directory) in self.directories.iter().enumerate().rev() {
            progress.check()?;
            let mut entries = Vec::with_capacity(directory.children.len());
            for (name, node) in &directory.children {
                let (metadata, kind) = match node {
                    Node::Directory(child) => {
                        (self.directories[*child].metadata.unwrap_or(IMPLIED), Kind::Directory(trees[child]))
                    }
                    Node::Leaf(metadata, kind) => (*metadata, kind.clone()),
                    Node::Forward(target) => {
                        let path = directory.path.join(name);
                        self.follow(&path, target)?.ok_or_else(|| {
                            Error::invalid_archive(format!(
                                "{path:?} is a hard link to {target:?}, which is no file in it, or is more than {MAX_LINK_CHAIN} hard links from one"
                            ))
                        })?
                    }
                };
                let entry = Entry { name: name.clone(), mode: metadata.mode, mtime: metadata.mtime, kind };
                tally.count(&directory.path, &entry);
                entries.push(entry);
            }
            trees.insert(index, packer.put_tree(&entries)?);
        }
        Ok((trees[&ROOT], tally))
    }

    fn add(&mut self, path: &Path, node: Node) -> Result<(), Error> {
        let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else {
            return Err(Error::invalid_archive("its root is not a directory"));
        };
        let parent = self.directory(parent)?;
        self.quota.charge_entry(path.iter().count(), || path.to_owned())?;
        match self.directories[parent].children.insert(name.to_owned(), node) {
            Some(Node::Directory(_)) => Err(not_a_directory(path)),
            Some(Node::Leaf(..) | Node::Forward(_)) | None => Ok(()),
        }
    }

    /// Finds a directory, adding it and its parents if they are new.
    fn directory(&mut self, path: &Path) -> Result<usize, Error> {
        let mut index = ROOT;
        for (above, name) in path.iter().enumerate() {
            index = match self.directories[index].children.get(name) {
                Some(Node::Directory(child)) => *child,
                Some(Node::Leaf(..) | Node::Forward(_)) => {
                    return Err(not_a_directory(&self.directories[index].path.join(name)));
                }
                None => self.new_directory(index, name, above + 1)?,
            };
        }
        Ok(index)
    }

    fn new_directory(&mut self, parent: usize, name: &OsStr, depth: usize) -> Result<usize, Error> {
        let (index, path) = (self.directories.len(), self.directories[parent].path.join(name));
        self.quota.charge_entry(depth, || path.clone())?;
        self.directories[parent].children.insert(name.to_owned(), Node::Directory(index));
        self.directories.push(Directory { path, ..Directory::default() });
        Ok(index)
    }

    /// A copy of what the hard link at `path` stands for, if that has come. Its bytes count again, as in a save.
    fn follow<'s>(&'s self, path: &Path, mut target: &'s Path) -> Result<Option<(Metadata, Kind)>, Error> {
        for _ in 0..MAX_LINK_CHAIN {
            match self.find(target) {
                Some(Node::Forward(next)) => target = next,
                Some(Node::Leaf(metadata, kind)) => {
                    if let Kind::File(content) = kind {
                        self.quota.charge_bytes(content.size, || path.to_owned())?;
                    }
                    return Ok(Some((*metadata, kind.clone())));
                }
                Some(Node::Directory(_)) | None => break,
            }
        }
        Ok(None)
    }

    fn find(&self, path: &Path) -> Option<&Node> {
        let parent = path.parent()?.iter().try_fold(ROOT, |index, name| {
            match self.directories[index].children.get(name)? {
                Node::Directory(child) => Some(*child),
                Node::Leaf(..) | Node::Forward(_) => None,
            }
        })?;
        self.directories[parent].children.get(path.file_name()?)
    }
}

fn not_a_directory(path: &Path) -> Error {
    Error::invalid_archive(format!("{path:?} is a link or a file, and is also used as a directory"))
}
