//! Attempts: their bound, their leases, and what a completion may change.

use std::time::Duration;

use belay_api::recovery::EffectDecision::{Cancel, MarkDelivered, RetryAnyway};
use belay_api::recovery::SendOutcome::{Delivered, Failed, RateLimited, Rejected, Unknown};
use belay_api::recovery::*;
use belay_api::{Reason, Refusal};
use futures::future::join_all;

use super::ledger::*;
use crate::support::deciding::{scenarios, seconds};
use crate::support::platform::refused;

pub async fn all(ledger: &mut Ledger) {
    scenarios!(ledger;
        sure_failures_get_five_attempts_with_doubling_pauses,
        a_rate_limit_spends_no_attempt_and_is_waited_out,
        only_a_pending_effect_gives_leave_to_send,
        a_renewal_keeps_the_lease_and_silence_loses_it,
        a_late_completion_settles_what_nobody_has_decided,
        a_late_completion_undoes_no_decision,
        a_late_completion_leaves_a_later_attempt_sending,
        a_repeat_gets_the_first_reply_but_never_leave_to_send_again,
        of_racing_senders_one_gets_leave,
        a_lease_does_not_lapse_while_belay_cannot_hear,
    );
}

async fn sure_failures_get_five_attempts_with_doubling_pauses(ledger: &mut Ledger) {
    let entry = ledger.queued("failing").await;
    for factor in [1, 2, 4, 8] {
        assert_eq!(pause(&ledger.attempt(&entry, "", Failed).await), DELAY * factor);
        assert_eq!(ledger.refuses(&entry, entry.take(&ledger.connector)).await, Reason::EffectNotDue);
        ledger.reach_due_time(&entry).await;
    }
    let last = ledger.attempt(&entry, "", Failed).await;
    assert_eq!((last.state(), last.attempts_used, last.attempts_allowed), (EffectState::Failed, 5, 5));
    assert_eq!(ledger.refuses(&entry, entry.take(&ledger.connector)).await, Reason::EffectSettled);
    assert_eq!(ledger.history(&entry).await, [Failed; 5]);
}

async fn a_rate_limit_spends_no_attempt_and_is_waited_out(ledger: &mut Ledger) {
    const WEEK: u64 = 7 * 24 * 3_600;
    let entry = ledger.queued("limited").await;
    let limits = [(None, DELAY), (Some(-1), DELAY), (Some(90), 90), (Some(5_000), 5_000), (Some(1 << 37), WEEK)];
    for (attempt, (asked, waited)) in (1..).zip(limits) {
        entry.take(&ledger.connector).await.unwrap();
        let retry_after = asked.and_then(seconds);
        let limited = CompleteEffectRequest { retry_after, ..entry.completion(attempt, RateLimited) };
        let effect = complete(&ledger.connector, limited).await.unwrap();
        assert_eq!((pause(&effect), effect.attempts_used), (waited, 0));

        let early = Refusal::from(entry.take(&ledger.connector).await.unwrap_err());
        assert_eq!(early.reason, Reason::EffectNotDue);
        assert!((waited - 80..=waited).contains(&early.retry_after.unwrap().as_secs()), "{early:?}");
        ledger.reach_due_time(&entry).await;
    }
    let sent = ledger.attempt(&entry, "", Delivered).await;
    assert_eq!((sent.state(), number(&sent), sent.attempts_used), (EffectState::Delivered, 6, 1));
}

