//! ResolveEffect and ReplayEffect, on plain effects, staged ones and prompts.

use belay_api::Reason;
use belay_api::authority::{Operation, Role};
use belay_api::recovery::EffectDecision::{Cancel, MarkDelivered, Replay, RetryAnyway};
use belay_api::recovery::SendOutcome::{Delivered, Failed, Rejected, Unknown};
use belay_api::recovery::*;
use futures::future::join_all;

use super::ledger::*;
use crate::support::deciding::scenarios;
use crate::support::platform::refused;

const RESOLUTIONS: [EffectDecision; 3] = [MarkDelivered, Cancel, RetryAnyway];

pub async fn all(ledger: &mut Ledger) {
    scenarios!(ledger;
        each_resolution_is_kept_with_its_attempt,
        retry_anyway_buys_one_send,
        a_failed_effect_is_replayed_once_for_each_attempt_number,
        a_decision_is_refused_in_any_other_state,
        a_decision_on_what_the_effect_no_longer_is_is_refused,
        of_racing_decisions_one_wins,
        only_a_person_with_the_grant_decides,
        only_the_unknown_phase_of_a_transfer_is_repeated,
        a_phase_that_is_marked_delivered_hands_on_its_result,
        a_prompt_is_not_sent_once_its_question_has_closed,
    );
}

async fn each_resolution_is_kept_with_its_attempt(ledger: &mut Ledger) {
    for (decision, state, results) in [
        (MarkDelivered, EffectState::Delivered, &["as seen"][..]),
        (Cancel, EffectState::Cancelled, &[]),
        (RetryAnyway, EffectState::Pending, &[]),
    ] {
        let (entry, unknown) = ledger.ended(&format!("{decision:?}"), Unknown).await;
        let first = ledger.decide(&entry, decision).await;
        let effect = ledger.effect(&entry).await;
        assert_eq!((effect.state(), effect.may_be_duplicated), (state, decision == RetryAnyway));
        assert_eq!(effect.results, results);
        let attempt = effect.attempt.unwrap();
        assert_eq!((attempt.outcome(), attempt.decision()), (Unknown, decision));
        assert_eq!([attempt.sender, attempt.decider, attempt.note], ["bridge", "owner", "I looked"]);
        assert_eq!(ledger.deployment.events(&entry.task, "effect_decided").await, 1);

        let repeat = decide(&ledger.owner, target(&unknown), decision);
        assert_eq!(ledger.unchanged(&entry.task, repeat).await.unwrap(), first);
    }
}

async fn retry_anyway_buys_one_send(ledger: &mut Ledger) {
    let (entry, _) = ledger.ended("bounded", Unknown).await;
    ledger.decide(&entry, RetryAnyway).await;
    let effect = ledger.attempt(&entry, "", Failed).await;
    assert_eq!((effect.state(), effect.attempts_used, effect.may_be_duplicated), (EffectState::Failed, 2, true));
}

async fn a_failed_effect_is_replayed_once_for_each_attempt_number(ledger: &mut Ledger) {
    let (entry, failed) = ledger.ended("replayed", Rejected).await;
    let seen = EffectTarget { version: 0, ..target(&failed) };
    let first = decide(&ledger.owner, seen.clone(), Replay).await.unwrap();
    assert_eq!((first.state(), first.may_be_duplicated), (EffectState::Pending, false));
    assert_eq!(ledger.attempt(&entry, "", Failed).await.state(), EffectState::Failed);

    assert_eq!(ledger.unchanged("replayed", decide(&ledger.owner, seen.clone(), Replay)).await.unwrap(), first);
    assert_eq!(ledger.undecided(&entry, target(&failed), Replay).await, Reason::EffectStale);
    assert_eq!(ledger.undecided(&entry, EffectTarget { attempt: 3, ..seen }, Replay).await, Reason::EffectStale);
    ledger.decide(&entry, Replay).await;
    ledger.attempt(&entry, "", Delivered).await;
    assert_eq!(ledger.history(&entry).await, [Rejected, Failed, Delivered]);
}

