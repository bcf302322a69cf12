//! Walks from one task to others are bounded, say when they were cut, survive cycles, and pass over what is hidden.

use belay_api::Reason;
use belay_api::authority::{Role, Trust};
use belay_api::recovery::*;
use belay_client::Token;
use futures::future::join_all;
use tonic::Status;

use super::{HOUR, blocked_by, expect, failed, hidden, ids};
use crate::support::deployment::Deployment;
use crate::support::input::{PATIENT, consumed, explain, post};
use crate::support::platform::{Platform, facts, refused, run_id};

async fn blockers(caller: &Platform, task: &str) -> Result<DiagnoseBlockersResponse, Status> {
    let request = DiagnoseBlockersRequest { task_id: task.into() };
    Ok(caller.recovery.diagnosis(&caller.token).diagnose_blockers(request).await?.into_inner())
}

async fn subtree(caller: &Platform, task: &str) -> Result<DiagnoseSubtreeResponse, Status> {
    let request = DiagnoseSubtreeRequest { task_id: task.into() };
    Ok(caller.recovery.diagnosis(&caller.token).diagnose_subtree(request).await?.into_inner())
}

async fn wakes(caller: &Platform, task: &str) -> Result<DiagnoseWakesResponse, Status> {
    let request = DiagnoseWakesRequest { task_id: task.into() };
    Ok(caller.recovery.diagnosis(&caller.token).diagnose_wakes(request).await?.into_inner())
}

fn child_of(parent: &str) -> TaskFacts {
    TaskFacts { parent_id: parent.into(), ..facts("") }
}

#[tokio::test]
async fn walks_are_bounded_and_show_only_what_the_caller_may_read() {
    let mut deployment = Deployment::with(PATIENT, None).await;
    let (platform, owner) = (deployment.platform(), deployment.owner());
    let outsider = deployment.member("outsider", Role::Operator).await;
    a_cycle_is_named_and_a_diamond_is_none(&platform).await;
    a_long_chain_and_a_deep_tree_are_cut(&platform).await;
    a_hundred_fit_and_a_hidden_one_more_cuts_only_for_its_readers(&platform, &owner, &outsider).await;
    a_hidden_task_ends_each_walk(&platform, &owner, &outsider).await;
    internal_ids_are_for_unscoped_readers_of_standard_trust(&deployment).await;
    wakes_are_the_newest_fifty_of_fourteen_days(&mut deployment).await;
}

async fn a_cycle_is_named_and_a_diamond_is_none(platform: &Platform) {
    for (task, blockers) in [("d", &[][..]), ("b", &["d"]), ("c", &["d"]), ("a", &["b", "c"])] {
        platform.put(task, blocked_by(blockers)).await;
    }
    let diamond = blockers(platform, "a").await.unwrap();
    assert_eq!((ids(&diamond.blockers), diamond.cycle, diamond.cut), (vec!["b", "c", "d"], false, false));

    platform.put("d", blocked_by(&["a"])).await;
    let ring = blockers(platform, "a").await.unwrap();
    assert_eq!((ids(&ring.blockers), ring.cycle, ring.cut), (vec!["b", "c", "d"], true, false));
    expect(platform, "a", (Mover::Board, ""), Ground::Cycle).await;
    assert_eq!(ids(&explain(platform, "d").await.unwrap().chain)[..2], ["d", "a"]);

    platform.put("d", TaskFacts { status: TaskStatus::Done.into(), ..blocked_by(&["a"]) }).await;
    assert!(!blockers(platform, "a").await.unwrap().cycle, "a closed task blocks nothing");
    expect(platform, "a", (Mover::Platform, ""), Ground::NextRun).await;
}

async fn a_long_chain_and_a_deep_tree_are_cut(platform: &Platform) {
    let link = |number: usize| format!("link {number}");
    platform.put(&link(0), facts("")).await;
    for number in 1..=32 {
        let before = link(number - 1);
        platform.put(&link(number), TaskFacts { blocker_ids: vec![before.clone()], ..child_of(&before) }).await;
    }
    let (whole, cut) = (explain(platform, &link(31)).await.unwrap(), explain(platform, &link(32)).await.unwrap());
    assert_eq!((whole.chain.len(), whole.cut, whole.next.unwrap().ground()), (32, false, Ground::NextRun));
    assert_eq!((cut.chain.len(), cut.cut, cut.next.unwrap().ground()), (32, true, Ground::Blocker));

    for (top, is_cut) in [(24, false), (23, true)] {
        let tree = subtree(platform, &link(top)).await.unwrap();
        assert_eq!((tree.nodes.iter().map(|node| node.depth).collect(), tree.cut), (Vec::from_iter(0..=8), is_cut));
    }
}

