//! A platform that goes on whatever happens to Belay: it repeats each call that was UNAVAILABLE, under the same id.

use std::cell::Cell;
use std::time::Duration;

use belay_api::provider::{ExternalIncarnation, Incarnation, SandboxRef, incarnation};
use belay_api::recovery::finish_run_request::Report;
use belay_api::recovery::start_run_response::Outcome;
use belay_api::recovery::*;
use belay_api::workspace::create_workspace_request::Kind;
use belay_api::workspace::{CreateWorkspaceRequest, FillSandboxRequest, RegisterSandboxRequest};
use belay_api::{Reason, Refusal};
use belay_client::{Backoff, request_id};
use tonic::{Response, Status};

use crate::support::in_time;
use crate::support::platform::{Platform, facts, failure, result, run_id};
use crate::support::provider::{Provider, sh};
use crate::support::sandbox::as_hold;

/// Each task's runs: all but the last fail.
pub const RUNS: u32 = 3;

async fn insist<Q: Clone, R>(request: Q, call: impl AsyncFn(Q) -> Result<Response<R>, Status>) -> Result<R, Refusal> {
    let mut backoff = Backoff::new(Duration::from_millis(20), Duration::from_millis(500));
    in_time(std::any::type_name::<Q>(), async {
        loop {
            match call(request.clone()).await.map_err(Refusal::from) {
                Err(refusal) if refusal.reason == Reason::Unavailable => backoff.wait().await,
                reply => return reply.map(Response::into_inner),
            }
        }
    })
    .await
}

pub struct Load<'a> {
    /// Two of the platform's workers, with connections of their own. Both try to start every continuation.
    pub workers: [Platform; 2],
    pub provider: &'a Provider,
    /// How many runs have ended.
    pub runs: Cell<u32>,
}

pub struct Working {
    started: Started,
    sandbox: SandboxRef,
}

impl Load<'_> {
    /// Takes a new task through all of its runs. Each adds its attempt to the file `attempts`.
    pub async fn whole_task(&self, task: &str) {
        let first = self.begin(task).await;
        self.complete(task, first).await;
    }

    /// A new task, in a workspace and a pool of its own, and its first run.
    pub async fn begin(&self, task: &str) -> Working {
        let platform = &self.workers[0];
        let kind = Some(Kind::StoredName(task.into()));
        let create = CreateWorkspaceRequest { request_id: request_id(), kind, ..Default::default() };
        let created = insist(create, async |it| platform.workspaces().create_workspace(it).await).await.unwrap();
        let facts = Some(TaskFacts { pool: task.into(), ..facts(&created.workspace.unwrap().id) });
        let put = PutTaskRequest { request_id: request_id(), task_id: task.into(), facts, ..Default::default() };
        insist(put, async |it| platform.recovery().put_task(it).await).await.unwrap();
        self.prepare(start(platform, task, "").await.unwrap()).await
    }

    pub async fn complete(&self, task: &str, mut run: Working) {
        for _ in 1..RUNS {
            self.work(run, failure(Ending::Transient)).await;
            let (offer, [one, other]) = (self.offer(task).await, &self.workers);
            run = match tokio::join!(start(one, task, &offer), start(other, task, &offer)) {
                (Ok(started), Err(refusal)) | (Err(refusal), Ok(started)) => {
                    assert_eq!(refusal.reason, Reason::ContinuationGone, "{refusal}");
                    self.prepare(started).await
                }
                both => panic!("not one of two starts won: {both:?}"),
            };
        }
        self.work(run, result(NextStep::Done)).await;
    }

    async fn offer(&self, pool: &str) -> String {
        let claim = ClaimContinuationsRequest { pool: pool.into(), max_outstanding: 1 };
        let first = insist(claim, async |it| {
            let mut offers = self.workers[1].recovery().claim_continuations(it).await?.into_inner();
            Ok(Response::new(offers.message().await?.expect("the stream ended with no reason")))
        });
        first.await.unwrap().continuation.unwrap().id
    }

    async fn prepare(&self, started: Started) -> Working {
        let (sandbox, hold) = (self.provider.create().await, as_hold(&self.workers[0], &started));
        let external = ExternalIncarnation { provider: "test".into(), sandbox: Some(sandbox.clone()) };
        let incarnation = Some(Incarnation { provider: Some(incarnation::Provider::External(external)) });
        let register =
            RegisterSandboxRequest { request_id: request_id(), run_id: run_id(&started).into(), incarnation };
        insist(register, async |it| hold.workspaces().register_sandbox(it).await).await.unwrap();
        let fill =
            FillSandboxRequest { request_id: request_id(), run_id: run_id(&started).into(), ..Default::default() };
        insist(fill, async |it| hold.workspaces().fill_sandbox(it).await).await.unwrap();
        Working { started, sandbox }
    }

    pub async fn heartbeat(&self, run: &Working) {
        let heartbeat = HeartbeatRequest { run_id: run_id(&run.started).into() };
        let reply = insist(heartbeat, async |it| self.workers[0].recovery().heartbeat(it).await).await.unwrap();
        assert!(!reply.stop, "a live run was ended: {:?}", run.started.run);
    }

    async fn work(&self, run: Working, report: Report) {
        let script = format!("printf {} >> attempts", run.started.run.as_ref().unwrap().attempt);
        assert_eq!(sh(self.provider.reference(), &run.sandbox, &script).await.unwrap(), 0);
        self.heartbeat(&run).await;
        let run_id = run_id(&run.started).into();
        let finish = FinishRunRequest { request_id: request_id(), run_id, report: Some(report) };
        insist(finish, async |it| self.workers[0].recovery().finish_run(it).await).await.unwrap();
        self.runs.set(self.runs.get() + 1);
    }
}

async fn start(platform: &Platform, task: &str, continuation: &str) -> Result<Started, Refusal> {
    let start =
        StartRunRequest { request_id: request_id(), task_id: task.into(), continuation_id: continuation.into() };
    match insist(start, async |it| platform.recovery().start_run(it).await).await?.outcome.unwrap() {
        Outcome::Started(started) => Ok(started),
        Outcome::Queued(queued) => panic!("{task} must wait: {queued:?}"),
    }
}
