//! No authority by accident: a handler reaches its store only with a [`Permit`], and only a decision makes one.

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use belay_api::authority::{
    AuthenticateRequest, AuthenticateResponse, AuthorizeRequest, AuthorizeResponse, Decision, Operation, Principal,
    PrincipalKind, Resource,
};
use belay_api::{Reason, Refusal};
use belay_client::{AuthorityClient, with_deadline};
use tokio::time::Instant;
use tonic::Request;

use crate::{CompanyId, Error, Outages, Result, RunId, WorkspaceId, input};

const LONGEST_TOKEN: usize = 8 * 1024;
const AUTHORITY_TIMEOUT: Duration = Duration::from_secs(10);

/// An operation as a type, so that a permit for one cannot serve for another.
pub trait Op {
    const OPERATION: Operation;
}

/// The operations of the policy.
pub mod op {
    macro_rules! operations {
        ($($name:ident),+) => {$(
            pub struct $name;

            impl super::Op for $name {
                const OPERATION: super::Operation = super::Operation::$name;
            }
        )+};
    }

    operations!(WhoAmI, CheckToken, IssueRunTokens);
    operations!(ReadTask, ListTasks, PutTask, StartRun, ReportRun, StopRun, ReopenTask, ClaimContinuations);
    operations!(RetryTask, RecoverWorkspace, RetryExport, ConfirmOwnerStop, ReconstructWorkspace, RecordFileRepair);
    operations!(AbandonHold, AddAttachment, PutCompanySettings, CheckpointSandbox, ExportSnapshot);
    operations!(CreateWorkspace, ReadWorkspace, PrepareSandbox, ManageHold, FollowHolds, FetchAttachments);
}

/// Whatever decides: the authority service over gRPC or, inside that service, the policy itself.
#[tonic::async_trait]
pub trait Authority: Send + Sync {
    async fn authenticate(&self, request: AuthenticateRequest) -> Result<AuthenticateResponse>;
    async fn authorize(&self, request: AuthorizeRequest) -> Result<AuthorizeResponse>;
}

/// The authority service. When it cannot be reached, calls fail closed.
pub struct RemoteAuthority {
    pub client: AuthorityClient,
    pub outages: Outages,
}

impl RemoteAuthority {
    async fn ask<T>(&self, call: impl Future<Output = Result<tonic::Response<T>, tonic::Status>>) -> Result<T> {
        let reply = with_deadline(Instant::now() + AUTHORITY_TIMEOUT, call).await;
        reply.map(tonic::Response::into_inner).map_err(|status| {
            self.outages.record();
            Error::calling("authority", status)
        })
    }
}

#[tonic::async_trait]
impl Authority for RemoteAuthority {
    async fn authenticate(&self, request: AuthenticateRequest) -> Result<AuthenticateResponse> {
        self.ask(self.client.clone().authenticate(request)).await
    }

    async fn authorize(&self, request: AuthorizeRequest) -> Result<AuthorizeResponse> {
        self.ask(self.client.clone().authorize(request)).await
    }
}

/// Who sent a request. That alone opens nothing.
#[derive(Clone)]
pub struct Caller {
    token: String,
    principal: Principal,
}

impl Caller {
    pub fn principal(&self) -> &Principal {
        &self.principal
    }

    /// The run whose run token this is.
    pub fn run(&self) -> Option<RunId> {
        (self.principal.kind() == PrincipalKind::Run).then(|| input::uuid("run", &self.principal.id).ok()).flatten()
    }

    /// The caller's company.
    pub fn company(&self) -> Result<CompanyId, Refusal> {
        let no_company = |_| Reason::PermissionDenied.because("this call needs a token of a company");
        input::uuid("company", &self.principal.company_id).map_err(no_company)
    }
}

/// The facts about what an operation touches.
#[derive(Clone, Debug, Default)]
pub struct Target {
    company: Option<CompanyId>,
    task: Option<String>,
    run: Option<RunId>,
    workspace: Option<WorkspaceId>,
}

impl Target {
    /// The whole deployment.
    pub fn instance() -> Self {
        Self::default()
    }

    pub fn company(company: CompanyId) -> Self {
        Self { company: Some(company), ..Self::default() }
    }

    pub fn task(self, task: &str) -> Self {
        Self { task: Some(task.into()), ..self }
    }

    pub fn run(self, run: RunId) -> Self {
        Self { run: Some(run), ..self }
    }

    pub fn workspace(self, workspace: WorkspaceId) -> Self {
        Self { workspace: Some(workspace), ..self }
    }

