//! What a directory's snapshot excluded reaches a sandbox all the same, and never the store.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt, symlink};
use std::path::{Path, PathBuf};

use belay_snapshot::{Error, Options, Progress, Root, Saved, Scope};

use crate::importing::import;
use crate::support::*;

fn fill_into(f: &Fixture, saved: &Saved, into: &Path) -> Result<(), Error> {
    let (from, progress) = (Root::open(&f.work)?, Progress::default());
    let scope = Scope { unsaved: Some((&from, &saved.excluded)), ..Scope::default() };
    f.repository.fill(saved.id, &Root::open(into)?, &Options { scope, ..f.options(&progress) })
}

fn fill(f: &Fixture, saved: &Saved) -> PathBuf {
    let into = f.empty_dir();
    fill_into(f, saved, &into).unwrap();
    into
}

/// The same, by way of an archive and another repository, as a provider does it.
fn export(f: &Fixture, saved: &Saved, provider: &Fixture) -> PathBuf {
    let (from, mut bytes) = (Root::open(&f.work).unwrap(), Vec::new());
    let scope = Scope { unsaved: Some((&from, &saved.excluded)), ..Scope::default() };
    f.repository.export_within(saved.id, scope, &mut bytes).unwrap();
    provider.fill(import(provider, &bytes[..]).unwrap().id)
}

#[test]
fn a_sandbox_equals_the_directory() {
    as_ordinary_user(|| {
        let (f, provider) = (Fixture::new(), Fixture::new());
        f.write("locked/saved", "text");
        set_mode(&f.write("locked/cache/deep/tool", noise(1, 2 * MIB + 1)), 0o4511);
        set_mtime(&f.write("locked/cache/empty", ""), -5, 6);
        fs::create_dir(f.path("locked/cache/hollow")).unwrap();
        symlink("/", f.path("locked/cache/root")).unwrap();
        symlink("locked", f.path("cache")).unwrap();
        let sparse = File::create(f.path("locked/cache/sparse")).unwrap();
        sparse.set_len(9 * MIB as u64).and_then(|()| sparse.write_all_at(b"island", 5 * MIB as u64 + 1)).unwrap();
        for directory in ["locked/cache/deep", "locked/cache", "locked"] {
            set_mtime(&f.path(directory), 1000, 1);
            set_mode(&f.path(directory), 0o500);
        }

        let saved = f.save_excluding(&["cache"]).unwrap();
        for sandbox in [fill(&f, &saved), export(&f, &saved, &provider)] {
            assert_eq!(describe(&sandbox), describe(&f.work));
            assert!(fs::metadata(sandbox.join("locked/cache/sparse")).unwrap().blocks() < 100);
        }
        assert!(saved.stored_bytes < 1000 && f.packs() == saved.packs, "{saved:?}");
    });
}

#[test]
fn what_is_odd_gone_or_behind_a_link_is_left_out() {
    as_ordinary_user(|| {
        let (f, provider) = (Fixture::new(), Fixture::new());
        f.write("cache/kept", "text");
        f.write("cache/module/.git", "gitdir: /the/hosts/repository");
        set_mode(&f.write("cache/unreadable", "text"), 0);
        make_pipe(&f.path("cache/pipe"));
        f.write("gone/cache", "text");
        f.write("swapped/cache", "text");
        let saved = f.save_excluding(&["cache"]).unwrap();

        let outside = f.empty_dir().join("outside");
        fs::remove_file(f.path("gone/cache")).unwrap();
        fs::rename(f.path("swapped"), &outside).and_then(|()| symlink(&outside, f.path("swapped"))).unwrap();
        for sandbox in [fill(&f, &saved), export(&f, &saved, &provider)] {
            assert_eq!(paths_in(&sandbox), ["cache", "cache/kept", "cache/module", "gone", "swapped"]);
        }
    });
}

/// A sandbox may start from a checkpoint, in which the run has put a link where the directory has a directory.
#[test]
fn nothing_is_written_through_a_link_of_the_snapshot() {
    let f = Fixture::new();
    let outside = f.empty_dir();
    symlink(&outside, f.path("sub")).unwrap();
    let checkpoint = f.save();
    fs::remove_file(f.path("sub")).unwrap();
    f.write("sub/cache/file", "text");

    let filled = fill(&f, &Saved { id: checkpoint.id, ..f.save_excluding(&["cache"]).unwrap() });
    assert_eq!((paths_in(&filled), paths_in(&outside)), (vec!["sub".into()], vec![]));
}

#[test]
fn the_copy_stops_at_the_free_space_floor() {
    on_a_disk_of_8_mib(|disk| {
        let mut f = Fixture::new();
        f.write("cache", noise(1, 7 * MIB));
        f.limits.free_space_floor = 5 * MIB as u64;
        let refused = fill_into(&f, &f.save_excluding(&["cache"]).unwrap(), disk);
        assert!(matches!(refused, Err(Error::NoRoom { .. })), "{refused:?}");
        Root::open(disk).unwrap().check_room(0, f.limits.free_space_floor).unwrap();
    });
}
