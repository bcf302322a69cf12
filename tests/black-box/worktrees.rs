//! Git worktree workspaces on real repositories: checking them out, their validation, and their two repairs.

mod base_ref;
mod branch;

use std::path::{Path, PathBuf};

use belay_api::authority::Operation;
use belay_api::recovery::*;
use belay_api::workspace::create_workspace_request::Kind;
use belay_api::workspace::{CreateWorkspaceRequest, GitWorktree, Workspace};
use belay_api::{Reason, Refusal};
use belay_client::request_id;
use tonic::Status;

use crate::support::deciding::{back_to_todo, only_action, resolve, scenarios};
use crate::support::platform::*;
use crate::support::sandbox::{Sandbox, fill};
use crate::support::shelf::{Shelf, contents, sh};

const REPOSITORY: &str = "git init -qb main; printf one > file; git add .; git commit -qm one";

/// A git worktree workspace on the branch `work`, with one task.
pub struct Site {
    repository: PathBuf,
    pub directory: PathBuf,
    workspace: String,
    pub task: String,
}

fn request(repository: &Path, base_ref: &str, branch: &str, directory: &Path) -> CreateWorkspaceRequest {
    let [repository, directory] = [repository, directory].map(|path| path.as_os_str().as_encoded_bytes().into());
    let worktree = GitWorktree { repository, directory, base_ref: base_ref.into(), branch: branch.into() };
    CreateWorkspaceRequest { request_id: request_id(), kind: Some(Kind::GitWorktree(worktree)), ..Default::default() }
}

fn target(action: &Action) -> Option<RepairTarget> {
    Some(RepairTarget { task_id: action.task_id.clone(), action_id: action.id.clone(), run_id: action.run_id.clone() })
}

impl Site {
    pub async fn new(shelf: &Shelf, base_ref: &str) -> Self {
        let repository = shelf.directory(REPOSITORY);
        let workspace = shelf.create(request(&repository, base_ref, "work", Path::new(""))).await.unwrap().id;
        let directory = repository.with_added_extension("worktrees").join("work");
        Self { repository, directory, task: shelf.task(&workspace).await, workspace }
    }

    /// One that has been checked out, and in whose directory a script has then run.
    pub async fn after(shelf: &Shelf, script: &str) -> Self {
        let site = Self::new(shelf, "main").await;
        shelf.run(&site.workspace, "true").await;
        sh(&site.directory, script);
        site
    }

    pub async fn recorded(&self, shelf: &Shelf) -> GitWorktree {
        shelf.platform.get_workspace(&self.workspace).await.unwrap().git_worktree.unwrap()
    }

    /// Starts the task's next run, whose fill must fail validation, and reports that as a launcher does.
    pub async fn fail(&self, shelf: &Shelf) -> Action {
        let (started, mut sandbox) = (shelf.platform.start(&self.task).await, Sandbox::spawn().await);
        sandbox.register(&shelf.platform, &started).await.unwrap();
        let refusal = Refusal::from(fill(&shelf.platform, &started).await.unwrap_err());
        assert_eq!(refusal.reason, Reason::WorkspaceInvalid, "{refusal}");
        let (ending, text) = (Ending::WorkspaceValidation.into(), refusal.to_string());
        let report = finish_run_request::Report::Failure(RunFailure { ending, text, ..Default::default() });
        shelf.platform.finish(&started, report).await;
        only_action(&shelf.owner.until(&self.task, |task| save(task).state() == SaveState::Complete).await).clone()
    }

    /// Runs the one retry that a repair admitted. Returns what a script prints in its sandbox.
    async fn retried(&self, shelf: &Shelf, script: &str) -> String {
        let task = shelf.platform.until(&self.task, is_offered).await;
        assert_eq!(task.actions, []);
        let started = shelf.platform.start(&self.task).await;
        assert_eq!(started.run.as_ref().unwrap().continuation_id, task.continuation.unwrap().id);
        let sandbox = Sandbox::ready(&shelf.platform, &started).await;
        let printed = sh(&sandbox.root, script);
        shelf.finish(&started).await;
        printed
    }

    /// All that a repair could change, in Belay and in git.
    async fn state(&self, shelf: &Shelf) -> (Task, Workspace, i64, String) {
        shelf.deployment.quiet().await;
        let git = self.directory.exists().then(|| {
            sh(
                &self.directory,
                "git status --porcelain=v2 --branch; git diff; git ls-files -o | git hash-object --stdin-paths",
            )
        });
        (
            shelf.owner.get(&self.task).await,
            shelf.platform.get_workspace(&self.workspace).await.unwrap(),
            shelf.deployment.callers_events().await,
            sh(&self.repository, "git for-each-ref") + &git.unwrap_or_default(),
        )
    }

