//! Provider outages. A run of failures closes an account's gate, one probe at a time tests it, and its tasks resume in
//! growing batches.
//!
//! What a task does to its account is in [`task`], and what time does to it in [`step`]. Both run under the lock of the
//! account's row. A healthy account has no row.

pub mod step;
pub mod task;

use std::time::Duration;

use belay_service::{RunId, Time};

use super::gate::{Gate, GateKind, Phase, Progress, Scope};
use super::{EventKind, Moment};
use crate::Settings;

/// A provider account that is in trouble, or may be.
#[derive(Clone, Debug, PartialEq)]
pub struct Account {
    pub key: String,
    /// The tasks that have failed since its last success, each with the time of its latest failure, oldest first.
    pub streak: Vec<(String, Time)>,
    pub outage: Option<Outage>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Outage {
    pub began: Time,
    pub stage: Stage,
    /// When the stage ends, unless something ends it sooner.
    pub next: Time,
    pub failed_probes: u32,
    pub round: Round,
    /// Since when turns have been given and no probe has started.
    pub untested_since: Option<Time>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Stage {
    Closed,
    /// One task has the turn, and may have started its run.
    Probing {
        task: String,
        run: Option<RunId>,
    },
    Resuming {
        /// Of the latest batch. The probe was a batch of one.
        size: u32,
        /// How many of its runs have yet to end.
        unheard: u32,
        /// The place of its last waiter. Whoever is no further back may start.
        released_to: Option<Time>,
    },
}

/// Each waiter has one turn to probe before any has another. Whoever comes meanwhile is in the next round.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Round {
    pub began: Time,
    /// The place of the waiter that had the last turn.
    pub reached: Option<Time>,
}

impl Account {
    pub fn healthy(key: &str) -> Self {
        Self { key: key.into(), streak: Vec::new(), outage: None }
    }

    pub fn is_healthy(&self) -> bool {
        self.streak.is_empty() && self.outage.is_none()
    }

    /// The gate of its outage. With none, it is how that gate is named.
    pub fn gate(&self) -> Gate {
        let progress = |outage: &Outage| Progress {
            began: outage.began,
            phase: match outage.stage {
                Stage::Closed => Phase::Closed,
                Stage::Probing { .. } => Phase::Probing,
                Stage::Resuming { .. } => Phase::Resuming,
            },
            next: outage.next,
            failed_probes: outage.failed_probes,
        };
        Gate {
            scope: Scope::ProviderAccount,
            key: self.key.clone(),
            kind: GateKind::Outage,
            // Every member reads gates, and the runs' texts may be private.
            reason: "runs on this account were failing".into(),
            until: None,
            person: None,
            outage: self.outage.as_ref().map(progress),
        }
    }

    /// When the worker must call [`step::step`]. A probe that has started has its own task's deadlines instead.
    pub fn due(&self, settings: &Settings) -> Option<Time> {
        match &self.outage {
            Some(Outage { stage: Stage::Probing { run: Some(_), .. }, .. }) => None,
            Some(outage) => Some(outage.next),
            None => self.streak.last().map(|(_, failed)| *failed + settings.outage_window),
        }
    }

    fn forget_old_failures(&mut self, moment: &Moment) {
        self.streak.retain(|(_, failed)| *failed + moment.settings.outage_window > moment.now);
    }
}

impl Outage {
    /// Before the next probe.
    fn pause(&self, settings: &Settings) -> Duration {
        let doubled = settings.probe_delay.saturating_mul(2u32.saturating_pow(self.failed_probes));
        doubled.min(settings.longest_probe_delay)
    }

    fn enter(&mut self, stage: Stage, next: Time) {
        (self.stage, self.next) = (stage, next);
    }
}

/// The whole company's, so it names no task.
fn announce(moment: &mut Moment, kind: EventKind, account: &str, what: &str) {
    moment.record(kind, None, format!("account {account:?}: {what}"));
}
