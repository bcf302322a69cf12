//! Bad input, the limits, and listing.

use belay_api::Reason;
use belay_api::authority::{Operation, Role};
use belay_api::recovery::*;
use belay_client::request_id;
use tonic::Status;

use super::ledger::*;
use crate::support::deciding::scenarios;
use crate::support::platform::{Platform, refused};

const LARGEST_PAYLOAD: usize = 256 << 10;

pub async fn all(ledger: &mut Ledger) {
    scenarios!(ledger;
        a_list_has_pages_a_filter_and_only_what_the_caller_may_read,
        a_bad_description_records_nothing,
        a_key_names_one_effect,
        a_bad_call_about_a_good_effect_changes_nothing,
        long_text_is_cut_and_odd_text_is_kept,
        a_task_has_at_most_a_hundred_open_effects,
    );
}

async fn list(caller: &Platform, task: &str, state: EffectState, page_size: u32) -> Result<Vec<Vec<Effect>>, Status> {
    let (mut pages, mut page_token) = (Vec::new(), String::new());
    loop {
        let request = ListEffectsRequest { task_id: task.into(), state: state.into(), page_size, page_token };
        let page = client(caller).list_effects(request).await?.into_inner();
        pages.push(page.effects);
        page_token = page.next_page_token;
        if page_token.is_empty() {
            return Ok(pages);
        }
    }
}

async fn a_list_has_pages_a_filter_and_only_what_the_caller_may_read(ledger: &mut Ledger) {
    use EffectState::{Delivered, Failed, Unknown, Unspecified as Any};
    let (open, private) = (ledger.entry("open").await, ledger.entry("private").await);
    ledger.change("private", |facts| (facts.private, facts.responsible_person) = (true, "owner".into())).await;
    for (entry, outcome) in [
        (open.keyed("e"), SendOutcome::Unknown),
        (private.keyed("d"), SendOutcome::Unknown),
        (open.keyed("c"), SendOutcome::Delivered),
        (open.keyed("b"), SendOutcome::Rejected),
        (open.keyed("a"), SendOutcome::Unknown),
    ] {
        entry.queue(&ledger.platform).await.unwrap();
        ledger.attempt(&entry, "", outcome).await;
    }
    let (owner, viewer) = (&ledger.owner, &ledger.deployment.member("vera", Role::Viewer).await);
    let pages = list(owner, "", Any, 2).await.unwrap();
    assert_eq!(pages.iter().map(|page| keys(page).concat()).collect::<Vec<_>>(), ["ed", "cb", "a"]);
    for (caller, task, state, listed) in [
        (owner, "", Unknown, "eda"),
        (owner, "open", Any, "ecba"),
        (owner, "open", Delivered, "c"),
        (owner, "private", Failed, ""),
        (viewer, "", Any, "ecba"),
        (viewer, "", Unknown, "ea"),
    ] {
        assert_eq!(keys(&list(caller, task, state, 1).await.unwrap().concat()).concat(), listed, "{task:?} {state:?}");
    }
    assert_eq!(refused(list(viewer, "private", Any, 0).await), Reason::NotFound);
    assert_eq!(refused(private.keyed("d").get(viewer).await), Reason::NotFound);

    let all = pages.concat();
    assert!(all.iter().all(|effect| effect.description.as_ref().unwrap().payload.is_empty()));
    let operations: Vec<Vec<_>> = all[1..4].iter().map(|effect| effect.operations().collect()).collect();
    assert_eq!(operations, [vec![Operation::ResolveEffect], vec![], vec![Operation::ReplayEffect]]);
    assert!(list(viewer, "open", Any, 0).await.unwrap()[0].iter().all(|effect| effect.operations.is_empty()));

    for request in [
        ListEffectsRequest { state: 99, ..Default::default() },
        ListEffectsRequest { page_token: "seven".into(), ..Default::default() },
    ] {
        assert_eq!(refused(client(owner).list_effects(request).await), Reason::InvalidArgument);
    }
}

