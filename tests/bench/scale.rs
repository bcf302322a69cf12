//! The snapshot engine at scale: many files, one huge file, small changes to it, holes, and a long git history.
//!
//! ```text
//! cargo bench -p belay-snapshot --bench scale
//! ```
//!
//! It needs 20 GiB under `TMPDIR`, and fails if a bound is missed. Each save, fill and gift is a process of its own,
//! and counts only if it did the work. Under `cargo test` it runs one tiny round, which is too short to time.

mod process;

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use belay_git::{Gift, Objects};
use belay_snapshot::{Limits, Options, Progress, Root, Store, remove_tree};
use serde::{Deserialize, Serialize};

use self::process::{Cost, run, sync};

const MIB: u64 = 1 << 20;
const MOST_MEMORY_MIB: f64 = 200.0;
/// For ten times the files.
const MOST_SLOWDOWN: f64 = 11.0;
/// A change may disturb the largest chunk on each side of it, and needs a new chunk list.
const MOST_OVERHEAD: u64 = 3 * MIB;
const CHANGE: u64 = MIB;

struct Sizes {
    files: u64,
    rounds: usize,
    large: u64,
    commits: u64,
}

const FULL: Sizes = Sizes { files: 200_000, rounds: 3, large: 5 << 30, commits: 20_000 };
const TINY: Sizes = Sizes { files: 200, rounds: 1, large: 12 * MIB, commits: 50 };

fn main() -> Result<()> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    if let [flag, home, operation, tree, snapshot] = &args[..]
        && flag == "--step"
    {
        let done = step(home.as_ref(), operation, tree.as_ref(), snapshot)?;
        return Ok(serde_json::to_writer(io::stdout(), &done)?);
    }
    let is_full = args.iter().any(|arg| arg == "--bench");
    let (sizes, mut report) = (if is_full { FULL } else { TINY }, Report::default());
    let few = many_files(sizes.files / 10, 100, sizes.rounds, &mut report)?;
    let many = many_files(sizes.files, 100, sizes.rounds, &mut report)?;
    for (index, operation) in ["save", "fill"].iter().enumerate().filter(|_| is_full) {
        let ratio = many[index] / few[index];
        report.figure(&format!("ten times the files, {operation}"), ratio, MOST_SLOWDOWN, "times as long");
    }
    many_files(sizes.files, sizes.files, 1, &mut report)?;
    large_file(sizes.large, &mut report)?;
    sparse_file(sizes.large, &mut report)?;
    history(sizes.commits, &mut report)?;
    ensure!(report.missed.is_empty(), "missed the bound: {}", report.missed.join("; "));
    Ok(())
}

/// What a step says that it did.
#[derive(Default, Serialize, Deserialize)]
struct Done {
    snapshot: String,
    /// Read by a save, or copied by a gift.
    bytes: u64,
    stored_bytes: u64,
}

fn step(home: &Path, operation: &str, tree: &Path, snapshot: &str) -> Result<Done> {
    let runtime = tokio::runtime::Runtime::new()?;
    let repository = Store::local(&home.join("store"))?.repository("bench", runtime.handle().clone());
    let (cache, progress) = (tree.with_extension("stat-cache"), Progress::default());
    let limits = Limits { free_space_floor: 0, ..Limits::default() };
    let options = &Options { limits, stat_cache: Some(&cache), progress: &progress, scope: Default::default() };
    match operation {
        "save" => {
            let saved = repository.save(&Root::open(tree)?, options)?;
            Ok(Done { snapshot: saved.id.to_string(), bytes: saved.read_bytes, stored_bytes: saved.stored_bytes })
        }
        "fill" => Ok(repository.fill(snapshot.parse()?, &Root::open(tree)?, options).map(|()| Done::default())?),
        _ => {
            let (caches, roots) = (&home.join("caches"), &[home.canonicalize()?]);
            belay_git::give(tree, &home.join("given"), &Gift { caches, objects: Objects::Borrowed, roots, options })?;
            Ok(Done { bytes: progress.bytes(), ..Done::default() })
        }
    }
}

/// A store, and a tree to save in it. Both go when it is dropped.
struct Home {
    directory: tempfile::TempDir,
    tree: PathBuf,
    copy: PathBuf,
}

impl Home {
    fn new() -> Result<Self> {
        let directory = tempfile::tempdir()?;
        let [tree, copy] = ["tree", "copy"].map(|name| directory.path().join(name));
        fs::create_dir(&tree)?;
        Ok(Self { directory, tree, copy })
    }

