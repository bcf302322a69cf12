//! Reading the members of a tar stream.
//!
//! The `tar` crate's reader takes the end of its input for the end of the archive, holds a long name of any length in
//! memory, and splits pax records at newlines, which a name may contain. So only its header type is used here.

use std::ffi::{OsStr, OsString};
use std::io::{self, BufReader, Read};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Component, Path, PathBuf};

use tar::{EntryType, Header};

use super::pax::Overrides;
use super::sparse::Map;
use crate::disk::is_zero;
use crate::error::Error;
use crate::export::RECORD;
use crate::options::Progress;
use crate::tree::{MODE_BITS, OmissionReason, Timestamp};

/// Holds a path of the greatest depth, with the longest names.
const MAX_EXTENSION: u64 = 2 << 20;
const MAX_EXTENSIONS_PER_MEMBER: usize = 16;
/// Writers pad an archive to their block size, which is usually 10 KiB.
const MAX_PADDING: u64 = 16 << 20;
/// What Linux allows. A snapshot with more could never be filled.
const MAX_NAME: usize = 255;
const MAX_LINK_TEXT: usize = 4095;
/// How the files begin that are most often sent in place of a plain tar archive.
const COMPRESSORS: [(&[u8], &str); 8] = [
    (b"\x1f\x8b", "gzip"),
    (b"\x1f\x9d", "compress"),
    (b"BZh", "bzip2"),
    (b"\xfd7zXZ\0", "xz"),
    (b"\x28\xb5\x2f\xfd", "zstd"),
    (b"\x04\x22\x4d\x18", "lz4"),
    (b"LZIP\x01", "lzip"),
    (b"PK\x03\x04", "zip"),
];

pub struct Member {
    /// Plain names only, and none for the root.
    pub path: PathBuf,
    pub metadata: Metadata,
    pub body: Body,
}

#[derive(Clone, Copy, Default)]
pub struct Metadata {
    pub mode: u32,
    pub mtime: Timestamp,
}

pub enum Body {
    /// Its stored bytes follow, and must be read before the next member.
    File(Map),
    Directory,
    Symlink(OsString),
    HardLink(PathBuf),
    Omitted(OmissionReason),
}

pub struct Archive<'a, R> {
    input: BufReader<R>,
    position: u64,
    progress: &'a Progress,
    /// What global pax headers have set, for every later member.
    global: Overrides,
}

impl<'a, R: Read> Archive<'a, R> {
    pub fn new(input: R, progress: &'a Progress) -> Self {
        Self { input: BufReader::with_capacity(64 << 10, input), position: 0, progress, global: Overrides::default() }
    }

    /// The next member, or `None` once the end-of-archive marker and all that follows it have been read.
    pub fn next(&mut self) -> Result<Option<Member>, Error> {
        let mut overrides = self.global.clone();
        let mut awaits_member = false;
        for _ in 0..=MAX_EXTENSIONS_PER_MEMBER {
            let Some(header) = self.header()? else {
                if awaits_member {
                    return Err(Error::invalid_archive("its last extended header has no entry"));
                }
                return self.end().map(|()| None);
            };
            match header.entry_type() {
                EntryType::GNULongName => overrides.path = Some(self.long_name(&header)?),
                EntryType::GNULongLink => overrides.link = Some(self.long_name(&header)?),
                EntryType::XHeader => overrides.apply(&self.extension(&header)?)?,
                EntryType::XGlobalHeader => {
                    let records = self.extension(&header)?;
                    self.global.apply(&records)?;
                    if self.global.sparse.is_some() {
                        return Err(Error::invalid_archive("a global header has a sparse map"));
                    }
                    overrides.apply(&records)?;
                    continue;
                }
                _ => return member(self, &header, overrides).map(Some),
            }
            awaits_member = true;
        }
        Err(Error::invalid_archive(format!("an entry has more than {MAX_EXTENSIONS_PER_MEMBER} extended headers")))
    }

    /// Fills all of `buffer`.
    pub fn read(&mut self, buffer: &mut [u8]) -> Result<(), Error> {
        if self.read_at_most(buffer)? < buffer.len() { Err(Error::TruncatedArchive) } else { Ok(()) }
    }

    fn read_at_most(&mut self, buffer: &mut [u8]) -> Result<usize, Error> {
        let mut filled = 0;
        while filled < buffer.len() {
            self.progress.check()?;
            match self.input.read(&mut buffer[filled..]) {
                Ok(0) => break,
                Ok(read) => filled += read,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(Error::system("read the archive")(error)),
            }
        }
        self.position += filled as u64;
        Ok(filled)
    }

    /// The next header, or `None` for a record of zeros.
    fn header(&mut self) -> Result<Option<Header>, Error> {
        let mut header = Header::new_old();
        let padding = (self.position.wrapping_neg() % RECORD) as usize;
        self.read(&mut header.as_mut_bytes()[..padding])?;
        let start = self.position;
        let is_whole = self.read_at_most(header.as_mut_bytes())? == RECORD as usize;
        let mut resummed = header.clone();
        resummed.set_cksum();
        let compressor = COMPRESSORS.iter().find(|(magic, _)| start == 0 && header.as_bytes().starts_with(magic));
        match compressor {
            _ if is_whole && is_zero(header.as_bytes()) => Ok(None),
            _ if is_whole && header.cksum().ok() == resummed.cksum().ok() => Ok(Some(header)),
            Some((_, name)) => {
                Err(Error::invalid_archive(format!("it is compressed with {name}: send a plain tar archive")))
            }
            None if is_whole => Err(Error::invalid_archive(format!("there is no tar header at byte {start}"))),
            None => Err(Error::TruncatedArchive),
        }
    }

