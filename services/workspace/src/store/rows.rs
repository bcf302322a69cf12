//! A [`Hold`] as rows of `holds`, `sandboxes` and `stop_proofs`.

use belay_api::Refusal;
use belay_api::provider::SandboxRef;
use belay_api::workspace::Changes;
use belay_contain::Cgroup;
use belay_kubernetes::PodRef;
use belay_service::{HoldOutcome, Proof, Result, RunId, WorkspaceId, WorktreeFault};
use sqlx::PgConnection;
use uuid::Uuid;

use super::parse;
use super::workspaces::path_from_column;
use crate::files::Identity;
use crate::hold::{Hold, HoldKey, HoldState, Owed};
use crate::sandbox::{External, Filled, Incarnation, Sandbox, SandboxState};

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
    evidence: i32,
    save: i32,
    owed: Option<String>,
    owed_evidence: Option<i32>,
    untidy: bool,
    excludes: Vec<String>,
    fault: Option<WorktreeFault>,
    restores: Option<String>,
    pod_name: Option<String>,
    pod_uid: Option<Uuid>,
    keeper: Option<String>,
    provider: Option<String>,
    sandbox_id: Option<String>,
    incarnation_id: Option<String>,
    checkpoint: Option<String>,
    resumed_checkpoint: Option<String>,
    resumed_run_id: Option<RunId>,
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
        let snapshot = |id: &Option<String>| id.as_deref().map(parse).transpose();
        let (checkpoint, resumed) =
            (snapshot(&self.checkpoint)?, self.resumed_run_id.zip(snapshot(&self.resumed_checkpoint)?));
        let filled =
            snapshot(&self.base)?.map(|base| Filled { base, root: self.root, directory: self.directory, resumed });
        let cgroup = self.cgroup_path.zip(self.cgroup_id).map(|(path, id)| Cgroup { path, id: id.cast_unsigned() });
        let keeper = self.keeper.as_deref().map(parse).transpose()?;
        let local = keeper.map(|keeper| Incarnation::Local(belay_contain::Incarnation { keeper, cgroup }));
        let ids = self
            .sandbox_id
            .zip(self.incarnation_id)
            .map(|(sandbox_id, incarnation_id)| SandboxRef { sandbox_id, incarnation_id });
        let external =
            self.provider.zip(ids).map(|(provider, sandbox)| Incarnation::External(External { provider, sandbox }));
        let pod =
            self.pod_name.zip(self.pod_uid).map(|(name, uid)| Incarnation::Pod(PodRef { run: key.run.0, name, uid }));
        let sandbox =
            local.or(external).or(pod).or(snapshot(&self.restores)?.map(Incarnation::Snapshot)).zip(self.sandbox_state);
        Ok(Hold {
            key,
            task: self.task_id,
            workspace: self.workspace_id,
            directory: self.path.map(path_from_column),
            epoch: self.epoch.map(i64::cast_unsigned),
            state,
            sandbox: sandbox.map(|(incarnation, state)| Sandbox { incarnation, filled, state, checkpoint }),
            evidence: self.evidence.cast_unsigned(),
            save: self.save.cast_unsigned(),
            owed: self.owed.map(|why| Owed { why, evidence: self.owed_evidence.map(i32::cast_unsigned) }),
            untidy: self.untidy,
            excludes: self.excludes,
            fault: self.fault,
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
                s.pod_name, s.pod_uid,
                s.restores, s.provider, s.sandbox_id, s.incarnation_id, s.checkpoint, s.resumed_run_id, s.resumed_checkpoint,
                ARRAY(SELECT id FROM attachments WHERE company_id = $1 AND run_id = $2 ORDER BY position) AS attachments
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
    fn row(hold: &Hold) -> impl PartialEq {
        (&hold.state, hold.exported, hold.changes, hold.evidence, &hold.owed, hold.untidy, hold.fault, hold.save)
    }
    if row(hold) != row(before) {
        write_hold(transaction, hold).await?;
    }
    if let Some(sandbox) = hold.sandbox.as_ref().filter(|_| hold.sandbox != before.sandbox) {
        write_sandbox(transaction, hold.key, sandbox).await?;
    }
    if let Some(proof) = hold.proof.filter(|_| before.proof.is_none()) {
        sqlx::query(
            "INSERT INTO stop_proofs (company_id, run_id, epoch, incarnation, proof) VALUES ($1, $2, $3, $4, $5)",
        )
        .bind(hold.key.company)
        .bind(hold.key.run)
        .bind(hold.epoch.map(u64::cast_signed))
        .bind(hold.sandbox.as_ref().map(|sandbox| sandbox.incarnation.to_string()))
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
           added = $7, modified = $8, deleted = $9, conflicts = $10, omitted = $11,
           evidence = $12, owed = $13, owed_evidence = $14, untidy = $15, fault = $16, save = $17,
           settled_at = coalesce(settled_at, CASE WHEN $4 IS NOT NULL THEN clock() END)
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
    .bind(hold.evidence.cast_signed())
    .bind(hold.owed.as_ref().map(|owed| belay_service::input::cut_to_fit(&owed.why)))
    .bind(hold.owed.as_ref().and_then(|owed| owed.evidence).map(u32::cast_signed))
    .bind(hold.untidy)
    .bind(hold.fault)
    .bind(hold.save.cast_signed())
    .execute(transaction)
    .await?;
    Ok(())
}

async fn write_sandbox(transaction: &mut PgConnection, key: HoldKey, sandbox: &Sandbox) -> Result<()> {
    let (local, external, pod, restores) = match &sandbox.incarnation {
        Incarnation::Local(local) => (Some(local), None, None, None),
        Incarnation::External(external) => (None, Some(external), None, None),
        Incarnation::Pod(pod) => (None, None, Some(pod), None),
        Incarnation::Snapshot(snapshot) => (None, None, None, Some(snapshot.to_string())),
    };
    let (cgroup, filled) = (local.and_then(|local| local.cgroup.as_ref()), sandbox.filled.as_ref());
    let resumed = filled.and_then(|filled| filled.resumed);
    let written = sqlx::query(
        "INSERT INTO sandboxes (company_id, run_id, keeper, cgroup_path, cgroup_id, base, root, directory, state,
           provider, sandbox_id, incarnation_id, checkpoint, resumed_run_id, resumed_checkpoint, restores, pod_name, pod_uid)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18)
         ON CONFLICT (company_id, run_id) DO UPDATE SET
           base = $6, root = $7, directory = $8, state = $9, checkpoint = $13, resumed_run_id = $14, resumed_checkpoint = $15",
    )
    .bind(key.company)
    .bind(key.run)
    .bind(local.map(|local| local.keeper.to_string()))
    .bind(cgroup.map(|cgroup| &cgroup.path))
    .bind(cgroup.map(|cgroup| cgroup.id.cast_signed()))
    .bind(filled.map(|filled| filled.base.to_string()))
    .bind(filled.and_then(|filled| filled.root.as_ref()))
    .bind(filled.and_then(|filled| filled.directory.as_ref()))
    .bind(sandbox.state)
    .bind(external.map(|external| &external.provider))
    .bind(external.map(|external| &external.sandbox.sandbox_id))
    .bind(external.map(|external| &external.sandbox.incarnation_id))
    .bind(sandbox.checkpoint.map(|id| id.to_string()))
    .bind(resumed.map(|(run, _)| run))
    .bind(resumed.map(|(_, checkpoint)| checkpoint.to_string()))
    .bind(restores)
    .bind(pod.map(|pod| &pod.name))
    .bind(pod.map(|pod| pod.uid))
    .execute(transaction)
    .await;
    match written {
        Err(sqlx::Error::Database(error)) if error.constraint() == Some("one_hold_per_sandbox") => {
            Err(belay_api::Reason::SandboxMismatch.because("another run has that sandbox: register a new one").into())
        }
        written => Ok(written.map(drop)?),
    }
}
