//! The repairs of saves and of git worktrees.

use belay_api::provider::Proof;
use belay_api::recovery::*;
use belay_api::workspace::HoldOutcome;

use super::*;
use crate::repairs::stage::{Stage, done, in_state};
use crate::support::deciding::sequel;
use crate::support::platform::{is_offered, save, status, tree};
use crate::support::provider::Fault;
use crate::support::shelf::{Shelf, sh};
use crate::worktrees::Site as Worktree;

#[tokio::test]
async fn saves_are_repaired_by_forms() {
    scenarios!(Seat::at(Stage::start().await, |stage| &stage.deployment).await;
        files_are_recovered_and_a_form_left_open_is_then_stale,
        an_export_is_retried,
        a_stop_is_confirmed,
        a_loss_is_acknowledged,
        a_file_repair_is_recorded,
        a_hold_is_abandoned,
    );
}

/// Waits for the save that one repair brought about.
async fn settled(stage: &Stage, task: &str, event: &str) -> Task {
    let settled = stage.owner.until(task, in_state(SaveState::Complete)).await;
    assert_eq!(stage.deployment.events(task, event).await, 1);
    settled
}

async fn files_are_recovered_and_a_form_left_open_is_then_stale(seat: &mut Seat<Stage>) {
    let (stage, task) = (&seat.stack, "recovered");
    stage.failing(task, Fault::Unreadable, done()).await.run.mend();
    let abandon = seat.open(task, "Abandon the hold").await;
    seat.open(task, "Recover the files").await.succeeds(&[], "A save of the run's files is asked for").await;
    assert_eq!(save(&settled(stage, task, "recover_workspace").await).outcome(), HoldOutcome::Saved);
    let changes = ["Recovery of the files asked for", "Hold settled", "no hope</p>"];
    abandon.is_stale(&stage.deployment, &[("reason", "no hope"), TICKED], &changes).await;
}

async fn an_export_is_retried(seat: &mut Seat<Stage>) {
    let (stage, task) = (&seat.stack, "exported");
    stage.failing(task, Fault::Unreadable, done()).await.run.mend();
    seat.open(task, "Retry the export").await.succeeds(&[("note", "remounted")], "only if it succeeds").await;
    assert_eq!(status(&settled(stage, task, "retry_export").await), TaskStatus::Done);
}

async fn a_stop_is_confirmed(seat: &mut Seat<Stage>) {
    let (stage, task) = (&seat.stack, "attested");
    let case = stage.failing(task, Fault::NoProof, done()).await;
    let form = seat.open(task, "Confirm the stop").await;
    form.succeeds_once_ticked(&stage.deployment, &[("owner", &case.ask.owner), EVIDENCE], "that it stopped").await;
    assert_eq!(save(&settled(stage, task, "confirm_owner_stop").await).proof(), Proof::Attested);
}

async fn a_loss_is_acknowledged(seat: &mut Seat<Stage>) {
    let (stage, task) = (&seat.stack, "lost");
    let first = stage.lost(task, Fault::Unreadable).await.ask.attachments.remove(0);
    let second = stage.attach(task, &[("more", "notes")]).await.id;
    let (form, fields) = (seat.open(task, "Reconstruct the workspace").await, [&first, &second]);
    let fields = [("attachment", fields[0].as_str()), ("attachment", fields[1].as_str()), EVIDENCE];
    form.succeeds_once_ticked(&stage.deployment, &fields, "The loss is acknowledged").await;
    assert_eq!(sequel(&settled(stage, task, "reconstruct_workspace").await).attachment_ids, [first, second]);
}

async fn a_file_repair_is_recorded(seat: &mut Seat<Stage>) {
    let (stage, task) = (&seat.stack, "by hand");
    let case = stage.failing(task, Fault::Unreadable, done()).await;
    let form = seat.open(task, "Record a file repair").await;
    form.succeeds_once_ticked(&stage.deployment, &[EVIDENCE], "that you recovered the files").await;
    assert_eq!(settled(stage, task, "record_file_repair").await.continuation, None);
    assert_eq!(stage.owner.get_workspace(&case.workspace).await.unwrap().holder_run_id, "");
}

