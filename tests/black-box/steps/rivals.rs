//! A replica that stands still at a point, while the world goes on with another.

use std::path::PathBuf;

use belay_api::provider::{ExternalIncarnation, Incarnation, incarnation};
use belay_api::recovery::{Ending, SaveState};
use belay_api::workspace::create_workspace_request::Kind;
use belay_api::workspace::{AlignBranchRequest, BranchMode, GitWorktree, RegisterSandboxRequest};
use belay_api::{Reason, Refusal};
use belay_client::{Connection, request_id};
use belay_fault::{Edge, Step};
use tokio::sync::mpsc;

use super::points::{Pause, Point, Points};
use crate::support::deciding::scenarios;
use crate::support::input::PATIENT;
use crate::support::machine::files;
use crate::support::platform::{Platform, failure, refused, run_id, save, tree};
use crate::support::process::Process;
use crate::support::sandbox::{Sandbox, as_hold, fill};
use crate::support::shelf::{Shelf, sh};
use crate::support::{eventually, in_time};

struct Rivals {
    shelf: Shelf,
    /// Calls the slow replica.
    slow: Platform,
    points: Points,
    pauses: tokio::sync::Mutex<mpsc::UnboundedReceiver<Pause>>,
    _replica: Process,
}

impl Rivals {
    async fn new() -> Self {
        let shelf = Shelf::with(PATIENT).await;
        let (points, pauses) = Points::listen(&shelf.deployment.path("points"));
        let mut command = shelf.deployment.serving("workspace", "127.0.0.1:0");
        let replica = Process::spawn(command.env(belay_fault::point::VARIABLE, shelf.deployment.path("points")));
        let address = replica.prints("is listening on").await.rsplit(' ').next().unwrap().parse().unwrap();
        let slow = Platform { workspace: Connection::new(&address, None).unwrap(), ..shelf.platform.clone() };
        Self { shelf, slow, points, pauses: pauses.into(), _replica: replica }
    }

    /// Has a call stand still after a step, until `meanwhile` is done.
    async fn race<A, B>(
        &self,
        step: Step,
        call: impl Future<Output = A>,
        meanwhile: impl Future<Output = B>,
    ) -> (A, B) {
        self.points.plan(None);
        self.points.pause_at(Point::first(Edge::After, step));
        let meanwhile = async {
            let _pause = in_time("the point", self.pauses.lock().await.recv()).await;
            meanwhile.await
        };
        tokio::join!(Box::pin(call), Box::pin(meanwhile))
    }

    /// A git worktree workspace, and its directory.
    async fn worktree(&self) -> (String, PathBuf) {
        let repository = self.shelf.directory("git init -qb main; printf base > file; git add .; git commit -qm base");
        let path = repository.as_os_str().as_encoded_bytes().into();
        let worktree =
            GitWorktree { repository: path, base_ref: "main".into(), branch: "work".into(), ..Default::default() };
        let workspace = self.shelf.platform.create(Kind::GitWorktree(worktree)).await.unwrap();
        (workspace, repository.with_added_extension("worktrees").join("work"))
    }
}

#[tokio::test]
async fn a_replica_that_stood_still_spoils_no_later_work() {
    let rivals = scenarios!(Rivals::new().await;
        a_slow_fill_never_touches_a_sandbox_whose_agent_has_started,
        nor_does_it_forget_a_checkpoint,
        nor_does_it_work_on_a_directory_beside_the_next_run,
        a_slow_quarantine_keeps_its_locks,
    );
    rivals.shelf.deployment.check().await;
}

async fn a_slow_fill_never_touches_a_sandbox_whose_agent_has_started(rivals: &mut Rivals) {
    let shelf = &rivals.shelf;
    for workspace in [shelf.platform.directory(&shelf.directory("true")).await.unwrap(), shelf.stored().await] {
        let (started, mut sandbox) = (shelf.start(&workspace).await, Sandbox::spawn().await);
        sandbox.register(&shelf.platform, &started).await.unwrap();
        let repeat = async || fill(&shelf.platform, &started).await.inspect(|()| sandbox.write("file", "run"));
        let (first, second) = rivals.race(Step::AnnounceRepository, fill(&rivals.slow, &started), repeat()).await;
        first.unwrap();
        if let Err(status) = second {
            assert_eq!(Refusal::from(status).reason, Reason::Unavailable);
            repeat().await.unwrap();
        }
        assert_eq!(files(&sandbox.root), tree(&[("file", "run")]));
        shelf.finish(&started).await;
    }
}

