//! The feed that recovery follows. An event names a hold, and its reader gets that hold as it is then.

use belay_service::{Result, wake};
use sqlx::PgConnection;

use super::Store;
use crate::hold::HoldKey;

pub const TOPIC: &str = "feed";
const BATCH: i64 = 100;

#[derive(sqlx::FromRow)]
pub struct Event {
    pub cursor: i64,
    #[sqlx(flatten)]
    pub key: HoldKey,
}

/// Call last in the transaction: it takes a lock that all appends share.
pub(super) async fn append(transaction: &mut PgConnection, key: HoldKey) -> Result<()> {
    sqlx::query(
        "WITH head AS (UPDATE feed_head SET cursor = cursor + 1 RETURNING cursor)
         INSERT INTO feed (cursor, company_id, run_id) SELECT cursor, $1, $2 FROM head",
    )
    .bind(key.company)
    .bind(key.run)
    .execute(&mut *transaction)
    .await?;
    wake::send(transaction, &[TOPIC.into()]).await
}

impl Store {
    pub async fn events_after(&self, cursor: i64) -> Result<Vec<Event>> {
        let select = sqlx::query_as("SELECT * FROM feed WHERE cursor > $1 ORDER BY cursor LIMIT $2");
        Ok(select.bind(cursor).bind(BATCH).fetch_all(&self.0).await?)
    }
}
