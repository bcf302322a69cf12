//! The repairs of a git worktree. Git is looked at afresh, and changed only while no run can take the hold.

use belay_api::workspace::BranchMode;
use belay_api::{Reason, Refusal};
use belay_git::{Inspection, Worktree};
use belay_service::guard::Actor;
use belay_service::{Result, WorkspaceId, input};
use tracing::Instrument;

use super::Work;
use crate::files::{Files, checked, ref_name};

impl Work {
    pub async fn inspect(&self, worktree: Worktree) -> Result<Inspection> {
        self.files
            .blocking(move |files| files.check_worktree_paths(&worktree).and_then(|()| checked(worktree.inspect())))
            .await
    }

    pub async fn set_base_ref(&self, actor: &Actor, id: WorkspaceId, expected: String, new: String) -> Result<()> {
        let new = self.files.blocking(move |_| ref_name("base_ref", &new)).await?;
        let mut unheld = self.store.lock_worktree(actor, id).await?;
        let (worktree, was_checked_out, asked) = (unheld.worktree.clone(), unheld.has_head, new.clone());
        // An earlier try may have come this far, but only with a ref that resolves.
        let is_set = worktree.base_ref == new;
        let judge = move |files: &Files| {
            let refuse = |reason: Reason, why: String| Err(reason.because(why));
            files.check_worktree_paths(&worktree)?;
            if is_set && checked(worktree.resolves(&asked))? {
                Ok(())
            } else if worktree.base_ref != expected {
                refuse(
                    Reason::TaskChanged,
                    format!("the workspace's base ref is {:?}: decide again", worktree.base_ref),
                )
            } else if was_checked_out || checked(worktree.resolves(&expected))? {
                refuse(
                    Reason::WrongCause,
                    format!("the base ref {expected:?} is not what keeps the task: call RetryTask"),
                )
            } else if !checked(worktree.resolves(&asked))? {
                refuse(Reason::WorkspaceInvalid, format!("{asked:?} does not resolve to a commit either: name another"))
            } else {
                Ok(())
            }
        };
        self.files.blocking(judge).await?;
        if is_set {
            return Ok(());
        }
        unheld.worktree.base_ref = new;
        unheld.commit(actor, "base_ref_changed").await
    }

    /// Returns the branch that stays, and any rescue ref.
    pub async fn align_branch(
        &self,
        actor: Actor,
        id: WorkspaceId,
        mode: BranchMode,
        seen: Option<String>,
    ) -> Result<(String, Option<String>)> {
        let work = self.clone();
        // On a task of its own, so that a caller who goes away does not free the lock while git is at work.
        let align = async move {
            let mut unheld = work.store.lock_worktree(&actor, id).await?;
            // If this replica stands still, the database's lock ends and this one does not.
            let _lock = work.files.blocking(move |files| files.take_directory_lock(id)).await?;
            unheld.check().await?;
            let worktree = unheld.worktree.clone();
            let found = unheld.during(work.inspect(worktree.clone())).await?;
            if found.branch.as_ref() == Some(&worktree.branch) {
                return Ok((worktree.branch, None));
            }
            let rescue = match judge(mode, &found, seen.as_deref())? {
                Some(adopted) => {
                    unheld.worktree.branch = adopted;
                    None
                }
                None => Some(unheld.during(work.files.blocking(move |_| checked(worktree.quarantine()))).await?),
            };
            let (branch, change) =
                (unheld.worktree.branch.clone(), if rescue.is_some() { "branch_restored" } else { "branch_adopted" });
            unheld.commit(&actor, change).await.map(|()| (branch, rescue))
        };
        tokio::spawn(align.in_current_span()).await.map_err(anyhow::Error::from)?
    }
}

/// The branch to record, or none for a quarantine.
fn judge(mode: BranchMode, found: &Inspection, seen: Option<&str>) -> Result<Option<String>, Refusal> {
    let diverged = |why: &str| Err(Reason::BranchDiverged.because(why));
    if seen.map_or(mode == BranchMode::Override, |seen| seen != found.fingerprint) {
        return Err(Reason::InspectionStale
            .because("the worktree has changed since that inspection: call InspectBranch, and decide again"));
    }
    match (mode, &found.branch) {
        (BranchMode::Unspecified, _) => Err(input::invalid("mode", "be a BranchMode")),
        (BranchMode::Quarantine, _) if found.recorded_tip.is_none() => {
            diverged("the recorded branch is gone: go forward, or override")
        }
        (BranchMode::Quarantine, _) => Ok(None),
        (_, None) => diverged("HEAD is detached, so there is no branch to record: make one, or quarantine"),
        (BranchMode::Forward, _) if !found.is_clean => {
            diverged("the worktree has changes: commit them, override, or quarantine")
        }
        (BranchMode::Forward, _) if found.recorded_tip.is_some() && !found.is_ahead => {
            diverged("the checked-out branch does not descend from the recorded one: override, or quarantine")
        }
        (BranchMode::Forward | BranchMode::Override, Some(branch)) => Ok(Some(branch.clone())),
    }
}
