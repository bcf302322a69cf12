//! Gates of every scope, and bad input to the calls that set up admission.

mod admission;

use belay_api::Reason;
use belay_api::authority::Role;
use belay_api::recovery::*;
use belay_client::request_id;
use prost_types::Timestamp;

use crate::support::deciding::*;
use crate::support::platform::*;

fn under(parent: &str) -> TaskFacts {
    TaskFacts { parent_id: parent.into(), ..plain() }
}

#[tokio::test]
async fn every_path_to_a_run_honours_a_gate_of_every_scope() {
    use GateScope::{Agent, Company, Project, ProviderAccount, Subtree};
    let desk = Desk::start().await;
    for scope in [Company, Project, Subtree, Agent, ProviderAccount] {
        let key = if scope == Company { "" } else { scope.as_str_name() };
        let id = |name: &str| format!("{scope:?}-{name}");
        let mut facts = match scope {
            Project => TaskFacts { project: key.into(), ..plain() },
            Agent => of_agent(key),
            ProviderAccount => TaskFacts { provider_account: key.into(), ..plain() },
            Subtree => {
                desk.platform.put(key, plain()).await;
                desk.platform.put("between", under(key)).await;
                under("between")
            }
            Company | GateScope::Unspecified => plain(),
        };
        facts.retry_policy = Some(RetryPolicy { continuations: None, delay: seconds(0) });
        for name in ["first", "continued", "written-to"] {
            desk.platform.put(&id(name), facts.clone()).await;
        }
        let live = desk.platform.start(&id("continued")).await;
        let retried = desk.raised(&id("retried"), facts.clone()).await;
        let unresolved = desk.raised(&id("unresolved"), facts.clone()).await;
        resolve(&desk.owner, back_to_todo(&desk.raised(&id("resolved"), facts).await)).await.unwrap();

        desk.pause(scope, key).await;
        assert!(!desk.platform.heartbeat(&live).await.unwrap(), "a gate stops no run");
        desk.platform.finish(&live, failure(Ending::Transient)).await;
        assert_eq!(desk.owner.retry(&retried.task_id, &retried.run_id).await, RetryOutcome::Accepted);
        write_to(&desk.owner, &id("written-to")).await.unwrap();
        assert_eq!(desk.unresolved(&desk.owner, back_to_todo(&unresolved)).await, Reason::TaskHeld);
        let paths = [
            ("first", Cause::Requested),
            ("continued", Cause::FailedRun),
            ("retried", Cause::Retry),
            ("resolved", Cause::Resolution),
            ("written-to", Cause::Message),
        ];
        for (name, _) in paths {
            let gate = desk.platform.queue(&id(name)).await.gate.unwrap();
            assert_eq!((gate.scope(), gate.key.as_str(), gate.person.as_str()), (scope, key, "owner"), "{name}");
        }
        if scope != Company {
            desk.first_run(&id("outside"), plain(), result(NextStep::Done)).await;
        }

        desk.resume(scope, key).await;
        for (name, cause) in paths {
            assert_eq!(waits_on(&desk.task(&id(name)).await), None, "{}", id(name));
            assert_eq!(desk.platform.start(&id(name)).await.continuation.unwrap().cause(), cause);
        }
        resolve(&desk.owner, back_to_todo(&unresolved)).await.unwrap();
    }
}

#[tokio::test]
async fn opening_and_bad_input() {
    scenarios!(Desk::start().await;
        a_gate_opens_at_its_end_which_can_be_moved,
        a_task_waits_for_all_of_its_gates,
        a_task_that_leaves_a_gates_scope_is_woken,
        a_bad_gate_is_refused,
        bad_settings_are_refused,
        bad_blockers_are_refused_and_a_cycle_is_kept,
        a_request_id_is_for_one_body,
    );
}

async fn a_gate_opens_at_its_end_which_can_be_moved(desk: &mut Desk) {
    desk.platform.put("timed", of_agent("timed")).await;
    for (first, second) in [(600, 6000), (6000, 2000)] {
        let set = async |lasts| desk.set_gate(&desk.platform, gate(GateScope::Agent, "timed"), Some(lasts)).await;
        let until = set(first).await.unwrap().until_time;
        assert_eq!(desk.platform.queue("timed").await.until_time, until);
        let until = set(second).await.unwrap().until_time;
        desk.pass(1000).await;
        assert_eq!(Some(wait_end(&desk.task("timed").await)), until);
        desk.wait_out("timed").await;
        assert_eq!((waits_on(&desk.task("timed").await), desk.gates().await), (None, vec![]));
    }
}

