//! The forms about a task as a whole: Retry, Stop, a message and reopening.

use belay_api::authority::Operation;
use belay_api::recovery::*;

use super::sheet::Field;
use super::subjects::{get_task, latest_run};
use super::{Done, Failure, Form, Offer, Pairs, Risk, Sent, Sheet};
use crate::{Problem, Visitor};

const ANOTHER_RUN: &str = "the task has had another run";

pub struct Retry;

impl Form for Retry {
    const OFFER: Offer = Offer { operation: Operation::RetryTask, path: "/forms/retry", label: "Retry" };
    type Subject = Task;

    async fn sheet(_: &Visitor, task: &Task) -> Result<Sheet, Problem> {
        let lead = "Any owed save becomes due now. Unless the run left a result, one continuation follows.";
        Ok(Sheet::new(lead).saw("run", latest_run(task)).saw("decisions", task.decisions))
    }

    async fn call(visitor: &Visitor, sent: &Sent) -> Result<Done, Failure> {
        let (task_id, run_id) = (sent.seen.text("task"), sent.seen.text("run"));
        let expected_decisions = Some(sent.seen.number("decisions")?);
        let request = RetryTaskRequest { request_id: sent.request_id(), task_id, run_id, expected_decisions };
        let reply = visitor.repairs().retry_task(request).await?.into_inner();
        match reply.outcome() {
            RetryOutcome::Accepted => Ok(Done::Retried),
            RetryOutcome::Joined => Ok(Done::Joined),
            RetryOutcome::Stale if reply.task.as_ref().map(latest_run) == Some(sent.seen.get("run")) => {
                Err(Failure::stale("somebody has decided about the task meanwhile"))
            }
            RetryOutcome::Stale => Err(Failure::stale(ANOTHER_RUN)),
            RetryOutcome::NothingToRetry | RetryOutcome::Unspecified => {
                Err(Failure::stale("the task owes no save and cannot run, so there is nothing to retry"))
            }
        }
    }
}

pub struct Stop;

impl Form for Stop {
    const OFFER: Offer = Offer { operation: Operation::StopRun, path: "/forms/stop", label: "Stop" };
    type Subject = Task;

    async fn sheet(_: &Visitor, task: &Task) -> Result<Sheet, Problem> {
        let lead = "A live run ends, and Belay goes on to save its files. Nothing follows until a person's Retry or \
                    message.";
        let reason = Field::lines("reason", "Reason").hint("Optional. It is kept in the audit trail.");
        Ok(Sheet::new(lead).saw("run", latest_run(task)).ask(reason))
    }

    async fn call(visitor: &Visitor, sent: &Sent) -> Result<Done, Failure> {
        let (task_id, seen) = (sent.seen.text("task"), sent.seen.get("run"));
        // StopRun takes "no run" for "any run".
        if seen.is_empty() && !latest_run(&get_task(visitor, &task_id).await?).is_empty() {
            return Err(Failure::stale("the task has had its first run"));
        }
        let (request_id, reason) = (sent.request_id(), sent.typed.text("reason"));
        let request = StopRunRequest { request_id, task_id, run_id: seen.into(), reason };
        let task = visitor.recovery().stop_run(request).await?.into_inner().task.unwrap_or_default();
        if !seen.is_empty() && latest_run(&task) != seen {
            return Err(Failure::stale(ANOTHER_RUN));
        }
        Ok(if task.stopped { Done::Stopped } else { Done::Closed })
    }
}

pub struct Say;

impl Form for Say {
    const OFFER: Offer = Offer { operation: Operation::PostMessage, path: "/forms/say", label: "Leave a message" };
    type Subject = Task;

    async fn sheet(_: &Visitor, task: &Task) -> Result<Sheet, Problem> {
        let is_barred = task.actions.iter().any(|action| action.outcome() == ActionOutcome::NoReplay);
        let is_stranded = task.latest_run.as_ref().is_some_and(|run| {
            let is_saved = run.save.as_ref().is_some_and(|save| save.state() == SaveState::Complete);
            is_saved && run.result_state() == ResultState::Accepted
        });
        let undoes = if is_barred {
            "no-replay"
        } else if is_stranded {
            "result"
        } else {
            ""
        };
        let lead = "It is saved at once, for the task's next run. As a person's new instruction, it lifts a Stop and \
                    ends the episode.";
        Ok(Sheet::new(lead).saw("undoes", undoes).ask(Field::lines("text", "Message").required()))
    }

    fn risk(seen: &Pairs) -> Option<Risk> {
        let warning = match seen.get("undoes") {
            "no-replay" => {
                "The board ruled out a replay. A message lifts that, and the next run may do again what the last did."
            }
            "result" => "The last run's result is not committed. A message drops it, and the work may be done again.",
            _ => return None,
        };
        Some(Risk { warning, acknowledgement: "I want the task to run again", only_with: None })
    }

    async fn call(visitor: &Visitor, sent: &Sent) -> Result<Done, Failure> {
        let (task_id, text) = (sent.seen.text("task"), sent.typed.text("text"));
        let request = PostMessageRequest { request_id: sent.request_id(), task_id, text, origin: None };
        visitor.input().post_message(request).await?;
        Ok(Done::Said)
    }
}

pub struct Reopen;

impl Form for Reopen {
    const OFFER: Offer = Offer { operation: Operation::ReopenTask, path: "/forms/reopen", label: "Reopen" };
    type Subject = Task;

    async fn sheet(_: &Visitor, task: &Task) -> Result<Sheet, Problem> {
        let lead = "The task becomes todo, its episode ends and a Stop is lifted. No run starts.";
        Ok(Sheet::new(lead).saw("version", task.version))
    }

    fn risk(_: &Pairs) -> Option<Risk> {
        Some(Risk {
            warning: "A result that is not committed yet is dropped, and so is a continuation that waits. The next run \
                      may do again what earlier ones did.",
            acknowledgement: "I want the task to begin anew",
            only_with: None,
        })
    }

    async fn call(visitor: &Visitor, sent: &Sent) -> Result<Done, Failure> {
        let (task_id, expected_version) = (sent.seen.text("task"), Some(sent.seen.number("version")?));
        let request = ReopenTaskRequest { request_id: sent.request_id(), task_id, expected_version };
        visitor.recovery().reopen_task(request).await?;
        Ok(Done::Reopened)
    }
}
