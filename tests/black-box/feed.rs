//! Recovery follows one feed for the holds of all companies.

use belay_api::recovery::{RunState, Task};

use crate::support::deployment::Deployment;
use crate::support::eventually;
use crate::support::input::PATIENT;
use crate::support::platform::facts;
use crate::support::sandbox::Sandbox;

fn has_ended(task: &Task) -> bool {
    task.latest_run.as_ref().unwrap().state() == RunState::Ended
}

#[tokio::test]
async fn news_that_one_task_cannot_take_holds_up_no_other_and_is_not_lost() {
    let deployment = Deployment::with(PATIENT, None).await;
    let (platform, mut sandboxes) = (deployment.platform(), Vec::new());
    for task in ["broken", "sound"] {
        platform.put(task, facts(&platform.stored(task).await)).await;
        sandboxes.push(Sandbox::ready(&platform, &platform.start(task).await).await);
    }
    let fault = "ALTER TABLE belay_recovery.runs ADD CONSTRAINT fault CHECK (task_id <> 'broken' OR state = 'running')";
    sqlx::query(fault).execute(&deployment.database).await.unwrap();

    // Only the feed tells recovery that a sandbox has died.
    for (proofs, sandbox) in (1..).zip(&mut sandboxes) {
        sandbox.init.kill().await;
        let count = "SELECT count(*) FROM belay_workspace.stop_proofs";
        eventually("the proof", async || deployment.count(count).await == proofs).await;
    }
    platform.until("sound", has_ended).await;
    assert!(!has_ended(&platform.get("broken").await));

    let mend = "ALTER TABLE belay_recovery.runs DROP CONSTRAINT fault";
    sqlx::query(mend).execute(&deployment.database).await.unwrap();
    platform.until("broken", has_ended).await;
    deployment.check().await;
}
