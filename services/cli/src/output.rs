//! Everything that reaches a terminal goes through here, so that users' text stays text.

use std::io::Write;
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use anyhow::Context;
use comfy_table::{Table, presets};
use prost::{Message, Name};
use prost_reflect::{DescriptorPool, DynamicMessage, SerializeOptions};

/// Writes one of Belay's own lines to stderr.
macro_rules! say {
    ($($argument:tt)*) => {
        $crate::output::write_line(std::io::stderr(), &format!("belay: {}", format_args!($($argument)*)))
    };
}

/// Writes one line of a command's answer to stdout.
macro_rules! show {
    ($($argument:tt)*) => {
        $crate::output::write_line(std::io::stdout(), &format!($($argument)*))
    };
}

pub(crate) use {say, show};

pub fn write_line(mut out: impl Write, line: &str) {
    // A reader that has gone away must not stop a save.
    let _ = out.write_all(format!("{}\n", plain(line)).as_bytes());
}

/// Spells out whatever could break a line, move the cursor or reorder text.
pub fn plain(text: &str) -> String {
    let is_active = |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars().map(|c| if is_active(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}

/// Prints rows in aligned columns.
pub fn show_table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).add_rows(rows.into_iter().map(|row| row.map(|cell| plain(&cell))));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.lines().for_each(|line| show!("{}", line.trim_end()));
}

/// A word as it must be typed in a shell.
pub fn quoted(word: &str) -> String {
    shlex::try_quote(word).map_or_else(|_| word.into(), Into::into)
}

/// Names in a row, which stay apart even if one has a comma.
pub fn names(names: &[String]) -> String {
    names.iter().map(|name| quoted(name)).collect::<Vec<_>>().join(", ")
}

/// A path from the API, for reading.
pub fn path(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

pub fn count(amount: u64, noun: &str) -> String {
    format!("{amount} {noun}{}", if amount == 1 { "" } else { "s" })
}

/// A time as "in 30s" or "2m 5s ago".
pub fn relative(time: prost_types::Timestamp) -> String {
    let whole = |gap: Duration| humantime::format_duration(Duration::from_secs(gap.as_secs_f64().round() as u64));
    match SystemTime::try_from(time).unwrap_or(SystemTime::UNIX_EPOCH).duration_since(SystemTime::now()) {
        Ok(ahead) if ahead >= Duration::from_millis(500) => format!("in {}", whole(ahead)),
        Err(behind) if behind.duration() >= Duration::from_millis(500) => format!("{} ago", whole(behind.duration())),
        Ok(_) | Err(_) => "now".into(),
    }
}

/// A time in UTC, to the second.
pub fn moment(time: Option<prost_types::Timestamp>) -> String {
    time.map(|time| prost_types::Timestamp { nanos: 0, ..time }.to_string()).unwrap_or_default()
}

/// An enum value's name as words: `TASK_STATUS_IN_REVIEW` is "in review".
pub fn words(name: &str, prefix: &str) -> String {
    name.trim_start_matches(prefix).replace('_', " ").to_lowercase()
}

/// A message in protobuf's JSON form, with every field, under the names that the proto files use.
pub fn json<M: Message + Name>(message: &M) -> anyhow::Result<serde_json::Value> {
    static API: LazyLock<Option<DescriptorPool>> =
        LazyLock::new(|| DescriptorPool::decode(belay_api::DESCRIPTORS).ok());
    let descriptor = API.as_ref().and_then(|api| api.get_message_by_name(&M::full_name()));
    let dynamic = DynamicMessage::decode(descriptor.context("the API lacks a message")?, &*message.encode_to_vec())?;
    let options = SerializeOptions::new().use_proto_field_name(true).skip_default_fields(false);
    Ok(dynamic.serialize_with_options(serde_json::value::Serializer, &options)?)
}

pub fn show_json(value: &serde_json::Value) {
    let _ = writeln!(std::io::stdout(), "{value:#}");
}

/// A reader of stdout that has had enough, as `head` does, is no failure.
pub fn unless_unread(written: anyhow::Result<()>) -> anyhow::Result<()> {
    let is_unread = |error: &std::io::Error| error.kind() == std::io::ErrorKind::BrokenPipe;
    written.or_else(|error| if error.downcast_ref().is_some_and(is_unread) { Ok(()) } else { Err(error) })
}

#[cfg(test)]
mod tests {
    #[test]
    fn escapes_and_line_breaks_are_spelled_out() {
        assert_eq!(super::plain("a\x1b[2J\n\u{202e}é"), r"a\u{1b}[2J\n\u{202e}é");
    }
}
