//! Limits on what calls add up to.

use belay_api::Reason;
use belay_api::authority::Role;
use belay_api::recovery::TaskFacts;
use serde_json::{Value, json};

use super::{Rig, STREAMS};
use crate::support::api::{Api, text};
use crate::support::deployment::Service;
use crate::support::input::{post, posting, send, within};
use crate::support::platform::facts;
use crate::support::process::Process;

/// A statement that copies the rows which `filter` picks, with `changes`, once for each `n` of a range.
pub fn copies(table: &str, filter: &str, (first, last): (usize, usize), changes: &str) -> String {
    format!(
        "INSERT INTO {table} SELECT copy.* FROM {table} one, generate_series({first}, {last}) n,
           jsonb_populate_record(one, jsonb_build_object({changes})) copy WHERE {filter};"
    )
}

async fn assert_pages(api: &Api, rpc: &str, field: &str) {
    for (asked, given) in [(0, 100), (1_000, 1_000), (1_001, 1_000), (u32::MAX, 1_000)] {
        let page = api.call(rpc, json!({"page_size": asked})).await;
        assert_eq!(page[field].as_array().unwrap().len(), given, "{rpc} of {asked}");
        assert_ne!(text(&page, "/next_page_token"), "");
    }
}

pub async fn blockers_and_pages(rig: &mut Rig) {
    let platform = &rig.shelf.platform;
    platform.put("b0", TaskFacts::default()).await;
    let changes = "'id', 'b' || n, 'position', gen_random_uuid()";
    rig.sql(copies("belay_recovery.tasks", "one.id = 'b0'", (1, 1_000), changes)).await;
    assert_pages(&rig.api("platform"), "ListTasks", "tasks").await;

    let blocked_by = |count| TaskFacts { blocker_ids: (0..count).map(|n| format!("b{n}")).collect(), ..facts("") };
    let too_many = platform.try_put("blocked", blocked_by(1_001));
    rig.refuses(Reason::InvalidArgument, "blocker_ids must have at most 1000", too_many).await;
    assert_eq!(platform.put("blocked", blocked_by(1_000)).await.facts.unwrap().blocker_ids.len(), 1_000);
}

pub async fn the_depth_of_tasks(rig: &mut Rig) {
    let platform = &rig.shelf.platform;
    let under = |depth: u32| TaskFacts { parent_id: format!("d{depth}"), ..TaskFacts::default() };
    platform.put("d1", TaskFacts::default()).await;
    for depth in 2..=64 {
        platform.put(&format!("d{depth}"), under(depth - 1)).await;
    }
    rig.refuses(Reason::InvalidArgument, "at most 64 deep", platform.try_put("d65", under(64))).await;
    platform.put("d0", TaskFacts::default()).await;
    rig.refuses(Reason::InvalidArgument, "at most 64 deep", platform.try_put("d1", under(0))).await;
}

pub async fn waiting_messages(rig: &mut Rig) {
    let (platform, owner) = (&rig.shelf.platform, &rig.shelf.owner);
    rig.task("heavy").await;
    for (author, quarters, words) in [(platform, 8, "2 MiB"), (owner, 4, "3 MiB")] {
        for _ in 0..quarters {
            post(author, "heavy", &"x".repeat(256 << 10)).await;
        }
        rig.refuses(Reason::InputFull, words, send(author, posting("heavy", "x"))).await;
    }

    rig.task("busy").await;
    post(platform, "busy", "x").await;
    for (author, (first, most), words) in [(platform, (2, 900), "900 messages"), (owner, (901, 1_000), "1000 messages")]
    {
        let (filter, changes) = ("one.task_id = 'busy' AND one.number = 1", "'id', gen_random_uuid(), 'number', n");
        let count = format!("UPDATE belay_recovery.tasks SET messages = {} WHERE id = 'busy'", most - 1);
        rig.sql(copies("belay_recovery.messages", filter, (first, most - 1), changes) + &count).await;
        assert_eq!(post(author, "busy", "x").await.number, most as u64);
        rig.refuses(Reason::InputFull, &format!("at most {words}"), send(author, posting("busy", "x"))).await;
    }
}

