//! Marks: empty objects by whose names a store can be told from any other.

use object_store::path::Path as Key;
use object_store::{ObjectStoreExt, PutPayload};
use uuid::Uuid;

use super::Store;
use crate::error::Error;

const MARKS: &str = "marks";

fn key(mark: Uuid) -> Key {
    Key::from(format!("{MARKS}/{mark}"))
}

impl Store {
    /// Leaves a mark that no other store has.
    pub async fn mark(&self) -> Result<Uuid, Error> {
        let mark = Uuid::new_v4();
        let put = self.objects.put(&key(mark), PutPayload::new()).await;
        put.map(|_| mark).map_err(|cause| Error::store("write", key(mark), cause))
    }

    pub async fn unmark(&self, mark: Uuid) -> Result<(), Error> {
        self.delete(vec![key(mark)]).await
    }

    pub async fn has_mark(&self, mark: Uuid) -> Result<bool, Error> {
        match self.objects.get(&key(mark)).await.map_err(|cause| Error::store("read", key(mark), cause)) {
            Err(error) if error.is_gone() => Ok(false),
            found => found.map(|_| true),
        }
    }

    /// Tries listing, writing and deleting in a bucket. A local store is left alone, since its disk may be full.
    pub async fn check_rights(&self) -> Result<(), Error> {
        if self.local.is_some() {
            return Ok(());
        }
        self.keys(&MARKS.into()).await?;
        self.unmark(self.mark().await?).await
    }
}
