//! From a token to a decision: check the signature, look the bearer up as they are now, and ask the policy.

use std::collections::HashMap;
use std::sync::{PoisonError, RwLock};

use belay_api::authority::{AuthenticateRequest, AuthenticateResponse, AuthorizeRequest, AuthorizeResponse, Decision};
use belay_service::Result;
use belay_service::guard::Authority;
use jsonwebtoken::DecodingKey;
use sqlx::PgPool;
use uuid::Uuid;

use crate::identity::{Identity, Role};
use crate::policy::Policy;
use crate::token::{self, Bearer, Rejection};

pub struct Decider {
    pool: PgPool,
    policy: Policy,
    /// Published keys by id. An id is its key's hash, so an entry cannot go stale.
    keys: RwLock<HashMap<String, DecodingKey>>,
}

impl Decider {
    pub fn new(pool: PgPool, policy: Policy) -> Self {
        Self { pool, policy, keys: RwLock::default() }
    }

    pub async fn knows_key(&self, id: &str) -> Result<bool> {
        Ok(self.key(id).await?.is_some())
    }

    async fn key(&self, id: &str) -> Result<Option<DecodingKey>> {
        if let Some(key) = self.keys.read().unwrap_or_else(PoisonError::into_inner).get(id) {
            return Ok(Some(key.clone()));
        }
        let public: Option<Vec<u8>> = sqlx::query_scalar("SELECT public_key FROM signing_keys WHERE id = $1")
            .bind(id)
            .fetch_optional(&self.pool)
            .await?;
        let key = public.map(|public| DecodingKey::from_ed_der(&public));
        if let Some(key) = &key {
            self.keys.write().unwrap_or_else(PoisonError::into_inner).insert(id.into(), key.clone());
        }
        Ok(key)
    }

    async fn identify(&self, token: &str) -> Result<Result<Identity, Rejection>> {
        let key = match token::key_id(token) {
            Ok(id) => self.key(&id).await?.ok_or(Rejection::NotOurs),
            Err(rejection) => Err(rejection),
        };
        Ok(match key.and_then(|key| token::verify(token, &key)) {
            Ok(Bearer::Credential(credential)) => self.holder(credential).await?.ok_or(Rejection::Revoked),
            Ok(Bearer::Run(run)) => Ok(Identity::Run(run)),
            Ok(Bearer::Hold(hold)) => Ok(Identity::Hold(hold)),
            Err(rejection) => Err(rejection),
        })
    }

    async fn holder(&self, credential: Uuid) -> Result<Option<Identity>> {
        let row: Option<(Uuid, Option<Uuid>, String, Option<Role>)> = sqlx::query_as(
            "SELECT p.id, p.company_id, p.name, p.role
             FROM credentials c JOIN principals p ON p.id = c.principal_id
             WHERE c.id = $1 AND c.revoked_at IS NULL",
        )
        .bind(credential)
        .fetch_optional(&self.pool)
        .await?;
        // The table's constraints tie the kind to these two columns.
        Ok(row.map(|(id, company, name, role)| match (company, role) {
            (Some(company), Some(role)) => Identity::Person { id, company, name, role },
            (Some(company), None) => Identity::Platform { id, company, name },
            (None, _) => Identity::Service { id, name },
        }))
    }
}

#[tonic::async_trait]
impl Authority for Decider {
    async fn authenticate(&self, request: AuthenticateRequest) -> Result<AuthenticateResponse> {
        Ok(match self.identify(&request.token).await? {
            Ok(identity) => AuthenticateResponse { principal: Some((&identity).into()), rejection: String::new() },
            Err(rejection) => AuthenticateResponse { principal: None, rejection: rejection.message().into() },
        })
    }

    async fn authorize(&self, request: AuthorizeRequest) -> Result<AuthorizeResponse> {
        let operation = request.operation();
        let (decision, detail) = match self.identify(&request.token).await? {
            Ok(identity) => self.policy.decide(&identity, operation, &request.resource.unwrap_or_default())?,
            Err(rejection) => (Decision::Unauthenticated, rejection.message().into()),
        };
        Ok(AuthorizeResponse { decision: decision.into(), detail })
    }
}
