//! `belay why`.

use belay_api::authority::Operation;
use belay_api::recovery::*;

use super::args::About;
use crate::effect::{self, tell};
use crate::output::{self, moment, quoted, relative, show_table, words};
use crate::run::narrate;
use crate::session::Session;
use crate::{paste, workspace};

pub async fn why(session: &Session, About { task, json }: About) -> anyhow::Result<()> {
    let request = ExplainTaskRequest { task_id: task.clone() };
    let reply = session.call(request, async |request| session.diagnosis().explain_task(request).await).await?;
    let effects = unknown_effects(session, &reply).await?;
    if json {
        let mut answer = output::json(&reply)?;
        answer["unknown_effects"] = effects.iter().map(output::json).collect::<anyhow::Result<_>>()?;
        output::show_json(&answer);
        return Ok(());
    }
    let mut lines = Vec::new();
    for node in &reply.chain {
        let status = words(node.status().as_str_name(), "TASK_STATUS_");
        let sentence = node.r#move.as_ref().map(|own| own.sentence.as_str()).unwrap_or_default();
        let label = if node.depth == 0 { "task" } else { "waits on" };
        lines.push((label, format!("{} ({status}): {sentence}", quoted(&node.task_id))));
    }
    let next = reply.next.clone().unwrap_or_default();
    if reply.cut {
        let last = reply.chain.last().map(|node| node.task_id.as_str()).unwrap_or_default();
        lines.push(("and more", format!("see {}", paste::on("why", last))));
    }
    if reply.chain.last().and_then(|node| node.r#move.as_ref()) != Some(&next) {
        lines.push(("in the end", next.sentence.clone()));
    }
    lines.push(("moves next", mover(&next)));
    lines.extend(next.time.map(|time| ("when", format!("{} ({})", relative(time), moment(Some(time))))));
    let commands = reply.operations().filter_map(|operation| command(operation, &task));
    lines.extend(commands.map(|command| ("you can", command)));
    for effect in &effects {
        let whose =
            if effect.task_id == task { String::new() } else { format!("of task {}: ", quoted(&effect.task_id)) };
        lines.push(("effect", whose + &tell::unknown(effect)));
        if !effect.operations.is_empty() {
            lines.extend(tell::decisions(effect).iter().map(|hint| ("you can", hint.to_string())));
        }
    }
    show_table(lines.into_iter().map(|(label, text)| [label.to_owned(), text]));
    Ok(())
}

/// The task's own, and those that hold a task which it waits on.
async fn unknown_effects(session: &Session, reply: &ExplainTaskResponse) -> anyhow::Result<Vec<Effect>> {
    let mut effects = Vec::new();
    for node in &reply.chain {
        if node.depth == 0 || node.r#move.as_ref().is_some_and(|own| own.ground() == Ground::Effect) {
            effects.extend(effect::list(session, &node.task_id, EffectState::Unknown).await?);
        }
    }
    Ok(effects)
}

fn mover(next: &Move) -> String {
    match next.mover() {
        Mover::Nobody | Mover::Unspecified => "nobody".into(),
        Mover::Belay => "Belay".into(),
        Mover::Platform => "the platform, or `belay run --task`".into(),
        Mover::Agent => format!("agent {}", quoted(&next.mover_name)),
        Mover::Board => "the board".into(),
        Mover::Person => quoted(&next.mover_name),
        Mover::Outside => "whoever writes in the conversation".into(),
        Mover::OtherTask => "whoever moves that task".into(),
    }
}

/// How to use an operation, if a command does. Those on an effect are shown with that effect.
fn command(operation: Operation, task: &str) -> Option<String> {
    let (on, with) = (|verb| paste::on(verb, task), |verb, flags| paste::line(verb, &[task], flags));
    let line = match operation {
        Operation::RetryTask => on("retry"),
        Operation::StopRun => on("stop"),
        Operation::ReopenTask => paste::run(task),
        Operation::PostMessage => paste::line("say", &[task, "TEXT"], ""),
        Operation::ResolveAction => on("resolve"),
        Operation::ReconcileExecution => return Some(tell::how_to_reconcile(task).to_string()),
        Operation::SetGate => return Some("`belay resume`, with the scope that `belay pause --list` shows".into()),
        Operation::RecoverWorkspace => on("workspace recover"),
        Operation::RetryExport => with("workspace retry-export", "--note TEXT"),
        Operation::ConfirmOwnerStop => on("workspace confirm-stop"),
        Operation::ReconstructWorkspace => narrate::reconstruct(task),
        Operation::RecordFileRepair => with("workspace record-repair", "--evidence TEXT"),
        Operation::AbandonHold => with("workspace abandon", "--reason TEXT"),
        Operation::RepairBaseRef => return Some(workspace::how_to_repair_base_ref(task).to_string()),
        Operation::ReconcileBranch => return Some(workspace::how_to_reconcile_branch(task).to_string()),
        _ => return None,
    };
    Some(line.to_string())
}
