//! The `companies` table: what a company chooses for all its tasks.

use std::time::Duration;

use belay_service::guard::Actor;
use belay_service::receipt::Receipt;
use belay_service::{CompanyId, Result, Time, wake};
use prost::Message;
use sqlx::PgConnection;

use super::{Store, topic};
use crate::rules::due::Lane;

/// The time, and the company's `give_up_after`.
pub(super) async fn now_and_settings(
    transaction: &mut PgConnection,
    company: CompanyId,
) -> Result<(Time, Option<Duration>)> {
    let select = sqlx::query_as("SELECT clock(), (SELECT give_up_after_ms FROM companies WHERE id = $1)").bind(company);
    let (now, millis): (Time, Option<i64>) = select.fetch_one(transaction).await?;
    Ok((now, millis.map(|millis| Duration::from_millis(millis.cast_unsigned()))))
}

impl Store {
    /// Stores the settings, and has the worker look again at every task whose save is failing.
    pub async fn put_company<R: Message + Default>(
        &self,
        actor: &Actor,
        receipt: &Receipt,
        give_up_after: Option<Duration>,
        reply: R,
    ) -> Result<R> {
        let mut transaction = self.pool.begin().await?;
        if let Some(first) = receipt.replay(&mut transaction).await? {
            return Ok(first);
        }
        sqlx::query(
            "WITH stored AS (
               INSERT INTO companies (id, give_up_after_ms) VALUES ($1, $2)
               ON CONFLICT (id) DO UPDATE SET give_up_after_ms = $2
             ), audited AS (
               INSERT INTO events (company_id, kind, actor, note, at)
               VALUES ($1, 'company_settings_put', $3, format('give_up_after_ms %s', $2), clock())
             )
             INSERT INTO agenda (company_id, task_id, lane, due_at)
             SELECT DISTINCT $1, task_id, $4, (SELECT clock()) FROM actions
             WHERE company_id = $1 AND outcome IS NULL AND kind = 'save'
             ON CONFLICT (company_id, task_id, lane) DO UPDATE SET due_at = least(agenda.due_at, excluded.due_at)",
        )
        .bind(actor.company)
        .bind(give_up_after.map(|after| i64::try_from(after.as_millis()).unwrap_or(i64::MAX)))
        .bind(&actor.id)
        .bind(Lane::Decide)
        .execute(&mut *transaction)
        .await?;
        receipt.record(&mut transaction, &reply).await?;
        wake::send(&mut transaction, &[topic::WORKER.into()]).await?;
        transaction.commit().await?;
        Ok(reply)
    }
}
