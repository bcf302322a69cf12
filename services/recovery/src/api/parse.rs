//! From request messages to the rules' commands.

use std::time::Duration;

use belay_api::Refusal;
use belay_api::recovery::finish_run_request;
use belay_api::recovery::{FinishRunRequest, PutTaskRequest, TaskFacts, TaskStatus};
use belay_service::input;
use belay_service::setting::LONGEST;

use crate::rules::LONGEST_RETRY_AFTER;
use crate::rules::ending::Report;
use crate::rules::run::{Ending, NextStep};
use crate::rules::task::{Change, RetryPolicy, Status};

const FIELDS: [&str; 11] = [
    "title",
    "status",
    "agent_id",
    "workspace_id",
    "pool",
    "retry_policy",
    "time_limit",
    "responsible_person",
    "parent_id",
    "private",
    "grantees",
];
const MOST_CONTINUATIONS: u32 = 1_000;

pub fn changes(request: &PutTaskRequest) -> Result<Vec<Change>, Refusal> {
    let facts = request.facts.clone().unwrap_or_default();
    match request.update_mask.as_ref().filter(|mask| !mask.paths.is_empty()) {
        Some(mask) if mask.paths.len() > FIELDS.len() => {
            Err(input::invalid("update_mask", "name each field at most once"))
        }
        Some(mask) => mask.paths.iter().map(|field| change(&facts, field)).collect(),
        None => FIELDS.iter().map(|field| change(&facts, field)).collect(),
    }
}

fn change(facts: &TaskFacts, field: &str) -> Result<Change, Refusal> {
    Ok(match field {
        "title" => Change::Title(input::note(field, &facts.title)?),
        "status" if facts.status == i32::from(TaskStatus::Unspecified) => Change::Status(Status::Todo),
        "status" => {
            Change::Status(Status::from_wire(facts.status).ok_or_else(|| input::invalid(field, "be a TaskStatus"))?)
        }
        "agent_id" => Change::Agent(input::optional_id(field, &facts.agent_id)?),
        "workspace_id" => Change::Workspace(input::optional_uuid(field, &facts.workspace_id)?),
        "pool" => Change::Pool(input::optional_id(field, &facts.pool)?.unwrap_or_default()),
        "retry_policy" => {
            let policy = facts.retry_policy.unwrap_or_default();
            if policy.continuations.is_some_and(|count| count > MOST_CONTINUATIONS) {
                return Err(input::invalid("retry_policy.continuations", format!("be at most {MOST_CONTINUATIONS}")));
            }
            Change::Retry(RetryPolicy {
                continuations: policy.continuations,
                delay: millis("retry_policy.delay", policy.delay)?,
            })
        }
        "time_limit" => Change::TimeLimit(millis(field, facts.time_limit)?),
        "responsible_person" => Change::ResponsiblePerson(input::optional_id(field, &facts.responsible_person)?),
        "parent_id" => Change::Parent(input::optional_id(field, &facts.parent_id)?),
        "private" => Change::Private(facts.private),
        "grantees" => Change::Grantees(input::ids(field, &facts.grantees)?),
        _ => return Err(input::invalid("update_mask", format!("name only these fields: {}", FIELDS.join(", ")))),
    })
}

/// Durations are stored in milliseconds. Rounding up keeps a tiny limit from becoming none.
pub fn millis(field: &str, value: Option<prost_types::Duration>) -> Result<Option<Duration>, Refusal> {
    let duration = value.map(|value| input::duration(field, value, LONGEST)).transpose()?;
    Ok(duration.map(|duration| Duration::from_millis(duration.as_nanos().div_ceil(1_000_000) as u64)))
}

/// An ending is never refused for what it says: its text is cut to fit, and its retry-after is clamped.
pub fn report(request: &FinishRunRequest) -> Result<Report, Refusal> {
    match &request.report {
        Some(finish_run_request::Report::Result(result)) => {
            Ok(Report::success(NextStep::from_wire(result.next_step), input::cut_to_fit(&result.text)))
        }
        Some(finish_run_request::Report::Failure(failure)) => {
            let retry_after = failure.retry_after.map(|after| Duration::try_from(after).unwrap_or_default());
            let retry_after = retry_after.map(|after| after.min(LONGEST_RETRY_AFTER));
            Ok(Report::failure(Ending::from_wire(failure.ending), input::cut_to_fit(&failure.text), retry_after))
        }
        None => Err(input::invalid("report", "be a result or a failure")),
    }
}
