//! A census finds what snapshots need, and a repack moves just that, under the feet of readers.

use std::fs;

use belay_snapshot::{Census, Error, Kind, PackId, Progress, Reader, Saved, SnapshotId};

use crate::support::*;

fn census(f: &Fixture, snapshots: &[SnapshotId]) -> Result<Census, Error> {
    f.repository.census(snapshots.iter().copied(), &Progress::default())
}

fn live(census: &Census, pack: PackId) -> u64 {
    census.packs().iter().find(|it| it.id == pack).unwrap().live
}

/// Repacks and deletes every pack.
fn move_everything(f: &Fixture, snapshot: SnapshotId) -> u64 {
    let old = f.packs();
    let (new, size) = census(f, &[snapshot]).unwrap().repack(&old, &Progress::default()).unwrap();
    f.repository.delete(&old).unwrap();
    assert_eq!(f.packs(), new);
    size
}

const LIVE: usize = 2 * MIB + 3000;

/// A first snapshot in one pack, and a second that needs [`LIVE`] bytes of its files.
fn history() -> (Fixture, Saved, Saved) {
    let f = Fixture::new();
    f.write("dead", noise(1, 3 * MIB));
    f.write("large", noise(2, 2 * MIB));
    f.write("small", noise(3, 3000));
    let old = f.save();
    fs::remove_file(f.path("dead")).unwrap();
    let new = f.save();
    (f, old, new)
}

/// Flips a bit of a file's bytes, which are stored as they are since they do not compress.
fn damage(f: &Fixture, pack: PackId, seed: u8) {
    let (mut bytes, start) = (fs::read(f.pack_path(pack)).unwrap(), noise(seed, 16));
    let at = bytes.windows(16).position(|window| window == start).unwrap();
    bytes[at] ^= 1;
    fs::write(f.pack_path(pack), bytes).unwrap();
}

fn read(reader: &Reader, snapshot: SnapshotId, name: &str) -> Result<Vec<u8>, Error> {
    let entry = reader.entries(snapshot.root())?.into_iter().find(|entry| entry.name == name).unwrap();
    let Kind::File(content) = entry.kind else { panic!("{name} is no file") };
    reader.beginning(&content, u64::MAX)
}

#[test]
fn a_census_counts_what_the_snapshots_need() {
    let (f, old, new) = history();
    assert!(census(&f, &[old.id, new.id, old.id]).unwrap().packs().iter().all(|it| it.live == it.total));
    assert!(census(&f, &[]).unwrap().packs().iter().all(|it| it.live == 0 && it.total > 0));
    let needed = live(&census(&f, &[new.id]).unwrap(), old.packs[0]) as usize;
    assert!((LIVE..LIVE + 1000).contains(&needed), "{needed}");
}

#[test]
fn a_repack_keeps_what_is_live_and_nothing_else() {
    let (f, old, new) = history();
    let size = move_everything(&f, new.id) as usize;
    assert!((LIVE..LIVE + 3000).contains(&size), "{size}");
    assert_eq!(describe(&f.fill(new.id)), describe(&f.work));
    assert!(matches!(f.repository.verify(old.id, &Progress::default()), Err(Error::MissingBlob { .. })));
    assert_eq!(f.save(), Saved { stored_bytes: 0, packs: f.packs(), ..new });
}

#[test]
fn a_reader_follows_its_blobs_through_two_repacks() {
    let (f, old, new) = history();
    let reader = f.repository.reader().unwrap();
    move_everything(&f, new.id);
    assert_eq!(read(&reader, new.id, "small").unwrap(), noise(3, 3000));
    move_everything(&f, new.id);
    assert_eq!(read(&reader, new.id, "large").unwrap(), noise(2, 2 * MIB));
    assert!(read(&reader, old.id, "dead").is_err());
}

#[test]
fn a_reader_is_not_failed_by_a_dead_neighbour_that_a_later_repack_drops() {
    let f = Fixture::new();
    (0..40).for_each(|n| _ = f.write(n.to_string(), noise(n, 3000)));
    let old = f.save();
    (0..40).step_by(2).for_each(|n| fs::remove_file(f.path(n.to_string())).unwrap());
    let new = f.save();

    // The reader's next catalog has the dead files, in a pack that is gone by the time that its block is fetched.
    let reader = f.repository.reader().unwrap();
    let first = f.packs();
    census(&f, &[old.id, new.id]).unwrap().repack(&first, &Progress::default()).unwrap();
    f.repository.delete(&first).unwrap();
    reader.entries(old.id.root()).unwrap();
    move_everything(&f, new.id);
    for n in (1..40).step_by(2) {
        assert_eq!(read(&reader, new.id, &n.to_string()).unwrap(), noise(n, 3000));
    }
    assert!(read(&reader, old.id, "0").is_err());
}

#[test]
fn damage_to_live_data_stops_a_repack_and_names_the_pack() {
    let (f, old, new) = history();
    damage(&f, old.packs[0], 3);
    let before = f.packs();
    let refused = census(&f, &[new.id]).unwrap().repack(&old.packs, &Progress::default());
    assert!(matches!(refused, Err(Error::DamagedPack { pack, .. }) if pack == old.packs[0]), "{refused:?}");
    assert_eq!(f.packs(), before);
}

#[test]
fn damage_to_dead_data_is_left_behind() {
    let (f, old, new) = history();
    damage(&f, old.packs[0], 1);
    move_everything(&f, new.id);
    assert_eq!(describe(&f.fill(new.id)), describe(&f.work));
}

#[test]
fn a_census_that_cannot_find_a_blob_calls_nothing_dead() {
    let (f, old, new) = history();
    fs::File::options().write(true).open(f.pack_path(old.packs[0])).unwrap().set_len(100).unwrap();
    assert!(matches!(census(&f, &[new.id]), Err(Error::DamagedPack { pack, .. }) if pack == old.packs[0]));
    f.repository.delete(&old.packs).unwrap();
    assert!(matches!(census(&f, &[new.id]), Err(Error::MissingBlob { .. })));
}

/// As a collection leaves them that dies between a repack and its delete.
#[test]
fn of_two_copies_one_is_live_and_never_a_damaged_one() {
    let (f, old, _) = history();
    let (copy, _) = census(&f, &[old.id]).unwrap().repack(&old.packs, &Progress::default()).unwrap();
    let (mut packs, counted) = ([old.packs[0], copy[0]], census(&f, &[old.id]).unwrap());
    packs.sort_by_key(|pack| live(&counted, *pack));
    let [spare, used] = packs;
    assert!(live(&counted, spare) == 0 && live(&counted, used) > old.bytes);

    damage(&f, used, 3);
    assert!(matches!(census(&f, &[old.id]), Err(Error::DamagedPack { pack, .. }) if pack == used));
    f.repository.delete(&[used]).unwrap();
    f.repository.verify(old.id, &Progress::default()).unwrap();
}
