//! A service's own part of PostgreSQL: one role, one schema of the same name, and its migrations.
//!
//! The schema is found through PostgreSQL's default `"$user"` search path, which needs no session state. Each schema
//! has a `clock()` function, and that is the only clock that decisions read.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use sqlx::migrate::Migrator;
use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use sqlx::{AssertSqlSafe, ConnectOptions, Connection, PgConnection, PgExecutor, PgPool};

use crate::{Result, Time};

/// Serializes `belay migrate` across services: creating roles and schemas is not safe to race.
const MIGRATION_LOCK: i64 = 0x62_65_6c_61_79;
const TRUSTED_IDLE: Duration = Duration::from_millis(50);
const RACE_RETRIES: usize = 5;

/// How a service reaches its database.
#[derive(Clone, serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// A `postgres://` URL for the service's own role.
    pub url: String,
    /// The most connections that one replica opens, its listener aside. Default 10.
    #[serde(default = "default_connections")]
    pub connections: u32,
}

fn default_connections() -> u32 {
    10
}

impl Settings {
    pub fn new(url: String) -> Self {
        Self { url, connections: default_connections() }
    }
}

fn options(url: &str) -> anyhow::Result<PgConnectOptions> {
    ensure!(url.starts_with("postgres"), "the database URL must start with postgres://");
    Ok(url.parse::<PgConnectOptions>().context("the database URL is malformed")?.disable_statement_logging())
}

async fn connect(options: &PgConnectOptions) -> anyhow::Result<PgConnection> {
    options.connect().await.map_err(|error| {
        anyhow::anyhow!("cannot connect to PostgreSQL as {}: {error}; check the database URL", options.get_username())
    })
}

/// A service's role, schema and migrations.
pub struct Schema {
    /// The name of both the role and the schema.
    pub name: &'static str,
    pub migrator: Migrator,
}

impl Schema {
    /// Creates the role and schema if they are missing, and applies the migrations as that role. Safe to repeat and to
    /// race. `url` is an administrator's, or the role's own once it has its schema.
    pub async fn migrate(&self, url: &str) -> anyhow::Result<()> {
        let mut connection = connect(&options(url)?).await?;
        let name = self.name;
        let prepare = format!(
            "SELECT pg_advisory_lock({MIGRATION_LOCK});
             DO $$ BEGIN
               IF to_regrole('{name}') IS NULL THEN CREATE ROLE {name} LOGIN; GRANT {name} TO CURRENT_USER; END IF;
               IF to_regnamespace('{name}') IS NULL THEN CREATE SCHEMA {name} AUTHORIZATION {name}; END IF;
             END $$;
             SET ROLE {name};
             SET search_path TO {name};"
        );
        sqlx::raw_sql(AssertSqlSafe(prepare)).execute(&mut connection).await.map_err(|error| {
            anyhow::anyhow!("cannot prepare {name}: {error}; connect as a role that may create roles and schemas")
        })?;
        self.migrator.run(&mut connection).await.with_context(|| format!("cannot migrate {name}"))?;
        Ok(connection.close().await?)
    }

    /// Opens a pool, and refuses a schema that is not the one this binary was built for.
    pub async fn open(&self, settings: &Settings) -> anyhow::Result<PgPool> {
        ensure!(settings.connections > 0, "database.connections must be at least 1");
        let options = options(&settings.url)?;
        let name = self.name;
        // A pool would try again until its timeout, and then hide the cause.
        let mut connection = connect(&options).await?;
        let schema: Option<String> =
            sqlx::query_scalar("SELECT current_schema()::text").fetch_one(&mut connection).await?;
        ensure!(
            schema.as_deref() == Some(name),
            "the database URL does not reach the schema {name}: run `belay migrate`, and connect as the role {name}"
        );
        let applied: Option<i64> = sqlx::query_scalar("SELECT max(version) FROM _sqlx_migrations WHERE success")
            .fetch_one(&mut connection)
            .await
            .with_context(|| format!("the schema {name} is empty: run `belay migrate`"))?;
        connection.close().await?;
        match applied.cmp(&self.migrator.iter().map(|migration| migration.version).max()) {
            std::cmp::Ordering::Less => bail!("the schema {name} is older than this binary: run `belay migrate`"),
            std::cmp::Ordering::Greater => bail!("the schema {name} is newer than this binary: upgrade Belay"),
            std::cmp::Ordering::Equal => {}
        }
        let pool = PgPoolOptions::new().max_connections(settings.connections).acquire_timeout(Duration::from_secs(5));
        // A ping before every statement would double its cost. A connection in steady use shows a fault by itself.
        let pool = pool.test_before_acquire(false).before_acquire(|connection, about| {
            Box::pin(async move {
                if about.idle_for > TRUSTED_IDLE { connection.ping().await.map(|()| true) } else { Ok(true) }
            })
        });
        Ok(pool.connect_lazy_with(options))
    }
}

/// The time on the database's clock.
pub async fn now(database: impl PgExecutor<'_>) -> Result<Time> {
    Ok(sqlx::query_scalar("SELECT clock()").fetch_one(database).await?)
}

/// Takes a lock on a name until the transaction ends. It serves where there is no row to lock yet.
pub async fn lock(transaction: &mut PgConnection, name: &str) -> Result<()> {
    sqlx::query("SELECT pg_advisory_xact_lock(hashtextextended(current_schema() || $1, 0))")
        .bind(name)
        .execute(transaction)
        .await?;
    Ok(())
}

/// Takes the same lock, but beside others who only share it.
pub async fn share(transaction: &mut PgConnection, name: &str) -> Result<()> {
    sqlx::query("SELECT pg_advisory_xact_lock_shared(hashtextextended(current_schema() || $1, 0))")
        .bind(name)
        .execute(transaction)
        .await?;
    Ok(())
}

/// Runs a transaction again if it lost a race to a twin request or was chosen to break a deadlock.
pub async fn until_no_race<T, F: Future<Output = Result<T>>>(mut transaction: impl FnMut() -> F) -> Result<T> {
    for _ in 0..RACE_RETRIES {
        match transaction().await {
            Err(error) if error.is_race() => tracing::debug!(%error, "lost a race"),
            other => return other,
        }
    }
    transaction().await
}
