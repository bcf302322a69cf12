//! What `belay run` adds to a command that does nothing, in a directory of ten files: from nothing, and when warm.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

const COLD_ROUNDS: usize = 5;
const WARM_ROUNDS: usize = 10;

fn belay(scratch: &Path, arguments: &[&str]) -> Duration {
    let mut command = Command::new(env!("CARGO_BIN_EXE_belay"));
    command
        .args(arguments)
        .current_dir(scratch.join("dir"))
        .env("BELAY_HOME", scratch.join("home"))
        .env_remove("BELAY_ADDRESS");
    let start = Instant::now();
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    start.elapsed()
}

fn report(what: &str, mut times: Vec<Duration>) {
    times.sort();
    let [least, median, most] = [0, times.len() / 2, times.len() - 1].map(|index| times[index].as_millis());
    println!("{what:<44} median {median:>5} ms   ({least} to {most}, {} runs)", times.len());
}

fn main() {
    let (mut cold, mut restarted, mut warm) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..COLD_ROUNDS {
        let scratch = tempfile::tempdir().unwrap();
        let scratch = scratch.path();
        std::fs::create_dir(scratch.join("dir")).unwrap();
        (0..10).for_each(|file| std::fs::write(scratch.join(format!("dir/{file}")), file.to_string()).unwrap());

        let run = || belay(scratch, &["run", "--", "true"]);
        cold.push(run());
        warm.extend((0..WARM_ROUNDS).map(|_| run()));
        belay(scratch, &["dev", "--stop"]);
        restarted.push(run());
        belay(scratch, &["dev", "--stop"]);
    }
    report("belay run -- true, with no home yet", cold);
    report("belay run -- true, with the stack stopped", restarted);
    report("belay run -- true, with the stack running", warm);
}
