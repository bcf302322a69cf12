//! `PrincipalService`: companies, and who is in them.

use belay_api::Refusal;
use belay_api::authority::principal_service_server::PrincipalService;
use belay_api::authority::{self as wire, *};
use belay_service::guard::{Caller, Target, op};
use belay_service::input::{self, Page};
use belay_service::{Result, handlers};

use super::edit::Edit;
use super::{Api, about, scope};
use crate::principal::{Kind, Principal, Role, Trust};

handlers! {
    impl PrincipalService for Api {
        fn create_company(CreateCompanyRequest) -> CreateCompanyResponse;
        fn list_companies(ListCompaniesRequest) -> ListCompaniesResponse;
        fn put_instance_admin(PutInstanceAdminRequest) -> PutInstanceAdminResponse;
        fn put_member(PutMemberRequest) -> PutMemberResponse;
        fn put_agent(PutAgentRequest) -> PutAgentResponse;
        fn put_service(PutServiceRequest) -> PutServiceResponse;
        fn remove_principal(RemovePrincipalRequest) -> RemovePrincipalResponse;
        fn list_principals(ListPrincipalsRequest) -> ListPrincipalsResponse;
        fn set_grant(SetGrantRequest) -> SetGrantResponse;
    }
}

impl Edit {
    /// Stores a change, and returns the principal as it is then.
    async fn write(&mut self, before: Option<Principal>, after: Principal) -> Result<Option<wire::Principal>> {
        before.iter().chain([&after]).try_for_each(|principal| self.may_touch(principal))?;
        self.change.write(before.as_ref(), &after).await?;
        Ok(self.change.identity(&after.name).await?.as_ref().map(wire::Principal::from))
    }

    async fn put_person(&mut self, name: &str, role: Role, subject: Option<&str>) -> Result<Option<wire::Principal>> {
        let (before, mut after) = self.change.begin_put(name, Kind::Person).await?;
        after.set_role(role);
        if let Some(subject) = subject {
            after.oidc_subject = input::optional_id("oidc_subject", subject)?;
        }
        self.write(before, after).await
    }
}

/// A principal of a company, which the instance cannot have.
fn in_company(caller: &Caller, name: &str, kind: Kind) -> Result<Target, Refusal> {
    caller.company()?;
    Ok(about(caller, &input::id("name", name)?, Some(kind)))
}

impl Api {
    async fn create_company(&self, caller: Caller, request: CreateCompanyRequest) -> Result<CreateCompanyResponse> {
        let mut edit = self.edit_instance(&caller, &request.request_id, &request).await?;
        if let Some(first) = edit.first_reply().await? {
            return Ok(first);
        }
        let (name, owner) = (input::id("name", &request.name)?, input::id("owner_name", &request.owner_name)?);
        let id = edit.change.create_company(&name).await?.to_string();
        edit.put_person(&owner, Role::Owner, Some(&request.owner_oidc_subject)).await?;
        edit.commit(CreateCompanyResponse { company: Some(Company { id, name }) }).await
    }

    async fn list_companies(&self, caller: Caller, request: ListCompaniesRequest) -> Result<ListCompaniesResponse> {
        let permit = self.guard.permit::<op::ManageInstance>(&caller, &Target::instance()).await?;
        let page = Page::new(request.page_size, &request.page_token)?;
        let (rows, next_page_token) = self.store(&permit).companies(&page).await?;
        let companies = rows.into_iter().map(|(id, name)| Company { id: id.to_string(), name }).collect();
        Ok(ListCompaniesResponse { companies, next_page_token })
    }

    async fn put_instance_admin(
        &self,
        caller: Caller,
        request: PutInstanceAdminRequest,
    ) -> Result<PutInstanceAdminResponse> {
        let mut edit = self.edit_instance(&caller, &request.request_id, &request).await?;
        if let Some(first) = edit.first_reply().await? {
            return Ok(first);
        }
        let name = input::id("name", &request.name)?;
        let principal = edit.put_person(&name, Role::Admin, request.oidc_subject.as_deref()).await?;
        edit.commit(PutInstanceAdminResponse { principal }).await
    }

