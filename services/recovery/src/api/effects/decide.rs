//! `ResolveEffect`, `ReplayEffect` and `ResolveEmail`. An email is verified with no transaction open, and judged again
//! under the task's lock.

use belay_api::Refusal;
use belay_api::recovery::*;
use belay_service::guard::{Caller, Op, Permit, op};
use belay_service::receipt::Receipt;
use belay_service::{Result, input};
use prost::Name;

use super::{describe, shown};
use crate::api::Api;
use crate::api::access::asker;
use crate::rules::effect::decide::{self, Seen};
use crate::rules::effect::email::Claim;
use crate::rules::effect::{Decided, Decision};
use crate::store::Load;

/// A decision whose caller may make it, and whose input is well formed.
struct Asked<O> {
    permit: Permit<O>,
    task: String,
    seen: Seen,
    decided: Decided,
    own: Receipt,
    identical: Receipt,
}

/// What all three requests have.
struct Parts<'a, R> {
    request: &'a R,
    /// The request without its id and its note, which a repeat may change.
    gist: R,
    request_id: &'a str,
    target: EffectTarget,
    note: &'a str,
}

macro_rules! parts {
    ($request:ident) => {{
        let mut gist = $request.clone();
        (gist.request_id, gist.note) = Default::default();
        let target = $request.target.clone().unwrap_or_default();
        Parts { request: &$request, gist, request_id: &$request.request_id, target, note: &$request.note }
    }};
}

fn one_of(asked: i32, allowed: &[Decision], names: &str) -> Result<Decision, Refusal> {
    let decision = Decision::from_wire(asked).filter(|decision| allowed.contains(decision));
    decision.ok_or_else(|| input::invalid("decision", format!("be {names}")))
}

impl Api {
    pub(super) async fn resolve_effect(
        &self,
        caller: Caller,
        request: ResolveEffectRequest,
    ) -> Result<ResolveEffectResponse> {
        let allowed = [Decision::MarkDelivered, Decision::Cancel, Decision::RetryAnyway];
        let decision = one_of(request.decision, &allowed, "mark delivered, cancel or retry anyway");
        let asked = self.ask::<op::ResolveEffect>(&caller, parts!(request), decision).await?;
        Ok(ResolveEffectResponse { effect: Some(self.decide(&asked, &describe::text(&request.result)).await?) })
    }

    pub(super) async fn replay_effect(
        &self,
        caller: Caller,
        request: ReplayEffectRequest,
    ) -> Result<ReplayEffectResponse> {
        let asked = self.ask::<op::ReplayEffect>(&caller, parts!(request), Ok(Decision::Replay)).await?;
        Ok(ReplayEffectResponse { effect: Some(self.decide(&asked, "").await?) })
    }

    pub(super) async fn resolve_email(
        &self,
        caller: Caller,
        request: ResolveEmailRequest,
    ) -> Result<ResolveEmailResponse> {
        let decision = one_of(request.decision, &[Decision::Sent, Decision::Failed], "sent or failed");
        let asked = self.ask::<op::ResolveEmail>(&caller, parts!(request), decision).await?;
        if asked.decided.decision == Decision::Failed {
            return Ok(ResolveEmailResponse { effect: Some(self.decide(&asked, "").await?) });
        }
        let mailbox = input::optional_id("mailbox", request.mailbox.trim())?;
        let message_id = describe::message_id("message_id", &request.message_id)?;
        let (store, actor) = (self.store.open(&asked.permit), asked.permit.actor());

        let mut locked = store.lock(&actor, Load::effect(&asked.task, &asked.seen.key, None)).await?;
        if let Some(first) = locked.first_reply(&[&asked.own, &asked.identical]).await? {
            return Ok(ResolveEmailResponse { effect: Some(first) });
        }
        let effect = decide::check(locked.state(), &asked.seen, Decision::Sent)?.clone();
        drop(locked);

        let connection =
            store.connection(actor.company, effect.description.connection.as_deref().unwrap_or_default(), None).await?;
        let claim = Claim::new(&effect, &connection, (mailbox.as_ref(), message_id.as_ref()))?;
        claim.check(&self.verifiers.open(&asked.permit).find(actor.company, &connection.id, &claim).await?)?;
        Ok(ResolveEmailResponse { effect: Some(self.decide(&asked, &claim.message_id).await?) })
    }

    /// Decisions are rare and weighty, so the caller's rights are read anew.
    async fn ask<O: Op>(
        &self,
        caller: &Caller,
        parts: Parts<'_, impl Name>,
        decision: Result<Decision, Refusal>,
    ) -> Result<Asked<O>> {
        let target = parts.target;
        let permit = self.permit_task::<O>(&caller.fresh(), &target.task_id).await?;
        let (actor, person) = (permit.actor(), asker(permit.principal()).author.name);
        Ok(Asked {
            own: Receipt::new(&actor, parts.request_id, parts.request)?,
            identical: Receipt::of_content(actor.company, &parts.gist),
            decided: Decided { decision: decision?, person, note: input::note("note", parts.note)? },
            seen: Seen {
                key: input::id("target.key", &target.key)?,
                connection: input::optional_id("target.connection_id", &target.connection_id)?,
                attempt: target.attempt,
                phase: input::optional_id("target.phase", &target.phase)?,
                version: Some(target.version).filter(|version| *version != 0),
            },
            task: target.task_id,
            permit,
        })
    }

    async fn decide<O>(&self, asked: &Asked<O>, result: &str) -> Result<Effect> {
        let Asked { permit, task, seen, decided, own, identical } = asked;
        let (actor, receipts) = (permit.actor(), [own, identical]);
        let decide = self.store.open(permit).command_once(
            &actor,
            Load::effect(task, &seen.key, None),
            &receipts,
            |state, moment| decide::decide(state, moment, seen, decided, result),
            |state, ()| shown(state, &seen.key).unwrap_or_default(),
        );
        decide.await
    }
}
