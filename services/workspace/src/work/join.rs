//! One save among replicas. The one that works on it shows signs of life in the database, and any other that is asked
//! for the same save follows it there.
//!
//! Silence proves nothing, and need not: it decides only who works. A replica that was merely slow may still
//! settle the hold, which is safe: that needs the stop proof and the copier's token, and happens once.

use std::convert::Infallible;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use belay_api::Refusal;
use belay_contain::{Liveness, Process};
use belay_service::guard::Actor;
use belay_service::{Goal, Result};

use super::Work;
use crate::flights::Job;
use crate::hold::{Hold, HoldKey};
use crate::store::HoldRef;
use crate::store::saves::Pulse;

/// Between two signs of life, and between two looks at them.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// How many of them fit into `save_silence`, at least.
const FEWEST_BEATS: u32 = 10;

pub enum Turn {
    /// This replica's save is the hold's current one.
    Own(Hold),
    /// Another replica settled the hold.
    Followed(Hold),
}

/// Whether a caller with one goal is answered by a save that is under way with another.
pub fn joins(wanted: Goal, under_way: Goal) -> bool {
    wanted == under_way || wanted == Goal::Save
}

/// How long a pulse has stood still. It adds up pauses and reads no clock, so the time in which the database or this
/// process stood still too is not held against the other replica.
struct Silence<P> {
    last: Option<P>,
    length: Duration,
}

impl<P: PartialEq> Silence<P> {
    fn after(&mut self, pause: Duration, pulse: P) -> Duration {
        self.length = if self.last.as_ref() == Some(&pulse) { self.length + pause } else { Duration::ZERO };
        self.last = Some(pulse);
        self.length
    }
}

impl Work {
    /// Closes the hold, and follows another replica's save until that has ended or fallen silent.
    pub(super) async fn take_turn(&self, actor: &Actor, reference: &HoldRef, goal: Goal, job: &Job) -> Result<Turn> {
        let (key, mut silent) = (reference.key, None);
        loop {
            let begun = self.store.begin_save(actor, reference, (goal, &self.files.process), |save| {
                joins(goal, save.goal) && Some(save.pulse) != silent && !self.has_left(&save.process)
            });
            if let Some(hold) = begun.await? {
                job.save.store(hold.save, Relaxed);
                return Ok(Turn::Own(hold));
            }
            tracing::info!(run = %key.run, "following another replica's save");
            silent = job.unless_cancelled(self.follow(key, job)).await??;
            job.progress.set(0, 0);
            let hold = self.store.hold(key).await?;
            if silent.is_none() && hold.outcome().is_some() {
                return Ok(Turn::Followed(hold));
            }
        }
    }

    /// Whether a save's replica is known to work on it no more. This one has one flight for a hold, and that is asking.
    fn has_left(&self, replica: &Process) -> bool {
        *replica == self.files.process || matches!(replica.probe(), Liveness::Stopped(_))
    }

    /// Takes on the current save's progress and its failure. Returns its last pulse, unless it succeeded.
    async fn follow(&self, key: HoldKey, job: &Job) -> Result<Option<Pulse>> {
        let (pause, mut silence) = (self.pause(), Silence { last: None, length: Duration::ZERO });
        while let Some(save) = self.store.current_save(key).await? {
            if let Some(failure) = save.failure {
                return Err(failure.into());
            }
            if silence.after(pause, save.pulse) >= self.settings.save_silence || self.has_left(&save.process) {
                return Ok(Some(save.pulse));
            }
            job.progress.set(save.entries, save.bytes);
            tokio::time::sleep(pause).await;
        }
        Ok(None)
    }

    fn pause(&self) -> Duration {
        LONGEST_PAUSE.min(self.settings.save_silence / FEWEST_BEATS)
    }

    /// Shows that this replica works on the job's save, for as long as it is awaited. It cancels a save that another
    /// has taken over.
    pub(super) async fn show_life(&self, key: HoldKey, job: &Job) -> Infallible {
        loop {
            tokio::time::sleep(self.pause()).await;
            match self.store.beat(key, job.save.load(Relaxed), &job.progress).await {
                Ok(true) => {}
                Ok(false) => job.cancel(),
                Err(error) => tracing::warn!(%error, run = %key.run, "cannot show that a save goes on"),
            }
        }
    }

    /// Tells any followers how the job's save ended. If that fails, they hear silence and try for themselves.
    pub(super) async fn tell_end(&self, key: HoldKey, job: &Job, failure: Option<&Refusal>) {
        let told = match (job.save.load(Relaxed), failure) {
            // It began none.
            (0, _) => Ok(()),
            (save, None) => self.store.forget_save(key, save).await,
            (save, Some(failure)) => self.store.fail_save(key, save, failure).await,
        };
        if let Err(error) = told {
            tracing::warn!(%error, run = %key.run, "cannot record the end of a save");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_sign_of_life_starts_the_silence_again() {
        let mut silence = Silence { last: None, length: Duration::ZERO };
        let lengths = [7, 7, 7, 8, 8, 9, 10].map(|pulse| silence.after(Duration::from_secs(1), pulse).as_secs());
        assert_eq!(lengths, [0, 1, 2, 0, 1, 0, 0]);
    }
}