async fn a_decision_is_refused_in_any_other_state(ledger: &mut Ledger) {
    let all = [MarkDelivered, Cancel, RetryAnyway, Replay];
    let (cancelled, _) = ledger.ended("given up", Unknown).await;
    ledger.decide(&cancelled, Cancel).await;
    let email = ledger.entry("email").await.with(|it| it.set_kind(EffectKind::Email));
    email.queue(&ledger.platform).await.unwrap();
    ledger.attempt(&email, "", Unknown).await;
    for (entry, decisions, reason) in [
        (ledger.queued("pending").await, &all[..], Reason::EffectSettled),
        (ledger.sending("sending").await, &all, Reason::EffectSending),
        (ledger.ended("delivered", Delivered).await.0, &all, Reason::EffectSettled),
        (ledger.ended("failed", Rejected).await.0, &RESOLUTIONS, Reason::EffectSettled),
        (ledger.ended("unknown", Unknown).await.0, &[Replay], Reason::EffectUnknown),
        (cancelled, &all, Reason::EffectSettled),
        (email, &RESOLUTIONS, Reason::WrongCause),
    ] {
        let seen = target(&ledger.effect(&entry).await);
        for decision in decisions {
            assert_eq!(ledger.undecided(&entry, seen.clone(), *decision).await, reason, "{} {decision:?}", entry.task);
        }
    }
}

async fn a_decision_on_what_the_effect_no_longer_is_is_refused(ledger: &mut Ledger) {
    let (entry, first) = ledger.ended("stale", Unknown).await;
    ledger.decide(&entry, RetryAnyway).await;
    let now = target(&ledger.attempt(&entry, "", Unknown).await);
    for (seen, reason) in [
        (EffectTarget { version: 0, ..target(&first) }, Reason::EffectStale),
        (EffectTarget { version: first.version, ..now.clone() }, Reason::EffectStale),
        (EffectTarget { phase: "upload".into(), ..now.clone() }, Reason::EffectStale),
        (EffectTarget { connection_id: "another".into(), ..now.clone() }, Reason::WrongConnection),
        (EffectTarget { connection_id: String::new(), ..now.clone() }, Reason::WrongConnection),
        (EffectTarget { key: "another".into(), ..now.clone() }, Reason::NotFound),
    ] {
        for decision in RESOLUTIONS {
            assert_eq!(ledger.undecided(&entry, seen.clone(), decision).await, reason, "{seen:?}");
        }
    }
    for decision in [EffectDecision::Unspecified, EffectDecision::Sent, EffectDecision::Failed] {
        assert_eq!(ledger.undecided(&entry, now.clone(), decision).await, Reason::InvalidArgument);
    }
}

async fn of_racing_decisions_one_wins(ledger: &mut Ledger) {
    let (entry, unknown) = ledger.ended("raced", Unknown).await;
    let replies = join_all(RESOLUTIONS.map(|decision| decide(&ledger.owner, target(&unknown), decision))).await;
    let (mut won, lost): (Vec<_>, Vec<_>) = replies.into_iter().partition(Result::is_ok);
    assert_eq!(lost.into_iter().map(refused).collect::<Vec<_>>(), [Reason::EffectSettled; 2]);
    assert_eq!(ledger.effect(&entry).await.attempt, won.remove(0).unwrap().attempt);

    let (_, unknown) = ledger.ended("clicked", Unknown).await;
    let clicks = join_all((0..4).map(|_| decide(&ledger.owner, target(&unknown), RetryAnyway))).await;
    assert!(clicks.into_iter().all(|reply| reply.unwrap().version == unknown.version + 1));
    for task in ["raced", "clicked"] {
        assert_eq!(ledger.deployment.events(task, "effect_decided").await, 1);
    }
}

async fn only_a_person_with_the_grant_decides(ledger: &mut Ledger) {
    let operator = ledger.deployment.member("olga", Role::Operator).await;
    let agent = ledger.deployment.agent("robot", "owner").await;
    let cases = [
        (ledger.ended("guarded, unknown", Unknown).await, Cancel, Operation::ResolveEffect),
        (ledger.ended("guarded, failed", Rejected).await, Replay, Operation::ReplayEffect),
    ];
    let offered = async |entry: &Entry, caller| entry.get(caller).await.unwrap().effect.unwrap().operations;
    for ((entry, effect), decision, operation) in &cases {
        for caller in [&operator, &agent, &ledger.platform] {
            assert_eq!(
                ledger.refuses(entry, decide(caller, target(effect), *decision)).await,
                Reason::PermissionDenied
            );
            assert!(offered(entry, caller).await.is_empty());
        }
        assert_eq!(offered(entry, &ledger.owner).await, [i32::from(*operation)]);
    }
    ledger.deployment.admin("owner").grant("olga", "tools:manage_connections", true).await.unwrap();
    for ((_, effect), decision, _) in &cases {
        assert_eq!(decide(&operator, target(effect), *decision).await.unwrap().attempt.unwrap().decider, "olga");
    }
}

async fn transfer(ledger: &Ledger, task: &str) -> Entry {
    let entry = ledger.entry(task).await.with(|it| it.set_kind(EffectKind::FileTransfer));
    assert_eq!(entry.queue(&ledger.platform).await.unwrap().phase, "upload");
    entry
}

