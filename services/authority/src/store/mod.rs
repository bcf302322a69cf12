//! Authority's tables. A company's changes take turns under one lock, and each commits with its receipt, its audit
//! entry and, if somebody may have lost a right, the notice of that.

mod companies;
mod credentials;
mod decisions;
mod keys;
mod principals;

use std::sync::Arc;

use belay_service::guard::{self, Actor};
use belay_service::receipt::Receipt;
use belay_service::{CompanyId, Result, database, wake};
use prost::Message;
use sqlx::{PgPool, PgTransaction};

pub use self::credentials::{Credential, NewCredential};
pub use self::keys::Key;
use crate::secret::Secret;

#[derive(Clone)]
pub struct Store {
    pool: PgPool,
    secret: Arc<Secret>,
}

/// One company under its lock.
pub struct Change {
    transaction: PgTransaction<'static>,
    actor: Actor,
    secret: Arc<Secret>,
    narrows: bool,
}

impl Store {
    pub fn new(pool: PgPool, secret: Secret) -> Self {
        Self { pool, secret: Arc::new(secret) }
    }

    pub async fn change(&self, actor: Actor) -> Result<Change> {
        let mut change =
            Change { transaction: self.pool.begin().await?, actor, secret: self.secret.clone(), narrows: false };
        change.enter(change.actor.company).await?;
        Ok(change)
    }
}

impl Change {
    /// Goes on in another company. The instance's lock is always taken first.
    pub async fn enter(&mut self, company: CompanyId) -> Result<()> {
        self.actor.company = company;
        database::lock(&mut self.transaction, &format!("company {company}")).await
    }

    pub async fn replay<R: Message + Default>(&mut self, receipt: &Receipt) -> Result<Option<R>> {
        receipt.replay(&mut self.transaction).await
    }

    pub async fn record(&mut self, receipt: &Receipt, reply: &impl Message) -> Result<()> {
        receipt.record(&mut self.transaction, reply).await
    }

    pub async fn commit(mut self) -> Result<()> {
        if self.narrows {
            wake::send(&mut self.transaction, &[guard::topic(self.actor.company)]).await?;
        }
        Ok(self.transaction.commit().await?)
    }

    async fn audit(&mut self, change: &str, subject: &str, detail: &str) -> Result<()> {
        sqlx::query("INSERT INTO audit (company_id, actor, change, subject, detail) VALUES ($1, $2, $3, $4, $5)")
            .bind(self.actor.company)
            .bind(&self.actor.id)
            .bind(change)
            .bind(subject)
            .bind(detail)
            .execute(&mut *self.transaction)
            .await?;
        Ok(())
    }
}
