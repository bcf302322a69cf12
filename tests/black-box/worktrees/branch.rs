//! `ReconcileBranch`.

use belay_api::authority::Role;
use belay_api::workspace::{BranchInspection, BranchMode, InspectBranchRequest, Privacy, SetWorkspacePrivacyRequest};

use super::*;

const AHEAD: &str = "git switch -qc other; printf two > file; git commit -qam two";
const DIVERGED: &str = "git switch -qc other; printf two > file; git commit -qam two --amend";
const DIRTY: &str = "printf staged > file; git add file; printf dirty > file; printf new > new";

struct Case {
    site: Site,
    action: Action,
}

impl Case {
    async fn after(shelf: &Shelf, script: &str) -> Self {
        let site = Site::after(shelf, script).await;
        Self { action: site.fail(shelf).await, site }
    }

    fn request(&self, mode: BranchMode) -> ReconcileBranchRequest {
        ReconcileBranchRequest {
            request_id: request_id(),
            target: target(&self.action),
            workspace_id: self.site.workspace.clone(),
            mode: mode.into(),
            ..Default::default()
        }
    }

    /// An override with a reason and the current inspection.
    async fn informed(&self, shelf: &Shelf) -> ReconcileBranchRequest {
        let fingerprint = inspect(&shelf.owner, &self.site.workspace).await.unwrap().fingerprint;
        ReconcileBranchRequest { reason: "it was rebased".into(), fingerprint, ..self.request(BranchMode::Override) }
    }

    async fn refusal(&self, shelf: &Shelf, request: ReconcileBranchRequest) -> Reason {
        self.site.refusal(shelf, reconcile(&shelf.owner, request)).await
    }

    /// Makes a repair that must work, and repeats it.
    async fn repair(&self, shelf: &Shelf, request: ReconcileBranchRequest) -> ReconcileBranchResponse {
        let episode = shelf.owner.get(&self.site.task).await.episode;
        let first = reconcile(&shelf.owner, request.clone()).await.unwrap();
        let reused = ReconcileBranchRequest { reason: "another".into(), ..request.clone() };
        assert_eq!(refused(reconcile(&shelf.owner, reused).await), Reason::RequestIdReused);
        for repeat in [request.clone(), ReconcileBranchRequest { request_id: request_id(), ..request }] {
            assert_eq!(self.site.unchanged(shelf, reconcile(&shelf.owner, repeat)).await.unwrap(), first);
        }
        assert_eq!(self.site.recorded(shelf).await.branch, first.branch);
        assert_eq!(offered_by_its_run(shelf, &self.action).await, None);
        let used = |episode: Option<Episode>| episode.unwrap_or_default().continuations_used;
        assert_eq!(used(first.task.as_ref().unwrap().episode), used(episode));
        assert_eq!(shelf.deployment.events(&self.site.task, "reconcile_branch").await, 1);
        assert_eq!(shelf.deployment.events(&self.site.task, "continuation_created").await, 2);
        first
    }
}

async fn reconcile(caller: &Platform, request: ReconcileBranchRequest) -> Result<ReconcileBranchResponse, Status> {
    Ok(caller.repairs().reconcile_branch(request).await?.into_inner())
}

async fn inspect(caller: &Platform, workspace: &str) -> Result<BranchInspection, Status> {
    let request = InspectBranchRequest { workspace_id: workspace.into() };
    Ok(caller.workspaces().inspect_branch(request).await?.into_inner().inspection.unwrap())
}

#[tokio::test]
async fn a_branch_is_reconciled() {
    scenarios!(Shelf::with("").await;
        forward_adopts_a_clean_branch_that_is_ahead,
        forward_adopts_a_branch_whose_recorded_one_is_missing,
        an_override_needs_a_reason_and_the_current_inspection,
        a_quarantine_keeps_all_dirty_work_and_returns_to_the_branch,
        a_detached_head_can_only_be_quarantined,
        a_live_writer_or_an_unrelated_workspace_is_refused,
        a_private_workspace_is_repaired_only_by_those_who_may_see_it,
    );
}

