//! Making attachments. Anyone who reads the task may read one, so none is made without leaving its secrets out.

use std::io::Read;
use std::path::PathBuf;

use belay_api::{Reason, Refusal};
use belay_attachment::{Selection, Why};
use belay_copy_back::Conflict;
use belay_service::{CompanyId, WorkspaceId};
use belay_snapshot::{Progress, Repository, Saved, SnapshotId};

use super::{Files, storage};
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
        conflicts: &[Conflict],
        progress: &Progress,
    ) -> Result<Option<Attached>, Refusal> {
        let paths: Vec<_> =
            conflicts.iter().filter(|conflict| conflict.in_run).map(|conflict| conflict.path.clone()).collect();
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
        attached.exceptions.extend(
            conflicts
                .iter()
                .map(|conflict| (conflict.path.clone(), ExceptionKind::Conflict, conflict.kind.to_string())),
        );
        Ok(Some(attached))
    }

    pub fn attach_archive(
        &self,
        company: CompanyId,
        workspace: WorkspaceId,
        tar: &mut dyn Read,
    ) -> Result<Attached, Refusal> {
        let (repository, progress) = (self.repository(company, workspace), Progress::default());
        // Like a checkpoint, it is never worth a full disk.
        let imported = repository.import_checkpoint(tar, &self.options(None, &progress)).map_err(super::upload)?;
        Attached::build(&repository, AttachmentKind::Added, imported.id, Selection::Everything, &progress)
    }

    pub fn verify(&self, company: CompanyId, workspace: WorkspaceId, snapshot: SnapshotId) -> Result<(), Refusal> {
        self.repository(company, workspace).verify(snapshot).map_err(|error| match error.is_permanent() {
            true => Reason::AttachmentUnreadable.because(format!("an attachment cannot be read: {error}")),
            false => storage(error),
        })
    }
}
