//! `belay effect` and `belay inbox`, and what `belay run` makes of an unknown effect.

mod deciding;
mod deployed;
mod local;

use std::fs;

use serde_json::Value;

use crate::support::machine::Machine;
use crate::terminal::shell::{HOSTILE, offered, paste, printed};

/// How often something was done that leaves a line in `$OUTSIDE/name`.
fn times(machine: &Machine, name: &str) -> usize {
    fs::read_to_string(machine.outside(name)).unwrap_or_default().lines().count()
}

async fn effect(machine: &Machine, task: &str, key: &str) -> Value {
    machine.call(&["effect", "show", "--json", "--", task, key]).await.exited(0).json()["effect"].take()
}
