//! The preview of exactly which tasks, and afterwards the result for each.

use belay_client::bulk::{Entry, Outcome, Preview, Step, Target};
use belay_client::request_id;
use belay_wording::{action, capital, count, shorten, tally};
use maud::{Markup, html};

use super::{MOST, PACES, PATH, SKIP, Verb, encode, filter};
use crate::forms::actions::RESOLUTIONS;
use crate::forms::flow::refusal;
use crate::forms::sent::SHOWING;
use crate::forms::sheet::Field;
use crate::forms::{Pairs, Sent};
use crate::pages::links;
use crate::pages::parts::{Tone, badge, task_link, text};
use crate::{Page, Problem, Section, Visitor};

const TITLE: &str = "Many at once";
const EVIDENCE_CHARACTERS: usize = 120;

fn page(lead: &str, body: Markup) -> Page {
    Page::new(TITLE, Section::Inbox, html! { header.heading { div { h1 { (TITLE) } p.lead { (lead) } } } (body) })
}

fn address(query: &Pairs) -> String {
    filter::kept(query).with(SHOWING, request_id()).at(PATH)
}

fn tasks(amount: usize) -> String {
    count(amount as u64, "task")
}

pub fn preview(
    visitor: &Visitor,
    verb: Verb,
    query: &Pairs,
    (preview, skip): (&Preview, usize),
    refused: Option<(&Problem, &Pairs)>,
) -> Page {
    let (usable, others): (Vec<_>, Vec<_>) = preview.entries.iter().partition(|entry| entry.usable);
    let usable = usable.get(skip..).unwrap_or_default();
    let typed = refused.map(|(_, typed)| typed);
    let mut fields = vec![Field::menu("pace", "Pace", &PACES)];
    if verb == Verb::Resolve {
        fields.splice(0..0, [Field::one_of("resolution", "Resolution for each", &RESOLUTIONS), Field::note()]);
    }
    let body = html! {
        @if let Some((problem, _)) = refused { (refusal("Nothing was done.", problem)) }
        (filter::form(query))
        @if preview.cut {
            p.notice.warn {
                "More match than the " (MOST) " that one form takes. "
                a href=(filter::kept(query).with(SKIP, skip + MOST).at(PATH)) { "Show the next ones" }
            }
        }
        @if preview.entries.is_empty() { p.muted { "No task has an open action that matches." } }
        @if !usable.is_empty() {
            form.form.wide #form method="post" action=(address(query)) {
                (visitor.form_guard())
                fieldset {
                    legend { (capital(&tasks(usable.len()))) " to " (verb.label().to_lowercase()) }
                    @for entry in usable { (choice(entry, typed)) }
                }
                @for field in &fields { (field.draw(typed, None)) }
                div.buttons {
                    button.button.primary { (verb.label()) " the ticked tasks" }
                    a.button href=(links::INBOX) { "Go back" }
                }
            }
        }
        @if !others.is_empty() {
            section.card #others {
                h2 { "Left out: " (tasks(others.len())) }
                p.muted { "They match, but Belay does not offer you this step on them now." }
                table.rows { tbody {
                    @for entry in others.iter().take(MOST) {
                        tr { td { (task_link(&entry.action.task_id)) } td { (cause(entry)) } }
                    }
                } }
            }
        }
    };
    let page = page("Each task gets the ordinary call. One that moves on after this preview is left alone.", body);
    match refused {
        Some((problem, _)) => page.status(problem.status),
        None => page,
    }
}

fn cause(Entry { action, .. }: &Entry) -> Markup {
    html! {
        (action::title(action.cause()))
        @if !action.evidence.is_empty() { ": " (text(&shorten(&action.evidence, EVIDENCE_CHARACTERS))) }
    }
}

fn choice(entry: &Entry, typed: Option<&Pairs>) -> Markup {
    let value = encode(&entry.target());
    let is_ticked = typed.is_none_or(|typed| typed.all("target").any(|ticked| ticked == value));
    html! {
        label.choice {
            input type="checkbox" name="target" value=(value) checked[is_ticked];
            span { strong { (text(&entry.action.task_id)) } small { (cause(entry)) } }
        }
    }
}

fn meaning(outcome: &Outcome) -> (Tone, String) {
    match outcome {
        Outcome::Done | Outcome::Joined => (Tone::Good, String::new()),
        Outcome::MovedOn => (Tone::Plain, "It changed after the preview, so nothing was done.".into()),
        Outcome::Refused(refusal) => (Tone::Bad, Problem::from(refusal.clone()).sentence()),
        Outcome::Unknown(_) => (Tone::Warn, "Belay did not answer. It is safe to ask again.".into()),
        Outcome::NotTried => (Tone::Warn, "Its turn did not come.".into()),
    }
}

pub fn results(visitor: &Visitor, step: &Step, sent: &Sent, results: &[(Target, Outcome)]) -> Page {
    let is_left = |outcome: &Outcome| matches!(outcome, Outcome::Unknown(_) | Outcome::NotTried);
    let left: Vec<_> = results.iter().filter(|(_, outcome)| is_left(outcome)).map(|(target, _)| target).collect();
    let counts = tally(results.iter().map(|(_, outcome)| outcome.label(step)));
    let has_failed = results.iter().any(|(_, outcome)| outcome.is_failure());
    let body = html! {
        p.notice.good[!has_failed].warn[has_failed] role="status" { (counts) "." }
        section.card #results {
            table.rows {
                thead { tr { th { "Task" } th { "Result" } } }
                tbody {
                    @for (target, outcome) in results {
                        @let (tone, why) = meaning(outcome);
                        tr {
                            td { (task_link(&target.task_id)) }
                            td { (badge(tone, outcome.label(step))) " " (text(&why)) }
                        }
                    }
                }
            }
        }
        div.buttons {
            @if !left.is_empty() {
                form #form method="post" action=(address(&sent.seen)) {
                    (visitor.form_guard())
                    @for (name, value) in sent.typed.iter().filter(|pair| pair.0 != "target") {
                        input type="hidden" name=(name) value=(value);
                    }
                    @for target in &left { input type="hidden" name="target" value=(encode(target)); }
                    button.button.primary { "Go on with the " (tasks(left.len())) " left" }
                }
            }
            a.button href=(links::INBOX) { "Go to the inbox" }
            a.button href=(filter::kept(&sent.seen).at(PATH)) { "Preview again" }
        }
    };
    page("Each result acknowledges a request. A task's own page shows what comes of it.", body)
}
