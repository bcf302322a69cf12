//! What must be as it was before the faults, while the services still run.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fmt, fs};

use crate::fleet::Fleet;
use crate::platform::Platform;
use crate::support::HANG;

/// Pools that were empty may have filled, and callers may have moved over from the other replica.
const MORE_SOCKETS: usize = 14 + 10;
/// Six replicas have ten in their pool, a listener and a ping, and two of authority and recovery a reserve.
const MOST_SESSIONS: i64 = 6 * 12 + 2 * (3 + 4);
/// What an allocator keeps after a backlog, in KiB. Over 10,000 runs it hides less than a KiB for each.
const MORE_MEMORY: u64 = 8 << 10;
/// After fewer runs than this, an allocator is still growing, and gets three times that.
const WARM_RUNS: u64 = 300;
/// In this time an idle service forgets its packs' indexes, and gives back what is free.
const REST: Duration = Duration::from_secs(26);

pub struct Baseline {
    mounts: String,
    is_warm: bool,
    veterans: Vec<Usage>,
}

struct Usage {
    name: String,
    descriptors: usize,
    /// Resident and not backed by a file, in KiB.
    memory: u64,
}

impl fmt::Debug for Usage {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} with {} KiB and {} descriptors", self.name, self.memory, self.descriptors)
    }
}

fn entries(directory: impl AsRef<Path>) -> Vec<PathBuf> {
    fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

fn status(process: &Path, field: &str) -> Option<String> {
    let status = fs::read_to_string(process.join("status")).ok()?;
    Some(status.lines().find_map(|line| line.strip_prefix(field))?.split_whitespace().next()?.into())
}

async fn usage(fleet: &Fleet) -> Vec<Usage> {
    let mut all = Vec::new();
    for veteran in &fleet.veterans {
        let mut veteran = veteran.lock().await;
        let process = PathBuf::from(format!("/proc/{}", veteran.pid().as_raw_nonzero()));
        let memory = status(&process, "RssAnon:").unwrap().parse().unwrap();
        all.push(Usage { name: veteran.name.clone(), descriptors: entries(process.join("fd")).len(), memory });
    }
    all
}

fn mounts() -> String {
    fs::read_to_string("/proc/self/mounts").unwrap()
}

/// Only the long form compares memory closely enough to need it.
async fn rest_if(is_warm: bool) {
    if is_warm {
        tokio::time::sleep(REST).await;
    }
}

/// Prints the least memory that each replica had in each thousand runs. A leak shows as a slope, and a cache as a step.
pub async fn show_trend(platform: &Platform) -> Infallible {
    let (mut least, mut until) = (BTreeMap::new(), 1_000);
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        for Usage { name, memory, .. } in usage(&platform.fleet).await {
            least.entry(name).and_modify(|least| *least = memory.min(*least)).or_insert(memory);
        }
        if platform.started() >= until {
            println!("the least KiB in the thousand runs up to {until}: {:?}", std::mem::take(&mut least));
            until += 1_000;
        }
    }
}

impl Baseline {
    pub async fn take(fleet: &Fleet, runs: u64) -> Self {
        let is_warm = runs >= WARM_RUNS;
        rest_if(is_warm).await;
        Self { mounts: mounts(), is_warm, veterans: usage(fleet).await }
    }

    /// Clean-up goes on in the background, so it is waited for.
    pub async fn has_nothing_left_over(&self, fleet: &Fleet) {
        rest_if(self.is_warm).await;
        let began = Instant::now();
        loop {
            let left =
                [processes(fleet).await, sandboxes(fleet), sessions(fleet).await, self.growth(fleet).await].concat();
            if left.is_empty() {
                return println!("before the faults: {:?}\nafter them: {:?}", self.veterans, usage(fleet).await);
            }
            assert!(began.elapsed() < HANG, "left over:\n{}", left.join("\n"));
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    }

    async fn growth(&self, fleet: &Fleet) -> Vec<String> {
        let more_memory = if self.is_warm { MORE_MEMORY } else { 3 * MORE_MEMORY };
        let has_grown = |(before, now): &(&Usage, Usage)| {
            now.descriptors > before.descriptors + MORE_SOCKETS || now.memory > before.memory + more_memory
        };
        let grown = self.veterans.iter().zip(usage(fleet).await).filter(has_grown);
        let mounts = Some(mounts()).filter(|now| *now != self.mounts).map(|now| format!("the mounts {now}"));
        grown.map(|(before, now)| format!("{now:?}, which was {before:?}")).chain(mounts).collect()
    }
}

/// The PID namespace is this test's own, so every process in it is accounted for.
async fn processes(fleet: &Fleet) -> Vec<String> {
    let mut known = BTreeSet::from([1, std::process::id().cast_signed(), fleet.bucket.process.pid().as_raw_pid()]);
    for replica in fleet.replicas() {
        known.insert(replica.lock().await.pid().as_raw_pid());
    }
    let stranger = |process: PathBuf| {
        let (pid, name) = (process.file_name()?.to_str()?.parse().ok()?, status(&process, "Name:")?);
        // PostgreSQL's are counted as sessions.
        (!known.contains(&pid) && name != "postgres").then(|| format!("process {pid}, {name}"))
    };
    entries("/proc").into_iter().filter_map(stranger).collect()
}

fn sandboxes(fleet: &Fleet) -> Vec<String> {
    let mut left = ["disk/data/sandboxes", "disk/data/journals", "provider/data/scratch"]
        .map(|directory| entries(fleet.scratch.join(directory)))
        .concat();
    for sandbox in entries(fleet.scratch.join("provider/data/sandboxes")) {
        let record = fs::read(sandbox.join("record.json")).ok().and_then(|text| serde_json::from_slice(&text).ok());
        let record: serde_json::Value = record.unwrap_or_default();
        left.extend(record["container"]["cgroup"]["path"].as_str().map(PathBuf::from).filter(|cgroup| cgroup.exists()));
        // A provider that is killed as it makes a sandbox keeps an empty one, whose name nobody was told.
        let is_told = fleet.sandboxes.lock().unwrap().contains(&*sandbox.file_name().unwrap().to_string_lossy());
        left.extend(Some(sandbox.join("files")).filter(|files| is_told && files.exists()));
    }
    left.iter().map(|path| path.display().to_string()).collect()
}

async fn sessions(fleet: &Fleet) -> Vec<String> {
    let database = fleet.database.lock().await;
    let all = database.count(r"SELECT count(*) FROM pg_stat_activity WHERE usename LIKE 'belay\_%'").await;
    let open = r"SELECT count(*) FROM pg_stat_activity WHERE usename LIKE 'belay\_%' AND xact_start IS NOT NULL";
    let open = database.count(open).await;
    Vec::from_iter((all > MOST_SESSIONS || open > 0).then(|| format!("{all} sessions, {open} in a transaction")))
}
