//! The changes between two snapshots, as the API shows them.

use std::ops::Range;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::time::Duration;

use belay_api::workspace::{FileChange, FileVersion};
use belay_snapshot::{Change, Entry, Error, Kind, Reader, Repository, SnapshotId};
use similar::{DiffOp, TextDiff};

const CONTEXT_LINES: usize = 3;
const LARGEST_TEXT: u64 = 1 << 20;
const LARGEST_PATCH: usize = 3 << 20;
/// After this a patch is still right, but no longer the shortest.
const PATIENCE: Duration = Duration::from_secs(1);

/// Gives `send` each change in turn, until it says that nobody is listening.
pub fn diff(
    repository: &Repository,
    (from, to): (SnapshotId, SnapshotId),
    patches: bool,
    mut send: impl FnMut(FileChange) -> bool,
) -> Result<(), Error> {
    let reader = repository.reader()?;
    reader.diff(
        from,
        to,
        |change| if send(describe(&reader, change, patches)?) { Ok(()) } else { Err(Error::Cancelled) },
    )
}

pub(super) fn describe(reader: &Reader, Change { path, old, new }: Change, patches: bool) -> Result<FileChange, Error> {
    let mut change = FileChange {
        path: path.into_os_string().into_vec(),
        old: old.as_ref().map(version),
        new: new.as_ref().map(version),
        ..Default::default()
    };
    if patches && old.as_ref().map(|it| &it.kind) != new.as_ref().map(|it| &it.kind) {
        match (text(reader, old.as_ref())?, text(reader, new.as_ref())?) {
            (Some(old), Some(new)) => change.patch = patch(&old, &new),
            _ => change.binary = true,
        }
    }
    // Two texts of a million empty lines each make a patch too large for a message.
    if change.patch.len() > LARGEST_PATCH {
        (change.patch, change.binary) = (Vec::new(), true);
    }
    Ok(change)
}

fn version(entry: &Entry) -> FileVersion {
    match &entry.kind {
        Kind::Symlink(target) => FileVersion { link: true, mode: entry.mode, size: target.len() as u64 },
        Kind::File(_) | Kind::Directory(_) | Kind::Omitted(_) => {
            FileVersion { link: false, mode: entry.mode, size: entry.size() }
        }
    }
}

/// None for what is too large, or is no text.
fn text(reader: &Reader, entry: Option<&Entry>) -> Result<Option<Vec<u8>>, Error> {
    Ok(match entry.map(|entry| &entry.kind) {
        Some(Kind::File(content)) if content.size() > LARGEST_TEXT => None,
        Some(Kind::File(content)) => Some(reader.beginning(content, LARGEST_TEXT)?).filter(|bytes| !bytes.contains(&0)),
        Some(Kind::Symlink(target)) => Some(target.as_bytes().to_vec()),
        Some(Kind::Directory(_) | Kind::Omitted(_)) | None => Some(Vec::new()),
    })
}

/// A line ends only with a line feed, as it does for `patch` and git.
fn patch(old: &[u8], new: &[u8]) -> Vec<u8> {
    let [old, new] = [old, new].map(|text| text.split_inclusive(|byte| *byte == b'\n').collect::<Vec<_>>());
    let diff = TextDiff::configure().timeout(PATIENCE).diff_slices(&old, &new);
    // The crate's own writer mangles what is not UTF-8, and takes a last carriage return for a line's end.
    let mut hunks = Vec::new();
    for group in diff.grouped_ops(CONTEXT_LINES) {
        let span = |side: fn(&DiffOp) -> Range<usize>| {
            let length: usize = group.iter().map(|op| side(op).len()).sum();
            let start = group.iter().map(side).find(|lines| !lines.is_empty()).map_or(0, |lines| lines.start + 1);
            if length == 1 { start.to_string() } else { format!("{start},{length}") }
        };
        hunks.extend(format!("@@ -{} +{} @@\n", span(DiffOp::old_range), span(DiffOp::new_range)).bytes());
        for line in group.iter().flat_map(|op| diff.iter_changes(op)) {
            hunks.extend(line.tag().to_string().bytes());
            hunks.extend_from_slice(line.value());
            if !line.value().ends_with(b"\n") {
                hunks.extend_from_slice(b"\n\\ No newline at end of file\n");
            }
        }
    }
    hunks
}
