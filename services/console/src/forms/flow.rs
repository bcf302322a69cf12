//! The life of any form: shown only if it is offered, sent as one request, and shown again if nothing came of it.
//!
//! The call goes first and the look at what changed comes after. Looking first would take a resend, whose first sending
//! made the change, for a stale form.

use axum::Router;
use axum::extract::Query;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::get;
use belay_api::Reason;
use belay_api::recovery::{AuditEntry, ListAuditRequest};
use belay_client::request_id;
use belay_wording::{capital, event, now};
use maud::{Markup, html};
use tonic::Status;

use super::sent::{AUDIT, Pairs, SHOWING, Sent};
use super::subjects::Subject;
use super::{Form, Sheet};
use crate::pages::links;
use crate::pages::parts::{folded, prose, text, time};
use crate::{App, Page, Posted, Problem, Section, Visitor};

/// How many of the newest changes a stale form lists.
const CHANGES: usize = 20;

pub enum Failure {
    /// What the person saw is no longer so.
    Stale(Problem),
    Refused(Problem),
}

impl Failure {
    pub fn stale(message: &str) -> Self {
        Self::Stale(Problem::new(StatusCode::CONFLICT, message))
    }
}

impl From<Problem> for Failure {
    fn from(problem: Problem) -> Self {
        use Reason::*;
        match problem.reason {
            Some(
                VersionConflict | ActionStale | ActionSettled | NewerRun | TaskChanged | InspectionStale | EffectStale
                | EffectSettled,
            ) => Self::Stale(problem),
            _ => Self::Refused(problem),
        }
    }
}

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        Problem::from(status).into()
    }
}

pub fn route<F: Form>() -> Router<App> {
    Router::new().route(F::OFFER.path, get(show::<F>).post(send::<F>))
}

/// A task's audit entries after a number, newest first.
async fn audit(visitor: &Visitor, task: &str, after: u64, at_most: usize) -> Result<Vec<AuditEntry>, Problem> {
    let request =
        ListAuditRequest { task_id: task.into(), after_number: after, page_size: at_most as u32, ..Default::default() };
    Ok(visitor.trail().list_audit(request).await?.into_inner().entries)
}

/// A form as it stands now.
struct Current {
    facts: Markup,
    sheet: Sheet,
    seen: Pairs,
    audit: u64,
}

impl Current {
    /// Absent unless the server offers the form to this visitor.
    async fn of<F: Form>(visitor: &Visitor, named: &Pairs) -> Result<Option<Self>, Problem> {
        // The number is read first, so that a change while the rest is read counts as unseen.
        let audit = match F::Subject::task(named) {
            Some(task) => audit(visitor, task, 0, 1).await?.first().map_or(0, |entry| entry.number),
            None => 0,
        };
        let Some(subject) = F::Subject::find(visitor, named, F::OFFER.operation).await? else { return Ok(None) };
        let sheet = F::sheet(visitor, &subject).await?;
        Ok(Some(Self { facts: subject.facts(), seen: subject.seen().and(sheet.seen.clone()), sheet, audit }))
    }

    fn differs_from(&self, seen: &Pairs) -> bool {
        self.seen.iter().any(|(name, value)| seen.get(name) != value)
    }

    fn draw<F: Form>(&self, visitor: &Visitor, showing: &str, typed: Option<&Pairs>) -> Markup {
        let address = self.seen.clone().with(AUDIT, self.audit).with(SHOWING, showing).at(F::OFFER.path);
        let risk = F::risk(&self.seen);
        let is_risky = risk.is_some_and(|risk| risk.only_with.is_none());
        html! {
            form.form #form method="post" action=(address) {
                (visitor.form_guard())
                p { (self.sheet.lead) }
                @if !self.facts.0.is_empty() { dl.facts { (self.facts) (self.sheet.facts) } }
                (self.sheet.draw(risk, typed))
                div.buttons {
                    button.button.primary[!is_risky].danger[is_risky] { (F::OFFER.label) }
                    a.button href=(origin::<F>(&self.seen, "")) { "Go back" }
                }
            }
        }
    }
}

/// The page from which a form is reached, and to which it leads.
fn origin<F: Form>(named: &Pairs, done: &str) -> String {
    match F::Subject::task(named) {
        Some(task) => links::to(links::TASK, &[("id", task), ("done", done)]),
        None => links::to(links::GATES, &[("done", done)]),
    }
}

fn page<F: Form>(named: &Pairs, body: Markup) -> Page {
    let section = if F::Subject::task(named).is_some() { Section::Tasks } else { Section::Gates };
    Page::new(F::OFFER.label, section, html! { header.heading { h1 { (F::OFFER.label) } } (body) })
}

fn not_offered<F: Form>(named: &Pairs) -> Markup {
    html! {
        p { "Belay does not offer you this now. It no longer applies, or it needs a right that you do not have." }
        p { a.button href=(origin::<F>(named, "")) { "See how things stand" } }
    }
}

