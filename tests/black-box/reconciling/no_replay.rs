//! A statement that rules out a replay, and the new evidence that reopens it.

use belay_api::Reason;
use belay_api::recovery::*;

use super::*;

pub async fn all(desk: &mut Desk) {
    scenarios!(desk;
        new_evidence_reopens_it_once_and_both_statements_stay,
        neither_a_retry_nor_the_platform_lifts_it,
        a_persons_new_message_lifts_it,
    );
}

/// The outcomes of the actions that ListActions shows unasked, for the task and for the company alike.
async fn standing(desk: &Desk, task: &str) -> Vec<ActionOutcome> {
    let list = async |task_id: &str| {
        let request = ListActionsRequest { task_id: task_id.into(), ..Default::default() };
        let actions = desk.owner.recovery().list_actions(request).await.unwrap().into_inner().actions;
        actions.iter().filter(|action| action.task_id == task).map(Action::outcome).collect::<Vec<_>>()
    };
    let outcomes = list(task).await;
    assert_eq!(list("").await, outcomes);
    outcomes
}

async fn new_evidence_reopens_it_once_and_both_statements_stay(desk: &mut Desk) {
    for settled_to in [TaskStatus::Done, TaskStatus::Cancelled, TaskStatus::InReview, TaskStatus::Blocked] {
        let task = settled_to.as_str_name();
        let said = unknown(desk, task).await;
        let settled = reconcile(&desk.owner, &leading_to(settled_to, &said)).await.unwrap();
        assert_eq!((status(&settled), settled.continuation), (settled_to, None));
        assert_eq!(standing(desk, task).await, [ActionOutcome::NoReplay]);

        let new = on_new_evidence(&said);
        let respaced = ReconcileExecutionRequest { evidence: format!(" {EVIDENCE}\n"), ..new.clone() };
        for refused in [&said, &respaced, &leading_to(TaskStatus::Done, &new), &leading_to(TaskStatus::Blocked, &new)] {
            assert_eq!(unreconciled(desk, refused).await, Reason::ActionSettled, "{refused:?}");
        }
        let reopened = reconcile(&desk.owner, &new).await.unwrap();
        assert_eq!((status(&reopened), sequel(&reopened).cause()), (TaskStatus::Todo, Cause::Reconciliation));
        assert_eq!(standing(desk, task).await, []);
        assert_eq!(desk.outcomes(task).await, [ActionOutcome::Reconciled]);

        let third =
            ReconcileExecutionRequest { evidence: "A third source says otherwise again.".into(), ..new.clone() };
        assert_eq!(unreconciled(desk, &third).await, Reason::ActionSettled);
        assert_eq!(desk.unchanged(task, reconcile(&desk.owner, &new)).await.unwrap(), reopened);

        let request = GetRunRequest { run_id: said.target.unwrap().run_id };
        let kept = desk.owner.recovery().get_run(request).await.unwrap().into_inner().run.unwrap().reconciliations;
        let history: Vec<_> = kept.iter().map(|said| (said.execution(), said.evidence.as_str())).collect();
        assert_eq!(history, [(Execution::Mixed, EVIDENCE), (Execution::NotPerformed, &new.evidence)]);
        assert_eq!(consumed(&desk.platform.start(task).await).reconciliation.as_ref(), kept.last());
        assert_eq!(desk.continuations(task).await, 2);
    }
}

async fn neither_a_retry_nor_the_platform_lifts_it(desk: &mut Desk) {
    let said = leading_to(TaskStatus::Blocked, &unknown(desk, "barred").await);
    let settled = reconcile(&desk.owner, &said).await.unwrap();
    let retry = desk.owner.retry("barred", &only_action(&settled).run_id);
    assert_eq!(desk.unchanged("barred", retry).await, RetryOutcome::NothingToRetry);

    desk.close("barred", TaskStatus::Done).await;
    desk.close("barred", TaskStatus::Todo).await;
    write_to(&desk.platform, "barred").await.unwrap();
    assert_eq!(desk.refusal("barred", desk.platform.try_start("barred", "")).await, Reason::BoardDecides);
    assert_eq!(standing(desk, "barred").await, [ActionOutcome::NoReplay]);
}

async fn a_persons_new_message_lifts_it(desk: &mut Desk) {
    let said = leading_to(TaskStatus::Blocked, &unknown(desk, "instructed").await);
    post(&desk.owner, "instructed", "older").await;
    reconcile(&desk.owner, &said).await.unwrap();
    assert_eq!(desk.task("instructed").await.continuation, None);

    post(&desk.owner, "instructed", "newer").await;
    assert_eq!(standing(desk, "instructed").await, []);
    assert_eq!(given(&desk.platform.start("instructed").await), ["older", "newer"]);
}
