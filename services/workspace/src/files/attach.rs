//! Making attachments. Anyone who reads the task may read one, so none is made without leaving its secrets out.

use std::io::Read;
use std::path::PathBuf;

use belay_api::{Reason, Refusal};
use belay_attachment::{Selection, Why};
use belay_git::{DOT_GIT, Fate};
use belay_service::{CompanyId, WorkspaceId};
use belay_snapshot::{OmissionReason, Progress, Repository, Saved, SnapshotId};

use super::{Files, Merged, storage};
use crate::hold::Hold;
use crate::store::attachments::{AttachmentKind, ExceptionKind};

pub struct Attached {
    pub kind: AttachmentKind,
    pub files: Saved,
    pub private: Option<Saved>,
    pub exceptions: Vec<(PathBuf, ExceptionKind, String)>,
}

impl Attached {
    fn build(
        repository: &Repository,
        kind: AttachmentKind,
        snapshot: SnapshotId,
        selection: Selection,
        progress: &Progress,
    ) -> Result<Self, Refusal> {
        let built = belay_attachment::build(repository, snapshot, selection, progress).map_err(storage)?;
        let exceptions = built.left_out.into_iter().map(|left| match left.why {
            Why::Secret(why) => (left.path, ExceptionKind::Secret, why.into()),
            Why::Omitted(OmissionReason::Excluded) => (left.path, ExceptionKind::Excluded, "excluded".into()),
            Why::Omitted(why) => (left.path, ExceptionKind::Omitted, why.to_string()),
            Why::Deleted => (left.path, ExceptionKind::Deleted, "deleted by the run".into()),
        });
        Ok(Self { kind, files: built.files, private: built.private, exceptions: exceptions.collect() })
    }

    pub fn of_checkpoint(self) -> Self {
        Self { kind: AttachmentKind::Checkpoint, ..self }
    }
}

impl Files {
    /// None if the run changed nothing.
    pub fn attach_changes(
        &self,
        hold: &Hold,
        base: SnapshotId,
        run: SnapshotId,
        progress: &Progress,
    ) -> Result<Option<Attached>, Refusal> {
        let attached = Attached::build(
            &self.repository_of(hold),
            AttachmentKind::Changes,
            run,
            Selection::Changes { base },
            progress,
        )?;
        Ok(Some(attached).filter(|attached| attached.files.entries > 0 || !attached.exceptions.is_empty()))
    }

    pub(super) fn attach_conflicts(
        &self,
        hold: &Hold,
        run: SnapshotId,
        merged: &Merged,
        progress: &Progress,
    ) -> Result<Option<Attached>, Refusal> {
        let conflicts =
            merged.conflicts.iter().filter(|conflict| conflict.in_run).map(|conflict| conflict.path.clone());
        // A repository counts as a secret, so this keeps it in the private snapshot. Its files may be in one above it.
        let stranded = merged.git.iter().filter(|outcome| outcome.fate == Fate::Stranded);
        let stranded = stranded.flat_map(|outcome| outcome.repository.ancestors().map(|above| above.join(DOT_GIT)));
        let paths: Vec<_> = conflicts.chain(stranded).collect();
        if paths.is_empty() {
            return Ok(None);
        }
        let mut attached = Attached::build(
            &self.repository_of(hold),
            AttachmentKind::Conflict,
            run,
            Selection::Paths(&paths),
            progress,
        )?;
        let conflicts = merged.exceptions().filter(|(_, kind, _)| *kind != ExceptionKind::Git);
        attached.exceptions.extend(conflicts.map(|(path, kind, why)| (path.to_owned(), kind, why)));
        Ok(Some(attached))
    }

    pub fn attach_archive(&self, repository: &Repository, tar: &mut dyn Read) -> Result<Attached, Refusal> {
        let progress = Progress::default();
        // Like a checkpoint, it is never worth a full disk.
        let imported = repository.import_checkpoint(tar, &self.options(None, &progress)).map_err(super::upload)?;
        Attached::build(repository, AttachmentKind::Added, imported.id, Selection::Everything, &progress)
    }

    pub fn verify(&self, company: CompanyId, workspace: WorkspaceId, snapshot: SnapshotId) -> Result<(), Refusal> {
        self.repository(company, workspace).verify(snapshot, &Progress::default()).map_err(|error| {
            match error.is_permanent() {
                true => Reason::AttachmentUnreadable.because(format!("an attachment cannot be read: {error}")),
                false => storage(error),
            }
        })
    }
}
