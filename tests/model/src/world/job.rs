//! The steps of `SaveHold`, in the order of `work/save.rs` and `work/fallback.rs`.
//!
//! A job decides from the hold as it last saw it. No job joins or cancels another, so each behaves like a replica that
//! was taken for dead and is merely slow.

use std::sync::Arc;

use belay_api::{Reason, Refusal};
use belay_service::{Goal, HoldOutcome};
use belay_snapshot::SnapshotId;
use belay_workspace::hold::{Hold, Owed, Step};

use super::holds::{Capture, news};
use super::sandbox::process;
use super::worker::Attempt;
use super::{Luck, What, World};

#[derive(Clone)]
pub struct Job {
    pub run: usize,
    pub goal: Goal,
    pub spares_provider: bool,
    /// Its number among the hold's saves.
    pub save: u32,
    pub seen: Option<Arc<Hold>>,
    pub stage: Stage,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Stage {
    /// The request is on its way.
    Begin,
    /// Whatever [`Hold::next_step`] says. For a fallback, that is its last try at a better ending.
    Save,
    Record(SnapshotId),
    Copy,
    /// The first step of any goal but a save.
    Prepare,
    /// A fallback's last try has failed.
    GiveUp,
    Capture,
    Abandon(Capture),
}

/// The hold as a step left it, and the next stage unless that was the last.
type Progress = Result<(Arc<Hold>, Option<Stage>), Refusal>;

impl Job {
    pub fn new(run: usize, goal: Goal, spares_provider: bool) -> Self {
        Self { run, goal, spares_provider, save: 0, seen: None, stage: Stage::Begin }
    }

    pub fn mishaps(&self) -> &'static [Luck] {
        let Some(hold) = &self.seen else { return &[] };
        match self.stage {
            Stage::Save | Stage::Prepare if hold.copier().is_some() => &[Luck::Bad],
            Stage::Save if hold.proof.is_none() => &[Luck::Bad, Luck::Busy],
            Stage::Save if hold.exported.is_none() && hold.filled().is_some() => &[Luck::Bad, Luck::Refused],
            Stage::Prepare if hold.proof.is_none() => &[Luck::Bad],
            Stage::Copy | Stage::Capture => &[Luck::Bad],
            Stage::Begin | Stage::Save | Stage::Record(_) | Stage::Prepare | Stage::GiveUp | Stage::Abandon(_) => &[],
        }
    }
}

fn save_on(hold: Arc<Hold>) -> Progress {
    let next = (hold.next_step() != Step::Done).then_some(Stage::Save);
    Ok((hold, next))
}

impl World {
    pub(super) fn pursue(&mut self, mut job: Job, attempt: Option<Attempt>, luck: Luck) {
        let is_last_try = job.goal == Goal::Fallback && matches!(job.stage, Stage::Save | Stage::Copy);
        let progress = match job.seen.take() {
            Some(hold) => self.advance(&job, hold, luck),
            None => {
                let hold = self.begin_save(job.run);
                job.save = hold.save;
                if job.goal == Goal::Save { save_on(hold) } else { Ok((hold, Some(Stage::Prepare))) }
            }
        };
        let answer = match progress {
            Ok((hold, Some(stage))) => return self.send(What::Save(Job { seen: Some(hold), stage, ..job }, attempt)),
            Err(_) if is_last_try => {
                let seen = Some(self.hold(job.run));
                return self.send(What::Save(Job { seen, stage: Stage::GiveUp, ..job }, attempt));
            }
            Ok((hold, None)) => Ok(news(&hold)),
            Err(refusal) => Err(refusal),
        };
        if let Some(attempt) = attempt {
            self.send(What::Answer(attempt, answer));
        }
    }

