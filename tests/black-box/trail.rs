//! A task's runs and audit trail, an attachment's changes and a workspace's line, as each reader may see them.

pub mod changes;
mod lines;

use belay_api::Reason;
use belay_api::authority::{Role, Trust};
use belay_api::recovery::*;
use belay_api::workspace::Attachment;
use belay_client::{Token, TrailClient, request_id};
use sqlx::AssertSqlSafe;
use tonic::Status;

use crate::support::deciding::{PATIENT, back_to_todo, only_action, plain, resolve, scenarios};
use crate::support::input::post;
use crate::support::platform::{Platform, archive, facts, failure, refused, result, run_id, save};
use crate::support::provider::Fault;
use crate::support::shelf::Shelf;
use crate::support::{eventually, in_time};

fn trail(caller: &Platform) -> TrailClient {
    caller.recovery.trail(&caller.token)
}

/// Only the owner reads it.
fn hidden(facts: TaskFacts) -> TaskFacts {
    TaskFacts { private: true, responsible_person: "owner".into(), ..facts }
}

async fn runs(caller: &Platform, task: &str, page_size: u32, token: &str) -> Result<ListRunsResponse, Status> {
    let request = ListRunsRequest { task_id: task.into(), page_size, page_token: token.into() };
    Ok(trail(caller).list_runs(request).await?.into_inner())
}

async fn audit_page(caller: &Platform, request: ListAuditRequest) -> Result<ListAuditResponse, Status> {
    Ok(trail(caller).list_audit(request).await?.into_inner())
}

fn about(task: &str) -> ListAuditRequest {
    ListAuditRequest { task_id: task.into(), ..Default::default() }
}

async fn audit(caller: &Platform, task: &str) -> Vec<AuditEntry> {
    audit_page(caller, about(task)).await.unwrap().entries
}

/// Checks that a trail has these kinds, actors and notes, oldest first, with any others between them.
#[track_caller]
fn assert_tells(entries: &[AuditEntry], story: &[[&str; 3]]) {
    let mut told = entries.iter().rev().map(|entry| [&*entry.kind, &entry.actor_name, &entry.note]);
    for line in story {
        assert!(told.any(|told| told == *line), "{line:?} is not in its place in {entries:#?}");
    }
}

/// A new task whose run's save was exhausted, and whose changes were attached when the owner abandoned its hold.
async fn abandoned(shelf: &mut Shelf, workspace: &str, script: &str) -> Attachment {
    let task = shelf.task(workspace).await;
    let run = shelf.provider.start(&shelf.platform, &task).await;
    run.sh(script).await;
    run.fail(Fault::Unreadable);
    run.finish(failure(Ending::Transient)).await;
    let stuck = shelf.deployment.exhaust(&task, 1).await;
    run.mend();
    let action = stuck.actions.into_iter().find(|action| action.kind() == ActionKind::Save).unwrap();
    let target = Some(RepairTarget { task_id: action.task_id, action_id: action.id, run_id: action.run_id });
    let request = AbandonHoldRequest { request_id: request_id(), target, reason: "others wait".into() };
    shelf.owner.repairs().abandon_hold(request).await.unwrap();
    shelf.platform.until(&task, |task| save(task).state() == SaveState::Complete).await;
    // Its continuation would keep the turn at the workspace.
    shelf.platform.stop(&task).await.unwrap();
    shelf.owner.attachments(&task).await.remove(0)
}

#[tokio::test]
async fn each_reader_gets_the_history_and_the_line_that_they_may_see() {
    scenarios!(Shelf::with(&format!("{PATIENT}save_attempts = 1\ncontinuation_delay = '0s'\n")).await;
        runs_and_entries_come_newest_first_in_pages,
        the_trail_tells_a_save_that_went_wrong_in_words,
        internal_ids_are_for_unscoped_readers_of_standard_trust,
        what_is_hidden_missing_or_malformed_is_refused,
        lines::a_line_is_in_order_and_leads_to_its_holder,
        lines::a_line_shows_nothing_of_what_is_hidden,
        lines::workspaces_are_listed_for_those_who_may_read_them,
        changes::a_large_attachment_is_cut,
        changes::the_base_is_for_those_who_may_export_it_while_it_is_kept,
        no_read_writes,
    );
}

