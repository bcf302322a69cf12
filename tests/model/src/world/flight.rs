//! Everything that is under way: messages, and processes between two steps. They may go on in any order, which is how
//! messages are reordered and processes are slow.

use std::fmt;

use belay_api::{Reason, Refusal};
use belay_recovery::rules::continuation::ContinuationId;
use belay_recovery::rules::repair::{Findings, Repair, Target};
use belay_recovery::rules::save::news::HoldNews;
use belay_service::Time;

use super::effects::Sent;
use super::job::{Job, Stage};
use super::worker::Attempt;
use super::{Exit, Fate, World};

#[derive(Clone)]
pub struct Flight {
    pub what: What,
    /// The simulator's plan for it. The model check has none.
    pub timing: Option<Timing>,
}

#[derive(Clone, Copy)]
pub struct Timing {
    pub arrives: Time,
    pub beats: Option<Time>,
}

/// The first number is a run's, but for `Start`, where it is a task's.
#[derive(Clone)]
pub enum What {
    /// `StartRun`, for an offer or for the platform's own reasons.
    Start(usize, Option<ContinuationId>),
    Take(usize),
    /// The answer to `TakeHold`: the epoch, unless the hold has closed.
    Confirm(usize, Option<u64>),
    Register(usize),
    Fill(usize),
    /// An agent at work, and then its `FinishRun`.
    Agent(usize),
    /// `SaveHold` and the work on it, with the worker that waits for the answer, if one still does.
    Save(Job, Option<Attempt>),
    Answer(Attempt, Result<HoldNews, Refusal>),
    Feed(usize, HoldNews),
    SeekProof(usize),
    SeekCopierEnd(usize),
    /// A repair between its look at the hold and its commit.
    Repair(usize, Target, Repair, Findings),
    Complete(usize, Sent),
}

/// How a step goes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Luck {
    Good,
    /// The provider, the disk or the kernel fails it this once.
    Bad,
    /// The same, with a retry-after.
    Busy,
    /// The files are refused for good.
    Refused,
    /// For a fill.
    Meets(Fate),
    /// For an agent.
    Ends(Exit),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// The message is lost, or the process that had it is killed.
    Lose,
    /// It arrives, and will again.
    Repeat,
    /// The worker gives up on a save that goes on.
    TimeOut,
    /// The worker is killed, and what it asked for goes on.
    Crash,
}

impl From<What> for Flight {
    fn from(what: What) -> Self {
        Self { what, timing: None }
    }
}

impl What {
    pub fn run(&self) -> Option<usize> {
        match self {
            Self::Start(..) => None,
            Self::Save(job, _) => Some(job.run),
            Self::Answer(attempt, _) => Some(attempt.run),
            Self::Take(run) | Self::Confirm(run, _) | Self::Register(run) | Self::Fill(run) | Self::Agent(run) => {
                Some(*run)
            }
            Self::Feed(run, _) | Self::SeekProof(run) | Self::SeekCopierEnd(run) => Some(*run),
            Self::Repair(run, ..) | Self::Complete(run, _) => Some(*run),
        }
    }

    pub fn attempt(&self) -> Option<Attempt> {
        match self {
            Self::Save(_, attempt) => *attempt,
            Self::Answer(attempt, _) => Some(*attempt),
            _ => None,
        }
    }

    /// Offers and the feed are delivered until they are consumed, and searches resume after a restart, so losing one
    /// only delays it. A receipt answers the repeat of a person's request.
    pub fn faults(&self) -> &'static [Fault] {
        use Fault::*;
        match self {
            Self::Start(_, Some(_)) | Self::Feed(..) => &[Repeat],
            Self::Take(_) | Self::Confirm(..) | Self::Agent(_) | Self::Complete(..) => &[Lose, Repeat],
            Self::Register(_) | Self::Fill(_) => &[Lose],
            Self::Save(Job { stage: Stage::Begin, .. }, Some(_)) => &[Lose, Repeat, TimeOut, Crash],
            Self::Save(_, Some(_)) => &[Lose, TimeOut, Crash],
            Self::Save(_, None) => &[Lose],
            Self::Answer(..) => &[Lose, Repeat, Crash],
            Self::Start(_, None) | Self::SeekProof(_) | Self::SeekCopierEnd(_) | Self::Repair(..) => &[],
        }
    }

    /// The ways in which its next step can fail.
    pub fn mishaps(&self) -> &'static [Luck] {
        if let Self::Save(job, _) = self { job.mishaps() } else { &[] }
    }
}