    fn step(&self, operation: &str, tree: &Path, snapshot: &str) -> Result<(Cost, Done)> {
        sync(tree)?;
        let mut command = Command::new(std::env::current_exe()?);
        let (cost, output) =
            run(command.arg("--step").arg(self.directory.path()).arg(operation).arg(tree).arg(snapshot))?;
        Ok((cost, serde_json::from_str(&output)?))
    }

    /// Saves the tree, all `bytes` of which must be read.
    fn save(&self, bytes: u64) -> Result<(Cost, Done)> {
        let (cost, done) = self.step("save", &self.tree, "")?;
        ensure!(done.bytes == bytes, "the save read {} bytes and not {bytes}", done.bytes);
        Ok((cost, done))
    }

    /// Fills the copy anew, and checks it against the tree.
    fn fill(&self, saved: &Done) -> Result<Cost> {
        remove_tree(&self.copy).and_then(|()| fs::create_dir(&self.copy))?;
        let (cost, _) = self.step("fill", &self.copy, &saved.snapshot)?;
        run(Command::new("diff").args(["--recursive", "--brief"]).args([&self.tree, &self.copy]))?;
        Ok(cost)
    }
}

#[derive(Default)]
struct Report {
    missed: Vec<String>,
}

impl Report {
    fn figure(&mut self, what: &str, value: f64, most: f64, unit: &str) {
        println!("{what:<58} {value:>9.2} {unit} (at most {most:.2})");
        if value > most {
            self.missed.push(what.to_owned());
        }
    }

    fn bytes(&mut self, what: &str, bytes: u64, most: u64) {
        self.figure(what, bytes as f64 / MIB as f64, most as f64 / MIB as f64, "MiB");
    }

    /// Returns the median time. The memory is the most of any round.
    fn costs(&mut self, what: &str, costs: &mut [Cost]) -> f64 {
        costs.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
        let seconds = costs[costs.len() / 2].seconds;
        println!("{:<58} {seconds:>9.2} s", format!("{what}, time"));
        let peak = costs.iter().map(|cost| cost.peak_mib).fold(0.0, f64::max);
        self.figure(&format!("{what}, memory"), peak, MOST_MEMORY_MIB, "MiB");
        seconds
    }
}

/// Bytes that do not compress, the same for the same seed.
fn noise(seed: u64, length: u64) -> impl Read {
    blake3::Hasher::new().update(&seed.to_le_bytes()).finalize_xof().take(length)
}

/// Returns the seconds that a save and a fill take.
fn many_files(files: u64, per_directory: u64, rounds: usize, report: &mut Report) -> Result<[f64; 2]> {
    let (home, mut bytes) = (Home::new()?, 0);
    for number in 0..files {
        let directory = home.tree.join(format!("package-{}", number / per_directory));
        fs::create_dir_all(&directory)?;
        let mut file = File::create(directory.join(format!("module-{number}.js")))?;
        bytes += io::copy(&mut noise(number, 100 + number * 37 % 4000), &mut file)?;
    }
    let (mut saves, mut fills, mut later_saves) = (vec![], vec![], vec![]);
    for _ in 0..rounds {
        remove_tree(&home.directory.path().join("store"))?;
        remove_tree(&home.tree.with_extension("stat-cache"))?;
        let (cost, saved) = home.save(bytes)?;
        ensure!(saved.stored_bytes > bytes, "the save stored only {} bytes", saved.stored_bytes);
        saves.push(cost);
        fills.push(home.fill(&saved)?);
        let (cost, again) = home.step("save", &home.copy, "")?;
        ensure!(again.snapshot == saved.snapshot, "the copy has other modes or times");
        later_saves.push(cost);
    }
    let what = format!("{files} files, {per_directory} to a directory");
    let times = [("save", saves), ("fill", fills), ("save again", later_saves)]
        .map(|(operation, mut costs)| report.costs(&format!("{what}, {operation}"), &mut costs));
    Ok([times[0], times[1]])
}

