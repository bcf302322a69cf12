//! An unknown effect holds its task's next run, visibly, and that run is told what is known.

use belay_api::authority::Operation;
use belay_api::recovery::*;

use super::ledger::*;
use crate::support::deciding::{scenarios, waits_on};
use crate::support::input::{consumed, explain, given, post, waits};
use crate::support::platform::{failure, is_offered, run_id};

pub async fn all(ledger: &mut Ledger) {
    scenarios!(ledger;
        an_unknown_effect_holds_every_path_and_its_settling_wakes_the_run,
        an_offer_is_taken_back_until_the_last_unknown_effect_is_settled,
        the_newest_effects_fit_beside_a_full_load_of_input,
    );
}

async fn an_unknown_effect_holds_every_path_and_its_settling_wakes_the_run(ledger: &mut Ledger) {
    let (platform, owner, connector) = (&ledger.platform, &ledger.owner, &ledger.connector);
    for cause in [Cause::Requested, Cause::FailedRun, Cause::Retry, Cause::Message] {
        let task = &format!("{cause:?}");
        let entry = ledger.sending(task).await;
        ledger.change(task, |facts| facts.pool.clone_from(task)).await;
        let run = match cause {
            Cause::FailedRun | Cause::Retry => Some(platform.start(task).await),
            _ => None,
        };
        entry.complete(connector, 1, SendOutcome::Unknown).await.unwrap();
        match (cause, &run) {
            (Cause::FailedRun, Some(run)) => _ = platform.finish(run, failure(Ending::Transient)).await,
            (_, Some(run)) => {
                platform.finish(run, failure(Ending::Configuration)).await;
                assert_eq!(owner.retry(task, run_id(run)).await, RetryOutcome::Accepted);
            }
            (Cause::Message, None) => {
                post(owner, task, "go on").await;
                assert_eq!(waits(owner, task).await, [Ground::Effect]);
            }
            (_, None) => {}
        }
        assert_eq!(platform.queue(task).await.reason(), WaitReason::Effect, "{task}");
        let held = ledger.task(task).await;
        assert_eq!((waits_on(&held), held.unknown_effect_keys), (Some(WaitReason::Effect), vec!["hello".into()]));
        let why = explain(owner, task).await.unwrap();
        assert!(why.operations().any(|operation| operation == Operation::ResolveEffect), "{why:?}");
        assert_eq!(why.next.map(|next| (next.mover(), next.ground())), Some((Mover::Board, Ground::Effect)), "{task}");

        let mut claims = platform.claim(task, 1).await;
        let settled = ledger.decide(&entry, EffectDecision::MarkDelivered).await;
        assert_eq!(claims.next().await.cause(), cause);
        assert_eq!(consumed(&platform.start(task).await).effects, [settled]);
    }
}

async fn an_offer_is_taken_back_until_the_last_unknown_effect_is_settled(ledger: &mut Ledger) {
    let first = ledger.sending("offered").await;
    let second = first.keyed("second");
    second.begin(&ledger.platform).await.unwrap();
    post(&ledger.owner, "offered", "go").await;
    assert!(is_offered(&ledger.task("offered").await));

    ledger.reach_due_time(&second).await;
    for entry in [first, second] {
        assert_eq!(ledger.platform.queue("offered").await.reason(), WaitReason::Effect);
        ledger.decide(&entry, EffectDecision::Cancel).await;
    }
    assert_eq!(keys(&consumed(&ledger.platform.start("offered").await).effects), ["hello", "second"]);
}

async fn the_newest_effects_fit_beside_a_full_load_of_input(ledger: &mut Ledger) {
    const EFFECTS: usize = 20;
    let entry = ledger.entry("full").await.with(|it| it.summary = "🧗".repeat(2_000));
    for key in 0..EFFECTS {
        entry.keyed(key).queue(&ledger.platform).await.unwrap();
    }
    for _ in 0..12 {
        post(&ledger.owner, "full", &"x".repeat(256 << 10)).await;
    }
    let started = ledger.platform.start("full").await;
    assert_eq!(given(&started).concat().len(), 3 << 20);

    let Continuation { effects, effects_cut, .. } = consumed(&started);
    assert!(*effects_cut && (10..EFFECTS).contains(&effects.len()), "it has {}", effects.len());
    let newest: Vec<_> = (EFFECTS - effects.len()..EFFECTS).map(|key| key.to_string()).collect();
    assert_eq!(keys(effects), newest);
}
