//! Refusals: quick, named, and before anything is written.

use std::fs::{self, File};

use belay_snapshot::{Error, Limit, Limits, Progress, Root};

use crate::support::*;

#[test]
fn a_tree_at_each_limit_passes_and_one_past_it_is_refused() {
    let mut f = Fixture::new();
    f.write("a/b/file", "12345");
    f.write("other", "678");
    let exact = Limits { entries: 4, bytes: 8, depth: 3, free_space_floor: 0 };
    f.limits = exact;
    let id = f.move_to_sandbox().id;

    for (limits, expected, words) in [
        (Limits { entries: 3, ..exact }, Limit::Entries(3), "limit of 3 entries"),
        (Limits { bytes: 7, ..exact }, Limit::Bytes(7), "limit of 7 bytes"),
        (Limits { depth: 2, ..exact }, Limit::Depth(2), "limit of depth 2"),
    ] {
        f.limits = limits;
        let into = f.empty_dir();
        for error in [f.try_save().unwrap_err(), f.try_fill(id, &into).unwrap_err()] {
            assert!(matches!(error, Error::LimitExceeded { limit, .. } if limit == expected), "{error}");
            assert!(error.is_permanent() && error.to_string().contains(words), "{error}");
        }
        assert!(paths_in(&into).is_empty());
    }
}

#[test]
fn a_tree_of_too_many_bytes_is_refused_without_reading_up_to_the_limit() {
    let f = Fixture::new();
    for number in 0..101 {
        File::create(f.path(number.to_string())).unwrap().set_len(1 << 30).unwrap();
    }
    let progress = Progress::default();
    let error = f.repository.save(&Root::open(&f.work).unwrap(), &f.options(&progress)).unwrap_err();
    assert!(matches!(error, Error::LimitExceeded { limit: Limit::Bytes(_), .. }), "{error}");
    assert!(progress.bytes() < 50 << 30);
}

#[test]
fn a_fill_that_would_break_the_free_space_floor_is_refused_first() {
    let mut f = Fixture::new();
    f.write("dir/file", "text");
    let id = f.save().id;
    f.limits.free_space_floor = u64::MAX;

    let into = f.empty_dir();
    let error = f.try_fill(id, &into).unwrap_err();
    assert!(matches!(error, Error::NoRoom { needed: 8192, .. }) && !error.is_permanent(), "{error}");
    assert!(paths_in(&into).is_empty());
}

#[test]
fn holes_need_no_free_space() {
    let mut f = Fixture::new();
    File::create(f.path("sparse")).unwrap().set_len(16 * MIB as u64).unwrap();
    f.limits.free_space_floor = u64::MAX;
    assert!(matches!(f.try_fill(f.save().id, &f.empty_dir()), Err(Error::NoRoom { needed: 0, .. })));
}

#[test]
fn a_directory_with_entries_is_not_filled() {
    let f = Fixture::new();
    let file = f.write("file", "saved");
    let id = f.save().id;
    fs::write(&file, "newer").unwrap();
    assert!(matches!(f.try_fill(id, &f.work), Err(Error::NotEmpty { .. })));
    assert_eq!(fs::read_to_string(file).unwrap(), "newer");
}

#[test]
fn a_deleted_root_is_not_saved_as_an_empty_tree() {
    let f = Fixture::new();
    f.write("file", "text");
    let root = Root::open(&f.work).unwrap();
    fs::remove_dir_all(&f.work).unwrap();
    let error = f.repository.save(&root, &f.options(&Progress::default())).unwrap_err();
    assert!(error.to_string().contains(f.work.to_str().unwrap()), "{error}");

    fs::create_dir(&f.work).unwrap();
    assert_ne!(Root::open(&f.work).unwrap().identity(), root.identity());
}

#[test]
fn progress_adds_up_and_cancelling_stops_both_operations() {
    let f = Fixture::new();
    f.write("dir/small", "text");
    f.write("dir/large", [noise(1, MIB), vec![0; 2 * MIB]].concat());
    let (work, saving, filling) = (Root::open(&f.work).unwrap(), Progress::default(), Progress::default());
    let saved = f.repository.save(&work, &f.options(&saving)).unwrap();
    let fill = || f.repository.fill(saved.id, &Root::open(&f.empty_dir()).unwrap(), &f.options(&filling));
    fill().unwrap();

    for progress in [&saving, &filling] {
        assert_eq!((progress.entries(), progress.bytes()), (saved.entries, saved.bytes));
        progress.cancel();
    }
    assert!(matches!(f.repository.save(&work, &f.options(&saving)), Err(Error::Cancelled)));
    assert!(matches!(fill(), Err(Error::Cancelled)));
}