async fn only_a_pending_effect_gives_leave_to_send(ledger: &mut Ledger) {
    let (cancelled, _) = ledger.ended("cancelled", Unknown).await;
    ledger.decide(&cancelled, Cancel).await;
    let (rejected, effect) = ledger.ended("rejected", Rejected).await;
    assert_eq!((effect.state(), effect.attempts_used), (EffectState::Failed, 1));
    for (entry, reason) in [
        (ledger.sending("sending").await, Reason::EffectSending),
        (ledger.ended("unknown", Unknown).await.0, Reason::EffectUnknown),
        (rejected, Reason::EffectSettled),
        (cancelled, Reason::EffectSettled),
    ] {
        assert_eq!(ledger.refuses(&entry, entry.take(&ledger.connector)).await, reason);
        assert_eq!(ledger.refuses(&entry, entry.begin(&ledger.platform)).await, reason);
        let again = ledger.unchanged(&entry.task, entry.queue(&ledger.platform)).await.unwrap();
        assert_ne!(again.state(), EffectState::Pending);
    }
    let (entry, delivered) = ledger.ended("delivered", Delivered).await;
    let again = ledger.unchanged("delivered", entry.take(&ledger.connector)).await.unwrap();
    assert_eq!((again.send, again.effect), (false, Some(delivered)));
}

async fn a_renewal_keeps_the_lease_and_silence_loses_it(ledger: &mut Ledger) {
    let entry = ledger.queued("renewed").await;
    let leave = entry.take(&ledger.connector).await.unwrap();
    assert_eq!(leave.lease, seconds(LEASE.cast_signed()));
    for _ in 0..3 {
        ledger.pass(LEASE * 2 / 3).await;
        entry.renew(&ledger.connector, 1).await.unwrap();
    }
    let kept = ledger.effect(&entry).await;
    assert_eq!((kept.state(), kept.version), (EffectState::Sending, leave.effect.unwrap().version));
    assert_eq!(ledger.refuses(&entry, entry.renew(&ledger.connector, 2)).await, Reason::EffectStale);

    assert_eq!(ledger.reach_due_time(&entry).await.state(), EffectState::Unknown);
    assert_eq!(ledger.refuses(&entry, entry.renew(&ledger.connector, 1)).await, Reason::EffectStale);
    assert_eq!(ledger.task("renewed").await.unknown_effect_keys, ["hello"]);
}

async fn a_late_completion_settles_what_nobody_has_decided(ledger: &mut Ledger) {
    let (sent, unsent) = (ledger.sending("late, sent").await, ledger.sending("late, unsent").await);
    let seen = ledger.reach_due_time(&unsent).await;
    assert_eq!((seen.state(), ledger.effect(&sent).await.state()), (EffectState::Unknown, EffectState::Unknown));

    let effect = sent.complete(&ledger.connector, 1, Delivered).await.unwrap();
    assert_eq!((effect.state(), effect.results), (EffectState::Delivered, vec!["attempt 1".into()]));
    assert_eq!(pause(&unsent.complete(&ledger.connector, 1, Failed).await.unwrap()), DELAY);
    assert_eq!(ledger.undecided(&unsent, target(&seen), RetryAnyway).await, Reason::EffectSettled);

    for (attempt, outcome) in [(1, Failed), (1, Unknown), (2, Delivered), (u32::MAX, Delivered), (0, Delivered)] {
        let completion = sent.complete(&ledger.connector, attempt, outcome);
        assert_eq!(ledger.refuses(&sent, completion).await, Reason::EffectStale, "{attempt} {outcome:?}");
    }
}

async fn a_late_completion_undoes_no_decision(ledger: &mut Ledger) {
    for (decision, outcome) in [(MarkDelivered, Failed), (Cancel, Failed), (Cancel, Delivered), (RetryAnyway, Rejected)]
    {
        let entry = ledger.sending(&format!("{decision:?}, then {outcome:?}")).await;
        ledger.reach_due_time(&entry).await;
        ledger.decide(&entry, decision).await;
        let before = ledger.effect(&entry).await;
        entry.complete(&ledger.connector, 1, outcome).await.unwrap();

        let after = ledger.effect(&entry).await;
        let attempt = after.attempt.clone().unwrap();
        assert_eq!((attempt.outcome(), attempt.decision()), (outcome, decision));
        assert_eq!(Effect { attempt: before.attempt.clone(), ..after }, before);
    }
}