pub async fn open_effects(rig: &mut Rig) {
    let api = rig.api("platform");
    let effect = |key: u32| {
        let description = json!({"kind": "EFFECT_KIND_CHAT_POST", "connection_id": "chat"});
        json!({"task_id": "chatty", "key": key.to_string(), "description": description})
    };
    rig.task("chatty").await;
    for key in 1..=100 {
        api.call("QueueEffect", effect(key)).await;
    }
    rig.refuses(Reason::EffectsFull, "100 effects", api.try_call("QueueEffect", effect(101))).await;
}

pub async fn writes_to_other_tasks(rig: &mut Rig) {
    let platform = &rig.shelf.platform;
    rig.shelf.deployment.agent("agent", "owner").await;
    for task in ["writer", "written"] {
        rig.task(task).await;
    }
    let run = within(platform, &platform.start("writer").await);
    for _ in 0..20 {
        post(&run, "written", "x").await;
    }
    rig.refuses(Reason::AllowanceSpent, "20 times", send(&run, posting("written", "x"))).await;
}

pub async fn tokens_and_signing_keys(rig: &mut Rig) {
    let (owner, root) = (rig.api("owner"), rig.api("instance-admin"));
    let request = json!({"principal_name": "hoarder", "label": "hoarded"});
    owner.call("PutMember", json!({"name": "hoarder", "role": "ROLE_VIEWER"})).await;
    owner.call("CreateToken", request.clone()).await;
    rig.sql(copies("belay_authority.credentials", "one.label = 'hoarded'", (2, 9_999), "'id', md5(n::text)")).await;
    owner.call("CreateToken", request.clone()).await;
    rig.refuses(Reason::InvalidArgument, "10000 working tokens", owner.try_call("CreateToken", request)).await;
    assert_pages(&owner, "ListTokens", "credentials").await;

    for _ in 2..=100 {
        root.call("RotateSigningKey", json!({})).await;
    }
    rig.refuses(Reason::KeyInUse, "100 keys", root.try_call("RotateSigningKey", json!({}))).await;
    assert_eq!(root.call("ListSigningKeys", json!({})).await["keys"].as_array().map(Vec::len), Some(100));
}

pub async fn streams_and_calls(rig: &mut Rig) {
    const BURST: usize = 5;
    let viewer = rig.shelf.deployment.member("watcher", Role::Viewer).await;
    let mut open = Vec::new();
    for _ in 0..STREAMS {
        open.push(viewer.watch("t").await.unwrap());
    }
    rig.refuses(Reason::RateLimited, &format!("{STREAMS} streams"), viewer.watch("t")).await;

    // A further replica of authority, which only this test calls.
    let mut command = rig.shelf.deployment.serving("authority", "127.0.0.1:0");
    command.env("BELAY_LIMITS__CALLS_PER_SECOND", "1").env("BELAY_LIMITS__BURST", BURST.to_string());
    let process = Process::spawn(&mut command);
    super::caps::impose(&process);
    let address = process.prints("is listening on").await.rsplit(' ').next().unwrap().parse().unwrap();
    rig.shelf.deployment.services.push(Service { name: "authority", address, process });
    let (api, mut served) = (rig.api("owner"), 0);
    // The share fills again meanwhile, so a slow machine is served more.
    let flood = async {
        while served < 1_000 {
            api.try_call("ListPrincipals", json!({"page_size": 1})).await?;
            served += 1;
        }
        Ok(Value::Null)
    };
    rig.refuses(Reason::RateLimited, &format!("1 a second, or {BURST} at once"), flood).await;
    assert!(served >= BURST, "only {served} were served");
}
