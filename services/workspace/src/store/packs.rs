//! Pinning and condemning packs, both under their repository's row lock.
//!
//! A commit that names a pack counts a pin on it, and fails if it is condemned. A collector condemns a pack only if its
//! pins are what it read together with the retained snapshots, and deletes it only after that has committed. So a save
//! that raced with a collector either keeps its packs or starts again.

use belay_api::{Reason, Refusal};
use belay_fault::Step;
use belay_service::{CompanyId, Error, Result, WorkspaceId};
use belay_snapshot::PackId;
use sqlx::PgConnection;

use super::{Store, parse};
use crate::hold::Hold;

/// What names a repository.
#[derive(Clone, Copy, Debug, PartialEq, Eq, sqlx::FromRow)]
pub struct RepositoryKey {
    #[sqlx(rename = "company_id")]
    pub company: CompanyId,
    #[sqlx(rename = "workspace_id")]
    pub workspace: WorkspaceId,
}

impl RepositoryKey {
    pub fn of(hold: &Hold) -> Self {
        Self { company: hold.key.company, workspace: hold.workspace }
    }
}

pub fn lost_race() -> Refusal {
    Reason::Unavailable.because("a collection removed data that this call relied on: repeat it")
}

pub fn is_lost_race(error: &Error) -> bool {
    matches!(error, Error::Refused(refusal) if *refusal == lost_race())
}

fn names(packs: &[PackId]) -> Vec<String> {
    packs.iter().map(ToString::to_string).collect()
}

/// Locks a repository, and has it collected. Returns how often its packs have been condemned.
pub(super) async fn lock(
    transaction: &mut PgConnection,
    RepositoryKey { company, workspace }: RepositoryKey,
) -> Result<i64> {
    let upsert = sqlx::query_scalar(
        "INSERT INTO repositories AS r (company_id, workspace_id, collect_at) VALUES ($1, $2, clock())
         ON CONFLICT (company_id, workspace_id) DO UPDATE SET collect_at = least(r.collect_at, clock()) RETURNING condemnations",
    );
    Ok(upsert.bind(company).bind(workspace).fetch_one(transaction).await?)
}

pub(super) async fn condemnations(connection: &mut PgConnection, key: RepositoryKey) -> Result<i64> {
    let count =
        sqlx::query_scalar("SELECT condemnations FROM repositories WHERE company_id = $1 AND workspace_id = $2");
    Ok(count.bind(key.company).bind(key.workspace).fetch_optional(connection).await?.unwrap_or_default())
}

pub(super) async fn pin(
    transaction: &mut PgConnection,
    company: CompanyId,
    workspace: WorkspaceId,
    packs: &[PackId],
) -> Result<()> {
    lock(transaction, RepositoryKey { company, workspace }).await?;
    let pin = sqlx::query(
        "INSERT INTO packs AS p (company_id, workspace_id, id, pins, condemned) SELECT $1, $2, unnest($3::text[]), 1, false
         ON CONFLICT (company_id, workspace_id, id) DO UPDATE SET pins = p.pins + 1 WHERE NOT p.condemned",
    );
    let pinned = pin.bind(company).bind(workspace).bind(names(packs)).execute(transaction).await?.rows_affected();
    if pinned == packs.len() as u64 { Ok(()) } else { Err(lost_race().into()) }
}

/// Condemns those packs whose pins are still as given, and returns them. One that no commit has named has none.
pub(super) async fn condemn(
    transaction: &mut PgConnection,
    key: RepositoryKey,
    packs: &[(PackId, i64)],
) -> Result<Vec<PackId>> {
    let (ids, pins): (Vec<_>, Vec<_>) = packs.iter().map(|(id, pins)| (id.to_string(), *pins)).unzip();
    let condemn = sqlx::query_scalar(
        "WITH doomed AS (
           INSERT INTO packs AS p (company_id, workspace_id, id, pins, condemned)
           SELECT $1, $2, *, true FROM unnest($3::text[], $4::bigint[])
           ON CONFLICT (company_id, workspace_id, id) DO UPDATE SET condemned = true WHERE p.pins = excluded.pins RETURNING id
         ), counted AS (
           UPDATE repositories SET condemnations = condemnations + 1
           WHERE company_id = $1 AND workspace_id = $2 AND EXISTS (SELECT FROM doomed)
         )
         SELECT id FROM doomed",
    );
    let condemned: Vec<String> =
        condemn.bind(key.company).bind(key.workspace).bind(ids).bind(pins).fetch_all(transaction).await?;
    condemned.iter().map(|id| parse(id)).collect()
}

impl Store {
    /// Makes a repository known before its first pack is written, so that what a crash leaves is collected.
    pub async fn announce_repository(&self, key: RepositoryKey) -> Result<()> {
        let mut connection = self.0.acquire().await?;
        let announce = lock(&mut connection, key);
        Step::AnnounceRepository.call_or(|cause| sqlx::Error::Io(cause).into(), announce).await.map(drop)
    }

    /// Condemns the packs of a refused upload, but for any that another commit has come to rely on.
    pub async fn condemn_unnamed(&self, key: RepositoryKey, packs: &[PackId]) -> Result<Vec<PackId>> {
        let mut transaction = self.0.begin().await?;
        lock(&mut transaction, key).await?;
        let condemned = condemn(&mut transaction, key, &Vec::from_iter(packs.iter().map(|pack| (*pack, 0)))).await?;
        transaction.commit().await?;
        Ok(condemned)
    }

    /// Forgets the repository of a workspace that was never made, once `erase` has emptied it. The lock waits for a
    /// commit that might yet make it.
    pub async fn forget_unless_made(&self, key: RepositoryKey, erase: impl Future<Output = Result<()>>) -> Result<()> {
        let mut transaction = self.0.begin().await?;
        lock(&mut transaction, key).await?;
        let made = sqlx::query("SELECT FROM workspaces WHERE company_id = $1 AND id = $2");
        if made.bind(key.company).bind(key.workspace).fetch_optional(&mut *transaction).await?.is_none() {
            erase.await?;
            for delete in [
                "DELETE FROM packs WHERE company_id = $1 AND workspace_id = $2",
                "DELETE FROM repositories WHERE company_id = $1 AND workspace_id = $2",
            ] {
                sqlx::query(delete).bind(key.company).bind(key.workspace).execute(&mut *transaction).await?;
            }
        }
        Ok(transaction.commit().await?)
    }

    /// How often its packs have been condemned.
    pub async fn condemnations(&self, key: RepositoryKey) -> Result<i64> {
        condemnations(&mut *self.0.acquire().await?, key).await
    }

    pub async fn condemned_among(&self, key: RepositoryKey, packs: &[PackId]) -> Result<Vec<PackId>> {
        let select = sqlx::query_scalar(
            "SELECT id FROM packs WHERE company_id = $1 AND workspace_id = $2 AND id = ANY($3) AND condemned",
        );
        let found: Vec<String> =
            select.bind(key.company).bind(key.workspace).bind(names(packs)).fetch_all(&self.0).await?;
        found.iter().map(|id| parse(id)).collect()
    }
}
