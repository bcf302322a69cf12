//! A person's decisions on an effect. Each is about one attempt and is kept with it, so of competing ones, one wins.

use belay_api::{Reason, Refusal};

use super::{Decided, Decision, Effect, EffectKind, EffectState, Standing, check_question};
use crate::rules::{EventKind, Moment, TaskState, note};

/// An effect as its caller saw it.
#[derive(Clone, Debug)]
pub struct Seen {
    pub key: String,
    pub connection: Option<String>,
    pub attempt: u32,
    pub phase: Option<String>,
    pub version: Option<u64>,
}

/// Whether the effect's kind and state allow a decision.
pub fn check_usable(state: &TaskState, effect: &Effect, decision: Decision) -> Result<(), Refusal> {
    let is_email = effect.description.kind == EffectKind::Email;
    let wrong_call = |why| Err(Reason::WrongCause.because(format!("effect {:?} {why}", effect.key)));
    let needed = match decision {
        Decision::MarkDelivered | Decision::Cancel | Decision::RetryAnyway if is_email => {
            return wrong_call("is an email: call ResolveEmail");
        }
        Decision::Sent | Decision::Failed if !is_email => return wrong_call("is not an email: call ResolveEffect"),
        Decision::Replay if effect.is_staged() => {
            return wrong_call("is staged: ResolveEffect settles an unknown phase, and a new send needs a new key");
        }
        Decision::Replay => Standing::Failed,
        Decision::MarkDelivered | Decision::Cancel | Decision::RetryAnyway | Decision::Sent | Decision::Failed => {
            Standing::Unknown
        }
    };
    if effect.state.standing() != needed || effect.is_final() {
        return Err(effect.refusal());
    }
    match decision {
        Decision::RetryAnyway | Decision::Replay => check_question(state, &effect.description),
        Decision::MarkDelivered | Decision::Cancel | Decision::Sent | Decision::Failed => Ok(()),
    }
}

pub fn check<'a>(state: &'a TaskState, seen: &Seen, decision: Decision) -> Result<&'a Effect, Refusal> {
    let (effect, key) = (state.effect(&seen.key)?, &seen.key);
    if effect.description.connection != seen.connection {
        return Err(Reason::WrongConnection
            .because(format!("effect {key:?} is not that connection's: GetEffect names its own")));
    }
    check_usable(state, effect, decision)?;
    let now = if effect.phase() != seen.phase.as_ref() {
        effect.phase().map_or("has no phases".into(), |phase| format!("is in phase {phase:?}"))
    } else if effect.attempts() != seen.attempt {
        format!("is at attempt {}", effect.attempts())
    } else if seen.version.map_or(effect.is_staged(), |version| version != effect.version) {
        format!("is at version {}", effect.version)
    } else {
        return Ok(effect);
    };
    Err(Reason::EffectStale.because(format!("effect {key:?} {now}: read it with GetEffect and decide again")))
}

/// `result` is for a decision that delivers. That an email was sent must have been verified.
pub fn decide(
    state: &mut TaskState,
    moment: &mut Moment,
    seen: &Seen,
    decided: &Decided,
    result: &str,
) -> Result<(), Refusal> {
    check(state, seen, decided.decision)?;
    let effect = state.effect_mut(&seen.key)?;
    if let Some(attempt) = &mut effect.latest {
        attempt.decided = Some(decided.clone());
    }
    let said = note::with_reason(note::decision(decided.decision), &decided.note);
    moment.record(EventKind::EffectDecided, None, note::effect(effect, &said));
    match decided.decision {
        Decision::MarkDelivered | Decision::Sent => effect.deliver(moment, result.into()),
        Decision::Cancel => effect.advance(EffectState::Cancelled),
        Decision::Failed => effect.advance(EffectState::Failed),
        Decision::RetryAnyway | Decision::Replay => {
            effect.may_be_duplicated |= decided.decision == Decision::RetryAnyway;
            effect.allowed = effect.used + 1;
            effect.advance(EffectState::Pending { due: moment.now });
        }
    }
    Ok(())
}
