//! A desk with a connector, and the calls about one effect.

use std::ops::{Deref, DerefMut};

use belay_api::Reason;
use belay_api::recovery::*;
use belay_api::time::from_timestamp;
use belay_client::{EffectClient, request_id};
use tonic::{Code, Status};

use crate::support::deciding::{Desk, PATIENT, plain};
use crate::support::eventually;
use crate::support::input::{connection, connector, put_connection};
use crate::support::platform::Platform;

/// In seconds. Each is too long to pass unless a test steers the clock.
pub const LEASE: u64 = 36_000;
pub const DELAY: u64 = 600;
pub const REDELIVERY: u64 = 3_600;

pub struct Ledger {
    desk: Desk,
    pub connector: Platform,
}

impl Deref for Ledger {
    type Target = Desk;

    fn deref(&self) -> &Desk {
        &self.desk
    }
}

impl DerefMut for Ledger {
    fn deref_mut(&mut self) -> &mut Desk {
        &mut self.desk
    }
}

/// Names an effect, whether or not it is recorded yet.
#[derive(Clone)]
pub struct Entry {
    pub task: String,
    pub key: String,
    pub description: EffectDescription,
}

pub fn client(caller: &Platform) -> EffectClient {
    caller.recovery.effects(&caller.token)
}

impl Ledger {
    pub async fn start() -> Self {
        let times = format!("effect_lease = '{LEASE}s'\neffect_delay = '{DELAY}s'\nredeliver_after = '{REDELIVERY}s'");
        let desk =
            Desk::with(&format!("{PATIENT}continuation_delay = '0s'\nunclaimed_after = '10000h'\n{times}")).await;
        Self { connector: connector(&desk.deployment).await, desk }
    }

    /// Makes a task and a connection of one name, and describes a chat post of theirs.
    pub async fn entry(&self, task: &str) -> Entry {
        self.platform.put(task, plain()).await;
        put_connection(&self.connector, connection(task)).await.unwrap();
        Entry::post(task, task, "hello")
    }

    pub async fn queued(&self, task: &str) -> Entry {
        let entry = self.entry(task).await;
        entry.queue(&self.platform).await.unwrap();
        entry
    }

    /// An effect that its connector is sending.
    pub async fn sending(&self, task: &str) -> Entry {
        let entry = self.queued(task).await;
        entry.take(&self.connector).await.unwrap();
        entry
    }

    /// An effect whose first attempt ended so.
    pub async fn ended(&self, task: &str, outcome: SendOutcome) -> (Entry, Effect) {
        let entry = self.queued(task).await;
        let effect = self.attempt(&entry, "", outcome).await;
        (entry, effect)
    }

    /// Has the connector make one attempt at a phase.
    pub async fn attempt(&self, entry: &Entry, phase: &str, outcome: SendOutcome) -> Effect {
        let leave = begin(&self.connector, entry.taking(phase)).await.unwrap();
        assert!(leave.send);
        entry.complete(&self.connector, number(&leave.effect.unwrap()), outcome).await.unwrap()
    }

    pub async fn effect(&self, entry: &Entry) -> Effect {
        entry.get(&self.platform).await.unwrap().effect.unwrap()
    }

    /// How each attempt ended.
    pub async fn history(&self, entry: &Entry) -> Vec<SendOutcome> {
        entry.get(&self.platform).await.unwrap().attempts.iter().map(EffectAttempt::outcome).collect()
    }

    pub async fn until(&self, entry: &Entry, holds: impl Fn(&Effect) -> bool) -> Effect {
        eventually(&format!("effect {:?}", entry.key), async || holds(&self.effect(entry).await)).await;
        self.effect(entry).await
    }

    /// Waits until each client has found a restarted recovery service.
    pub async fn answers_again(&self) {
        for caller in [&self.platform, &self.owner, &self.connector] {
            let is_refused = |status: Status| status.code() == Code::NotFound;
            eventually("a reply", async || caller.try_get("no such task").await.is_err_and(is_refused)).await;
        }
    }

    /// Steers the clock until a pending effect is due, or a sending one's lease has lapsed.
    pub async fn reach_due_time(&mut self, entry: &Entry) -> Effect {
        let due = self.effect(entry).await.due_time.unwrap();
        self.settle().await;
        self.deployment.steer_to(due).await;
        self.settle().await;
        self.effect(entry).await
    }

    /// The reason of a call that must be refused, and change neither the effect, its attempts nor its task.
    pub async fn refuses<T>(&self, entry: &Entry, call: impl Future<Output = Result<T, Status>>) -> Reason {
        let before = entry.get(&self.platform).await.ok();
        let reason = self.refusal(&entry.task, call).await;
        assert_eq!(entry.get(&self.platform).await.ok(), before);
        reason
    }

    /// The same, for the owner's decision.
    pub async fn undecided(&self, entry: &Entry, target: EffectTarget, decision: EffectDecision) -> Reason {
        self.refuses(entry, decide(&self.owner, target, decision)).await
    }

    /// The owner's decision on the effect as it stands.
    pub async fn decide(&self, entry: &Entry, decision: EffectDecision) -> Effect {
        decide(&self.owner, target(&self.effect(entry).await), decision).await.unwrap()
    }
}

