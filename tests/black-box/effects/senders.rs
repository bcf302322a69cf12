//! Runs as senders: what a dead one may still do, and what its continuation is told.

use belay_api::Reason;
use belay_api::recovery::SendOutcome::{Delivered, Failed};
use belay_api::recovery::*;

use super::ledger::*;
use crate::support::deciding::{scenarios, waits_on};
use crate::support::input::consumed;
use crate::support::platform::{failure, is_offered, run_id};

pub async fn all(ledger: &mut Ledger) {
    scenarios!(ledger;
        a_continuation_gets_the_outcome_of_an_effect_that_a_dead_run_delivered,
        an_effect_whose_run_died_sending_it_is_not_repeated_until_the_board_decides,
        a_dead_run_begins_nothing_but_may_report_late,
        nobody_completes_anothers_attempt,
        a_run_does_not_complete_the_attempt_of_its_agents_next_run,
    );
}

async fn a_continuation_gets_the_outcome_of_an_effect_that_a_dead_run_delivered(ledger: &mut Ledger) {
    let entry = ledger.entry("delivered, then died").await;
    let first = ledger.platform.start(&entry.task).await;
    assert!(entry.begin(&ledger.inside(&first)).await.unwrap().send);
    let delivered = entry.complete(&ledger.inside(&first), 1, Delivered).await.unwrap();
    assert_eq!(delivered.attempt.as_ref().unwrap().run_id, run_id(&first));
    ledger.platform.finish(&first, failure(Ending::Transient)).await;

    let second = ledger.platform.start(&entry.task).await;
    assert_eq!((&consumed(&second).effects, consumed(&second).effects_cut), (&vec![delivered.clone()], false));
    let again = entry.begin(&ledger.inside(&second)).await.unwrap();
    assert_eq!((again.send, again.effect), (false, Some(delivered)));
    assert_eq!(ledger.history(&entry).await, [Delivered]);
}

async fn an_effect_whose_run_died_sending_it_is_not_repeated_until_the_board_decides(ledger: &mut Ledger) {
    let entry = ledger.entry("died sending").await;
    let first = ledger.platform.start(&entry.task).await;
    entry.begin(&ledger.inside(&first)).await.unwrap();
    ledger.platform.finish(&first, failure(Ending::Transient)).await;
    assert_eq!(ledger.effect(&entry).await.state(), EffectState::Unknown);

    ledger.pass(100 * LEASE).await;
    assert_eq!(ledger.platform.queue(&entry.task).await.reason(), WaitReason::Effect);
    assert_eq!(ledger.refuses(&entry, entry.begin(&ledger.platform)).await, Reason::EffectUnknown);

    ledger.decide(&entry, EffectDecision::RetryAnyway).await;
    let second = ledger.platform.start(&entry.task).await;
    assert!(consumed(&second).effects[0].may_be_duplicated);
    assert!(entry.begin(&ledger.inside(&second)).await.unwrap().send);
}

async fn a_dead_run_begins_nothing_but_may_report_late(ledger: &mut Ledger) {
    let own = ledger.entry("dead").await;
    let (relayed, new) = (own.keyed("relayed"), own.keyed("new"));
    let run = ledger.platform.start("dead").await;
    let (inside, platform) = (ledger.inside(&run), &ledger.platform);
    let for_run = |entry: &Entry| BeginEffectRequest { run_id: run_id(&run).into(), ..entry.beginning() };
    own.begin(&inside).await.unwrap();
    relayed.begin(&inside).await.unwrap();
    assert_eq!(ledger.refuses(&new, begin(&ledger.owner, for_run(&new))).await, Reason::PermissionDenied);
    platform.finish(&run, failure(Ending::Transient)).await;

    assert_eq!(ledger.refuses(&new, new.begin(&inside)).await, Reason::Unauthenticated);
    assert_eq!(ledger.refuses(&new, begin(platform, for_run(&new))).await, Reason::RunEnded);
    assert_eq!(ledger.refuses(&own, own.renew(&inside, 1)).await, Reason::EffectStale);

    assert_eq!(own.complete(&inside, 1, Delivered).await.unwrap().state(), EffectState::Delivered);
    assert_eq!(waits_on(&ledger.task("dead").await), Some(WaitReason::Effect));
    assert_eq!(relayed.complete(platform, 1, Failed).await.unwrap().state(), EffectState::Pending);
    assert!(is_offered(&ledger.task("dead").await));
}

async fn nobody_completes_anothers_attempt(ledger: &mut Ledger) {
    let (connectors, elsewhere) = (ledger.sending("shared").await, ledger.entry("elsewhere").await);
    let runs = connectors.keyed("the run's");
    let run = ledger.inside(&ledger.platform.start("shared").await);
    let stranger = ledger.inside(&ledger.platform.start("elsewhere").await);
    runs.begin(&run).await.unwrap();
    for (entry, callers) in
        [(&connectors, [&ledger.owner, &ledger.platform, &run]), (&runs, [&ledger.owner, &ledger.connector, &stranger])]
    {
        for caller in callers {
            assert_eq!(ledger.refuses(entry, entry.complete(caller, 1, Failed)).await, Reason::NotFound);
            assert_eq!(ledger.refuses(entry, entry.renew(caller, 1)).await, Reason::EffectStale);
        }
    }
    assert_eq!(ledger.refuses(&elsewhere, elsewhere.begin(&run)).await, Reason::NotFound);
}

async fn a_run_does_not_complete_the_attempt_of_its_agents_next_run(ledger: &mut Ledger) {
    let entry = ledger.entry("two runs").await;
    let first = ledger.platform.start(&entry.task).await;
    let dead = ledger.inside(&first);
    entry.begin(&dead).await.unwrap();
    entry.complete(&dead, 1, Failed).await.unwrap();
    ledger.platform.finish(&first, failure(Ending::Transient)).await;

    entry.begin(&ledger.inside(&ledger.platform.start(&entry.task).await)).await.unwrap();
    let reason = ledger.refuses(&entry, entry.complete(&dead, 2, Failed)).await;
    assert!(matches!(reason, Reason::NotFound | Reason::EffectStale), "{reason:?}");
    assert_eq!(ledger.refuses(&entry, entry.renew(&dead, 2)).await, Reason::EffectStale);
}