async fn a_task_waits_for_all_of_its_gates(desk: &mut Desk) {
    desk.platform.put("twice", of_agent("twice")).await;
    for order in [[GateKind::Pause, GateKind::Budget], [GateKind::Budget, GateKind::Pause]] {
        for kind in [GateKind::Pause, GateKind::Budget] {
            let gate = Gate { kind: kind.into(), ..gate(GateScope::Agent, "twice") };
            desk.set_gate(&desk.owner, gate, None).await.unwrap();
        }
        desk.platform.queue("twice").await;
        desk.clear(GateScope::Agent, "twice", order[0]).await;
        let wait = desk.task("twice").await.continuation.unwrap().wait.unwrap();
        assert_eq!(wait.gate.unwrap().kind(), order[1]);
        desk.clear(GateScope::Agent, "twice", order[1]).await;
        assert_eq!(waits_on(&desk.task("twice").await), None);
    }
    assert_eq!(desk.unchanged("twice", desk.clear(GateScope::Agent, "twice", GateKind::Unspecified)).await, []);
}

async fn a_task_that_leaves_a_gates_scope_is_woken(desk: &mut Desk) {
    desk.platform.put("top", plain()).await;
    for (name, parent) in [("branch", "top"), ("twig", "branch"), ("leaf", "twig"), ("stays", "top")] {
        desk.platform.put(name, under(parent)).await;
    }
    desk.platform.put("in-project", TaskFacts { project: "paused".into(), ..plain() }).await;
    desk.pause(GateScope::Subtree, "top").await;
    desk.pause(GateScope::Project, "paused").await;
    for name in ["top", "branch", "leaf", "stays", "in-project"] {
        assert_eq!(desk.platform.queue(name).await.reason(), WaitReason::Gate);
    }
    for name in ["branch", "in-project"] {
        desk.platform.put(name, plain()).await;
    }
    for (name, wait) in [("branch", None), ("leaf", None), ("in-project", None), ("stays", Some(WaitReason::Gate))] {
        assert_eq!(waits_on(&desk.task(name).await), wait, "{name}");
    }
    desk.platform.put("branch", under("top")).await;
    assert_eq!(desk.platform.queue("leaf").await.reason(), WaitReason::Gate);
}

async fn a_bad_gate_is_refused(desk: &mut Desk) {
    desk.platform.put("witness", plain()).await;
    let good = || gate(GateScope::Project, "p");
    let ending = |seconds| Gate { until_time: Some(Timestamp { seconds, nanos: 0 }), ..good() };
    let soon = desk.deployment.now().await.timestamp() + 600;
    let rows = [
        ("no scope", gate(GateScope::Unspecified, "p"), None),
        ("an unknown scope", Gate { scope: 99, ..good() }, None),
        ("an unknown kind", Gate { kind: 99, ..good() }, None),
        ("a key for the company", gate(GateScope::Company, "p"), None),
        ("no key", gate(GateScope::Agent, ""), None),
        ("a long key", gate(GateScope::Project, &"k".repeat(256)), None),
        ("a NUL in its key", gate(GateScope::Project, "a\0b"), None),
        ("a long reason", Gate { reason: "r".repeat(12_001), ..good() }, None),
        ("a past end", ending(soon - 1200), None),
        ("a distant end", ending(soon + 11 * 366 * 86_400), None),
        ("an absurd end", ending(i64::MAX), None),
        ("two ends", ending(soon), Some(600)),
        ("no length", good(), Some(0)),
        ("a negative length", good(), Some(-1)),
        ("the least length", good(), Some(i64::MIN)),
        ("an absurd length", good(), Some(i64::MAX)),
    ];
    for (what, gate, lasts) in rows {
        let reason = desk.refusal("witness", desk.set_gate(&desk.owner, gate, lasts)).await;
        assert_eq!(reason, Reason::InvalidArgument, "{what}");
    }
    let operator = desk.deployment.member("operator", Role::Operator).await;
    for (caller, gate, reason) in [
        (&desk.platform, good(), Reason::InvalidArgument),
        (&desk.owner, gate(GateScope::Subtree, "missing"), Reason::NotFound),
        (&operator, good(), Reason::PermissionDenied),
    ] {
        assert_eq!(desk.refusal("witness", desk.set_gate(caller, gate, None)).await, reason);
    }
}