    fn advance(&mut self, job: &Job, hold: Arc<Hold>, luck: Luck) -> Progress {
        let run = job.run;
        match &job.stage {
            Stage::Begin | Stage::Save => self.save_step(job, hold, luck),
            Stage::Record(export) => save_on(self.record_export(run, *export)),
            Stage::Copy if luck == Luck::Good => save_on(self.settle_saved(run, job.save)?),
            Stage::Copy => {
                self.update(run, |hold| hold.end_copier(&process(job.save)));
                Err(Reason::StorageFailed.because(""))
            }
            Stage::Prepare => match job.goal {
                Goal::Save | Goal::Fallback => self.fall_back(job, hold, luck),
                Goal::Capture if hold.owed.is_none() => Ok((hold, None)),
                Goal::Capture => Ok((self.stop_if_possible(run, hold, luck), Some(Stage::Capture))),
                Goal::Release => {
                    self.without_copier(run, hold, luck)?;
                    Ok((self.change(run, |hold| hold.release(false))?, None))
                }
            },
            Stage::GiveUp => Ok((self.without_copier(run, hold, luck)?, Some(Stage::Capture))),
            Stage::Capture => {
                let capture = self.capture(job, &hold, luck)?;
                Ok((hold, Some(Stage::Abandon(capture))))
            }
            Stage::Abandon(capture) => {
                let got_nothing_more = job.goal == Goal::Fallback && capture.export.is_none() && capture.owed.is_none();
                if got_nothing_more && self.hold(run).next_step() == Step::SettleLost {
                    return self.settle(run, HoldOutcome::Lost);
                }
                Ok((self.abandon(run, capture)?, None))
            }
        }
    }

    fn settle(&mut self, run: usize, outcome: HoldOutcome) -> Progress {
        Ok((self.change(run, |hold| hold.settle(outcome).map(drop))?, None))
    }

    fn save_step(&mut self, job: &Job, hold: Arc<Hold>, luck: Luck) -> Progress {
        let run = job.run;
        match hold.next_step() {
            Step::Stop(_) => save_on(self.stop(run, luck)?),
            Step::SettleUnused => {
                self.stop_if_possible(run, hold, luck);
                self.settle(run, HoldOutcome::Unused)
            }
            Step::SettleLost => self.settle(run, HoldOutcome::Lost),
            Step::Export(..) => match self.read(run, job.save, luck) {
                Ok(export) => Ok((hold, Some(Stage::Record(export)))),
                Err(refusal) => save_on(self.if_destroyed(run).ok_or(refusal)?),
            },
            Step::Apply(..) if hold.directory.is_none() => save_on(self.settle_saved(run, job.save)?),
            Step::Apply(_, export) => {
                self.without_copier(run, hold, luck)?;
                let hold = self.change(run, |hold| hold.claim_copier(&process(job.save)))?;
                self.check_copier(run, export);
                Ok((hold, Some(Stage::Copy)))
            }
            Step::Done => Ok((hold, None)),
        }
    }

    fn if_destroyed(&mut self, run: usize) -> Option<Arc<Hold>> {
        self.look(run).filter(|hold| hold.is_destroyed())
    }

    fn fall_back(&mut self, job: &Job, hold: Arc<Hold>, luck: Luck) -> Progress {
        if hold.outcome().is_some() {
            return Ok((hold, None));
        }
        let mut hold = self.without_copier(job.run, hold, luck)?;
        if !job.spares_provider {
            hold = self.stop_if_possible(job.run, hold, luck);
        }
        let next = match hold.next_step() {
            Step::Stop(_) | Step::Export(..) if job.spares_provider => {
                let capture = Capture { owed: Some(Owed { why: String::new(), evidence: None }), ..Capture::default() };
                return Ok((self.abandon(job.run, &capture)?, None));
            }
            Step::SettleUnused => return self.settle(job.run, HoldOutcome::Unused),
            Step::SettleLost | Step::Apply(..) => Stage::Save,
            Step::Stop(_) | Step::Export(..) | Step::Done => Stage::Capture,
        };
        Ok((hold, Some(next)))
    }

    fn capture(&mut self, job: &Job, hold: &Hold, luck: Luck) -> Result<Capture, Refusal> {
        if hold.filled().is_none() {
            return Ok(Capture::default());
        }
        let owed_unless = |is_all: bool| (!is_all).then(|| Owed { why: String::new(), evidence: Some(hold.evidence) });
        let read = match hold.exported.filter(|_| hold.outcome().is_none()) {
            Some(exported) => (luck == Luck::Good).then_some((None, exported)),
            None => self.read(job.run, job.save, luck).ok().map(|export| (Some(export), export)),
        };
        if let Some((export, attached)) = read {
            return Ok(Capture { export, attached: Some(attached), owed: owed_unless(hold.proof.is_some()) });
        }
        let now = self.hold(job.run);
        if now.owes_files() {
            now.check_current(job.save)?;
        }
        let is_gone = hold.is_destroyed() || self.if_destroyed(job.run).is_some();
        let earlier = hold.exported.filter(|_| hold.outcome().is_some());
        Ok(Capture { export: None, attached: earlier, owed: owed_unless(is_gone && earlier == hold.exported) })
    }
}
