//! The operator's commands. Each prints for a person, or with `--json` the API's own messages.

mod attachments;
mod status;

use comfy_table::{Table, presets};

pub use self::attachments::attachments;
pub use self::status::status;
use crate::output::{plain, show};

/// Prints rows in aligned columns.
fn show_table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).add_rows(rows.into_iter().map(|row| row.map(|cell| plain(&cell))));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.lines().for_each(|line| show!("{}", line.trim_end()));
}
