//! The operator's commands. Each prints for a person, or with `--json` the API's own messages.

mod attachments;
mod repair;
mod status;
mod upload;

use belay_api::recovery::{GetTaskRequest, Task};
use comfy_table::{Table, presets};

pub use self::attachments::{attachments, list_attachments};
pub use self::repair::{repair, retry, with_advice};
pub use self::status::status;
use crate::output::{plain, show};
use crate::session::Session;

pub async fn get_task(session: &Session, task: &str) -> anyhow::Result<Task> {
    let request = GetTaskRequest { task_id: task.into() };
    let reply = session.call(request, async |request| session.as_person().get_task(request).await).await?;
    Ok(reply.task.unwrap_or_default())
}

/// Prints rows in aligned columns.
fn show_table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).add_rows(rows.into_iter().map(|row| row.map(|cell| plain(&cell))));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.lines().for_each(|line| show!("{}", line.trim_end()));
}
