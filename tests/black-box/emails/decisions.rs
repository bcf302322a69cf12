//! An adapter's answers, and how the two decisions bear on each other.

use belay_api::Reason::*;
use belay_api::recovery::*;
use belay_api::verifier::{FindMessageRequest, FindMessageResponse, FoundMessage};
use belay_client::request_id;
use tonic::Status;

use super::office::{ANN, BOB, Email, Office, effects, mailbox, through};
use crate::support::deciding::scenarios;
use crate::support::in_time;
use crate::support::platform::refused;

pub async fn decisions(office: &mut Office) {
    scenarios!(office;
        an_adapter_is_asked_and_its_answer_is_checked,
        failed_is_final,
        of_two_competing_decisions_one_wins,
        an_email_takes_only_its_own_decisions,
    );
}

fn message(email: &Email) -> FoundMessage {
    let (message_id, effect_ids) = (email.id.clone(), vec![email.effect_id.clone()]);
    FoundMessage { message_id, folder: "Sent Items".into(), filed_as_sent: true, effect_ids }
}

fn found(mailbox: &str, messages: Vec<FoundMessage>) -> FindMessageResponse {
    FindMessageResponse { mailbox: mailbox.into(), messages }
}

fn of_kind(kind: EffectKind) -> EffectDescription {
    EffectDescription { kind: kind.into(), ..Default::default() }
}

async fn an_adapter_is_asked_and_its_answer_is_checked(office: &mut Office) {
    let email = office.email(Mailbox { user: "ann".into(), sent_folder: "Out".into(), ..through("adapter") }).await;
    let unsent = FoundMessage { filed_as_sent: false, ..message(&email) };
    let unmarked = FoundMessage { effect_ids: Vec::new(), ..message(&email) };
    let near = FoundMessage { message_id: format!("x{}", email.id), ..message(&email) };
    for (answer, reason, why) in [
        (Ok(found(BOB, vec![message(&email)])), EmailMismatch, "read another mailbox"),
        (Ok(found(ANN, vec![unsent.clone()])), EmailMismatch, "is not filed as sent"),
        (Ok(found(ANN, vec![near.clone()])), EmailMismatch, "has no message"),
        // One message must have it all.
        (Ok(found(ANN, vec![unsent.clone(), unmarked, near.clone()])), EmailMismatch, "Belay-Effect-Id"),
        (Err(Status::unavailable("the quota is spent")), VerifierFailed, "the quota is spent"),
    ] {
        tokio::join!(office.refuses(email.sent(), reason, why), async { office.adapter.next().await.answer(answer) });
    }

    let expected = FindMessageRequest {
        company_id: office.company().into(),
        connection_id: email.name.clone(),
        mailbox: ANN.into(),
        user: "ann".into(),
        secret: "mail".into(),
        sent_folder: "Out".into(),
        message_id: email.id.clone(),
    };
    tokio::join!(office.accepts(email.sent_as(&format!("<{}>", email.id))), async {
        let read = office.adapter.next().await;
        assert_eq!(read.request, expected);
        read.answer(Ok(found(ANN, vec![near, unsent, message(&email)])));
    });
}

