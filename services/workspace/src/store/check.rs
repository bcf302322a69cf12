//! Reading a company's holds and snapshots in order to check them. It trusts none of the tables' constraints.

use std::collections::HashSet;

use belay_api::Promise;
use belay_service::input::Page;
use belay_service::{CompanyId, HoldOutcome, Result, RunId, WorkspaceId};
use belay_snapshot::SnapshotId;
use uuid::Uuid;

use super::packs::RepositoryKey;
use super::{Store, parse};

#[derive(sqlx::FromRow)]
pub struct CheckedHold {
    pub run_id: RunId,
    pub workspace_id: WorkspaceId,
    pub epoch: Option<i64>,
    pub outcome: Option<HoldOutcome>,
    pub exported: Option<String>,
    is_shared: bool,
    is_stale: bool,
    is_unproven: bool,
    is_thrown_away: bool,
    is_overwritten: bool,
}

impl CheckedHold {
    pub fn breaches(&self) -> impl Iterator<Item = (Promise, &'static str)> {
        let all = [
            (self.is_shared, Promise::OneWriter, "its workspace has two holds"),
            (self.is_stale, Promise::OneWriter, "its hold is not settled, and its workspace has another epoch"),
            (self.is_unproven, Promise::ProofBeforeTrust, "its files were saved with no stop proof"),
            (self.is_thrown_away, Promise::NoSilentLoss, "its sandbox is given up, and its files are still owed"),
            (self.is_overwritten, Promise::NoSilentLoss, "it was the last to save, and its snapshot is not the head"),
        ];
        all.into_iter().filter_map(|(is_so, promise, sentence)| is_so.then_some((promise, sentence)))
    }
}

/// The snapshots of one repository that must be readable.
#[derive(PartialEq)]
pub struct Needed {
    pub head: Option<SnapshotId>,
    pub snapshots: HashSet<SnapshotId>,
    /// Whether the head or an attachment has no row, so that a collection would take its data.
    pub has_unrecorded: bool,
}

// A directory's head also moves when the directory is read, so only a stored workspace's is compared.
const HOLDS: &str = "
    SELECT h.run_id, h.workspace_id, h.epoch, h.outcome, h.exported,
      h.state <> 'settled' AND EXISTS (
        SELECT FROM holds o
        WHERE (o.company_id, o.workspace_id) = ($1, h.workspace_id) AND o.state <> 'settled' AND o.run_id <> h.run_id
      ) AS is_shared,
      h.state <> 'settled' AND h.epoch IS DISTINCT FROM w.epoch AS is_stale,
      (h.outcome = 'saved' AND p.proof IS NULL) IS TRUE AS is_unproven,
      ((h.state <> 'settled' OR h.owed IS NOT NULL) AND x.state IN ('spent', 'removed')) IS TRUE AS is_thrown_away,
      (h.outcome = 'saved' AND w.name IS NOT NULL AND h.exported IS DISTINCT FROM w.head AND NOT EXISTS (
        SELECT FROM holds o
        WHERE (o.company_id, o.workspace_id) = ($1, h.workspace_id) AND o.epoch > h.epoch AND o.outcome = 'saved'
      )) IS TRUE AS is_overwritten
    FROM holds h
    LEFT JOIN workspaces w ON (w.company_id, w.id) = ($1, h.workspace_id)
    LEFT JOIN sandboxes x ON (x.company_id, x.run_id) = ($1, h.run_id)
    LEFT JOIN stop_proofs p ON (p.company_id, p.run_id) = ($1, h.run_id)
    WHERE h.company_id = $1 AND h.run_id > $2 AND h.run_id BETWEEN $3 AND $4 ORDER BY h.run_id LIMIT $5";

// Until a restored ledger has caught up with the store, it may list what retention took after the backup.
const NEEDED: &str = "
    WITH named AS (
      SELECT head AS id, true AS is_head FROM workspaces WHERE company_id = $1 AND id = $2
      UNION ALL
      SELECT unnest(ARRAY[snapshot_id, private_snapshot_id]), false FROM attachments WHERE company_id = $1 AND workspace_id = $2
    ), recorded AS (SELECT DISTINCT id FROM snapshots WHERE company_id = $1 AND workspace_id = $2)
    SELECT id, is_head, id NOT IN (SELECT id FROM recorded) FROM named WHERE id IS NOT NULL
    UNION ALL
    SELECT id, false, false FROM recorded WHERE NOT EXISTS (
      SELECT FROM repositories WHERE company_id = $1 AND workspace_id = $2 AND backup_packs IS NOT NULL)";

impl Store {
    pub async fn check_holds(
        &self,
        company: CompanyId,
        only: Option<RunId>,
        page: &Page<Uuid>,
    ) -> Result<(Vec<CheckedHold>, String)> {
        let (first, last) = only.map_or((Uuid::nil(), Uuid::max()), |run| (run.0, run.0));
        let select = sqlx::query_as(HOLDS).bind(company).bind(page.after.unwrap_or_default()).bind(first).bind(last);
        let mut holds: Vec<CheckedHold> = select.bind(page.limit()).fetch_all(&self.0).await?;
        let next = page.finish(&mut holds, |hold| hold.run_id.0);
        Ok((holds, next))
    }

    /// A page of the repositories that have a row, or should have.
    pub async fn repositories_to_check(
        &self,
        company: CompanyId,
        page: &Page<Uuid>,
    ) -> Result<(Vec<RepositoryKey>, String)> {
        let select = sqlx::query_as(
            "SELECT company_id, workspace_id FROM repositories WHERE company_id = $1 AND workspace_id >= $2
             UNION SELECT company_id, id FROM workspaces WHERE company_id = $1 AND id >= $2 AND head IS NOT NULL
             ORDER BY 2 LIMIT $3 + 1",
        );
        // The nil UUID names a repository too, so it cannot stand for "before the first".
        let select = select.bind(company).bind(page.after.unwrap_or_default()).bind(page.limit());
        let mut keys: Vec<RepositoryKey> = select.fetch_all(&self.0).await?;
        keys.retain(|key| Some(key.workspace.0) != page.after);
        let next = page.finish(&mut keys, |key| key.workspace.0);
        Ok((keys, next))
    }

    pub async fn needed(&self, key: RepositoryKey) -> Result<Needed> {
        let select = sqlx::query_as::<_, (String, bool, bool)>(NEEDED).bind(key.company).bind(key.workspace);
        let mut needed = Needed { head: None, snapshots: HashSet::new(), has_unrecorded: false };
        for (id, is_head, is_unrecorded) in select.fetch_all(&self.0).await? {
            let id = parse(&id)?;
            needed.head = needed.head.or(is_head.then_some(id));
            needed.snapshots.insert(id);
            needed.has_unrecorded |= is_unrecorded;
        }
        Ok(needed)
    }
}
