//! The operator's commands. Each prints for a person, or with `--json` the API's own messages.

mod args;
mod attachments;
mod decide;
mod gates;
mod inbox;
mod input;
mod repair;
mod status;
mod upload;
mod watch;
mod why;

use belay_api::recovery::{ActionKind, ActionOutcome, GetTaskRequest, Task};

pub use self::args::Command;
pub use self::attachments::{attachments, list_attachments};
pub use self::repair::{answer, repair, retry, with_advice};
pub use self::status::status;
use crate::session::Session;

pub async fn dispatch(command: Command) -> anyhow::Result<()> {
    let session = Session::open().await?;
    match command {
        Command::Inbox { json } => inbox::inbox(&session, json).await,
        Command::Why(about) => why::why(&session, about).await,
        Command::Watch { task, json } => watch::watch(session, task, json).await,
        Command::Stop { about, reason } => decide::stop(&session, about, reason).await,
        Command::Say { about, text } => input::say(&session, about, text).await,
        Command::Messages(about) => input::messages(&session, about).await,
        Command::Resolve(arguments) => decide::resolve(&session, arguments).await,
        Command::Pause(arguments) => gates::pause(&session, arguments).await,
        Command::Resume { scope, kind, json } => gates::resume(&session, scope, kind, json).await,
    }
}

/// Whether the board has yet to say what the task's last run did.
pub fn has_unknown_outcome(task: &Task) -> bool {
    task.actions.iter().any(|it| it.kind() == ActionKind::UnknownOutcome && it.outcome() == ActionOutcome::Unspecified)
}

pub async fn get_task(session: &Session, task: &str) -> anyhow::Result<Task> {
    let request = GetTaskRequest { task_id: task.into() };
    let reply = session.call(request, async |request| session.as_person().get_task(request).await).await?;
    Ok(reply.task.unwrap_or_default())
}