async fn failed_is_final(office: &mut Office) {
    // It needs no read of the provider.
    let email = office.email(through("down")).await;
    assert_eq!(office.resolve(email.failed()).await.unwrap().state(), EffectState::Failed);
    let (mut connector, mut owner) = (effects(&office.connector), effects(&office.desk.owner));

    let replay = || ReplayEffectRequest { request_id: request_id(), target: email.target(), note: String::new() };
    assert_eq!(office.refusal(&email.name, connector.begin_effect(email.beginning())).await.reason, EffectSettled);
    assert_eq!(office.refusal(&email.name, owner.replay_effect(replay())).await.reason, EffectSettled);
    office.point(&email, mailbox(ANN)).await;
    office.dovecot.file(ANN, "Sent", &email.headers());
    assert_eq!(office.refusal(&email.name, office.resolve(email.sent())).await.reason, EffectSettled);

    // Left alone, this outcome would have the effect tried again.
    let before = office.get(&email.name).await.effect.unwrap();
    connector.complete_effect(email.completion(SendOutcome::Failed)).await.unwrap();
    let after = office.get(&email.name).await.effect.unwrap();
    let attempt = after.attempt.clone().unwrap();
    assert_eq!((attempt.outcome(), attempt.decision()), (SendOutcome::Failed, EffectDecision::Failed));
    assert_eq!(Effect { attempt: before.attempt.clone(), version: before.version, ..after }, before);
    assert_eq!(office.refusal(&email.name, owner.replay_effect(replay())).await.reason, EffectSettled);

    // Offers come oldest first, so the failed one would come before a new send.
    office.desk.pass(3_600).await;
    let anew = office.queue(&email.name, "invoice-again", of_kind(EffectKind::Email)).await;
    let claim = ClaimEffectsRequest { connection_id: email.name.clone(), max_outstanding: 10 };
    let mut offers = connector.claim_effects(claim).await.unwrap().into_inner();
    assert_eq!(in_time("an offer", offers.message()).await.unwrap().unwrap().effect.unwrap().id, anew.id);
}

async fn of_two_competing_decisions_one_wins(office: &mut Office) {
    let email = office.email(through("adapter")).await;
    let (sent, failed) = tokio::join!(office.resolve(email.sent()), async {
        let read = office.adapter.next().await;
        let failed = in_time("a decision during a read", office.resolve(email.failed())).await;
        read.answer(Ok(found(ANN, vec![message(&email)])));
        failed
    });
    assert_eq!((refused(sent), failed.unwrap().state()), (EffectSettled, EffectState::Failed));
    let effect = office.get(&email.name).await.effect.unwrap();
    assert_eq!((effect.state(), effect.results.len()), (EffectState::Failed, 0));
    assert_eq!(effect.attempt.unwrap().decision(), EffectDecision::Failed);
    assert_eq!(office.desk.deployment.events(&email.name, "effect_decided").await, 1);

    let email = office.email(mailbox(ANN)).await;
    office.dovecot.file(ANN, "Sent", &email.headers());
    let first = office.accepts(email.sent()).await;
    for request in [email.failed(), email.sent_as("another@acme.test")] {
        assert_eq!(office.refusal(&email.name, office.resolve(request)).await.reason, EffectSettled);
    }
    // The same decision again is no rival, and needs no second read.
    office.point(&email, through("down")).await;
    assert_eq!(office.desk.unchanged(&email.name, office.resolve(email.sent())).await.unwrap(), first);
}

async fn an_email_takes_only_its_own_decisions(office: &mut Office) {
    let email = office.email(mailbox(ANN)).await;
    office.dovecot.file(ANN, "Sent", &email.headers());
    for decision in [EffectDecision::MarkDelivered, EffectDecision::Cancel, EffectDecision::RetryAnyway] {
        let (request_id, target, decision) = (request_id(), email.target(), decision.into());
        let request = ResolveEffectRequest { request_id, target, decision, ..Default::default() };
        let refusal = office.refusal(&email.name, effects(&office.desk.owner).resolve_effect(request)).await;
        assert!(refusal.reason == WrongCause && refusal.message.contains("call ResolveEmail"), "{refusal:?}");
        office.refuses(ResolveEmailRequest { decision, ..email.sent() }, InvalidArgument, "sent or failed").await;
    }
    for request in [email.sent(), email.failed()] {
        let aimed = |target| ResolveEmailRequest { target: Some(target), ..request.clone() };
        let target = email.target().unwrap();
        office.refuses(aimed(EffectTarget { attempt: 2, ..target.clone() }), EffectStale, "is at attempt 1").await;
        office
            .refuses(aimed(EffectTarget { connection_id: "other".into(), ..target }), WrongConnection, "GetEffect")
            .await;
        let refusal = office.refusal(&email.name, effects(&office.connector).resolve_email(request)).await;
        assert_eq!(refusal.reason, NotFound, "a connector cannot decide on its own send");
    }

    let post = office.unknown(mailbox(ANN), of_kind(EffectKind::ChatPost)).await;
    for request in [post.sent(), post.failed()] {
        office.refuses(request, WrongCause, "is not an email").await;
    }
}
