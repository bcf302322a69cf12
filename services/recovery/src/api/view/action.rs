//! An action as the API shows it.

use belay_api::recovery as wire;
use belay_api::recovery::ActionProgress;
use belay_api::time::{from_timestamp, timestamp};
use belay_service::{Goal, Time};

use super::{View, number, text};
use crate::rules::action::{Action, ActionCause, ActionKind, ActionOutcome, Owner};
use crate::rules::continuation::WaitReason;
use crate::rules::due::GRACE;
use crate::rules::save::{Save, SavePhase};
use crate::rules::{episode, usable};

impl View<'_> {
    pub fn action(&self, action: &Action) -> wire::Action {
        let (owner, owner_agent) = match &action.owner {
            Owner::System => (wire::Owner::System, None),
            Owner::Board => (wire::Owner::Board, None),
            Owner::Agent(agent) => (wire::Owner::Agent, Some(agent)),
        };
        let operations =
            self.viewer.iter().flat_map(|viewer| usable::on_action(self.state, self.settings, action, viewer));
        let record = wire::Action {
            id: action.id.to_string(),
            task_id: self.state.task.id.clone(),
            run_id: text(action.run),
            kind: action.kind().into(),
            cause: action.cause.into(),
            evidence: action.evidence.clone(),
            owner: owner.into(),
            owner_agent_id: text(owner_agent),
            return_agent_id: action.return_agent.clone(),
            repair_task_id: text(action.repair_task.as_ref()),
            open_time: Some(timestamp(action.opened_at)),
            outcome: number(action.outcome),
            operations: operations.map(i32::from).collect(),
            latest_run_id: text(self.state.task.latest_run),
            task_decisions: self.state.task.decisions,
            ..Default::default()
        };
        match action.run.and_then(|run| self.state.save(run)) {
            _ if action.outcome == Some(ActionOutcome::NoReplay) => {
                let next_step = "Nothing replays the run, unless ReconcileExecution is given new evidence.".into();
                wire::Action { next_step, ..record }
            }
            _ if action.outcome.is_some() => record,
            Some(save) if action.kind() == ActionKind::Save => self.save_action(save, record),
            _ => self.episode_action(action, record),
        }
    }

    fn progress(&self, record: &wire::Action, is_running: bool, due: Option<Time>) -> i32 {
        let progress = match due {
            _ if record.owner() != wire::Owner::System => ActionProgress::Unspecified,
            _ if is_running => ActionProgress::Running,
            Some(due) if due + GRACE < self.state.around.now => ActionProgress::Missed,
            Some(_) => ActionProgress::Scheduled,
            None => ActionProgress::Waiting,
        };
        progress.into()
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
            progress: self.progress(&record, save.state.phase() == SavePhase::Running, save.tries_again()),
            ..record
        }
    }

    fn episode_action(&self, action: &Action, record: wire::Action) -> wire::Action {
        let (attempts_used, attempts_allowed) = match (self.state.task.episode, action.cause) {
            (Some(episode), ActionCause::RateLimit) => (episode.rate_limits, self.settings.rate_limits.get()),
            (Some(episode), ActionCause::Outage) => (episode.excused, self.settings.free_failures.into()),
            (Some(episode), cause) if cause.kind() == ActionKind::FailedRun => (episode.used, episode.allowed),
            (Some(episode), cause) if cause.is_repaired() => {
                (episode.repairs, episode::repairs_allowed(cause, self.settings))
            }
            (_, ActionCause::MessageLoop) => (self.state.task.agent_runs, self.settings.agent_message_runs),
            _ => (0, 0),
        };
        let continuation = self.state.open_continuation();
        let next_step = match (&action.owner, action.kind(), continuation) {
            (Owner::Agent(_), ..) => "Its owner mends the cause, and calls ResolveAction.",
            (Owner::Board, ActionKind::UnknownOutcome, _) => {
                "A person finds out what the run did, and then calls ReconcileExecution. RetryTask does not replay it."
            }
            (Owner::Board, ActionKind::Unclaimed, _) => {
                "A person sees to it that a worker claims the task's pool, or calls StopRun."
            }
            (Owner::Board, ..) if action.cause == ActionCause::BaseRef => {
                "A person names another base ref, with RepairBaseRef."
            }
            (Owner::Board, ..) if action.cause == ActionCause::OtherBranch => {
                "A person says which branch stays, with ReconcileBranch."
            }
            (Owner::Board, ActionKind::WorkspaceValidation, _) => "A person mends the workspace, and calls RetryTask.",
            (Owner::Board, ActionKind::Configuration, _) => "A person mends the configuration, and calls RetryTask.",
            (Owner::Board, ..) => {
                "A person decides: RetryTask runs it once more, and a message or ReopenTask gives it a new budget."
            }
            (Owner::System, _, Some(open)) if open.is_offered() => "The platform starts the continuation.",
            (Owner::System, _, Some(open)) if open.wait_reason() == Some(WaitReason::Effect) => {
                "Belay offers the continuation once a person has decided on the unknown effect."
            }
            (Owner::System, _, Some(open)) if self.wait(open).and_then(|wait| wait.gate?.outage).is_some() => {
                "Belay probes the provider, and offers the continuation in its turn."
            }
            (Owner::System, _, Some(_)) => "Belay offers the continuation when its wait is over.",
            (Owner::System, _, None) => "The continuation has started.",
        };
        let due_time =
            continuation.filter(|_| action.owner == Owner::System).and_then(|open| self.wait(open)?.until_time);
        let progress = self.progress(&record, continuation.is_none(), due_time.and_then(from_timestamp));
        wire::Action { attempts_used, attempts_allowed, due_time, next_step: next_step.into(), progress, ..record }
    }
}
