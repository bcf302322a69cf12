//! Which claim stream has which offer. Delivery decides nothing: only `StartRun` consumes a continuation.

use std::time::Duration;

use belay_service::{CompanyId, Result, wake};
use uuid::Uuid;

use super::{Store, topic};

/// One `ClaimContinuations` stream.
#[derive(Clone)]
pub struct Claimer {
    pub id: Uuid,
    pub company: CompanyId,
    pub pool: String,
    /// How many of its deliveries may be unconsumed at once.
    pub window: u32,
}

impl Store {
    /// Marks as many offers delivered as the claimer has room for, oldest first, and returns their tasks.
    pub async fn deliver(&self, claimer: &Claimer) -> Result<Vec<String>> {
        let delivered = sqlx::query_scalar(
            "WITH outstanding AS (
               SELECT count(*) FROM continuations
               WHERE company_id = $1 AND pool = $2 AND state = 'offered' AND delivered_to = $3 AND redeliver_at > clock()
             ), chosen AS (
               SELECT id FROM continuations
               WHERE company_id = $1 AND pool = $2 AND state = 'offered' AND (redeliver_at > clock()) IS NOT TRUE
               ORDER BY queued_at LIMIT greatest($4 - (SELECT count FROM outstanding), 0)
               FOR NO KEY UPDATE SKIP LOCKED
             ), delivered AS (
               UPDATE continuations SET delivered_to = $3, redeliver_at = clock() + make_interval(secs => $5)
               WHERE company_id = $1 AND id IN (SELECT id FROM chosen)
               RETURNING task_id, queued_at
             )
             SELECT task_id FROM delivered ORDER BY queued_at",
        );
        let delivered =
            delivered.bind(claimer.company).bind(&claimer.pool).bind(claimer.id).bind(i64::from(claimer.window));
        Ok(delivered.bind(self.settings.redeliver_after.as_secs_f64()).fetch_all(&self.pool).await?)
    }

    /// The longest that the claimer may sleep: until some delivery of its pool could lapse.
    pub async fn next_redelivery(&self, claimer: &Claimer) -> Result<Option<Duration>> {
        // An offer that is free now, yet was not taken, is either past this window or being taken by another stream.
        let seconds: Option<f64> = sqlx::query_scalar(
            "SELECT min(CASE WHEN redeliver_at > clock() THEN extract(epoch FROM redeliver_at - clock())::float8 ELSE $3 END)
             FROM continuations WHERE company_id = $1 AND pool = $2 AND state = 'offered'",
        )
        .bind(claimer.company)
        .bind(&claimer.pool)
        .bind(self.settings.redeliver_after.as_secs_f64())
        .fetch_one(&self.pool)
        .await?;
        Ok(seconds.map(|seconds| Duration::try_from_secs_f64(seconds).unwrap_or_default()))
    }

    /// Frees a closed stream's deliveries for the pool's other claimers.
    pub async fn release(&self, claimer: &Claimer) -> Result<()> {
        let mut transaction = self.pool.begin().await?;
        let released = sqlx::query(
            "UPDATE continuations SET delivered_to = NULL, redeliver_at = NULL
             WHERE company_id = $1 AND pool = $2 AND state = 'offered' AND delivered_to = $3",
        );
        let released =
            released.bind(claimer.company).bind(&claimer.pool).bind(claimer.id).execute(&mut *transaction).await?;
        if released.rows_affected() > 0 {
            wake::send(&mut transaction, &[topic::pool(claimer.company, &claimer.pool)]).await?;
        }
        Ok(transaction.commit().await?)
    }
}
