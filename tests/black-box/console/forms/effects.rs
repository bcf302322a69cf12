//! The forms about an effect.

use belay_api::recovery::*;

use super::*;

const RESOLVE: &str = "Resolve the effect";

pub(super) async fn only_a_retry_anyway_needs_an_acknowledgement(seat: &mut Seat<Ledger>) {
    let ledger = &seat.stack;
    let (entry, _) = ledger.ended("posted", SendOutcome::Unknown).await;
    let (first, second) = (seat.open("posted", RESOLVE).await, seat.open("posted", RESOLVE).await);
    first.succeeds_once_ticked(&ledger.deployment, &[("decision", "retry-anyway")], "risk of a duplicate").await;
    let effect = ledger.effect(&entry).await;
    assert_eq!((effect.state(), effect.may_be_duplicated), (EffectState::Pending, true));

    ledger.attempt(&entry, "", SendOutcome::Unknown).await;
    let cancel = [("decision", "cancel"), ("note", "twice is enough")];
    let reply = second.is_stale(&ledger.deployment, &cancel, &["Effect decided", "Attempt 2"]).await;
    Form::on(&seat.owner, &reply.body).succeeds(&cancel, "The effect is cancelled").await;
    let effect = ledger.effect(&entry).await;
    assert_eq!((effect.state(), effect.attempt.unwrap().note.as_str()), (EffectState::Cancelled, "twice is enough"));
}

pub(super) async fn a_staged_one_is_decided_phase_by_phase(seat: &mut Seat<Ledger>) {
    let ledger = &seat.stack;
    let entry = ledger.entry("staged").await.with(|it| it.set_kind(EffectKind::FileTransfer));
    entry.queue(&ledger.platform).await.unwrap();
    for (phase, place, notice) in [("upload", "1 of 2", "goes on to its next"), ("post", "2 of 2", "it was delivered")]
    {
        ledger.attempt(&entry, phase, SendOutcome::Unknown).await;
        let form = seat.open("staged", RESOLVE).await;
        assert!(form.page.contains(place));
        form.succeeds(&[("decision", "delivered"), ("result", phase)], notice).await;
    }
    let effect = ledger.effect(&entry).await;
    assert_eq!((effect.state(), effect.results), (EffectState::Delivered, vec!["upload".into(), "post".into()]));
}

pub(super) async fn a_failed_one_is_replayed(seat: &mut Seat<Ledger>) {
    let (entry, _) = seat.stack.ended("rejected", SendOutcome::Rejected).await;
    seat.open("rejected", "Replay the effect").await.succeeds(&[("note", "unblocked")], "one more attempt").await;
    let effect = seat.stack.effect(&entry).await;
    assert_eq!((effect.state(), effect.attempts_allowed), (EffectState::Pending, 2));
}

pub(super) async fn an_email_is_sent_only_if_its_mailbox_says_so(seat: &mut Seat<Ledger>) {
    let ledger = &seat.stack;
    let entry = ledger.entry("mailed").await.with(|it| it.set_kind(EffectKind::Email));
    entry.queue(&ledger.platform).await.unwrap();
    ledger.attempt(&entry, "", SendOutcome::Unknown).await;
    let form = seat.open("mailed", "Resolve the email").await;
    let unread = form.send(&[("decision", "sent"), ("message-id", "<1@example.com>")]).await;
    says(&unread, 409, &["Nothing was done.", "VERIFIER_FAILED", "value=\"&lt;1@example.com&gt;\""]);
    assert_eq!(ledger.effect(&entry).await.state(), EffectState::Unknown);

    let form = Form::on(&seat.owner, &unread.body);
    form.succeeds_once_ticked(&ledger.deployment, &[("decision", "failed")], "recorded as failed").await;
    assert_eq!(ledger.effect(&entry).await.attempt.unwrap().decision(), EffectDecision::Failed);
}
