//! The commits that record a hold's files and settle it.

use anyhow::anyhow;
use belay_contain::Process;
use belay_service::guard::Actor;
use belay_service::{HoldOutcome, Result};
use uuid::Uuid;

use super::attachments::{self, ExceptionKind, Owner};
use super::holds::set_head;
use super::{Locked, Origin, Store, record_snapshot};
use crate::files::{Attached, Export, Merged};
use crate::hold::{Hold, HoldKey, Owed};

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
        record_snapshot(transaction, &Owner::of(hold), Origin::Run, &export.saved).await?;
        let omissions = export.saved.omissions.iter().filter(|_| is_first);
        let omissions =
            omissions.map(|omission| (&*omission.path, ExceptionKind::Omitted, omission.reason.to_string()));
        attachments::list_exceptions(transaction, hold.key.company, hold.key.run.0, omissions.collect()).await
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

    /// Records the copier's end, makes the exported snapshot the head and frees the workspace, all at once.
    pub async fn settle_saved(&self, actor: &Actor, key: HoldKey, copier: &Process, merged: &Merged) -> Result<Hold> {
        let mut locked = self.lock(key).await?;
        let Locked { hold, transaction, .. } = &mut locked;
        hold.end_copier(copier);
        if hold.settle(HoldOutcome::Saved)? {
            let head = hold.exported.ok_or_else(|| anyhow!("a hold was saved with no snapshot"))?;
            set_head(transaction, hold, head, hold.changes.added > 0).await?;
            hold.changes.conflicts = merged.conflicts.len() as u64;
            let conflicts = merged
                .conflicts
                .iter()
                .map(|conflict| (&*conflict.path, ExceptionKind::Conflict, conflict.kind.to_string()));
            attachments::list_exceptions(transaction, key.company, key.run.0, conflicts.collect()).await?;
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
    pub async fn abandon(&self, actor: &Actor, key: HoldKey, capture: &Capture, untidy: bool) -> Result<Hold> {
        let mut locked = self.lock(key).await?;
        if locked.hold.outcome().is_none() || locked.hold.owed.is_some() {
            if let Some(export) = &capture.export {
                locked.record_export(export).await?;
            }
            locked.hold.abandon(capture.owed.clone(), untidy)?;
            locked.attach(capture.attached.as_ref()).await?;
        }
        locked.commit(actor).await
    }
}
