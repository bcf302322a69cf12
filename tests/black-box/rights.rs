//! The fine lines between roles, grants, agents and runs.

use belay_api::Reason;
use belay_api::authority::{Role, Trust};
use belay_api::recovery::*;
use belay_client::{Token, request_id};
use futures::future::join_all;

use crate::repairs::stage::Repair::{Abandon, ConfirmStop, Reconstruct, RecordFiles, Recover, RetryExport};
use crate::repairs::stage::{Ask, Stage, archive, done};
use crate::support::deployment::Deployment;
use crate::support::platform::*;
use crate::support::provider::Fault;

fn assigned(agent: &str) -> TaskFacts {
    TaskFacts { agent_id: agent.into(), ..facts("") }
}

async fn run_of(deployment: &Deployment, task: &str) -> (Started, Platform) {
    let started = deployment.platform().start(task).await;
    let run = deployment.client(Token::new(&started.run_token).unwrap());
    (started, run)
}

async fn attach(caller: &Platform, request_id: &str, task: &str) -> Result<(), tonic::Status> {
    let piece =
        AddAttachmentRequest { request_id: request_id.into(), task_id: task.into(), tar: archive(&[("a", "b")]) };
    caller.recovery().add_attachment(futures::stream::iter([piece])).await.map(drop)
}

#[tokio::test]
async fn two_repairs_need_no_runtime_manage_and_three_do() {
    let stage = Stage::start().await;
    let operator = stage.deployment.member("olga", Role::Operator).await;
    let viewer = stage.deployment.member("vic", Role::Viewer).await;
    let (recovered, recorded) = (
        stage.failing("recovered", Fault::Unreadable, done()).await,
        stage.failing("recorded", Fault::Unreadable, done()).await,
    );
    for repair in [RetryExport, Reconstruct, Abandon] {
        assert_eq!(
            refused(stage.ask_as(&operator, repair, &recovered.ask).await),
            Reason::PermissionDenied,
            "{repair:?}"
        );
    }
    for (repair, case) in [(Recover, &recovered), (RecordFiles, &recorded)] {
        assert_eq!(refused(stage.ask_as(&viewer, repair, &case.ask).await), Reason::PermissionDenied);
        stage.ask_as(&operator, repair, &case.ask).await.unwrap();
    }

    let case = stage.failing("exported", Fault::Unreadable, done()).await;
    let owner = stage.deployment.admin("owner");
    owner.grant("olga", "runtime:manage", true).await.unwrap();
    let ask = Ask { request_id: Some(request_id()), ..case.ask };
    stage.ask_as(&operator, RetryExport, &ask).await.unwrap();
    owner.grant("olga", "runtime:manage", false).await.unwrap();
    let repeat = stage.ask_as(&operator, RetryExport, &ask).await;
    assert_eq!(refused(repeat), Reason::PermissionDenied, "a receipt is given only after a fresh check");
}

#[tokio::test]
async fn only_a_current_admin_confirms_a_stop() {
    let stage = Stage::start().await;
    let (deployment, owner) = (&stage.deployment, stage.deployment.admin("owner"));
    let case = stage.failing("t", Fault::NoProof, done()).await;
    let ask = Ask { owner: stage.hold(&case.run).await.sandbox, ..case.ask };

    let manager = deployment.member("mia", Role::Operator).await;
    owner.grant("mia", "runtime:manage", true).await.unwrap();
    assert_eq!(refused(owner.grant("mia", "runtime:confirm_owner_stop", true).await), Reason::NotGrantable);
    let former = deployment.member("fred", Role::Admin).await;
    former.get("t").await;
    owner.put_member("fred", Role::Operator).await.unwrap();
    for caller in [&manager, &former, &stage.platform] {
        assert_eq!(refused(stage.ask_as(caller, ConfirmStop, &ask).await), Reason::PermissionDenied);
    }
    assert_eq!(stage.hold(&case.run).await.evidence, 0);

    let company = owner.who().await.unwrap().company_id;
    let instance_admin = deployment.client(deployment.token("acme", "instance-admin").for_company(&company).unwrap());
    stage.ask_as(&instance_admin, ConfirmStop, &ask).await.unwrap();
    stage.owner.until("t", |task| status(task) == TaskStatus::Done).await;
}

