//! `RepairBaseRef`.

use belay_api::authority::Role;

use super::*;

fn to(site: &Site, action: &Action, old: &str, new: &str) -> RepairBaseRefRequest {
    RepairBaseRefRequest {
        request_id: request_id(),
        target: target(action),
        base_ref: new.into(),
        expected_base_ref: old.into(),
        expected_workspace_id: site.workspace.clone(),
        expected_agent_id: "agent".into(),
        expected_project: String::new(),
    }
}

async fn repair(caller: &Platform, request: RepairBaseRefRequest) -> Result<Task, Status> {
    Ok(caller.repairs().repair_base_ref(request).await?.into_inner().task.unwrap())
}

#[tokio::test]
async fn a_base_ref_is_repaired() {
    scenarios!(Shelf::with("").await;
        a_repair_admits_one_retry_however_often_it_is_asked,
        main_and_origin_main_are_one_episode_with_no_new_budget,
        a_refused_repair_changes_nothing,
        a_task_that_has_changed_is_not_repaired,
        a_second_task_of_the_workspace_is_freed_by_the_same_repair,
    );
}

async fn a_repair_admits_one_retry_however_often_it_is_asked(shelf: &mut Shelf) {
    let site = Site::new(shelf, "missing").await;
    let action = site.fail(shelf).await;
    sh(&site.repository, "git tag -am first v1; git commit -qm later --allow-empty");
    let (request, twin) = (to(&site, &action, "missing", "v1"), to(&site, &action, "missing", "v1"));
    let (first, second) = tokio::join!(repair(&shelf.owner, request.clone()), repair(&shelf.owner, twin));
    let first = first.unwrap();
    assert_eq!((&second.unwrap(), site.recorded(shelf).await.base_ref.as_str()), (&first, "v1"));
    assert_eq!(offered_by_its_run(shelf, &action).await, None);

    for repeat in [request, to(&site, &action, "missing", "v1")] {
        assert_eq!(site.unchanged(shelf, repair(&shelf.owner, repeat)).await.unwrap(), first);
    }
    assert_eq!(site.refusal(shelf, repair(&shelf.owner, to(&site, &action, "v1", "main"))).await, Reason::ActionStale);

    assert_eq!(site.retried(shelf, "git branch --show-current; git log --format=%s").await, "work\none");
    assert_eq!(shelf.deployment.events(&site.task, "repair_base_ref").await, 1);
    assert_eq!(shelf.deployment.events(&site.task, "continuation_created").await, 2);
}

async fn main_and_origin_main_are_one_episode_with_no_new_budget(shelf: &mut Shelf) {
    let site = Site::new(shelf, "main").await;
    sh(&site.repository, "git branch -m trunk; git update-ref refs/remotes/origin/main trunk");
    shelf.platform.finish(&shelf.platform.start(&site.task).await, failure(Ending::Transient)).await;
    let waiting = shelf.platform.until(&site.task, |task| save(task).state() == SaveState::Complete).await;
    if let Some(end) = waiting.continuation.and_then(|it| it.wait?.until_time) {
        shelf.deployment.steer_to(end).await;
    }
    let episode = shelf.platform.until(&site.task, is_offered).await.episode;
    assert_eq!(episode.unwrap().continuations_used, 1);

    let first = site.fail(shelf).await;
    assert_eq!(repair(&shelf.owner, to(&site, &first, "main", "origin/main")).await.unwrap().episode, episode);
    sh(&site.repository, "git update-ref -d refs/remotes/origin/main; git branch main");
    let second = site.fail(shelf).await;
    let task = shelf.owner.get(&site.task).await;
    assert_eq!((second.cause(), task.episode, task.continuation), (ActionCause::BaseRef, episode, None));
    assert_eq!(offered_by_its_run(shelf, &first).await, None);
    assert_eq!(offered_by_its_run(shelf, &second).await.unwrap().id, second.id);

    assert_eq!(repair(&shelf.owner, to(&site, &second, "origin/main", "main")).await.unwrap().episode, episode);
    assert_eq!(site.retried(shelf, "cat file").await, "one");
}

async fn a_refused_repair_changes_nothing(shelf: &mut Shelf) {
    let site = Site::new(shelf, "missing").await;
    let action = site.fail(shelf).await;
    let refs = [
        ("missing", "missing", Reason::SameRef),
        ("missing", "refs/heads/missing", Reason::SameRef),
        ("stale", "main", Reason::TaskChanged),
        ("stale", "missing", Reason::TaskChanged),
        ("missing", "absent", Reason::WorkspaceInvalid),
        ("missing", "--all", Reason::WorkspaceInvalid),
        ("missing", "", Reason::InvalidArgument),
        ("missing", "main~0", Reason::InvalidArgument),
        ("missing", "main..main", Reason::InvalidArgument),
        ("missing", "main\n", Reason::InvalidArgument),
    ];
    for (old, new, reason) in refs {
        assert_eq!(site.refusal(shelf, repair(&shelf.owner, to(&site, &action, old, new))).await, reason, "{new:?}");
    }
    let good = || to(&site, &action, "missing", "main");
    let operator = shelf.deployment.member("operator", Role::Operator).await;
    for caller in [operator, shelf.deployment.agent("agent", "owner").await] {
        assert_eq!(site.refusal(shelf, repair(&caller, good())).await, Reason::PermissionDenied);
    }
    let other_run = Action { run_id: request_id(), ..action.clone() };
    let reply = repair(&shelf.owner, to(&site, &other_run, "missing", "main"));
    assert_eq!(site.refusal(shelf, reply).await, Reason::ActionStale);

    sh(&site.repository, "git branch missing");
    assert_eq!(site.refusal(shelf, repair(&shelf.owner, good())).await, Reason::WrongCause, "it resolves by now");

    let site = Site::after(shelf, "git switch -qc other").await;
    let action = site.fail(shelf).await;
    assert_eq!(
        site.refusal(shelf, repair(&shelf.owner, to(&site, &action, "main", "other"))).await,
        Reason::WrongCause
    );
}

async fn a_task_that_has_changed_is_not_repaired(shelf: &mut Shelf) {
    let stored = shelf.stored().await;
    let changes: [&dyn Fn(&mut TaskFacts); 3] =
        [&|facts| facts.agent_id = "another".into(), &|facts| facts.project = "another".into(), &|facts| {
            facts.workspace_id.clone_from(&stored)
        }];
    for change in changes {
        let site = Site::new(shelf, "missing").await;
        let action = site.fail(shelf).await;
        let mut facts = shelf.platform.get(&site.task).await.facts.unwrap();
        change(&mut facts);
        shelf.platform.put(&site.task, facts).await;
        let reply = repair(&shelf.owner, to(&site, &action, "missing", "main"));
        assert_eq!(site.refusal(shelf, reply).await, Reason::TaskChanged);
    }
}

async fn a_second_task_of_the_workspace_is_freed_by_the_same_repair(shelf: &mut Shelf) {
    let mut site = Site::new(shelf, "missing").await;
    let first = site.fail(shelf).await;
    site.task = shelf.task(&site.workspace).await;
    let actions = [first, site.fail(shelf).await];
    for action in &actions {
        repair(&shelf.owner, to(&site, action, "missing", "main")).await.unwrap();
    }
    for action in actions {
        site.task = action.task_id;
        assert_eq!(site.retried(shelf, "cat file").await, "one");
    }
}
