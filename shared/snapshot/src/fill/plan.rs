//! Everything that a fill will write, worked out before it writes anything.
//!
//! The plan orders file data by the block that holds it. So each block is fetched once, however the snapshot's files
//! are spread over the packs of earlier saves.

use std::ffi::OsString;
use std::path::PathBuf;

use crate::content::{Content, Layout};
use crate::disk::PAGE;
use crate::error::Error;
use crate::id::SnapshotId;
use crate::options::{Options, Quota};
use crate::reader::Reader;
use crate::storage::Location;
use crate::tree::{Kind, Timestamp};

/// An index into [`Plan::directories`], or `None` for the root.
pub type Parent = Option<u32>;

/// An entry to create.
pub struct Node<T> {
    pub parent: Parent,
    pub name: OsString,
    pub mode: u32,
    pub mtime: Timestamp,
    pub body: T,
}

/// A blob, and a place where it goes.
pub struct Piece {
    pub blob: Location,
    /// An index into [`Plan::files`].
    pub file: u32,
    pub offset: u64,
}

#[derive(Default)]
pub struct Plan {
    /// Each comes after its parent.
    pub directories: Vec<Node<()>>,
    pub links: Vec<Node<OsString>>,
    pub files: Vec<Node<Content>>,
    /// Sorted by block.
    pub pieces: Vec<Piece>,
    /// The bytes of files that no piece covers.
    pub hole_bytes: u64,
    /// About how much of the disk the tree will take.
    pub disk_bytes: u64,
}

impl Plan {
    /// Fails if the snapshot is past a limit or any of its blobs is missing.
    pub fn new(reader: &Reader, snapshot: SnapshotId, options: &Options) -> Result<Self, Error> {
        let mut plan = Self::default();
        let quota = Quota::new(options.limits);
        let mut ancestors = Vec::new();
        let mut walk = reader.walk(snapshot.root())?;
        while let Some(entry) = walk.next()? {
            options.progress.check()?;
            let path = || walk.directory().join(&entry.name);
            quota.charge_entry(walk.depth(), path)?;
            quota.charge_bytes(entry.size(), path)?;

            ancestors.truncate(walk.depth() - 1);
            let (parent, name, mode, mtime) = (ancestors.last().copied(), entry.name, entry.mode, entry.mtime);
            match entry.kind {
                Kind::Directory(_) => {
                    ancestors.push(plan.directories.len() as u32);
                    plan.directories.push(Node { parent, name, mode, mtime, body: () });
                    plan.disk_bytes += PAGE as u64;
                }
                Kind::File(body) => plan.add_file(reader, Node { parent, name, mode, mtime, body })?,
                Kind::Symlink(body) => plan.links.push(Node { parent, name, mode, mtime, body }),
                Kind::Omitted(_) => {}
            }
        }
        plan.pieces.sort_unstable_by_key(|piece| (piece.blob.block, piece.file, piece.offset));
        Ok(plan)
    }

    fn add_file(&mut self, reader: &Reader, node: Node<Content>) -> Result<(), Error> {
        let mut offset = 0;
        for chunk in reader.chunks(&node.body)? {
            match reader.locate(chunk)? {
                Some(blob) => {
                    self.pieces.push(Piece { blob, file: self.files.len() as u32, offset });
                    self.disk_bytes += chunk.length.next_multiple_of(PAGE as u64);
                }
                None => self.hole_bytes += chunk.length,
            }
            offset += chunk.length;
        }
        self.files.push(node);
        Ok(())
    }

    pub fn entries(&self) -> usize {
        self.directories.len() + self.links.len() + self.files.len()
    }

    /// A directory's path relative to the root.
    pub fn path(&self, mut directory: Parent) -> PathBuf {
        let mut names = Vec::new();
        while let Some(index) = directory {
            let node = &self.directories[index as usize];
            names.push(&node.name);
            directory = node.parent;
        }
        names.into_iter().rev().collect()
    }
}

impl Node<Content> {
    /// Whether one piece is all of this file, so that it can be created, written and finished in one go.
    pub fn is_one_piece(&self) -> bool {
        matches!(self.body.layout, Layout::Whole(_))
    }
}
