//! Warm sandboxes: a workspace's last one is kept, so that its next fill writes only what differs.
//!
//! Nothing in one is needed, so it may go at any time. Whoever uses or deletes a tree first renames it, so only one can
//! have it, and no deletion that is under way ever reaches a live sandbox.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{fs, io};

use belay_api::{Reason, Refusal};
use belay_fault::Step;
use belay_service::{RunId, WorkspaceId};
use belay_snapshot::{Progress, Root, remove_tree};
use rustix::fs::{CWD, RenameFlags, renameat_with};
use uuid::Uuid;

use super::{Files, failure};

/// None is kept unless the disk has so much free above its floor.
const MARGIN: u64 = 1 << 30;

impl Files {
    fn warm_root(&self, workspace: WorkspaceId) -> PathBuf {
        self.data_dir.join("warm").join(workspace.to_string())
    }

    /// A cache of another tree only costs time. One from before a boot is not to be believed: a power cut may have kept
    /// a run's write, and lost the ctime that tells of it.
    fn warm_cache(&self, workspace: WorkspaceId) -> PathBuf {
        self.warm_root(workspace).with_extension(&self.process.boot_id)
    }

    /// Moves a sandbox's files away to be used again. They must be saved, and the kernel must have proven its stop.
    pub fn keep_warm(&self, run: RunId, workspace: WorkspaceId) -> io::Result<()> {
        let (root, warm) = (self.sandbox_root(run), self.warm_root(workspace));
        if !self.has_room() || !root.symlink_metadata().is_ok_and(|status| status.is_dir()) {
            return Ok(());
        }
        discard(&warm)?;
        // The root's mode is no part of a snapshot, and that of its parent is as a new one's.
        fs::set_permissions(&root, self.beside_sandbox(run).metadata()?.permissions())?;
        // A fill that wrote no file left none.
        let _ = fs::rename(self.fill_cache(run), self.warm_cache(workspace));
        Step::KeepWarm.run(|| fs::rename(root, warm))
    }

    /// Moves the workspace's warm sandbox to a run's, and says whether it did. If the run has one, that is another fill's
    /// work and may be live.
    pub(super) fn take_warm(&self, workspace: WorkspaceId, run: RunId) -> bool {
        let (warm, mut is_taken) = (self.warm_root(workspace), false);
        let _ = Step::TakeWarm.run(|| {
            renameat_with(CWD, &warm, CWD, self.sandbox_root(run), RenameFlags::NOREPLACE)?;
            is_taken = true;
            fs::rename(self.warm_cache(workspace), self.fill_cache(run))
        });
        is_taken
    }

    pub fn discard_warm(&self, workspace: WorkspaceId) -> Result<(), Refusal> {
        let warm = self.warm_root(workspace);
        let failed = |error| failure(false, format!("cannot remove {warm:?}: {error}"));
        // Another who discards it may rename it in between.
        while self.discard_where(|entry| entry.path().with_extension("") == warm).map_err(failed)? > 0 {}
        Ok(())
    }

    /// Discards those that have not been used for so long.
    pub fn discard_idle_warm(&self, idle: Duration) {
        let now = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let horizon = now.saturating_sub(idle).as_secs().cast_signed();
        // The rename that kept it set its ctime.
        if let Err(error) = self.discard_where(|entry| entry.metadata().is_ok_and(|it| it.ctime() <= horizon)) {
            tracing::warn!(%error, "cannot remove a warm sandbox");
        }
    }

    /// Warm sandboxes give way to any work that could lack the room.
    pub(super) fn make_room(&self) {
        if !self.has_room() {
            self.discard_all_warm();
        }
    }

    /// Work that failed on a disk may have lacked room, which its next try then has. Cancelled work shows nothing.
    pub fn make_room_after(&self, refusal: &Refusal, progress: &Progress) {
        if refusal.reason == Reason::StorageFailed && progress.advance(0, 0).is_ok() {
            self.discard_all_warm();
        }
    }

    pub(super) fn discard_all_warm(&self) {
        self.discard_idle_warm(Duration::ZERO);
    }

