//! The two repairs of a git worktree.

use belay_api::authority::Operation;
use belay_api::recovery::{ReconcileBranchRequest, RepairBaseRefRequest};
use belay_api::workspace::{BranchInspection, BranchMode, GetWorkspaceRequest, InspectBranchRequest};
use maud::{Markup, html};

use super::sheet::{Choice, Field};
use super::subjects::{OnAction, target};
use super::{Done, Failure, Form, Offer, Pairs, Risk, Sent, Sheet};
use crate::pages::parts::{code, short};
use crate::{Problem, Visitor};

pub struct RepairBaseRef;

impl Form for RepairBaseRef {
    const OFFER: Offer =
        Offer { operation: Operation::RepairBaseRef, path: "/forms/repair-base-ref", label: "Repair the base ref" };
    type Subject = OnAction;

    async fn sheet(visitor: &Visitor, on: &OnAction) -> Result<Sheet, Problem> {
        let facts = on.task.facts.clone().unwrap_or_default();
        let request = GetWorkspaceRequest { workspace_id: facts.workspace_id.clone(), ..Default::default() };
        let workspace = visitor
            .workspace()?
            .get_workspace(request)
            .await
            .map_err(Problem::of_workspace)?
            .into_inner()
            .workspace
            .unwrap_or_default();
        let worktree = workspace.git_worktree.unwrap_or_default();
        let base_ref =
            Field::line("base-ref", "New base ref").hint("A branch, a tag or a commit's id. Nothing is fetched.");
        Ok(Sheet::new("The worktree gets another base ref, and the task one retry with no new budget.")
            .showing(html! {
                dt { "Repository" } dd { (code(&String::from_utf8_lossy(&worktree.repository))) }
                dt { "Base ref" } dd { (code(&worktree.base_ref)) }
            })
            .saw("base-ref", worktree.base_ref)
            .saw("workspace", facts.workspace_id)
            .saw("agent", facts.agent_id)
            .saw("project", facts.project)
            .ask(base_ref.required()))
    }

    async fn call(visitor: &Visitor, sent: &Sent) -> Result<Done, Failure> {
        let request = RepairBaseRefRequest {
            request_id: sent.request_id(),
            target: Some(target(&sent.seen)),
            // No ref has a space, but a pasted one often brings some.
            base_ref: sent.typed.get("base-ref").trim().into(),
            expected_base_ref: sent.seen.text("base-ref"),
            expected_workspace_id: sent.seen.text("workspace"),
            expected_agent_id: sent.seen.text("agent"),
            expected_project: sent.seen.text("project"),
        };
        visitor.repairs().repair_base_ref(request).await?;
        Ok(Done::BaseRefSet)
    }
}

const MODES: [Choice<BranchMode>; 3] = [
    Choice {
        value: "forward",
        means: BranchMode::Forward,
        label: "Forward",
        hint: "Adopt the checked-out branch. No commit is left behind.",
    },
    Choice {
        value: "quarantine",
        means: BranchMode::Quarantine,
        label: "Quarantine and restore",
        hint: "Keep all dirty work on a rescue ref, and return to the recorded branch.",
    },
    Choice {
        value: "override",
        means: BranchMode::Override,
        label: "Override",
        hint: "Adopt the checked-out branch whatever its history. It needs a reason.",
    },
];

fn works(mode: BranchMode, seen: &BranchInspection) -> bool {
    let (has_branch, is_missing) = (!seen.branch.is_empty(), seen.recorded_tip.is_empty());
    match mode {
        BranchMode::Forward => has_branch && seen.clean && (seen.ahead || is_missing),
        BranchMode::Override => has_branch,
        BranchMode::Quarantine => !is_missing,
        BranchMode::Unspecified => false,
    }
}

fn inspection(seen: &BranchInspection) -> Markup {
    let at = |branch: &str, tip: &str| {
        html! {
            @if branch.is_empty() { "A detached HEAD" } @else { (code(branch)) }
            @if tip.is_empty() { ", which has no commit" } @else { ", at " (code(short(tip))) }
        }
    };
    html! {
        dt { "Recorded" } dd { (at(&seen.recorded_branch, &seen.recorded_tip)) }
        dt { "Checked out" } dd { (at(&seen.branch, &seen.tip)) }
        dt { "History" }
        dd { "It " @if seen.ahead { "descends" } @else { "does not descend" } " from the recorded branch." }
        dt { "Tree" } dd { @if seen.clean { "Clean" } @else { "Dirty" } }
    }
}

pub struct ReconcileBranch;

impl Form for ReconcileBranch {
    const OFFER: Offer =
        Offer { operation: Operation::ReconcileBranch, path: "/forms/reconcile-branch", label: "Reconcile the branch" };
    type Subject = OnAction;

    async fn sheet(visitor: &Visitor, on: &OnAction) -> Result<Sheet, Problem> {
        let workspace_id = on.task.facts.as_ref().map(|facts| facts.workspace_id.clone()).unwrap_or_default();
        let request = InspectBranchRequest { workspace_id: workspace_id.clone() };
        let seen = visitor
            .workspace()?
            .inspect_branch(request)
            .await
            .map_err(Problem::of_workspace)?
            .into_inner()
            .inspection
            .unwrap_or_default();
        let modes = Field::one_of("mode", "Mode", MODES.iter().filter(|mode| works(mode.means, &seen)));
        Ok(Sheet::new("These are the modes that would work on what git says now. One retry follows.")
            .showing(inspection(&seen))
            .saw("workspace", workspace_id)
            .saw("fingerprint", &seen.fingerprint)
            .ask(modes)
            .ask(Field::lines("reason", "Reason").hint("An override needs one. It is kept in the audit trail.")))
    }

    fn risk(_: &Pairs) -> Option<Risk> {
        Some(Risk {
            warning: "Later runs lack the commits that only the recorded branch has, and may do that work again.",
            acknowledgement: "I accept that the workspace leaves those commits behind",
            only_with: Some(("mode", "override")),
        })
    }

    async fn call(visitor: &Visitor, sent: &Sent) -> Result<Done, Failure> {
        let mode = sent.typed.chosen("mode", &MODES)?;
        let request = ReconcileBranchRequest {
            request_id: sent.request_id(),
            target: Some(target(&sent.seen)),
            workspace_id: sent.seen.text("workspace"),
            mode: mode.into(),
            reason: sent.typed.text("reason"),
            fingerprint: sent.seen.text("fingerprint"),
        };
        visitor.repairs().reconcile_branch(request).await?;
        Ok(if mode == BranchMode::Quarantine { Done::Quarantined } else { Done::BranchAdopted })
    }
}