async fn only_the_unknown_phase_of_a_transfer_is_repeated(ledger: &mut Ledger) {
    let (entry, connector) = (transfer(ledger, "transfer").await, &ledger.connector);
    for (phase, reason) in
        [("post", Reason::EffectStale), ("", Reason::InvalidArgument), ("x", Reason::InvalidArgument)]
    {
        assert_eq!(ledger.refuses(&entry, begin(connector, entry.taking(phase))).await, reason, "{phase:?}");
    }
    let uploaded = ledger.attempt(&entry, "upload", Delivered).await;
    assert_eq!((uploaded.state(), uploaded.phase.as_str(), uploaded.attempts_used), (EffectState::Pending, "post", 0));

    let now = target(&ledger.attempt(&entry, "post", Unknown).await);
    for seen in [
        EffectTarget { phase: "upload".into(), ..now.clone() },
        EffectTarget { phase: String::new(), ..now.clone() },
        EffectTarget { version: uploaded.version, ..now.clone() },
        EffectTarget { version: 0, ..now.clone() },
        EffectTarget { attempt: 1, ..now.clone() },
    ] {
        assert_eq!(ledger.undecided(&entry, seen.clone(), RetryAnyway).await, Reason::EffectStale, "{seen:?}");
    }
    decide(&ledger.owner, now, RetryAnyway).await.unwrap();
    assert!(!begin(connector, entry.taking("upload")).await.unwrap().send);
    let leave = begin(connector, entry.taking("post")).await.unwrap();
    assert_eq!((leave.send, leave.effect.unwrap().results), (true, vec!["attempt 1".into()]));

    let failed = entry.complete(connector, 3, Failed).await.unwrap();
    assert_eq!(failed.state(), EffectState::Failed);
    assert_eq!(ledger.undecided(&entry, target(&failed), Replay).await, Reason::WrongCause);
    let attempts = entry.get(&ledger.owner).await.unwrap().attempts;
    assert_eq!(attempts.iter().map(|attempt| &attempt.phase).collect::<Vec<_>>(), ["upload", "post", "post"]);
}

async fn a_phase_that_is_marked_delivered_hands_on_its_result(ledger: &mut Ledger) {
    let entry = transfer(ledger, "marked transfer").await;
    ledger.attempt(&entry, "upload", Unknown).await;
    let marked = ledger.decide(&entry, MarkDelivered).await;
    assert_eq!((marked.state(), marked.phase.as_str()), (EffectState::Pending, "post"));

    // The upload's own word comes late, and must not count as the post's.
    assert_eq!(entry.complete(&ledger.connector, 1, Delivered).await.unwrap().state(), EffectState::Pending);
    let posted = ledger.attempt(&entry, "post", Delivered).await;
    assert_eq!((posted.state(), posted.results), (EffectState::Delivered, vec!["as seen".into(), "attempt 2".into()]));
}

async fn a_prompt_is_not_sent_once_its_question_has_closed(ledger: &mut Ledger) {
    let prompt = ledger.entry("asking").await.with(|it| it.question_id = "which?".into());
    ledger.change("asking", |facts| facts.question_id = "which?".into()).await;
    let [pending, sending, unknown, failed] = ["pending", "sending", "unknown", "failed"].map(|key| prompt.keyed(key));
    for entry in [&pending, &sending, &unknown, &failed] {
        entry.queue(&ledger.platform).await.unwrap();
    }
    sending.take(&ledger.connector).await.unwrap();
    ledger.attempt(&unknown, "", Unknown).await;
    ledger.attempt(&failed, "", Rejected).await;
    ledger.change("asking", |facts| facts.question_id = "and then?".into()).await;

    assert_eq!(ledger.refuses(&prompt, prompt.queue(&ledger.platform)).await, Reason::QuestionClosed);
    assert_eq!(ledger.refuses(&prompt, prompt.begin(&ledger.platform)).await, Reason::QuestionClosed);
    assert_eq!(ledger.effect(&pending).await.state(), EffectState::Cancelled);
    assert_eq!(ledger.refuses(&pending, pending.take(&ledger.connector)).await, Reason::EffectSettled);
    assert_eq!(sending.complete(&ledger.connector, 1, Failed).await.unwrap().state(), EffectState::Cancelled);
    for (entry, decision) in [(&unknown, RetryAnyway), (&failed, Replay)] {
        let seen = target(&ledger.effect(entry).await);
        assert_eq!(ledger.undecided(entry, seen, decision).await, Reason::QuestionClosed);
    }
    assert_eq!(ledger.decide(&unknown, MarkDelivered).await.state(), EffectState::Delivered);
}
