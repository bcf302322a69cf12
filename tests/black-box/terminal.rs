//! What someone on call reads at a terminal: the inbox, why a task waits, its log, and how a mistake is answered.

mod inbox;
mod manners;
pub mod shell;
mod why;

use belay_api::recovery::finish_run_request::Report;
use belay_api::recovery::{Ending, RunFailure, TaskFacts};

use crate::support::deciding::{PATIENT, scenarios};
use crate::support::saves::Scene;

#[tokio::test]
async fn the_commands_say_what_is_stuck_and_what_helps() {
    scenarios!(Scene::with(&format!("{PATIENT}save_attempts = 1\noutage_failures = 3\nprobe_delay = '1h'\nlongest_probe_delay = '1h'\n")).await;
        inbox::the_most_blocking_group_is_first_and_its_commands_work,
        inbox::an_outage_is_one_line,
        why::a_waiting_task_names_its_holder,
        why::an_exhausted_save_is_mended_by_the_line_that_is_printed,
        why::so_is_an_exhausted_episode_whatever_its_name,
        why::the_log_has_the_runs_and_who_did_what,
        manners::colour_is_for_terminals_and_only_belays,
        manners::a_mistyped_task_suggests_near_ones,
        manners::an_attachment_is_a_patch_that_git_applies,
        manners::completions_complete,
    );
}

/// A new task whose only run has failed.
async fn fail(scene: &Scene, task: &str, facts: TaskFacts, ending: Ending, text: &str) {
    scene.platform.put(task, facts).await;
    let failure = RunFailure { ending: ending.into(), text: text.into(), ..Default::default() };
    scene.platform.finish(&scene.platform.start(task).await, Report::Failure(failure)).await;
}