async fn forward_adopts_a_clean_branch_that_is_ahead(shelf: &mut Shelf) {
    let case = Case::after(shelf, &format!("{AHEAD}; touch untracked")).await;
    assert_eq!(case.refusal(shelf, case.request(BranchMode::Forward)).await, Reason::BranchDiverged);
    assert_eq!(case.refusal(shelf, case.request(BranchMode::Unspecified)).await, Reason::InvalidArgument);

    let tips = sh(&case.site.directory, "rm untracked; git rev-parse work other");
    let found = case.site.unchanged(shelf, inspect(&shelf.owner, &case.site.workspace)).await.unwrap();
    assert_eq!((&*found.recorded_branch, &*found.branch, found.clean, found.ahead), ("work", "other", true, true));
    assert_eq!(format!("{}\n{}", found.recorded_tip, found.tip), tips);

    let reply = case.repair(shelf, case.request(BranchMode::Forward)).await;
    assert_eq!((&*reply.branch, &*reply.rescue_ref), ("other", ""));
    assert_eq!(case.refusal(shelf, case.request(BranchMode::Quarantine)).await, Reason::ActionStale);
    case.site.retried(shelf, "git commit -qm three --allow-empty").await;
    assert_eq!(
        sh(&case.site.repository, "git log --format=%s other; git log --format=%s work"),
        "three\ntwo\none\none"
    );
}

async fn forward_adopts_a_branch_whose_recorded_one_is_missing(shelf: &mut Shelf) {
    let case = Case::after(shelf, &format!("{DIVERGED}; git branch -qD work")).await;
    assert_eq!(case.refusal(shelf, case.request(BranchMode::Quarantine)).await, Reason::BranchDiverged);
    assert_eq!(case.repair(shelf, case.request(BranchMode::Forward)).await.branch, "other");
    assert_eq!(case.site.retried(shelf, "git status -sb; cat file").await, "## other\ntwo");
}

async fn an_override_needs_a_reason_and_the_current_inspection(shelf: &mut Shelf) {
    let case = Case::after(shelf, DIVERGED).await;
    assert_eq!(case.refusal(shelf, case.request(BranchMode::Forward)).await, Reason::BranchDiverged);
    for reason in ["", " \n"] {
        let request = ReconcileBranchRequest { reason: reason.into(), ..case.informed(shelf).await };
        assert_eq!(case.refusal(shelf, request).await, Reason::InvalidArgument);
    }
    let blind = ReconcileBranchRequest { fingerprint: String::new(), ..case.informed(shelf).await };
    assert_eq!(case.refusal(shelf, blind).await, Reason::InvalidArgument);

    for change in ["git commit -qm three --allow-empty", "printf old > file", "printf new > file"] {
        let stale = case.informed(shelf).await;
        sh(&case.site.directory, change);
        let quarantine = ReconcileBranchRequest { mode: BranchMode::Quarantine.into(), ..stale.clone() };
        for request in [stale, quarantine] {
            assert_eq!(case.refusal(shelf, request).await, Reason::InspectionStale, "{change}");
        }
    }
    assert_eq!(case.repair(shelf, case.informed(shelf).await).await.branch, "other");
    assert_eq!(case.site.retried(shelf, "git status -sb; cat file").await, "## other\n M file\nnew");
    assert_eq!(sh(&case.site.repository, "git log --format=%s work"), "one");
}

async fn a_quarantine_keeps_all_dirty_work_and_returns_to_the_branch(shelf: &mut Shelf) {
    let case = Case::after(shelf, &format!("{DIVERGED}; {DIRTY}")).await;
    let ReconcileBranchResponse { branch, rescue_ref, .. } =
        case.repair(shelf, case.request(BranchMode::Quarantine)).await;
    assert!(branch == "work" && rescue_ref.starts_with("refs/belay/rescue/"), "{branch} {rescue_ref}");
    assert_eq!(sh(&case.site.directory, "git fsck --strict --no-dangling; git status -sb; cat file"), "## work\none");
    assert_eq!(case.site.retried(shelf, "git status -sb; ls").await, "## work\nfile");

    let back = format!("git switch -q other; git stash apply -q --index {rescue_ref}; git show :file; cat file new");
    assert_eq!(sh(&case.site.directory, &back), "stageddirtynew");
}

