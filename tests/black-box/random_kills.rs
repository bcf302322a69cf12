//! The local stack is killed at seeded moments of `belay run`. KILLS says how often, and SEED where.

use std::time::Instant;

use crate::support::machine::Machine;

const FILES: usize = 40;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

#[tokio::test]
async fn wherever_the_stack_dies_every_file_arrives_and_no_command_runs_twice() {
    let (machine, seed) = (Machine::with_home().await, setting("SEED", 1));
    let script =
        |round| format!(r#"echo {round} >> "$OUTSIDE/ran"; for n in $(seq {FILES}); do echo {round} > $n; done"#);
    // The second run is timed, since the first also starts the stack.
    machine.run(&[], &script(0)).await.exited(0);
    let began = Instant::now();
    machine.run(&[], &script(1)).await.exited(0);
    let (mut length, mut random, mut ran) = (began.elapsed(), fastrand::Rng::with_seed(seed), String::from("0\n1\n"));

    let (kills, mut hits, mut round) = (setting("KILLS", 6), 0, 1);
    while hits < kills {
        round += 1;
        // Each run must find a stack to lose. A kill that came after the last one's end left none.
        machine.call(&["status"]).await.exited(0);
        let mut run = machine.start(&[], &script(round));
        // This waits for nothing: it chooses the moment of the fault.
        let delay = length.mul_f64(random.f64());
        tokio::time::sleep(delay).await;
        machine.kill_stack().await;
        // A kill after the run's end does not count, and shows that the timed run was a slow one.
        if run.is_running() {
            hits += 1;
        } else {
            length = length.mul_f64(0.95).max(delay);
        }
        assert!(round < 50 + 2 * kills, "only {hits} kills came before a run's end");

        let output = run.output().await;
        assert_eq!(output.code, Some(0), "SEED={seed}, round {round}: {}", output.stderr);
        ran += &format!("{round}\n");
        assert_eq!(std::fs::read_to_string(machine.outside("ran")).unwrap(), ran, "SEED={seed}: {}", output.stderr);
        let (names, text) = (Vec::from_iter((1..=FILES).map(|name| name.to_string())), format!("{round}\n"));
        machine.assert_files(&Vec::from_iter(names.iter().map(|name| (name.as_str(), text.as_str()))));
    }
    machine.check().await;
}
