//! Taking stock finds the snapshots that a list lacks, and those on it that the store lacks.

use std::collections::HashSet;

use belay_snapshot::{Progress, Saved};

use crate::support::*;

/// What is found and how many are missing, for a list that ends with `known`.
fn compare(f: &Fixture, known: &[&Saved]) -> (Vec<Saved>, usize) {
    let packs = known.iter().flat_map(|saved| saved.packs.clone()).collect();
    let stock = f.repository.take_stock(&known.iter().map(|saved| saved.id).collect(), &packs).unwrap();
    (stock.found, stock.missing.len())
}

#[test]
fn later_snapshots_are_found_whole_and_their_directories_are_not() {
    let f = Fixture::new();
    f.write("deep/down/old", "old");
    let known = f.save();
    f.write("deep/down/new", noise(1, 3 * MIB));
    let second = f.save();
    // This file has the bytes of an empty directory.
    f.write("deep/other/file", [0]);
    let third = f.save();

    let (found, missing) = compare(&f, &[&known]);
    let account = |saved: &Saved| (saved.id, saved.entries, saved.bytes, saved.packs.clone());
    let expected: HashSet<_> = [&second, &third].map(account).into();
    assert_eq!((found.iter().map(account).collect::<HashSet<_>>(), missing), (expected, 0));
}

#[test]
fn what_was_repacked_is_neither_found_nor_missing() {
    let f = Fixture::new();
    f.write("directory/file", "text");
    let known = f.save();
    f.repository.census([known.id], &Progress::default()).unwrap().repack(&known.packs, &Progress::default()).unwrap();
    f.repository.delete(&known.packs).unwrap();
    assert_eq!(compare(&f, &[&known]), (Vec::new(), 0));
}

#[test]
fn one_blob_that_is_gone_takes_every_snapshot_above_it() {
    let f = Fixture::new();
    f.write("directory/shared", "text");
    let first = f.save();
    f.write("directory/second", "more");
    let second = f.save();
    f.write("third", "still more");
    f.save();
    f.repository.delete(&first.packs).unwrap();
    assert_eq!(compare(&f, &[&first, &second]), (Vec::new(), 2));
}
