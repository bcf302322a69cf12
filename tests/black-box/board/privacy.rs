//! What the caller may not read is in no list and no count.

use belay_api::authority::Role;
use belay_api::recovery::inbox_group::Cause;
use belay_api::recovery::*;
use belay_client::Token;

use super::{counts, inbox, items, overview, try_search, try_suggest};
use crate::support::deciding::*;
use crate::support::platform::failure;
use crate::support::saves::Scene;

pub async fn counts_lists_and_suggestions_leave_out_hidden_tasks(desk: &mut Desk) {
    let (ada, owner) = (desk.deployment.member("ada", Role::Viewer).await, desk.owner.clone());
    let adas = |facts| TaskFacts { private: true, grantees: vec!["ada".into()], ..facts };
    let under = |parent: &str| TaskFacts { parent_id: parent.into(), ..plain() };
    desk.raised("job-1", plain()).await;
    desk.raised("job-2", adas(plain())).await;
    desk.platform.put("middle", under("job-2")).await;
    desk.raised("job-3", under("middle")).await;
    desk.raised("job-4", under("job-1")).await;
    desk.platform.put("secret-waiter", adas(blocked_by(&["job-1"]))).await;
    desk.platform.put("behind-it", blocked_by(&["secret-waiter"])).await;
    desk.platform.put("secret-run", adas(plain())).await;
    desk.platform.start("secret-run").await;

    let (hers, his) = (inbox(&ada).await.for_people, inbox(&owner).await.for_people);
    assert_eq!(counts(&hers), [("people:configuration", 4, 2)]);
    assert_eq!(counts(&his), [("people:configuration", 2, 0)]);
    assert_eq!(items(&his[0]), [("job-1", 0), ("job-4", 0)]);
    let offers = |groups: &[InboxGroup]| !groups[0].items[0].action.as_ref().unwrap().operations.is_empty();
    assert_eq!((offers(&hers), offers(&his)), (false, true), "a viewer is offered nothing");

    for (caller, opened, live) in [(&ada, 4, 1), (&owner, 2, 0)] {
        let seen = overview(caller).await;
        assert_eq!((seen.total.unwrap().opened, seen.live_runs), (opened, live));
    }
    assert_eq!(try_suggest(&ada, "job-9").await.unwrap(), ["job-1", "job-2", "job-3", "job-4"]);
    assert_eq!(try_suggest(&owner, "job-9").await.unwrap(), ["job-1", "job-4"]);
    let broke = ActionFilter { evidence: "broke".into(), ..Default::default() };
    assert_eq!(try_search(&owner, broke).await.unwrap(), [["job-1", "job-4"]], "no page tells of a hidden match");

    desk.deployment.agent("bot", "owner").await;
    let (key, _) = desk.deployment.admin("owner").create_token("bot", &["job-4"]).await.unwrap();
    let scoped = inbox(&desk.deployment.client(Token::new(&key).unwrap())).await.for_people;
    assert_eq!((scoped[0].item_count, items(&scoped[0])), (1, vec![("job-4", 0)]));

    // A gate on a hidden task, over one that its owner may read.
    let paused = Gate { reason: "the merger".into(), person: "ada".into(), ..gate(GateScope::Subtree, "job-2") };
    desk.set_gate(&desk.platform, paused, None).await.unwrap();
    assert_eq!(inbox(&owner).await.for_people.len(), 1);
    desk.platform.put("shared", TaskFacts { grantees: vec!["owner".into()], ..under("job-2") }).await;
    for task in ["shared", "middle"] {
        desk.platform.queue(task).await;
    }
    let (hers, his) = (inbox(&ada).await.for_people.remove(1), inbox(&owner).await.for_people.remove(1));
    assert_eq!((hers.key.as_str(), hers.item_count, his.item_count), ("gate:pause:subtree:job-2", 2, 1));
    assert!(matches!(&his.cause, Some(Cause::Gate(gate)) if gate.key.is_empty() && gate.reason.is_empty()));
    assert!(!his.key.contains("job-2"));
}

pub async fn a_rule_that_names_tasks_is_obeyed_in_counts(scene: &mut Scene) {
    for task in ["a-sealed", "b", "c-sealed", "d"] {
        scene.platform.put(task, plain()).await;
        scene.platform.finish(&scene.platform.start(task).await, failure(Ending::Configuration)).await;
    }
    assert_eq!(inbox(&scene.platform).await.for_people[0].item_count, 4);
    let seen = inbox(&scene.owner).await.for_people.remove(0);
    assert_eq!((seen.item_count, items(&seen)), (2, vec![("b", 0), ("d", 0)]));
}
