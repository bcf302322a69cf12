//! Where a member's stored bytes lie in its file. The rest of the file is zeros, which are never produced in bulk.
//!
//! GNU tar has four ways to write the map: in the header and in records after it (old GNU), in pax records (0.0 and
//! 0.1), or as lines at the start of the data (1.0, which bsdtar writes too).

use std::io::Read;
use std::ops::Range;

use tar::{GnuExtSparseHeader, GnuSparseHeader, Header};

use super::archive::{Archive, number};
use crate::error::Error;
use crate::export::RECORD;
use crate::ingest::Source;
use crate::options::Progress;

/// Bounds a map at 16 MiB.
const MAX_EXTENTS: usize = 1 << 20;

/// What the `GNU.sparse.` records of a member's pax headers say.
#[derive(Clone, Default)]
pub struct Records {
    /// The member's own name is a made-up one.
    pub name: Option<Vec<u8>>,
    version: (u64, u64),
    size: Option<u64>,
    /// Offsets and lengths, in turn.
    numbers: Vec<u64>,
}

impl Records {
    /// None if the record is malformed.
    pub fn apply(&mut self, key: &[u8], value: &[u8]) -> Option<()> {
        let is_offset_next = self.numbers.len().is_multiple_of(2);
        match key {
            b"name" => self.name = Some(value.to_vec()),
            b"major" => self.version.0 = decimal(value)?,
            b"minor" => self.version.1 = decimal(value)?,
            b"size" | b"realsize" => self.size = Some(decimal(value)?),
            b"map" => self.numbers = value.split(|byte| *byte == b',').map(decimal).collect::<Option<_>>()?,
            b"offset" | b"numbytes" if is_offset_next != (key == b"offset") => return None,
            b"offset" | b"numbytes" if self.numbers.len() >= 2 * MAX_EXTENTS => return None,
            b"offset" | b"numbytes" => self.numbers.push(decimal(value)?),
            _ => {}
        }
        Some(())
    }
}

fn decimal(text: &[u8]) -> Option<u64> {
    str::from_utf8(text).ok()?.parse().ok()
}

pub struct Map {
    /// The file's length.
    pub size: u64,
    /// How many bytes follow in the archive.
    pub stored: u64,
    /// In order, and apart.
    extents: Vec<Range<u64>>,
}

/// Makes the error for what is wrong with a member.
type Invalid<'a> = &'a dyn Fn(&str) -> Error;

const MALFORMED: &str = "has a malformed sparse map";
const TOO_MANY: &str = "has a sparse map of more than 1,048,576 parts";

impl Map {
    pub fn dense(size: u64) -> Self {
        Self { size, stored: size, extents: std::iter::once(0..size).collect() }
    }

    pub fn old_gnu(
        archive: &mut Archive<impl Read>,
        header: &Header,
        stored: u64,
        bad: Invalid,
    ) -> Result<Self, Error> {
        let header = header.as_gnu().ok_or_else(|| bad(MALFORMED))?;
        let mut map = Self::empty(number(&header.realsize), bad)?;
        let mut add = |slots: &[GnuSparseHeader]| {
            let mut used = slots.iter().take_while(|slot| slot.numbytes[0] != 0);
            used.try_for_each(|slot| map.add(number(&slot.offset), number(&slot.numbytes), bad))
        };
        add(&header.sparse)?;
        let (mut more, mut has_more) = (GnuExtSparseHeader::new(), header.isextended[0] != 0);
        while has_more {
            archive.read(more.as_mut_bytes())?;
            // Records that add nothing could go on for ever.
            if more.sparse[0].numbytes[0] == 0 {
                return Err(bad(MALFORMED));
            }
            add(&more.sparse)?;
            has_more = more.isextended[0] != 0;
        }
        map.covering(stored, bad)
    }