async fn a_hold_is_abandoned(seat: &mut Seat<Stage>) {
    let (stage, task) = (&seat.stack, "abandoned");
    stage.failing(task, Fault::Unreadable, done()).await.run.mend();
    let form = seat.open(task, "Abandon the hold").await;
    form.succeeds_once_ticked(&stage.deployment, &[("reason", "others wait")], "The fallback is asked for").await;
    let attachments = save(&settled(stage, task, "abandon_hold").await).attachment_ids;
    assert_eq!(stage.owner.attached(task, &attachments[0]).await, tree(&[("work", "done")]));
}

#[tokio::test]
async fn worktrees_are_repaired_by_forms() {
    scenarios!(Seat::at(Shelf::with("").await, |shelf| &shelf.deployment).await;
        a_base_ref_is_repaired,
        a_branch_goes_forward,
        an_override_is_acknowledged,
        a_quarantine_means_the_inspection_that_was_seen,
    );
}

async fn a_base_ref_is_repaired(seat: &mut Seat<Shelf>) {
    let site = Worktree::new(&seat.stack, "missing").await;
    site.fail(&seat.stack).await;
    let form = seat.open(&site.task, "Repair the base ref").await;
    says(&form.send(&[("base-ref", "mian")]).await, 409, &["Nothing was done.", "value=\"mian\""]);
    form.succeeds(&[("base-ref", " main ")], "The new base ref is recorded").await;
    assert_eq!(site.recorded(&seat.stack).await.base_ref, "main");
    seat.stack.owner.until(&site.task, is_offered).await;
}

/// A worktree in which a commit was made on the branch `other`, and the form that reconciles it.
async fn on_another_branch<'a>(seat: &'a Seat<Shelf>, commit_flags: &str) -> (Worktree, Form<'a>) {
    let script = format!("git switch -qc other; printf two > file; git commit -qam two {commit_flags}");
    let site = Worktree::after(&seat.stack, &script).await;
    site.fail(&seat.stack).await;
    let form = seat.open(&site.task, "Reconcile the branch").await;
    (site, form)
}

async fn a_branch_goes_forward(seat: &mut Seat<Shelf>) {
    let (site, form) = on_another_branch(seat, "").await;
    form.succeeds(&[("mode", "forward")], "The checked-out branch is recorded").await;
    assert_eq!(site.recorded(&seat.stack).await.branch, "other");
}

async fn an_override_is_acknowledged(seat: &mut Seat<Shelf>) {
    let (site, form) = on_another_branch(seat, "--amend").await;
    assert!(form.choices("mode") == ["quarantine", "override"] && form.page.contains("does not descend"));
    let fields = [("mode", "override"), ("reason", "it was rebased")];
    form.succeeds_once_ticked(&seat.stack.deployment, &fields, "The checked-out branch is recorded").await;
    assert_eq!(site.recorded(&seat.stack).await.branch, "other");
}

async fn a_quarantine_means_the_inspection_that_was_seen(seat: &mut Seat<Shelf>) {
    let (site, form) = on_another_branch(seat, "").await;
    sh(&site.directory, "printf dirty > file");
    let reply = form.is_stale(&seat.stack.deployment, &[("mode", "quarantine")], &["INSPECTION_STALE", "Dirty"]).await;
    Form::on(&seat.owner, &reply.body).succeeds(&[("mode", "quarantine")], "put back on its branch").await;
    assert_eq!(sh(&site.directory, "git branch --show-current; cat file"), "work\none");
    let rescue = sh(&site.directory, "git for-each-ref --format='%(refname)' | grep rescue");
    says(&seat.owner.get(&task_page(&site.task)).await, 200, &[&rescue]);
}
