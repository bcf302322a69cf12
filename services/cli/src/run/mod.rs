//! `belay run`: a complete small platform around one command.
//!
//! It decides nothing about recovery. It mirrors a task, starts each run that recovery admits, reports how the command
//! ended, and tells the user what Belay then did.

mod attempt;
mod command;
pub mod narrate;
mod preflight;
mod settle;
mod signals;
mod task;

use std::path::PathBuf;
use std::time::Duration;

use belay_api::recovery::{Ending, NextStep, ResultState};
use belay_contain::Container;

use self::signals::Signals;
use crate::Exit;
use crate::args::RunArguments;
use crate::output::{quoted, say};
use crate::session::Session;

/// How long an outage a run outlasts, once Belay has answered at all.
const PATIENCE: Duration = Duration::from_mins(10);

/// One call of `belay run`.
struct Platform {
    arguments: RunArguments,
    /// The real path of the directory.
    directory: PathBuf,
    task: String,
    session: Session,
    signals: Signals,
    /// Whether any save that this call reported had conflicts.
    conflicts: bool,
}

pub async fn run(arguments: RunArguments) -> anyhow::Result<Exit> {
    let directory = preflight::directory(&arguments.dir)?;
    let signals = Signals::listen()?;
    let container = preflight::container(arguments.containment, &directory).await?;
    let session = tokio::select! {
        session = Session::open() => session?,
        () = signals.reach(1) => return Ok(Exit::Stopped),
    };
    let task =
        arguments.task.clone().unwrap_or_else(|| format!("run-{}", &uuid::Uuid::new_v4().simple().to_string()[..10]));
    let mut platform = Platform { arguments, directory, task, session, signals, conflicts: false };

    let workspace = platform.bind_directory().await?;
    platform.session.patience = PATIENCE;
    if let Some(exit) = platform.take_up_task(&workspace).await? {
        return Ok(exit);
    }
    platform.run_to_the_end(container).await
}

impl Platform {
    async fn run_to_the_end(&mut self, first: Container) -> anyhow::Result<Exit> {
        let mut container = Some(first);
        loop {
            let started = match self.take_turn().await? {
                Ok(started) => started,
                Err(exit) => return Ok(exit),
            };
            let container = match container.take() {
                Some(container) => container,
                None => Container::create(self.arguments.containment).await?,
            };
            let run = self.attempt(&started, container).await?;
            let (run, task) = match self.settle(&run).await? {
                Ok(settled) => settled,
                Err(exit) => return Ok(exit),
            };

            if run.result_state() == ResultState::Committed && run.next_step() == NextStep::Done {
                return Ok(if self.conflicts { Exit::DoneWithConflicts } else { Exit::Done });
            }
            if task.stopped || run.ending() == Ending::Stopped {
                return Ok(self.stopped());
            }
            // Another call with the same --task may have taken the continuation already.
            if task.continuation.is_none() && task.latest_run.as_ref().is_some_and(|latest| latest.id == run.id) {
                narrate::not_done(&run, &self.task);
                return Ok(Exit::NotDone);
            }
        }
    }

    fn stopped(&self) -> Exit {
        say!("task {} is stopped, and is not continued", quoted(&self.task));
        Exit::Stopped
    }
}
