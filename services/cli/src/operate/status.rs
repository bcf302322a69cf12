//! `belay status`.

use belay_api::authority::Operation;
use belay_api::provider::Proof;
use belay_api::recovery::*;
use belay_api::workspace::HoldOutcome;

use super::get_task;
use crate::effect::{self, tell};
use crate::output::{self, moment, names, relative, show, show_table, words};
use crate::paste::{self, Hint};
use crate::run::narrate;
use crate::session::Session;
use crate::workspace;

const TITLE_WIDTH: usize = 60;
const NEWEST: usize = 100;

pub async fn status(task: Option<String>, json: bool) -> anyhow::Result<()> {
    let session = Session::open().await?;
    let Some(task_id) = task else { return list(&session, json).await };
    let task = get_task(&session, &task_id).await?;
    if json {
        output::show_json(&output::json(&task)?);
    } else {
        let mut lines = details(&task);
        if !task.unknown_effect_keys.is_empty() {
            for effect in effect::list(&session, &task.id, EffectState::Unknown).await? {
                lines.push(("effect", tell::unknown(&effect)));
                lines.extend(tell::decisions(&effect).iter().map(|hint| ("help", hint.to_string())));
            }
        }
        show_table(lines.into_iter().map(|(label, text)| [label.to_owned(), text]));
    }
    Ok(())
}

async fn list(session: &Session, json: bool) -> anyhow::Result<()> {
    let request = |page_token| ListTasksRequest { page_token, ..Default::default() };
    let call = async |request| session.as_person().list_tasks(request).await;
    let (tasks, next_page_token) =
        session.list_at_least(NEWEST, request, call, |page| (page.tasks, page.next_page_token)).await?;
    let page = ListTasksResponse { tasks, next_page_token };
    if json {
        output::show_json(&output::json(&page)?);
    } else if page.tasks.is_empty() {
        show!("No tasks yet. Start one with `belay run -- COMMAND`.");
    } else {
        let rows = page.tasks.iter().map(|task| {
            let title = task.facts.iter().flat_map(|facts| facts.title.chars()).take(TITLE_WIDTH).collect();
            let started = task.latest_run.as_ref().and_then(|run| run.start_time).map(relative).unwrap_or_default();
            [task.id.clone(), state(task), started, title]
        });
        show_table([["TASK", "STATE", "LAST RUN", "TITLE"].map(String::from)].into_iter().chain(rows));
        if !page.next_page_token.is_empty() {
            show!("These are the newest {}.", page.tasks.len());
        }
    }
    Ok(())
}

/// The one phrase that says most about a task.
pub(super) fn state(task: &Task) -> String {
    match task.unknown_effect_keys.len() as u64 {
        0 => progress(task),
        unknown => format!("{}, with {}", progress(task), output::count(unknown, "unknown effect")),
    }
}

fn progress(task: &Task) -> String {
    let status = task.facts.as_ref().map(|facts| facts.status()).unwrap_or_default();
    let run = task.latest_run.as_ref();
    let save = run.and_then(|run| run.save.as_ref());
    let lost = save.is_some_and(|save| save.state() == SaveState::Lost);
    let save = save.filter(|save| !narrate::is_free(save));
    match &task.continuation {
        _ if run.is_some_and(|run| run.state() == RunState::Running) => "running".into(),
        _ if save.is_some_and(|save| !save.failure.is_empty()) => "not saved".into(),
        _ if save.is_some() => "saving".into(),
        None if lost => "files lost".into(),
        Some(continuation) if continuation.wait.is_some() => "waiting".into(),
        Some(_) => "ready to continue".into(),
        None if task.stopped && status != TaskStatus::Done => "stopped".into(),
        None => words(status.as_str_name(), "TASK_STATUS_"),
    }
}

