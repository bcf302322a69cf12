//! What GNU tar, bsdtar and `git archive` write is read alike, sparse files included.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt, symlink};
use std::path::Path;

use belay_snapshot::{Error, Limit, Progress};
use tar::EntryType::{GNUSparse, Regular, XGlobalHeader, XHeader};

use crate::importing::{archive, import};
use crate::support::*;

const SPARSE_WRITERS: [&str; 5] = [
    "tar -c --sparse --format=gnu .",
    "tar -c --sparse --format=pax --sparse-version=0.0 .",
    "tar -c --sparse --format=pax --sparse-version=0.1 .",
    "tar -c --sparse --format=pax --sparse-version=1.0 .",
    "bsdtar -cf - .",
];
const SECONDS: i64 = 1_700_000_000;

/// Some formats keep only whole seconds.
fn level_times(f: &Fixture) {
    describe(&f.work).keys().for_each(|path| set_mtime(&f.work.join(path), SECONDS, 0));
}

fn sparse_file(path: &Path, size: u64, islands: impl IntoIterator<Item = (u64, usize)>) {
    let file = File::create(path).unwrap();
    file.set_len(size).unwrap();
    islands.into_iter().for_each(|(at, length)| file.write_all_at(&noise(at as u8, length), at).unwrap());
}

#[test]
fn every_writer_and_format_gives_the_snapshot_of_the_source() {
    let f = Fixture::new();
    let long = format!("{0}/{0}", "long".repeat(20));
    for (name, mode) in [("plain", 0o644), ("-é \n", 0o644), ("script", 0o755), (&long, 0o644)] {
        set_mode(&f.write(name, name.repeat(300)), mode);
    }
    set_mode(f.path(&long).parent().unwrap(), 0o755);
    set_mode(&f.write("empty", ""), 0o644);
    fs::hard_link(f.path("plain"), f.path("hard")).unwrap();
    symlink("/no//where", f.path("link")).unwrap();
    level_times(&f);
    let saved = f.save();

    let git = format!(
        "export GIT_DIR=../git GIT_WORK_TREE=. GIT_COMMITTER_DATE='{SECONDS} +0000'; git init -q && git add -A &&
         git -c user.name=a -c user.email=a@b commit -qm all && git -c tar.umask=022 archive HEAD"
    );
    let gnu = ["gnu", "oldgnu", "pax", "ustar"].map(|format| format!("tar -c --format={format} ."));
    let bsd = ["paxr", "pax", "gnutar", "ustar"].map(|format| format!("bsdtar -cf - --format={format} ."));
    for writer in gnu.iter().chain(&bsd).chain([&git]) {
        assert_eq!(import(&f, &shell(&f.work, writer)[..]).unwrap().id, saved.id, "{writer}");
    }
}

#[test]
fn a_sparse_member_in_any_format_is_its_file() {
    let (f, mib) = (Fixture::new(), MIB as u64);
    sparse_file(&f.path("all hole"), 9 * mib + 1, []);
    sparse_file(&f.path("small"), mib / 2, [(70_000, 10)]);
    sparse_file(&f.path("ends in data"), 6 * mib + 77, [(0, 5), (6 * mib, 77)]);
    sparse_file(&f.path("across windows"), 20 * mib, [(3 * mib + 1, 5 * MIB / 2), (15 * mib, 1)]);
    // More parts than a header, or one record after it, can hold.
    sparse_file(&f.path("long name ".repeat(20)), 8 * mib, (0..70).map(|part| (part * 100_001, 900)));
    f.write("dense", "between the others");
    level_times(&f);
    let saved = f.save();

    for writer in SPARSE_WRITERS {
        let (bytes, progress) = (shell(&f.work, writer), Progress::default());
        assert!(bytes.len() < 4 * MIB, "{writer} wrote the holes out");
        let imported = f.repository.import_tar(&bytes[..], &f.options(&progress)).unwrap();
        assert_eq!((imported.id, progress.bytes()), (saved.id, saved.bytes), "{writer}");
        for length in (0..bytes.len() / 2).step_by(256).take(40) {
            assert!(matches!(import(&f, &bytes[..length]), Err(Error::TruncatedArchive)), "{writer}, at {length}");
        }
    }
}

#[test]
fn passing_over_holes_changes_no_id() {
    let mut rng = fastrand::Rng::with_seed(1);
    let f = Fixture::new();
    for number in 0..12 {
        let size = rng.u64(2..14) * MIB as u64 + [0, 1, 65_535, 65_536][number % 4];
        let islands: Vec<_> = (0..rng.u8(..4)).map(|_| (rng.u64(..size), rng.usize(1..100_000))).collect();
        sparse_file(&f.path(number.to_string()), size, islands);
    }
    let (saved, mut written_out) = (f.save(), Vec::new());
    belay_snapshot::Root::open(&f.work).unwrap().archive(&mut written_out).unwrap();
    assert_eq!(import(&f, &written_out[..]).unwrap().id, saved.id);
}

