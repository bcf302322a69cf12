//! Whether this replica should be sent calls, and if not, why. Asking costs nothing: each part reports its own faults.

use std::collections::BTreeMap;

use tokio::sync::watch;

use crate::Outages;
use crate::outages::Outage;

/// Ready for as long as no [`Fault`] stands.
#[derive(Clone, Default)]
pub struct Readiness {
    faults: watch::Sender<Faults>,
    outages: Outages,
}

#[derive(Default)]
struct Faults {
    raised: u64,
    standing: BTreeMap<u64, String>,
}

/// A reason not to be ready, which stands until it is dropped.
#[must_use]
pub struct Fault {
    faults: watch::Sender<Faults>,
    number: u64,
    _outage: Option<Outage>,
}

impl Readiness {
    /// Not ready until the fault is dropped.
    pub fn starting() -> (Self, Fault) {
        let readiness = Self::default();
        let fault = readiness.raise("it is starting".into(), None);
        (readiness, fault)
    }

    /// A replica that is not ready is sent no heartbeats, so each fault is also an outage.
    pub fn fault(&self, reason: String) -> Fault {
        self.raise(reason, Some(self.outages.begin()))
    }

    fn raise(&self, reason: String, outage: Option<Outage>) -> Fault {
        let mut number = 0;
        self.faults.send_modify(|faults| {
            faults.raised += 1;
            number = faults.raised;
            faults.standing.insert(number, reason);
        });
        Fault { faults: self.faults.clone(), number, _outage: outage }
    }

    pub fn outages(&self) -> Outages {
        self.outages.clone()
    }

    /// Empty when it is ready.
    pub fn reasons(&self) -> Vec<String> {
        self.faults.borrow().standing.values().cloned().collect()
    }

    pub fn is_ready(&self) -> bool {
        self.faults.borrow().standing.is_empty()
    }

    /// Waits until [`Self::is_ready`] gives this answer.
    pub async fn becomes(&self, ready: bool) {
        // This fails only when every sender is gone, and `self` is one.
        let _ = self.faults.subscribe().wait_for(|faults| faults.standing.is_empty() == ready).await;
    }
}

impl Drop for Fault {
    fn drop(&mut self) {
        self.faults.send_modify(|faults| drop(faults.standing.remove(&self.number)));
    }
}