fn details(task: &Task) -> Vec<(&'static str, String)> {
    let facts = task.facts.clone().unwrap_or_default();
    let mut lines = vec![("task", task.id.clone()), ("title", facts.title), ("state", state(task))];
    let privacy = match (facts.private, facts.grantees.is_empty()) {
        (false, _) => String::new(),
        (true, true) => "private".into(),
        (true, false) => format!("private, with the grantees {}", names(&facts.grantees)),
    };
    let known = [
        ("responsible", facts.responsible_person),
        ("parent", facts.parent_id),
        ("privacy", privacy),
        ("workspace", facts.workspace_id),
        ("project", facts.project),
        ("account", facts.provider_account),
        ("assignee", facts.assignee_person),
        ("blockers", names(&facts.blocker_ids)),
        ("question", facts.question_id),
        ("approval", facts.approval_id),
        ("reviewer", facts.reviewer),
        ("monitor", facts.monitor_time.map(relative).unwrap_or_default()),
    ];
    lines.extend(known.into_iter().filter(|(_, text)| !text.is_empty()));
    if let Some(run) = &task.latest_run {
        let when = |time: Option<_>| time.map(relative).unwrap_or_default();
        lines.push(("run", format!("{}, attempt {}, started {}", run.id, run.attempt, when(run.start_time))));
        if run.ending() != Ending::Unspecified {
            lines.push(("ended", format!("{}: {}", when(run.end_time), run.text)));
        }
        if let Some(save) = &run.save {
            lines.push(("files", format!("{} ({})", narrate::save(save), narrate::proof(save.proof()))));
            if !save.attachment_ids.is_empty() {
                lines.push(("attached", format!("see {}", paste::on("attachments", &task.id))));
            }
        }
    }
    for action in &task.actions {
        let (kind, owner) =
            (words(action.kind().as_str_name(), "ACTION_KIND_"), words(action.owner().as_str_name(), "OWNER_"));
        lines.push(("action", format!("{kind}, owned by the {owner}: {}. {}", action.evidence, action.next_step)));
        if action.kind() != ActionKind::Save {
            let cause = words(action.cause().as_str_name(), "ACTION_CAUSE_");
            lines.push(("cause", format!("{cause} (action {})", action.id)));
        } else {
            let Action { attempts_used, attempts_allowed, rearms_used, rearms_allowed, .. } = action;
            lines.push(("save of", format!("run {}, action {}", action.run_id, action.id)));
            lines.push(("attempts", format!("{attempts_used} of {attempts_allowed}")));
            lines.push(("re-arms", format!("{rearms_used} of {rearms_allowed}")));
        }
        if let Some(due) = action.due_time {
            lines.push(("due", format!("{} ({})", relative(due), moment(Some(due)))));
        }
        lines.extend(help(action, task.latest_run.as_ref()).iter().map(|hint| ("help", hint.to_string())));
    }
    if task.waiting_messages > 0 {
        lines.push(("messages", format!("{} waiting: see {}", task.waiting_messages, paste::on("messages", &task.id))));
    }
    if let Some(continuation) = &task.continuation {
        let offered = || format!("offered; {} or the platform starts it", paste::run(&task.id));
        let next = continuation.wait.as_ref().map_or_else(offered, narrate::wait);
        lines.push(("next", format!("attempt {}: {next}", continuation.attempt)));
    }
    lines
}

/// The commands that move an action. Those for a save depend on its task's latest run.
pub(super) fn help(action: &Action, latest: Option<&Run>) -> Vec<Hint> {
    let task = action.task_id.as_str();
    let on = |verb| paste::on(verb, task);
    if action.kind() != ActionKind::Save {
        let hints = [
            (Operation::RepairBaseRef, workspace::how_to_repair_base_ref(task)),
            (Operation::ReconcileBranch, workspace::how_to_reconcile_branch(task)),
            (Operation::RetryTask, on("retry").does("gives the task one more run")),
            (Operation::ResolveAction, on("resolve").does("settles the action")),
            (Operation::ConfirmOwnerStop, on("workspace confirm-stop").does("if you know that its run stopped")),
            (Operation::ReconcileExecution, tell::how_to_reconcile(task)),
        ];
        let is_open = |operation| action.owner() != Owner::System && action.operations().any(|it| it == operation);
        return hints.into_iter().filter(|(operation, _)| is_open(*operation)).map(|(_, hint)| hint).collect();
    }
    let Some(save) = latest.filter(|run| run.id == action.run_id).and_then(|run| run.save.as_ref()) else {
        return vec![paste::line("workspace recover", &[task], &paste::flag("run", &action.run_id)).does("tries now")];
    };
    let mut hints = match save.state() {
        SaveState::Running | SaveState::Complete => return Vec::new(),
        SaveState::Lost => return vec![narrate::reconstruct(task).does("continues the task")],
        SaveState::Owed => vec![on("workspace recover").does("tries the capture again")],
        _ => vec![on("retry").does("tries now")],
    };
    if save.proof() == Proof::Unspecified {
        hints.push(on("workspace confirm-stop").does("if you know that its sandbox stopped"));
    }
    if save.outcome() == HoldOutcome::Unspecified {
        let abandon = paste::line("workspace abandon", &[task], "--reason TEXT");
        hints.push(abandon.does("attaches the changes and frees the workspace"));
    }
    hints
}
