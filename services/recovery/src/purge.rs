//! The steps of a purge, which recovery leads through the three services.
//!
//! The first commit stores the purge, and from then on it cannot be undone. Each later step is safe to repeat, so a
//! repeat of the call finishes it, and so does this replica or the next to start.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use belay_api::authority::{ForgetCompanyRequest, ForgetTaskRequest};
use belay_client::{AuthorityClient, Backoff};
use belay_service::database::until_no_race;
use belay_service::{CompanyId, Error, Result};
use tokio::sync::Notify;
use tracing::Instrument;

use crate::store::Store;
use crate::store::purge::{Purge, TaskPurge};
use crate::workspace::Workspace;

#[derive(Clone)]
pub struct Purger {
    store: Store,
    workspace: Workspace,
    authority: AuthorityClient,
    cut_short: Arc<Notify>,
}

impl Purger {
    pub fn new(store: Store, workspace: Workspace, authority: AuthorityClient) -> Self {
        Self { store, workspace, authority, cut_short: Arc::default() }
    }

    /// Refuses a company that does not exist, unless that is because it was purged.
    pub async fn check_company(&self, company: CompanyId) -> Result<()> {
        if self.store.is_purged(company).await? { Ok(()) } else { self.forget_company(company, true).await }
    }

    async fn forget_company(&self, company: CompanyId, validate_only: bool) -> Result<()> {
        let request = ForgetCompanyRequest { company_id: company.to_string(), validate_only };
        self.authority.clone().forget_company(request).await.map(drop).map_err(failed)
    }

    /// Begins a purge and finishes it, on a task of its own: a caller who goes away leaves nothing half done.
    pub async fn run(&self, begin: impl Future<Output = Result<Option<Purge>>> + Send + 'static) -> Result<()> {
        let purger = self.clone();
        let run = async move {
            let Some(purge) = begin.await? else { return Ok(()) };
            purger.finish(&purge).await.inspect_err(|_| purger.cut_short.notify_one())
        };
        tokio::spawn(run.in_current_span()).await.context("a purge panicked")?
    }

    async fn finish(&self, purge: &Purge) -> Result<()> {
        match purge {
            // Another has finished it since it was read, so the id may be a new task's.
            Purge::Task(purge) if !self.store.is_unfinished(purge).await? => return Ok(()),
            Purge::Task(purge) => {
                let TaskPurge { company_id, task_id, id } = purge;
                self.store.strike_task(purge).await?;
                let (request_id, company) = (id.to_string(), company_id.to_string());
                let request = ForgetTaskRequest { request_id, company_id: company, task_id: task_id.clone() };
                self.authority.clone().forget_task(request).await.map_err(failed)?;
                self.workspace.erase_task(*company_id, task_id, *id).await?;
            }
            Purge::Company(company) => {
                self.forget_company(*company, false).await?;
                until_no_race(|| self.store.erase_company(*company)).await?;
                self.workspace.erase_company(*company).await?;
            }
        }
        self.store.end_purge(purge).await
    }

    /// Finishes the purges that were cut short. While there are none it runs no SQL.
    pub async fn keep_finishing(self) {
        loop {
            let mut backoff = Backoff::new(Duration::from_secs(1), Duration::from_mins(5));
            while let Err(error) = self.finish_all().await {
                tracing::warn!(%error, "cannot finish a purge yet");
                backoff.wait().await;
            }
            self.cut_short.notified().await;
        }
    }

    /// One that fails holds up no other.
    async fn finish_all(&self) -> Result<()> {
        let mut outcome = Ok(());
        for purge in self.store.unfinished_purges().await? {
            outcome = outcome.and(self.finish(&purge).await);
        }
        outcome
    }
}

fn failed(status: tonic::Status) -> Error {
    Error::calling("authority", status)
}
