//! The forms that settle an action or hand it on: ResolveAction, DelegateAction and ReconcileExecution.

use belay_api::authority::Operation;
use belay_api::recovery::*;

use super::sheet::{Choice, Field};
use super::subjects::{OnAction, standing_action, target};
use super::{Done, Failure, Form, Offer, Pairs, Risk, Sent, Sheet};
use crate::{Problem, Visitor};

/// The only pairs that ResolveAction takes.
pub const RESOLUTIONS: [Choice<(ActionOutcome, TaskStatus)>; 8] = {
    use ActionOutcome::{Blocked, Cancelled, FalsePositive, Restored};
    use TaskStatus::{Done, InReview, Todo};
    [
        Choice {
            value: "restored-todo",
            means: (Restored, Todo),
            label: "The cause is mended: run the task again",
            hint: "One continuation follows, with no new budget.",
        },
        Choice { value: "restored-done", means: (Restored, Done), label: "Mended, and the task is done", hint: "" },
        Choice {
            value: "restored-in-review",
            means: (Restored, InReview),
            label: "Mended, and the task goes to review",
            hint: "",
        },
        Choice {
            value: "blocked",
            means: (Blocked, TaskStatus::Blocked),
            label: "The task waits on a blocker",
            hint: "It needs a blocker that is open, and is continued when none is left.",
        },
        Choice {
            value: "false-positive-done",
            means: (FalsePositive, Done),
            label: "Nothing was wrong, and the task is done",
            hint: "",
        },
        Choice {
            value: "false-positive-in-review",
            means: (FalsePositive, InReview),
            label: "Nothing was wrong, and the task goes to review",
            hint: "",
        },
        Choice {
            value: "cancelled-done",
            means: (Cancelled, Done),
            label: "Not worth mending: close the task as done",
            hint: "",
        },
        Choice {
            value: "cancelled-in-review",
            means: (Cancelled, InReview),
            label: "Not worth mending: send the task to review",
            hint: "",
        },
    ]
};

pub struct Resolve;

impl Form for Resolve {
    const OFFER: Offer = Offer { operation: Operation::ResolveAction, path: "/forms/resolve", label: "Resolve" };
    type Subject = OnAction;

    async fn sheet(_: &Visitor, on: &OnAction) -> Result<Sheet, Problem> {
        let has_blockers = on.task.facts.as_ref().is_some_and(|facts| !facts.blocker_ids.is_empty());
        let resolutions = RESOLUTIONS.iter().filter(|it| has_blockers || it.means.0 != ActionOutcome::Blocked);
        let sheet = Sheet::new("This settles the action, and says what becomes of its task.");
        Ok(sheet.ask(Field::one_of("resolution", "Resolution", resolutions)).ask(Field::note()))
    }

    async fn call(visitor: &Visitor, sent: &Sent) -> Result<Done, Failure> {
        let (outcome, status) = sent.typed.chosen("resolution", &RESOLUTIONS)?;
        let RepairTarget { task_id, action_id, run_id } = target(&sent.seen);
        // An episode keeps one action through all its runs, and the call names no run.
        if standing_action(visitor, &sent.seen).await?.is_some_and(|action| action.run_id != run_id) {
            return Err(Failure::stale("another run of the task has failed"));
        }
        let request = ResolveActionRequest {
            request_id: sent.request_id(),
            task_id,
            action_id,
            outcome: outcome.into(),
            status: status.into(),
            note: sent.typed.text("note"),
        };
        visitor.repairs().resolve_action(request).await?;
        Ok(Done::Resolved)
    }
}

pub struct Delegate;

impl Form for Delegate {
    const OFFER: Offer = Offer { operation: Operation::DelegateAction, path: "/forms/delegate", label: "Delegate" };
    type Subject = OnAction;

    async fn sheet(_: &Visitor, OnAction { action, .. }: &OnAction) -> Result<Sheet, Problem> {
        let agent = Field::line("agent", "Agent").hint("Leave it empty to give the action back to the board.");
        let repair_task = Field::line("repair-task", "Repair task")
            .hint("Optional. The id of a task in which this is being mended. It confers no rights.");
        Ok(Sheet::new("The agent then owns the action, and may hand the task back once the cause is mended.")
            .saw("agent", &action.owner_agent_id)
            .saw("repair-task", &action.repair_task_id)
            .ask(agent.preset(&action.owner_agent_id))
            .ask(repair_task.preset(&action.repair_task_id)))
    }

