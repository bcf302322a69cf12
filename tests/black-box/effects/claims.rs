//! The claim stream, and the rule that a connection is one connector's.

use belay_api::Reason;
use belay_api::authority::{PrincipalKind, PutServiceRequest};
use belay_api::recovery::*;
use belay_client::request_id;
use tonic::{Status, Streaming};

use super::ledger::*;
use crate::support::deciding::scenarios;
use crate::support::in_time;
use crate::support::input::{connection, from_outside, pages, put_connection, put_conversation, send, tie};
use crate::support::platform::{Platform, refused};

pub async fn all(ledger: &mut Ledger) {
    scenarios!(ledger;
        offers_come_oldest_first_within_the_window,
        an_offer_that_is_not_begun_comes_again,
        only_what_is_queued_and_due_is_offered,
        an_inactive_connection_is_offered_nothing,
        a_private_task_shows_its_connector_the_effect_alone,
        a_connector_has_no_part_in_anothers_connection,
    );
}

struct Offers(Streaming<ClaimEffectsResponse>);

impl Offers {
    async fn of(caller: &Platform, connection: &str, max_outstanding: u32) -> Result<Self, Status> {
        let request = ClaimEffectsRequest { connection_id: connection.into(), max_outstanding };
        Ok(Self(client(caller).claim_effects(request).await?.into_inner()))
    }

    async fn next(&mut self) -> Effect {
        in_time("an offer", self.0.message()).await.unwrap().unwrap().effect.unwrap()
    }

    async fn are(&mut self, keys: &[&str]) {
        for key in keys {
            assert_eq!(self.next().await.key, *key);
        }
    }
}

async fn offers_come_oldest_first_within_the_window(ledger: &mut Ledger) {
    let entry = ledger.entry("window").await;
    for key in ["z", "y", "x", "w"] {
        entry.keyed(key).queue(&ledger.platform).await.unwrap();
    }
    let mut first = Offers::of(&ledger.connector, "window", 2).await.unwrap();
    first.are(&["z", "y"]).await;
    // What the first stream had no room for is still free.
    let mut second = Offers::of(&ledger.connector, "window", 0).await.unwrap();
    second.are(&["x"]).await;
    entry.keyed("z").take(&ledger.connector).await.unwrap();
    first.are(&["w"]).await;
}

async fn an_offer_that_is_not_begun_comes_again(ledger: &mut Ledger) {
    let entry = ledger.queued("ignored").await;
    let mut offers = Offers::of(&ledger.connector, "ignored", 1).await.unwrap();
    let first = offers.next().await;
    assert_eq!(first.description, Some(entry.description.clone()));
    ledger.pass(REDELIVERY).await;
    assert_eq!(offers.next().await, first);

    // A closed stream's offers do not wait for that.
    let mut heir = Offers::of(&ledger.connector, "ignored", 1).await.unwrap();
    drop(offers);
    assert_eq!(heir.next().await, first);
    assert_eq!(ledger.history(&entry).await, []);
}

async fn only_what_is_queued_and_due_is_offered(ledger: &mut Ledger) {
    let (failed, _) = ledger.ended("choosy", SendOutcome::Failed).await;
    let [own, unknown, due] = ["own", "unknown", "due"].map(|key| failed.keyed(key));
    own.begin(&ledger.platform).await.unwrap();
    assert_eq!(pause(&own.complete(&ledger.platform, 1, SendOutcome::Failed).await.unwrap()), 0);
    unknown.queue(&ledger.platform).await.unwrap();
    ledger.attempt(&unknown, "", SendOutcome::Unknown).await;
    ledger.queued("another connection").await;

    let mut offers = Offers::of(&ledger.connector, "choosy", 10).await.unwrap();
    due.queue(&ledger.platform).await.unwrap();
    offers.are(&["due"]).await;
    ledger.reach_due_time(&failed).await;
    offers.are(&["hello"]).await;
    ledger.decide(&unknown, EffectDecision::RetryAnyway).await;
    offers.are(&["unknown"]).await;
}

