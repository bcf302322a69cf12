//! Pausing and resuming.

use std::time::Duration;

use belay_api::authority::Operation;
use belay_api::recovery::*;
use belay_api::time::duration;
use belay_wording::{capital, gate, now};
use maud::{Markup, html};

use super::offers::GateRight;
use super::sent::digest;
use super::sheet::{Choice, Field};
use super::{Done, Failure, Form, Offer, Pairs, Risk, Sent, Sheet, Subject};
use crate::pages::parts::{prose, text};
use crate::{Problem, Visitor};

pub struct Company;

impl Subject for Company {
    async fn find(visitor: &Visitor, _: &Pairs, _: Operation) -> Result<Option<Self>, Problem> {
        Ok(GateRight::of(visitor).await?.is_held().then_some(Self))
    }

    fn seen(&self) -> Pairs {
        Pairs::default()
    }

    fn facts(&self) -> Markup {
        html! {}
    }

    fn task(_: &Pairs) -> Option<&str> {
        None
    }
}

const SCOPES: [Choice<GateScope>; 5] = [
    Choice { value: "project", means: GateScope::Project, label: "A project", hint: "" },
    Choice { value: "agent", means: GateScope::Agent, label: "An agent", hint: "" },
    Choice { value: "account", means: GateScope::ProviderAccount, label: "A provider account", hint: "" },
    Choice { value: "subtree", means: GateScope::Subtree, label: "A task and its descendants", hint: "" },
    Choice { value: "company", means: GateScope::Company, label: "The whole company", hint: "" },
];

/// In minutes.
const LENGTHS: [Choice<Option<u64>>; 5] = [
    Choice { value: "", means: None, label: "Until somebody resumes it", hint: "" },
    Choice { value: "15m", means: Some(15), label: "15 minutes", hint: "" },
    Choice { value: "1h", means: Some(60), label: "1 hour", hint: "" },
    Choice { value: "4h", means: Some(4 * 60), label: "4 hours", hint: "" },
    Choice { value: "24h", means: Some(24 * 60), label: "24 hours", hint: "" },
];

pub struct Pause;

impl Form for Pause {
    const OFFER: Offer = Offer { operation: Operation::SetGate, path: "/forms/pause", label: "Pause" };
    type Subject = Company;

    async fn sheet(_: &Visitor, _: &Company) -> Result<Sheet, Problem> {
        let key = Field::line("key", "Its name")
            .hint("The project, agent, account or task, exactly as tasks spell it. Empty for the whole company.");
        Ok(Sheet::new(
            "No run starts behind a closed gate. Live runs and saves go on. It replaces a pause of the same.",
        )
        .ask(Field::one_of("scope", "What to pause", &SCOPES))
        .ask(key)
        .ask(Field::menu("length", "For how long", &LENGTHS))
        .ask(Field::lines("reason", "Reason").hint("Optional. Whoever finds a task waiting reads it.")))
    }

    async fn call(visitor: &Visitor, sent: &Sent) -> Result<Done, Failure> {
        let (scope, minutes) = (sent.typed.chosen("scope", &SCOPES)?, sent.typed.chosen("length", &LENGTHS)?);
        let gate = Gate {
            scope: scope.into(),
            key: sent.typed.text("key"),
            kind: GateKind::Pause.into(),
            reason: sent.typed.text("reason"),
            ..Default::default()
        };
        let duration = minutes.map(|minutes| duration(Duration::from_secs(60 * minutes)));
        visitor.gates().set_gate(SetGateRequest { request_id: sent.request_id(), gate: Some(gate), duration }).await?;
        Ok(Done::Paused)
    }
}

pub fn name_gate(gate: &Gate) -> Pairs {
    Pairs::default().with("scope", gate.scope).with("key", &gate.key).with("kind", gate.kind)
}

/// A gate has no version. This changes when somebody sets it anew, and not as Belay works through an outage.
fn terms(gate: &Gate) -> String {
    let until = gate.until_time.map(|time| time.to_string()).unwrap_or_default();
    let reason = if gate.outage.is_some() { "" } else { &gate.reason };
    digest([reason, &gate.person, &until]).to_string()
}

async fn closed_gate(visitor: &Visitor, named: &Pairs) -> Result<Option<Gate>, Problem> {
    let (scope, kind): (i32, i32) = (named.number("scope")?, named.number("kind")?);
    let mut request = ListGatesRequest { page_size: 1_000, page_token: String::new() };
    loop {
        let page = visitor.gates().list_gates(request.clone()).await?.into_inner();
        let found =
            page.gates.into_iter().find(|it| (it.scope, it.kind) == (scope, kind) && it.key == named.get("key"));
        if found.is_some() || page.next_page_token.is_empty() {
            return Ok(found);
        }
        request.page_token = page.next_page_token;
    }
}

impl Subject for Gate {
    async fn find(visitor: &Visitor, named: &Pairs, _: Operation) -> Result<Option<Self>, Problem> {
        if GateRight::of(visitor).await?.is_held() { closed_gate(visitor, named).await } else { Ok(None) }
    }

    fn seen(&self) -> Pairs {
        name_gate(self).with("terms", terms(self))
    }

    fn facts(&self) -> Markup {
        html! {
            dt { "Gate" } dd { (text(&gate::title(self))) }
            @if !self.reason.is_empty() { dt { "Reason" } dd { (prose(&self.reason)) } }
            dt { "Left alone" } dd { (text(&capital(&gate::opening(self, now())))) }
        }
    }

    fn task(_: &Pairs) -> Option<&str> {
        None
    }
}

pub struct Resume;

impl Form for Resume {
    const OFFER: Offer = Offer { operation: Operation::SetGate, path: "/forms/resume", label: "Resume" };
    type Subject = Gate;

    async fn sheet(_: &Visitor, gate: &Gate) -> Result<Sheet, Problem> {
        Ok(Sheet::new(match gate.outage {
            Some(_) => {
                "Belay opens this gate itself, gradually, once a probe succeeds. Resuming releases all its tasks now."
            }
            None => "The gate opens, and the tasks that wait for it are released in order.",
        }))
    }

    fn risk(seen: &Pairs) -> Option<Risk> {
        (seen.number::<i32>("kind").ok() == Some(GateKind::Fence.into())).then_some(Risk {
            warning: "The database was restored from a backup. Any open task may have run since that was taken, and \
                      may do the same work again.",
            acknowledgement: "I accept the risk of duplicates",
            only_with: None,
        })
    }

    async fn call(visitor: &Visitor, sent: &Sent) -> Result<Done, Failure> {
        let (scope, kind) = (sent.seen.number("scope")?, sent.seen.number("kind")?);
        // To the server no kind means every kind, a fence included.
        if kind == i32::from(GateKind::Unspecified) {
            return Err(Problem::bad_request("the form names no kind of gate").into());
        }
        if closed_gate(visitor, &sent.seen).await?.is_some_and(|gate| terms(&gate) != sent.seen.get("terms")) {
            return Err(Failure::stale("the gate was closed anew, on the terms below"));
        }
        let request = ClearGateRequest { request_id: sent.request_id(), scope, key: sent.seen.text("key"), kind };
        if visitor.gates().clear_gate(request).await?.into_inner().gates.is_empty() {
            return Err(Failure::stale("the gate is open already"));
        }
        Ok(Done::Resumed)
    }
}
