//! The judge. It keeps its own account of what agents wrote, what landed, and which runs started for which cause, and
//! reads none of the counters by which the rules keep their promises.

use belay_recovery::rules::continuation::{Cause, ContinuationId};
use belay_recovery::rules::save::SaveState;
use belay_recovery::rules::{Event, EventKind, TaskState, action, effect};
use belay_service::{Goal, HoldOutcome, Time};
use belay_snapshot::SnapshotId;
use belay_workspace::hold::Hold;
use belay_workspace::sandbox::SandboxState;

use super::holds::Capture;
use super::sandbox::snapshot;
use super::worker::Attempt;
use super::{Run, World};

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum Promise {
    /// P1.
    OneWriter,
    /// P2.
    ProofBeforeTrust,
    /// P3.
    NoSilentLoss,
    /// P4.
    Settles,
    /// P5.
    Once,
    /// P6.
    UnknownStays,
    /// P7.
    NobodyStranded,
    /// Only the worker that claimed a save last may write it.
    OneWorker,
}

pub type Breach = (Promise, &'static str);

/// Something that a check must come across, or it shows little.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sight {
    Landed,
    Undone,
    /// A save came before `TakeHold`.
    Forestalled,
    TakenOver,
    /// A worker reported a failure after its attempt had passed on.
    VoidTicket,
    Rearmed,
    FellBack,
    /// A sandbox was written after the next run had taken its workspace.
    StaleWriter,
    /// A save tried to move the head after the next run had taken its workspace.
    OldEpoch,
    /// Files that a fallback had left owed were captured in full.
    CapturedLate,
    ResultLost,
    Continued,
    BudgetSpent,
    CopierKeptOut,
    CopierProvenDead,
    WaiterWoken,
    /// A Retry ended a wait.
    Hurried,
    Repaired,
    RepeatRefused,
    EffectDecided,
}

impl Sight {
    pub const ALL: [Self; 20] = {
        use Sight::*;
        [
            Landed,
            Undone,
            Forestalled,
            TakenOver,
            VoidTicket,
            Rearmed,
            FellBack,
            StaleWriter,
            OldEpoch,
            CapturedLate,
            ResultLost,
            Continued,
            BudgetSpent,
            CopierKeptOut,
            CopierProvenDead,
            WaiterWoken,
            Hurried,
            Repaired,
            RepeatRefused,
            EffectDecided,
        ]
    };
}

#[derive(Clone, Copy, Default, Hash)]
pub struct TaskBook {
    /// The runs that started with no person, since the last committed result or new instruction.
    continuations: u16,
    repairs: u16,
    /// The key of the effect that its runs try, and whether it has happened since a person last allowed it.
    pub effect: u32,
    pub has_happened: bool,
}

impl TaskBook {
    pub fn refill(&mut self) {
        (self.continuations, self.repairs) = (0, 0);
    }
}

#[derive(Clone, Copy, Default)]
pub struct RunBook {
    pub is_launched: bool,
    /// The continuation that it was confirmed for.
    pub consumed: Option<ContinuationId>,
    /// Whether its ending has caused a continuation.
    pub is_continued: bool,
    pub met_rate_limit: bool,
    pub has_landed: bool,
    /// How many of its files are in a head or an attachment.
    pub secured: u32,
    /// Whether a person has said that they have its files.
    pub is_released: bool,
    /// The most evidence that any capture began with.
    pub captured_with: Option<u32>,
    pub claims: u32,
    /// Whether the last claim has yet to be answered.
    pub is_claimed: bool,
    pub rearms: usize,
    /// Whether its files were refused, or the board gave up on them.
    pub may_fall_back: bool,
}

impl World {
    pub(super) fn require(&mut self, holds: bool, promise: Promise, otherwise: &'static str) {
        if !holds {
            self.breach.get_or_insert((promise, otherwise));
        }
    }

    pub(super) fn see(&mut self, sight: Sight) {
        self.sights |= 1 << sight as u32;
    }

    pub fn saw(&self, sight: Sight) -> bool {
        self.sights & (1 << sight as u32) != 0
    }

