//! Saves and holds, as the inbox and the overview show them.

use std::time::Duration;

use belay_api::recovery::*;

use super::{counts, inbox, overview, try_overview};
use crate::support::deciding::seconds;
use crate::support::platform::{facts, result};
use crate::support::saves::Scene;

pub async fn a_failing_save_is_in_the_inbox_and_then_in_the_overview(scene: &mut Scene) {
    let run = scene.exhausted("hurried", result(NextStep::Done)).await;
    let held = scene.platform.get("hurried").await;
    scene.platform.put("next", facts(&held.facts.unwrap().workspace_id)).await;
    scene.platform.queue("next").await;
    let handled = inbox(&scene.owner).await.handled;
    assert_eq!(counts(&handled), [("handled:save", 1, 1)]);
    assert_eq!(handled[0].due_time, Some(scene.save("hurried").await.due_time.unwrap()));

    scene.deployment.advance(Duration::from_mins(10)).await;
    let waiting = overview(&scene.owner).await;
    assert_eq!((waiting.unsettled_holds, waiting.oldest_hold_task_id.as_str()), (1, "hurried"));
    assert_eq!(waiting.oldest_hold_time, held.latest_run.unwrap().end_time);
    assert_eq!((waiting.intervals.len(), waiting.total.unwrap().median_time_to_settle), (48, None));
    assert!(waiting.intervals[47].oldest_hold.unwrap().seconds >= 600);

    run.mend();
    scene.retry(&run).await;
    scene.saved("hurried").await;
    // This one is left to its next re-arm, and hours pass.
    scene.exhausted("unaided", result(NextStep::Done)).await.mend();
    scene.deployment.steer(Duration::from_hours(3)).await;
    scene.saved("unaided").await;
    assert_eq!(inbox(&scene.owner).await.handled, []);

    let day = overview(&scene.owner).await;
    let total = day.total.unwrap();
    assert_eq!((total.opened, total.recovered, total.settled_otherwise, total.holds_settled), (2, 1, 1, 2));
    assert!((600..3 * 3_600).contains(&total.median_time_to_settle.unwrap().seconds));
    assert!(total.p95_time_to_settle.unwrap().seconds >= 3 * 3_600);
    assert_eq!((day.unsettled_holds, day.intervals.iter().map(|it| it.holds_settled).sum::<u32>()), (0, 2));
    assert!(day.intervals.windows(2).all(|pair| pair[0].end_time == pair[1].start_time));
    assert_eq!((day.intervals[0].start_time, day.intervals[47].end_time), (total.start_time, total.end_time));

    let hour = try_overview(&scene.owner, GetOverviewRequest { span: seconds(3_600), intervals: 2 }).await.unwrap();
    let total = hour.total.unwrap();
    assert_eq!((total.opened, total.recovered, total.settled_otherwise, total.holds_settled), (0, 1, 0, 1));
    assert!(hour.intervals[0].oldest_hold.unwrap().seconds >= 3_600, "it began to wait before the span");
}
