//! `belay why`.

use belay_api::authority::Operation;
use belay_api::recovery::*;

use super::args::About;
use crate::output::{self, moment, quoted, relative, show_table, words};
use crate::run::narrate;
use crate::session::Session;

pub async fn why(session: &Session, About { task, json }: About) -> anyhow::Result<()> {
    let name = quoted(&task);
    let request = ExplainTaskRequest { task_id: task.clone() };
    let reply = session.call(request, async |request| session.diagnosis().explain_task(request).await).await?;
    if json {
        output::show_json(&output::json(&reply)?);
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
        let last = reply.chain.last().map(|node| quoted(&node.task_id)).unwrap_or_default();
        lines.push(("and more", format!("see `belay why {last}`")));
    }
    if reply.chain.last().and_then(|node| node.r#move.as_ref()) != Some(&next) {
        lines.push(("in the end", next.sentence.clone()));
    }
    lines.push(("moves next", mover(&next)));
    lines.extend(next.time.map(|time| ("when", format!("{} ({})", relative(time), moment(Some(time))))));
    let commands = reply.operations().filter_map(|operation| command(operation, &task, &name));
    lines.extend(commands.map(|command| ("you can", command)));
    show_table(lines.into_iter().map(|(label, text)| [label.to_owned(), text]));
    Ok(())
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

/// How to use an operation, if a command does.
fn command(operation: Operation, task: &str, name: &str) -> Option<String> {
    Some(match operation {
        Operation::RetryTask => format!("`belay retry {name}`"),
        Operation::StopRun => format!("`belay stop {name}`"),
        Operation::ReopenTask => format!("`belay run --task {name} -- COMMAND`"),
        Operation::PostMessage => format!("`belay say {name} TEXT`"),
        Operation::ResolveAction => format!("`belay resolve {name}`"),
        Operation::SetGate => "`belay resume`, with the scope that `belay pause --list` shows".into(),
        Operation::RecoverWorkspace => format!("`belay workspace recover {name}`"),
        Operation::RetryExport => format!("`belay workspace retry-export {name} --note TEXT`"),
        Operation::ConfirmOwnerStop => format!("`belay workspace confirm-stop {name}`"),
        Operation::ReconstructWorkspace => narrate::reconstruct(task),
        Operation::RecordFileRepair => format!("`belay workspace record-repair {name} --evidence TEXT`"),
        Operation::AbandonHold => format!("`belay workspace abandon {name} --reason TEXT`"),
        _ => return None,
    })
}
