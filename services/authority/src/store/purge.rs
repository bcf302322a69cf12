//! Erasing a task's id, and a company.

use belay_api::authority::Resource;
use belay_service::guard::Actor;
use belay_service::receipt::Receipt;
use belay_service::{CompanyId, Result, database, purge};

use super::{Store, decisions};
use crate::log;

/// Each comes before those that it refers to.
const TABLES: [&str; 6] = ["credentials", "principals", "audit", "receipts", "decisions", "forgotten"];

impl Store {
    /// Takes a task out of scoped keys, once for each purge. Says whether any key had it.
    pub async fn unscope_keys(&self, actor: Actor, receipt: &Receipt, task: &str) -> Result<bool> {
        let company = actor.company;
        let mut change = self.change(actor).await?;
        let exists = sqlx::query("SELECT FROM companies WHERE id = $1").bind(company);
        if exists.fetch_optional(&mut *change.transaction).await?.is_none()
            || change.replay::<()>(receipt).await?.is_some()
        {
            return Ok(false);
        }
        // A key with no tasks would be a standing one.
        let unscope = sqlx::query(
            "UPDATE credentials SET task_ids = array_remove(task_ids, $2), revoked = revoked OR task_ids <@ ARRAY[$2]
             WHERE company_id = $1 AND $2 = ANY(task_ids)",
        );
        let keys = unscope.bind(company).bind(task).execute(&mut *change.transaction).await?.rows_affected();
        change.narrows = keys > 0;
        change.audit("task_purged", "", &format!("scoped keys: {keys}")).await?;
        change.record(receipt, &()).await?;
        change.commit().await
    }

    /// Takes a task's id out of receipts and the decision log, and out of the entries that replicas have yet to write.
    pub async fn forget_task(&self, company: CompanyId, task: &str) -> Result<()> {
        purge::strike_from_receipts(&mut *self.pool.acquire().await?, company, task, |_| false).await?;
        let resource = log::describe(&Resource { task_id: task.into(), ..Resource::default() });
        let mut transaction = self.pool.begin().await?;
        database::lock(&mut transaction, decisions::LOCK).await?;
        let remember = sqlx::query(
            "INSERT INTO forgotten (company_id, digest) SELECT id, sha256(convert_to($2, 'UTF8')) FROM companies WHERE id = $1
             ON CONFLICT (company_id, digest) DO UPDATE SET at = clock()",
        );
        remember.bind(company).bind(&resource).execute(&mut *transaction).await?;
        transaction.commit().await?;
        let blank = sqlx::query("UPDATE decisions SET resource = '' WHERE company_id = $1 AND resource = $2");
        blank.bind(company).bind(&resource).execute(&self.pool).await?;
        Ok(())
    }

    /// Erases the actor's company. The audit line is the instance's.
    pub async fn forget_company(&self, actor: Actor) -> Result<()> {
        let company = actor.company;
        let mut change = self.change(Actor { company: CompanyId::INSTANCE, ..actor }).await?;
        change.enter(company).await?;
        change.enter(CompanyId::INSTANCE).await?;
        database::lock(&mut change.transaction, decisions::LOCK).await?;
        purge::delete_rows(&mut change.transaction, company, &TABLES).await?;
        purge::erase_receipts_naming(&mut change.transaction, CompanyId::INSTANCE, company.0).await?;
        // The instance takes over its count, so that an edit which was permitted before this sees the sum grow.
        let delete = sqlx::query(
            "WITH gone AS (DELETE FROM companies WHERE id = $1 RETURNING narrowings)
             UPDATE companies c SET narrowings = c.narrowings + gone.narrowings FROM gone WHERE c.id = $2",
        );
        if delete.bind(company).bind(CompanyId::INSTANCE).execute(&mut *change.transaction).await?.rows_affected() > 0 {
            change.narrows = true;
            change.audit("company_purged", &company.to_string(), "").await?;
        }
        change.commit().await.map(drop)
    }
}
