//! The name of the object store that has this database's snapshots.

use belay_service::Result;
use uuid::Uuid;

use super::Store;

impl Store {
    /// The name, and whether a store has been given it.
    pub async fn store_mark(&self) -> Result<(Uuid, bool)> {
        Ok(sqlx::query_as("SELECT id, marked FROM store").fetch_one(&self.0).await?)
    }

    pub async fn record_store_marked(&self) -> Result<()> {
        Ok(sqlx::query("UPDATE store SET marked = true").execute(&self.0).await.map(drop)?)
    }
}
