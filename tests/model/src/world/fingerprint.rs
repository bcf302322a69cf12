//! A hash of all that can still make a difference in a world that the model check can reach.
//!
//! Times count from now, ids give way to indexes, counters that are only compared give way to the comparison, flights
//! have no order but the feed's, and a run that is over leaves almost nothing. Texts are left out, as are effects, the
//! company's settings and the time limit, which only the simulator has.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::mem::discriminant;

use belay_recovery::rules::continuation::{Continuation, ContinuationId};
use belay_recovery::rules::run::Run as Row;
use belay_recovery::rules::save::news::HoldNews;
use belay_recovery::rules::save::{Save, SaveState};
use belay_service::{RunId, Time};
use belay_workspace::hold::{Hold, Owed};

use super::job::{Job, Stage};
use super::{What, World};

struct Print<'a> {
    world: &'a World,
    hasher: DefaultHasher,
}

impl World {
    pub fn fingerprint(&self) -> u64 {
        let flight =
            |index: usize| (Print::of(self, |print| print.flight(&self.flights[index].what)), self.overtakes(index));
        let mut flights: Vec<_> = (0..self.flights.len()).map(flight).collect();
        flights.sort_unstable();
        Print::of(self, |print| {
            print.add((flights, self.breach, &self.books));
            (0..self.tasks.len()).for_each(|task| print.task(task));
            (0..self.runs.len()).for_each(|run| print.run(run));
        })
    }
}

impl<'a> Print<'a> {
    fn of(world: &'a World, parts: impl FnOnce(&mut Self)) -> u64 {
        let mut print = Self { world, hasher: DefaultHasher::new() };
        parts(&mut print);
        print.hasher.finish()
    }

    fn add(&mut self, part: impl Hash) {
        part.hash(&mut self.hasher);
    }

    /// All of the past is the same to a deadline.
    fn deadline(&mut self, time: impl Into<Option<Time>>) {
        self.add(time.into().map(|time| time.max(self.world.now) - self.world.now));
    }

    fn name(&mut self, run: Option<RunId>) {
        self.add(run.map(|id| self.world.index_of(id)));
    }

    fn task(&mut self, task: usize) {
        let (row, state) = (&self.world.tasks[task], self.world.state(task));
        let episode = state.task.episode.map(|it| (it.used, it.allowed, it.repairs, it.rate_limits, it.excused));
        self.add((row.made, state.task.facts.status, state.task.stopped, episode));
        self.add((state.runs.len(), state.continuations.len(), state.actions.len()));
        self.name(state.task.latest_run);
        row.agenda.into_iter().chain([state.task.reset_at]).for_each(|due| self.deadline(due));
        state.runs.iter().for_each(|run| self.row(run));
        state.continuations.iter().for_each(|continuation| self.continuation(continuation));
        // No rule reads their order.
        let actions = state.actions.iter().map(|action| {
            Print::of(self.world, |print| {
                print.add((action.cause, discriminant(&action.owner)));
                print.name(action.run);
            })
        });
        let sum = actions.fold(0, u64::wrapping_add);
        self.add(sum);
    }

    fn continuation(&mut self, it: &Continuation) {
        let all = self.world.tasks.iter().flat_map(|row| &row.state.continuations);
        let place = all.filter(|other| (other.queued_at, other.id) < (it.queued_at, it.id)).count();
        self.add((it.cause, it.instruction, discriminant(&it.state), it.wait_reason(), place));
        self.add((it.queued_at < self.world.now, it.offered_since().map(|since| self.world.now - since)));
        self.name(it.source);
        [it.queued_at, it.not_before, it.floor].into_iter().for_each(|time| self.deadline(time));
        self.deadline(it.turn_until());
    }

    fn row(&mut self, row: &Row) {
        self.name(Some(row.id));
        self.add((row.state.phase(), row.instruction, row.ended().map(|ended| (ended.ending, ended.result))));
        self.deadline(row.lease_until());
        self.add(row.is_unsettled());
        if let Some(save) = row.save.as_ref().filter(|_| row.is_unsettled()) {
            self.save(save);
        }
    }

