//! Authority's part of `belay fence`.
//!
//! The backup lacks every revocation since, and every run's tokens have no row at all. So all signing keys are retired.
//! One that was made since has no row to verify with, and its id never comes again: that is the hash of a random key.

use belay_service::{CompanyId, Result};
use sqlx::PgPool;

pub struct Fenced {
    pub keys: u64,
    /// The standing and scoped tokens that worked until now.
    pub tokens: u64,
    /// Every company, with its name.
    pub companies: Vec<(CompanyId, String)>,
}

/// Call only while no replica runs. None starts again before `belay bootstrap` has made a key.
pub async fn fence(pool: &PgPool, dry_run: bool) -> Result<Fenced> {
    let mut transaction = pool.begin().await?;
    let tokens: i64 =
        sqlx::query_scalar("SELECT count(*) FROM current_credentials").fetch_one(&mut *transaction).await?;
    let retire = sqlx::query(
        "WITH retired AS (UPDATE signing_keys SET retired = true WHERE NOT retired RETURNING id)
         INSERT INTO audit (company_id, actor, change, subject, detail)
         SELECT $1, 'fence', 'key_retired', id, 'the database was restored' FROM retired",
    );
    let keys = retire.bind(CompanyId::INSTANCE).execute(&mut *transaction).await?.rows_affected();
    let companies = sqlx::query_as("SELECT id, name FROM companies WHERE id <> $1 ORDER BY name");
    let companies = companies.bind(CompanyId::INSTANCE).fetch_all(&mut *transaction).await?;
    if dry_run {
        transaction.rollback().await?;
    } else {
        transaction.commit().await?;
    }
    Ok(Fenced { keys, tokens: tokens.cast_unsigned(), companies })
}
