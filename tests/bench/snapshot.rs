//! The snapshot engine beside restic, on a copy of a real tree.
//!
//! ```text
//! cargo bench -p belay-snapshot --bench snapshot -- /absolute/path/to/tree [ROUNDS]
//! ```
//!
//! Every step is a process of its own, so that its time includes starting and its peak memory is its alone. The tools
//! take turns to go first, the page cache is warm, and a step counts only if it did the work. Scratch files go under
//! `TMPDIR`, which should be on a real disk. Without `restic` on the `PATH`, the engine runs alone.

mod process;

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use belay_snapshot::{Limits, Options, Progress, Root, Store, remove_tree};
use serde_json::{Value, json};

use self::process::{Cost, run, sync};

const STEPS: [&str; 4] = ["first save", "1% changed", "unchanged", "restore"];
/// The engine reads a file again if it changed in the 3 s before the last save. That is not what is being measured.
const SETTLE: Duration = Duration::from_millis(3100);
const MIB: f64 = (1 << 20) as f64;

fn main() -> Result<()> {
    let args: Vec<String> = std::env::args().skip(1).filter(|arg| arg != "--bench").collect();
    match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["--engine", home, tree] => engine_step(home.as_ref(), tree.as_ref(), None),
        ["--engine", home, tree, snapshot] => engine_step(home.as_ref(), tree.as_ref(), Some(snapshot)),
        [tree] => compare(tree.as_ref(), 5),
        [tree, rounds] => compare(tree.as_ref(), rounds.parse().context("ROUNDS is not a number")?),
        // `cargo test --all-targets` runs this with no arguments, and must not fail.
        _ => Ok(writeln!(io::stderr(), "usage: cargo bench --bench snapshot -- /absolute/path/to/tree [ROUNDS]")?),
    }
}

