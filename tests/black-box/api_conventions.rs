//! What holds for every call: request ids, reasons, limits, pages and tokens.

use belay_api::Reason;
use belay_api::recovery::finish_run_request::Report;
use belay_api::recovery::*;
use belay_client::request_id;
use futures::future::join_all;
use prost::Message;

use crate::support::deployment::Deployment;
use crate::support::platform::*;

#[tokio::test]
async fn a_request_id_gets_its_first_reply_and_no_other_body() {
    let deployment = Deployment::start().await;
    let platform = deployment.platform();
    let facts = facts(&platform.stored("site").await);
    let put = PutTaskRequest {
        request_id: request_id(),
        task_id: "t".into(),
        facts: Some(facts.clone()),
        ..Default::default()
    };
    let first = platform.recovery().put_task(put.clone()).await.unwrap().into_inner();
    platform.put("t", TaskFacts { title: "later".into(), ..facts }).await;
    assert_eq!(platform.recovery().put_task(put.clone()).await.unwrap().into_inner(), first);
    assert_eq!(platform.get("t").await.facts.unwrap().title, "later");

    let other = PutTaskRequest { task_id: "u".into(), ..put };
    assert_eq!(refused(platform.recovery().put_task(other).await), Reason::RequestIdReused);
    assert_eq!(refused(platform.try_get("u").await), Reason::NotFound, "a refused call changes nothing");

    let start = StartRunRequest { request_id: request_id(), task_id: "t".into(), ..Default::default() };
    let twins =
        join_all([(); 8].map(async |()| platform.recovery().start_run(start.clone()).await.unwrap().into_inner()))
            .await;
    assert!(twins.iter().all(|twin| *twin == twins[0]), "{twins:#?}");
    assert_eq!(deployment.count("SELECT count(*) FROM belay_recovery.runs").await, 1);
    assert_eq!(
        deployment.count("SELECT count(*) FROM belay_recovery.receipts WHERE position('eyJ' IN reply) > 0").await,
        0,
        "no token is stored"
    );
}

#[tokio::test]
async fn a_mask_takes_only_its_fields_and_a_conflict_returns_the_current_task() {
    let deployment = Deployment::start().await;
    let platform = deployment.platform();
    let seen = platform.put("t", facts("")).await;
    let retitle = async |title: &str| {
        let facts = Some(TaskFacts { title: title.into(), ..Default::default() });
        let update_mask = Some(prost_types::FieldMask { paths: vec!["title".into()] });
        let request = PutTaskRequest {
            request_id: request_id(),
            task_id: "t".into(),
            facts,
            update_mask,
            expected_version: Some(seen.version),
        };
        platform.recovery().put_task(request).await
    };
    let current = retitle("a\0b").await.unwrap().into_inner().task.unwrap();
    let facts = current.facts.clone().unwrap();
    assert_eq!((facts.title.as_str(), facts.agent_id.as_str()), ("a\u{fffd}b", "agent"));

    let conflict = retitle("stale").await.unwrap_err();
    let details = tonic_types::Status::decode(conflict.details()).unwrap().details;
    assert_eq!(details[1].to_msg::<Task>().unwrap(), current);
    assert_eq!(refused::<()>(Err(conflict)), Reason::VersionConflict);
}

#[tokio::test]
async fn bad_ids_are_refused_but_an_ending_never_is() {
    let deployment = Deployment::start().await;
    let platform = deployment.platform();
    for id in ["", "nul\0", &"x".repeat(256)] {
        assert_eq!(refused(platform.try_put(id, facts("")).await), Reason::InvalidArgument);
    }
    assert_eq!(refused(platform.try_put("t", TaskFacts { status: 99, ..facts("") }).await), Reason::InvalidArgument);
    assert_eq!(refused(platform.try_put("t", facts("not a uuid")).await), Reason::InvalidArgument);

    let task = "é".repeat(127);
    platform.put(&task, facts("")).await;
    let retry_after = Some(prost_types::Duration { seconds: i64::MAX, nanos: 0 });
    let report =
        Report::Failure(RunFailure { ending: 99, text: "\0é".repeat(20_000), retry_after, ..Default::default() });
    let run = platform.finish(&platform.start(&task).await, report).await;
    assert_eq!((run.ending(), run.text), (Ending::Unclassified, "\u{fffd}é".repeat(6_000)));
}

#[tokio::test]
async fn lists_are_paged() {
    let deployment = Deployment::start().await;
    let platform = deployment.platform();
    for task in ["a", "b", "c"] {
        platform.put(task, facts("")).await;
        platform.finish(&platform.start(task).await, failure(Ending::Configuration)).await;
    }
    let tasks = async |page_token| platform.recovery().list_tasks(ListTasksRequest { page_size: 2, page_token }).await;
    let first = tasks(String::new()).await.unwrap().into_inner();
    let last = tasks(first.next_page_token).await.unwrap().into_inner();
    assert_eq!(first.tasks.iter().chain(&last.tasks).map(|task| task.id.as_str()).collect::<Vec<_>>(), ["c", "b", "a"]);
    assert_eq!(last.next_page_token, "");
    assert_eq!(refused(tasks("junk".into()).await), Reason::InvalidArgument);

    let actions = async |page_token| {
        platform
            .recovery()
            .list_actions(ListActionsRequest { page_size: 2, page_token, ..Default::default() })
            .await
            .unwrap()
            .into_inner()
    };
    let first = actions(String::new()).await;
    assert_eq!(
        (first.actions.len(), actions(first.next_page_token).await.actions),
        (2, platform.get("c").await.actions)
    );
}

#[tokio::test]
async fn only_a_persons_instruction_buys_a_new_budget() {
    let deployment = Deployment::start().await;
    let (platform, owner) = (deployment.platform(), deployment.owner());
    platform.put("t", facts("")).await;
    platform.finish(&platform.start("t").await, failure(Ending::Configuration)).await;
    assert_eq!(refused(platform.try_start("t", "").await), Reason::BoardDecides);
    assert_eq!(refused(platform.reopen("t").await), Reason::PermissionDenied);
    owner.reopen("t").await.unwrap();
    platform.start("t").await;
}
