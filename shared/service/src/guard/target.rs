//! The facts about what an operation touches.

use belay_api::authority::{PrincipalKind, Resource};
use belay_api::{Reason, Refusal};

use crate::{CompanyId, RunId, WorkspaceId};

/// Who may read a task or a workspace.
#[derive(Clone, Debug, Default, PartialEq, sqlx::FromRow)]
pub struct Privacy {
    pub private: bool,
    pub readers: Vec<String>,
}

impl Privacy {
    /// What does not exist is put to authority as private to nobody, so that nothing tells it from what is hidden.
    pub const MISSING: Self = Self { private: true, readers: Vec::new() };
}

#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    company: CompanyId,
    resource: Resource,
}

impl Target {
    /// The whole deployment.
    pub fn instance() -> Self {
        Self::company(CompanyId::INSTANCE)
    }

    pub fn company(company: CompanyId) -> Self {
        Self { company, resource: Resource { company_id: company.to_string(), ..Resource::default() } }
    }

    pub fn task(mut self, task: &str) -> Self {
        self.resource.task_id = task.into();
        self
    }

    pub fn assigned_to(mut self, agent: Option<String>) -> Self {
        self.resource.agent_id = agent.unwrap_or_default();
        self
    }

    pub fn run(mut self, run: RunId) -> Self {
        self.resource.run_id = run.to_string();
        self
    }

    pub fn workspace(mut self, workspace: WorkspaceId) -> Self {
        self.resource.workspace_id = workspace.to_string();
        self
    }

    pub fn privacy(mut self, Privacy { private, readers }: Privacy) -> Self {
        (self.resource.private, self.resource.readers) = (private, if private { readers } else { Vec::new() });
        self
    }

    pub fn principal(mut self, name: &str, kind: PrincipalKind) -> Self {
        (self.resource.principal_name, self.resource.principal_kind) = (name.into(), kind.into());
        self
    }

    pub fn is_private(&self) -> bool {
        self.resource.private
    }

    pub(super) fn company_id(&self) -> CompanyId {
        self.company
    }

    pub(super) fn facts(&self) -> &Resource {
        &self.resource
    }

    pub fn resource(&self) -> Resource {
        self.resource.clone()
    }

    /// The reply for a target that does not exist, or that the caller may not know of.
    pub fn not_found(&self) -> Refusal {
        let Resource { run_id, task_id, workspace_id, .. } = &self.resource;
        match [("run", run_id), ("task", task_id), ("workspace", workspace_id)].iter().find(|(_, id)| !id.is_empty()) {
            Some((what, id)) => Refusal::not_found(what, id),
            None => Reason::NotFound.because("there is no such company"),
        }
    }
}