/// The engine's side of one step: saves `tree`, or fills it from `snapshot`.
fn engine_step(home: &Path, tree: &Path, snapshot: Option<&str>) -> Result<()> {
    let runtime = tokio::runtime::Runtime::new()?;
    let repository = Store::local(&home.join("store"))?.repository("bench", runtime.handle().clone());
    let cache = home.join(if snapshot.is_some() { "fill.cache" } else { "save.cache" });
    let options = Options {
        limits: Limits::default(),
        stat_cache: Some(&cache),
        progress: &Progress::default(),
        scope: Default::default(),
    };
    if let Some(snapshot) = snapshot {
        return Ok(repository.fill(snapshot.parse()?, &Root::open(tree)?, &options)?);
    }
    let saved = repository.save(&Root::open(tree)?, &options)?;
    println!("{}", json!({ "snapshot_id": saved.id.to_string(), "read_bytes": saved.read_bytes }));
    Ok(())
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Tool {
    Engine,
    Restic,
}

/// One tool's repository in one round, and what was measured on it.
struct Trial {
    tool: Tool,
    home: PathBuf,
    snapshot: String,
    steps: Vec<Cost>,
    stored_bytes: u64,
    /// What the tool spends before any work. For restic that is mostly deriving its key.
    start_up: f64,
}

impl Trial {
    fn new(tool: Tool, scratch: &Path) -> Result<Self> {
        let home = scratch.join(format!("{tool:?}"));
        fs::create_dir(&home)?;
        let mut trial = Self { tool, home, snapshot: String::new(), steps: vec![], stored_bytes: 0, start_up: 0.0 };
        if tool == Tool::Restic {
            run(trial.command()?.arg("init"))?;
            trial.start_up = run(trial.command()?.args(["cat", "config"]))?.0.seconds;
        }
        Ok(trial)
    }

    fn command(&self) -> Result<Command> {
        let mut command =
            Command::new(if self.tool == Tool::Engine { std::env::current_exe()? } else { "restic".into() });
        match self.tool {
            Tool::Engine => command.arg("--engine").arg(&self.home),
            Tool::Restic => command
                .args(["--json", "--quiet"])
                .env("RESTIC_REPOSITORY", self.home.join("store"))
                .env("RESTIC_CACHE_DIR", self.home.join("cache"))
                .env("RESTIC_PASSWORD", "bench"),
        };
        Ok(command)
    }

    /// Saves `tree`, and checks that the tool read exactly the `changed` files.
    fn save(&mut self, tree: &Path, changed: &[&PathBuf]) -> Result<()> {
        let mut command = self.command()?;
        match self.tool {
            Tool::Engine => command.arg(tree),
            Tool::Restic => command.args(["backup", "--no-scan", "."]).current_dir(tree),
        };
        sync(tree)?;
        let (cost, output) = run(&mut command)?;
        let summary: Value = serde_json::from_str(output.lines().last().context("no summary")?)?;
        let number = |field: &str| summary[field].as_u64().with_context(|| format!("no {field} in {summary}"));
        let (read, expected) = match self.tool {
            Tool::Engine => (number("read_bytes")?, total_size(changed)?),
            Tool::Restic => (number("files_new")? + number("files_changed")?, changed.len() as u64),
        };
        ensure!(read == expected, "{:?} read {read} and not {expected}: {summary}", self.tool);
        self.snapshot = summary["snapshot_id"].as_str().context("no snapshot id")?.to_owned();
        self.steps.push(cost);
        Ok(())
    }

    /// Restores the last snapshot, and checks it against `tree`.
    fn restore(&mut self, tree: &Path) -> Result<()> {
        let target = self.home.join("restored");
        fs::create_dir(&target)?;
        let mut command = self.command()?;
        match self.tool {
            Tool::Engine => command.arg(&target).arg(&self.snapshot),
            Tool::Restic => command.args(["restore", "--sparse", &self.snapshot, "--target"]).arg(&target),
        };
        sync(tree)?;
        let (mut cost, _) = run(&mut command)?;
        // A fill is durable when it returns and restic's restore is not, so both are timed up to the end of a sync.
        cost.seconds += sync(tree)?.as_secs_f64();
        run(Command::new("diff").args(["--recursive", "--brief", "--no-dereference"]).args([tree, &target]))?;
        self.steps.push(cost);
        Ok(())
    }
}

fn compare(source: &Path, rounds: usize) -> Result<()> {
    ensure!(rounds > 0, "ROUNDS must be at least 1");
    let scratch = tempfile::tempdir()?;
    let tree = scratch.path().join("tree");
    run(Command::new("cp").arg("-a").args([&source.join("."), &tree]))?;
    let files = files_in(&tree)?;
    let all: Vec<_> = files.iter().collect();
    println!("{} files, {:.0} MiB, {rounds} rounds", files.len(), total_size(&all)? as f64 / MIB);
    std::thread::sleep(SETTLE);

    let mut tools = vec![Tool::Engine];
    match run(Command::new("restic").arg("version")) {
        Ok((_, version)) => {
            print!("{version}");
            tools.push(Tool::Restic);
        }
        Err(error) => println!("the engine runs alone: {error:#}"),
    }
    let mut finished = Vec::new();
    for round in 0..rounds {
        let mut trials = tools.iter().map(|tool| Trial::new(*tool, scratch.path())).collect::<Result<Vec<_>>>()?;
        for trial in &mut trials {
            trial.save(&tree, &all)?;
            trial.stored_bytes = total_size(&files_in(&trial.home.join("store"))?)?;
        }
        let changed: Vec<_> = files.iter().skip(round % files.len().clamp(1, 100)).step_by(100).collect();
        for file in &changed {
            writeln!(OpenOptions::new().append(true).open(file)?, "round {round} changed {}", file.display())?;
        }
        std::thread::sleep(SETTLE);
        trials.iter_mut().try_for_each(|trial| trial.save(&tree, &changed))?;
        trials.iter_mut().try_for_each(|trial| trial.save(&tree, &[]))?;
        trials.iter_mut().try_for_each(|trial| trial.restore(&tree))?;
        trials.iter().try_for_each(|trial| remove_tree(&trial.home))?;
        finished.extend(trials);
        tools.reverse();
    }
    report(&finished);
    small_tree(scratch.path())?;
    Ok(remove_tree(scratch.path())?)
}

fn report(trials: &[Trial]) {
    let of = |tool, figure: &dyn Fn(&Trial) -> f64| Spread::of(trials.iter().filter(|t| t.tool == tool).map(figure));
    let start_up = of(Tool::Restic, &|trial| trial.start_up);
    let row = |name: &str, less: Option<Spread>, figure: &dyn Fn(&Trial) -> f64| {
        let (engine, restic) = (of(Tool::Engine, figure), of(Tool::Restic, figure));
        let show = |spread: Option<Spread>| spread.map_or(String::new(), |spread| spread.to_string());
        let ratio = |less: f64| Some(format!("{:.1}", (restic?.median - less) / engine?.median));
        let (gross, net) =
            (ratio(0.0).unwrap_or_default(), less.and_then(|less| ratio(less.median)).unwrap_or_default());
        println!("| {name:<20} | {:<30} | {:<30} | {gross:<15} | {net:<22} |", show(engine), show(restic));
    };
    let headings = ("median (range)", "engine", "restic");
    println!(
        "\n| {:<20} | {:<30} | {:<30} | restic / engine | less restic's start-up |",
        headings.0, headings.1, headings.2
    );
    println!("|{}|", [22, 32, 32, 17, 24].map(|width| "-".repeat(width)).join("|"));
    for (index, step) in STEPS.iter().enumerate() {
        row(&format!("{step}, s"), start_up, &|trial| trial.steps[index].seconds);
    }
    row("stored, MiB", None, &|trial| trial.stored_bytes as f64 / MIB);
    row("save's memory, MiB", None, &|trial| trial.steps[..3].iter().map(|step| step.peak_mib).fold(0.0, f64::max));
    row("fill's memory, MiB", None, &|trial| trial.steps[3].peak_mib);
    if let Some(start_up) = start_up {
        println!("\nrestic's start-up, s: {start_up}");
    }
}

/// What a service pays for a ten-file tree, fsyncs included.
fn small_tree(scratch: &Path) -> Result<()> {
    let runtime = tokio::runtime::Runtime::new()?;
    let repository = Store::local(&scratch.join("small-store"))?.repository("bench", runtime.handle().clone());
    let cache = scratch.join("small.cache");
    let options = Options {
        limits: Limits::default(),
        stat_cache: Some(&cache),
        progress: &Progress::default(),
        scope: Default::default(),
    };
    let mut tree = scratch.join("small");
    fs::create_dir(&tree)?;
    (0..10).try_for_each(|file| fs::write(tree.join(file.to_string()), file.to_string().repeat(2000)))?;
    sync(scratch)?;

    let (mut saves, mut fills) = (vec![], vec![]);
    for round in 0..21 {
        fs::write(tree.join("0"), round.to_string())?;
        let started = Instant::now();
        let saved = repository.save(&Root::open(&tree)?, &options)?;
        saves.push(started.elapsed().as_secs_f64() * 1e3);

        tree = scratch.join(format!("small-{round}"));
        fs::create_dir(&tree)?;
        let started = Instant::now();
        repository.fill(saved.id, &Root::open(&tree)?, &options)?;
        fills.push(started.elapsed().as_secs_f64() * 1e3);
        ensure!(saved.entries == 10 && fs::read_to_string(tree.join("0"))? == round.to_string(), "a wrong fill");
    }
    if let (Some(save), Some(fill)) = (Spread::of(saves), Spread::of(fills)) {
        println!("ten files, in one process, ms: save {save}, fill {fill}");
    }
    Ok(())
}

#[derive(Clone, Copy)]
struct Spread {
    least: f64,
    median: f64,
    most: f64,
}

impl Spread {
    fn of(figures: impl IntoIterator<Item = f64>) -> Option<Self> {
        let mut sorted: Vec<f64> = figures.into_iter().collect();
        sorted.sort_by(f64::total_cmp);
        let (least, most) = (*sorted.first()?, *sorted.last()?);
        Some(Self { least, median: sorted[(sorted.len() - 1) / 2].midpoint(sorted[sorted.len() / 2]), most })
    }
}

impl std::fmt::Display for Spread {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:.2} ({:.2} to {:.2})", self.median, self.least, self.most)
    }
}

fn files_in(dir: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            files.extend(files_in(&entry.path())?);
        } else if entry.file_type()?.is_file() {
            files.push(entry.path());
        }
    }
    files.sort();
    Ok(files)
}

fn total_size(files: &[impl AsRef<Path>]) -> io::Result<u64> {
    files.iter().map(|file| Ok(fs::metadata(file)?.len())).sum()
}
