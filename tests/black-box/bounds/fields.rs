//! Limits on one request.

use std::panic::AssertUnwindSafe;

use belay_api::recovery::finish_run_request::Report;
use belay_api::recovery::{Ending, FinishRunRequest, RunFailure};
use belay_api::{Reason, Refusal};
use belay_client::request_id;
use futures::FutureExt;
use prost::Message;
use serde_json::{Value, json};

use super::Rig;
use crate::support::platform::run_id;

const NOTE: usize = 12_000;
const DAY: usize = 86_400;
const TEN_YEARS: usize = 3_650 * DAY;
const EVIDENCE: &str = "seen on the provider's console";

/// Makes a request in which one field has this size.
type Request = fn(usize) -> Value;

struct Bound {
    rpc: &'static str,
    caller: &'static str,
    at: usize,
    past: usize,
    /// What the refusal says.
    words: &'static str,
    request: Request,
    /// What a valid request is refused for, as it names something that does not exist.
    otherwise: Option<Reason>,
}

fn most(rpc: &'static str, at: usize, words: &'static str, request: Request) -> Bound {
    Bound { rpc, caller: "owner", at, past: at + 1, words, request, otherwise: None }
}

fn least(rpc: &'static str, at: usize, words: &'static str, request: Request) -> Bound {
    Bound { past: at - 1, ..most(rpc, at, words, request) }
}

impl Bound {
    fn by(self, caller: &'static str) -> Self {
        Self { caller, ..self }
    }

    fn otherwise(self, reason: Reason) -> Self {
        Self { otherwise: Some(reason), ..self }
    }
}

/// Text of so many bytes, and about half as many characters.
fn bytes(count: usize) -> String {
    "é".repeat(count / 2) + &"x".repeat(count % 2)
}

/// Text of so many characters, each of four bytes.
pub fn characters(count: usize) -> String {
    "𝄞".repeat(count)
}

/// So many different names, each as long as a name may be.
fn names(count: usize) -> Vec<String> {
    (0..count).map(|number| format!("{number:0255}")).collect()
}

fn seconds(count: usize) -> String {
    format!("{count}s")
}

fn tasks() -> Vec<Bound> {
    fn with(facts: Value) -> Value {
        json!({"task_id": request_id(), "facts": facts})
    }
    let put = |at, words, request: Request| most("PutTask", at, words, request).by("platform");
    let search: Request = |n| json!({"filter": {"evidence": characters(n)}});
    let message: Request = |n| json!({"task_id": "t", "text": bytes(n)});
    vec![
        put(255, "task_id must be at most 255 bytes", |n| json!({"task_id": bytes(n)})),
        put(255, "agent_id must be at most 255 bytes", |n| with(json!({"agent_id": bytes(n)}))),
        put(255, "each of grantees must be at most 255 bytes", |n| with(json!({"grantees": [bytes(n)]}))),
        put(100, "grantees must have at most 100", |n| with(json!({"grantees": names(n)}))),
        put(NOTE, "title must be at most 12000 characters", |n| with(json!({"title": characters(n)}))),
        put(1_000, "continuations must be at most 1000", |n| with(json!({"retry_policy": {"continuations": n}}))),
        put(TEN_YEARS, "315360000 seconds", |n| with(json!({"time_limit": seconds(n)}))),
        most("StopRun", NOTE, "reason must be at most 12000", |n| json!({"task_id": "t", "reason": characters(n)})),
        most("PostMessage", 256 << 10, "1 to 262144 bytes", message),
        least("PostMessage", 1, "1 to 262144 bytes", message),
        most("ListActions", 1_000, "evidence must be at most 1000 characters", search),
    ]
}

fn the_board() -> Vec<Bound> {
    fn settings(settings: Value) -> Value {
        json!({"settings": settings})
    }
    fn gate(key: String, reason: usize, lasts: usize) -> Value {
        let gate = json!({"scope": "GATE_SCOPE_PROJECT", "key": key, "reason": characters(reason)});
        json!({"gate": gate, "duration": seconds(lasts)})
    }
    let agents: Request = |n| {
        let limits = names(n).into_iter().map(|agent| json!({"agent_id": agent, "max_runs": 1}));
        settings(json!({"agent_limits": Vec::from_iter(limits)}))
    };
    let (runs, span): (Request, Request) = (|n| settings(json!({"max_runs": n})), |n| json!({"span": seconds(n)}));
    vec![
        most("PutCompanySettings", 1_000, "at most 1000 agents", agents),
        least("PutCompanySettings", 1, "1 to 1000000", runs),
        most("PutCompanySettings", 1_000_000, "1 to 1000000", runs),
        most("SetGate", 255, "key must be at most 255 bytes", |n| gate(bytes(n), 1, DAY)),
        most("SetGate", NOTE, "reason must be at most 12000", |n| gate(request_id(), n, DAY)),
        most("SetGate", TEN_YEARS, "315360000 seconds", |n| gate(request_id(), 1, n)),
        least("GetOverview", 3_600, "an hour to 30 days", span),
        most("GetOverview", 30 * DAY, "an hour to 30 days", span),
        most("GetOverview", 200, "intervals must be at most 200", |n| json!({"intervals": n})),
    ]
}

