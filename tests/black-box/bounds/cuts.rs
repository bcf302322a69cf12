//! Limits past which a reply is cut.

use belay_api::recovery::Continuation;
use belay_api::workspace::{ExceptionKind, FillSandboxRequest, GetHoldRequest};
use belay_client::request_id;
use prost::Message;
use serde_json::{Value, json};

use super::Rig;
use super::counts::copies;
use super::fields::characters;
use super::trees::{archive, import, registered};
use crate::support::api::text;
use crate::support::input::{connection, connector, put_connection};
use crate::support::platform::{self, run_id};
use crate::support::sandbox::as_hold;
use crate::trail::changes::diff;

const EFFECTS: &str = "belay_recovery.effects";

async fn queue(rig: &Rig, task: &str, connection: &str) {
    rig.task(task).await;
    let description = json!({"kind": "EFFECT_KIND_CHAT_POST", "connection_id": connection});
    rig.api("platform").call("QueueEffect", json!({"task_id": task, "key": "one", "description": description})).await;
}

pub async fn a_summary_and_a_result(rig: &mut Rig) {
    let api = rig.api("platform");
    for past in [0, 1] {
        let (key, long) = (request_id(), characters(2_000 + past));
        let description = json!({"kind": "EFFECT_KIND_COMMAND", "summary": long});
        api.call("BeginEffect", json!({"task_id": "t", "key": key, "description": description})).await;
        let end = json!({"task_id": "t", "key": key, "attempt": 1, "outcome": "SEND_OUTCOME_DELIVERED", "text": long});
        let reply: Value = api.call("CompleteEffect", end).await;
        for field in ["/effect/description/summary", "/effect/results/0"] {
            assert!(text(&reply, field) == characters(2_000), "{field}, {past} past");
        }
    }
}

/// Continuations are delivered by the same code.
pub async fn offers_that_are_out(rig: &mut Rig) {
    let bridge = connector(&rig.shelf.deployment).await;
    let api = rig.api("owner").with(&rig.shelf.deployment.admin("owner").create_token("bridge", &[]).await.unwrap().0);
    for window in [1_000, 1_001] {
        let name = format!("window-{window}");
        put_connection(&bridge, connection(&name)).await.unwrap();
        queue(rig, &name, &name).await;
        let changes = "'key', n, 'id', gen_random_uuid(), 'position', gen_random_uuid()";
        rig.sql(copies(EFFECTS, &format!("one.task_id = '{name}'"), (2, 1_002), changes)).await;

        let request = json!({"connection_id": name, "max_outstanding": window});
        let mut offers = api.open("ClaimEffects", request).await.unwrap();
        offers.next().await.unwrap();
        let out = sqlx::query_scalar("SELECT count(delivered_to) FROM belay_recovery.effects WHERE task_id = $1");
        let out: i64 = out.bind(&name).fetch_one(&rig.shelf.deployment.database).await.unwrap();
        assert_eq!(out, 1_000);
    }
}

/// Starts a task that has so many cancelled effects, and the oldest a summary that is so much longer.
async fn told(rig: &Rig, count: usize, (summary, longer): (usize, usize)) -> Continuation {
    let task = request_id();
    rig.task(&task).await;
    let changes = format!(
        "'task_id', '{task}', 'key', n, 'id', gen_random_uuid(), 'position', lpad(n::text, 32, '0'), 'due_at', NULL,
         'state', 'cancelled', 'summary', repeat('x', {summary} + {longer} * (n = 1)::int)"
    );
    let has_effects = format!("UPDATE belay_recovery.tasks SET has_effects = true WHERE id = '{task}'");
    rig.sql(copies(EFFECTS, "one.task_id = 'pattern'", (1, count), &changes) + &has_effects).await;
    rig.shelf.platform.start(&task).await.continuation.unwrap()
}

pub async fn effects_told_to_a_run(rig: &mut Rig) {
    queue(rig, "pattern", "chat").await;
    let seen = |told: Continuation| (told.effects.len(), told.effects[0].key.clone(), told.effects_cut);
    assert_eq!(seen(told(rig, 500, (0, 0)).await), (500, "1".into(), false));
    assert_eq!(seen(told(rig, 501, (0, 0)).await), (500, "2".into(), true));

    let room = (128 << 10) - told(rig, 64, (1_800, 0)).await.effects.iter().map(Message::encoded_len).sum::<usize>();
    assert_eq!(seen(told(rig, 64, (1_800, room)).await), (64, "1".into(), false));
    assert_eq!(seen(told(rig, 64, (1_800, room + 1)).await), (63, "2".into(), true));
}

pub async fn a_diff(rig: &mut Rig) {
    let shelf = &rig.shelf;
    let shown = async |tar: Vec<u8>| diff(&shelf.owner, "t", &shelf.attach("t", &tar).await.unwrap().id).await.unwrap();
    let seen = async |tar| {
        let reply = shown(tar).await;
        (reply.changes.len(), reply.cut)
    };
    let tree = |script: String| archive(&shelf.directory(&script));
    let line = |bytes| platform::archive(&[("file", &"x".repeat(bytes))]);

    assert_eq!(seen(tree("touch $(seq 200)".into())).await, (200, false));
    assert_eq!(seen(tree("touch $(seq 201)".into())).await, (200, true));
    assert_eq!(seen(tree("mkdir $(seq 9999); touch last".into())).await, (1, false));
    assert_eq!(seen(tree("mkdir $(seq 10000); touch last".into())).await, (0, true));
    let longest = 1_000_000 + (1 << 20) - shown(line(1_000_000)).await.changes[0].encoded_len();
    assert_eq!(seen(line(longest)).await, (1, false));
    assert_eq!(seen(line(longest + 1)).await, (0, true));
}

pub async fn omissions_and_exclusions(rig: &mut Rig) {
    let shelf = &rig.shelf;
    for past in [0, 1] {
        let directory = shelf.directory(&format!("mkfifo $(seq {})", 100 + past));
        assert_eq!(import(shelf, archive(&directory)).await.unwrap().omissions.len(), 100);
        let (started, _sandbox) = registered(shelf, &shelf.platform.directory(&directory).await.unwrap()).await;
        let run_id = run_id(&started).into();
        let request = FillSandboxRequest { request_id: request_id(), run_id, ..Default::default() };
        let filled = as_hold(&shelf.platform, &started).workspaces().fill_sandbox(request).await.unwrap();
        assert_eq!(filled.get_ref().omissions.len(), 100);
        shelf.finish(&started).await;
    }
    for past in [0, 1] {
        let (workspace, count) = (shelf.stored().await, 1_000 + past);
        shelf.run(&workspace, "echo '*.log' > .belayignore").await;
        let script = format!("mkfifo $(seq {count}); touch $(seq -f %g.log {count})");
        let (started, _sandbox) = shelf.working(&workspace, &script).await;
        assert_eq!(shelf.finish(&started).await.changes.unwrap().omitted, count);

        let (mut listed, mut page_token) = (Vec::new(), String::new());
        while listed.is_empty() || !page_token.is_empty() {
            let request = GetHoldRequest { run_id: run_id(&started).into(), page_size: 1_000, page_token };
            let page = shelf.owner.workspaces().get_hold(request).await.unwrap().into_inner();
            assert!(!page.exceptions.is_empty());
            listed.extend(page.exceptions);
            page_token = page.next_page_token;
        }
        let of_kind = |kind| listed.iter().filter(|it| it.kind() == kind).count();
        assert_eq!([ExceptionKind::Omitted, ExceptionKind::Excluded].map(of_kind), [1_000; 2]);
    }
}
