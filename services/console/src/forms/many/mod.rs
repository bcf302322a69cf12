//! Many at once: Retry or resolve by filter. The preview's own form lists the tasks with what was seen of each, so the
//! filter is never asked twice and a task that came to match later is never touched.

mod filter;
mod view;

use std::num::NonZeroU32;
use std::time::Duration;

use axum::Router;
use axum::extract::Query;
use axum::routing::get;
use belay_api::authority::Operation;
use belay_api::recovery::{ActionOutcome, TaskStatus};
use belay_client::bulk::{Bulk, RATE, Step, Target};
use futures::StreamExt;

pub use self::filter::like;
use super::actions::RESOLUTIONS;
use super::sheet::Choice;
use super::{Pairs, Sent};
use crate::{App, Page, Posted, Problem, Visitor};

pub const PATH: &str = "/forms/many";

/// How many tasks one form may name.
const MOST: usize = 200;
/// How many a preview passes over. A Retry leaves some actions open, so the first ones may go on matching.
const SKIP: &str = "skip";

/// The answer must come within a request's deadline. The tasks whose turn has not come by then are offered again.
const WORKING_TIME: Duration = Duration::from_secs(40);

const PACES: [Choice<NonZeroU32>; 3] = [
    Choice { value: "usual", means: RATE, label: "10 tasks a second", hint: "" },
    Choice { value: "slow", means: NonZeroU32::new(2).unwrap(), label: "2 tasks a second", hint: "" },
    Choice { value: "fast", means: NonZeroU32::new(50).unwrap(), label: "50 tasks a second", hint: "" },
];

#[derive(Clone, Copy, PartialEq)]
pub enum Verb {
    Retry,
    Resolve,
}

const VERBS: [Choice<Verb>; 2] = [
    Choice { value: "retry", means: Verb::Retry, label: "Retry", hint: "" },
    Choice { value: "resolve", means: Verb::Resolve, label: "Resolve", hint: "" },
];

impl Verb {
    pub const ALL: [Self; 2] = [Self::Retry, Self::Resolve];

    fn of(query: &Pairs) -> Result<Self, Problem> {
        if query.get("step").is_empty() { Ok(Self::Retry) } else { query.chosen("step", &VERBS) }
    }

    pub fn label(self) -> &'static str {
        VERBS[self as usize].label
    }

    pub fn operation(self) -> Operation {
        self.any_step().operation()
    }

    /// A preview is the same for every resolution.
    fn any_step(self) -> Step {
        match self {
            Self::Retry => Step::Retry,
            Self::Resolve => {
                Step::Resolve { outcome: ActionOutcome::Restored, status: TaskStatus::Todo, note: String::new() }
            }
        }
    }

    fn step(self, typed: &Pairs) -> Result<Step, Problem> {
        Ok(match self {
            Self::Retry => Step::Retry,
            Self::Resolve => {
                let (outcome, status) = typed.chosen("resolution", &RESOLUTIONS)?;
                Step::Resolve { outcome, status, note: typed.text("note") }
            }
        })
    }
}

/// A checkbox's value. It is encoded, so a browser finds no line break in it to rewrite.
fn encode(target: &Target) -> String {
    let named = Pairs::default().with("task", &target.task_id).with("action", &target.action_id);
    named.with("run", &target.run_id).with("decisions", target.decisions).query()
}

fn decode(value: &str) -> Result<Target, Problem> {
    let seen = Pairs::from_query(value);
    let decisions = seen.number("decisions")?;
    Ok(Target { task_id: seen.text("task"), action_id: seen.text("action"), run_id: seen.text("run"), decisions })
}

pub fn routes() -> Router<App> {
    Router::new().route(PATH, get(preview).post(send))
}

fn bulk(visitor: &Visitor) -> Bulk {
    Bulk::new(visitor.recovery(), visitor.repairs())
}

async fn preview(visitor: Visitor, Query(query): Query<Pairs>) -> Result<Page, Problem> {
    previewed(&visitor, &query, None).await
}

async fn previewed(visitor: &Visitor, query: &Pairs, refused: Option<(&Problem, &Pairs)>) -> Result<Page, Problem> {
    let verb = Verb::of(query)?;
    let skip = if query.get(SKIP).is_empty() { 0 } else { query.number::<usize>(SKIP)? };
    let preview = bulk(visitor).preview(filter::parse(query)?, &verb.any_step(), skip.saturating_add(MOST)).await?;
    Ok(view::preview(visitor, verb, query, (&preview, skip), refused))
}

fn order(verb: Verb, typed: &Pairs) -> Result<(Step, Vec<Target>, NonZeroU32), Problem> {
    let targets: Vec<_> = typed.all("target").take(MOST + 1).map(decode).collect::<Result<_, _>>()?;
    if !(1..=MOST).contains(&targets.len()) {
        return Err(Problem::bad_request(format!("choose from 1 to {MOST} tasks")));
    }
    Ok((verb.step(typed)?, targets, typed.chosen("pace", &PACES)?))
}

async fn send(visitor: Visitor, Query(seen): Query<Pairs>, Posted(typed): Posted<Pairs>) -> Result<Page, Problem> {
    let (verb, sent) = (Verb::of(&seen)?, Sent::new(&visitor, PATH, seen, typed));
    let (step, targets, pace) = match order(verb, &sent.typed) {
        Ok(order) => order,
        Err(problem) => return previewed(&visitor, &sent.seen, Some((&problem, &sent.typed))).await,
    };
    let work = bulk(&visitor).run(sent.request(), step.clone(), targets, pace, tokio::time::sleep(WORKING_TIME));
    let results: Vec<_> = work.collect().await;
    Ok(view::results(&visitor, &step, &sent, &results))
}
