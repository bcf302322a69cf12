//! Deleting a sandbox removes all of it and nothing else.

use std::fs::{self, File};
use std::os::fd::OwnedFd;
use std::os::unix::fs::symlink;

use belay_snapshot::remove_tree;
use rustix::fs::{Mode, OFlags};

use crate::support::*;

#[test]
fn directories_of_any_mode_are_removed_by_an_ordinary_user() {
    as_ordinary_user(|| {
        let f = Fixture::new();
        for mode in [0o000, 0o100, 0o300, 0o400, 0o500] {
            set_mode(&f.write(format!("{mode:o}/inner/file"), "text"), 0);
            set_mode(&f.path(format!("{mode:o}/inner")), mode);
            set_mode(&f.path(format!("{mode:o}")), mode);
        }
        set_mode(&f.work, 0);
        remove_tree(&f.work).unwrap();
        assert!(!f.work.exists());
    });
}

#[test]
fn links_are_removed_and_not_followed() {
    let f = Fixture::new();
    f.write("outside/file", "text");
    set_mode(&f.path("outside"), 0o500);
    let before = describe(&f.work);
    for link in ["sandbox/link", "link"] {
        symlink(f.path("outside"), f.path(link)).unwrap();
    }
    remove_tree(&f.path("sandbox")).unwrap();
    remove_tree(&f.work.join("link/")).unwrap();
    assert_eq!(describe(&f.work), before);
}

#[test]
fn a_tree_far_deeper_than_any_limit_is_removed() {
    let f = Fixture::new();
    (0..5000).fold(OwnedFd::from(File::open(&f.work).unwrap()), |parent, _| {
        rustix::fs::mkdirat(&parent, "d", Mode::RWXU).unwrap();
        rustix::fs::openat(parent, "d", OFlags::DIRECTORY, Mode::empty()).unwrap()
    });
    remove_tree(&f.work).unwrap();
    assert!(!fs::exists(&f.work).unwrap());
}

#[test]
fn a_missing_path_is_fine() {
    let f = Fixture::new();
    assert!(remove_tree(&f.work.join("missing")).is_ok());
    assert!(remove_tree(&f.work.join("missing/too")).is_ok());
}