async fn an_inactive_connection_is_offered_nothing(ledger: &mut Ledger) {
    let (entry, connector) = (ledger.entry("asleep").await, &ledger.connector);
    let set = |revision, active| put_connection(connector, Connection { revision, active, ..connection("asleep") });
    set(2, false).await.unwrap();
    let mut offers = Offers::of(connector, "asleep", 10).await.unwrap();

    // This prompt is pending only while the connection is inactive, so it is never offered.
    ledger.change("asleep", |facts| facts.question_id = "which?".into()).await;
    entry.keyed("prompt").with(|it| it.question_id = "which?".into()).queue(&ledger.platform).await.unwrap();
    entry.queue(&ledger.platform).await.unwrap();
    ledger.change("asleep", |facts| facts.question_id.clear()).await;
    set(3, true).await.unwrap();
    offers.are(&["hello"]).await;
}

async fn a_private_task_shows_its_connector_the_effect_alone(ledger: &mut Ledger) {
    let (entry, connector) = (ledger.entry("private").await, &ledger.connector);
    ledger.change("private", |facts| (facts.private, facts.responsible_person) = (true, "owner".into())).await;
    entry.queue(&ledger.owner).await.unwrap();
    let offer = Offers::of(connector, "private", 1).await.unwrap().next().await;
    assert_eq!(offer.description.unwrap().payload, "hello");
    assert_eq!(ledger.attempt(&entry, "", SendOutcome::Delivered).await.state(), EffectState::Delivered);

    assert_eq!(refused(connector.try_get("private").await), Reason::NotFound);
    assert_eq!(refused(pages(connector, "private").await), Reason::NotFound);
    assert_eq!(refused(entry.get(connector).await), Reason::NotFound);
    let other = entry.keyed("other");
    assert_eq!(ledger.refuses(&other, other.queue(connector)).await, Reason::NotFound);
    assert_eq!(ledger.refuses(&other, other.begin(connector)).await, Reason::NotFound);

    // Asking for a key does not tell whether the task exists.
    let nowhere = Entry { task: "missing".into(), ..other.clone() };
    let said = async |entry: &Entry| {
        let completion = entry.complete(connector, 1, SendOutcome::Delivered).await;
        [entry.take(connector).await.unwrap_err(), completion.unwrap_err()].map(|status| status.message().to_owned())
    };
    assert_eq!(said(&other).await, said(&nowhere).await);
}

async fn a_connector_has_no_part_in_anothers_connection(ledger: &mut Ledger) {
    let (owner, kind) = (ledger.deployment.admin("owner"), PrincipalKind::Connector.into());
    let request = PutServiceRequest { request_id: request_id(), name: "rival".into(), kind };
    owner.principals().put_service(request).await.unwrap();
    let rival = &ledger.deployment.client(owner.token_for("rival").await);
    put_connection(rival, connection("rival's")).await.unwrap();
    let (entry, untied) = (ledger.queued("ours").await, ledger.entry("untied").await);
    tie(&ledger.connector, "ours").await;

    let taken = Connection { revision: 9, active: false, ..connection("ours") };
    assert_eq!(ledger.refuses(&entry, put_connection(rival, taken)).await, Reason::NameTaken);
    assert_eq!(ledger.refuses(&entry, Offers::of(rival, "ours", 1)).await, Reason::NotFound);
    assert_eq!(ledger.refuses(&entry, entry.take(rival)).await, Reason::NotFound);
    assert_eq!(ledger.refuses(&entry, entry.begin(rival)).await, Reason::NotFound);
    assert_eq!(ledger.refuses(&untied, untied.queue(rival)).await, Reason::NotFound);
    assert_eq!(ledger.refuses(&entry, send(rival, from_outside("ours", "hello"))).await, Reason::NotFound);

    let on =
        |connection: &str| Some(Conversation { id: "c".into(), connection_id: connection.into(), owner: "".into() });
    assert_eq!(ledger.refuses(&untied, put_conversation(rival, "untied", on("ours"))).await, Reason::NotFound);
    for conversation in [on("rival's"), None] {
        assert_eq!(
            ledger.refuses(&entry, put_conversation(rival, "ours", conversation)).await,
            Reason::PermissionDenied
        );
    }
    assert_eq!(ledger.refuses(&entry, Offers::of(&ledger.platform, "ours", 1)).await, Reason::PermissionDenied);
    Offers::of(&ledger.connector, "ours", 1).await.unwrap().are(&["hello"]).await;

    entry.take(&ledger.connector).await.unwrap();
    assert_eq!(ledger.refuses(&entry, entry.renew(rival, 1)).await, Reason::EffectStale);
    assert_eq!(ledger.refuses(&entry, entry.complete(rival, 1, SendOutcome::Failed)).await, Reason::NotFound);
}