async fn bad_settings_are_refused(desk: &mut Desk) {
    desk.platform.put("witness", plain()).await;
    let limit = |agent: &str, max_runs| AgentLimit { agent_id: agent.into(), max_runs };
    let limits = |agent_limits| CompanySettings { agent_limits, ..Default::default() };
    let policy = |continuations, delay| CompanySettings {
        retry_policy: Some(RetryPolicy { continuations, delay }),
        ..Default::default()
    };
    let good = CompanySettings { max_runs: Some(70), agent_limits: vec![limit("a", 3)], ..policy(Some(4), seconds(5)) };
    desk.choose(good.clone()).await.unwrap();
    for (what, settings) in [
        ("no runs", CompanySettings { max_runs: Some(0), ..Default::default() }),
        ("absurdly many", CompanySettings { max_runs_per_agent: Some(u32::MAX), ..Default::default() }),
        ("none for one agent", limits(vec![limit("a", 0)])),
        ("no agent", limits(vec![limit("", 1)])),
        ("an agent twice", limits(vec![limit("a", 1), limit("a", 2)])),
        ("too many agents", limits((0..1001).map(|index| limit(&index.to_string(), 1)).collect())),
        ("too many continuations", policy(Some(1001), None)),
        ("a negative delay", policy(None, seconds(-1))),
    ] {
        assert_eq!(desk.refusal("witness", desk.choose(settings)).await, Reason::InvalidArgument, "{what}");
    }
    let stored = desk.owner.recovery().get_company_settings(GetCompanySettingsRequest {}).await.unwrap();
    assert_eq!(stored.into_inner().settings, Some(good));
}

async fn bad_blockers_are_refused_and_a_cycle_is_kept(desk: &mut Desk) {
    desk.platform.put("hen", plain()).await;
    desk.platform.put("egg", blocked_by(&["hen"])).await;
    let many = |count| TaskFacts { blocker_ids: (0..count).map(|index| format!("b{index}")).collect(), ..plain() };
    for (facts, reason) in [
        (blocked_by(&["egg", "missing"]), Reason::NotFound),
        (blocked_by(&["hen"]), Reason::InvalidArgument),
        (blocked_by(&[""]), Reason::InvalidArgument),
        (many(1001), Reason::InvalidArgument),
        (many(1000), Reason::NotFound),
        (TaskFacts { assignee_person: "ada".into(), ..plain() }, Reason::InvalidArgument),
    ] {
        assert_eq!(desk.refusal("hen", desk.platform.try_put("hen", facts)).await, reason);
    }
    assert_eq!(refused(desk.platform.try_put("unborn", blocked_by(&["missing"])).await), Reason::NotFound);
    assert_eq!(refused(desk.platform.try_get("unborn").await), Reason::NotFound);

    desk.platform.put("hen", blocked_by(&["egg", "egg"])).await;
    assert_eq!(desk.platform.queue("hen").await.ahead_task_id, "egg");
    assert_eq!(desk.platform.queue("egg").await.ahead_task_id, "hen");
    desk.close("hen", TaskStatus::Cancelled).await;
    assert_eq!(waits_on(&desk.task("egg").await), None);
}

async fn a_request_id_is_for_one_body(desk: &mut Desk) {
    desk.platform.put("witness", plain()).await;
    let mut gates = desk.owner.recovery.gates(&desk.owner.token);
    let set = SetGateRequest { request_id: request_id(), gate: Some(gate(GateScope::Project, "r")), duration: None };
    let clear =
        ClearGateRequest { request_id: request_id(), scope: GateScope::Project.into(), key: "r".into(), kind: 0 };
    let closed = gates.set_gate(set.clone()).await.unwrap().into_inner();
    let cleared = gates.clear_gate(clear.clone()).await.unwrap().into_inner();
    // A late repeat neither closes the gate again nor opens a newer one.
    assert_eq!(desk.unchanged("witness", gates.set_gate(set.clone())).await.unwrap().into_inner(), closed);
    desk.pause(GateScope::Project, "r").await;
    assert_eq!(desk.unchanged("witness", gates.clear_gate(clear.clone())).await.unwrap().into_inner(), cleared);

    let other = gates.set_gate(SetGateRequest { duration: seconds(60), ..set });
    assert_eq!(desk.refusal("witness", other).await, Reason::RequestIdReused);
    let other = gates.clear_gate(ClearGateRequest { key: "s".into(), ..clear });
    assert_eq!(desk.refusal("witness", other).await, Reason::RequestIdReused);

    let mut recovery = desk.owner.recovery();
    let put = PutCompanySettingsRequest { request_id: request_id(), settings: None };
    recovery.put_company_settings(put.clone()).await.unwrap();
    let settings = Some(CompanySettings { max_runs: Some(1), ..Default::default() });
    let other = recovery.put_company_settings(PutCompanySettingsRequest { settings, ..put });
    assert_eq!(desk.refusal("witness", other).await, Reason::RequestIdReused);
}
