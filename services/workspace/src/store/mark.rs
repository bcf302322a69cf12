//! The mark of the object store that has this database's snapshots.

use belay_service::Result;
use uuid::Uuid;

use super::Store;

impl Store {
    pub async fn mark(&self) -> Result<Option<Uuid>> {
        Ok(sqlx::query_scalar("SELECT mark FROM store").fetch_optional(&self.0).await?)
    }

    /// Records a mark that a store has, unless another came first. Returns the one that counts.
    pub async fn first_mark(&self, mark: Uuid) -> Result<Uuid> {
        let insert = "INSERT INTO store VALUES ($1) ON CONFLICT (single) DO UPDATE SET single = true RETURNING mark";
        Ok(sqlx::query_scalar(insert).bind(mark).fetch_one(&self.0).await?)
    }
}