async fn show<F: Form>(visitor: Visitor, Query(named): Query<Pairs>) -> Result<Page, Problem> {
    Ok(match Current::of::<F>(&visitor, &named).await? {
        Some(current) => page::<F>(&named, current.draw::<F>(&visitor, &request_id(), None)),
        None => page::<F>(&named, not_offered::<F>(&named)).status(StatusCode::FORBIDDEN),
    })
}

async fn send<F: Form>(visitor: Visitor, Query(seen): Query<Pairs>, Posted(typed): Posted<Pairs>) -> Response {
    let sent = Sent::new(&visitor, F::OFFER.path, seen, typed);
    let outcome = if F::risk(&sent.seen).is_some_and(|risk| risk.is_unacknowledged(&sent.typed)) {
        Err(Problem::bad_request("read the warning, and tick the box to acknowledge it").into())
    } else {
        F::call(&visitor, &sent).await
    };
    match outcome {
        Ok(done) => Redirect::to(&origin::<F>(&sent.seen, done.code())).into_response(),
        Err(failure) => show_again::<F>(&visitor, &sent, failure).await.into_response(),
    }
}

async fn show_again<F: Form>(visitor: &Visitor, sent: &Sent, failure: Failure) -> Page {
    let (said_stale, problem) = match failure {
        Failure::Stale(problem) => (true, problem),
        Failure::Refused(problem) => (false, problem),
    };
    let current = Current::of::<F>(visitor, &sent.seen).await;
    // With no answer the call may have been made, and only the same request can find that out safely.
    let is_unanswered = problem.status.is_server_error();
    let has_moved = match &current {
        Ok(Some(current)) => current.differs_from(&sent.seen),
        Ok(None) => problem.status == StatusCode::CONFLICT,
        Err(_) => false,
    };
    let is_stale = !is_unanswered && (said_stale || has_moved);
    let (heading, status) = match (is_unanswered, is_stale) {
        (true, _) => {
            ("Belay did not confirm this. It may have been done, and it is safe to send again.", problem.status)
        }
        (false, true) => ("Things changed after you opened this, so nothing was done.", StatusCode::CONFLICT),
        (false, false) => ("Nothing was done.", problem.status),
    };
    let changes = if is_stale { changes::<F>(visitor, &sent.seen).await } else { None };
    let body = html! {
        (refusal(heading, &problem))
        @if let Some(changes) = changes { (changes) }
        @match current {
            _ if is_unanswered => { (resend::<F>(visitor, sent)) }
            Ok(Some(current)) => { (current.draw::<F>(visitor, &request_id(), Some(&sent.typed))) }
            Ok(None) | Err(_) => { (not_offered::<F>(&sent.seen)) (words_typed(&sent.typed)) }
        }
    };
    page::<F>(&sent.seen, body).status(status)
}

pub fn refusal(heading: &str, problem: &Problem) -> Markup {
    html! {
        div.notice.bad role="alert" {
            p { strong { (heading) } }
            p { (text(&problem.sentence())) @if let Some(reason) = problem.reason { " " code { (reason.name()) } } }
        }
    }
}

/// The very same request, behind one button.
fn resend<F: Form>(visitor: &Visitor, sent: &Sent) -> Markup {
    html! {
        form.form #form method="post" action=(sent.seen.at(F::OFFER.path)) {
            (visitor.form_guard())
            @for (name, value) in sent.typed.iter() { input type="hidden" name=(name) value=(value); }
            (words_typed(&sent.typed))
            div.buttons {
                button.button.primary { "Send it again" }
                a.button href=(origin::<F>(&sent.seen, "")) { "Go back" }
            }
        }
    }
}

/// What somebody wrote is not lost with its form.
fn words_typed(typed: &Pairs) -> Markup {
    let words = ["text", "note", "reason", "evidence"].map(|name| typed.get(name));
    html! {
        @for words in words.into_iter().filter(|words| !words.is_empty()) {
            section.typed { h2 { "What you typed" } (prose(words)) }
        }
    }
}

/// Who did what since the form was shown, oldest first. The refusal stands by itself if the trail cannot be read.
async fn changes<F: Form>(visitor: &Visitor, seen: &Pairs) -> Option<Markup> {
    let entries = audit(visitor, F::Subject::task(seen)?, seen.number(AUDIT).ok()?, CHANGES + 1).await.ok()?;
    (!entries.is_empty()).then(|| {
        html! {
            section.card #changes {
                h2 { "What changed" }
                @if entries.len() > CHANGES { p.muted { "Earlier changes are in the task's audit trail." } }
                table.rows {
                    thead { tr { th { "When" } th { "Who" } th { "What" } } }
                    tbody {
                        @for entry in entries.iter().take(CHANGES).rev() {
                            tr {
                                td { (time(entry.time, now())) }
                                td { @if entry.actor_name.is_empty() { "Belay" } @else { (text(&entry.actor_name)) } }
                                td {
                                    (capital(&event::kind(&entry.kind)))
                                    div.muted { (folded(&format!("change-{}", entry.number), &entry.note)) }
                                }
                            }
                        }
                    }
                }
            }
        }
    })
}
