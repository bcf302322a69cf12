//! Collection: dropping what retention no longer keeps, and deleting or repacking the packs that leaves.
//!
//! Dead packs go first, which takes no room, so a full disk can be collected. Every step can be cut short anywhere: a
//! pack is deleted only after its condemnation has committed, and condemned only after its live blobs are durable in
//! another.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use belay_service::guard::Actor;
use belay_service::{CompanyId, Result, WorkspaceId, database};
use belay_snapshot::{PackId, PackUse, Progress, Repository};

use super::Work;
use crate::files::storage;
use crate::hold::Hold;
use crate::store::packs::RepositoryKey;

/// How much is repacked before the old packs are deleted, and so the most room that a collection takes.
const BATCH_BYTES: u64 = 64 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Thoroughness {
    /// Changes nothing.
    DryRun,
    /// Reads no snapshot unless one has expired, a pack is unclaimed, or this is the last look for now.
    Routine,
    Full,
    /// Leaves no dead byte, even if a save in flight must then start again.
    Erase,
}

#[derive(Clone, Copy, Default)]
pub struct Collected {
    pub snapshots: u64,
    pub deleted_packs: u64,
    pub repacked_packs: u64,
    pub freed_bytes: u64,
    /// Whether time alone will give it more to do.
    has_expiring: bool,
}

impl Work {
    pub async fn keep_collecting(self) {
        loop {
            if let Err(error) = self.collect_what_is_due().await {
                tracing::warn!(%error, "cannot collect");
            }
            tokio::time::sleep(self.settings.collect_every).await;
        }
    }

    async fn collect_what_is_due(&self) -> Result<()> {
        self.expire_sandboxes(None, None, false).await?;
        self.remove_all_spent().await?;
        let idle = self.settings.keep_warm;
        let discard = self.files.blocking(move |files| {
            files.discard_idle_warm(idle);
            Ok(())
        });
        discard.await?;
        self.store.forget_finished_saves().await?;
        let round = database::now(&self.store.0).await?;
        while let Some((key, claim)) = self.store.claim_repository(round).await? {
            match self.collect(&Actor::system(key.company), key, Thoroughness::Routine).await {
                Ok(collected) if collected.has_expiring => {}
                Ok(_) => self.store.rest_repository(key, claim).await?,
                Err(error) => tracing::warn!(%error, workspace = %key.workspace, "cannot collect a workspace"),
            }
        }
        Ok(())
    }

    /// Returns how many there are. What is absent means any.
    pub async fn expire_sandboxes(
        &self,
        company: Option<CompanyId>,
        workspace: Option<WorkspaceId>,
        dry_run: bool,
    ) -> Result<u64> {
        let mut count = 0;
        for key in self.store.expired_sandboxes(company, workspace, self.settings.keep_sandboxes).await? {
            if self.store.hold(key).await?.sandbox.is_some_and(|it| !self.is_elsewhere(&it.incarnation)) {
                count += 1;
                if !dry_run {
                    self.remove_if_spent(&self.store.update(&Actor::system(key.company), key, Hold::expire).await?);
                }
            }
        }
        Ok(count)
    }