fn repairs() -> Vec<Bound> {
    fn with(mut request: Value) -> Value {
        request["target"] = json!({"task_id": "t", "action_id": request_id(), "run_id": request_id()});
        request
    }
    let evidence: Request = |n| with(json!({"evidence": characters(n)}));
    let (reason, note): (Request, Request) =
        (|n| with(json!({"reason": characters(n)})), |n| with(json!({"note": characters(n)})));
    let attachments: Request = |n| {
        let ids = Vec::from_iter((0..n).map(|_| request_id()));
        with(json!({"attachment_ids": ids, "acknowledge_loss": true, "evidence": EVIDENCE}))
    };
    let bounds = [
        least("RecordFileRepair", 20, "20 to 12000 characters", evidence),
        most("RecordFileRepair", NOTE, "evidence must be at most 12000", evidence),
        least("AbandonHold", 1, "1 to 12000 characters", reason),
        most("AbandonHold", NOTE, "reason must be at most 12000", reason),
        least("RetryExport", 1, "1 to 12000 characters", note),
        most("RetryExport", NOTE, "note must be at most 12000", note),
        least("ReconstructWorkspace", 1, "1 to 20 attachments", attachments),
        most("ReconstructWorkspace", 20, "1 to 20 attachments", attachments),
    ];
    bounds.map(|bound| bound.otherwise(Reason::ActionStale)).into()
}

fn effects() -> Vec<Bound> {
    fn post(key: String, field: &str, value: Value) -> Value {
        let kind = if field == "message_id" { "EFFECT_KIND_EMAIL" } else { "EFFECT_KIND_CHAT_POST" };
        json!({"task_id": "t", "key": key, "description": {"kind": kind, "connection_id": "chat", field: value}})
    }
    fn with(field: &str, value: impl Into<Value>) -> Value {
        post(request_id(), field, value.into())
    }
    fn allowing(field: &str, count: usize) -> Value {
        json!({"connection": {"id": request_id(), "app": "chat", field: names(count)}})
    }
    let queue = |at, words, request: Request| most("QueueEffect", at, words, request).by("platform");
    let connect = |at, words, request: Request| most("PutConnection", at, words, request).by("bridge");
    let replay: Request = |n| json!({"target": {"task_id": "t", "key": "missing"}, "note": characters(n)});
    vec![
        queue(255, "key must be at most 255 bytes", |n| post(bytes(n), "summary", "".into())),
        queue(256 << 10, "payload must be at most 262144 bytes", |n| with("payload", bytes(n))),
        queue(998, "message_id must be at most 998 bytes", |n| with("message_id", bytes(n))),
        queue(8, "phases must have at most 8", |n| with("phases", names(n))),
        least("QueueEffect", 2, "2 to 8 different names", |n| with("phases", names(n))).by("platform"),
        most("ReplayEffect", NOTE, "note must be at most 12000", replay).otherwise(Reason::NotFound),
        connect(255, "id must be at most 255 bytes", |n| json!({"connection": {"id": bytes(n), "app": "chat"}})),
        connect(1_000, "senders must have at most 1000", |n| allowing("allowed_senders", n)),
        connect(1_000, "repositories must have at most 1000", |n| allowing("allowed_repositories", n)),
    ]
}

fn access() -> Vec<Bound> {
    let questions: Request = |n| json!({"questions": vec![json!({"operation": "OPERATION_LIST_TASKS"}); n]});
    let readers: Request =
        |n| json!({"question": {"operation": "OPERATION_LIST_TASKS", "resource": {"readers": names(n)}}});
    let lifetime: Request = |n| json!({"lifetime": seconds(n)});
    let scoped: Request = |n| json!({"principal_name": "scoped", "task_ids": names(n)});
    vec![
        most("PutMember", 255, "name must be at most 255 bytes", |n| json!({"name": bytes(n), "role": "ROLE_VIEWER"})),
        most("CreateToken", 255, "label must be at most 255 bytes", |n| json!({"label": bytes(n)})),
        most("CreateToken", 100, "task_ids must have at most 100", scoped),
        least("CreateToken", 1, "a second and 400 days", lifetime),
        most("CreateToken", 400 * DAY, "a second and 400 days", lifetime),
        most("BatchAuthorize", 100, "questions must be at most 100,", questions),
        most("BatchAuthorize", 2_000, "questions must be at most 2000", questions).by("platform"),
        most("Authorize", 10_000, "readers must be at most 10000", readers),
    ]
}