#[tokio::test]
async fn no_agent_retries_or_repairs_even_its_own_task_for_an_owner() {
    let stage = Stage::start().await;
    let (deployment, owner) = (&stage.deployment, stage.deployment.admin("owner"));
    let standing = deployment.agent("agent", "owner").await;
    owner.grant("agent", "task:manage_checkouts", true).await.unwrap();
    assert_eq!(refused(owner.grant("agent", "runtime:manage", true).await), Reason::NotGrantable);
    let scoped = deployment.client(Token::new(&owner.create_token("agent", &["t"]).await.unwrap().0).unwrap());
    stage.platform.put("other", facts("")).await;
    let (_, run) = run_of(deployment, "other").await;

    let case = stage.failing("t", Fault::Unreadable, done()).await;
    let before = stage.owner.get("t").await;
    for agent in [standing, scoped, run] {
        assert_eq!(refused(agent.try_retry("t", case.run.run_id()).await), Reason::PermissionDenied);
        assert_eq!(refused(agent.reopen("t").await), Reason::PermissionDenied);
        for repair in [Recover, RetryExport, ConfirmStop, Reconstruct, RecordFiles, Abandon] {
            assert_eq!(refused(stage.ask_as(&agent, repair, &case.ask).await), Reason::PermissionDenied, "{repair:?}");
        }
        assert!(agent.get("t").await.actions[0].operations.is_empty(), "it is offered none of them either");
        assert_eq!(stage.owner.get("t").await, before);
    }
}

#[tokio::test]
async fn an_agent_loses_a_right_when_its_responsible_person_does() {
    let deployment = Deployment::start().await;
    let (platform, owner) = (deployment.platform(), deployment.admin("owner"));
    deployment.member("ada", Role::Operator).await;
    let standing = deployment.agent("bot", "ada").await;
    platform.put("t", assigned("bot")).await;
    let (started, run) = run_of(&deployment, "t").await;
    let agents = [&standing, &run];

    for agent in agents {
        attach(agent, &request_id(), "t").await.unwrap();
    }
    owner.put_member("ada", Role::Viewer).await.unwrap();
    for agent in agents {
        let refusal = attach(agent, &request_id(), "t").await.unwrap_err();
        assert!(refusal.message().contains("never has more than its responsible person"), "{refusal}");
        agent.get("t").await;
    }

    let mut watching = standing.watch("t").await.unwrap();
    owner.remove("ada").await.unwrap();
    assert_eq!(ends(&mut watching).await, Reason::NotFound);
    for agent in agents {
        assert_eq!(refused(agent.try_get("t").await), Reason::NotFound);
    }
    assert!(!run.heartbeat(&started).await.unwrap(), "a run is not lost for its person's sake");

    owner.put_agent("bot", "owner", Trust::Unspecified).await.unwrap();
    attach(&run, &request_id(), "t").await.unwrap();
    owner.remove("bot").await.unwrap();
    assert_eq!(refused(run.heartbeat(&started).await), Reason::Unauthenticated);
    assert_eq!(refused(standing.try_get("t").await), Reason::Unauthenticated);
}

#[tokio::test]
async fn another_agents_task_needs_the_grant_and_standard_trust() {
    let deployment = Deployment::start().await;
    let (platform, owner) = (deployment.platform(), deployment.admin("owner"));
    let agent = deployment.agent("bot", "owner").await;
    platform.put("own", assigned("bot")).await;
    platform.put("peers", assigned("peer")).await;

    assert_eq!(refused(agent.stop("peers").await), Reason::PermissionDenied);
    owner.grant("bot", "task:manage_checkouts", true).await.unwrap();
    agent.stop("peers").await.unwrap();
    owner.put_agent("bot", "owner", Trust::Low).await.unwrap();
    assert_eq!(refused(agent.stop("peers").await), Reason::PermissionDenied);
    agent.stop("own").await.unwrap();
    let kept = owner.put_agent("bot", "owner", Trust::Unspecified).await.unwrap();
    assert_eq!(kept.trust(), Trust::Low, "a put that names no trust raises none");
}