    async fn unchanged<T>(&self, shelf: &Shelf, call: impl Future<Output = T>) -> T {
        let before = self.state(shelf).await;
        let reply = call.await;
        assert_eq!(self.state(shelf).await, before);
        reply
    }

    /// The reason of a call that must be refused, and change nothing.
    async fn refusal<T>(&self, shelf: &Shelf, call: impl Future<Output = Result<T, Status>>) -> Reason {
        refused(self.unchanged(shelf, call).await)
    }
}

async fn offered_by_its_run(shelf: &Shelf, action: &Action) -> Option<Action> {
    let request = GetRunRequest { run_id: action.run_id.clone() };
    shelf.owner.recovery().get_run(request).await.unwrap().into_inner().repair_action
}

#[tokio::test]
async fn a_worktree_is_checked_out_and_validated() {
    scenarios!(Shelf::with("").await;
        a_commit_lands_on_the_branch_and_leaves_the_main_tree_alone,
        a_bare_repository_and_a_branch_that_exists_are_used_as_they_are,
        each_fault_reaches_the_board_with_its_cause_and_its_repair,
        bad_paths_and_refs_make_nothing,
        a_ref_that_looks_like_an_option_stays_a_ref,
    );
}

async fn a_commit_lands_on_the_branch_and_leaves_the_main_tree_alone(shelf: &mut Shelf) {
    let site = Site::new(shelf, "main").await;
    let look = "git status --porcelain=v2 --branch; cat file dirty";
    let main_tree = sh(&site.repository, &format!("printf host > dirty; git add dirty; {look}"));
    assert!(!site.directory.exists(), "nothing is checked out before the first fill");

    shelf.run(&site.workspace, "test ! -e dirty; printf two > file; git commit -qam two; printf loose > loose").await;
    assert_eq!(sh(&site.repository, "git fsck --strict; git log --format=%s work"), "two\none");
    assert_eq!(sh(&site.directory, "git status -sb; cat file loose"), "## work\n?? loose\ntwoloose");
    assert_eq!(sh(&site.repository, look), main_tree);

    let again = shelf.create(request(&site.repository, "main", "work", &site.directory)).await.unwrap();
    assert_eq!(again.id, site.workspace);
    let of_another = request(&shelf.directory(REPOSITORY), "main", "work", &site.directory);
    assert_eq!(site.refusal(shelf, shelf.create(of_another)).await, Reason::NameTaken);
}

async fn a_bare_repository_and_a_branch_that_exists_are_used_as_they_are(shelf: &mut Shelf) {
    let source = shelf.directory(&format!("{REPOSITORY}; git switch -qc a/b; git commit -qm two --allow-empty"));
    let (bare, directory) = (shelf.directory(&format!("git clone -q --bare {source:?} .")), shelf.directory("true"));
    sh(&bare, "git symbolic-ref HEAD refs/heads/main");
    let workspace = shelf.create(request(&bare, "main", "a/b", &directory)).await.unwrap().id;
    shelf.run(&workspace, "printf three > file; git commit -qam three").await;
    assert_eq!(sh(&bare, "git log --format=%s a/b"), "three\ntwo\none");
    assert_eq!(sh(&directory, "git status -sb; cat file"), "## a/b\nthree");
}