/// Going through these zeros would take many minutes.
#[test]
fn holes_cost_no_time_but_count_against_the_limit() {
    let (mut f, size) = (Fixture::new(), 8 << 40);
    sparse_file(&f.path("disk image"), size, [(5, 5), (size / 2, 5)]);
    set_mtime(&f.path("disk image"), SECONDS, 0);
    let archives = SPARSE_WRITERS.map(|writer| shell(&f.work, writer));
    for bytes in &archives {
        assert!(matches!(import(&f, &bytes[..]), Err(Error::LimitExceeded { limit: Limit::Bytes(_), .. })));
    }

    f.limits.bytes = size;
    let saved = f.save();
    archives.iter().for_each(|bytes| assert_eq!(import(&f, &bytes[..]).unwrap().id, saved.id));
    let filled = fs::metadata(f.fill(saved.id).join("disk image")).unwrap();
    assert!(filled.len() == size && filled.blocks() < 100, "{filled:?}");
}

/// Pax records, from `key=value` words without their common prefix.
fn records(words: &str) -> String {
    let record = |word: &str| format!("{:03} GNU.sparse.{word}\n", word.len() + "000 GNU.sparse.\n".len());
    words.split(' ').map(record).collect()
}

#[test]
fn a_bad_sparse_map_is_refused_for_good() {
    let f = Fixture::new();
    let member = |words, data: &str| archive(&[(XHeader, "pax", &records(words)), (Regular, "a", data)]);
    let lines = |map: &str| member("major=1 minor=0 realsize=9", &format!("{map:\0<512}xy"));
    for good in [member("size=9 map=1,1,8,1", "xy"), lines("2\n1\n1\n8\n1\n")] {
        assert_eq!(fs::read(f.fill(import(&f, &good[..]).unwrap().id).join("a")).unwrap(), b"\0x\0\0\0\0\0\0y");
    }
    let stored = f.packs();

    for (bytes, why) in [
        (member("size=9 map=8,1,1,1", "xy"), "malformed sparse map"),
        (member("size=9 map=0,2,1,1", "xyz"), "malformed sparse map"),
        (member("size=9 map=8,2", "xy"), "malformed sparse map"),
        (member("size=9 map=18446744073709551615,2", "xy"), "malformed sparse map"),
        (member("size=9 map=1", ""), "malformed sparse map"),
        (member("size=9 map=1,1", "xy"), "does not add up"),
        (member("size=9 numbytes=1 offset=1", "x"), "pax record is malformed"),
        (member("map=1,1", "x"), "no valid size"),
        (member("size=9 map=1,1 name=../a", "x"), "no `..`"),
        (member("major=2 minor=0 realsize=9", ""), "unknown sparse format 2.0"),
        (member("major=1 minor=0 realsize=9", "0\n"), "malformed sparse map"),
        (lines("3\n1\n1\n8\n1\n"), "malformed sparse map"),
        (lines("99999999999\n"), "more than 1,048,576 parts"),
        (archive(&[(GNUSparse, "a", "")]), "malformed sparse map"),
        (archive(&[(XGlobalHeader, "pax", &records("size=9")), (Regular, "a", "")]), "global header"),
    ] {
        let error = import(&f, &bytes[..]).unwrap_err();
        assert!(error.is_permanent() && error.to_string().contains(why), "{why}: {error}");
    }
    assert_eq!(f.packs(), stored);
}

#[test]
fn a_compressed_archive_is_refused_by_name() {
    let f = Fixture::new();
    // The first is compressed to less than one header.
    for text in [vec![], noise(1, 5000)] {
        f.write("BZh", text);
        assert_eq!(import(&f, &shell(&f.work, "tar -c BZh")[..]).unwrap().entries, 1);
        for name in ["gzip", "bzip2", "xz", "zip"] {
            let flag = if name == "zip" { "format=zip" } else { name };
            let bytes = shell(&f.work, &format!("bsdtar -cf ../packed --{flag} . && cat ../packed"));
            let error = import(&f, &bytes[..]).unwrap_err();
            assert!(error.is_permanent() && error.to_string().contains(&format!("compressed with {name}:")), "{error}");
        }
        let bytes = zstd::encode_all(&shell(&f.work, "tar -c .")[..], 1).unwrap();
        assert!(import(&f, &bytes[..]).unwrap_err().to_string().contains("compressed with zstd"));
    }
}
