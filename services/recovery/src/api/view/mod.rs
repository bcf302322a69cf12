//! A task's state as the API shows it. Every call shows it through here, so all views agree.

mod action;
mod effect;
mod input;

use std::sync::Arc;

use belay_api::authority::{Principal, PrincipalKind};
use belay_api::recovery as wire;
use belay_api::recovery::start_run_response::Outcome;
use belay_api::time::{duration, timestamp};
use belay_service::RunId;

pub use self::effect::{attempt, effect, effect_with_payload};
pub use self::input::{conversation, message};
use super::access;
use crate::Settings;
use crate::rules::TaskState;
use crate::rules::admission::holding_gate;
use crate::rules::continuation::{Continuation, WaitReason};
use crate::rules::gate::Gate;
use crate::rules::resolve::Asker;
use crate::rules::run::{Reconciliation, ResultState};
use crate::rules::save::Save;
use crate::rules::start::Start;

pub struct View<'a> {
    state: &'a TaskState,
    settings: &'a Arc<Settings>,
    /// Whose operations its actions list.
    viewer: Option<Asker>,
}

pub fn text(id: Option<impl ToString>) -> String {
    id.map(|id| id.to_string()).unwrap_or_default()
}

pub fn number(value: Option<impl Into<i32>>) -> i32 {
    value.map(Into::into).unwrap_or_default()
}

impl<'a> View<'a> {
    pub fn new(state: &'a TaskState, settings: &'a Arc<Settings>) -> Self {
        Self { state, settings, viewer: None }
    }

    /// Lists on each action what a person or an agent could ask for. Authority has yet to say what they may.
    pub fn for_caller(self, caller: &Principal) -> Self {
        let acts = matches!(caller.kind(), PrincipalKind::Person | PrincipalKind::Agent | PrincipalKind::Run);
        Self { viewer: acts.then(|| access::asker(caller)), ..self }
    }

    pub fn task(&self) -> wire::Task {
        let (task, facts) = (&self.state.task, &self.state.task.facts);
        let standing = self.state.actions.iter().filter(|action| action.stands());
        wire::Task {
            id: task.id.clone(),
            version: task.version,
            facts: Some(wire::TaskFacts {
                title: facts.title.clone(),
                status: facts.status.into(),
                agent_id: text(facts.agent.as_ref()),
                workspace_id: text(facts.workspace),
                pool: facts.pool.clone(),
                retry_policy: Some(wire::RetryPolicy {
                    continuations: facts.retry.continuations,
                    delay: facts.retry.delay.map(duration),
                }),
                time_limit: facts.time_limit.map(duration),
                responsible_person: text(facts.access.responsible_person.as_ref()),
                parent_id: text(facts.parent.as_ref()),
                private: facts.access.private,
                grantees: facts.access.grantees.clone(),
                project: text(facts.project.as_ref()),
                provider_account: text(facts.provider_account.as_ref()),
                blocker_ids: facts.blockers.clone(),
                question_id: text(facts.pending.question.as_ref()),
                approval_id: text(facts.pending.approval.as_ref()),
                reviewer: text(facts.pending.reviewer.as_ref()),
                assignee_person: text(facts.person.as_ref()),
                monitor_time: facts.monitor_at.map(timestamp),
                unsafe_to_repeat: facts.unsafe_to_repeat,
            }),
            stopped: task.stopped,
            decisions: task.decisions,
            starting_run_id: text(self.state.live_run().map(|run| run.id).filter(|id| Some(*id) != task.latest_run)),
            episode: task.episode.map(|episode| wire::Episode {
                continuations_used: episode.used,
                continuations_allowed: episode.allowed,
                repairs_used: episode.repairs,
                rate_limits: episode.rate_limits,
                outage_failures: episode.excused,
            }),
            latest_run: task.latest_run.and_then(|run| self.run(run)),
            continuation: self.state.open_continuation().map(|open| self.continuation(open)),
            actions: standing.map(|action| self.action(action)).collect(),
            conversation: task.conversation.as_ref().map(conversation),
            waiting_messages: crate::rules::input::waiting(self.state).count().try_into().unwrap_or(u32::MAX),
            unknown_effect_keys: crate::rules::effect::unknown(self.state).map(|it| it.key.clone()).collect(),
        }
    }

    pub fn run(&self, id: RunId) -> Option<wire::Run> {
        let run = self.state.run(id)?;
        let ended = run.ended();
        let result = ended.and_then(|ended| ended.result);
        Some(wire::Run {
            id: id.to_string(),
            task_id: self.state.task.id.clone(),
            agent_id: run.agent.clone(),
            attempt: run.attempt,
            continuation_id: run.continuation.to_string(),
            state: run.state.phase().into(),
            start_time: Some(timestamp(run.started_at)),
            end_time: ended.map(|ended| timestamp(ended.at)),
            ending: number(ended.map(|ended| ended.ending)),
            text: text(ended.map(|ended| &ended.text)),
            next_step: number(result.map(|(next_step, _)| next_step)),
            result_state: number(result.map(|(_, state)| state)),
            workspace_id: text(run.workspace),
            epoch: run.epoch.unwrap_or_default(),
            save: run.save.as_ref().map(|save| self.save(save)),
            reported: ended.is_some_and(|ended| ended.reported),
            attested: ended.is_some_and(|ended| ended.attested),
            reconciliations: run.reconciliations.iter().map(reconciliation).collect(),
        })
    }

