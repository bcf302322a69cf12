//! Effects as the API shows them.

use belay_api::recovery as wire;
use belay_api::time::timestamp;

use super::{number, text};
use crate::rules::effect::{Attempt, Effect};

/// Without its payload, so that no receipt stores that again.
pub fn effect(task: &str, effect: &Effect) -> wire::Effect {
    show(task, effect, String::new())
}

pub fn effect_with_payload(task: &str, effect: &Effect) -> wire::Effect {
    show(task, effect, effect.description.payload.clone().unwrap_or_default())
}

fn show(task: &str, effect: &Effect, payload: String) -> wire::Effect {
    let described = &effect.description;
    wire::Effect {
        id: effect.id.to_string(),
        task_id: task.into(),
        key: effect.key.clone(),
        description: Some(wire::EffectDescription {
            kind: described.kind.into(),
            connection_id: text(described.connection.as_ref()),
            summary: described.summary.clone(),
            payload,
            question_id: text(described.question.as_ref()),
            phases: described.phases.clone(),
            mailbox: text(described.mailbox.as_ref()),
            message_id: text(described.message_id.as_ref()),
        }),
        state: effect.state.standing().into(),
        version: effect.version,
        phase: text(effect.phase()),
        results: effect.results.clone(),
        attempt: effect.latest.as_ref().map(attempt),
        attempts_used: effect.used,
        attempts_allowed: effect.allowed,
        due_time: effect.state.due().map(timestamp),
        queued: effect.queued,
        may_be_duplicated: effect.may_be_duplicated,
        create_time: Some(timestamp(effect.created_at)),
        operations: Vec::new(),
    }
}

pub fn attempt(attempt: &Attempt) -> wire::EffectAttempt {
    let (end, decided) = (attempt.end.as_ref(), attempt.decided.as_ref());
    wire::EffectAttempt {
        number: attempt.number,
        phase: text(attempt.phase.as_ref()),
        sender: attempt.sender.clone(),
        run_id: text(attempt.run),
        begin_time: Some(timestamp(attempt.began_at)),
        outcome: number(end.map(|end| end.outcome)),
        end_time: end.map(|end| timestamp(end.at)),
        text: text(end.map(|end| &end.text)),
        decision: number(decided.map(|decided| decided.decision)),
        decider: text(decided.map(|decided| &decided.person)),
        note: text(decided.map(|decided| &decided.note)),
    }
}
