//! The records of pax extended headers, each `<length> <keyword>=<value>\n`. A value may hold any bytes.

use super::sparse::Records;
use crate::error::Error;
use crate::export::{OMITTED, keyword};
use crate::tree::{OmissionReason, Timestamp};

const SPARSE: &[u8] = b"GNU.sparse.";

/// What extended headers say in place of a member's own header.
#[derive(Clone, Default)]
pub struct Overrides {
    pub path: Option<Vec<u8>>,
    pub link: Option<Vec<u8>>,
    pub size: Option<u64>,
    pub mtime: Option<Timestamp>,
    pub omitted: Option<OmissionReason>,
    pub sparse: Option<Records>,
}

impl Overrides {
    /// Takes in the records of one header. Those about what a snapshot does not keep are ignored.
    pub fn apply(&mut self, mut records: &[u8]) -> Result<(), Error> {
        while !records.is_empty() {
            records = self.apply_first(records).ok_or_else(|| Error::invalid_archive("a pax record is malformed"))?;
        }
        Ok(())
    }

    /// Returns the records after the first.
    fn apply_first<'a>(&mut self, records: &'a [u8]) -> Option<&'a [u8]> {
        let (length, _) = split_at_byte(records, b' ')?;
        let (record, rest) = records.split_at_checked(str::from_utf8(length).ok()?.parse().ok()?)?;
        let (key, value) = split_at_byte(record.get(length.len() + 1..)?.strip_suffix(b"\n")?, b'=')?;
        match (key, value) {
            // An empty value takes back an earlier one.
            (b"path", b"") => self.path = None,
            (b"linkpath", b"") => self.link = None,
            (b"size", b"") => self.size = None,
            (b"mtime", b"") => self.mtime = None,
            (b"path", _) => self.path = Some(value.to_vec()),
            (b"linkpath", _) => self.link = Some(value.to_vec()),
            (b"size", _) => self.size = Some(str::from_utf8(value).ok()?.parse().ok()?),
            (b"mtime", _) => self.mtime = Some(timestamp(str::from_utf8(value).ok()?)?),
            _ if key == OMITTED.as_bytes() => self.omitted = Some(omission(value)),
            _ if key.starts_with(SPARSE) => self.sparse.get_or_insert_default().apply(&key[SPARSE.len()..], value)?,
            _ => {}
        }
        Some(rest)
    }
}

fn split_at_byte(bytes: &[u8], separator: u8) -> Option<(&[u8], &[u8])> {
    bytes.iter().position(|byte| *byte == separator).map(|at| (&bytes[..at], &bytes[at + 1..]))
}

/// Parses decimal seconds. Digits finer than a nanosecond are dropped.
fn timestamp(text: &str) -> Option<Timestamp> {
    const SECOND: i128 = 1_000_000_000;
    let (sign, text) = text.strip_prefix('-').map_or((1, text), |rest| (-1, rest));
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    if !fraction.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let fraction: i128 = format!("{fraction:0<9.9}").parse().ok()?;
    let nanos = sign * (i128::from(whole.parse::<u64>().ok()?) * SECOND + fraction);
    Some(Timestamp { seconds: nanos.div_euclid(SECOND).try_into().ok()?, nanos: nanos.rem_euclid(SECOND) as u32 })
}

/// A reason from a newer writer is still an omission.
fn omission(value: &[u8]) -> OmissionReason {
    use OmissionReason::{Device, Pipe, Socket, Unreadable, Unstable};
    let known = [Socket, Pipe, Device, Unreadable, Unstable];
    known.into_iter().find(|reason| keyword(*reason).as_bytes() == value).unwrap_or(Unreadable)
}
