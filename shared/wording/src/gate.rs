//! Gates, and the outages for which Belay closes them.

use belay_api::recovery::{Gate, GateKind, GateScope, Outage, OutagePhase};
use prost_types::Timestamp;

use crate::{count, relative};

/// What a gate covers: "the company", "project web", "account openai".
pub fn scope(gate: &Gate) -> String {
    match scope_word(gate.scope()) {
        None => "the company".into(),
        Some(word) if gate.key.is_empty() => format!("a hidden {word}"),
        Some(word) => format!("{word} {}", gate.key),
    }
}

/// The word for a scope that has a key.
pub fn scope_word(scope: GateScope) -> Option<&'static str> {
    match scope {
        GateScope::Company | GateScope::Unspecified => None,
        GateScope::Project => Some("project"),
        GateScope::Subtree => Some("subtree"),
        GateScope::Agent => Some("agent"),
        GateScope::ProviderAccount => Some("account"),
    }
}

/// A heading: "Outage on account openai", "Pause on project web".
pub fn title(gate: &Gate) -> String {
    let kind = match gate.kind() {
        GateKind::Pause | GateKind::Unspecified => "Pause",
        GateKind::Budget => "Budget spent",
        GateKind::Outage => "Outage",
        GateKind::RateLimit => "Rate limit",
        GateKind::Fence => "Fence",
    };
    format!("{kind} on {}", scope(gate))
}

/// How it opens: "opens in 2h", "stays closed until ada resumes it", or where its outage stands.
pub fn opening(gate: &Gate, now: Timestamp) -> String {
    match (&gate.outage, gate.until_time) {
        (Some(under_way), _) => outage(under_way, now),
        (None, Some(until)) => format!("opens {}", relative(until, now)),
        (None, None) if gate.person.is_empty() => "stays closed until a person resumes it".into(),
        (None, None) => format!("stays closed until {} resumes it", gate.person),
    }
}

/// What Belay is doing about an outage: "next probe in 40s, 2 probes failed".
pub fn outage(outage: &Outage, now: Timestamp) -> String {
    let next = outage.next_time.map(|time| relative(time, now)).filter(|when| when.starts_with("in "));
    let failed = match outage.failed_probes {
        0 => String::new(),
        probes => format!(", {} failed", count(probes, "probe")),
    };
    match (outage.phase(), next) {
        (OutagePhase::Closed | OutagePhase::Unspecified, Some(next)) => format!("next probe {next}{failed}"),
        (OutagePhase::Closed | OutagePhase::Unspecified, None) => format!("the next run is a probe{failed}"),
        (OutagePhase::Probing, _) => format!("one run is probing the provider{failed}"),
        (OutagePhase::Resuming, Some(next)) => format!("the provider is back, and more tasks resume {next}"),
        (OutagePhase::Resuming, None) => "the provider is back, and tasks are resuming".into(),
    }
}

/// All of it: "Pause on project web (deploying): opens in 2h."
pub fn sentence(gate: &Gate, now: Timestamp) -> String {
    let reason = if gate.reason.is_empty() { String::new() } else { format!(" ({})", gate.reason) };
    format!("{}{reason}: {}.", title(gate), opening(gate, now))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_outage_says_what_belay_does_next() {
        let at = |seconds| Timestamp { seconds, nanos: 0 };
        let outage = Outage { next_time: Some(at(40)), failed_probes: 2, ..Default::default() };
        let gate = Gate {
            scope: GateScope::ProviderAccount.into(),
            key: "acme".into(),
            kind: GateKind::Outage.into(),
            outage: Some(outage),
            ..Default::default()
        };
        assert_eq!(sentence(&gate, at(0)), "Outage on account acme: next probe in 40s, 2 probes failed.");
        assert_eq!(opening(&gate, at(50)), "the next run is a probe, 2 probes failed");
    }
}
