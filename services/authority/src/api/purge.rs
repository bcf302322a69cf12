//! Authority's part in a purge, which recovery leads.

use belay_api::authority::*;
use belay_service::guard::{Caller, Target, op};
use belay_service::receipt::Receipt;
use belay_service::{CompanyId, Result, input};

use super::Api;

impl Api {
    pub(super) async fn forget_task(&self, caller: Caller, request: ForgetTaskRequest) -> Result<ForgetTaskResponse> {
        let company = input::uuid("company_id", &request.company_id)?;
        let permit = self.guard.permit::<op::FinishPurge>(&caller, &Target::company(company)).await?;
        let (decider, actor) = (self.decider.open(&permit), permit.actor());
        let receipt = Receipt::new(&actor, &request.request_id, &request)?;
        let task = input::id("task_id", &request.task_id)?;
        if decider.store.unscope_keys(actor, &receipt, &task).await? {
            decider.identifier.forget();
        }
        decider.store.forget_task(company, &task).await?;
        Ok(ForgetTaskResponse {})
    }

    pub(super) async fn forget_company(
        &self,
        caller: Caller,
        request: ForgetCompanyRequest,
    ) -> Result<ForgetCompanyResponse> {
        let company = input::uuid("company_id", &request.company_id)?;
        let target = Target::company(company);
        let permit = self.guard.permit::<op::FinishPurge>(&caller, &target).await?;
        let decider = self.decider.open(&permit);
        if company == CompanyId::INSTANCE || (request.validate_only && !decider.store.has_company(company).await?) {
            return Err(target.not_found().into());
        }
        if !request.validate_only {
            decider.store.forget_company(permit.actor()).await?;
            decider.identifier.forget();
        }
        Ok(ForgetCompanyResponse {})
    }
}
