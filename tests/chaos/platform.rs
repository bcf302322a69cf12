//! The platform's workers: they start every continuation that they are offered, and see each run through.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use belay_api::Reason;
use belay_api::provider::*;
use belay_api::recovery::finish_run_request::Report;
use belay_api::recovery::start_run_response::Outcome;
use belay_api::recovery::*;
use belay_api::time::from_duration;
use belay_api::workspace::{CheckpointSandboxRequest, FillSandboxRequest, RegisterSandboxRequest};
use belay_client::{Connection, Token, request_id};
use fastrand::Rng;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::calls::{Caller, STUCK, call};
use crate::fleet::{Fleet, PROVIDER};
use crate::history::{Plan, Start};
use crate::support::platform::{failure, result};

pub struct Platform {
    pub fleet: Arc<Fleet>,
    pub caller: Caller,
    pub owner: Caller,
    provider: (Connection, Token),
    random: Mutex<Rng>,
    pub plans: Mutex<HashMap<String, Plan>>,
    pub starts: watch::Sender<Vec<Start>>,
    stop: CancellationToken,
}

impl Platform {
    pub fn start(fleet: Arc<Fleet>, random: Rng) -> Arc<Self> {
        let caller = Caller::new(&fleet, &fleet.token("platform"));
        let provider = Connection::new(&format!("http://127.0.0.1:{PROVIDER}").parse().unwrap(), None).unwrap();
        let platform = Arc::new(Self {
            owner: caller.with(&fleet.token("owner")),
            provider: (provider, fleet.token("provider")),
            random: random.into(),
            plans: Mutex::default(),
            starts: watch::Sender::default(),
            stop: CancellationToken::new(),
            caller,
            fleet,
        });
        for machine in 0..2 {
            tokio::spawn(platform.stop.clone().run_until_cancelled_owned(platform.clone().claim(machine)));
        }
        platform
    }

    pub fn stop(&self) {
        self.stop.cancel();
    }

    pub fn random(&self) -> Rng {
        self.random.lock().unwrap().fork()
    }

    pub fn started(&self) -> u64 {
        self.starts.borrow().len() as u64
    }

    pub async fn has_started(&self, runs: u64) {
        let mut starts = self.starts.subscribe();
        while self.started() < runs {
            timeout(STUCK, starts.changed()).await.expect("no run starts").unwrap();
        }
    }

    async fn claim(self: Arc<Self>, machine: usize) {
        loop {
            let claim = ClaimContinuationsRequest { pool: String::new(), max_outstanding: 16 };
            if let Ok(mut offers) = self.caller.0[machine].recovery().claim_continuations(claim).await {
                while let Ok(Some(offer)) = offers.get_mut().message().await {
                    let offer = offer.continuation.unwrap();
                    // Now and then two workers take the same offer.
                    for _ in 0..1 + u8::from(self.random().u8(..8) == 0) {
                        tokio::spawn(self.clone().run(offer.task_id.clone(), offer.id.clone()));
                    }
                }
            }
            sleep(Duration::from_millis(200)).await;
        }
    }

    /// With no continuation, it asks for a task's first run.
    pub async fn run(self: Arc<Self>, task_id: String, continuation_id: String) {
        let start = StartRunRequest { request_id: request_id(), task_id, continuation_id };
        let started = match call!(self.caller, recovery.start_run(start)).await.map(|reply| reply.outcome.unwrap()) {
            Ok(Outcome::Started(started)) => started,
            Ok(Outcome::Queued(_)) => return,
            // Another worker has it, or it will be offered again.
            Err(refusal) if matches!(refusal.reason, Reason::ContinuationGone | Reason::StartUndone) => return,
            Err(refusal) => panic!("StartRun was refused: {refusal:?}"),
        };
        self.starts.send_modify(|starts| starts.push(Start::of(&started)));

        let run_id = started.run.as_ref().unwrap().id.clone();
        let pause = started.heartbeat_interval.and_then(from_duration).unwrap();
        let heartbeats = async {
            loop {
                sleep(pause).await;
                call!(self.caller, recovery.heartbeat(HeartbeatRequest { run_id: run_id.clone() })).await.unwrap();
            }
        };
        // A worker that is told to stop goes on regardless, so that stale writers are common.
        let report = tokio::select! { report = Box::pin(self.work(&started)) => report, () = heartbeats => None };
        if report.is_some() {
            let finish = FinishRunRequest { request_id: request_id(), run_id, report };
            call!(self.caller, recovery.finish_run(finish)).await.unwrap();
        }
    }