#[tokio::test]
async fn a_run_token_dies_with_its_run() {
    let deployment = Deployment::start().await;
    let platform = deployment.platform();
    deployment.agent("agent", "owner").await;
    for task in ["t", "other"] {
        platform.put(task, facts("")).await;
    }
    let (started, run) = run_of(&deployment, "t").await;
    let mut watching = run.watch("other").await.unwrap();
    let repeated = request_id();
    attach(&run, &repeated, "t").await.unwrap();

    run.finish(&started, failure(Ending::Lost)).await;
    assert_eq!(ends(&mut watching).await, Reason::Unauthenticated);
    platform.until("t", is_offered).await;
    let (next, _) = run_of(&deployment, "t").await;
    for task in ["t", "other", "missing"] {
        assert_eq!(refused(run.try_get(task).await), Reason::Unauthenticated);
        assert_eq!(refused(run.stop(task).await), Reason::Unauthenticated);
    }
    assert_eq!(refused(attach(&run, &repeated, "t").await), Reason::Unauthenticated);
    assert_eq!(refused(run.recovery().list_tasks(ListTasksRequest::default()).await), Reason::Unauthenticated);
    assert_eq!(refused(run.heartbeat(&next).await), Reason::Unauthenticated);
    assert!(run.heartbeat(&started).await.unwrap(), "its own run is told to stop");
}

#[tokio::test]
async fn a_run_stops_at_its_twentieth_write_to_other_tasks_under_a_race() {
    let deployment = Deployment::start().await;
    let platform = deployment.platform();
    deployment.agent("agent", "owner").await;
    let others: Vec<_> = (0..40).map(|number| format!("other-{number}")).collect();
    for task in others.iter().map(String::as_str).chain(["own"]) {
        platform.put(task, facts("")).await;
    }
    let (_, run) = run_of(&deployment, "own").await;
    let replica = deployment.serve("recovery", "127.0.0.1:0").await;
    let there = Platform { recovery: belay_client::Connection::new(&replica.address, None).unwrap(), ..run.clone() };

    let repeated = request_id();
    for _ in 0..3 {
        attach(&run, &repeated, "other-0").await.unwrap();
        attach(&run, &request_id(), "own").await.unwrap();
    }
    let stops = others.iter().zip([&run, &there].into_iter().cycle()).map(|(task, run)| run.stop(task));
    let (made, failed): (Vec<_>, Vec<_>) = join_all(stops).await.into_iter().partition(Result::is_ok);
    assert_eq!(made.len(), 19, "a repeat and a write to its own task are free");
    assert!(failed.into_iter().all(|reply| refused(reply) == Reason::AllowanceSpent));
    assert_eq!(deployment.count("SELECT count(*) FROM belay_recovery.tasks WHERE stopped").await, 19);

    assert_eq!(refused(attach(&run, &request_id(), "other-1").await), Reason::AllowanceSpent);
    assert_eq!(platform.attachments("other-1").await, []);
    attach(&run, &repeated, "other-0").await.unwrap();
    attach(&run, &request_id(), "own").await.unwrap();
}

#[tokio::test]
async fn a_write_that_races_its_runs_end_is_refused() {
    let deployment = Deployment::start().await;
    let platform = deployment.platform();
    deployment.agent("agent", "owner").await;
    for task in ["own", "other"] {
        platform.put(task, facts("")).await;
    }
    let (started, run) = run_of(&deployment, "own").await;

    // The write has its permit, and waits for the other task's row while the run ends.
    let mut blocker = deployment.database.begin().await.unwrap();
    sqlx::query("SELECT FROM belay_recovery.tasks WHERE id = 'other' FOR UPDATE").execute(&mut *blocker).await.unwrap();
    let ending = async {
        let waiting = "SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock'";
        crate::support::eventually("the write to wait", async || deployment.count(waiting).await == 1).await;
        platform.finish(&started, result(NextStep::Done)).await;
        blocker.rollback().await.unwrap();
    };
    let (write, ()) = tokio::join!(run.stop("other"), ending);
    assert_eq!(refused(write), Reason::Unauthenticated);
    assert!(!platform.get("other").await.stopped);
}
