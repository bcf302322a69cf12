//! Keeps a replica's readiness in step with whether `database.url` answers.
//!
//! The ping has a connection of its own, so a busy pool is no fault. It is a message of the protocol, not a statement.

use std::time::Duration;

use anyhow::Context;
use sqlx::postgres::PgConnectOptions;
use sqlx::{ConnectOptions, Connection, PgConnection};

use crate::Readiness;

pub const EVERY: Duration = Duration::from_secs(1);
/// As long as a call waits for a connection.
pub const PATIENCE: Duration = Duration::from_secs(5);

pub async fn keep_pinging(first: PgConnection, options: PgConnectOptions, readiness: Readiness) {
    let (mut connection, mut fault) = (Some(first), None);
    loop {
        tokio::time::sleep(EVERY).await;
        let pinged = tokio::time::timeout(PATIENCE, ping(connection.take(), &options)).await;
        match pinged.context("it does not answer").and_then(|pinged| Ok(pinged?)) {
            Ok(working) => {
                connection = Some(working);
                if fault.take().is_some() {
                    tracing::info!("database.url works again");
                }
            }
            Err(error) => {
                let reason = format!("database.url does not work: {error}");
                if fault.replace(readiness.fault(reason.clone())).is_none() {
                    tracing::warn!("{reason}");
                }
            }
        }
    }
}

/// An old connection that was closed says nothing about the database, if a new one works.
async fn ping(old: Option<PgConnection>, options: &PgConnectOptions) -> sqlx::Result<PgConnection> {
    if let Some(mut old) = old
        && old.ping().await.is_ok()
    {
        return Ok(old);
    }
    // A pooler may admit a client while it has no server.
    let mut new = options.connect().await?;
    new.ping().await.map(|()| new)
}
