//! Save then fill is the identity, and what cannot be kept is listed.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{FileExt, MetadataExt, symlink};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use belay_snapshot::{Changes, Omission, OmissionReason};
use object_store::memory::InMemory;
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rustix::fs::{Mode, OFlags};

use crate::support::*;

#[test]
fn every_kind_mode_and_time_comes_back() {
    let f = Fixture::new();
    f.write("empty", "");
    set_mode(&f.write("bin/setuid", "#!/bin/sh"), 0o4755);
    set_mtime(&f.write("before 1970", "old"), -86_400, 123_456_789);
    fs::hard_link(f.write("original", "shared"), f.path("bin/hard link")).unwrap();
    fs::create_dir(f.path("empty directory")).unwrap();
    set_mode(&f.path("empty directory"), 0o3750);
    symlink("nowhere//./at/all/", f.path("dangling")).unwrap();
    set_mtime(&f.path("dangling"), 1_000_000_000, 1);

    let (saved, _) = f.round_trip();
    assert_eq!((saved.entries, saved.bytes, saved.omitted), (8, 24, 0));
}

#[test]
fn any_name_comes_back() {
    let f = Fixture::new();
    let names: [&[u8]; 9] =
        [b"\xff\xfe", b"new\nline", b" ", b"-rf", b"...", b"back\\slash", b"\xc3\xa9", b"e\xcc\x81", &[b'n'; 255]];
    for name in names.map(OsStr::from_bytes) {
        f.write(Path::new(name).join(name), name.as_bytes());
    }
    assert_eq!(f.round_trip().0.entries, 18);
}

#[test]
fn files_around_the_sizes_where_storage_changes_come_back() {
    let f = Fixture::new();
    for size in [1, 4096, MIB, MIB + 1, 4 * MIB, 4 * MIB + 1] {
        f.write(format!("noise-{size}"), noise(1, size));
        f.write(format!("zeros-{size}"), vec![0; size]);
    }
    f.round_trip();
}

#[test]
fn links_are_not_followed() {
    let f = Fixture::new();
    let outside = f.empty_dir();
    fs::write(outside.join("secret"), "not part of the tree").unwrap();
    let before = describe(&outside);
    symlink(&outside, f.path("to directory")).unwrap();
    symlink(outside.join("secret"), f.path("to file")).unwrap();
    symlink(".", f.path("loop")).unwrap();

    let (saved, _) = f.round_trip();
    assert_eq!((saved.entries, saved.bytes), (3, 0));
    assert_eq!(describe(&outside), before);
}

#[test]
fn a_path_at_the_depth_limit_and_far_beyond_path_max_comes_back() {
    let f = Fixture::new();
    let name = "d".repeat(200);
    let bottom = |root: &Path| {
        (0..255).fold(OwnedFd::from(File::open(root).unwrap()), |parent, _| {
            if root == f.work {
                rustix::fs::mkdirat(&parent, &name, Mode::RWXU).unwrap();
            }
            rustix::fs::openat(parent, &name, OFlags::DIRECTORY, Mode::empty()).unwrap()
        })
    };
    let file = rustix::fs::openat(bottom(&f.work), "file", OFlags::CREATE | OFlags::WRONLY, Mode::RWXU).unwrap();
    File::from(file).write_all_at(b"deep", 0).unwrap();

    let copy = f.fill(f.save().id);
    let file = rustix::fs::openat(bottom(&copy), "file", OFlags::RDONLY, Mode::empty()).unwrap();
    assert_eq!(std::io::read_to_string(File::from(file)).unwrap(), "deep");
}

#[test]
fn runs_of_zeros_become_holes() {
    let f = Fixture::new();
    let sparse = File::create(f.path("sparse")).unwrap();
    sparse.set_len(64 * MIB as u64).unwrap();
    sparse.write_all_at(b"an island", 20 * MIB as u64 + 5).unwrap();
    f.write("small", [&b"start"[..], &vec![0; MIB / 2]].concat());

    let (saved, copy) = f.round_trip();
    assert!(saved.stored_bytes < 4096, "{saved:?}");
    for name in ["sparse", "small"] {
        assert!(fs::metadata(copy.join(name)).unwrap().blocks() * 512 <= 64 << 10, "{name} is not sparse");
    }
}

#[test]
fn read_only_directories_come_back_for_an_ordinary_user() {
    as_ordinary_user(|| {
        let f = Fixture::new();
        set_mode(&f.write("modules/v1/small", "text"), 0o444);
        set_mode(&f.write("modules/v1/large", noise(1, 2 * MIB)), 0o400);
        set_mode(&f.path("modules/v1"), 0o555);
        set_mode(&f.path("modules"), 0o500);
        f.round_trip();
    });
}

#[test]
fn what_cannot_be_saved_is_listed_and_is_no_deletion() {
    as_ordinary_user(|| {
        let f = Fixture::new();
        let [_, file, _, pipe] = ["kept", "locked file", "locked/inner", "pipe"].map(|name| f.write(name, name));
        let before = f.save();
        set_mode(&file, 0);
        set_mode(&f.path("locked"), 0);
        fs::remove_file(&pipe).unwrap();
        make_pipe(&pipe);
        rustix::fs::mknodat(rustix::fs::CWD, f.path("socket"), rustix::fs::FileType::Socket, Mode::RWXU, 0).unwrap();

        let after = f.save();
        let expected = [
            ("locked", OmissionReason::Unreadable),
            ("locked file", OmissionReason::Unreadable),
            ("pipe", OmissionReason::Pipe),
            ("socket", OmissionReason::Socket),
        ];
        assert_eq!(after.omissions, expected.map(|(path, reason)| Omission { path: path.into(), reason }));
        assert_eq!(f.repository.changes(before.id, after.id).unwrap(), Changes::default());
        assert_eq!(paths_in(&f.fill(after.id)), ["kept"]);
    });
}

