//! Creates what a deployment needs before its first call: a key, service identities, a company, its owner and its
//! platform. Everything is found by name first, so a repeat changes nothing and only signs fresh tokens.

use belay_service::{database, input};
use sqlx::{PgConnection, PgPool};
use uuid::Uuid;

use crate::Settings;
use crate::identity::Role;
use crate::token::{Bearer, SigningKey};

/// A company and the tokens that reach it.
pub struct Bootstrapped {
    pub company: Uuid,
    /// By name: `recovery` and `workspace` for the services, `owner` and `platform` for the company.
    pub tokens: [(&'static str, String); 4],
}

pub async fn bootstrap(settings: &Settings, pool: &PgPool, company: &str) -> anyhow::Result<Bootstrapped> {
    let name = input::id("the company's name", company)?;
    let key = SigningKey::read_or_create(&settings.signing_key_file)?;
    let mut transaction = pool.begin().await?;
    database::lock(&mut transaction, "bootstrap").await?;

    let published = sqlx::query("INSERT INTO signing_keys (id, public_key) VALUES ($1, $2) ON CONFLICT DO NOTHING")
        .bind(key.id())
        .bind(key.public())
        .execute(&mut *transaction)
        .await?;
    if published.rows_affected() > 0 {
        audit(&mut transaction, None, "key_published", key.id()).await?;
    }
    let company = find_or_create_company(&mut transaction, &name).await?;

    // A verifier compares with its own clock, not the database's.
    let now = chrono::Utc::now();
    let mut token = async |company, kind, name: &'static str, role| {
        let principal = find_or_create_principal(&mut transaction, company, kind, name, role).await?;
        let credential = find_or_create_credential(&mut transaction, company, principal).await?;
        anyhow::Ok((name, key.sign(Bearer::Credential(credential), now)?))
    };
    let tokens = [
        token(None, "service", "recovery", None).await?,
        token(None, "service", "workspace", None).await?,
        token(Some(company), "person", "owner", Some(Role::Owner)).await?,
        token(Some(company), "platform", "platform", None).await?,
    ];
    transaction.commit().await?;
    Ok(Bootstrapped { company, tokens })
}

async fn find_or_create_company(transaction: &mut PgConnection, name: &str) -> sqlx::Result<Uuid> {
    let found = sqlx::query_scalar("SELECT id FROM companies WHERE name = $1").bind(name);
    if let Some(id) = found.fetch_optional(&mut *transaction).await? {
        return Ok(id);
    }
    let id = Uuid::now_v7();
    sqlx::query("INSERT INTO companies (id, name) VALUES ($1, $2)")
        .bind(id)
        .bind(name)
        .execute(&mut *transaction)
        .await?;
    audit(transaction, Some(id), "company_created", name).await?;
    Ok(id)
}

async fn find_or_create_principal(
    transaction: &mut PgConnection,
    company: Option<Uuid>,
    kind: &str,
    name: &str,
    role: Option<Role>,
) -> sqlx::Result<Uuid> {
    let found = sqlx::query_scalar(
        "SELECT id FROM principals WHERE company_id IS NOT DISTINCT FROM $1 AND kind = $2 AND name = $3",
    );
    if let Some(id) = found.bind(company).bind(kind).bind(name).fetch_optional(&mut *transaction).await? {
        return Ok(id);
    }
    let id = Uuid::now_v7();
    sqlx::query("INSERT INTO principals (id, company_id, kind, name, role) VALUES ($1, $2, $3, $4, $5)")
        .bind(id)
        .bind(company)
        .bind(kind)
        .bind(name)
        .bind(role)
        .execute(&mut *transaction)
        .await?;
    audit(transaction, company, "principal_created", &id.to_string()).await?;
    Ok(id)
}

async fn find_or_create_credential(
    transaction: &mut PgConnection,
    company: Option<Uuid>,
    principal: Uuid,
) -> sqlx::Result<Uuid> {
    let found = sqlx::query_scalar("SELECT id FROM credentials WHERE principal_id = $1 AND revoked_at IS NULL LIMIT 1");
    if let Some(id) = found.bind(principal).fetch_optional(&mut *transaction).await? {
        return Ok(id);
    }
    let id = Uuid::now_v7();
    let insert = sqlx::query("INSERT INTO credentials (id, principal_id) VALUES ($1, $2)").bind(id).bind(principal);
    insert.execute(&mut *transaction).await?;
    audit(transaction, company, "credential_created", &id.to_string()).await?;
    Ok(id)
}

async fn audit(transaction: &mut PgConnection, company: Option<Uuid>, change: &str, subject: &str) -> sqlx::Result<()> {
    let insert = sqlx::query("INSERT INTO audit (company_id, actor, change, subject) VALUES ($1, 'bootstrap', $2, $3)");
    insert.bind(company).bind(change).bind(subject).execute(transaction).await?;
    Ok(())
}