    fn save(&self, save: &Save) -> wire::Save {
        let settlement = save.settlement.as_ref();
        wire::Save {
            state: save.state.phase().into(),
            generation: save.generation,
            revision: save.revision,
            attempts_used: save.attempts,
            attempts_allowed: self.settings.save_attempts.get(),
            due_time: save.tries_again().map(timestamp),
            failure: text(save.failure.as_ref().map(|failure| &failure.text)),
            outcome: number(settlement.map(|settlement| settlement.outcome)),
            proof: number(save.proof),
            snapshot_id: text(settlement.and_then(|settlement| settlement.snapshot.as_ref())),
            changes: settlement.map(|settlement| settlement.changes),
            attachment_ids: attachment_ids(save),
            goal: save.goal.into(),
            rearms_used: save.rearms,
            rearms_allowed: self.rearms_allowed(),
        }
    }

    fn rearms_allowed(&self) -> u32 {
        self.settings.rearm_delays.len().try_into().unwrap_or(u32::MAX)
    }

    pub fn start(&self, start: Start) -> wire::StartRunResponse {
        let continuation = |id| self.state.continuation(id).map(|continuation| self.continuation(continuation));
        let outcome = match start {
            Start::Run(run) => Some(Outcome::Started(wire::Started {
                run: self.run(run),
                continuation: self.state.run(run).and_then(|run| continuation(run.continuation)),
                ..Default::default()
            })),
            Start::Queued(id) => continuation(id).map(Outcome::Queued),
        };
        wire::StartRunResponse { outcome }
    }

    pub fn continuation(&self, continuation: &Continuation) -> wire::Continuation {
        let source = continuation.source.and_then(|run| self.state.run(run));
        let ended = source.and_then(|run| run.ended());
        let save = source.and_then(|run| run.save.as_ref());
        let mut attachment_ids = save.map(attachment_ids).unwrap_or_default();
        attachment_ids.retain(|own| continuation.given.iter().all(|given| given.to_string() != *own));
        attachment_ids.extend(continuation.given.iter().map(ToString::to_string));
        let unapplied = ended.and_then(|ended| ended.result).filter(|(_, result)| *result == ResultState::HandedOver);
        wire::Continuation {
            id: continuation.id.to_string(),
            task_id: self.state.task.id.clone(),
            cause: continuation.cause.into(),
            attempt: continuation.attempt,
            wait: self.wait(continuation),
            source_run_id: text(continuation.source),
            source_ending: number(ended.map(|ended| ended.ending)),
            source_text: text(ended.map(|ended| &ended.text)),
            attachment_ids,
            source_files: number(save.and_then(|save| save.settlement.as_ref()).map(|settlement| settlement.outcome)),
            unapplied_next_step: number(unapplied.map(|(next_step, _)| next_step)),
            instruction: number(continuation.instruction),
            messages: Vec::new(),
            request_message_id: text(continuation.request),
            effects: Vec::new(),
            effects_cut: false,
            reconciliation: source.and_then(|run| run.reconciliations.last()).map(reconciliation),
        }
    }

    fn wait(&self, continuation: &Continuation) -> Option<wire::Wait> {
        let wait = continuation.wait()?;
        let mut shown = wire::Wait { reason: wait.reason.into(), ..Default::default() };
        match wait.reason {
            WaitReason::Delay => shown.until_time = Some(timestamp(continuation.not_before)),
            WaitReason::Workspace | WaitReason::Overlap => {
                let workspace = if wait.reason == WaitReason::Overlap {
                    continuation.overlap
                } else {
                    self.state.task.facts.workspace
                };
                let line = self.state.line(workspace);
                shown.ahead_task_id = text(line.and_then(|line| line.ahead()));
                shown.holder_run_id = text(line.and_then(|line| line.holder.as_ref()).map(|holder| holder.run));
            }
            WaitReason::Blocker => shown.ahead_task_id = text(wait.key.as_ref()),
            WaitReason::Gate => {
                shown.gate = holding_gate(self.state).or(self.state.around.gates.first()).map(gate);
                shown.until_time = shown.gate.as_ref().and_then(|gate| gate.until_time);
            }
            WaitReason::Save | WaitReason::Question | WaitReason::Approval | WaitReason::Review => {}
            WaitReason::AgentLimit | WaitReason::CompanyLimit | WaitReason::Effect => {}
        }
        Some(shown)
    }
}

pub fn gate(gate: &Gate) -> wire::Gate {
    wire::Gate {
        scope: gate.scope.into(),
        key: gate.key.clone(),
        kind: gate.kind.into(),
        reason: gate.reason.clone(),
        until_time: gate.until.map(timestamp),
        person: text(gate.person.as_ref()),
        outage: gate.outage.map(|outage| wire::Outage {
            start_time: Some(timestamp(outage.began)),
            phase: outage.phase.into(),
            next_time: Some(timestamp(outage.next)),
            failed_probes: outage.failed_probes,
        }),
    }
}

fn reconciliation(said: &Reconciliation) -> wire::Reconciliation {
    let Reconciliation { execution, evidence, person, at } = said.clone();
    wire::Reconciliation { execution: execution.into(), evidence, person, time: Some(timestamp(at)) }
}

fn attachment_ids(save: &Save) -> Vec<String> {
    save.settlement.iter().flat_map(|settlement| &settlement.attachments).map(ToString::to_string).collect()
}
