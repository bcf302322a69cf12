//! A task's state as the API shows it. Every call shows it through here, so all views agree.

use belay_api::recovery as wire;
use belay_api::recovery::start_run_response::Outcome;
use belay_api::time::{duration, timestamp};
use belay_service::{Goal, RunId};

use crate::Settings;
use crate::rules::TaskState;
use crate::rules::action::{Action, ActionKind, Owner};
use crate::rules::continuation::{Cause, Continuation, ContinuationState, WaitReason};
use crate::rules::run::ResultState;
use crate::rules::save::{Save, SavePhase};
use crate::rules::start::Start;

pub struct View<'a> {
    state: &'a TaskState,
    settings: &'a Settings,
}

fn text(id: Option<impl ToString>) -> String {
    id.map(|id| id.to_string()).unwrap_or_default()
}

fn number(value: Option<impl Into<i32>>) -> i32 {
    value.map(Into::into).unwrap_or_default()
}

impl<'a> View<'a> {
    pub fn new(state: &'a TaskState, settings: &'a Settings) -> Self {
        Self { state, settings }
    }

    pub fn task(&self) -> wire::Task {
        let (task, facts) = (&self.state.task, &self.state.task.facts);
        let open_actions = self.state.actions.iter().filter(|action| action.outcome.is_none());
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
            }),
            stopped: task.stopped,
            starting_run_id: text(self.state.live_run().map(|run| run.id).filter(|id| Some(*id) != task.latest_run)),
            episode: task.episode.map(|episode| wire::Episode {
                continuations_used: episode.used,
                continuations_allowed: episode.allowed,
                repairs_used: episode.repairs,
            }),
            latest_run: task.latest_run.and_then(|run| self.run(run)),
            continuation: self.state.open_continuation().map(|open| self.continuation(open)),
            actions: open_actions.map(|action| self.action(action)).collect(),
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
        let is_repair = continuation.cause == Cause::Repair;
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
            instruction: number(is_repair.then_some(wire::Instruction::NameNextStep)),
        }
    }

    fn wait(&self, continuation: &Continuation) -> Option<wire::Wait> {
        let ContinuationState::Waiting(reason) = continuation.state else { return None };
        let line = match reason {
            WaitReason::Workspace => self.state.line(self.state.task.facts.workspace),
            WaitReason::Overlap => self.state.line(continuation.overlap),
            WaitReason::Delay | WaitReason::Save => None,
        };
        let holder = line.and_then(|line| line.holder.as_ref());
        let first = line.and_then(|line| line.first.as_ref());
        Some(wire::Wait {
            reason: reason.into(),
            until_time: (reason == WaitReason::Delay).then(|| timestamp(continuation.not_before)),
            ahead_task_id: text(holder.map(|holder| &holder.task).or(first.map(|first| &first.task))),
            holder_run_id: text(holder.map(|holder| holder.run)),
        })
    }

    pub fn action(&self, action: &Action) -> wire::Action {
        let record = wire::Action {
            id: action.id.to_string(),
            task_id: self.state.task.id.clone(),
            run_id: action.run.to_string(),
            kind: action.kind.into(),
            evidence: action.evidence.clone(),
            owner: action.owner.into(),
            return_agent_id: action.return_agent.clone(),
            open_time: Some(timestamp(action.opened_at)),
            outcome: number(action.outcome),
            ..Default::default()
        };
        let save = self.state.run(action.run).and_then(|run| run.save.as_ref());
        match save {
            _ if action.outcome.is_some() => record,
            Some(save) if action.kind == ActionKind::Save => self.save_action(save, record),
            _ => self.episode_action(action, record),
        }
    }

    fn save_action(&self, save: &Save, record: wire::Action) -> wire::Action {
        let next_step = match (save.state.phase(), save.goal) {
            (SavePhase::Running, Goal::Save) => "Belay is saving the files.",
            (SavePhase::Running, Goal::Fallback | Goal::Capture) => "Belay is attaching the run's changes.",
            (SavePhase::Running | SavePhase::Scheduled, Goal::Release) => "Belay is closing the save.",
            (SavePhase::Scheduled, Goal::Save) => "Belay tries again.",
            (SavePhase::Scheduled, Goal::Fallback | Goal::Capture) => "Belay attaches the run's changes.",
            (SavePhase::AwaitingEvidence, Goal::Save) => "Belay tries again, and sooner if the stop is proven.",
            (SavePhase::AwaitingEvidence, _) => {
                "The hold stays until the copier is proven stopped: stop it, or call ConfirmOwnerStop."
            }
            (SavePhase::Exhausted, _) if save.rearms < self.rearms_allowed() => {
                "Belay tries again with a re-arm. RetryTask tries now."
            }
            (SavePhase::Exhausted, _) => "Belay attaches the run's changes and frees the hold.",
            (SavePhase::Owed, _) => {
                "The hold is free and the sandbox is kept. RetryTask captures it again; RecordFileRepair closes this."
            }
            (SavePhase::Lost, _) => "ReconstructWorkspace acknowledges the loss, and lets the task go on.",
            (SavePhase::Complete, _) => "",
        };
        wire::Action {
            attempts_used: save.attempts,
            attempts_allowed: self.settings.save_attempts.get(),
            rearms_used: save.rearms,
            rearms_allowed: self.rearms_allowed(),
            due_time: save.tries_again().map(timestamp),
            next_step: next_step.into(),
            ..record
        }
    }

    fn episode_action(&self, action: &Action, record: wire::Action) -> wire::Action {
        let (attempts_used, attempts_allowed) = match (self.state.task.episode, action.kind) {
            (Some(episode), ActionKind::FailedRun) => (episode.used, episode.allowed),
            (Some(episode), ActionKind::NoNextStep) => (episode.repairs, self.settings.repairs.into()),
            _ => (0, 0),
        };
        let continuation = self.state.open_continuation();
        let next_step = match (action.owner, continuation) {
            (Owner::Board, _) if action.kind == ActionKind::UnknownOutcome => {
                "A person finds out what the run did, and then calls ReopenTask. RetryTask does not replay it."
            }
            (Owner::Board, _) => "A person decides: RetryTask runs it once more, and ReopenTask gives it a new budget.",
            (Owner::System, Some(open)) if open.is_offered() => "The platform starts the continuation.",
            (Owner::System, Some(_)) => "Belay offers the continuation when its wait is over.",
            (Owner::System, None) => "The continuation has started.",
        };
        let due_time = continuation.and_then(|open| self.wait(open)?.until_time);
        wire::Action { attempts_used, attempts_allowed, due_time, next_step: next_step.into(), ..record }
    }
}

fn attachment_ids(save: &Save) -> Vec<String> {
    save.settlement.iter().flat_map(|settlement| &settlement.attachments).map(ToString::to_string).collect()
}
