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

    /// Comes before any use of the store, so that nothing is written where the other replicas will not look, and what
    /// a wrong store lacks is never taken for lost or erased.
    pub async fn check_store(&self) -> Result<()> {
        self.mark_store().await.map_err(|fault| match fault {
            Fault::Wrong(why) => Reason::StorageFailed.because(why).into(),
            Fault::Unreachable(error) => error,
        })
    }

    fn store_name(&self) -> String {
        match &self.settings.s3 {
            Some(s3) if s3.prefix.is_empty() => format!("the bucket {:?} of workspace.s3", s3.bucket),
            Some(s3) => format!("the prefix {:?} in the bucket {:?} of workspace.s3", s3.prefix, s3.bucket),
            None => format!("the store {:?} in workspace.data_dir", self.settings.data_dir.join("objects")),
        }
    }

    /// Callers do not queue here: in an outage, each would wait for the failures of all before it.
    async fn mark_store(&self) -> Result<(), Fault> {
        if self.marked.initialized() {
            return Ok(());
        }
        let (objects, store) = (&self.files.objects, self.store_name());
        let fault = |error: belay_snapshot::Error| match error.is_misdirected() {
            true => {
                Fault::Wrong(format!("cannot use {store}: check its name, its region and the credentials: {error}"))
            }
            false => Fault::Unreachable(crate::files::storage(error).into()),
        };
        let mark = match self.store.mark().await.map_err(Fault::Unreachable)? {
            Some(mark) => mark,
            // Replicas that start together each leave a mark of their own, so only one store can have the first.
            None => {
                let own = objects.mark().await.map_err(fault)?;
                let first = self.store.first_mark(own).await.map_err(Fault::Unreachable)?;
                if first != own {
                    objects.unmark(own).await.map_err(fault)?;
                }
                first
            }
        };
        if !objects.has_mark(mark).await.map_err(fault)? {
            return Err(Fault::Wrong(format!(
                "{store} is not the one that has this database's snapshots, since it lacks marks/{mark}: \
                 check its name; every replica needs the same store, and one that is moved must be moved whole"
            )));
        }
        objects.check_rights().await.map_err(fault)?;
        let _ = self.marked.set(());
        Ok(())
    }

    async fn check_cluster(&self) -> anyhow::Result<()> {
        use belay_kubernetes::Error::{Refused, Unfit};
        let Some(pods) = &self.pods else { return Ok(()) };
        match pods.cluster.check_access().await {
            Err(wrong @ (Unfit(_) | Refused { code: 401 | 403, .. })) => {
                Err(wrong).context("cannot use workspace.kubernetes")
            }
            Err(error) => {
                tracing::warn!(%error, "pods cannot be used yet");
                Ok(())
            }
            Ok(()) => Ok(()),
        }
    }
}
