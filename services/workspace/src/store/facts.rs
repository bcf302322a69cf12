//! The only reads that need no permit: the facts that authority needs in order to give one.

use belay_service::guard::{Privacy, Target};
use belay_service::{CompanyId, Result, RunId, WorkspaceId};
use sqlx::PgPool;

use super::workspaces::{self, Kind};

#[derive(Clone)]
pub struct Facts(pub PgPool);

impl Facts {
    pub async fn workspace(&self, company: CompanyId, id: WorkspaceId) -> Result<Target> {
        let select = sqlx::query_as("SELECT private, readers FROM workspaces WHERE company_id = $1 AND id = $2");
        let privacy = select.bind(company).bind(id).fetch_optional(&self.0).await?;
        Ok(Target::company(company).workspace(id).privacy(privacy.unwrap_or(Privacy::MISSING)))
    }

    /// The id of the workspace that has a name or a directory, or else one that no workspace has.
    pub async fn id_of(&self, company: CompanyId, kind: &Kind) -> Result<WorkspaceId> {
        Ok(workspaces::find(&mut *self.0.acquire().await?, company, kind)
            .await?
            .unwrap_or(WorkspaceId(uuid::Uuid::nil())))
    }

    /// A hold's facts, and whether it exists.
    pub async fn hold(&self, company: CompanyId, run: RunId) -> Result<(Target, bool)> {
        let select = sqlx::query_as(
            "SELECT w.id, w.private, w.readers FROM holds h JOIN workspaces w ON (w.company_id, w.id) = (h.company_id, h.workspace_id)
             WHERE h.company_id = $1 AND h.run_id = $2",
        );
        let found = select.bind(company).bind(run).fetch_optional(&self.0).await?;
        let exists = found.is_some();
        let (workspace, private, readers) = found.unwrap_or((WorkspaceId(uuid::Uuid::nil()), true, Vec::new()));
        Ok((Target::company(company).workspace(workspace).run(run).privacy(Privacy { private, readers }), exists))
    }
}