    pub(super) async fn in_repository<T: Send + 'static>(
        &self,
        key: RepositoryKey,
        work: impl FnOnce(&Repository) -> Result<T, belay_snapshot::Error> + Send + 'static,
    ) -> Result<T> {
        self.check_store().await?;
        self.files.blocking(move |files| work(&files.repository(key.company, key.workspace)).map_err(storage)).await
    }

    pub(super) async fn delete_packs(&self, key: RepositoryKey, condemned: Vec<PackId>) -> Result<()> {
        self.in_repository(key, move |repository| repository.delete(&condemned)).await
    }

    /// Deletes what a collector condemned before it died. Until then, every save that finds such a pack fails.
    pub(super) async fn finish_deleting(&self, key: RepositoryKey) -> Result<()> {
        let listed: Vec<_> = self.in_repository(key, Repository::list).await?.iter().map(|pack| pack.id).collect();
        self.delete_packs(key, self.store.condemned_among(key, &listed).await?).await
    }

    pub async fn collect(&self, actor: &Actor, key: RepositoryKey, thoroughness: Thoroughness) -> Result<Collected> {
        let is_dry = thoroughness == Thoroughness::DryRun;
        if thoroughness == Thoroughness::Full {
            self.files.blocking(move |files| files.discard_warm(key.workspace)).await?;
        }
        if !is_dry {
            self.check_caught_up(key).await?;
        } else if self.store.backup_packs(key).await?.is_some() {
            return Ok(Collected::default());
        }
        // The ledger comes first. Whatever is condemned after it voids this collection, and whatever was before is gone.
        let mut ledger = self.store.ledger(key, &self.settings, is_dry).await?;
        let grace = if thoroughness == Thoroughness::Erase { Duration::ZERO } else { self.settings.pack_grace };
        let horizon = SystemTime::now().checked_sub(grace).unwrap_or(SystemTime::UNIX_EPOCH);
        if !is_dry {
            self.finish_deleting(key).await?;
            self.in_repository(key, move |repository| repository.delete_drafts(horizon)).await?;
        }
        let listed = self.in_repository(key, Repository::list).await?;
        let is_named = |pack: &PackId| ledger.pins.contains_key(pack);
        let (sizes, in_flight): (Vec<_>, Vec<_>) =
            listed.iter().partition(|it| is_named(&it.id) || it.written <= horizon || grace.is_zero());
        let sizes: HashMap<_, _> = sizes.iter().map(|pack: &&belay_snapshot::Listed| (pack.id, pack.size)).collect();
        let has_expiring = ledger.has_expiring || !in_flight.is_empty();
        let mut collected = Collected { snapshots: ledger.expired.len() as u64, has_expiring, ..Collected::default() };
        // What a collection left when it died, or spared for a save, goes with the next expiry or in the last look.
        let can_wait = has_expiring && ledger.expired.is_empty() && sizes.keys().all(is_named);
        if thoroughness == Thoroughness::Routine && can_wait {
            return Ok(collected);
        }

        let retained = ledger.retained.clone();
        let census =
            Arc::new(self.in_repository(key, |repository| repository.census(retained, &Progress::default())).await?);
        let uses = census.packs();
        // A retained snapshot may now be read from a copy in a pack that nothing has named.
        let adopted: Vec<_> = uses.iter().filter(|it| it.live > 0 && !is_named(&it.id)).map(|it| it.id).collect();
        // The census found every blob, so nothing needs a pack whose index it could not read.
        let readable: HashMap<_, _> = uses.into_iter().map(|it| (it.id, it)).collect();
        let uses = sizes.keys().map(|&id| readable.get(&id).copied().unwrap_or(PackUse { id, total: 0, live: 0 }));
        let worth_keeping = |it: &PackUse| {
            let least = if thoroughness == Thoroughness::Erase { it.total } else { it.total.div_ceil(2) };
            it.live >= least.max(1)
        };
        let (dead, sparse): (Vec<_>, Vec<_>) = uses.filter(|it| !worth_keeping(it)).partition(|it| it.live == 0);
        let size_of = |packs: &[PackId]| packs.iter().map(|pack| sizes[pack]).sum::<u64>();
        let ids = |uses: &[PackUse]| uses.iter().map(|it| it.id).collect::<Vec<_>>();
        if is_dry {
            let gain = |it: &PackUse| (sizes[&it.id] as f64 * (1.0 - it.live as f64 / it.total as f64)) as u64;
            let freed_bytes = size_of(&ids(&dead)) + sparse.iter().map(gain).sum::<u64>();
            return Ok(Collected {
                deleted_packs: dead.len() as u64,
                repacked_packs: sparse.len() as u64,
                freed_bytes,
                ..collected
            });
        }
        if ledger.expired.is_empty() && dead.is_empty() && sparse.is_empty() {
            return Ok(collected);
        }

        if !adopted.is_empty() {
            // Repacking nothing makes the listed packs durable, which their own writers may not yet have done.
            let census = census.clone();
            self.in_repository(key, move |_| census.repack(&[], &Progress::default())).await?;
        }
        let condemned = self.store.condemn(actor, &mut ledger, &adopted, &ids(&dead)).await?;
        (collected.deleted_packs, collected.freed_bytes) = (condemned.len() as u64, size_of(&condemned));
        let mut spared = dead.len() - condemned.len();
        self.delete_packs(key, condemned).await?;
        for batch in batches(&sparse) {
            let (old, census) = (ids(batch), census.clone());
            let moving = old.clone();
            let (new, written) = self.in_repository(key, move |_| census.repack(&moving, &Progress::default())).await?;
            let condemned = self.store.condemn(actor, &mut ledger, &new, &old).await?;
            collected.repacked_packs += condemned.len() as u64;
            collected.freed_bytes += size_of(&condemned).saturating_sub(written);
            spared += old.len() - condemned.len();
            self.delete_packs(key, condemned).await?;
        }
        if spared > 0 && thoroughness == Thoroughness::Erase {
            return Err(belay_api::Reason::Unavailable
                .because("a save came to rely on data that was being erased: repeat the call")
                .into());
        }
        Ok(collected)
    }
}

fn batches(packs: &[PackUse]) -> impl Iterator<Item = &[PackUse]> {
    let mut bytes = 0;
    packs.split_inclusive(move |pack| {
        bytes += pack.live;
        bytes >= BATCH_BYTES && std::mem::take(&mut bytes) > 0
    })
}
