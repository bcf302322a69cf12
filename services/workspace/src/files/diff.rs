//! The changes between two snapshots, as the API shows them.

use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::time::Duration;

use belay_api::workspace::{FileChange, FileVersion};
use belay_snapshot::{Change, Entry, Error, Kind, Reader, Repository, SnapshotId};
use similar::TextDiff;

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
    reader.diff(from, to, |Change { path, old, new }| {
        let mut change = FileChange {
            path: path.into_os_string().into_vec(),
            old: old.as_ref().map(version),
            new: new.as_ref().map(version),
            ..Default::default()
        };
        if patches && old.as_ref().map(|it| &it.kind) != new.as_ref().map(|it| &it.kind) {
            match (text(&reader, old.as_ref())?, text(&reader, new.as_ref())?) {
                (Some(old), Some(new)) => change.patch = patch(&old, &new),
                _ => change.binary = true,
            }
        }
        // Two texts of a million empty lines each make a patch too large for a message.
        if change.patch.len() > LARGEST_PATCH {
            (change.patch, change.binary) = (Vec::new(), true);
        }
        if send(change) { Ok(()) } else { Err(Error::Cancelled) }
    })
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
    let (diff, mut hunks) =
        (TextDiff::configure().timeout(PATIENCE).newline_terminated(true).diff_slices(&old, &new), Vec::new());
    // Writing to memory cannot fail.
    let _ = diff.unified_diff().to_writer(&mut hunks);
    hunks
}
