//! Limits on the parts of an uploaded tar archive.

use std::io;

use belay_api::Reason;
use tar::{Builder, EntryType, Header};

use super::Rig;

type Tar = Builder<Vec<u8>>;

fn header(kind: EntryType, size: usize) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_size(size as u64);
    header
}

fn file(tar: &mut Tar, name: &str, bytes: &[u8]) -> io::Result<()> {
    tar.append_data(&mut header(EntryType::Regular, bytes.len()), name, bytes)
}

fn long_name(tar: &mut Tar, bytes: usize) -> io::Result<()> {
    file(tar, &"n".repeat(bytes), b"")
}

fn long_link(tar: &mut Tar, bytes: usize) -> io::Result<()> {
    tar.append_link(&mut header(EntryType::Symlink, 0), "link", "t".repeat(bytes))
}

fn long_header(tar: &mut Tar, bytes: usize) -> io::Result<()> {
    let framing = format!("{bytes} comment=\n").len();
    tar.append_pax_extensions([("comment", &vec![b'c'; bytes - framing][..])])?;
    file(tar, "file", b"")
}

fn many_headers(tar: &mut Tar, count: usize) -> io::Result<()> {
    (0..count).try_for_each(|_| tar.append_pax_extensions([("comment", &b"c"[..])]))?;
    file(tar, "file", b"")
}

fn many_parts(tar: &mut Tar, count: usize) -> io::Result<()> {
    let records = [("GNU.sparse.major", "1"), ("GNU.sparse.minor", "0"), ("GNU.sparse.realsize", "1")];
    tar.append_pax_extensions(records.map(|(key, value)| (key, value.as_bytes())))?;
    let mut map = format!("{count}\n{}", "0\n0\n".repeat(count)).into_bytes();
    map.resize(map.len().next_multiple_of(512), 0);
    file(tar, "file", &map)
}

/// Each link comes before what it names.
fn long_chain(tar: &mut Tar, links: usize) -> io::Result<()> {
    (0..links)
        .try_for_each(|n| tar.append_link(&mut header(EntryType::Link, 0), n.to_string(), (n + 1).to_string()))?;
    file(tar, &links.to_string(), b"")
}

/// The end-of-archive marker is zeros too.
fn long_padding(tar: &mut Tar, bytes: usize) -> io::Result<()> {
    file(tar, "file", b"")?;
    tar.get_mut().extend(vec![0; bytes]);
    Ok(())
}

pub async fn each_part(rig: &mut Rig) {
    type Write = fn(&mut Tar, usize) -> io::Result<()>;
    let parts: [(Write, usize, &str, u64); 7] = [
        (long_name, 255, "255 bytes", 1),
        (long_link, 4_095, "4095 bytes", 1),
        (long_header, 2 << 20, "2 MiB", 1),
        (many_headers, 16, "16 extended headers", 1),
        (many_parts, 1 << 20, "1,048,576 parts", 1),
        (long_chain, 40, "more than 40 hard links", 41),
        (long_padding, 16 << 20, "more than 16 MiB of padding", 1),
    ];
    for (write, most, words, entries) in parts {
        let archive = |size| {
            let mut tar = Builder::new(Vec::new());
            write(&mut tar, size).and_then(|()| tar.into_inner()).unwrap()
        };
        rig.refuses(Reason::InvalidArgument, words, rig.shelf.attach("t", &archive(most + 1))).await;
        assert_eq!(rig.shelf.attach("t", &archive(most)).await.unwrap().entries, entries, "{words}");
    }
}
