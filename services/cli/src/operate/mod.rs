//! The operator's commands. Each prints for a person, or with `--json` the API's own messages.

mod attachments;
mod repair;
mod status;
mod upload;

use belay_api::recovery::{GetTaskRequest, Task};

pub use self::attachments::{attachments, list_attachments};
pub use self::repair::{repair, retry, with_advice};
pub use self::status::status;
use crate::session::Session;

pub async fn get_task(session: &Session, task: &str) -> anyhow::Result<Task> {
    let request = GetTaskRequest { task_id: task.into() };
    let reply = session.call(request, async |request| session.as_person().get_task(request).await).await?;
    Ok(reply.task.unwrap_or_default())
}