    fn has_room(&self) -> bool {
        Root::open(&self.data_dir).and_then(|disk| disk.check_room(MARGIN, self.limits.free_space_floor)).is_ok()
    }

    /// Returns how many it found. One that fails holds up no other.
    fn discard_where(&self, is_due: impl Fn(&fs::DirEntry) -> bool) -> io::Result<usize> {
        let entries = fs::read_dir(self.data_dir.join("warm"))?.collect::<io::Result<Vec<_>>>()?;
        let outcomes: Vec<_> = entries.into_iter().filter(is_due).map(|entry| discard(&entry.path())).collect();
        outcomes.into_iter().try_fold(0, |found, outcome| outcome.map(|()| found + 1))
    }
}

/// Takes a tree from whoever else might want it, and returns where it now is. It need not exist.
pub(super) fn set_aside(tree: &Path) -> io::Result<PathBuf> {
    let aside = tree.with_extension(Uuid::new_v4().to_string());
    match fs::rename(tree, &aside) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
        _ => Ok(aside),
    }
}

fn discard(tree: &Path) -> io::Result<()> {
    remove_tree(&set_aside(tree)?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Settings;

    const WORKSPACE: WorkspaceId = WorkspaceId(Uuid::nil());

    fn prepared(files: &Files) -> RunId {
        let run = RunId(Uuid::new_v4());
        files.prepare(run).unwrap();
        run
    }

    fn with_a_warm_sandbox(data_dir: &Path) -> Files {
        let files = Files::open(&Settings { data_dir: data_dir.into(), free_space_floor: 0, ..Settings::default() });
        let files = files.unwrap();
        let run = prepared(&files);
        fs::create_dir(files.sandbox_root(run)).unwrap();
        fs::write(files.sandbox_root(run).join("old"), "").unwrap();
        fs::write(files.fill_cache(run), "").unwrap();
        files.keep_warm(run, WORKSPACE).unwrap();
        assert!(files.warm_root(WORKSPACE).exists());
        files
    }

    #[tokio::test]
    async fn it_never_takes_the_place_of_a_sandbox_even_an_empty_one() {
        let data_dir = tempfile::tempdir().unwrap();
        let files = with_a_warm_sandbox(data_dir.path());
        let live = prepared(&files);
        fs::create_dir(files.sandbox_root(live)).unwrap();
        assert!(!files.take_warm(WORKSPACE, live));
        assert!(!files.sandbox_root(live).join("old").exists());
    }

    #[tokio::test]
    async fn its_stat_cache_is_believed_only_until_the_next_boot() {
        for has_booted in [false, true] {
            let data_dir = tempfile::tempdir().unwrap();
            let mut files = with_a_warm_sandbox(data_dir.path());
            if has_booted {
                files.process.boot_id = "another".into();
            }
            let run = prepared(&files);
            assert!(files.take_warm(WORKSPACE, run));
            assert_eq!(files.fill_cache(run).exists(), !has_booted);
        }
    }

    #[tokio::test]
    async fn it_gives_way_after_a_disk_has_failed_work_that_was_still_wanted() {
        use Reason::{SourceRefused, StorageFailed};
        for (reason, is_cancelled, stays) in
            [(StorageFailed, false, false), (StorageFailed, true, true), (SourceRefused, false, true)]
        {
            let (data_dir, progress) = (tempfile::tempdir().unwrap(), Progress::default());
            let files = with_a_warm_sandbox(data_dir.path());
            if is_cancelled {
                progress.cancel();
            }
            files.make_room_after(&reason.because("it failed"), &progress);
            assert_eq!(files.warm_root(WORKSPACE).exists(), stays, "{reason:?}, {is_cancelled}");
        }
    }

    #[tokio::test]
    async fn it_gives_way_to_a_fill_when_the_disk_is_nearly_full() {
        let data_dir = tempfile::tempdir().unwrap();
        let mut files = with_a_warm_sandbox(data_dir.path());
        prepared(&files);
        assert!(files.warm_root(WORKSPACE).exists());
        files.limits.free_space_floor = u64::MAX / 2;
        prepared(&files);
        assert_eq!(fs::read_dir(data_dir.path().join("warm")).unwrap().count(), 0);
    }
}
