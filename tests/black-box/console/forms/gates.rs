//! Pausing and resuming.

use belay_api::recovery::*;

use super::*;
use crate::support::deciding::{plain, waits_on};

pub(super) async fn a_pause_is_resumed_on_the_terms_that_were_seen(seat: &mut Seat<Ledger>) {
    let (desk, open) = (&seat.stack, async |label| Form::behind(&seat.owner, "/gates", label).await);
    says(&open("Pause").await.send(&[("scope", "project"), ("reason", "typed")]).await, 400, &["typed</textarea>"]);
    let pause = [("scope", "project"), ("key", "web"), ("reason", "deploying")];
    open("Pause").await.succeeds(&pause, "Your pause is recorded").await;
    desk.platform.put("gated", TaskFacts { project: "web".into(), ..plain() }).await;
    assert_eq!(desk.platform.queue("gated").await.reason(), WaitReason::Gate);

    let old = open("Resume").await;
    let longer = [("scope", "project"), ("key", "web"), ("length", "4h"), ("reason", "rolling back")];
    open("Pause").await.succeeds(&longer, "Your pause is recorded").await;
    assert!(desk.gates().await[0].until_time.is_some());
    let reply = old.is_stale(&desk.deployment, &[], &["closed anew", "rolling back"]).await;

    let (first, second) = (Form::on(&seat.owner, &reply.body), open("Resume").await);
    first.succeeds(&[], "You opened the gate").await;
    assert_eq!(waits_on(&desk.task("gated").await), None);
    second.is_stale(&desk.deployment, &[], &["open already"]).await;

    // The same pause and the same resume again are new requests.
    open("Pause").await.succeeds(&pause, "Your pause is recorded").await;
    open("Resume").await.succeeds(&[], "You opened the gate").await;
    assert_eq!(desk.gates().await, []);
}

pub(super) async fn a_fence_needs_an_acknowledgement(seat: &mut Seat<Ledger>) {
    let desk = &seat.stack;
    desk.pause(GateScope::Company, "").await;
    // A real fence needs a restored backup, and the form sees only its gate.
    let fence = "UPDATE belay_recovery.gates SET kind = 'fence', person = NULL WHERE scope = 'company'";
    sqlx::query(fence).execute(&desk.deployment.database).await.unwrap();
    says(&seat.owner.post("/forms/resume?scope=1&kind=0", &[]).await, 400, &["no kind of gate"]);
    let form = Form::behind(&seat.owner, "/gates", "Resume").await;
    form.succeeds_once_ticked(&desk.deployment, &[], "You opened the gate").await;
    assert_eq!(desk.gates().await, []);
}