    async fn call(visitor: &Visitor, sent: &Sent) -> Result<Done, Failure> {
        let says = |pairs: &Pairs, action: &Action| {
            pairs.get("agent") == action.owner_agent_id && pairs.get("repair-task") == action.repair_task_id
        };
        // The call carries no version. After a resend's first sending, the action is as it asks.
        let now = standing_action(visitor, &sent.seen).await?;
        if now.is_some_and(|action| !says(&sent.seen, &action) && !says(&sent.typed, &action)) {
            return Err(Failure::stale("the action was delegated meanwhile"));
        }
        let request = DelegateActionRequest {
            request_id: sent.request_id(),
            task_id: sent.seen.text("task"),
            action_id: sent.seen.text("action"),
            agent_id: sent.typed.text("agent"),
            repair_task_id: sent.typed.text("repair-task"),
        };
        visitor.repairs().delegate_action(request).await?;
        Ok(Done::Delegated)
    }
}

const EXECUTIONS: [Choice<Execution>; 3] = [
    Choice { value: "completed", means: Execution::Completed, label: "All of its work", hint: "" },
    Choice { value: "not-performed", means: Execution::NotPerformed, label: "None of it", hint: "" },
    Choice { value: "mixed", means: Execution::Mixed, label: "Some of it", hint: "Say which part, in the evidence." },
];

const SEQUELS: [Choice<TaskStatus>; 5] = [
    Choice {
        value: "todo",
        means: TaskStatus::Todo,
        label: "Continue it",
        hint: "One continuation follows, and is given your answer and your evidence.",
    },
    Choice { value: "done", means: TaskStatus::Done, label: "Done, with no replay", hint: "" },
    Choice { value: "in-review", means: TaskStatus::InReview, label: "In review, with no replay", hint: "" },
    Choice { value: "blocked", means: TaskStatus::Blocked, label: "Blocked, with no replay", hint: "" },
    Choice { value: "cancelled", means: TaskStatus::Cancelled, label: "Cancelled, with no replay", hint: "" },
];

pub struct ReconcileExecution;

impl Form for ReconcileExecution {
    const OFFER: Offer = Offer {
        operation: Operation::ReconcileExecution,
        path: "/forms/reconcile-execution",
        label: "Say what the run did",
    };
    type Subject = OnAction;

    async fn sheet(_: &Visitor, OnAction { action, .. }: &OnAction) -> Result<Sheet, Problem> {
        // Once it is settled with no replay, new evidence can only continue it.
        let is_open = action.outcome() == ActionOutcome::Unspecified;
        let sequels = SEQUELS.iter().filter(|sequel| is_open || sequel.means == TaskStatus::Todo);
        Ok(Sheet::new("Belay cannot know what this run did to the outside world. Find out there, and state it here.")
            .saw("outcome", action.outcome)
            .ask(Field::one_of("execution", "What the run did", &EXECUTIONS))
            .ask(Field::evidence("How you know"))
            .ask(Field::one_of("status", "What becomes of the task", sequels)))
    }

    fn risk(_: &Pairs) -> Option<Risk> {
        Some(Risk {
            warning: "The continuation acts on your word. If the run did more than you say, that may be done twice.",
            acknowledgement: "I accept the risk of a duplicate",
            only_with: Some(("status", "todo")),
        })
    }

    async fn call(visitor: &Visitor, sent: &Sent) -> Result<Done, Failure> {
        let (execution, status) =
            (sent.typed.chosen("execution", &EXECUTIONS)?, sent.typed.chosen("status", &SEQUELS)?);
        // To the server, this would be new evidence against a "no replay" that the person has not seen.
        let (seen, now) = (sent.seen.number::<i32>("outcome")?, standing_action(visitor, &sent.seen).await?);
        if status == TaskStatus::Todo && now.is_some_and(|action| action.outcome != seen) {
            return Err(Failure::stale("somebody has said meanwhile that the run is not to be replayed"));
        }
        let request = ReconcileExecutionRequest {
            request_id: sent.request_id(),
            target: Some(target(&sent.seen)),
            execution: execution.into(),
            evidence: sent.typed.text("evidence"),
            status: status.into(),
            stopped: false,
        };
        visitor.repairs().reconcile_execution(request).await?;
        Ok(if status == TaskStatus::Todo { Done::Reconciled } else { Done::NoReplay })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_valid_resolution_has_its_words() {
        assert_eq!(RESOLUTIONS.map(|choice| choice.means), belay_client::bulk::RESOLUTIONS);
    }
}
