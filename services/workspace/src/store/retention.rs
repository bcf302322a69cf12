//! What stays and for how long, and the commits of a collector.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use belay_api::Reason;
use belay_fault::Step;
use belay_service::guard::Actor;
use belay_service::{CompanyId, Result, Time, WorkspaceId};
use belay_snapshot::{PackId, SnapshotId};

use super::packs::{self, RepositoryKey};
use super::{Store, audit, parse};
use crate::Settings;
use crate::hold::HoldKey;

/// How soon a repository is looked at again if something in it has yet to expire, or its collector died.
const LOOK_AGAIN: Duration = Duration::from_hours(24);

/// A repository's rows at one moment.
pub struct Ledger {
    pub key: RepositoryKey,
    condemnations: i64,
    pub retained: HashSet<SnapshotId>,
    /// By position.
    pub expired: Vec<i64>,
    /// Whether something is retained only for a time, or for a hold. Neither ends with a pin.
    pub has_expiring: bool,
    /// Of each pack that has been named and is not condemned.
    pub pins: HashMap<PackId, i64>,
}

#[derive(sqlx::FromRow)]
struct Row {
    position: i64,
    id: String,
    stays: bool,
    is_recent: bool,
    is_for_good: bool,
}

impl Store {
    /// A dry run has expired no sandbox, so its ledger leaves out what only an expired one is owed.
    pub async fn ledger(&self, key: RepositoryKey, settings: &Settings, is_dry: bool) -> Result<Ledger> {
        let mut snapshot = self.0.begin_with("BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY").await?;
        let rows = sqlx::query_as(
            "WITH needed AS (
               SELECT id, bool_or(is_held) AS is_held FROM (
                 SELECT head AS id, false AS is_held FROM workspaces WHERE company_id = $1 AND id = $2
                 UNION ALL
                 SELECT unnest(ARRAY[base, exported, checkpoint, resumed_checkpoint, restores]), true
                 FROM holds JOIN sandboxes USING (company_id, run_id)
                 WHERE company_id = $1 AND workspace_id = $2 AND (settled_at IS NULL OR untidy OR (owed IS NOT NULL
                   AND (sandboxes.state IN ('in_use', 'kept') AND settled_at <= clock() - make_interval(secs => $5)) IS NOT TRUE))
               ) AS each_need GROUP BY id
             )
             SELECT s.position, s.id,
               origin = 'attachment' OR (origin = 'merge' AND (settled_at IS NULL OR untidy) IS TRUE)
                 OR (needed.id IS NOT NULL AND origin <> 'merge'
                   AND s.position = max(s.position) OVER (PARTITION BY s.id, origin IN ('attachment', 'merge'))) AS stays,
               origin = 'attachment' OR (origin <> 'merge' AND is_held IS FALSE) AS is_for_good,
               origin <> 'merge'
                 AND (origin <> 'checkpoint' OR rank() OVER (PARTITION BY s.run_id, origin ORDER BY s.position DESC) <= $4)
                 AND (greatest(created_at, settled_at) > clock() - make_interval(secs => $3) OR (state <> 'settled') IS TRUE) AS is_recent
             FROM snapshots s LEFT JOIN needed USING (id) LEFT JOIN holds h USING (company_id, run_id)
             WHERE s.company_id = $1 AND s.workspace_id = $2",
        );
        let rows = rows.bind(key.company).bind(key.workspace).bind(settings.keep_snapshots.as_secs_f64());
        let rows = rows.bind(i64::from(settings.keep_checkpoints));
        let rows: Vec<Row> =
            rows.bind(is_dry.then_some(settings.keep_sandboxes.as_secs_f64())).fetch_all(&mut *snapshot).await?;
        let pins =
            sqlx::query_as("SELECT id, pins FROM packs WHERE company_id = $1 AND workspace_id = $2 AND NOT condemned");
        let pins: Vec<(String, i64)> = pins.bind(key.company).bind(key.workspace).fetch_all(&mut *snapshot).await?;
        let condemnations = packs::condemnations(&mut snapshot, key).await?;
        snapshot.commit().await?;

