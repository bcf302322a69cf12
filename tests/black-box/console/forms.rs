//! The console's forms, each reached from the page that offers it and sent as a browser would send it.

mod browser;
mod deciding;
mod effects;
mod gates;
mod many;
mod repairs;

use belay_api::authority::Role;
use url::form_urlencoded::Serializer;

use super::site::{Reply, Site, Visit};
use crate::effects::ledger::Ledger;
use crate::support::deciding::scenarios;
use crate::support::deployment::Deployment;

const TICKED: (&str, &str) = ("acknowledged", "yes");
const EVIDENCE: (&str, &str) = ("evidence", "I looked at the machine myself.");

/// A stack, and its owner at a console.
struct Seat<S> {
    stack: S,
    site: Site,
    owner: Visit,
}

impl<S> Seat<S> {
    async fn at(stack: S, deployment: fn(&S) -> &Deployment) -> Self {
        let site = Site::start(deployment(&stack)).await;
        Self { owner: site.sign_in(&deployment(&stack).token_text("acme", "owner")).await, site, stack }
    }

    /// The form behind a link of a task's page.
    async fn open(&self, task: &str, label: &str) -> Form<'_> {
        Form::behind(&self.owner, &task_page(task), label).await
    }
}

async fn ledger() -> Seat<Ledger> {
    Seat::at(Ledger::start().await, |ledger| &ledger.deployment).await
}

/// A new member's token.
async fn member(deployment: &Deployment, name: &str, role: Role) -> String {
    let owner = deployment.admin("owner");
    owner.put_member(name, role).await.unwrap();
    owner.create_token(name, &[]).await.unwrap().0
}

fn task_page(task: &str) -> String {
    format!("/task?{}", Serializer::new(String::new()).append_pair("id", task).finish())
}

/// The values of an attribute, in order, wherever they begin with `start`.
fn values(page: &str, attribute: &str, start: &str) -> Vec<String> {
    let opening = format!("{attribute}=\"");
    let values = page.split(&opening).skip(1).map(|rest| rest.split('"').next().unwrap().to_owned());
    values.filter(|value| value.starts_with(start)).map(|value| value.replace("&amp;", "&")).collect()
}

/// The address of the link that says `label`.
#[track_caller]
fn link(page: &str, label: &str) -> String {
    let (before, _) = page.split_once(&format!(">{label}…</a>")).unwrap_or_else(|| panic!("no {label:?} in {page}"));
    values(before, "href", "/forms/").pop().unwrap()
}

#[track_caller]
fn says(reply: &Reply, status: u16, words: &[&str]) {
    assert_eq!(reply.status, status, "{}", reply.body);
    for words in words {
        assert!(reply.body.contains(words), "no {words:?} in {}", reply.body);
    }
}

/// The first form of a page that changes something.
struct Form<'a> {
    visit: &'a Visit,
    page: String,
    action: String,
}

impl<'a> Form<'a> {
    #[track_caller]
    fn on(visit: &'a Visit, page: &str) -> Self {
        let action = values(page, "action", "/forms/").into_iter().find(|action| action.contains("showing="));
        Self { visit, action: action.unwrap_or_else(|| panic!("no form in {page}")), page: page.into() }
    }

    async fn at(visit: &'a Visit, path: &str) -> Self {
        let reply = visit.get(path).await;
        says(&reply, 200, &[]);
        Self::on(visit, &reply.body)
    }

    async fn behind(visit: &'a Visit, path: &str, label: &str) -> Self {
        Self::at(visit, &link(&visit.get(path).await.body, label)).await
    }

    /// What a field's radio buttons or checkboxes offer.
    fn choices(&self, name: &str) -> Vec<String> {
        values(&self.page, &format!("name=\"{name}\" value"), "")
    }

    /// Sends only what a person could have: fields that the page has, and choices that it offers.
    async fn send(&self, fields: &[(&str, &str)]) -> Reply {
        for (name, value) in fields {
            assert!(self.page.contains(&format!("name=\"{name}\"")), "no field {name:?} in {}", self.page);
            let is_choice =
                ["radio", "checkbox"].iter().any(|it| self.page.contains(&format!("{it}\" name=\"{name}\"")));
            assert!(!is_choice || self.choices(name).iter().any(|it| it == value), "no {value:?} in {}", self.page);
        }
        self.visit.post(&self.action, fields).await
    }

    /// Sends it twice at once and then again, as an impatient person does. Each must lead to the same notice.
    async fn succeeds(&self, fields: &[(&str, &str)], notice: &str) {
        let (first, second) = tokio::join!(self.send(fields), self.send(fields));
        for reply in [&first, &second, &self.send(fields).await] {
            says(reply, 303, &[]);
            assert_eq!(reply.location(), first.location());
        }
        says(&self.visit.get(first.location()).await, 200, &[notice]);
    }

    /// The same, once it has been refused without its acknowledgement.
    async fn succeeds_once_ticked(&self, deployment: &Deployment, fields: &[(&str, &str)], notice: &str) {
        let before = deployment.callers_events().await;
        says(&self.send(fields).await, 400, &["Nothing was done.", "tick the box"]);
        assert_eq!(deployment.callers_events().await, before);
        self.succeeds(&[fields, &[TICKED]].concat(), notice).await;
    }

    /// Sends a form that must change nothing, and say what happened meanwhile.
    async fn is_stale(&self, deployment: &Deployment, fields: &[(&str, &str)], changes: &[&str]) -> Reply {
        let before = deployment.callers_events().await;
        let reply = self.send(fields).await;
        says(&reply, 409, &[&["Things changed after you opened this"], changes].concat());
        assert_eq!(deployment.callers_events().await, before);
        reply
    }
}

#[tokio::test]
async fn tasks_and_their_actions_are_decided_by_forms() {
    scenarios!(ledger().await;
        deciding::a_retry_is_one_request_and_a_later_one_is_another,
        deciding::a_stale_retry_says_who_did_what,
        deciding::a_stop_means_the_run_that_was_seen,
        deciding::a_message_arrives_as_it_was_typed,
        deciding::reopening_means_the_version_that_was_seen,
        deciding::a_resolution_is_a_valid_pair_about_the_run_that_was_seen,
        deciding::a_delegation_overwrites_none_that_was_not_seen,
        deciding::a_continuation_after_an_unknown_outcome_is_acknowledged,
        deciding::a_viewer_is_offered_nothing_and_can_send_nothing,
        deciding::a_call_with_no_answer_is_offered_again_as_the_same_request,
    );
}

#[tokio::test]
async fn effects_gates_and_many_tasks_are_decided_by_forms() {
    scenarios!(ledger().await;
        many::a_group_is_retried_as_it_was_previewed,
        many::a_filter_resolves_with_a_result_for_each,
        many::what_is_malformed_or_too_much_is_refused,
        effects::only_a_retry_anyway_needs_an_acknowledgement,
        effects::a_staged_one_is_decided_phase_by_phase,
        effects::a_failed_one_is_replayed,
        effects::an_email_is_sent_only_if_its_mailbox_says_so,
        gates::a_pause_is_resumed_on_the_terms_that_were_seen,
        gates::a_fence_needs_an_acknowledgement,
    );
}
