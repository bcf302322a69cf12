//! Freeing a hold whose files cannot be saved.
//!
//! This needs no proof that the sandbox stopped: the head stays, so the old writer keeps only storage that nobody
//! reads and a token that no longer works. It does need one for a copier, which writes the directory itself.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use belay_api::Refusal;
use belay_service::guard::Actor;
use belay_service::{Error, Result};
use belay_snapshot::SnapshotId;

use super::Work;
use super::race::Try;
use crate::files::{Attached, Export};
use crate::flights::Job;
use crate::hold::{Hold, HoldKey, Owed, Step};
use crate::sandbox::{Filled, Incarnation};
use crate::store::Capture;
use crate::store::packs::{RepositoryKey, is_lost_race};

/// Whether a fallback may call the sandbox's provider.
#[derive(Clone, Copy, PartialEq)]
pub enum Provider {
    Call,
    /// Its retry-after has not passed.
    Spare,
}

fn failed_capture(hold: &Hold, error: Error) -> Owed {
    Owed { why: format!("the capture failed: {}", Refusal::from(error)), evidence: Some(hold.evidence) }
}

impl Work {
    pub(super) async fn fall_back(
        &self,
        actor: &Actor,
        hold: Hold,
        provider: Provider,
        (job, this_try): (&Arc<Job>, &Try),
    ) -> Result<Hold> {
        let key = hold.key;
        if hold.outcome().is_some() {
            return Ok(hold);
        }
        let mut hold = self.without_copier(hold).await?;
        if provider == Provider::Spare && matches!(hold.next_step(), Step::Stop(_) | Step::Export(..)) {
            let owed = Some(Owed { why: "the provider asked not to be called yet".into(), evidence: None });
            return self.abandon(actor, key, &Capture { owed, ..Capture::default() }).await;
        }
        if provider == Provider::Call {
            hold = self.stop_if_possible(hold).await;
        }
        if hold.next_step() == Step::SettleUnused {
            return self.settle_unused(actor, key).await;
        }
        // Each of these has a better ending within reach, and a copy-back may have begun. So it gets one more try.
        if matches!(hold.next_step(), Step::SettleLost | Step::Apply(..)) {
            match Box::pin(self.save(actor, hold, job)).await {
                Ok(settled) => return Ok(settled),
                Err(error) => {
                    let error = this_try.own(error).await?;
                    tracing::warn!(%error, "the last try before the fallback failed");
                }
            }
            hold = self.without_copier(self.store.hold(key).await?).await?;
        }
        let capture = self.capture(&hold, job, this_try).await?;
        let got_nothing_more = capture.export.is_none() && capture.owed.is_none();
        let settled = if got_nothing_more && self.store.hold(key).await?.next_step() == Step::SettleLost {
            self.store.settle_lost(actor, key, capture.attached.as_ref()).await
        } else {
            self.abandon(actor, key, &capture).await
        };
        match settled {
            // A condemned pack that cannot be deleted wins every race.
            Err(error) if this_try.is_last && is_lost_race(&error) => {
                let owed = Some(failed_capture(&hold, error));
                self.abandon(actor, key, &Capture { owed, ..Capture::default() }).await
            }
            settled => settled,
        }
    }

    async fn abandon(&self, actor: &Actor, key: HoldKey, capture: &Capture) -> Result<Hold> {
        self.store.abandon(actor, key, capture, |_| self.files.has_journal(key.run)).await
    }

    /// One more capture of files that a fallback left owed.
    pub(super) async fn capture_owed(
        &self,
        actor: &Actor,
        hold: Hold,
        (job, this_try): (&Arc<Job>, &Try),
    ) -> Result<Hold> {
        if hold.owed.is_none() {
            return Ok(hold);
        }
        let hold = self.stop_if_possible(hold).await;
        let capture = self.capture(&hold, job, this_try).await?;
        self.store.abandon(actor, hold.key, &capture, |hold| hold.untidy).await
    }

    /// Frees the hold and owes nothing, on a person's word that they have the files.
    pub(super) async fn release(&self, actor: &Actor, hold: Hold) -> Result<Hold> {
        let hold = self.without_copier(hold).await?;
        self.store.change(actor, hold.key, |hold| hold.release(self.files.has_journal(hold.key.run))).await
    }

    /// What it cannot get stays owed, with the reason. Only the current save may say that: another was not let try.
    async fn capture(&self, hold: &Hold, job: &Arc<Job>, this_try: &Try) -> Result<Capture> {
        let Some((incarnation, filled)) =
            hold.sandbox.as_ref().and_then(|it| Some((&it.incarnation, it.filled.clone()?)))
        else {
            return Ok(Capture::default());
        };
        let owed = |why| Some(Owed { why, evidence: Some(hold.evidence) });
        match self.read_and_attach(hold, incarnation, &filled, job).await {
            Ok((export, attached)) => {
                let why = "the changes were attached with no proof that the sandbox had stopped";
                Ok(Capture { export, attached, owed: if hold.proof.is_some() { None } else { owed(why.into()) } })
            }
            Err(error) => {
                let error = this_try.own(error).await?;
                let now = self.store.hold(hold.key).await?;
                if now.owes_files() {
                    now.check_current(job.save.load(Relaxed))?;
                }
                let is_gone = hold.is_destroyed() || self.if_destroyed(hold, incarnation, job).await.is_some();
                let (next_best, is_all_there_is) = match hold.exported.filter(|_| hold.outcome().is_some()) {
                    Some(earlier) => (self.attach(hold, filled.base, earlier, job).await, is_gone),
                    None => (self.attach_checkpoint(hold, job).await, is_gone && hold.exported.is_none()),
                };
                let (attached, is_owed) = match next_best {
                    Ok(attached) => (attached, !is_all_there_is),
                    Err(error) => this_try.own(error).await.map(|_| (None, true))?,
                };
                Ok(Capture { export: None, attached, owed: is_owed.then(|| failed_capture(hold, error)) })
            }
        }
    }

    async fn read_and_attach(
        &self,
        hold: &Hold,
        incarnation: &Incarnation,
        filled: &Filled,
        job: &Arc<Job>,
    ) -> Result<(Option<Export>, Option<Attached>)> {
        // What a save exported came after a proof, so it is final. An earlier capture may not be.
        let (export, snapshot) = match hold.exported.filter(|_| hold.outcome().is_none()) {
            Some(snapshot) => (None, snapshot),
            None => self.export(hold, incarnation, filled.clone(), job).await.map(|export| {
                let snapshot = export.saved.id;
                (Some(export), snapshot)
            })?,
        };
        Ok((export, self.attach(hold, filled.base, snapshot, job).await?))
    }

    async fn attach(&self, hold: &Hold, base: SnapshotId, run: SnapshotId, job: &Arc<Job>) -> Result<Option<Attached>> {
        let hold = hold.clone();
        self.on_disk(job, move |files, progress| files.attach_changes(&hold, base, run, progress)).await
    }

    pub(super) async fn attach_checkpoint(&self, hold: &Hold, job: &Arc<Job>) -> Result<Option<Attached>> {
        let Some((base, checkpoint)) =
            hold.sandbox.as_ref().and_then(|it| Some((it.filled.as_ref()?.base, it.checkpoint?)))
        else {
            return Ok(None);
        };
        if !self.still_has(RepositoryKey::of(hold), checkpoint).await? {
            return Ok(None);
        }
        Ok(self.attach(hold, base, checkpoint, job).await?.map(Attached::of_checkpoint))
    }
}
