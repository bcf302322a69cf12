//! The commits that record a hold's files and settle it.

use anyhow::anyhow;
use belay_contain::Process;
use belay_service::guard::Actor;
use belay_service::{HoldOutcome, Result};
use belay_snapshot::Saved;
use uuid::Uuid;

use super::attachments::{self, ExceptionKind, Owner};
use super::holds::set_head;
use super::snapshots::{self, Origin};
use super::{Locked, Store};
use crate::files::{Attached, Export, Merged};
use crate::hold::{Hold, HoldKey, Owed};

const LISTED_EXCLUSIONS: usize = 1_000;

/// What a fallback or a later capture got.
#[derive(Default)]
pub struct Capture {
    pub export: Option<Export>,
    pub attached: Option<Attached>,
    pub owed: Option<Owed>,
}

impl Locked {
    async fn record_export(&mut self, export: &Export) -> Result<()> {
        let Self { hold, transaction, .. } = self;
        let is_first = hold.exported.is_none();
        hold.record_export(export.saved.id, export.changes, export.left_data_behind());
        // A restore's snapshot has had its row since the fill.
        if !hold.is_restore() {
            snapshots::record(transaction, &Owner::of(hold), Origin::Run, &export.saved).await?;
        }
        let omissions =
            export.saved.omissions.iter().map(|it| (&*it.path, ExceptionKind::Omitted, it.reason.to_string()));
        let excluded = export
            .saved
            .excluded
            .iter()
            .take(LISTED_EXCLUSIONS)
            .map(|path| (&**path, ExceptionKind::Excluded, "excluded".into()));
        let listed = omissions.chain(excluded).filter(|_| is_first).collect();
        attachments::list_exceptions(transaction, hold.key.company, hold.key.run.0, listed).await
    }

    /// Attaches files, unless an earlier capture of this hold attached the same.
    async fn attach(&mut self, attached: Option<&Attached>) -> Result<()> {
        let (Some(attached), id) = (attached, Uuid::now_v7()) else { return Ok(()) };
        if attachments::attach(&mut self.transaction, &Owner::of(&self.hold), id, attached).await? {
            self.hold.attachments.push(id);
        }
        Ok(())
    }
}

impl Store {
    /// Fixes the snapshot that the hold saves, unless another replica has.
    pub async fn record_export(&self, actor: &Actor, key: HoldKey, export: &Export) -> Result<Hold> {
        let mut locked = self.lock(key).await?;
        if locked.hold.exported.is_none() && locked.hold.outcome().is_none() {
            locked.record_export(export).await?;
        }
        locked.commit(actor).await
    }

    /// Makes this process the hold's copier, and keeps the sides of its merge until that is finished or tidied.
    pub async fn claim_copier(&self, actor: &Actor, key: HoldKey, me: &Process, sides: &[Saved]) -> Result<Hold> {
        let mut locked = self.lock(key).await?;
        locked.hold.claim_copier(me)?;
        for side in sides {
            snapshots::record(&mut locked.transaction, &Owner::of(&locked.hold), Origin::Merge, side).await?;
        }
        locked.commit(actor).await
    }

    /// Records the copier's end, makes the exported snapshot the head and frees the workspace, all at once.
    pub async fn settle_saved(&self, actor: &Actor, key: HoldKey, copier: &Process, merged: &Merged) -> Result<Hold> {
        let mut locked = self.lock(key).await?;
        let Locked { hold, transaction, .. } = &mut locked;
        hold.end_copier(copier);
        if hold.settle(HoldOutcome::Saved)? {
            let head = hold.exported.ok_or_else(|| anyhow!("a hold was saved with no snapshot"))?;
            set_head(transaction, hold, head, hold.changes.added > 0).await?;
            let listed: Vec<_> = merged.exceptions().collect();
            hold.changes.conflicts = listed.iter().filter(|(_, kind, _)| *kind != ExceptionKind::Git).count() as u64;
            attachments::list_exceptions(transaction, key.company, key.run.0, listed).await?;
            locked.attach(merged.attached.as_ref()).await?;
        }
        locked.commit(actor).await
    }

    pub async fn settle_lost(&self, actor: &Actor, key: HoldKey, checkpoint: Option<&Attached>) -> Result<Hold> {
        let mut locked = self.lock(key).await?;
        if locked.hold.settle(HoldOutcome::Lost)? {
            locked.attach(checkpoint).await?;
        }
        locked.commit(actor).await
    }

    /// Records a capture and frees the hold, if it is unsettled or its files are owed. The head stays.
    ///
    /// `is_untidy` is asked under the hold's lock, when no copier can begin.
    pub async fn abandon(
        &self,
        actor: &Actor,
        key: HoldKey,
        capture: &Capture,
        is_untidy: impl Fn(&Hold) -> bool,
    ) -> Result<Hold> {
        let mut locked = self.lock(key).await?;
        if locked.hold.owes_files() {
            if let Some(export) = &capture.export {
                locked.record_export(export).await?;
            }
            let untidy = is_untidy(&locked.hold);
            locked.hold.abandon(capture.owed.clone(), untidy)?;
            locked.attach(capture.attached.as_ref()).await?;
        }
        locked.commit(actor).await
    }
}
