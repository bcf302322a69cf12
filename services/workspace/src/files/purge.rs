//! Erasing what Belay keeps under `data_dir`. Nothing here touches a workspace's directory or its repository.

use belay_api::Refusal;
use belay_service::{CompanyId, RunId, WorkspaceId};

use super::{Files, erase, storage};

impl Files {
    pub fn erase_run(&self, run: RunId) -> Result<(), Refusal> {
        self.remove_sandbox(run)?;
        erase(&self.journal(run))
    }

    pub fn erase_workspace(&self, company: CompanyId, workspace: WorkspaceId) -> Result<(), Refusal> {
        self.repository(company, workspace).erase().map_err(storage)?;
        self.discard_warm(workspace)?;
        erase(&self.git_caches(workspace))?;
        erase(&self.directory_lock_path(workspace))?;
        erase(&self.directory_cache(workspace))
    }

    /// The company's whole prefix, with any repository that the database does not know.
    pub fn erase_company(&self, company: CompanyId) -> Result<(), Refusal> {
        self.objects.erase(&company.to_string(), &self.runtime).map_err(storage)
    }
}