async fn runs_and_entries_come_newest_first_in_pages(shelf: &mut Shelf) {
    let (platform, task) = (&shelf.platform, "thrice");
    let olga = shelf.deployment.member("olga", Role::Operator).await;
    platform.put(task, plain()).await;
    let first = platform.finish(&platform.start(task).await, failure(Ending::Transient)).await;
    let second = platform.finish(&platform.start(task).await, failure(Ending::Configuration)).await;
    resolve(&olga, back_to_todo(only_action(&platform.get(task).await))).await.unwrap();
    post(&olga, task, "a message's body").await;
    let third = platform.finish(&platform.start(task).await, result(NextStep::Done)).await;

    let newest = runs(&olga, task, 2, "").await.unwrap();
    assert_eq!(newest.runs, [third, second.clone()]);
    let oldest = runs(&olga, task, 2, &newest.next_page_token).await.unwrap();
    assert_eq!((oldest.runs, oldest.next_page_token.as_str()), (vec![first], ""));

    // A name outlasts its member.
    shelf.deployment.admin("owner").remove("olga").await.unwrap();
    let all = audit(&shelf.owner, task).await;
    assert_tells(
        &all,
        &[
            ["run_admitted", "platform", "for the agent \"agent\""],
            ["run_ended", "platform", "with a failure that may pass"],
            ["continuation_created", "platform", "a run failed or was lost"],
            ["action_opened", "platform", "a run cannot work as it is set up"],
            ["action_resolved", "olga", "mended"],
            ["message_posted", "olga", "message 1"],
            ["messages_delivered", "platform", "1 message"],
            ["status_changed", "platform", "done"],
        ],
    );
    assert_eq!(all.iter().find(|entry| entry.kind == "action_resolved").unwrap().run_id, second.id);
    assert!(all.is_sorted_by(|newer, older| newer.number > older.number));

    let since = ListAuditRequest { after_number: all[5].number, page_size: 3, ..about(task) };
    let page = audit_page(platform, since.clone()).await.unwrap();
    let rest = audit_page(platform, ListAuditRequest { page_token: page.next_page_token, ..since }).await.unwrap();
    assert_eq!((&page.entries[..], &rest.entries[..], &*rest.next_page_token), (&all[..3], &all[3..5], ""));
}

async fn the_trail_tells_a_save_that_went_wrong_in_words(shelf: &mut Shelf) {
    let workspace = shelf.stored().await;
    let Attachment { task_id, run_id, id, .. } = abandoned(shelf, &workspace, "printf text > work").await;
    let entries = audit(&shelf.owner, &task_id).await;
    assert_tells(
        &entries,
        &[
            ["save_attempted", "", "attempt 1 of 1"],
            ["action_opened", "", "a run's files are not saved"],
            ["save_rearmed", "", "re-arm 1 of 4"],
            ["abandon_hold", "owner", "others wait"],
            ["save_fell_back", "owner", "the board abandoned the hold"],
            ["save_attempted", "", "attempt 1 at the fallback"],
            ["hold_settled", "", "it was freed, and the run's files were not applied"],
            ["action_settled", "", "the files were attached"],
        ],
    );
    let failed = entries.iter().find(|entry| entry.kind == "save_failed").unwrap();
    assert!(failed.note.contains("disk cannot be read") && failed.run_id == run_id, "{failed:?}");
    let [run] = &runs(&shelf.owner, &task_id, 0, "").await.unwrap().runs[..] else { panic!("it had one run") };
    assert_eq!(run.save.as_ref().unwrap().attachment_ids, [id]);
}

async fn internal_ids_are_for_unscoped_readers_of_standard_trust(shelf: &mut Shelf) {
    let (deployment, admin) = (&shelf.deployment, shelf.deployment.admin("owner"));
    let workspace = shelf.stored().await;
    let started = shelf.start(&workspace).await;
    let (run, task) = (run_id(&started), &started.run.as_ref().unwrap().task_id);
    let standard = deployment.agent("trusted", "owner").await;
    admin.put_agent("doubted", "owner", Trust::Low).await.unwrap();
    let scoped = Token::new(&admin.create_token("trusted", &[task]).await.unwrap().0).unwrap();
    let readers = [(standard.token, true), (scoped, false), (admin.token_for("doubted").await, false)];
    let readers = readers.map(|(token, sees)| (deployment.client(token), sees));
    for (reader, sees) in &readers {
        let holder = lines::line(reader, &workspace).await.unwrap().holder.unwrap();
        assert_eq!(holder.run_id == run, *sees);
    }

    let reason = format!("run {run} loops");
    let stop = StopRunRequest { request_id: request_id(), task_id: task.clone(), reason, ..Default::default() };
    shelf.owner.recovery().stop_run(stop).await.unwrap();
    for (reader, sees) in &readers {
        let (listed, entries) = (runs(reader, task, 0, "").await.unwrap().runs, audit(reader, task).await);
        assert_eq!((listed[0].ending(), listed[0].continuation_id.is_empty()), (Ending::Stopped, !sees));
        assert_eq!(format!("{listed:?}").contains(run), *sees);
        assert_eq!(format!("{entries:?}").contains(run), *sees);
        assert_tells(&entries, &[["task_stopped", "owner", &format!("run {} loops", if *sees { run } else { "…" })]]);
    }
}

