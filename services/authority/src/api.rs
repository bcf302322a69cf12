//! The gRPC handlers. Authority's own calls pass the same policy as everyone else's.

use std::sync::Arc;

use belay_api::authority::authority_service_server::AuthorityService;
use belay_api::authority::*;
use belay_api::time::from_timestamp;
use belay_service::guard::{Authority, Caller, Guard, Guarded, Target, op};
use belay_service::{Result, handlers, input};
use uuid::Uuid;

use crate::decider::Decider;
use crate::identity::{HoldIdentity, RunIdentity};
use crate::token::{Bearer, SigningKey};

pub struct Api {
    guard: Guard,
    decider: Guarded<Arc<Decider>>,
    key: Guarded<SigningKey>,
}

impl Api {
    pub fn new(decider: Arc<Decider>, key: SigningKey) -> Self {
        Self { guard: Guard::new(decider.clone()), decider: Guarded::new(decider), key: Guarded::new(key) }
    }
}

handlers! {
    impl AuthorityService for Api {
        fn who_am_i(WhoAmIRequest) -> WhoAmIResponse;
        fn authenticate(AuthenticateRequest) -> AuthenticateResponse;
        fn authorize(AuthorizeRequest) -> AuthorizeResponse;
        fn issue_run_tokens(IssueRunTokensRequest) -> IssueRunTokensResponse;
    }
}

impl Api {
    async fn who_am_i(&self, caller: Caller, _: WhoAmIRequest) -> Result<WhoAmIResponse> {
        self.guard.permit::<op::WhoAmI>(&caller, &Target::instance()).await?;
        Ok(WhoAmIResponse { principal: Some(caller.principal().clone()) })
    }

    async fn authenticate(&self, caller: Caller, request: AuthenticateRequest) -> Result<AuthenticateResponse> {
        let permit = self.guard.permit::<op::CheckToken>(&caller, &Target::instance()).await?;
        self.decider.open(&permit).authenticate(request).await
    }

    async fn authorize(&self, caller: Caller, request: AuthorizeRequest) -> Result<AuthorizeResponse> {
        let permit = self.guard.permit::<op::CheckToken>(&caller, &Target::instance()).await?;
        self.decider.open(&permit).authorize(request).await
    }

    async fn issue_run_tokens(&self, caller: Caller, request: IssueRunTokensRequest) -> Result<IssueRunTokensResponse> {
        let company: Uuid = input::uuid("company_id", &request.company_id)?;
        let permit = self.guard.permit::<op::IssueRunTokens>(&caller, &Target::company(company.into())).await?;

        let run = input::uuid("run_id", &request.run_id)?;
        let (task, agent) = (input::id("task_id", &request.task_id)?, input::id("agent_id", &request.agent_id)?);
        let workspace = input::optional_uuid("workspace_id", &request.workspace_id)?;
        let issued =
            request.start_time.and_then(from_timestamp).ok_or_else(|| input::invalid("start_time", "be a time"))?;

        let sign = |bearer| self.key.open(&permit).sign(bearer, issued);
        let hold_token = workspace.map(|workspace| sign(Bearer::Hold(HoldIdentity { company, workspace, run })));
        Ok(IssueRunTokensResponse {
            run_token: sign(Bearer::Run(RunIdentity { company, task, run, agent }))?,
            hold_token: hold_token.transpose()?.unwrap_or_default(),
        })
    }
}
