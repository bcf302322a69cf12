//! The rules of a hold, as pure functions. Nothing here knows SQL, gRPC or a disk.
//!
//! ```text
//! open ─▶ closing ─▶ settled
//! ```
//!
//! While it is open, its sandbox is registered and filled. Once it is closing, neither can happen, so whatever it
//! lacks then it lacks for good. It is settled once, and only with a stop proof and no copier at work.

use std::path::PathBuf;

use belay_api::workspace::Changes;
use belay_api::{Reason, Refusal};
use belay_contain::{Incarnation, Process};
use belay_service::{CompanyId, HoldOutcome, Proof, RunId, WorkspaceId};
use belay_snapshot::SnapshotId;
use uuid::Uuid;

use crate::files::Identity;

/// What names a hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, sqlx::FromRow)]
pub struct HoldKey {
    #[sqlx(rename = "company_id")]
    pub company: CompanyId,
    #[sqlx(rename = "run_id")]
    pub run: RunId,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Hold {
    pub key: HoldKey,
    pub task: String,
    pub workspace: WorkspaceId,
    /// The workspace's directory, if it has one.
    pub directory: Option<PathBuf>,
    /// None in a tombstone.
    pub epoch: Option<u64>,
    pub state: HoldState,
    pub sandbox: Option<Sandbox>,
    pub proof: Option<Proof>,
    /// The sandbox's snapshot. It is fixed once set, so every copier merges the same files.
    pub exported: Option<SnapshotId>,
    pub changes: Changes,
    pub attachments: Vec<Uuid>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum HoldState {
    Open,
    Closing { copier: Option<Process> },
    Settled(HoldOutcome),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Sandbox {
    pub incarnation: Incarnation,
    pub filled: Option<Filled>,
    pub state: SandboxState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, sqlx::Type)]
#[sqlx(type_name = "text", rename_all = "snake_case")]
pub enum SandboxState {
    InUse,
    /// It has files that could not be saved.
    Kept,
    /// All that it has is saved, so it may be removed.
    Spent,
    Removed,
}

/// What a sandbox was when its agent could start.
#[derive(Clone, Debug, PartialEq)]
pub struct Filled {
    pub base: SnapshotId,
    pub root: Identity,
    /// The directory that the base was read from.
    pub directory: Option<Identity>,
}

/// What a closing hold needs next.
#[derive(Debug, PartialEq)]
pub enum Step {
    Stop(Incarnation),
    /// There is no filled sandbox. Saving one would look like a mass deletion.
    SettleUnused,
    Save(Filled),
    Done,
}

impl Hold {
    pub fn outcome(&self) -> Option<HoldOutcome> {
        match self.state {
            HoldState::Settled(outcome) => Some(outcome),
            HoldState::Open | HoldState::Closing { .. } => None,
        }
    }

    pub fn copier(&self) -> Option<&Process> {
        match &self.state {
            HoldState::Closing { copier } => copier.as_ref(),
            HoldState::Open | HoldState::Settled(_) => None,
        }
    }

    pub fn filled(&self) -> Option<&Filled> {
        self.sandbox.as_ref()?.filled.as_ref()
    }

    pub fn check_open(&self) -> Result<(), Refusal> {
        if self.state == HoldState::Open && self.proof.is_none() {
            return Ok(());
        }
        Err(Reason::HoldClosed.because(format!("the hold of run {} has closed: do not start its agent", self.key.run)))
    }

    pub fn register(&mut self, incarnation: &Incarnation) -> Result<(), Refusal> {
        self.check_open()?;
        let new = Sandbox { incarnation: incarnation.clone(), filled: None, state: SandboxState::InUse };
        if self.sandbox.get_or_insert(new).incarnation != *incarnation {
            return Err(Reason::SandboxMismatch.because("another sandbox is registered for this run: finish the run"));
        }
        Ok(())
    }

    /// The sandbox, if it may be filled now.
    pub fn fillable(&mut self) -> Result<&mut Sandbox, Refusal> {
        self.check_open()?;
        self.sandbox.as_mut().ok_or_else(|| Reason::SandboxMismatch.because("call RegisterSandbox before FillSandbox"))
    }

    pub fn close(&mut self) {
        if self.state == HoldState::Open {
            self.state = HoldState::Closing { copier: None };
            if self.sandbox.is_none() {
                self.proof = Some(Proof::NeverRegistered);
            }
        }
    }

    /// Takes a proof, if it is the first and is about the registered incarnation.
    pub fn prove(&mut self, incarnation: &Incarnation, proof: Proof) {
        if self.sandbox.as_ref().is_some_and(|sandbox| sandbox.incarnation == *incarnation) {
            self.proof.get_or_insert(proof);
        }
    }

    pub fn next_step(&self) -> Step {
        match (&self.sandbox, self.proof) {
            _ if self.outcome().is_some() => Step::Done,
            (Some(sandbox), None) => Step::Stop(sandbox.incarnation.clone()),
            (Some(Sandbox { filled: Some(filled), .. }), Some(_)) => Step::Save(filled.clone()),
            (Some(_), Some(_)) | (None, _) => Step::SettleUnused,
        }
    }

    /// Makes `me` the copier. `ended` is a copier whose stop the caller has proven.
    pub fn claim_copier(&mut self, me: &Process, ended: Option<&Process>) -> Result<(), Refusal> {
        match &mut self.state {
            HoldState::Closing { copier: Some(other) } if Some(&*other) != ended => Err(copier_unproven(other)),
            HoldState::Closing { copier } => {
                *copier = Some(me.clone());
                Ok(())
            }
            HoldState::Open | HoldState::Settled(_) => Err(Reason::HoldClosed.because("the hold is not being saved")),
        }
    }

    /// A copier's record of its own end.
    pub fn end_copier(&mut self, me: &Process) {
        if self.copier() == Some(me) {
            self.state = HoldState::Closing { copier: None };
        }
    }

    /// Settles the hold, and says whether this call did.
    pub fn settle(&mut self, outcome: HoldOutcome) -> Result<bool, Refusal> {
        match &self.state {
            HoldState::Settled(_) => return Ok(false),
            HoldState::Closing { copier: Some(copier) } => return Err(copier_unproven(copier)),
            HoldState::Closing { copier: None } if self.proof.is_some() => {}
            HoldState::Closing { copier: None } | HoldState::Open => {
                return Err(Reason::StopUnproven.because("nothing proves that the sandbox stopped"));
            }
        }
        self.state = HoldState::Settled(outcome);
        if let Some(sandbox) = self.sandbox.as_mut().filter(|sandbox| sandbox.state == SandboxState::InUse) {
            sandbox.state = SandboxState::Spent;
        }
        Ok(true)
    }
}

fn copier_unproven(copier: &Process) -> Refusal {
    Reason::CopierUnproven.because(format!("the copier {copier} may still be writing the directory"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn process(pid: u32) -> Process {
        Process { machine: "m".into(), boot_id: "b".into(), pid_namespace: 1, pid, start_time: 1 }
    }

    fn incarnation(pid: u32) -> Incarnation {
        Incarnation { keeper: process(pid), cgroup: None }
    }

    fn open() -> Hold {
        Hold {
            key: HoldKey { company: Uuid::nil().into(), run: Uuid::nil().into() },
            task: "t".into(),
            workspace: Uuid::nil().into(),
            directory: None,
            epoch: Some(1),
            state: HoldState::Open,
            sandbox: None,
            proof: None,
            exported: None,
            changes: Changes::default(),
            attachments: Vec::new(),
        }
    }

    fn closing() -> Hold {
        let mut hold = open();
        hold.register(&incarnation(1)).unwrap();
        hold.close();
        hold
    }

    #[test]
    fn closing_before_a_registration_is_a_proof_because_it_refuses_one() {
        let mut hold = open();
        hold.close();
        assert_eq!(hold.proof, Some(Proof::NeverRegistered));
        assert_eq!(hold.register(&incarnation(1)).unwrap_err().reason, Reason::HoldClosed);
    }

    #[test]
    fn only_a_proof_of_the_registered_incarnation_lets_it_settle() {
        let mut hold = closing();
        hold.prove(&incarnation(2), Proof::CgroupEmpty);
        assert_eq!(hold.next_step(), Step::Stop(incarnation(1)));
        assert_eq!(hold.settle(HoldOutcome::Unused).unwrap_err().reason, Reason::StopUnproven);

        hold.prove(&incarnation(1), Proof::CgroupEmpty);
        assert_eq!(hold.next_step(), Step::SettleUnused, "a sandbox that was never filled is never saved");
        assert_eq!(hold.settle(HoldOutcome::Unused), Ok(true));
        assert_eq!(hold.settle(HoldOutcome::Saved), Ok(false));
        assert_eq!(hold.outcome(), Some(HoldOutcome::Unused));
    }

    #[test]
    fn a_copier_keeps_out_the_next_and_keeps_the_hold_until_it_is_proven_stopped() {
        let mut hold = closing();
        hold.prove(&incarnation(1), Proof::CgroupEmpty);
        let (first, second) = (process(10), process(11));
        hold.claim_copier(&first, None).unwrap();

        assert_eq!(hold.claim_copier(&second, None).unwrap_err().reason, Reason::CopierUnproven);
        hold.end_copier(&second);
        assert_eq!(hold.settle(HoldOutcome::Saved).unwrap_err().reason, Reason::CopierUnproven);

        hold.claim_copier(&second, Some(&first)).unwrap();
        hold.end_copier(&second);
        assert_eq!(hold.settle(HoldOutcome::Saved), Ok(true));
    }
}