    fn resource(&self) -> Resource {
        Resource {
            company_id: self.company.map(|id| id.to_string()).unwrap_or_default(),
            task_id: self.task.clone().unwrap_or_default(),
            run_id: self.run.map(|id| id.to_string()).unwrap_or_default(),
            workspace_id: self.workspace.map(|id| id.to_string()).unwrap_or_default(),
        }
    }

    /// The reply for a target that does not exist, or that the caller may not know of.
    pub fn not_found(&self) -> Refusal {
        match (self.run, &self.task, self.workspace) {
            (Some(run), _, _) => Refusal::not_found("run", run),
            (None, Some(task), _) => Refusal::not_found("task", task),
            (None, None, Some(workspace)) => Refusal::not_found("workspace", workspace),
            (None, None, None) => Reason::NotFound.because("there is no such company"),
        }
    }
}

/// Who changes a company's data, as receipts and the audit trail name them.
#[derive(Clone, Debug)]
pub struct Actor {
    pub company: CompanyId,
    pub id: String,
}

impl Actor {
    /// Belay itself, doing stored work.
    pub fn system(company: CompanyId) -> Self {
        Self { company, id: "system".into() }
    }
}

/// Proof that authority allowed operation `O` a moment ago.
pub struct Permit<O> {
    company: Option<CompanyId>,
    caller: String,
    operation: PhantomData<fn() -> O>,
}

impl<O> Permit<O> {
    /// The caller, within the company that the decision was about.
    pub fn actor(&self) -> Result<Actor> {
        let company = self.company.ok_or_else(|| anyhow::anyhow!("a permit for the instance names no company"))?;
        Ok(Actor { company, id: self.caller.clone() })
    }
}

/// Something that handlers can use only with a permit.
#[derive(Clone)]
pub struct Guarded<T>(T);

impl<T> Guarded<T> {
    pub fn new(inner: T) -> Self {
        Self(inner)
    }

    pub fn open<O>(&self, _: &Permit<O>) -> &T {
        &self.0
    }
}

/// Turns requests into callers, and callers into permits.
#[derive(Clone)]
pub struct Guard {
    authority: Arc<dyn Authority>,
    /// Only who a token names is cached, which never changes. Whether it is still good is part of every decision.
    principals: moka::sync::Cache<blake3::Hash, Principal>,
}

impl Guard {
    pub fn new(authority: Arc<dyn Authority>) -> Self {
        let principals = moka::sync::Cache::builder().max_capacity(50_000).time_to_live(Duration::from_secs(600));
        Self { authority, principals: principals.build() }
    }

    /// Splits a request into its sender and its message.
    pub async fn caller<T>(&self, request: Request<T>) -> Result<(Caller, T)> {
        let header = request.metadata().get("authorization").and_then(|value| value.to_str().ok());
        let token = header
            .and_then(|header| header.split_once(' '))
            .filter(|(scheme, token)| scheme.eq_ignore_ascii_case("bearer") && token.len() <= LONGEST_TOKEN)
            .map(|(_, token)| token.trim().to_owned())
            .ok_or_else(|| {
                Reason::Unauthenticated.because("send a token in the header `authorization: Bearer TOKEN`")
            })?;
        let message = request.into_inner();
        let key = blake3::hash(token.as_bytes());
        if let Some(principal) = self.principals.get(&key) {
            return Ok((Caller { token, principal }, message));
        }
        let reply = self.authority.authenticate(AuthenticateRequest { token: token.clone() }).await?;
        let principal = reply.principal.ok_or_else(|| Reason::Unauthenticated.because(reply.rejection))?;
        self.principals.insert(key, principal.clone());
        Ok((Caller { token, principal }, message))
    }

    /// Asks authority whether the caller may do `O` to the target.
    pub async fn permit<O: Op>(&self, caller: &Caller, target: &Target) -> Result<Permit<O>> {
        let request = AuthorizeRequest {
            token: caller.token.clone(),
            operation: O::OPERATION.into(),
            resource: Some(target.resource()),
        };
        let reply = self.authority.authorize(request).await?;
        let Principal { id, name, .. } = &caller.principal;
        Err(Error::Refused(match reply.decision() {
            Decision::Allowed => {
                let kind = caller.principal.kind().as_str_name().trim_start_matches("PRINCIPAL_KIND_");
                let caller = format!("{}:{id}", kind.to_lowercase());
                return Ok(Permit { company: target.company, caller, operation: PhantomData });
            }
            Decision::Unauthenticated => Reason::Unauthenticated.because(reply.detail),
            Decision::Hidden => target.not_found(),
            Decision::Denied | Decision::Unspecified => {
                let operation = O::OPERATION.as_str_name().trim_start_matches("OPERATION_").to_lowercase();
                Reason::PermissionDenied.because(format!("the policy does not give {name:?} the operation {operation}"))
            }
        }))
    }
}
