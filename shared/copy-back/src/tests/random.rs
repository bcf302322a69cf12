//! Random edits on both sides of random trees, with a crash somewhere: no version of any path goes unaccounted for.

use std::collections::BTreeSet;
use std::path::Path;

use fastrand::Rng;

use super::crash_at;
use super::scene::{Node, Scene, Tree, edit, read};

/// Few names and few texts, so that the two sides often collide and sometimes agree.
fn random_edits(rng: &mut Rng, root: &Path, most: usize) {
    for _ in 0..rng.usize(..=most) {
        let path = (0..rng.usize(1..=3)).map(|_| rng.char('a'..='c').to_string()).collect::<Vec<_>>().join("/");
        let text = rng.u8(..3);
        let command = match (rng.u8(..8), read(root).get(Path::new(&path))) {
            (0..=2, Some(_)) => format!("rm {path}"),
            (3, Some(Node::File { .. } | Node::Directory { .. })) => format!("chmod {path} 7{text}0"),
            (4, Some(_)) => format!("touch {path} {text}"),
            (0, None) => format!("mkdir {path}"),
            (5, _) => format!("link {path} {text}"),
            _ => format!("write {path} {text}"),
        };
        edit(root, &command);
    }
}

#[test]
fn every_version_is_in_the_directory_or_reported() {
    for seed in 0..400 {
        let mut rng = Rng::with_seed(seed);
        let (mut base_rng, mut run_rng) = (rng.fork(), rng.fork());
        let scene = Scene::with(|host| random_edits(&mut base_rng, host, 20), |run| random_edits(&mut run_rng, run, 8));
        let (base, run) = (read(&scene.host), read(&scene.sandbox));
        random_edits(&mut rng, &scene.host, 6);
        let host = read(&scene.host);

        crash_at(rng.usize(..40), || scene.copy_back());
        let conflicts = scene.copy_back();
        let merged = read(&scene.host);

        for path in [&base, &run, &host, &merged].into_iter().flat_map(|tree| tree.keys()).collect::<BTreeSet<_>>() {
            let [base, run, host, merged] = [&base, &run, &host, &merged].map(|tree| tree.get(path));
            let is_reported = conflicts.iter().any(|conflict| path.starts_with(&conflict.path));
            let case = format!("seed {seed}, {path:?}: {base:?}, {run:?} and {host:?} gave {merged:?}");
            if host != base || run == base {
                assert_eq!(merged, host, "{case}");
            }
            assert!(run == base || merged == run || is_reported, "{case}");
        }
        for conflict in &conflicts {
            let below = |tree: &Tree| {
                tree.clone().into_iter().filter(|(path, _)| path.starts_with(&conflict.path)).collect::<Vec<_>>()
            };
            let [in_base, in_run, in_host] = [&base, &run, &host].map(below);
            assert!(in_base != in_run && in_base != in_host && in_run != in_host, "seed {seed}: {conflict:?}");
            assert_eq!(conflict.in_run, run.contains_key(&conflict.path), "seed {seed}");
        }
        assert!(conflicts.is_sorted_by_key(|conflict| &conflict.path), "seed {seed}");
        assert_eq!((scene.copy_back(), read(&scene.host)), (conflicts, merged), "seed {seed}");
    }
}