fn large_file(size: u64, report: &mut Report) -> Result<()> {
    let (home, what) = (Home::new()?, format!("a file of {} MiB", size / MIB));
    let path = home.tree.join("large");
    let write = |mut bytes: &mut dyn Read| -> io::Result<u64> {
        let mut file = BufWriter::with_capacity(MIB as usize, File::create(&path)?);
        io::copy(&mut bytes, &mut file).and_then(|length| file.flush().map(|()| length))
    };
    let (cost, saved) = home.save(write(&mut noise(0, size))?)?;
    report.costs(&format!("{what}, save"), &mut [cost]);
    report.costs(&format!("{what}, fill"), &mut [home.fill(&saved)?]);

    let (_, appended) = home.save(write(&mut noise(0, size).chain(noise(1, CHANGE)))?)?;
    report.bytes(&format!("{what}, stored after appending 1 MiB"), appended.stored_bytes, CHANGE + MOST_OVERHEAD);

    let (mut rest, mut start) = (noise(0, size).chain(noise(1, CHANGE)), [0; 1000]);
    rest.read_exact(&mut start)?;
    // An odd length, so that no boundary lines up again by luck.
    let (_, inserted) = home.save(write(&mut start.chain(noise(2, CHANGE + 1)).chain(rest))?)?;
    report.bytes(&format!("{what}, stored after inserting 1 MiB"), inserted.stored_bytes, CHANGE + MOST_OVERHEAD);
    home.fill(&inserted).map(drop)
}

fn sparse_file(size: u64, report: &mut Report) -> Result<()> {
    let (home, what) = (Home::new()?, format!("a sparse file of {} MiB", size / MIB));
    let file = File::create(home.tree.join("sparse"))?;
    file.set_len(size)?;
    (0..10).try_for_each(|island| file.write_all_at(&[island as u8 + 1; 4096], size / 10 * island))?;
    let (cost, saved) = home.save(size)?;
    report.costs(&format!("{what}, save"), &mut [cost]);
    report.costs(&format!("{what}, fill"), &mut [home.fill(&saved)?]);
    report.bytes(&format!("{what}, stored"), saved.stored_bytes, MIB);
    report.bytes(&format!("{what}, on disk after a fill"), fs::metadata(home.copy.join("sparse"))?.blocks() * 512, MIB);
    Ok(())
}

const BLOB: u64 = 16 << 10;

fn git(directory: &Path) -> Command {
    let mut git = Command::new("git");
    git.current_dir(directory).envs([("GIT_CONFIG_GLOBAL", "/dev/null"), ("GIT_CONFIG_NOSYSTEM", "1")]);
    // A hook that runs the tests has these set to the developer's repository.
    for name in ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY"] {
        git.env_remove(name);
    }
    git
}

/// Adds commits to `main`, each of which writes one file.
fn commit(home: &Home, numbers: std::ops::Range<u64>) -> Result<()> {
    let script = home.directory.path().join("commits");
    let mut out = BufWriter::new(File::create(&script)?);
    if numbers.start > 0 {
        writeln!(out, "reset refs/heads/main\nfrom refs/heads/main^0")?;
    }
    for number in numbers {
        writeln!(out, "commit refs/heads/main\ncommitter A <a@localhost> {number} +0000\ndata 0")?;
        writeln!(out, "M 644 inline {}/{}\ndata {BLOB}", number % 30, number % 31)?;
        io::copy(&mut noise(number, BLOB), &mut out)?;
    }
    out.flush()?;
    run(git(&home.tree).args(["fast-import", "--quiet"]).stdin(File::open(script)?))?;
    run(git(&home.tree).args(["reset", "--quiet", "--hard"])).map(drop)
}

fn history(commits: u64, report: &mut Report) -> Result<()> {
    let home = Home::new()?;
    run(git(&home.tree).args(["init", "--quiet", "--initial-branch=main"]))?;
    let given = home.directory.path().join("given");
    for (which, new) in [("first", 0..commits), ("later", commits..commits + 1)] {
        let (what, added) = (format!("{commits} commits, {which} gift"), (new.end - new.start) * BLOB);
        commit(&home, new.clone())?;
        remove_tree(&given)?;
        let (cost, done) = home.step("give", &home.tree, "")?;
        run(git(&given).args(["--git-dir=.", "fsck", "--connectivity-only", "--no-dangling"]))?;
        let (_, count) = run(git(&given).args(["--git-dir=.", "rev-list", "--count", "HEAD", "--"]))?;
        ensure!(count.trim() == new.end.to_string() && done.bytes >= added, "the {which} gift is not whole");
        report.costs(&what, &mut [cost]);
        report.bytes(&format!("{what}, objects copied"), done.bytes, added + added / 2);
    }
    Ok(())
}