impl World {
    /// How many earlier events of the same hold this flight would overtake in the feed.
    pub fn overtakes(&self, flight: usize) -> usize {
        let What::Feed(run, _) = self.flights[flight].what else { return 0 };
        self.flights[..flight].iter().filter(|earlier| matches!(earlier.what, What::Feed(it, _) if it == run)).count()
    }

    /// Whether it is news of a run that recovery has finished with.
    pub fn is_old_news(&self, flight: usize) -> bool {
        let What::Feed(run, _) = self.flights[flight].what else { return false };
        self.state(self.runs[run].task).run(self.runs[run].id).is_none_or(|row| !row.is_unsettled())
    }

    pub(super) fn arrive(&mut self, what: What, luck: Luck) {
        match what {
            What::Start(task, offer) => self.start(task, offer),
            What::Take(run) => self.take(run),
            What::Confirm(run, epoch) => self.confirm(run, epoch),
            What::Register(run) => self.register(run),
            What::Fill(run) => self.fill(run, if let Luck::Meets(fate) = luck { Some(fate) } else { None }),
            What::Agent(run) => self.finish(run, if let Luck::Ends(exit) = luck { exit } else { Exit::Done }),
            What::Save(job, attempt) => self.pursue(job, attempt, luck),
            What::Answer(attempt, answer) => self.record(attempt, answer),
            What::Feed(run, news) => self.follow(run, &news),
            What::SeekProof(run) => _ = self.stop(run, Luck::Good),
            What::SeekCopierEnd(run) => self.clear_ended_copier(run),
            What::Repair(run, target, repair, findings) => self.commit_repair(run, target, &repair, &findings),
            What::Complete(run, sent) => self.complete_effect(run, sent),
        }
    }

    pub(super) fn strike(&mut self, flight: usize, fault: Fault) {
        let what = self.flights.remove(flight).what;
        if let (Some(attempt), Fault::Lose | Fault::TimeOut) = (what.attempt(), fault) {
            self.send(What::Answer(attempt, Err(Reason::Unavailable.because(""))));
        }
        match (fault, &what) {
            (Fault::Lose, _) => {}
            (_, What::Save(job, _)) => self.send(What::Save(job.clone(), None)),
            (Fault::Repeat, _) => self.send(what.clone()),
            (Fault::TimeOut | Fault::Crash, _) => {}
        }
        if fault == Fault::Repeat {
            self.arrive(what, Luck::Good);
        }
    }

    pub(super) fn beat(&mut self, flight: usize) {
        match &self.flights[flight].what {
            What::Agent(run) => self.heartbeat(*run),
            what => {
                if what.attempt().is_some_and(|attempt| !self.renew(attempt)) {
                    self.strike(flight, Fault::Crash);
                }
            }
        }
    }

    pub(super) fn restart(&mut self) {
        while let Some(flight) = self.flights.iter().position(|flight| flight.what.attempt().is_some()) {
            self.strike(flight, Fault::Crash);
        }
        self.hearing_since = self.now;
    }
}

impl fmt::Display for What {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let told = |news: &HoldNews| {
            let outcome = news.settlement.as_ref().map(|settlement| settlement.outcome);
            format!("{outcome:?}, evidence {}, owed {}", news.evidence, news.owed.is_some())
        };
        if let Some(run) = self.run() {
            write!(f, "run {run}: ")?;
        }
        match self {
            Self::Start(task, offer) => write!(f, "task {task}: StartRun, for an offer: {}", offer.is_some()),
            Self::Take(_) => write!(f, "TakeHold"),
            Self::Confirm(_, epoch) => write!(f, "confirm with epoch {epoch:?}"),
            Self::Register(_) => write!(f, "RegisterSandbox"),
            Self::Fill(_) => write!(f, "FillSandbox"),
            Self::Agent(_) => write!(f, "agent"),
            Self::Save(job, _) => write!(f, "{:?} {} at {:?}", job.goal, job.save, job.stage),
            Self::Answer(attempt, Ok(news)) => write!(f, "answer to claim {} ({})", attempt.claim, told(news)),
            Self::Answer(attempt, Err(why)) => write!(f, "answer to claim {} ({:?})", attempt.claim, why.reason),
            Self::Feed(_, news) => write!(f, "feed ({})", told(news)),
            Self::SeekProof(_) => write!(f, "search for a proof"),
            Self::SeekCopierEnd(_) => write!(f, "search for the copier's end"),
            Self::Repair(_, _, repair, _) => write!(f, "{repair:?}"),
            Self::Complete(_, sent) => write!(f, "CompleteEffect {sent:?}"),
        }
    }
}
