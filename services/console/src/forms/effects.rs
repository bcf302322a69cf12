//! A person's decisions on an effect. Each names the attempt, phase and version that they saw.

use belay_api::authority::Operation;
use belay_api::recovery::*;

use super::sheet::{Choice, Field};
use super::subjects::{OnEffect, effect_target};
use super::{Done, Failure, Form, Offer, Pairs, Risk, Sent, Sheet};
use crate::{Problem, Visitor};

const DECISIONS: [Choice<EffectDecision>; 3] = [
    Choice {
        value: "delivered",
        means: EffectDecision::MarkDelivered,
        label: "Mark it delivered",
        hint: "You have seen that it happened.",
    },
    Choice {
        value: "cancel",
        means: EffectDecision::Cancel,
        label: "Cancel it",
        hint: "Whether or not it happened, nothing sends it again.",
    },
    Choice {
        value: "retry-anyway",
        means: EffectDecision::RetryAnyway,
        label: "Retry anyway",
        hint: "Send it once more, at the risk of a duplicate.",
    },
];

pub struct Resolve;

impl Form for Resolve {
    const OFFER: Offer =
        Offer { operation: Operation::ResolveEffect, path: "/forms/resolve-effect", label: "Resolve the effect" };
    type Subject = OnEffect;

    async fn sheet(_: &Visitor, on: &OnEffect) -> Result<Sheet, Problem> {
        let lead = if on.effect.phase.is_empty() {
            "This may or may not have happened, so Belay will not repeat it. Look where it was sent, then decide."
        } else {
            "This phase may or may not have happened. Marking it or retrying it concerns that phase alone: those \
             before it stay delivered. Cancelling ends the whole effect."
        };
        let result = Field::line("result", "Result")
            .hint("Optional, if it was delivered: what its sender would have reported, such as the id of a post.");
        Ok(Sheet::new(lead).ask(Field::one_of("decision", "Decision", &DECISIONS)).ask(result).ask(Field::note()))
    }

    fn risk(_: &Pairs) -> Option<Risk> {
        Some(Risk {
            warning: "If the first attempt did arrive, this happens twice, and Belay cannot take that back.",
            acknowledgement: "I accept the risk of a duplicate",
            only_with: Some(("decision", "retry-anyway")),
        })
    }

    async fn call(visitor: &Visitor, sent: &Sent) -> Result<Done, Failure> {
        let decision = sent.typed.chosen("decision", &DECISIONS)?;
        let request = ResolveEffectRequest {
            request_id: sent.request_id(),
            target: Some(effect_target(&sent.seen)?),
            decision: decision.into(),
            note: sent.typed.text("note"),
            result: if decision == EffectDecision::MarkDelivered { sent.typed.text("result") } else { String::new() },
        };
        let effect = visitor.effects().resolve_effect(request).await?.into_inner().effect.unwrap_or_default();
        Ok(match (decision, effect.state()) {
            (EffectDecision::RetryAnyway, _) => Done::RetriedAnyway,
            (EffectDecision::Cancel, _) => Done::EffectCancelled,
            (_, EffectState::Pending) => Done::PhaseDelivered,
            _ => Done::MarkedDelivered,
        })
    }
}

pub struct Replay;

impl Form for Replay {
    const OFFER: Offer =
        Offer { operation: Operation::ReplayEffect, path: "/forms/replay-effect", label: "Replay the effect" };
    type Subject = OnEffect;

    async fn sheet(_: &Visitor, _: &OnEffect) -> Result<Sheet, Problem> {
        Ok(Sheet::new("Its sender reported that it surely did not happen. It gets one more attempt.")
            .ask(Field::note()))
    }

    async fn call(visitor: &Visitor, sent: &Sent) -> Result<Done, Failure> {
        let (target, note) = (Some(effect_target(&sent.seen)?), sent.typed.text("note"));
        visitor.effects().replay_effect(ReplayEffectRequest { request_id: sent.request_id(), target, note }).await?;
        Ok(Done::Replayed)
    }
}

const VERDICTS: [Choice<EffectDecision>; 2] = [
    Choice {
        value: "sent",
        means: EffectDecision::Sent,
        label: "It was sent",
        hint: "Belay reads the mailbox, and takes this only if it finds the email filed as sent.",
    },
    Choice { value: "failed", means: EffectDecision::Failed, label: "It was not sent", hint: "This is final." },
];

pub struct ResolveEmail;

impl Form for ResolveEmail {
    const OFFER: Offer =
        Offer { operation: Operation::ResolveEmail, path: "/forms/resolve-email", label: "Resolve the email" };
    type Subject = OnEffect;

    async fn sheet(_: &Visitor, on: &OnEffect) -> Result<Sheet, Problem> {
        let EffectDescription { message_id, mailbox, .. } = on.effect.description.clone().unwrap_or_default();
        let message = Field::line("message-id", "Message-ID").hint("If it was sent: from the email's header.");
        let address = Field::line("mailbox", "Mailbox").hint("If it was sent: where you saw it. Empty means its own.");
        Ok(Sheet::new("This email may or may not have been sent. Look in the mailbox's sent mail, then decide.")
            .ask(Field::one_of("decision", "Decision", &VERDICTS))
            .ask(message.preset(message_id))
            .ask(address.preset(mailbox))
            .ask(Field::note()))
    }

    fn risk(_: &Pairs) -> Option<Risk> {
        Some(Risk {
            warning: "Belay cannot check this, and will never send this email. If it did go out and a run writes it \
                      anew, its reader gets it twice.",
            acknowledgement: "I have looked, and it was not sent",
            only_with: Some(("decision", "failed")),
        })
    }

    async fn call(visitor: &Visitor, sent: &Sent) -> Result<Done, Failure> {
        let decision = sent.typed.chosen("decision", &VERDICTS)?;
        let was_sent = decision == EffectDecision::Sent;
        let if_sent = |name| if was_sent { sent.typed.get(name).trim().into() } else { String::new() };
        let request = ResolveEmailRequest {
            request_id: sent.request_id(),
            target: Some(effect_target(&sent.seen)?),
            decision: decision.into(),
            note: sent.typed.text("note"),
            message_id: if_sent("message-id"),
            mailbox: if_sent("mailbox"),
        };
        visitor.effects().resolve_email(request).await?;
        Ok(if was_sent { Done::EmailSent } else { Done::EmailFailed })
    }
}
