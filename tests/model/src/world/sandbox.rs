//! What is physically true of sandboxes and copiers, and how `work/proof.rs` gets proofs of it.

use std::sync::Arc;
use std::time::Duration;

use belay_api::{Reason, Refusal};
use belay_contain::Process;
use belay_service::Proof;
use belay_snapshot::SnapshotId;
use belay_workspace::hold::{Hold, copier_unproven};
use belay_workspace::sandbox::{External, Incarnation};

use super::job::Stage;
use super::{Luck, Sight, What, World};

const RETRY_AFTER: Duration = Duration::from_mins(5);

/// Trouble that lasts until it is healed, which may be never.
#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum Fate {
    /// Its provider neither stops it nor proves anything, so it may write for ever.
    Unstoppable,
    Unreadable,
}

/// A sandbox as it really is. No rule sees this.
#[derive(Clone, Copy, Default, Hash)]
pub struct Machine {
    pub is_alive: bool,
    pub is_destroyed: bool,
    /// Its agent writes numbered files, so a count says which.
    pub files: u32,
    pub fate: Option<Fate>,
    /// Whether a search for its proof waits for its fate to lift.
    is_sought: bool,
}

pub fn incarnation() -> Incarnation {
    Incarnation::External(External { provider: String::new(), sandbox: Default::default() })
}

/// The snapshot of a run's first so many files.
pub fn snapshot(run: usize, files: u32) -> SnapshotId {
    format!("{run:032x}{files:032x}").parse().expect("these are 64 hexadecimal digits")
}

/// Each save of a hold is another process, as if on another replica.
pub fn process(save: u32) -> Process {
    Process { machine: String::new(), boot_id: String::new(), pid_namespace: 0, pid: save, start_time: 0 }
}

impl World {
    pub(super) fn write(&mut self, run: usize) {
        self.runs[run].machine.files += 1;
        if self.runs[run].hold.as_ref().is_some_and(|hold| hold.epoch < Some(self.spaces[self.space_of(run)].epoch)) {
            self.see(Sight::StaleWriter);
        }
        self.check_files(run);
    }

    /// A watch notices, and seeks the proof.
    pub(super) fn kill(&mut self, run: usize) {
        self.runs[run].machine.is_alive = false;
        self.seek_proof(run);
    }

    /// Whether the run has a sandbox whose destruction would matter.
    pub fn can_destroy(&self, run: usize) -> bool {
        let is_owed = self.runs[run].hold.as_ref().is_some_and(|hold| hold.sandbox.is_some() && hold.owes_files());
        is_owed && !self.runs[run].machine.is_destroyed
    }

    /// Nobody notices until they look.
    pub(super) fn destroy(&mut self, run: usize) {
        let machine = &mut self.runs[run].machine;
        (machine.is_alive, machine.is_destroyed) = (false, true);
    }

    pub(super) fn heal(&mut self, run: usize) {
        self.runs[run].machine.fate = None;
        if std::mem::take(&mut self.runs[run].machine.is_sought) {
            self.seek_proof(run);
        }
    }

    fn seek_proof(&mut self, run: usize) {
        if self.runs[run].machine.fate == Some(Fate::Unstoppable) {
            self.runs[run].machine.is_sought = true;
        } else if !self.flights.iter().any(|flight| matches!(flight.what, What::SeekProof(it) if it == run)) {
            self.send(What::SeekProof(run));
        }
    }

    /// Stops the sandbox and stores the proof. Failing that, the search for one goes on.
    pub(super) fn stop(&mut self, run: usize, luck: Luck) -> Result<Arc<Hold>, Refusal> {
        if luck == Luck::Good && self.runs[run].machine.fate != Some(Fate::Unstoppable) {
            self.runs[run].machine.is_alive = false;
        }
        let proven = if luck == Luck::Good { self.look(run) } else { None };
        proven.ok_or_else(|| {
            self.seek_proof(run);
            Reason::StopUnproven.because("").retry_after((luck == Luck::Busy).then_some(RETRY_AFTER))
        })
    }

    pub(super) fn stop_if_possible(&mut self, run: usize, hold: Arc<Hold>, luck: Luck) -> Arc<Hold> {
        if hold.sandbox.is_some() && hold.proof.is_none() { self.stop(run, luck).unwrap_or(hold) } else { hold }
    }

    /// The hold, if a look at its sandbox proves something.
    pub(super) fn look(&mut self, run: usize) -> Option<Arc<Hold>> {
        let machine = self.runs[run].machine;
        if machine.is_alive || machine.fate == Some(Fate::Unstoppable) {
            return None;
        }
        self.flights.retain(|flight| !matches!(flight.what, What::SeekProof(it) if it == run));
        let proof = if machine.is_destroyed { Proof::ProviderDestroyed } else { Proof::ProviderStopped };
        Some(self.update(run, |hold| hold.prove(&incarnation(), proof)))
    }

    /// The sandbox's files as they are now.
    pub(super) fn read(&self, run: usize, save: u32, luck: Luck) -> Result<SnapshotId, Refusal> {
        self.hold(run).check_current(save)?;
        let machine = self.runs[run].machine;
        match luck {
            Luck::Refused => Err(Reason::SourceRefused.because("")),
            Luck::Good if !machine.is_destroyed && machine.fate != Some(Fate::Unreadable) => {
                Ok(snapshot(run, machine.files))
            }
            _ => Err(Reason::StorageFailed.because("")),
        }
    }

    /// The run and the save of each copier that is really at work.
    pub(super) fn copiers(&self) -> impl Iterator<Item = (usize, u32)> {
        self.flights.iter().filter_map(|flight| match &flight.what {
            What::Save(job, _) if job.stage == Stage::Copy => Some((job.run, job.save)),
            _ => None,
        })
    }

    pub(super) fn clear_ended_copier(&mut self, run: usize) {
        if let Some(copier) = self.hold(run).copier().filter(|it| self.copiers().all(|other| other != (run, it.pid))) {
            self.update(run, |hold| hold.prove_copier_ended(copier));
            self.see(Sight::CopierProvenDead);
        }
    }

    /// Returns the hold with no copier, or says that one may still be at work.
    pub(super) fn without_copier(&mut self, run: usize, hold: Arc<Hold>, luck: Luck) -> Result<Arc<Hold>, Refusal> {
        let Some(copier) = hold.copier() else { return Ok(hold) };
        if self.copiers().any(|other| other == (run, copier.pid)) {
            self.see(Sight::CopierKeptOut);
            return Err(copier_unproven(copier));
        }
        if luck != Luck::Good {
            self.send(What::SeekCopierEnd(run));
            return Err(copier_unproven(copier));
        }
        self.see(Sight::CopierProvenDead);
        Ok(self.update(run, |hold| hold.prove_copier_ended(copier)))
    }
}