/// Anyone may make the device 0:0, though not on an overlay.
#[test]
fn a_device_is_listed() {
    on_a_disk_of_8_mib(|disk| {
        let mut f = Fixture::new();
        f.work = disk.to_owned();
        let kind = rustix::fs::FileType::CharacterDevice;
        rustix::fs::mknodat(rustix::fs::CWD, f.path("device"), kind, Mode::RWXU, 0).unwrap();
        assert_eq!(f.save().omissions, [Omission { path: "device".into(), reason: OmissionReason::Device }]);
    });
}

#[test]
fn all_omissions_are_counted_and_the_first_thousand_listed() {
    let f = Fixture::new();
    (0..1005).for_each(|number| make_pipe(&f.path(format!("{}/{number:04}", number / 100 + 10))));
    let saved = f.save();
    assert_eq!((saved.omitted, saved.omissions.len()), (1005, 1000));
    assert_eq!(saved.omissions[999].path, Path::new("19/0999"));
}

#[test]
fn entries_that_change_under_the_walk_never_fail_a_save() {
    let f = Fixture::on(Arc::new(InMemory::new()));
    f.write("steady", "unchanged");
    let (churn, done) = (f.path("churn"), AtomicBool::new(false));
    let saves: Vec<_> = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Ordering::Relaxed) {
                fs::write(&churn, "a file").and_then(|()| fs::remove_file(&churn)).unwrap();
                symlink("steady", &churn).and_then(|()| fs::remove_file(&churn)).unwrap();
                fs::create_dir_all(churn.join("inner")).and_then(|()| fs::remove_dir_all(&churn)).unwrap();
                make_pipe(&churn);
                fs::remove_file(&churn).unwrap();
            }
        });
        let saves = (0..100).map(|_| f.try_save()).collect();
        done.store(true, Ordering::Relaxed);
        saves
    });
    let reader = f.repository.reader().unwrap();
    for saved in saves {
        assert_eq!(reader.entries(saved.unwrap().id.root()).unwrap().last().unwrap().size(), 9);
    }
}

/// If this fails, old snapshots may no longer be readable, or equal trees no longer have equal ids.
#[test]
fn the_id_of_a_known_tree_never_changes() {
    let f = Fixture::new();
    f.write("dir/empty", "");
    f.write("dir/small", "text");
    f.write("large", [noise(1, 2 * MIB), vec![0; 2 * MIB], noise(2, 100)].concat());
    symlink("dir/small", f.path("link")).unwrap();
    make_pipe(&f.path("pipe"));
    for name in ["dir/empty", "dir/small", "large", "dir"] {
        set_mode(&f.path(name), 0o750);
        set_mtime(&f.path(name), 1_700_000_000, 42);
    }
    set_mtime(&f.path("link"), 0, 0);

    let id = f.save().id;
    assert_eq!(id.to_string(), "5154837a93a5c343ab3ae621ec135cc8c6d3d1d5284c1215802388345aecae69");
    assert_eq!(id.to_string().parse().ok(), Some(id));
}

#[derive(Clone, Debug)]
enum Body {
    /// Stretches of noise with this seed, or of zeros.
    File(Vec<(Option<u8>, usize)>),
    Link(Vec<u8>),
    Directory(Tree),
}

/// Each name's body, mode and mtime.
type Tree = BTreeMap<Vec<u8>, (Body, u32, (i64, i64))>;

fn tree_of(body: impl Strategy<Value = Body>) -> impl Strategy<Value = Tree> {
    let is_name = |name: &Vec<u8>| !name.contains(&b'/') && name != b"." && name != b"..";
    let mtime = (-1_000_000_000..2_000_000_000i64, 0..1_000_000_000i64);
    btree_map(vec(1..=255u8, 1..8).prop_filter("not a name", is_name), (body, 0..0o10000u32, mtime), 0..6)
}

fn any_tree() -> impl Strategy<Value = Tree> {
    let length = prop_oneof![15 => 0..10_000usize, 1 => 0..2 * MIB];
    let file = vec((proptest::option::of(0..4u8), length), 0..4).prop_map(Body::File);
    let leaf = prop_oneof![3 => file, 1 => vec(1..=255u8, 1..200).prop_map(Body::Link)];
    tree_of(leaf.prop_recursive(4, 40, 4, |body| tree_of(body).prop_map(Body::Directory)))
}

fn create(dir: &Path, tree: Tree) {
    for (name, (body, mode, (seconds, nanos))) in tree {
        let path = dir.join(OsString::from_vec(name));
        match body {
            Body::File(stretches) => {
                let stretch =
                    |(seed, length): (Option<u8>, _)| seed.map_or(vec![0; length], |seed| noise(seed, length));
                fs::write(&path, stretches.into_iter().map(stretch).collect::<Vec<_>>().concat()).unwrap();
                set_mode(&path, mode | 0o400);
            }
            Body::Link(target) => symlink(OsString::from_vec(target), &path).unwrap(),
            Body::Directory(tree) => {
                fs::create_dir(&path).unwrap();
                create(&path, tree);
                set_mode(&path, mode | 0o500);
            }
        }
        set_mtime(&path, seconds, nanos);
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 24,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn save_then_fill_is_the_identity(tree in any_tree()) {
        let mut f = Fixture::on(Arc::new(InMemory::new()));
        create(&f.work, tree);
        let saved = f.move_to_sandbox();

        prop_assert_eq!(f.save().id, saved.id, "from the stat cache");
        fs::write(&f.stat_cache, "").unwrap();
        let again = f.save();
        prop_assert_eq!((again.id, again.stored_bytes, again.read_bytes), (saved.id, 0, saved.bytes));
    }
}