impl Entry {
    /// A chat post whose key is its payload.
    pub fn post(task: &str, connection: &str, payload: &str) -> Self {
        let description = EffectDescription {
            kind: EffectKind::ChatPost.into(),
            connection_id: connection.into(),
            summary: "a greeting".into(),
            payload: payload.into(),
            ..Default::default()
        };
        Self { task: task.into(), key: payload.into(), description }
    }

    pub fn keyed(&self, key: impl ToString) -> Self {
        Self { key: key.to_string(), ..self.clone() }
    }

    pub fn with(&self, change: impl FnOnce(&mut EffectDescription)) -> Self {
        let mut changed = self.clone();
        change(&mut changed.description);
        changed
    }

    pub fn queueing(&self) -> QueueEffectRequest {
        let Self { task, key, description } = self.clone();
        QueueEffectRequest { request_id: request_id(), task_id: task, key, description: Some(description) }
    }

    pub async fn queue(&self, caller: &Platform) -> Result<Effect, Status> {
        Ok(client(caller).queue_effect(self.queueing()).await?.into_inner().effect.unwrap())
    }

    /// What a connector asks about an offer.
    pub fn taking(&self, phase: &str) -> BeginEffectRequest {
        let (task_id, key) = (self.task.clone(), self.key.clone());
        BeginEffectRequest { request_id: request_id(), task_id, key, phase: phase.into(), ..Default::default() }
    }

    pub async fn take(&self, caller: &Platform) -> Result<BeginEffectResponse, Status> {
        begin(caller, self.taking("")).await
    }

    /// What somebody asks who sends for themselves.
    pub fn beginning(&self) -> BeginEffectRequest {
        BeginEffectRequest { description: Some(self.description.clone()), ..self.taking("") }
    }

    pub async fn begin(&self, caller: &Platform) -> Result<BeginEffectResponse, Status> {
        begin(caller, self.beginning()).await
    }

    pub async fn renew(&self, caller: &Platform, attempt: u32) -> Result<(), Status> {
        let request = RenewEffectRequest { task_id: self.task.clone(), key: self.key.clone(), attempt };
        client(caller).renew_effect(request).await.map(drop)
    }

    pub fn completion(&self, attempt: u32, outcome: SendOutcome) -> CompleteEffectRequest {
        CompleteEffectRequest {
            request_id: request_id(),
            task_id: self.task.clone(),
            key: self.key.clone(),
            attempt,
            outcome: outcome.into(),
            text: format!("attempt {attempt}"),
            retry_after: None,
        }
    }

    pub async fn complete(&self, caller: &Platform, attempt: u32, outcome: SendOutcome) -> Result<Effect, Status> {
        complete(caller, self.completion(attempt, outcome)).await
    }

    pub async fn get(&self, caller: &Platform) -> Result<GetEffectResponse, Status> {
        let request = GetEffectRequest { task_id: self.task.clone(), key: self.key.clone() };
        Ok(client(caller).get_effect(request).await?.into_inner())
    }
}

pub async fn begin(caller: &Platform, request: BeginEffectRequest) -> Result<BeginEffectResponse, Status> {
    Ok(client(caller).begin_effect(request).await?.into_inner())
}

pub async fn complete(caller: &Platform, request: CompleteEffectRequest) -> Result<Effect, Status> {
    Ok(client(caller).complete_effect(request).await?.into_inner().effect.unwrap())
}

/// Calls ReplayEffect or ResolveEffect, whichever takes the decision.
pub async fn decide(caller: &Platform, target: EffectTarget, decision: EffectDecision) -> Result<Effect, Status> {
    let (request_id, target, note) = (request_id(), Some(target), "I looked".into());
    let effect = if decision == EffectDecision::Replay {
        client(caller).replay_effect(ReplayEffectRequest { request_id, target, note }).await?.into_inner().effect
    } else {
        let request =
            ResolveEffectRequest { request_id, target, decision: decision.into(), note, result: "as seen".into() };
        client(caller).resolve_effect(request).await?.into_inner().effect
    };
    Ok(effect.unwrap())
}

pub fn target(effect: &Effect) -> EffectTarget {
    EffectTarget {
        task_id: effect.task_id.clone(),
        key: effect.key.clone(),
        connection_id: effect.description.as_ref().unwrap().connection_id.clone(),
        attempt: number(effect),
        phase: effect.phase.clone(),
        version: effect.version,
    }
}

/// The number of its latest attempt.
pub fn number(effect: &Effect) -> u32 {
    effect.attempt.as_ref().map_or(0, |attempt| attempt.number)
}

/// The seconds from the end of a pending effect's latest attempt until it is due.
pub fn pause(effect: &Effect) -> u64 {
    assert_eq!(effect.state(), EffectState::Pending);
    let time = |time: Option<_>| from_timestamp(time.unwrap()).unwrap();
    (time(effect.due_time) - time(effect.attempt.as_ref().unwrap().end_time)).to_std().unwrap().as_secs()
}

pub fn keys(effects: &[Effect]) -> Vec<&str> {
    effects.iter().map(|effect| effect.key.as_str()).collect()
}