        let (kept, expired): (Vec<_>, Vec<_>) = rows.into_iter().partition(|row| row.stays || row.is_recent);
        Ok(Ledger {
            key,
            condemnations,
            retained: kept.iter().map(|row| parse(&row.id)).collect::<Result<_>>()?,
            expired: expired.iter().map(|row| row.position).collect(),
            has_expiring: kept.iter().any(|row| !(row.stays && row.is_for_good)),
            pins: pins.iter().map(|(id, pins)| Ok((parse(id)?, *pins))).collect::<Result<_>>()?,
        })
    }

    /// Drops the expired snapshots, pins the packs in `keep`, and condemns those of `doomed` that no commit has named
    /// since the ledger was read. It fails if another has condemned any pack since then, for that may have held the copy
    /// of a blob that this collector means to keep.
    pub async fn condemn(
        &self,
        actor: &Actor,
        ledger: &mut Ledger,
        keep: &[PackId],
        doomed: &[PackId],
    ) -> Result<Vec<PackId>> {
        let (mut transaction, key) = (self.0.begin().await?, ledger.key);
        if packs::lock(&mut transaction, key).await? != ledger.condemnations {
            return Err(Reason::Unavailable.because("another collection of the workspace is under way").into());
        }
        let expire =
            sqlx::query("DELETE FROM snapshots WHERE company_id = $1 AND workspace_id = $2 AND position = ANY($3)");
        expire.bind(key.company).bind(key.workspace).bind(&ledger.expired).execute(&mut *transaction).await?;
        packs::pin(&mut transaction, key.company, key.workspace, keep).await?;
        // The ledger counts its own pins, so that only another's spare a pack.
        keep.iter().for_each(|pack| *ledger.pins.entry(*pack).or_default() += 1);
        let doomed: Vec<_> =
            doomed.iter().map(|pack| (*pack, ledger.pins.get(pack).copied().unwrap_or_default())).collect();
        let condemned = packs::condemn(&mut transaction, key, &doomed).await?;
        audit(&mut transaction, actor, key.workspace, None, "collected").await?;
        Step::CondemnPacks.call(transaction.commit()).await?;
        ledger.condemnations += i64::from(!condemned.is_empty());
        ledger.expired.clear();
        Ok(condemned)
    }

    /// Takes a repository that was due by `round`, and returns the time that now stands as its next.
    pub async fn claim_repository(&self, round: Time) -> Result<Option<(RepositoryKey, Time)>> {
        let claim = sqlx::query_as(
            "UPDATE repositories SET collect_at = clock() + make_interval(secs => $2) WHERE (company_id, workspace_id) = (
               SELECT company_id, workspace_id FROM repositories WHERE collect_at <= $1 ORDER BY collect_at
               LIMIT 1 FOR NO KEY UPDATE SKIP LOCKED)
             RETURNING company_id, workspace_id, collect_at",
        );
        let claim = claim.bind(round).bind(LOOK_AGAIN.as_secs_f64());
        let claimed: Option<(_, _, _)> = Step::ClaimRepository.call(claim.fetch_optional(&self.0)).await?;
        Ok(claimed.map(|(company, workspace, next)| (RepositoryKey { company, workspace }, next)))
    }

    /// Leaves a repository alone until its next snapshot, unless that has come since the claim.
    pub async fn rest_repository(&self, key: RepositoryKey, claim: Time) -> Result<()> {
        let rest = sqlx::query(
            "UPDATE repositories SET collect_at = NULL WHERE company_id = $1 AND workspace_id = $2 AND collect_at = $3",
        );
        Step::RestRepository.call(rest.bind(key.company).bind(key.workspace).bind(claim).execute(&self.0)).await?;
        Ok(())
    }

    pub async fn repositories(&self, company: CompanyId) -> Result<Vec<RepositoryKey>> {
        let select = sqlx::query_as(
            "SELECT company_id, workspace_id FROM repositories WHERE company_id = $1 ORDER BY workspace_id",
        );
        Ok(select.bind(company).fetch_all(&self.0).await?)
    }

    /// The settled holds whose sandboxes have been kept for `limit`. What is absent means any.
    pub async fn expired_sandboxes(
        &self,
        company: Option<CompanyId>,
        workspace: Option<WorkspaceId>,
        limit: Duration,
    ) -> Result<Vec<HoldKey>> {
        let select = sqlx::query_as(
            "SELECT company_id, run_id FROM sandboxes s JOIN holds USING (company_id, run_id)
             WHERE s.state IN ('in_use', 'kept') AND settled_at <= clock() - make_interval(secs => $3)
               AND (company_id = $1) IS NOT FALSE AND (workspace_id = $2) IS NOT FALSE",
        );
        Ok(select.bind(company).bind(workspace).bind(limit.as_secs_f64()).fetch_all(&self.0).await?)
    }
}