async fn a_late_completion_leaves_a_later_attempt_sending(ledger: &mut Ledger) {
    let entry = ledger.sending("overtaken").await;
    ledger.reach_due_time(&entry).await;
    ledger.decide(&entry, RetryAnyway).await;
    entry.take(&ledger.connector).await.unwrap();
    let before = ledger.effect(&entry).await;
    assert_eq!(ledger.refuses(&entry, entry.renew(&ledger.connector, 1)).await, Reason::EffectStale);

    entry.complete(&ledger.connector, 1, Delivered).await.unwrap();
    assert_eq!(ledger.effect(&entry).await, before);
    assert_eq!(ledger.history(&entry).await, [Delivered, SendOutcome::Unspecified]);
    assert_eq!(entry.complete(&ledger.connector, 2, Delivered).await.unwrap().results, ["attempt 2"]);
}

async fn a_repeat_gets_the_first_reply_but_never_leave_to_send_again(ledger: &mut Ledger) {
    let (entry, connector) = (ledger.entry("repeated").await, &ledger.connector);
    let queueing = entry.queueing();
    let queue = async || client(&ledger.platform).queue_effect(queueing.clone()).await.unwrap().into_inner();
    let queued = queue().await;
    let reworded = entry.with(|it| it.payload = "other words".into());
    assert_eq!(reworded.queue(&ledger.platform).await.ok(), queued.effect);
    assert_eq!(ledger.effect(&entry).await.description.unwrap().payload, "hello");

    let taking = entry.taking("");
    let leave = begin(connector, taking.clone()).await.unwrap();
    assert_eq!(ledger.unchanged("repeated", begin(connector, taking.clone())).await.unwrap(), leave);
    assert_eq!(queue().await, queued);

    let completion = entry.completion(1, Failed);
    let first = complete(connector, completion.clone()).await.unwrap();
    assert_eq!(ledger.unchanged("repeated", complete(connector, completion.clone())).await.unwrap(), first);
    assert_eq!(ledger.unchanged("repeated", entry.complete(connector, 1, Failed)).await.unwrap(), first);
    let changed = CompleteEffectRequest { outcome: Delivered.into(), ..completion };
    assert_eq!(ledger.refuses(&entry, complete(connector, changed)).await, Reason::RequestIdReused);
    assert_eq!(ledger.refuses(&entry, begin(connector, taking.clone())).await, Reason::EffectStale);

    ledger.reach_due_time(&entry).await;
    entry.take(&ledger.connector).await.unwrap();
    assert_eq!(ledger.refuses(&entry, begin(&ledger.connector, taking)).await, Reason::EffectStale);
}

async fn of_racing_senders_one_gets_leave(ledger: &mut Ledger) {
    // The key is new, so they race to record it too.
    let entry = ledger.entry("raced").await;
    let replies = join_all((0..8).map(|_| entry.begin(&ledger.platform))).await;
    let (won, lost): (Vec<_>, Vec<_>) = replies.into_iter().partition(|reply| reply.as_ref().is_ok_and(|it| it.send));
    assert_eq!((won.len(), ledger.history(&entry).await.len()), (1, 1));
    assert_eq!(lost.into_iter().map(refused).collect::<Vec<_>>(), [Reason::EffectSending; 7]);
}

async fn a_lease_does_not_lapse_while_belay_cannot_hear(ledger: &mut Ledger) {
    let (alive, dead) = (ledger.sending("unheard, alive").await, ledger.sending("unheard, dead").await);
    ledger.deployment.service("recovery").process.kill().await;
    ledger.deployment.steer(Duration::from_secs(3 * LEASE)).await;
    ledger.deployment.revive("recovery").await;
    ledger.answers_again().await;

    ledger.pass(LEASE / 2).await;
    alive.renew(&ledger.connector, 1).await.unwrap();
    assert_eq!(ledger.effect(&dead).await.state(), EffectState::Sending);
    ledger.pass(LEASE / 2).await;
    assert_eq!(ledger.effect(&dead).await.state(), EffectState::Unknown);
    assert_eq!(ledger.effect(&alive).await.state(), EffectState::Sending);
}
