//! Following the workspace service. It settles each hold once, and recovery takes its word however the news arrives:
//! as the reply to a call, from the feed, or both. News can be old, so it only ever moves a save forward.

use belay_service::{Goal, HoldOutcome, Proof, RunId, Time, WorktreeFault};

use super::{Failure, FailureKind, Save, SaveState, Settlement, rearm, update_action};
use crate::rules::action::{self, ActionOutcome};
use crate::rules::ending::{self, Report};
use crate::rules::run::{Ending, RunPhase};
use crate::rules::{EventKind, Moment, TaskState, episode, input, note, worktree};

/// What the workspace service knows of a hold.
#[derive(Clone, Debug)]
pub struct HoldNews {
    pub run: RunId,
    pub proof: Option<Proof>,
    pub evidence: u32,
    pub settlement: Option<Settlement>,
    pub owed: Option<Owed>,
    pub fault: Option<WorktreeFault>,
}

/// Files that a fallback could not capture for certain.
#[derive(Clone, Debug)]
pub struct Owed {
    pub why: String,
    /// Whether evidence has arrived since the last capture began.
    pub new_evidence: bool,
}

pub fn follow(state: &mut TaskState, moment: &mut Moment, news: &HoldNews) {
    let run = news.run;
    if news.proof.is_some() && state.run(run).is_some_and(|run| run.state.phase() == RunPhase::Running) {
        ending::end(state, moment, run, Report::ending(Ending::Lost, "its sandbox stopped before it reported"));
    }
    worktree::name_cause(state, run, news.fault);
    let Some(save) = state.save_mut(run).filter(|save| !matches!(save.state, SaveState::Complete | SaveState::Lost))
    else {
        return;
    };
    save.proof = save.proof.or(news.proof);
    let is_evidence = news.evidence > save.evidence;
    save.evidence = save.evidence.max(news.evidence);
    match &news.settlement {
        Some(settlement) => settled(state, moment, news, settlement),
        None if is_evidence && save.settlement.is_none() => bring_forward(save, moment.now),
        None => {}
    }
    rearm::tick(state, moment);
    update_action(state, moment, run);
}

/// Evidence helps only a save that lacked it. The proof that a failed attempt got for itself is no reason to hurry.
fn bring_forward(save: &mut Save, now: Time) {
    match save.state {
        SaveState::AwaitingEvidence { .. } => _ = save.hurry(now),
        SaveState::Exhausted { .. }
            if save.failed_by(FailureKind::Unproven) || save.failed_by(FailureKind::Unanswered) =>
        {
            save.advance(SaveState::Exhausted { due: rearm::soonest(save, now) });
        }
        _ => {}
    }
}

fn settled(state: &mut TaskState, moment: &mut Moment, news: &HoldNews, settlement: &Settlement) {
    let run = news.run;
    let loses_result = settlement.outcome == HoldOutcome::Lost && ending::has_wanted_result(state, run);
    let Some(save) = state.save_mut(run) else { return };
    let (is_first, released) = (save.settlement.is_none(), save.goal == Goal::Release);
    if save.settlement.as_ref().is_none_or(|known| known.attachments.len() <= settlement.attachments.len()) {
        save.settlement = Some(settlement.clone());
    }
    if is_first {
        moment.record(EventKind::HoldSettled, run, note::hold(settlement.outcome));
    }
    match &news.owed {
        Some(owed) => still_owed(save, moment.now, owed, news.evidence, is_first),
        None if loses_result => {
            let text = "the sandbox was destroyed before the files of its result were saved".into();
            save.failure = Some(Failure { kind: FailureKind::Refused, text });
            save.advance(SaveState::Lost);
        }
        None => {
            save.advance(SaveState::Complete);
            moment.record(EventKind::SaveCompleted, run, "");
            let outcome = match settlement.outcome {
                HoldOutcome::Saved | HoldOutcome::Unused => ActionOutcome::Recovered,
                HoldOutcome::Abandoned if released => ActionOutcome::Repaired,
                HoldOutcome::Abandoned if settlement.snapshot.is_some() => ActionOutcome::Attached,
                HoldOutcome::Abandoned | HoldOutcome::Lost => ActionOutcome::Lost,
            };
            action::settle_save(state, moment, run, outcome);
        }
    }
    // No sandbox was filled, so no agent started, unless one says that it succeeded.
    let succeeded = state
        .run(run)
        .and_then(|run| run.ended())
        .is_some_and(|it| matches!(it.ending, Ending::Result | Ending::NoNextStep));
    if is_first && settlement.outcome == HoldOutcome::Unused && !succeeded {
        input::give_back(state, moment, run);
    }
    match settlement.outcome {
        _ if !is_first || loses_result => {}
        HoldOutcome::Saved | HoldOutcome::Unused => ending::commit_result(state, moment, run),
        HoldOutcome::Abandoned if released => episode::raise_if_stranded(state, moment, run),
        HoldOutcome::Abandoned | HoldOutcome::Lost => ending::hand_over_result(state, moment, run),
    }
}

fn still_owed(save: &mut Save, now: Time, owed: &Owed, evidence: u32, just_settled: bool) {
    // A release that was asked for meanwhile goes on.
    if just_settled && save.goal != Goal::Release {
        save.advance(SaveState::Owed);
    }
    if save.state == SaveState::Owed {
        let kind = if save.failed_by(FailureKind::Refused) { FailureKind::Refused } else { FailureKind::Transient };
        save.failure = Some(Failure { kind, text: owed.why.clone() });
        // The feed may have told of evidence that this news is too old to know of.
        if owed.new_evidence || save.evidence > evidence.max(save.evidence_tried) {
            save.hurry(now);
        }
    }
}