    pub fn pax(archive: &mut Archive<impl Read>, records: &Records, stored: u64, bad: Invalid) -> Result<Self, Error> {
        let mut map = Self::empty(records.size, bad)?;
        match records.version {
            (0, 0 | 1) => {
                let mut pairs = records.numbers.chunks(2);
                pairs.try_for_each(|pair| map.add(pair.first().copied(), pair.get(1).copied(), bad))?;
                map.covering(stored, bad)
            }
            (1, 0) => {
                let mut lines = Lines { archive, record: Vec::new().into_iter(), left: stored };
                let count = lines.next()?.ok_or_else(|| bad(MALFORMED))?;
                if count > MAX_EXTENTS as u64 {
                    return Err(bad(TOO_MANY));
                }
                for _ in 0..count {
                    map.add(lines.next()?, lines.next()?, bad)?;
                }
                map.covering(lines.left, bad)
            }
            (major, minor) => Err(bad(&format!("is in the unknown sparse format {major}.{minor}"))),
        }
    }

    fn empty(size: Option<u64>, bad: Invalid) -> Result<Self, Error> {
        Ok(Self { size: size.ok_or_else(|| bad("is sparse and has no valid size"))?, stored: 0, extents: Vec::new() })
    }

    fn add(&mut self, offset: Option<u64>, length: Option<u64>, bad: Invalid) -> Result<(), Error> {
        if self.extents.len() >= MAX_EXTENTS {
            return Err(bad(TOO_MANY));
        }
        let after = self.extents.last().map_or(0, |last| last.end);
        let extent = offset.zip(length).and_then(|(offset, length)| Some(offset..offset.checked_add(length)?));
        let extent = extent.filter(|it| it.start >= after && it.end <= self.size).ok_or_else(|| bad(MALFORMED))?;
        self.stored += extent.end - extent.start;
        self.extents.push(extent);
        Ok(())
    }

    fn covering(mut self, stored: u64, bad: Invalid) -> Result<Self, Error> {
        self.extents.retain(|extent| !extent.is_empty());
        if self.stored == stored { Ok(self) } else { Err(bad("has a sparse map that does not add up to its data")) }
    }
}

/// The numbers of a 1.0 map, one to a line. They fill whole records.
struct Lines<'r, 'a, R> {
    archive: &'r mut Archive<'a, R>,
    record: std::vec::IntoIter<u8>,
    /// The member's unread bytes.
    left: u64,
}

impl<R: Read> Lines<'_, '_, R> {
    /// None if the line is not a number.
    fn next(&mut self) -> Result<Option<u64>, Error> {
        let mut digits = Vec::new();
        while digits.len() <= 20 {
            match self.record.next() {
                Some(b'\n') => return Ok(decimal(&digits)),
                Some(byte) => digits.push(byte),
                None if self.left < RECORD => break,
                None => {
                    let mut record = vec![0; RECORD as usize];
                    self.archive.read(&mut record)?;
                    (self.record, self.left) = (record.into_iter(), self.left - RECORD);
                }
            }
        }
        Ok(None)
    }
}

/// A member's file, read from the archive.
pub struct Expanded<'r, 'a, R> {
    archive: &'r mut Archive<'a, R>,
    progress: &'r Progress,
    size: u64,
    /// Those that are not yet read to their end.
    extents: &'r [Range<u64>],
    position: u64,
}

impl<'r, 'a, R> Expanded<'r, 'a, R> {
    pub fn new(archive: &'r mut Archive<'a, R>, map: &'r Map, progress: &'r Progress) -> Self {
        Self { archive, progress, size: map.size, extents: &map.extents, position: 0 }
    }
}

impl<R: Read> Source for Expanded<'_, '_, R> {
    fn read(&mut self, buffer: &mut [u8], offset: u64) -> Result<usize, Error> {
        let (end, mut filled) = (offset + buffer.len() as u64, 0);
        while let Some((extent, rest)) = self.extents.split_first().filter(|(extent, _)| extent.start < end) {
            let [from, to] = [extent.start.max(offset), extent.end.min(end)].map(|at| (at - offset) as usize);
            buffer[filled..from].fill(0);
            self.archive.read(&mut buffer[from..to])?;
            filled = to;
            if extent.end > end {
                break;
            }
            self.extents = rest;
        }
        buffer[filled..].fill(0);
        self.progress.advance(0, end - std::mem::replace(&mut self.position, end))?;
        Ok(buffer.len())
    }

    fn hole_at(&self, offset: u64) -> u64 {
        self.extents.first().map_or(self.size, |extent| extent.start).saturating_sub(offset)
    }
}