    async fn put_member(&self, caller: Caller, request: PutMemberRequest) -> Result<PutMemberResponse> {
        let target = in_company(&caller, &request.name, Kind::Person)?;
        let mut edit = self.edit::<op::PutMember>(&caller, &target, &request.request_id, &request).await?;
        if let Some(first) = edit.first_reply().await? {
            return Ok(first);
        }
        let role = Role::from_wire(request.role).ok_or_else(|| input::invalid("role", "be a Role"))?;
        let principal = edit.put_person(&request.name, role, request.oidc_subject.as_deref()).await?;
        edit.commit(PutMemberResponse { principal }).await
    }

    async fn put_agent(&self, caller: Caller, request: PutAgentRequest) -> Result<PutAgentResponse> {
        let target = in_company(&caller, &request.name, Kind::Agent)?;
        let mut edit = self.edit::<op::PutAgent>(&caller, &target, &request.request_id, &request).await?;
        if let Some(first) = edit.first_reply().await? {
            return Ok(first);
        }
        let responsible = edit.change.find(&input::id("responsible_person", &request.responsible_person)?).await?;
        let responsible = responsible.filter(|person| person.kind == Kind::Person && !person.removed);
        let responsible = responsible.ok_or_else(|| Refusal::not_found("member", &request.responsible_person))?;
        let (before, mut after) = edit.change.begin_put(&request.name, Kind::Agent).await?;
        after.responsible_id = Some(responsible.id);
        after.trust = Some(match request.trust {
            0 => after.trust.unwrap_or(Trust::Standard),
            trust => Trust::from_wire(trust).ok_or_else(|| input::invalid("trust", "be a Trust"))?,
        });
        let principal = edit.write(before, after).await?;
        edit.commit(PutAgentResponse { principal }).await
    }

    async fn put_service(&self, caller: Caller, request: PutServiceRequest) -> Result<PutServiceResponse> {
        let kind = Kind::from_wire(request.kind).filter(|kind| matches!(kind, Kind::Platform | Kind::Connector));
        let kind = kind.ok_or_else(|| input::invalid("kind", "be PLATFORM or CONNECTOR"))?;
        let target = in_company(&caller, &request.name, kind)?;
        let mut edit = self.edit::<op::PutService>(&caller, &target, &request.request_id, &request).await?;
        if let Some(first) = edit.first_reply().await? {
            return Ok(first);
        }
        let (before, after) = edit.change.begin_put(&request.name, kind).await?;
        let principal = edit.write(before, after).await?;
        edit.commit(PutServiceResponse { principal }).await
    }

    async fn remove_principal(
        &self,
        caller: Caller,
        request: RemovePrincipalRequest,
    ) -> Result<RemovePrincipalResponse> {
        let target = self.facts.target(&caller, Some(&input::id("name", &request.name)?)).await?;
        let mut edit = self.edit::<op::RemovePrincipal>(&caller, &target, &request.request_id, &request).await?;
        if let Some(first) = edit.first_reply().await? {
            return Ok(first);
        }
        let before = edit.change.principal(&request.name).await?;
        let mut after = before.clone();
        after.remove()?;
        edit.write(Some(before), after).await?;
        edit.commit(RemovePrincipalResponse {}).await
    }

    async fn list_principals(&self, caller: Caller, request: ListPrincipalsRequest) -> Result<ListPrincipalsResponse> {
        let permit = self.guard.permit::<op::ListPrincipals>(&caller, &Target::company(scope(&caller))).await?;
        let page = Page::new(request.page_size, &request.page_token)?;
        let (found, next_page_token) = self.store(&permit).principals(scope(&caller), &page).await?;
        Ok(ListPrincipalsResponse { principals: found.iter().map(wire::Principal::from).collect(), next_page_token })
    }

    async fn set_grant(&self, caller: Caller, request: SetGrantRequest) -> Result<SetGrantResponse> {
        let target = self.facts.target(&caller, Some(&input::id("principal_name", &request.principal_name)?)).await?;
        let mut edit = self.edit::<op::SetGrant>(&caller, &target, &request.request_id, &request).await?;
        if let Some(first) = edit.first_reply().await? {
            return Ok(first);
        }
        let before = edit.change.principal(&request.principal_name).await?;
        let mut after = before.clone();
        after.set_grant(&request.grant, request.granted)?;
        let principal = edit.write(Some(before), after).await?;
        edit.commit(SetGrantResponse { principal }).await
    }
}
