//! Making sure that the object store and the cluster are the right ones.
//!
//! A wrong one stops the start. One that cannot be reached does not, since much can be served without it.

use std::time::Duration;

use anyhow::{Context, bail};
use belay_api::Reason;
use belay_service::{Error, Result};
use tokio::time::timeout;

use super::Work;

/// How long a start waits for each.
const PATIENCE: Duration = Duration::from_secs(10);

enum Fault {
    Wrong(String),
    Unreachable(Error),
}

impl Work {
    pub async fn check_at_start(&self) -> anyhow::Result<()> {
        let (store, cluster) =
            tokio::join!(timeout(PATIENCE, self.mark_store()), timeout(PATIENCE, self.check_cluster()));
        match store {
            Ok(Ok(())) => {}
            Ok(Err(Fault::Wrong(why))) => bail!(why),
            Ok(Err(Fault::Unreachable(error))) => tracing::warn!(%error, "{} cannot be used yet", self.store_name()),
            Err(_) => tracing::warn!("{} did not answer in {PATIENCE:?}", self.store_name()),
        }
        cluster.unwrap_or_else(|_| {
            tracing::warn!("Kubernetes did not answer in {PATIENCE:?}");
            Ok(())
        })
    }

    /// Comes before any snapshot is written, so that none goes where the other replicas will not look.
    pub(super) async fn check_store(&self) -> Result<()> {
        self.mark_store().await.map_err(|fault| match fault {
            Fault::Wrong(why) => Reason::StorageFailed.because(why).into(),
            Fault::Unreachable(error) => error,
        })
    }

    fn store_name(&self) -> String {
        match &self.settings.s3 {
            Some(s3) => format!("the bucket {:?} of workspace.s3", s3.bucket),
            None => format!("the store in {:?}", self.settings.data_dir),
        }
    }

    async fn mark_store(&self) -> Result<(), Fault> {
        let (objects, store) = (&self.files.objects, self.store_name());
        let fault = |error: belay_snapshot::Error| match error.is_misdirected() {
            true => Fault::Wrong(format!("cannot use {store}: check its name and the credentials: {error}")),
            false => Fault::Unreachable(crate::files::storage(error).into()),
        };
        let check = async || {
            let (name, is_marked) = self.store.store_mark().await.map_err(Fault::Unreachable)?;
            if !is_marked {
                objects.mark(&name.to_string()).await.map_err(fault)?;
                return self.store.record_store_marked().await.map_err(Fault::Unreachable);
            }
            objects.has_mark(&name.to_string()).await.map_err(fault)?.then_some(()).ok_or_else(|| {
                Fault::Wrong(format!(
                    "{store} is not the one that has this database's snapshots, since it lacks marks/{name}: \
                     every replica needs the same store, and one that is moved must be moved whole"
                ))
            })
        };
        self.marked.get_or_try_init(check).await.copied()
    }

    async fn check_cluster(&self) -> anyhow::Result<()> {
        use belay_kubernetes::Error::{Refused, Unfit};
        let Some(pods) = &self.pods else { return Ok(()) };
        match pods.cluster.check_access().await {
            Err(wrong @ (Unfit(_) | Refused { code: 401 | 403, .. })) => {
                Err(wrong).context("cannot use workspace.kubernetes")
            }
            other => Ok(other.unwrap_or_else(|error| tracing::warn!(%error, "pods cannot be used yet"))),
        }
    }
}
