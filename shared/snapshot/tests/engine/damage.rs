//! A damaged pack is reported by name, and never restored as good data.

use std::fs;

use belay_snapshot::Error;

use crate::support::*;

#[test]
fn no_flipped_bit_or_cut_in_a_pack_is_restored_as_good_data() {
    let f = Fixture::new();
    let content = noise(1, 64);
    f.write("file", &content);
    let saved = f.save();
    let (pack, path) = (saved.packs[0], f.pack_path(saved.packs[0]));
    let intact = fs::read(&path).unwrap();

    for position in 0..intact.len() {
        let mut flipped = intact.clone();
        flipped[position] ^= 1 << (position % 8);
        for damaged in [&flipped[..], &intact[..position]] {
            fs::write(&path, damaged).unwrap();
            let into = f.empty_dir();
            match f.try_fill(saved.id, &into) {
                // A zstd frame has a few bits that mean nothing.
                Ok(()) => assert_eq!(describe(&into), describe(&f.work)),
                Err(error) => {
                    assert!(error.to_string().contains(&pack.to_string()), "{error}");
                    assert!(error.is_permanent() || matches!(error, Error::NewerFormat { .. }), "{error}");
                    assert!(paths_in(&into).is_empty());
                }
            }
        }
    }
}

#[test]
fn an_export_that_meets_damage_does_not_look_complete() {
    let f = Fixture::new();
    f.write("file", noise(1, 10_000));
    let saved = f.save();
    let mut pack = fs::read(f.pack_path(saved.packs[0])).unwrap();
    pack[5000] ^= 1;
    fs::write(f.pack_path(saved.packs[0]), pack).unwrap();

    let mut archive = Vec::new();
    let error = f.repository.export_tar(saved.id, &mut archive).unwrap_err();
    assert!(matches!(error, Error::DamagedPack { pack, .. } if pack == saved.packs[0]), "{error}");
    assert!(archive.len() < 10_000 && !archive.ends_with(&[0; 1024]));
}

#[test]
fn a_save_stores_again_what_a_truncated_pack_held() {
    let mut f = Fixture::new();
    f.write("file", "precious");
    let first = f.move_to_sandbox();
    fs::write(f.pack_path(first.packs[0]), "cut").unwrap();

    let (second, _) = f.round_trip();
    assert_eq!(second.id, first.id);
    assert!(!second.packs.contains(&first.packs[0]));
}

#[test]
fn a_missing_blob_is_found_before_anything_is_written() {
    let f = Fixture::new();
    f.write("z-old", "in the first pack");
    let first = f.save();
    f.write("a-new", "in the second");
    let second = f.save();
    fs::remove_file(f.pack_path(first.packs[0])).unwrap();

    let into = f.empty_dir();
    let error = f.try_fill(second.id, &into).unwrap_err();
    assert!(matches!(error, Error::MissingBlob { .. }) && error.is_permanent(), "{error}");
    assert!(paths_in(&into).is_empty());
}

#[test]
fn other_files_among_the_packs_are_ignored() {
    let f = Fixture::new();
    f.write("file", "text");
    let pack = f.pack_path(f.save().packs[0]);
    fs::write(pack.with_file_name("README"), "not a pack").unwrap();
    fs::write(pack.with_file_name(format!("{}#1", "0".repeat(64))), "a write that was killed").unwrap();
    assert_eq!(f.round_trip().0.stored_bytes, 0);
}

/// A file's bytes are a blob like any other, so a file can hold a forged tree, and its hash names that as a snapshot.
#[test]
fn a_tree_with_an_unsafe_name_is_refused() {
    let f = Fixture::new();
    let fill_forged = |names: &[&str]| {
        let mut tree = vec![names.len() as u8];
        for name in names {
            // An empty file with mode 0444 and mtime 0.
            tree.extend([&[name.len() as u8], name.as_bytes(), &[0xa4, 2, 0, 0, 0, 0, 0]].concat());
        }
        f.write("forged", &tree);
        f.save();
        f.try_fill(blake3::hash(&tree).to_hex().parse().unwrap(), &f.empty_dir())
    };
    fill_forged(&["a", "b"]).unwrap();
    for names in [&["../escaped"][..], &[".."], &["."], &[""], &["a/b"], &["a\0"], &["a", "a"], &["b", "a"]] {
        assert!(matches!(fill_forged(names), Err(Error::MalformedBlob { .. })), "{names:?}");
    }
}
