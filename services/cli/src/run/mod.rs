//! `belay run`: a complete small platform around one command.
//!
//! It decides nothing about recovery. It mirrors a task, starts each run that recovery admits, reports how the command
//! ended, and tells the user what Belay then did.

mod attempt;
mod command;
mod commentary;
pub mod narrate;
mod preflight;
mod report;
mod settle;
mod signals;
mod task;
mod unknown;

use std::path::PathBuf;

use belay_api::recovery::{Cause, Ending, NextStep, ResultState, Run, Task};
use belay_contain::Container;

pub use self::attempt::ending_of;
pub use self::report::{path_with_belay, report, reported};
use self::signals::Signals;
use crate::Exit;
use crate::args::RunArguments;
use crate::operate::with_advice;
use crate::output::{quoted, say};
use crate::session::Session;

/// So many signals end this process whatever it waits for. The stack still saves the run.
const INSISTENT: u32 = 3;

/// One call of `belay run`.
struct Platform {
    arguments: RunArguments,
    /// The real path of the directory.
    directory: PathBuf,
    task: String,
    session: Session,
    signals: Signals,
    /// Whether any save that this call reported had conflicts, or ended with its files not applied.
    unapplied: bool,
    /// Whether this call has taken part in an episode. From then on it is no new instruction.
    joined: bool,
    /// The last run whose save this call reported.
    reported: Option<String>,
    /// Whether this call ends because its continuation waits on an unknown effect.
    awaits_decision: bool,
}

pub async fn run(arguments: RunArguments) -> anyhow::Result<Exit> {
    let directory = preflight::directory(&arguments.dir)?;
    let signals = Signals::listen()?;
    let container = preflight::container(arguments.containment, &directory).await?;
    let session = tokio::select! {
        session = Session::for_run() => session?,
        () = signals.reach(1) => return Ok(Exit::Stopped),
    };
    let task =
        arguments.task.clone().unwrap_or_else(|| format!("run-{}", &uuid::Uuid::new_v4().simple().to_string()[..10]));
    let mut platform = Platform {
        arguments,
        directory,
        task,
        session,
        signals: signals.clone(),
        unapplied: false,
        joined: false,
        reported: None,
        awaits_decision: false,
    };
    let work = async {
        let exit = platform.run_to_the_end(container).await?;
        platform.mention_unknown_effects().await;
        anyhow::Ok(exit)
    };
    let exit = tokio::select! {
        exit = work => exit,
        () = signals.reach(INSISTENT) => Ok(Exit::Stopped),
    };
    match exit {
        Err(error) if signals.count() > 0 => {
            say!("{error:#}");
            Ok(Exit::Stopped)
        }
        exit => exit.map_err(|error| with_advice(error, &platform.task)),
    }
}

impl Platform {
    async fn run_to_the_end(&mut self, first: Container) -> anyhow::Result<Exit> {
        let workspace = self.bind_directory().await?;
        // From here on, giving up on an outage could throw a result away.
        self.session.persists = signals::none_yet;
        let mut container = Some(first);
        if let Some(exit) = self.take_up_task(&workspace).await? {
            return Ok(exit);
        }
        loop {
            let started = match self.take_turn(&workspace).await? {
                Ok(started) => started,
                Err(exit) => return Ok(exit),
            };
            self.joined = true;
            let container = match container.take() {
                Some(container) => container,
                None => Container::create(self.arguments.containment).await?,
            };
            let run = self.attempt(&started, container).await?;
            let (run, task) = match self.settle(&run).await? {
                Ok(settled) => settled,
                Err(exit) => return Ok(exit),
            };
            // Another call with the same --task may have taken the continuation already.
            let moved_on =
                !task.starting_run_id.is_empty() || task.latest_run.as_ref().is_some_and(|latest| latest.id != run.id);
            // A message that came during the run keeps its task open.
            let has_input = task.continuation.as_ref().is_some_and(|next| next.cause() == Cause::Message);
            if is_done(&run) && !has_input
                || run.ending() == Ending::Stopped
                || !(moved_on || task.continuation.is_some())
            {
                return Ok(self.outcome(&run, &task));
            }
        }
    }

    /// How this call ends when nothing follows `run`.
    fn outcome(&self, run: &Run, task: &Task) -> Exit {
        if is_done(run) {
            if self.unapplied { Exit::DoneWithAttachments } else { Exit::Done }
        } else if task.stopped || run.ending() == Ending::Stopped {
            self.stopped()
        } else {
            narrate::not_done(run, &self.task);
            Exit::NotDone
        }
    }

    fn stopped(&self) -> Exit {
        say!("task {} is stopped, and is not continued", quoted(&self.task));
        Exit::Stopped
    }
}

fn is_done(run: &Run) -> bool {
    run.result_state() == ResultState::Committed && run.next_step() == NextStep::Done
}
