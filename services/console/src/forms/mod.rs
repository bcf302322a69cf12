//! Everything in the console that changes something.
//!
//! A form is its fields, its warning and its call. [`flow`] does the rest, in the same way for all of them.

mod actions;
mod done;
mod effects;
mod flow;
mod gates;
mod many;
pub mod offers;
mod saves;
mod sent;
mod sheet;
mod subjects;
mod tasks;
mod worktrees;

use axum::Router;
use belay_api::authority::Operation;

use self::done::Done;
pub use self::done::notice;
use self::flow::{Failure, route};
use self::sent::{Pairs, Sent};
use self::sheet::{Risk, Sheet};
use self::subjects::Subject;
use crate::{App, Problem, Visitor};

/// Where a form is, and what the server must list for it to be offered.
#[derive(Clone, Copy)]
struct Offer {
    operation: Operation,
    path: &'static str,
    /// The words of its link, its heading and its button.
    label: &'static str,
}

trait Form: 'static {
    const OFFER: Offer;
    type Subject: Subject;

    /// What to ask, about the subject as it is now.
    fn sheet(visitor: &Visitor, subject: &Self::Subject) -> impl Future<Output = Result<Sheet, Problem>> + Send;

    /// What must be acknowledged before the call is made.
    fn risk(_seen: &Pairs) -> Option<Risk> {
        None
    }

    /// Asks for the change, about what the person saw and never about what is there now.
    fn call(visitor: &Visitor, sent: &Sent) -> impl Future<Output = Result<Done, Failure>> + Send;
}

pub fn routes() -> Router<App> {
    let forms = [
        route::<tasks::Retry>(),
        route::<tasks::Stop>(),
        route::<tasks::Say>(),
        route::<tasks::Reopen>(),
        route::<actions::Resolve>(),
        route::<actions::Delegate>(),
        route::<actions::ReconcileExecution>(),
        route::<saves::Recover>(),
        route::<saves::RetryExport>(),
        route::<saves::ConfirmStop>(),
        route::<saves::Reconstruct>(),
        route::<saves::RecordRepair>(),
        route::<saves::Abandon>(),
        route::<worktrees::RepairBaseRef>(),
        route::<worktrees::ReconcileBranch>(),
        route::<effects::Resolve>(),
        route::<effects::Replay>(),
        route::<effects::ResolveEmail>(),
        route::<gates::Pause>(),
        route::<gates::Resume>(),
    ];
    forms.into_iter().fold(many::routes(), Router::merge)
}