    /// Reads on from the marker's first record. Entries after a stray marker would otherwise pass for deletions.
    fn end(&mut self) -> Result<(), Error> {
        let mut record = [0; RECORD as usize];
        self.read(&mut record)?;
        let last = self.position + MAX_PADDING;
        while is_zero(&record) && self.position <= last {
            if self.read_at_most(&mut record)? == 0 {
                return Ok(());
            }
        }
        let what = if is_zero(&record) { "has more than 16 MiB of padding" } else { "goes on" };
        Err(Error::invalid_archive(format!("it {what} after its end-of-archive marker")))
    }

    fn extension(&mut self, header: &Header) -> Result<Vec<u8>, Error> {
        let size = number::<u64>(&header.as_old().size).filter(|size| *size <= MAX_EXTENSION);
        let size = size.ok_or_else(|| Error::invalid_archive("an extended header is longer than 2 MiB"))?;
        let mut bytes = vec![0; size as usize];
        self.read(&mut bytes).map(|()| bytes)
    }

    fn long_name(&mut self, header: &Header) -> Result<Vec<u8>, Error> {
        let mut name = self.extension(header)?;
        while name.pop_if(|byte| *byte == 0).is_some() {}
        Ok(name)
    }
}

fn member(archive: &mut Archive<impl Read>, header: &Header, mut overrides: Overrides) -> Result<Member, Error> {
    let name = overrides.sparse.as_mut().and_then(|sparse| sparse.name.take()).or(overrides.path);
    let name = name.unwrap_or_else(|| header.path_bytes().into_owned());
    let path = relative_path(&name)?;
    let invalid = |what: &str| Error::invalid_archive(format!("{path:?} {what}"));
    let fields = header.as_old();
    let size = overrides.size.or_else(|| number(&fields.size)).ok_or_else(|| invalid("has no valid size"))?;
    let mode = number::<u32>(&fields.mode).ok_or_else(|| invalid("has no valid mode"))? & MODE_BITS;
    let mtime = overrides.mtime.or_else(|| number(&fields.mtime).map(|seconds| Timestamp { seconds, nanos: 0 }));
    let mtime = mtime.ok_or_else(|| invalid("has no valid mtime"))?;
    let link = overrides.link.or_else(|| header.link_name_bytes().map(Into::into)).unwrap_or_default();

    let kind = header.entry_type();
    let body = match kind {
        EntryType::GNUSparse => Body::File(Map::old_gnu(archive, header, size, &invalid)?),
        // Before there was a type for directories, they were files whose name ends in a slash.
        EntryType::Regular if name.ends_with(b"/") && size == 0 => Body::Directory,
        EntryType::Regular | EntryType::Continuous => Body::File(match &overrides.sparse {
            Some(records) => Map::pax(archive, records, size, &invalid)?,
            None => Map::dense(size),
        }),
        _ if size != 0 => return Err(invalid("has data but is not a file")),
        EntryType::Directory => Body::Directory,
        EntryType::Link => Body::HardLink(relative_path(&link)?),
        EntryType::Symlink if link.is_empty() || link.len() > MAX_LINK_TEXT || link.contains(&0) => {
            return Err(invalid(&format!("is a link whose text is not 1 to {MAX_LINK_TEXT} bytes with no NUL")));
        }
        EntryType::Symlink => Body::Symlink(OsString::from_vec(link)),
        EntryType::Fifo => Body::Omitted(overrides.omitted.unwrap_or(OmissionReason::Pipe)),
        EntryType::Char | EntryType::Block => Body::Omitted(OmissionReason::Device),
        _ => return Err(invalid(&format!("has the unknown type {:?}", char::from(kind.as_byte())))),
    };
    // Other systems give a link a mode. Linux could not fill it in.
    let mode = if kind == EntryType::Symlink { 0o777 } else { mode };
    Ok(Member { path, metadata: Metadata { mode, mtime }, body })
}

fn relative_path(bytes: &[u8]) -> Result<PathBuf, Error> {
    let path = Path::new(OsStr::from_bytes(bytes));
    let names =
        path.components().filter(|component| *component != Component::CurDir).map(|component| match component {
            Component::Normal(name) if name.len() <= MAX_NAME && !name.as_bytes().contains(&0) => Ok(name),
            Component::Normal(_) => {
                Err(Error::invalid_archive(format!("{path:?} has a name with a NUL, or of more than {MAX_NAME} bytes")))
            }
            _ => Err(Error::InvalidPath { path: path.to_owned() }),
        });
    names.collect()
}

/// A header's numeric field: octal text, or after a set top bit a big-endian number in two's complement.
pub fn number<T: TryFrom<i128>>(field: &[u8]) -> Option<T> {
    let (first, rest) = field.split_first()?;
    let value = if first & 0x80 != 0 {
        rest.iter().fold(i128::from((first << 1) as i8 >> 1), |value, byte| value << 8 | i128::from(*byte))
    } else {
        match str::from_utf8(field.split(|byte| *byte == 0).next()?).ok()?.trim() {
            "" => 0,
            digits => u64::from_str_radix(digits, 8).ok()?.into(),
        }
    };
    value.try_into().ok()
}
