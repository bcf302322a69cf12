//! Changing a git worktree workspace's base ref or branch.

use std::pin::pin;
use std::time::Duration;

use belay_api::Reason;
use belay_git::Worktree;
use belay_service::guard::Actor;
use belay_service::{Result, WorkspaceId};
use sqlx::PgTransaction;
use tokio::time::timeout;

use super::holds::{held_in_the_way, lock_directories};
use super::{Store, audit, workspaces};

const BETWEEN_CHECKS: Duration = Duration::from_secs(1);

/// A git worktree workspace that no run holds, and that none can take while this lasts.
pub struct Unheld {
    transaction: PgTransaction<'static>,
    id: WorkspaceId,
    pub worktree: Worktree,
    pub has_head: bool,
}

impl Store {
    pub async fn lock_worktree(&self, actor: &Actor, id: WorkspaceId) -> Result<Unheld> {
        let mut transaction = self.0.begin().await?;
        let lock = sqlx::query("SELECT FROM workspaces WHERE company_id = $1 AND id = $2 FOR NO KEY UPDATE");
        lock.bind(actor.company).bind(id).execute(&mut *transaction).await?;
        let workspace = workspaces::read(&mut transaction, actor.company, id).await?;
        let worktree = workspace.git_worktree()?.clone();
        lock_directories(&mut transaction, actor.company).await?;
        if held_in_the_way(&mut transaction, actor.company, id, true).await?.is_some() {
            return Err(Reason::NewerWriter
                .because("a run holds the worktree, or a directory around it: wait for its save")
                .into());
        }
        Ok(Unheld { transaction, id, worktree, has_head: workspace.head.is_some() })
    }
}

impl Unheld {
    /// Fails if the database has ended the transaction, and with it the lock.
    pub async fn check(&mut self) -> Result<()> {
        Ok(sqlx::query("SELECT").execute(&mut *self.transaction).await.map(drop)?)
    }

    /// Awaits work that may take longer than the database lets a transaction idle.
    pub async fn during<T>(&mut self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        loop {
            match timeout(BETWEEN_CHECKS, &mut work).await {
                Ok(done) => return done,
                // Work on a disk cannot be called back, and the commit fails in its turn.
                Err(_) => drop(self.check().await),
            }
        }
    }

    pub async fn commit(mut self, actor: &Actor, change: &str) -> Result<()> {
        let update = sqlx::query("UPDATE workspaces SET base_ref = $3, branch = $4 WHERE company_id = $1 AND id = $2");
        let update = update.bind(actor.company).bind(self.id).bind(&self.worktree.base_ref).bind(&self.worktree.branch);
        update.execute(&mut *self.transaction).await?;
        audit(&mut self.transaction, actor, self.id, None, change).await?;
        Ok(self.transaction.commit().await?)
    }
}
