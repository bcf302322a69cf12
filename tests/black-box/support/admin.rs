//! A client of the authority service, with one token.

use belay_api::authority::*;
use belay_client::{AuthorityClient, Connection, PrincipalClient, Token, TokenClient, request_id};
use sqlx::AssertSqlSafe;
use tonic::Status;

use super::deployment::Deployment;
use super::platform::Platform;

#[derive(Clone)]
pub struct Admin {
    pub connection: Connection,
    pub token: Token,
}

impl Deployment {
    /// One of the principals that bootstrap made.
    pub fn admin(&self, name: &str) -> Admin {
        self.admin_with(self.token("acme", name))
    }

    pub fn admin_with(&self, token: Token) -> Admin {
        Admin { connection: self.connect("authority"), token }
    }

    /// Makes a member, and calls as them.
    pub async fn member(&self, name: &str, role: Role) -> Platform {
        let owner = self.admin("owner");
        owner.put_member(name, role).await.unwrap();
        self.client(owner.token_for(name).await)
    }

    /// Makes an agent, and calls with its standing key.
    pub async fn agent(&self, name: &str, responsible: &str) -> Platform {
        let owner = self.admin("owner");
        owner.put_agent(name, responsible, Trust::Standard).await.unwrap();
        self.client(owner.token_for(name).await)
    }

    /// Sets authority's clock ahead of the real one by an SQL interval.
    pub async fn steer_authority(&self, ahead: &str) {
        let steer = format!(
            "CREATE OR REPLACE FUNCTION belay_authority.clock() RETURNS timestamptz LANGUAGE sql
               AS $$ SELECT clock_timestamp() + interval '{ahead}' $$;
             NOTIFY belay_authority"
        );
        sqlx::raw_sql(AssertSqlSafe(steer)).execute(&self.database).await.unwrap();
    }
}

impl Admin {
    pub fn authority(&self) -> AuthorityClient {
        self.connection.authority(&self.token)
    }

    pub fn principals(&self) -> PrincipalClient {
        self.connection.principals(&self.token)
    }

    pub fn tokens(&self) -> TokenClient {
        self.connection.tokens(&self.token)
    }

    pub async fn who(&self) -> Result<Principal, Status> {
        Ok(self.authority().who_am_i(WhoAmIRequest {}).await?.into_inner().principal.unwrap())
    }

    pub async fn put_member(&self, name: &str, role: Role) -> Result<Principal, Status> {
        let request =
            PutMemberRequest { request_id: request_id(), name: name.into(), role: role.into(), oidc_subject: None };
        Ok(self.principals().put_member(request).await?.into_inner().principal.unwrap())
    }

    pub async fn put_agent(&self, name: &str, responsible: &str, trust: Trust) -> Result<Principal, Status> {
        let (name, responsible_person) = (name.into(), responsible.into());
        let request = PutAgentRequest { request_id: request_id(), name, responsible_person, trust: trust.into() };
        Ok(self.principals().put_agent(request).await?.into_inner().principal.unwrap())
    }

    pub async fn remove(&self, name: &str) -> Result<(), Status> {
        let request = RemovePrincipalRequest { request_id: request_id(), name: name.into() };
        self.principals().remove_principal(request).await.map(drop)
    }

    pub async fn grant(&self, name: &str, grant: &str, granted: bool) -> Result<Principal, Status> {
        let request =
            SetGrantRequest { request_id: request_id(), principal_name: name.into(), grant: grant.into(), granted };
        Ok(self.principals().set_grant(request).await?.into_inner().principal.unwrap())
    }

    /// A token, and its credential's id.
    pub async fn create_token(&self, name: &str, tasks: &[&str]) -> Result<(String, String), Status> {
        let task_ids = tasks.iter().map(ToString::to_string).collect();
        let request = CreateTokenRequest {
            request_id: request_id(),
            principal_name: name.into(),
            task_ids,
            ..Default::default()
        };
        let reply = self.tokens().create_token(request).await?.into_inner();
        Ok((reply.token, reply.credential.unwrap().id))
    }

    pub async fn token_for(&self, name: &str) -> Token {
        Token::new(&self.create_token(name, &[]).await.unwrap().0).unwrap()
    }

    pub async fn revoke(&self, credential: &str) -> Result<(), Status> {
        let request = RevokeTokenRequest { request_id: request_id(), credential_id: credential.into() };
        self.tokens().revoke_token(request).await.map(drop)
    }

    pub async fn keys(&self) -> Vec<SigningKey> {
        self.tokens().list_signing_keys(ListSigningKeysRequest {}).await.unwrap().into_inner().keys
    }

    pub async fn rotate(&self) -> String {
        let reply = self.tokens().rotate_signing_key(RotateSigningKeyRequest { request_id: request_id() }).await;
        reply.unwrap().into_inner().key.unwrap().id
    }

    pub async fn retire(&self, key: &str, force: bool) -> Result<(), Status> {
        let request = RetireSigningKeyRequest { request_id: request_id(), key_id: key.into(), force };
        self.tokens().retire_signing_key(request).await.map(drop)
    }
}