async fn a_detached_head_can_only_be_quarantined(shelf: &mut Shelf) {
    let case = Case::after(shelf, "git switch -q --detach; git commit -qm loose --allow-empty").await;
    for request in [case.request(BranchMode::Forward), case.informed(shelf).await] {
        assert_eq!(case.refusal(shelf, request).await, Reason::BranchDiverged);
    }
    sh(&case.site.repository, "git switch -q work");
    assert_eq!(case.refusal(shelf, case.request(BranchMode::Quarantine)).await, Reason::WorkspaceInvalid);
    sh(&case.site.repository, "git switch -q main");

    let rescue = case.repair(shelf, case.request(BranchMode::Quarantine)).await.rescue_ref;
    assert_eq!(
        sh(&case.site.directory, &format!("git status -sb; git log --format=%s {rescue}^")),
        "## work\nloose\none"
    );
}

async fn a_live_writer_or_an_unrelated_workspace_is_refused(shelf: &mut Shelf) {
    let (case, unrelated) = (Case::after(shelf, AHEAD).await, Site::after(shelf, AHEAD).await);
    let stored = shelf.stored().await;
    assert_eq!(refused(inspect(&shelf.owner, &stored).await), Reason::WrongCause);
    for workspace_id in [unrelated.workspace.clone(), stored] {
        let request = ReconcileBranchRequest { workspace_id, ..case.request(BranchMode::Quarantine) };
        assert_eq!(unrelated.unchanged(shelf, case.refusal(shelf, request)).await, Reason::WrongWorkspace);
    }

    let around = shelf.platform.directory(case.site.directory.parent().unwrap()).await.unwrap();
    for held in [&case.site.workspace, &around] {
        let writer = shelf.start(held).await;
        let (forward, quarantine) = (case.request(BranchMode::Forward), case.request(BranchMode::Quarantine));
        for request in [forward, quarantine, case.informed(shelf).await] {
            assert_eq!(case.refusal(shelf, request).await, Reason::NewerWriter);
        }
        let task = shelf.platform.finish(&writer, result(NextStep::Done)).await.task_id;
        shelf.platform.until(&task, |task| save(task).state() == SaveState::Complete).await;
    }
    case.repair(shelf, case.request(BranchMode::Forward)).await;

    let site = Site::new(shelf, "missing").await;
    let case = Case { action: site.fail(shelf).await, site };
    assert_eq!(case.refusal(shelf, case.request(BranchMode::Forward)).await, Reason::WrongCause);
}

async fn a_private_workspace_is_repaired_only_by_those_who_may_see_it(shelf: &mut Shelf) {
    let case = Case::after(shelf, AHEAD).await;
    let operator = shelf.deployment.member("operator", Role::Operator).await;
    let forward = async |caller: &Platform| reconcile(caller, case.request(BranchMode::Forward)).await;
    assert_eq!(case.site.refusal(shelf, forward(&operator)).await, Reason::PermissionDenied);

    let grantee = shelf.deployment.member("grantee", Role::Admin).await;
    let privacy = Some(Privacy { private: true, grantees: vec!["grantee".into()] });
    let hide =
        SetWorkspacePrivacyRequest { request_id: request_id(), workspace_id: case.site.workspace.clone(), privacy };
    shelf.owner.workspaces().set_workspace_privacy(hide).await.unwrap();
    assert_eq!(refused(inspect(&shelf.owner, &case.site.workspace).await), Reason::NotFound);
    assert_eq!(case.site.refusal(shelf, forward(&shelf.owner)).await, Reason::NotFound);

    assert_eq!(forward(&grantee).await.unwrap().branch, "other");
    assert_eq!(case.site.refusal(shelf, forward(&shelf.owner)).await, Reason::NotFound, "nor as a repeat");
}
