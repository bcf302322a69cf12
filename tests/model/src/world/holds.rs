//! The workspace service's commits. They stand in for its `store/`, and leave each decision to [`Hold`].

use std::sync::Arc;

use belay_api::Refusal;
use belay_recovery::rules::save::Settlement;
use belay_recovery::rules::save::news::{self, HoldNews};
use belay_service::{CompanyId, HoldOutcome, WorkspaceId};
use belay_snapshot::SnapshotId;
use belay_workspace::hold::{Hold, HoldKey, HoldState, Owed};
use uuid::Uuid;

use super::sandbox::{process, snapshot};
use super::{Promise, Sight, What, World};

#[derive(Clone)]
pub struct Space {
    pub head: SnapshotId,
    pub epoch: u64,
    /// The run that has that epoch.
    latest: Option<usize>,
}

/// What a fallback or a later capture got.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Capture {
    pub export: Option<SnapshotId>,
    pub attached: Option<SnapshotId>,
    pub owed: Option<Owed>,
}

impl Space {
    pub fn new() -> Self {
        Self { head: snapshot(0, 0), epoch: 0, latest: None }
    }
}

pub fn workspace_id(space: usize) -> WorkspaceId {
    WorkspaceId(Uuid::from_u128(space as u128))
}

/// A hold as recovery hears of it, after `api/wire.rs` and its own `workspace.rs`.
pub fn news(hold: &Hold) -> HoldNews {
    let owed = |owed: &Owed| news::Owed { why: String::new(), new_evidence: owed.evidence < Some(hold.evidence) };
    HoldNews {
        run: hold.key.run,
        proof: hold.proof,
        evidence: hold.evidence,
        fault: hold.fault,
        owed: hold.owed.as_ref().map(owed),
        settlement: hold.outcome().map(|outcome| Settlement {
            outcome,
            snapshot: hold.exported.map(|_| String::new()),
            changes: hold.changes,
            attachments: hold.attachments.clone(),
        }),
    }
}

impl World {
    pub(super) fn hold(&self, run: usize) -> Arc<Hold> {
        self.runs[run].hold.clone().expect("a hold is taken or forestalled before anything else asks for it")
    }

    fn insert_hold(&mut self, run: usize, epoch: Option<u64>, state: HoldState) {
        let space = self.space_of(run);
        self.runs[run].hold = Some(Arc::new(Hold {
            key: HoldKey { company: CompanyId::INSTANCE, run: self.runs[run].id },
            task: String::new(),
            workspace: workspace_id(space),
            directory: self.setup.directories[space].then(Default::default),
            epoch,
            excludes: Vec::new(),
            fault: None,
            state,
            sandbox: None,
            proof: None,
            evidence: 0,
            save: 0,
            owed: None,
            untidy: false,
            exported: None,
            changes: Default::default(),
            attachments: Vec::new(),
        }));
    }

    /// The SQL refuses a workspace that is held. No workspaces overlap here, so recovery must never ask for one.
    pub(super) fn take(&mut self, run: usize) {
        if self.runs[run].hold.is_none() {
            let space = self.space_of(run);
            let is_free = self.spaces[space].latest.is_none_or(|other| self.hold(other).outcome().is_some());
            self.require(is_free, Promise::OneWriter, "a run was admitted to a workspace that is held");
            self.spaces[space].epoch += 1;
            self.spaces[space].latest = Some(run);
            self.insert_hold(run, Some(self.spaces[space].epoch), HoldState::Open);
        }
        let hold = self.hold(run);
        self.send(What::Confirm(run, hold.check_open().ok().and(hold.epoch)));
    }

    /// A hold that was never taken gets a tombstone, which refuses a late `TakeHold`.
    pub(super) fn begin_save(&mut self, run: usize) -> Arc<Hold> {
        if self.runs[run].hold.is_none() {
            self.insert_hold(run, None, HoldState::Settled(HoldOutcome::Unused));
            self.see(Sight::Forestalled);
        }
        self.update(run, Hold::begin_save)
    }

    /// Runs a rule on a hold, and keeps nothing if it refuses.
    pub(super) fn change(
        &mut self,
        run: usize,
        rule: impl FnOnce(&mut Hold) -> Result<(), Refusal>,
    ) -> Result<Arc<Hold>, Refusal> {
        let mut hold = Hold::clone(&self.hold(run));
        rule(&mut hold)?;
        Ok(self.commit_hold(run, hold))
    }

    pub(super) fn update(&mut self, run: usize, rule: impl FnOnce(&mut Hold)) -> Arc<Hold> {
        let mut hold = Hold::clone(&self.hold(run));
        rule(&mut hold);
        self.commit_hold(run, hold)
    }

    fn commit_hold(&mut self, run: usize, hold: Hold) -> Arc<Hold> {
        let (before, hold) = (self.hold(run), Arc::new(hold));
        let told = |hold: &Hold| (hold.proof, hold.evidence, hold.outcome(), hold.owed.is_some());
        if told(&hold) != told(&before) {
            self.send(What::Feed(run, news(&hold)));
        }
        self.runs[run].hold = Some(hold.clone());
        self.check_hold(run, &before);
        hold
    }

    pub(super) fn record_export(&mut self, run: usize, export: SnapshotId) -> Arc<Hold> {
        self.update(run, |hold| {
            if hold.exported.is_none() && hold.outcome().is_none() {
                hold.record_export(export, Default::default(), false);
            }
        })
    }

    /// The SQL moves a head only under the hold's epoch. Here it is a breach if the rules let an old one by.
    pub(super) fn settle_saved(&mut self, run: usize, save: u32) -> Result<Arc<Hold>, Refusal> {
        let (mut hold, space) = (Hold::clone(&self.hold(run)), self.space_of(run));
        let is_old = hold.epoch != Some(self.spaces[space].epoch);
        if is_old {
            self.see(Sight::OldEpoch);
        }
        hold.end_copier(&process(save));
        if hold.settle(HoldOutcome::Saved)? {
            let head = hold.exported.expect("a hold is saved with a snapshot");
            self.require(!is_old, Promise::OneWriter, "an old epoch moved the head");
            self.enter_landing(run, &hold, head);
            self.spaces[space].head = head;
        }
        Ok(self.commit_hold(run, hold))
    }

    pub(super) fn abandon(&mut self, run: usize, capture: &Capture) -> Result<Arc<Hold>, Refusal> {
        let mut hold = Hold::clone(&self.hold(run));
        if hold.owes_files() {
            if let Some(export) = capture.export {
                hold.record_export(export, Default::default(), false);
            }
            hold.abandon(capture.owed.clone(), false)?;
            self.enter_capture(run, capture);
            let attachment = capture.attached.map(|files| Uuid::from_u128(self.files_in(run, files).into()));
            hold.attachments.extend(attachment.filter(|new| !hold.attachments.contains(new)));
        }
        Ok(self.commit_hold(run, hold))
    }
}