async fn a_bad_description_records_nothing(ledger: &mut Ledger) {
    let (good, platform) = (ledger.entry("bad").await, &ledger.platform);
    let staged = |phases: &[&str]| good.with(|it| it.phases = phases.iter().map(ToString::to_string).collect());
    let malformed = [
        good.keyed(""),
        good.keyed("é".repeat(128)),
        good.keyed("a\0b"),
        good.with(|it| it.kind = 0),
        good.with(|it| it.kind = 99),
        good.with(|it| it.connection_id.clear()),
        good.with(|it| it.payload = "x".repeat(LARGEST_PAYLOAD + 1)),
        good.with(|it| it.payload = "a\0b".into()),
        good.with(|it| it.question_id = "a\0b".into()),
        good.with(|it| it.message_id = "only@for.email".into()),
        staged(&["alone"]),
        staged(&["twice", "twice"]),
        staged(&["named", ""]),
        staged(&["1", "2", "3", "4", "5", "6", "7", "8", "9"]),
        staged(&["one", "two"]).with(|it| it.set_kind(EffectKind::Email)),
    ];
    for (index, bad) in malformed.iter().enumerate() {
        assert_eq!(ledger.refusal("bad", bad.queue(platform)).await, Reason::InvalidArgument, "{index}");
        assert_eq!(ledger.refusal("bad", bad.begin(platform)).await, Reason::InvalidArgument, "{index}");
    }
    for missing in
        [good.with(|it| it.connection_id = "missing".into()), Entry { task: "missing".into(), ..good.clone() }]
    {
        assert_eq!(ledger.refusal("bad", missing.queue(platform)).await, Reason::NotFound);
    }
    assert_eq!(ledger.refusal("bad", good.take(platform)).await, Reason::NotFound);

    // A command needs no connection, unless a connector is to send it.
    let command = good.with(|it| (it.kind, it.connection_id) = (EffectKind::Command.into(), String::new()));
    assert_eq!(ledger.refusal("bad", command.queue(platform)).await, Reason::InvalidArgument);
    assert_eq!(list(platform, "bad", EffectState::Unspecified, 0).await.unwrap(), [[]]);
    assert!(command.begin(platform).await.unwrap().send);
}

async fn a_key_names_one_effect(ledger: &mut Ledger) {
    let (entry, _) = ledger.ended("named", SendOutcome::Delivered).await;
    let namesake = ledger.entry("namesake").await;
    for other in [
        entry.with(|it| it.set_kind(EffectKind::TaskStart)),
        entry.with(|it| it.connection_id = "namesake".into()),
        entry.with(|it| it.question_id = "which?".into()),
        entry.with(|it| it.phases = vec!["one".into(), "two".into()]),
    ] {
        assert_eq!(ledger.refuses(&entry, other.queue(&ledger.platform)).await, Reason::NameTaken);
        assert_eq!(ledger.refuses(&entry, other.begin(&ledger.platform)).await, Reason::NameTaken);
    }
    assert!(namesake.begin(&ledger.platform).await.unwrap().send, "another task's key is its own");
}

async fn a_bad_call_about_a_good_effect_changes_nothing(ledger: &mut Ledger) {
    let (entry, connector) = (ledger.queued("miscalled").await, &ledger.connector);
    for request in [
        entry.taking("upload"),
        BeginEffectRequest { request_id: "seven".into(), ..entry.taking("") },
        BeginEffectRequest { run_id: "seven".into(), ..entry.taking("") },
    ] {
        assert_eq!(ledger.refuses(&entry, begin(connector, request)).await, Reason::InvalidArgument);
    }
    entry.take(connector).await.unwrap();
    let unspecified = entry.complete(connector, 1, SendOutcome::Unspecified);
    assert_eq!(ledger.refuses(&entry, unspecified).await, Reason::InvalidArgument);

    let seen = target(&entry.complete(connector, 1, SendOutcome::Rejected).await.unwrap());
    for (target, note) in [(Some(seen), "é".repeat(12_001)), (None, String::new())] {
        let request = ReplayEffectRequest { request_id: request_id(), target, note };
        assert_eq!(ledger.refuses(&entry, client(&ledger.owner).replay_effect(request)).await, Reason::InvalidArgument);
    }
}

async fn long_text_is_cut_and_odd_text_is_kept(ledger: &mut Ledger) {
    let (long, payload) = (format!("a\0b{}", "é".repeat(3_000)), "x".repeat(LARGEST_PAYLOAD));
    let entry = ledger.entry("long").await.keyed(format!("{:x<255}", "'\"; %_\\"));
    let entry = entry.with(|it| (it.summary, it.payload) = (long.clone(), payload.clone()));
    entry.begin(&ledger.platform).await.unwrap();
    let completion = CompleteEffectRequest { text: long, ..entry.completion(1, SendOutcome::Delivered) };
    complete(&ledger.platform, completion).await.unwrap();

    let effect = ledger.effect(&entry).await;
    let description = effect.description.unwrap();
    assert!(effect.key == entry.key && description.payload == payload);
    for text in [&description.summary, &effect.results[0]] {
        assert!(text.starts_with("a\u{fffd}bé") && text.chars().count() == 2_000, "{text}");
    }
}

async fn a_task_has_at_most_a_hundred_open_effects(ledger: &mut Ledger) {
    let (unknown, _) = ledger.ended("crowded", SendOutcome::Unknown).await;
    for key in 1..100 {
        unknown.keyed(key).queue(&ledger.platform).await.unwrap();
    }
    let extra = unknown.keyed("extra");
    assert_eq!(ledger.refuses(&extra, extra.queue(&ledger.platform)).await, Reason::EffectsFull);
    assert_eq!(ledger.refuses(&extra, extra.begin(&ledger.platform)).await, Reason::EffectsFull);

    // A full task can still be emptied.
    ledger.attempt(&unknown.keyed(1), "", SendOutcome::Delivered).await;
    assert_eq!(extra.queue(&ledger.platform).await.unwrap().state(), EffectState::Pending);
}