    /// Enters one of recovery's commits.
    pub(super) fn enter(&mut self, task: usize, before: &TaskState, after: &TaskState, events: &[Event]) {
        for new in after.runs.iter().filter(|run| before.run(run.id).is_none()) {
            self.runs.push(Run { id: new.id, task, hold: None, machine: Default::default(), book: Default::default() });
        }
        for new in after.continuations.iter().filter(|it| before.continuation(it.id).is_none()) {
            if let Some(source) = new.source.filter(|_| !matches!(new.cause, Cause::Requested | Cause::Retry)) {
                let source = self.index_of(source);
                let was_continued = std::mem::replace(&mut self.runs[source].book.is_continued, true);
                self.require(!was_continued, Promise::Once, "one ending caused two continuations");
            }
        }
        let moving = after.continuations.iter().filter(|it| it.is_open()).count()
            + after.runs.iter().filter(|run| run.is_live()).count();
        self.require(moving <= 1, Promise::Once, "a task has two runs that are live or to come");

        for event in events {
            if let Some(id) = event.run {
                self.enter_event(self.index_of(id), event.kind, after);
            }
        }
        let is_raised = action::board_decides(after) && !action::board_decides(before);
        if is_raised && self.books[task].continuations == self.setup.settings.continuations {
            self.see(Sight::BudgetSpent);
        }
    }

    fn enter_event(&mut self, run: usize, kind: EventKind, after: &TaskState) {
        let Run { id, task, book, .. } = self.runs[run];
        let is_settled = self.runs[run].hold.as_ref().is_some_and(|hold| hold.outcome().is_some());
        match kind {
            EventKind::RunConfirmed => self.enter_start(run, after),
            EventKind::ResultCommitted => {
                let why = "a result was committed, and its files did not land";
                self.require(book.has_landed || book.is_released, Promise::NoSilentLoss, why);
                self.books[task].refill();
            }
            EventKind::HoldSettled => {
                self.require(is_settled, Promise::OneWriter, "recovery freed a workspace that is held");
                if after.save(id).is_some_and(|save| save.state == SaveState::Lost) {
                    self.see(Sight::ResultLost);
                }
            }
            EventKind::SaveCompleted => {
                let why = "recovery forgot files that are owed";
                self.require(is_settled && !self.hold(run).owes_files(), Promise::NoSilentLoss, why);
            }
            EventKind::SaveRearmed => {
                self.runs[run].book.rearms += 1;
                self.require(book.rearms < self.setup.settings.rearm_delays.len(), Promise::Once, "a re-arm too many");
                self.see(Sight::Rearmed);
            }
            EventKind::RunUndone => self.see(Sight::Undone),
            EventKind::SaveTakenOver => self.see(Sight::TakenOver),
            EventKind::SaveFellBack => self.see(Sight::FellBack),
            _ => {}
        }
    }

    fn enter_start(&mut self, run: usize, after: &TaskState) {
        let consumed = after.run(self.runs[run].id).and_then(|row| after.continuation(row.continuation));
        let consumed = consumed.expect("a run starts from a continuation");
        let is_fresh = self.runs.iter().all(|other| other.book.consumed != Some(consumed.id));
        self.require(is_fresh, Promise::Once, "one continuation started two runs");
        self.runs[run].book.consumed = Some(consumed.id);
        let is_known = effect::unknown(after).next().is_none();
        self.require(is_known, Promise::UnknownStays, "a run started while an effect is unknown");

        // A repair that a rate limit cut short is still the same repair.
        let is_free = consumed.source.is_some_and(|source| self.runs[self.index_of(source)].book.met_rate_limit);
        let is_automatic = matches!(consumed.cause, Cause::FailedRun | Cause::UnsavedResult);
        let (book, settings) = (&mut self.books[self.runs[run].task], &self.setup.settings);
        book.continuations += u16::from(is_automatic);
        book.repairs += u16::from(consumed.cause == Cause::Repair && !is_free);
        let is_within = book.continuations <= settings.continuations && book.repairs <= settings.repairs;
        self.require(is_within, Promise::Once, "an episode had more runs than its budget");
        if is_automatic {
            self.see(Sight::Continued);
        }
    }

