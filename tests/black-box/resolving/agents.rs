//! Actions that the board gives to agents, and how far an agent may go with one.

use belay_api::Reason;
use belay_api::authority::{Operation, Role, Trust};
use belay_api::recovery::*;
use belay_client::request_id;
use tonic::Status;

use super::{settings, unrepaired};
use crate::support::deciding::*;
use crate::support::platform::*;

#[tokio::test]
async fn by_agents() {
    scenarios!(Desk::with(&settings()).await;
        an_actions_owner_may_only_hand_the_task_back,
        the_assignee_the_reviewer_or_a_grant_may_complete_the_task,
        an_agent_needs_a_live_run_trust_the_right_and_an_allowance,
        spent_repairs_go_back_only_from_the_board,
        delegation_keeps_the_owners_apart_and_has_its_refusals,
        an_action_lists_what_each_caller_could_use,
    );
}

/// Makes an agent, and calls from its run of a task that has its name.
async fn at_work(desk: &Desk, agent: &str) -> Platform {
    desk.deployment.admin("owner").put_agent(agent, "owner", Trust::Standard).await.unwrap();
    desk.platform.put(agent, of_agent(agent)).await;
    desk.inside(&desk.platform.start(agent).await)
}

async fn manager(desk: &Desk, agent: &str) -> Platform {
    let run = at_work(desk, agent).await;
    desk.deployment.admin("owner").grant(agent, "task:manage_checkouts", true).await.unwrap();
    run
}

async fn delegate(caller: &Platform, action: &Action, agent: &str, repair_task: &str) -> Result<Task, Status> {
    let request = DelegateActionRequest {
        request_id: request_id(),
        task_id: action.task_id.clone(),
        action_id: action.id.clone(),
        agent_id: agent.into(),
        repair_task_id: repair_task.into(),
    };
    Ok(caller.repairs().delegate_action(request).await?.into_inner().task.unwrap())
}

/// The action of a new task, which the board has given to an agent.
async fn given(desk: &Desk, task: &str, facts: TaskFacts, agent: &str) -> Action {
    only_action(&delegate(&desk.owner, &desk.raised(task, facts).await, agent, "").await.unwrap()).clone()
}

fn complete(action: &Action) -> ResolveActionRequest {
    resolution(action, ActionOutcome::Restored, TaskStatus::Done)
}

async fn an_actions_owner_may_only_hand_the_task_back(desk: &mut Desk) {
    let (fixer, peer) = (at_work(desk, "fixer").await, at_work(desk, "peer").await);
    let action = given(desk, "broken", plain(), "fixer").await;
    for (caller, request) in [
        (&peer, back_to_todo(&action)),
        (&peer, complete(&action)),
        (&fixer, complete(&action)),
        (&fixer, resolution(&action, ActionOutcome::Restored, TaskStatus::InReview)),
    ] {
        assert_eq!(desk.unresolved(caller, request).await, Reason::PermissionDenied);
    }
    assert_eq!(desk.refusal("broken", desk.platform.try_start("broken", "")).await, Reason::BoardDecides);

    let first = resolve(&fixer, back_to_todo(&action)).await.unwrap();
    assert_eq!(desk.unchanged("broken", resolve(&fixer, back_to_todo(&action))).await.unwrap(), first);
    // The hand-back outlives the run that made it.
    desk.owner.stop("fixer").await.unwrap();
    let started = desk.platform.start("broken").await;
    assert_eq!(
        (started.run.unwrap().agent_id, started.continuation.unwrap().cause()),
        ("agent".into(), Cause::Resolution)
    );
}

async fn the_assignee_the_reviewer_or_a_grant_may_complete_the_task(desk: &mut Desk) {
    let (assignee, reviewer) = (at_work(desk, "assignee").await, at_work(desk, "reviewer").await);
    let manager = manager(desk, "manager").await;
    for (name, caller, owner) in
        [("own", &assignee, "fixer"), ("reviewed", &reviewer, "reviewer"), ("managed", &manager, "fixer")]
    {
        let action = desk.raised(name, of_agent("assignee")).await;
        desk.change(name, |facts| facts.reviewer = "reviewer".into()).await;
        assert_eq!(desk.unresolved(caller, complete(&action)).await, Reason::PermissionDenied, "it is the board's");
        delegate(&desk.owner, &action, owner, "").await.unwrap();
        for outcome in [ActionOutcome::FalsePositive, ActionOutcome::Cancelled] {
            let request = resolution(&action, outcome, TaskStatus::Done);
            assert_eq!(desk.unresolved(caller, request).await, Reason::PermissionDenied, "{name}");
        }
        if owner != "reviewer" {
            assert_eq!(desk.unresolved(&reviewer, complete(&action)).await, Reason::PermissionDenied, "{name}");
        }
        assert_eq!(status(&resolve(caller, complete(&action)).await.unwrap()), TaskStatus::Done);
    }
}