async fn nor_does_it_forget_a_checkpoint(rivals: &mut Rivals) {
    let shelf = &rivals.shelf;
    let started = shelf.start(&shelf.stored().await).await;
    let external = ExternalIncarnation { provider: "test".into(), sandbox: Some(shelf.provider.create().await) };
    let incarnation = Some(Incarnation { provider: Some(incarnation::Provider::External(external)) });
    let request = RegisterSandboxRequest { request_id: request_id(), run_id: run_id(&started).into(), incarnation };
    as_hold(&shelf.platform, &started).workspaces().register_sandbox(request).await.unwrap();

    let repeat = async {
        fill(&shelf.platform, &started).await.unwrap();
        shelf.checkpoint(&started).await
    };
    let (first, checkpoint) = rivals.race(Step::CallWriteFiles, fill(&rivals.slow, &started), repeat).await;
    first.unwrap();
    let latest = sqlx::query_scalar("SELECT checkpoint FROM belay_workspace.sandboxes WHERE run_id = $1::uuid");
    let latest: Option<String> = latest.bind(run_id(&started)).fetch_one(&shelf.deployment.database).await.unwrap();
    assert_eq!(latest, Some(checkpoint));
    shelf.finish(&started).await;
}

/// It would make the worktree again, under that run.
async fn nor_does_it_work_on_a_directory_beside_the_next_run(rivals: &mut Rivals) {
    let (shelf, (workspace, directory)) = (&rivals.shelf, rivals.worktree().await);
    let (first, mut unused, mut sandbox) =
        (shelf.start(&workspace).await, Sandbox::spawn().await, Sandbox::spawn().await);
    unused.register(&shelf.platform, &first).await.unwrap();
    let next = async {
        let task = shelf.platform.finish(&first, failure(Ending::Configuration)).await.task_id;
        shelf.platform.until(&task, |task| save(task).state() == SaveState::Complete).await;
        let next = shelf.start(&workspace).await;
        sandbox.register(&shelf.platform, &next).await.unwrap();
        assert_eq!(refused(fill(&shelf.platform, &next).await), Reason::Unavailable);
        next
    };
    let (late, next) = rivals.race(Step::SyncGitFile, fill(&rivals.slow, &first), next).await;
    assert_eq!(refused(late), Reason::HoldClosed);

    eventually("the next fill", async || fill(&shelf.platform, &next).await.is_ok()).await;
    assert_eq!(sh(&directory, "git status --short --branch; cat file"), "## work\nbase");
    shelf.finish(&next).await;
}

/// For longer than PostgreSQL lets a transaction idle.
async fn a_slow_quarantine_keeps_its_locks(rivals: &mut Rivals) {
    let (shelf, (workspace_id, directory)) = (&rivals.shelf, rivals.worktree().await);
    shelf.run(&workspace_id, "true").await;
    sh(&directory, "git switch -qc other; printf dirty > file");
    let company = sqlx::query_scalar("SELECT company_id::text FROM belay_workspace.workspaces LIMIT 1");
    let company_id = company.fetch_one(&shelf.deployment.database).await.unwrap();
    let request =
        AlignBranchRequest { company_id, workspace_id, mode: BranchMode::Quarantine.into(), ..Default::default() };

    let young = "SELECT count(*) FROM pg_stat_activity WHERE usename = 'belay_workspace' AND xact_start > now() - interval '11 s'
                 AND xact_start <> query_start";
    let outlast = eventually("an old transaction, or none", async || shelf.deployment.count(young).await == 0);
    let mut holds = rivals.slow.workspace.holds(&shelf.deployment.token("acme", "recovery"));
    let (aligned, ()) = rivals.race(Step::UpdateRefs, holds.align_branch(request), outlast).await;
    assert_eq!(sh(&directory, &format!("git show {}:file", aligned.unwrap().get_ref().rescue_ref)), "dirty");
}