    /// With no report, the worker has died.
    async fn work(&self, started: &Started) -> Option<Report> {
        let (run, failed) = (started.run.as_ref().unwrap(), Some(failure(Ending::Transient)));
        let Some(sandbox) = self.prepare(started).await else {
            // A provider that is down would otherwise be asked in a tight loop.
            sleep(Duration::from_millis(500)).await;
            return failed;
        };
        let (plan, mut random) = (self.plans.lock().unwrap()[&run.task_id].clone(), self.random());
        let fate = match random.u8(..100) {
            0..35 if !plan.is_doomed => "succeeds",
            0..65 => "fails",
            _ => "dies",
        };
        let effect = match random.u8(..10) {
            _ if !plan.has_effect => "none",
            0 => "before",
            1 => "after",
            _ => "lives",
        };
        let command = [
            "env".into(),
            format!("BELAY={}", env!("CARGO_BIN_EXE_belay")),
            format!("WITNESS={}", self.fleet.scratch.join("logs/witness").display()),
            format!("BELAY_ADDRESS={}", self.fleet.platform_links[random.usize(..2)][0].address()),
            format!("BELAY_TASK={}", run.task_id),
            format!("BELAY_TOKEN={}", started.run_token),
            "sh".into(),
            "-c".into(),
            include_str!("agent.sh").into(),
            "agent".into(),
            run.id.clone(),
            run.epoch.to_string(),
            random.u8(1..=5).to_string(),
            (if random.u8(..6) == 0 { "straggles" } else { "tidy" }).into(),
            effect.into(),
            fate.into(),
        ];
        let command = RunCommandRequest { sandbox: Some(sandbox), command: command.into() };
        let mut provider = self.provider.0.reference_provider(&self.provider.1);
        // It races the agent, the save and collection, and may be refused for any of them.
        if random.u8(..5) == 0 {
            let mut hold =
                self.caller.with(&Token::new(&started.hold_token).unwrap()).0[random.usize(..2)].workspaces();
            let checkpoint = CheckpointSandboxRequest { request_id: request_id(), run_id: run.id.clone() };
            let (delay, stop) = (Duration::from_millis(random.u64(..50)), self.stop.clone());
            tokio::spawn(stop.run_until_cancelled_owned(async move {
                sleep(delay).await;
                hold.checkpoint_sandbox(checkpoint).await
            }));
        }
        let exit = provider.run_command(command).await;
        match exit.map(|exit| exit.into_inner().exit_code) {
            _ if random.u8(..50) == 0 => None,
            Ok(0) => Some(result(NextStep::Done)),
            Ok(_) | Err(_) => failed,
        }
    }

    /// A sandbox that is registered and filled.
    async fn prepare(&self, started: &Started) -> Option<SandboxRef> {
        let (provider, token) = &self.provider;
        let created = provider.reference_provider(token).create_sandbox(CreateSandboxRequest {}).await;
        let sandbox = created.ok()?.into_inner().sandbox;
        self.fleet.sandboxes.lock().unwrap().insert(sandbox.clone()?.sandbox_id);
        let (hold, run_id) = (self.caller.with(&Token::new(&started.hold_token).unwrap()), &started.run.as_ref()?.id);
        let external = ExternalIncarnation { provider: "test".into(), sandbox: sandbox.clone() };
        let incarnation = Some(Incarnation { provider: Some(incarnation::Provider::External(external)) });
        let register = RegisterSandboxRequest { request_id: request_id(), run_id: run_id.clone(), incarnation };
        if call!(hold, workspaces.register_sandbox(register)).await.is_err() {
            // Until it is registered, a sandbox is its platform's to clear away.
            let destroy = |_, request| async move { provider.provider(token).destroy(request).await };
            self.caller.call(DestroyRequest { sandbox }, destroy).await.unwrap();
            return None;
        }
        let fill = FillSandboxRequest { request_id: request_id(), run_id: run_id.clone(), ..Default::default() };
        call!(hold, workspaces.fill_sandbox(fill)).await.ok().and(sandbox)
    }
}