async fn an_agent_needs_a_live_run_trust_the_right_and_an_allowance(desk: &mut Desk) {
    let (admin, run) = (desk.deployment.admin("owner"), manager(desk, "able").await);
    let action = given(desk, "needy", of_agent("able"), "able").await;
    let reason = async |caller: &Platform| desk.unresolved(caller, complete(&action)).await;
    assert_eq!(reason(&desk.deployment.client(admin.token_for("able").await)).await, Reason::PermissionDenied);

    admin.put_member("onlooker", Role::Viewer).await.unwrap();
    for (responsible, trust) in [("owner", Trust::Low), ("onlooker", Trust::Standard)] {
        admin.put_agent("able", responsible, trust).await.unwrap();
        assert_eq!(reason(&run).await, Reason::PermissionDenied, "{responsible} and {trust:?}");
    }
    admin.put_agent("able", "owner", Trust::Standard).await.unwrap();

    let spender = manager(desk, "spender").await;
    desk.platform.put("sink", plain()).await;
    for _ in 0..20 {
        write_to(&spender, "sink").await.unwrap();
    }
    assert_eq!(reason(&spender).await, Reason::AllowanceSpent);
    desk.owner.stop("spender").await.unwrap();
    assert_eq!(reason(&spender).await, Reason::Unauthenticated);
    resolve(&run, complete(&action)).await.unwrap();
}

async fn spent_repairs_go_back_only_from_the_board(desk: &mut Desk) {
    let (mender, action) = (manager(desk, "mender").await, unrepaired(desk, "vague", plain()).await);
    delegate(&desk.owner, &action, "mender", "").await.unwrap();
    for caller in [&mender, &desk.owner] {
        assert_eq!(desk.unresolved(caller, back_to_todo(&action)).await, Reason::ActionStale);
    }
    delegate(&desk.owner, &action, "", "").await.unwrap();
    resolve(&desk.owner, back_to_todo(&action)).await.unwrap();
}

async fn delegation_keeps_the_owners_apart_and_has_its_refusals(desk: &mut Desk) {
    let (helper, action) = (manager(desk, "helper").await, desk.raised("lent", plain()).await);
    let task = delegate(&desk.owner, &action, "helper", "helper").await.unwrap();
    let lent = only_action(&task);
    assert_eq!((lent.owner(), &*lent.owner_agent_id, &*lent.return_agent_id), (Owner::Agent, "helper", "agent"));
    assert_eq!((&*lent.repair_task_id, &*task.facts.as_ref().unwrap().agent_id), ("helper", "agent"));

    let viewer = desk.deployment.member("viewer", Role::Viewer).await;
    let belays = only_action(&desk.first_run("belays", plain(), failure(Ending::Transient)).await).clone();
    let unknown = only_action(&desk.first_run("unknown", plain(), failure(Ending::UnknownOutcome)).await).clone();
    let settled = desk.raised("settled", plain()).await;
    desk.close("settled", TaskStatus::Cancelled).await;
    let anothers = Action { id: belays.id.clone(), ..action.clone() };
    for (caller, action, repair_task, reason) in [
        (&helper, &action, "", Reason::PermissionDenied),
        (&viewer, &action, "", Reason::PermissionDenied),
        (&desk.owner, &action, "missing", Reason::NotFound),
        (&desk.owner, &anothers, "", Reason::NotFound),
        (&desk.owner, &belays, "", Reason::WrongCause),
        (&desk.owner, &unknown, "", Reason::WrongCause),
        (&desk.owner, &settled, "", Reason::ActionStale),
    ] {
        assert_eq!(desk.refusal(&action.task_id, delegate(caller, action, "fixer", repair_task)).await, reason);
    }

    assert_eq!(only_action(&delegate(&desk.owner, &action, "", "").await.unwrap()).owner(), Owner::Board);
    assert_eq!(desk.unresolved(&helper, back_to_todo(&action)).await, Reason::PermissionDenied);
}

async fn an_action_lists_what_each_caller_could_use(desk: &mut Desk) {
    use Operation::{DelegateAction, ReopenTask, ResolveAction, RetryTask};
    let usable = async |caller: &Platform, task: &str| {
        let mut operations: Vec<_> = only_action(&caller.get(task).await).operations().collect();
        operations.sort_by_key(Operation::as_str_name);
        operations
    };
    let (run, viewer) = (at_work(desk, "lister").await, desk.deployment.member("reader", Role::Viewer).await);
    let key = desk.deployment.client(desk.deployment.admin("owner").token_for("lister").await);
    let action = desk.raised("listed", plain()).await;
    assert_eq!(usable(&desk.owner, "listed").await, [DelegateAction, ReopenTask, ResolveAction, RetryTask]);
    for caller in [&viewer, &run, &desk.platform] {
        assert_eq!(usable(caller, "listed").await, []);
    }
    delegate(&desk.owner, &action, "lister", "").await.unwrap();
    assert_eq!((usable(&run, "listed").await, usable(&key, "listed").await), (vec![ResolveAction], vec![]));

    desk.first_run("in-doubt", plain(), failure(Ending::UnknownOutcome)).await;
    assert_eq!(usable(&desk.owner, "in-doubt").await, [Operation::ReconcileExecution]);
}