    /// Returns the claim's number. It voids every earlier one.
    pub(super) fn enter_claim(&mut self, run: usize, goal: Goal, opened_at: Time) -> u32 {
        let is_overdue = self.setup.give_up_after.is_some_and(|after| opened_at + after <= self.now);
        let book = &mut self.runs[run].book;
        (book.claims, book.is_claimed) = (book.claims + 1, true);
        let may_give_up = book.may_fall_back || is_overdue || book.rearms == self.setup.settings.rearm_delays.len();
        let why = "a save was given up with re-arms left";
        self.require(goal != Goal::Fallback || may_give_up, Promise::NoSilentLoss, why);
        self.runs[run].book.claims
    }

    pub(super) fn is_latest(&self, attempt: Attempt) -> bool {
        let book = self.runs[attempt.run].book;
        book.is_claimed && book.claims == attempt.claim
    }

    pub(super) fn files_in(&self, run: usize, id: SnapshotId) -> u32 {
        let files = (1..=self.runs[run].machine.files).rfind(|files| snapshot(run, *files) == id);
        files.expect("a hold's snapshots are of its own sandbox")
    }

    /// For files that are about to become the workspace's.
    fn check_trust(&mut self, run: usize, id: SnapshotId) {
        let machine = self.runs[run].machine;
        self.require(!machine.is_alive, Promise::ProofBeforeTrust, "the files of a live sandbox were applied");
        let why = "files were applied that were read before the sandbox stopped";
        self.require(self.files_in(run, id) == machine.files, Promise::ProofBeforeTrust, why);
    }

    pub(super) fn check_copier(&mut self, run: usize, id: SnapshotId) {
        self.check_trust(run, id);
        let is_alone = self.copiers().all(|(other, _)| self.space_of(other) != self.space_of(run));
        self.require(is_alone, Promise::OneWriter, "two copiers write one directory");
    }

    pub(super) fn enter_landing(&mut self, run: usize, hold: &Hold, head: SnapshotId) {
        self.check_trust(run, head);
        let old = self.spaces[self.space_of(run)].head;
        // A repeat changes nothing.
        let builds_on_it = old == head || hold.filled().is_some_and(|filled| filled.base == old);
        self.require(builds_on_it, Promise::NoSilentLoss, "a save overwrote another run's files");
        (self.runs[run].book.has_landed, self.runs[run].book.secured) = (true, self.files_in(run, head));
        self.see(Sight::Landed);
    }

    pub(super) fn enter_capture(&mut self, run: usize, capture: &Capture) {
        let files = capture.attached.map_or(0, |id| self.files_in(run, id));
        let book = &mut self.runs[run].book;
        book.secured = book.secured.max(files);
        book.captured_with = book.captured_with.max(capture.owed.as_ref().and_then(|owed| owed.evidence));
        if capture.owed.is_none() && capture.export.is_some() && self.hold(run).owed.is_some() {
            self.see(Sight::CapturedLate);
        }
    }

    /// After each commit of a hold.
    pub(super) fn check_hold(&mut self, run: usize, before: &Hold) {
        let outcome = self.hold(run).outcome();
        let is_final = before.outcome().is_none_or(|first| Some(first) == outcome);
        self.require(is_final, Promise::OneWriter, "a hold was settled twice");
        let is_copying = self.copiers().any(|(other, _)| other == run);
        self.require(outcome.is_none() || !is_copying, Promise::OneWriter, "a hold was freed under its copier");
        let is_true = outcome != Some(HoldOutcome::Lost) || self.runs[run].machine.is_destroyed;
        self.require(is_true, Promise::NoSilentLoss, "a sandbox that exists was called lost");
        self.check_files(run);
    }

    /// Every file is in a head or an attachment, or in a sandbox that Belay still keeps, or was destroyed by others.
    pub(super) fn check_files(&mut self, run: usize) {
        let (hold, Run { machine, book, .. }) = (self.hold(run), &self.runs[run]);
        let state = hold.sandbox.as_ref().map(|sandbox| sandbox.state);
        let is_kept = state == Some(SandboxState::InUse) && hold.owes_files();
        let is_taken_over = state == Some(SandboxState::Kept) && book.is_released;
        let is_safe = book.secured == machine.files || is_kept || is_taken_over || machine.is_destroyed;
        self.require(is_safe, Promise::NoSilentLoss, "a sandbox was let go with files that are nowhere else");
    }
}