fn workspaces() -> Vec<Bound> {
    fn with(field: &str, value: Value) -> Value {
        json!({"stored_name": request_id(), field: value})
    }
    let create = |at, words, request: Request| most("CreateWorkspace", at, words, request);
    vec![
        create(255, "stored_name must be at most 255 bytes", |n| json!({"stored_name": bytes(n)})),
        create(100, "grantees must have at most 100", |n| with("privacy", json!({"grantees": names(n)}))),
        create(1_000, "at most 1000 single lines", |n| with("excludes", json!({"patterns": vec![bytes(1_024); n]}))),
        create(1_024, "of at most 1024 bytes", |n| with("excludes", json!({"patterns": [bytes(n)]}))),
    ]
}

pub async fn each_field(rig: &mut Rig) {
    let (deployment, owner) = (&rig.shelf.deployment, rig.api("owner"));
    deployment.agent("scoped", "owner").await;
    let bridge = deployment.admin("owner").create_token("bridge", &[]).await.unwrap().0;
    let callers = [("bridge", owner.with(&bridge)), ("platform", rig.api("platform")), ("owner", owner)];

    let mut failed = Vec::new();
    for bound in [tasks(), the_board(), repairs(), effects(), access(), workspaces()].into_iter().flatten() {
        let Bound { rpc, caller, at, past, words, request, otherwise } = bound;
        let (_, api) = callers.iter().find(|(name, _)| *name == caller).unwrap();
        let both_sides = async {
            rig.refuses(Reason::InvalidArgument, words, api.try_call(rpc, request(past))).await;
            let refusal = api.try_call(rpc, request(at)).await.err().map(Refusal::from);
            assert_eq!(refusal.as_ref().map(|it| it.reason), otherwise, "{refusal:?}");
        };
        failed.extend(AssertUnwindSafe(both_sides).catch_unwind().await.err().map(|_| (rpc, words)));
    }
    assert!(failed.is_empty(), "these failed: {failed:?}");
}

pub async fn a_token_and_a_whole_message(rig: &mut Rig) {
    let with_token = async |length| rig.api("owner").with(&"x".repeat(length)).try_call("ListTasks", json!({})).await;
    rig.refuses(Reason::Unauthenticated, "longer than 8192 bytes", with_token(8_193)).await;
    assert!(!with_token(8_192).await.unwrap_err().message().contains("8192"), "it is refused only for being no token");

    rig.task("wordy").await;
    let platform = &rig.shelf.platform;
    let run = platform.start("wordy").await;
    let finish = async |size: usize| {
        let request = |length| {
            let report = Some(failure("x".repeat(length), 0));
            FinishRunRequest { request_id: request_id(), run_id: run_id(&run).into(), report }
        };
        let framing = request(size).encoded_len() - size;
        platform.recovery().finish_run(request(size - framing)).await
    };
    // gRPC itself refuses it, so it has no reason of Belay's.
    rig.refuses(Reason::Unspecified, "the limit is: 4194304 bytes", finish((4 << 20) + 1)).await;
    finish(4 << 20).await.unwrap();
}

fn failure(text: String, retry_after: usize) -> Report {
    let retry_after = Some(prost_types::Duration { seconds: retry_after as i64, nanos: 0 });
    Report::Failure(RunFailure { ending: Ending::Transient.into(), text, retry_after, ..Default::default() })
}

pub async fn an_ending_is_cut_to_fit(rig: &mut Rig) {
    for past in [0, 1] {
        let (task, platform) = (request_id(), &rig.shelf.platform);
        rig.task(&task).await;
        let report = failure(characters(NOTE + past), 7 * DAY + past);
        let run = platform.finish(&platform.start(&task).await, report).await;
        assert!(run.text == characters(NOTE), "it kept {} characters", run.text.chars().count());
        let due = platform.get(&task).await.continuation.unwrap().wait.unwrap().until_time.unwrap();
        assert_eq!(due.seconds - run.end_time.unwrap().seconds, 7 * DAY as i64);
    }
}