    fn save(&mut self, save: &Save) {
        let (settings, now) = (&self.world.setup.settings, self.world.now);
        let takeovers = if let SaveState::Running { takeovers, .. } = save.state { takeovers } else { 0 };
        let settlement = save.settlement.as_ref().map(|it| (it.outcome, it.snapshot.is_some(), it.attachments.len()));
        self.add((save.state.phase(), takeovers, save.goal, save.attempts, save.rearms, settlement));
        self.add((save.failure.as_ref().map(|it| it.kind as u8), save.proof, save.evidence, save.evidence_tried));
        self.add(save.first_failure_at.map(|first| now - first));
        let rearm = settings.rearm_delays.get(save.rearms as usize).zip(save.rearmed_at).map(|(delay, at)| at + *delay);
        [save.due(), Some(save.leases_end), Some(save.floor), rearm].into_iter().for_each(|time| self.deadline(time));
    }

    fn run(&mut self, index: usize) {
        let (world, run) = (self.world, &self.world.runs[index]);
        let (book, row) = (run.book, world.state(run.task).run(run.id));
        self.add((run.task, row.map(|_| (book.is_continued, book.met_rate_limit))));
        let is_over = run.hold.as_ref().is_some_and(|hold| !hold.owes_files())
            && row.is_none_or(|row| !row.is_unsettled() && !row.has_accepted_result())
            && (!run.machine.is_alive && run.machine.fate.is_none())
            && world.flights.iter().all(|flight| flight.what.run() != Some(index));
        self.add((is_over, run.hold.is_some()));
        if is_over {
            return;
        }
        self.add((run.machine, book.is_launched, book.has_landed, book.secured, book.is_released));
        self.add((book.captured_with, book.rearms, book.may_fall_back));
        if let Some(hold) = &run.hold {
            let space = &world.spaces[world.space_of(index)];
            self.add((hold.epoch == Some(space.epoch), hold.filled().map(|filled| filled.base == space.head)));
            self.hold(index, hold);
        }
    }

    fn hold(&mut self, run: usize, hold: &Hold) {
        let sandbox = hold.sandbox.as_ref().map(|sandbox| (sandbox.state as u8, sandbox.filled.is_some()));
        let copier = hold.copier().map(|copier| self.world.hold(run).save - copier.pid);
        self.add((discriminant(&hold.state), hold.outcome(), sandbox, copier, hold.proof, hold.evidence));
        self.add((owed(hold.owed.as_ref()), hold.exported, &hold.attachments));
    }

    fn news(&mut self, news: &HoldNews) {
        let settlement = news.settlement.as_ref().map(|it| (it.outcome, it.snapshot.is_some(), it.attachments.len()));
        self.add((news.proof, news.evidence, settlement, news.owed.as_ref().map(|owed| owed.new_evidence)));
    }

    fn job(&mut self, job: &Job) {
        self.add((job.goal, job.spares_provider, discriminant(&job.stage)));
        if let Some(hold) = &job.seen {
            self.add(self.world.hold(job.run).save - job.save);
            self.hold(job.run, hold);
        }
        match &job.stage {
            Stage::Record(export) => self.add(export),
            Stage::Abandon(capture) => self.add((capture.export, capture.attached, owed(capture.owed.as_ref()))),
            Stage::Begin | Stage::Save | Stage::Copy | Stage::Prepare | Stage::GiveUp | Stage::Capture => {}
        }
    }

    fn offer(&mut self, task: usize, offer: Option<ContinuationId>) {
        self.add((task, offer.map(|id| self.world.state(task).continuation(id).is_some())));
    }

    fn flight(&mut self, what: &What) {
        let world = self.world;
        let attempt = what.attempt().map(|attempt| {
            let (generation, revision) = attempt.version;
            let save = world.save(attempt.run).map(|save| (save.generation == generation, save.revision == revision));
            (world.is_latest(attempt), save)
        });
        self.add((discriminant(what), what.run(), attempt));
        match what {
            What::Start(task, offer) => self.offer(*task, *offer),
            What::Confirm(_, epoch) => self.add(epoch.is_some()),
            What::Save(job, _) => self.job(job),
            What::Answer(_, Ok(news)) | What::Feed(_, news) => self.news(news),
            What::Answer(_, Err(refusal)) => self.add((refusal.reason, refusal.retry_after)),
            What::Repair(_, _, repair, findings) => {
                self.add((discriminant(repair), findings.has_copier, findings.has_other_holder));
                self.news(&findings.news);
            }
            What::Complete(_, sent) => self.add(sent),
            What::Take(_) | What::Register(_) | What::Fill(_) | What::Agent(_) => {}
            What::SeekProof(_) | What::SeekCopierEnd(_) => {}
        }
    }
}

fn owed(owed: Option<&Owed>) -> Option<Option<u32>> {
    owed.map(|owed| owed.evidence)
}