async fn a_hundred_fit_and_a_hidden_one_more_cuts_only_for_its_readers(
    platform: &Platform,
    owner: &Platform,
    outsider: &Platform,
) {
    platform.put("wide", facts("")).await;
    let mut many: Vec<_> = (0..99).map(|number| format!("child {number}")).collect();
    for some in many.chunks(8) {
        join_all(some.iter().map(|child| platform.put(child, child_of("wide")))).await;
    }
    platform.put("private child", hidden(child_of("wide"))).await;
    many.extend(["private child".into(), "wide".into()]);
    platform.put("swamped", TaskFacts { blocker_ids: many, ..facts("") }).await;

    for (reader, is_cut) in [(owner, true), (outsider, false)] {
        let (tree, found) = (subtree(reader, "wide").await.unwrap(), blockers(reader, "swamped").await.unwrap());
        assert_eq!((tree.nodes.len(), tree.cut, tree.nodes[0].task_id.as_str()), (100, is_cut, "wide"));
        assert_eq!((found.blockers.len(), found.cut), (100, is_cut));
    }
}

async fn a_hidden_task_ends_each_walk(platform: &Platform, owner: &Platform, outsider: &Platform) {
    platform.put("open", facts("")).await;
    platform.put("beyond", facts("")).await;
    platform.put("secret", hidden(TaskFacts { blocker_ids: vec!["beyond".into()], ..child_of("open") })).await;
    platform.put("under the secret", child_of("secret")).await;
    platform.put("open", blocked_by(&["secret"])).await;

    assert_eq!(ids(&explain(owner, "open").await.unwrap().chain), ["open", "secret", "beyond"]);
    assert_eq!(ids(&blockers(owner, "open").await.unwrap().blockers), ["secret", "beyond"]);
    assert_eq!(ids(&subtree(owner, "open").await.unwrap().nodes), ["open", "secret", "under the secret"]);

    expect(outsider, "open", (Mover::OtherTask, ""), Ground::Hidden).await;
    assert_eq!(ids(&explain(outsider, "open").await.unwrap().chain), ["open"]);
    assert_eq!(blockers(outsider, "open").await.unwrap(), DiagnoseBlockersResponse::default());
    assert_eq!(ids(&subtree(outsider, "open").await.unwrap().nodes), ["open"]);
    for task in ["secret", "under the secret", "missing"] {
        let reasons = [
            refused(explain(outsider, task).await),
            refused(blockers(outsider, task).await),
            refused(subtree(outsider, task).await),
            refused(wakes(outsider, task).await),
        ];
        assert_eq!(reasons, [Reason::NotFound; 4], "{task}");
    }
}

async fn internal_ids_are_for_unscoped_readers_of_standard_trust(deployment: &Deployment) {
    let (platform, admin, task) = (deployment.platform(), deployment.admin("owner"), "running");
    platform.put(task, facts("")).await;
    platform.put("after", blocked_by(&[task])).await;
    let run = platform.start(task).await;
    let standard = deployment.agent("standard", "owner").await;
    let (scoped, _) = admin.create_token("standard", &[task, "after"]).await.unwrap();
    admin.put_agent("low", "owner", Trust::Low).await.unwrap();
    let readers = [
        (deployment.owner(), true),
        (standard, true),
        (deployment.client(Token::new(&scoped).unwrap()), false),
        (deployment.client(admin.token_for("low").await), false),
    ];
    for (reader, sees) in readers {
        let (run, continuation) = if sees { (run_id(&run), consumed(&run).id.as_str()) } else { ("", "") };
        let wake = wakes(&reader, task).await.unwrap().wakes.remove(0);
        assert_eq!((wake.run_id.as_str(), wake.continuation_id.as_str()), (run, continuation));
        assert_eq!(explain(&reader, "after").await.unwrap().chain[1].run_id, run);
        assert_eq!(blockers(&reader, "after").await.unwrap().blockers[0].run_id, run);
        assert_eq!(subtree(&reader, task).await.unwrap().nodes[0].run_id, run);
    }
}

async fn wakes_are_the_newest_fifty_of_fourteen_days(deployment: &mut Deployment) {
    let (platform, owner, task) = (&deployment.platform(), &deployment.owner(), "woken");
    let run = failed(platform, task, facts(""), Ending::Configuration).await;
    owner.retry(task, &run.id).await;
    let first = wakes(owner, task).await.unwrap().wakes;
    let told: Vec<_> = first.iter().map(|it| (it.cause(), it.state(), &*it.asker_name, &*it.run_id)).collect();
    assert_eq!(
        told,
        [(Cause::Retry, WakeState::Offered, "owner", ""), (Cause::Requested, WakeState::Consumed, "", &run.id)]
    );

    deployment.advance(13 * 24 * HOUR).await;
    let again = async || {
        owner.stop(task).await.unwrap();
        post(owner, task, "again").await;
        wakes(owner, task).await.unwrap()
    };
    for _ in 0..47 {
        again().await;
    }
    let (full, over) = (again().await, again().await);
    assert_eq!((full.wakes.len(), full.cut, full.wakes[49].cause()), (50, false, Cause::Requested));
    assert_eq!((over.wakes.len(), over.cut, over.wakes[49].cause()), (50, true, Cause::Retry));
    assert_eq!((over.wakes[1].state(), over.wakes[1].withdrawn_because.as_str()), (WakeState::Withdrawn, "stopped"));

    deployment.advance(2 * 24 * HOUR).await;
    let recent = wakes(owner, task).await.unwrap();
    assert_eq!((recent.wakes.len(), recent.cut), (49, false));
}
