//! Keeping pods in sight: a finalizer from their registration until their proof is stored, and the watch for their ends.

use std::time::Duration;

use belay_api::{Reason, Refusal};
use belay_client::Backoff;
use belay_kubernetes::PodRef;
use belay_service::{Proof, Result};
use futures::{FutureExt, StreamExt};

use super::Work;
use crate::hold::HoldKey;
use crate::pods::{self, Pods};
use crate::sandbox::Incarnation;

/// Leaves the rest of the database's connections to callers when a whole node's pods end at once.
const PROOFS_AT_ONCE: usize = 4;
/// Between two tries at the watch.
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

impl Work {
    pub(super) fn pods(&self) -> Result<&Pods, Refusal> {
        let unset =
            || Reason::ProviderFailed.because("workspace.kubernetes is not in the workspace service's settings");
        self.pods.as_ref().ok_or_else(unset)
    }

    /// Adds a registered pod's finalizers. Doing it after the commit means that every finalizer has a hold to end it.
    pub async fn keep(&self, key: HoldKey, incarnation: &Incarnation) -> Result<()> {
        let Incarnation::Pod(pod) = incarnation else { return Ok(()) };
        let hold = self.store.hold(key).await?;
        // A closed hold is never filled, and a filled one was kept before its fill.
        if hold.check_open().is_ok() && hold.filled().is_none() {
            self.pods()?.keep(pod).await?;
        }
        Ok(())
    }

    /// Stores the proof of each pod that ends, which tells recovery at once. Every replica does, and the first counts.
    pub async fn watch_pods(self, pods: Pods) {
        let stopped = pods.cluster.stopped_pods(self.settings.probe_interval.min(LONGEST_PAUSE));
        let prove = move |(pod, proof)| self.clone().keep_proving(pod, pods::proof(proof)).boxed();
        stopped.for_each_concurrent(PROOFS_AT_ONCE, prove).await;
    }

    async fn keep_proving(self, pod: PodRef, proof: Proof) {
        let mut backoff = Backoff::default();
        while let Err(error) = self.prove_pod(&pod, proof).await {
            tracing::warn!(%error, run = %pod.run, "cannot store a pod's stop proof yet");
            backoff.wait().await;
        }
    }

    async fn prove_pod(&self, pod: &PodRef, proof: Proof) -> Result<()> {
        match self.store.hold_of_pod(pod.uid).await? {
            Some(key) => {
                // Its label may have been changed since it was registered.
                let incarnation = Incarnation::Pod(PodRef { run: key.run.0, ..pod.clone() });
                self.store_proof(key, &incarnation, proof).await.map(drop)
            }
            // It is from after a backup that was restored. Its claim stays.
            None => {
                self.release_pod(&Incarnation::Pod(pod.clone()));
                Ok(())
            }
        }
    }

    /// Removes a pod's finalizer.
    pub(super) fn release_pod(&self, incarnation: &Incarnation) {
        let (Incarnation::Pod(pod), Some(pods)) = (incarnation.clone(), self.pods.clone()) else { return };
        self.clean_up(
            pod.run.into(),
            "remove a pod's finalizer",
            move |_| async move { Ok(pods.release(&pod).await?) },
        );
    }
}