async fn what_is_hidden_missing_or_malformed_is_refused(shelf: &mut Shelf) {
    let (platform, viewer) = (&shelf.platform, &shelf.deployment.member("vera", Role::Viewer).await);
    platform.put("secret", hidden(plain())).await;
    let blocked = TaskFacts { blocker_ids: vec!["secret".into()], ..plain() };
    platform.put("blocked", blocked).await;
    platform.queue("blocked").await;
    assert!(!format!("{:?}", audit(viewer, "blocked").await).contains("secret"));
    assert_eq!(runs(viewer, "blocked", 0, "").await.unwrap(), ListRunsResponse::default());

    let too_long = "x".repeat(256);
    for (caller, task, reason) in [
        (viewer, "secret", Reason::NotFound),
        (viewer, "missing", Reason::NotFound),
        (platform, "missing", Reason::NotFound),
        (viewer, "", Reason::InvalidArgument),
        (viewer, "a\0b", Reason::InvalidArgument),
        (viewer, &too_long, Reason::InvalidArgument),
    ] {
        assert_eq!(refused(runs(caller, task, 0, "").await), reason, "{task:?}");
        assert_eq!(refused(audit_page(caller, about(task)).await), reason, "{task:?}");
        assert_eq!(refused(changes::diff(caller, task, &request_id()).await), reason, "{task:?}");
    }
    for token in ["soon", "1.5", "1\0"] {
        assert_eq!(refused(runs(viewer, "blocked", 0, token).await), Reason::InvalidArgument);
        let request = ListAuditRequest { page_token: token.into(), ..about("blocked") };
        assert_eq!(refused(audit_page(viewer, request).await), Reason::InvalidArgument);
    }
    for micros in [0, i64::MAX.cast_unsigned(), u64::MAX] {
        runs(viewer, "blocked", u32::MAX, &micros.to_string()).await.unwrap();
    }
    let beyond = ListAuditRequest { after_number: u64::MAX, page_size: u32::MAX, ..about("blocked") };
    assert_eq!(audit_page(viewer, beyond).await.unwrap(), ListAuditResponse::default());

    // The right over one task does not reach another's attachment.
    let attachment = shelf.attach("secret", &archive(&[("plan", "text")])).await.unwrap();
    assert_eq!(refused(changes::diff(viewer, "blocked", &attachment.id).await), Reason::NotFound);
    assert_eq!(refused(changes::diff(viewer, "blocked", "../plan").await), Reason::InvalidArgument);
    assert_eq!(refused(lines::line(viewer, "name").await), Reason::InvalidArgument);
}

/// A call that wrote a row, or only locked one, would wait for the tables that this test has locked.
async fn no_read_writes(shelf: &mut Shelf) {
    let workspace = shelf.stored().await;
    let attachment = abandoned(shelf, &workspace, "printf text > work").await;
    let (owner, database, task) = (&shelf.owner, &shelf.deployment.database, &attachment.task_id);
    shelf.start(&workspace).await;
    shelf.platform.queue(&shelf.platform.put("behind", facts(&workspace)).await.id).await;

    let tables = "SELECT string_agg(schemaname || '.' || tablename, ', ') FROM pg_tables
                  WHERE schemaname IN ('belay_recovery', 'belay_workspace')";
    let tables: String = sqlx::query_scalar(tables).fetch_one(database).await.unwrap();
    let mut frozen = None;
    eventually("a moment at which nothing writes", async || {
        let mut transaction = database.begin().await.unwrap();
        let lock = sqlx::raw_sql(AssertSqlSafe(format!("LOCK {tables} IN EXCLUSIVE MODE NOWAIT")));
        frozen = lock.execute(&mut *transaction).await.is_ok().then_some(transaction);
        frozen.is_some()
    })
    .await;
    in_time("the reads", async {
        assert_eq!(runs(owner, task, 0, "").await.unwrap().runs.len(), 1);
        assert_ne!(audit(owner, task).await, []);
        assert!(changes::diff(owner, task, &attachment.id).await.unwrap().against_base);
        assert_eq!(lines::line(owner, &workspace).await.unwrap().waiters.len(), 1);
        assert_eq!(lines::listed(owner, 1, "").await.unwrap().workspaces[0].id, workspace);

        let mut board = owner.recovery.board(&owner.token);
        board.get_inbox(GetInboxRequest::default()).await.unwrap();
        board.get_overview(GetOverviewRequest::default()).await.unwrap();
        let near = board.suggest_tasks(SuggestTasksRequest { task_id: "behnd".into() }).await.unwrap();
        assert_eq!(near.into_inner().task_ids[0], "behind");
    })
    .await;
    frozen.unwrap().rollback().await.unwrap();
}
