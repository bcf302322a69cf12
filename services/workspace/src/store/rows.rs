//! A [`Hold`] as rows of `holds`, `sandboxes` and `stop_proofs`.

use belay_api::Refusal;
use belay_api::workspace::Changes;
use belay_contain::{Cgroup, Incarnation};
use belay_service::{HoldOutcome, Proof, Result, WorkspaceId};
use sqlx::PgConnection;
use uuid::Uuid;

use super::parse;
use super::workspaces::path_from_column;
use crate::files::Identity;
use crate::hold::{Filled, Hold, HoldKey, HoldState, Sandbox, SandboxState};

#[derive(Clone, Copy, PartialEq, sqlx::Type)]
#[sqlx(type_name = "text", rename_all = "snake_case")]
enum Phase {
    Open,
    Closing,
    Settled,
}

#[derive(sqlx::FromRow)]
struct Row {
    workspace_id: WorkspaceId,
    task_id: String,
    epoch: Option<i64>,
    state: Phase,
    outcome: Option<HoldOutcome>,
    exported: Option<String>,
    copier: Option<String>,
    added: i64,
    modified: i64,
    deleted: i64,
    conflicts: i64,
    omitted: i64,
    path: Option<Vec<u8>>,
    keeper: Option<String>,
    cgroup_path: Option<String>,
    cgroup_id: Option<i64>,
    base: Option<String>,
    root: Option<Identity>,
    directory: Option<Identity>,
    sandbox_state: Option<SandboxState>,
    proof: Option<Proof>,
    attachments: Vec<Uuid>,
}

impl Row {
    fn into_hold(self, key: HoldKey) -> Result<Hold> {
        let state = match self.outcome {
            Some(outcome) => HoldState::Settled(outcome),
            None if self.state == Phase::Open => HoldState::Open,
            None => HoldState::Closing { copier: self.copier.as_deref().map(parse).transpose()? },
        };
        let base = self.base.as_deref().map(parse).transpose()?;
        let filled = base.zip(self.root).map(|(base, root)| Filled { base, root, directory: self.directory });
        let cgroup = self.cgroup_path.zip(self.cgroup_id).map(|(path, id)| Cgroup { path, id: id.cast_unsigned() });
        let keeper = self.keeper.as_deref().map(parse).transpose()?;
        let sandbox = keeper.zip(self.sandbox_state);
        Ok(Hold {
            key,
            task: self.task_id,
            workspace: self.workspace_id,
            directory: self.path.map(path_from_column),
            epoch: self.epoch.map(i64::cast_unsigned),
            state,
            sandbox: sandbox.map(|(keeper, state)| Sandbox {
                incarnation: Incarnation { keeper, cgroup },
                filled,
                state,
            }),
            proof: self.proof,
            exported: self.exported.as_deref().map(parse).transpose()?,
            changes: Changes {
                added: self.added.cast_unsigned(),
                modified: self.modified.cast_unsigned(),
                deleted: self.deleted.cast_unsigned(),
                conflicts: self.conflicts.cast_unsigned(),
                omitted: self.omitted.cast_unsigned(),
            },
            attachments: self.attachments,
        })
    }
}

pub async fn read(connection: &mut PgConnection, key: HoldKey) -> Result<Hold> {
    let row: Option<Row> = sqlx::query_as(
        "SELECT h.*, w.directory AS path, p.proof,
                s.keeper, s.cgroup_path, s.cgroup_id, s.base, s.root, s.directory, s.state AS sandbox_state,
                ARRAY(SELECT id FROM attachments WHERE company_id = $1 AND run_id = $2 ORDER BY id) AS attachments
         FROM holds h
         LEFT JOIN sandboxes s USING (company_id, run_id)
         LEFT JOIN stop_proofs p USING (company_id, run_id)
         LEFT JOIN workspaces w ON (w.company_id, w.id) = ($1, h.workspace_id)
         WHERE h.company_id = $1 AND h.run_id = $2",
    )
    .bind(key.company)
    .bind(key.run)
    .fetch_optional(connection)
    .await?;
    row.ok_or_else(|| Refusal::not_found("run", key.run))?.into_hold(key)
}

pub async fn write(transaction: &mut PgConnection, before: &Hold, hold: &Hold) -> Result<()> {
    if (&hold.state, hold.exported, hold.changes) != (&before.state, before.exported, before.changes) {
        write_hold(transaction, hold).await?;
    }
    if let Some(sandbox) = hold.sandbox.as_ref().filter(|_| hold.sandbox != before.sandbox) {
        write_sandbox(transaction, hold.key, sandbox).await?;
    }
    if let Some(proof) = hold.proof.filter(|_| before.proof.is_none()) {
        sqlx::query("INSERT INTO stop_proofs (company_id, run_id, epoch, keeper, proof) VALUES ($1, $2, $3, $4, $5)")
            .bind(hold.key.company)
            .bind(hold.key.run)
            .bind(hold.epoch.map(u64::cast_signed))
            .bind(hold.sandbox.as_ref().map(|sandbox| sandbox.incarnation.keeper.to_string()))
            .bind(proof)
            .execute(transaction)
            .await?;
    }
    Ok(())
}

async fn write_hold(transaction: &mut PgConnection, hold: &Hold) -> Result<()> {
    let phase = match hold.state {
        HoldState::Open => Phase::Open,
        HoldState::Closing { .. } => Phase::Closing,
        HoldState::Settled(_) => Phase::Settled,
    };
    sqlx::query(
        "UPDATE holds SET state = $3, outcome = $4, exported = $5, copier = $6,
           added = $7, modified = $8, deleted = $9, conflicts = $10, omitted = $11
         WHERE company_id = $1 AND run_id = $2",
    )
    .bind(hold.key.company)
    .bind(hold.key.run)
    .bind(phase)
    .bind(hold.outcome())
    .bind(hold.exported.map(|id| id.to_string()))
    .bind(hold.copier().map(ToString::to_string))
    .bind(hold.changes.added.cast_signed())
    .bind(hold.changes.modified.cast_signed())
    .bind(hold.changes.deleted.cast_signed())
    .bind(hold.changes.conflicts.cast_signed())
    .bind(hold.changes.omitted.cast_signed())
    .execute(transaction)
    .await?;
    Ok(())
}

async fn write_sandbox(transaction: &mut PgConnection, key: HoldKey, sandbox: &Sandbox) -> Result<()> {
    let (cgroup, filled) = (sandbox.incarnation.cgroup.as_ref(), sandbox.filled.as_ref());
    sqlx::query(
        "INSERT INTO sandboxes (company_id, run_id, keeper, cgroup_path, cgroup_id, base, root, directory, state)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)
         ON CONFLICT (company_id, run_id) DO UPDATE SET base = $6, root = $7, directory = $8, state = $9",
    )
    .bind(key.company)
    .bind(key.run)
    .bind(sandbox.incarnation.keeper.to_string())
    .bind(cgroup.map(|cgroup| &cgroup.path))
    .bind(cgroup.map(|cgroup| cgroup.id.cast_signed()))
    .bind(filled.map(|filled| filled.base.to_string()))
    .bind(filled.map(|filled| &filled.root))
    .bind(filled.and_then(|filled| filled.directory.as_ref()))
    .bind(sandbox.state)
    .execute(transaction)
    .await?;
    Ok(())
}