async fn each_fault_reaches_the_board_with_its_cause_and_its_repair(shelf: &mut Shelf) {
    let fresh = async |script: &str| {
        let site = Site::new(shelf, "main").await;
        sh(&site.repository, script);
        site
    };
    let by_hand = (ActionCause::WorkspaceValidation, None, "RetryTask");
    let other_branch = (ActionCause::OtherBranch, Some(Operation::ReconcileBranch), "ReconcileBranch");
    let base_ref = (ActionCause::BaseRef, Some(Operation::RepairBaseRef), "RepairBaseRef");
    let faults = [
        (fresh("git branch -m trunk").await, "does not resolve", base_ref),
        (Site::after(shelf, "git switch -qc other").await, "the branch \"other\"", other_branch),
        (Site::after(shelf, "git switch -q --detach").await, "a detached HEAD", other_branch),
        (fresh("git switch -qc work").await, "in another worktree", by_hand),
        (fresh("mv .git gone").await, "is not a git repository", by_hand),
        (fresh("mkdir -p $PWD.worktrees/work; touch $PWD.worktrees/work/mine").await, "is not a worktree", by_hand),
        (Site::after(shelf, "rm -r $PWD").await, "is not a worktree", by_hand),
        (fresh("mkdir inside; ln -s $PWD/inside $PWD.worktrees").await, "symbolic link", by_hand),
    ];
    for (site, evidence, (cause, repair, call)) in faults {
        let files = || site.directory.exists().then(|| contents(&site.directory));
        let before = (shelf.head(&site.workspace).await, files());
        let action = site.fail(shelf).await;
        assert_eq!((shelf.head(&site.workspace).await, files()), before);

        assert_eq!((action.kind(), action.cause()), (ActionKind::WorkspaceValidation, cause), "{evidence}");
        assert!(action.evidence.contains(evidence) && action.next_step.contains(call), "{action:?}");
        let task = shelf.owner.get(&site.task).await;
        assert_eq!((action.owner(), &task.continuation), (Owner::Board, &None));
        let is_repair = |it: &Operation| matches!(it, Operation::RepairBaseRef | Operation::ReconcileBranch);
        assert_eq!(Vec::from_iter(only_action(&task).operations().filter(is_repair)), Vec::from_iter(repair));
        assert_eq!(offered_by_its_run(shelf, &action).await.as_ref(), Some(only_action(&task)));

        let refusal = Refusal::from(resolve(&shelf.owner, back_to_todo(&action)).await.unwrap_err());
        assert!(refusal.reason == Reason::WrongCause && refusal.to_string().contains(call), "{refusal}");
        assert_eq!(shelf.owner.get(&site.task).await, task);
    }
}

async fn bad_paths_and_refs_make_nothing(shelf: &mut Shelf) {
    let (outside, default) = (shelf.deployment.path("outside"), Path::new(""));
    std::fs::create_dir(&outside).unwrap();
    sh(&outside, REPOSITORY);
    let repository = shelf.directory(&format!("{REPOSITORY}; ln -s {outside:?} out"));
    let count = "SELECT count(*) FROM belay_workspace.workspaces";
    let look = async || (shelf.deployment.count(count).await, contents(&repository), contents(&outside));
    let before = look().await;

    let paths = [
        (outside.clone(), repository.join("tree")),
        (repository.join("out"), repository.join("tree")),
        (shelf.directory("true"), PathBuf::new()),
        (repository.clone(), outside.join("tree")),
        (repository.clone(), repository.join("out/tree")),
        (repository.clone(), repository.join("missing/../../../outside/tree")),
        (repository.clone(), "relative".into()),
    ];
    for (repository, directory) in paths {
        let reply = shelf.create(request(&repository, "main", "work", &directory)).await;
        assert_eq!(refused(reply), Reason::WorkspaceInvalid, "{repository:?} at {directory:?}");
    }
    assert_eq!(refused(shelf.create(request(&repository, "main", "work", &repository)).await), Reason::InvalidArgument);
    for name in ["", "a b", "../up", "main~1", "main^", "main:file", "@{-1}", "a.lock", "a\nb", "a\0b"] {
        for (base_ref, branch) in [(name, "work"), ("main", name)] {
            let reply = shelf.create(request(&repository, base_ref, branch, default)).await;
            assert_eq!(refused(reply), Reason::InvalidArgument, "{base_ref:?} {branch:?}");
        }
    }
    for branch in ["HEAD", "refs/heads/work"] {
        assert_eq!(refused(shelf.create(request(&repository, "main", branch, default)).await), Reason::InvalidArgument);
    }
    assert!(look().await == before);
}

async fn a_ref_that_looks_like_an_option_stays_a_ref(shelf: &mut Shelf) {
    let site = Site::new(shelf, "--all").await;
    assert_eq!(site.fail(shelf).await.cause(), ActionCause::BaseRef);

    sh(&site.repository, "git update-ref refs/heads/--help $(git commit-tree -p main -m odd main:)");
    let workspace = shelf.create(request(&site.repository, "--help", "-f", Path::new(""))).await.unwrap().id;
    shelf.run(&workspace, "git commit -qm run --allow-empty").await;
    assert_eq!(sh(&site.repository, "git log --format=%s refs/heads/-f"), "run\nodd\none");
}
