//! Following the workspace service. It settles each hold once, and recovery takes its word however the news arrives:
//! as the reply to an attempt, from the feed, or both.

use belay_service::{Proof, RunId};

use super::{SaveState, Settlement};
use crate::rules::ending::{self, Report};
use crate::rules::run::{Ending, RunPhase};
use crate::rules::{EventKind, Moment, TaskState, action};

/// What the workspace service knows of a hold.
#[derive(Clone, Debug)]
pub struct HoldNews {
    pub run: RunId,
    pub proof: Option<Proof>,
    pub settlement: Option<Settlement>,
}

pub fn follow(state: &mut TaskState, moment: &mut Moment, news: &HoldNews) {
    let running = state.run(news.run).is_some_and(|run| run.state.phase() == RunPhase::Running);
    if running && news.proof.is_some() {
        ending::end(state, moment, news.run, Report::ending(Ending::Lost, "its sandbox stopped before it reported"));
    }
    let save = state.run_mut(news.run).and_then(|run| run.save.as_mut());
    let Some(save) = save.filter(|save| save.settlement().is_none()) else { return };
    let is_evidence = save.proof.is_none() && news.proof.is_some();
    save.proof = save.proof.or(news.proof);

    if let Some(settlement) = &news.settlement {
        save.advance(SaveState::Complete(settlement.clone()));
        moment.record(EventKind::SaveCompleted, news.run, format!("{:?}", settlement.outcome));
        action::settle_save(state, moment, news.run);
        ending::commit_result(state, moment, news.run);
    } else if is_evidence && matches!(save.state, SaveState::AwaitingEvidence { .. }) {
        save.advance(SaveState::Scheduled { due: moment.now });
    }
}
