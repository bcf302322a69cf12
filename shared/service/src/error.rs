//! What can go wrong inside a service, and what its caller is told.

use belay_api::{Reason, Refusal};
use tonic::Status;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A refusal is the caller's to read. Anything else is logged, and the caller learns only whether to try again.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Database(#[from] sqlx::Error),
    #[error("{0:#}")]
    Internal(#[from] anyhow::Error),
}

impl Error {
    /// The failure of a call to another service. A fault in this service's own credential is not its caller's.
    pub fn calling(service: &str, status: Status) -> Self {
        let refusal = Refusal::from(status);
        Self::Refused(match refusal.reason {
            Reason::Unauthenticated | Reason::PermissionDenied => Reason::Unavailable.because(format!(
                "the {service} service refuses the token of the service that was called: its operator must replace token_file"
            )),
            Reason::Unavailable | Reason::Unspecified => {
                Reason::Unavailable.because(format!("the {service} service cannot be used: {refusal}"))
            }
            _ => refusal,
        })
    }

    /// Whether it is a refusal for this reason.
    pub fn is(&self, reason: Reason) -> bool {
        matches!(self, Self::Refused(refusal) if refusal.reason == reason)
    }

    /// Whether the database or another service could not be used.
    pub fn is_outage(&self) -> bool {
        matches!(self, Self::Database(error) if is_outage(error)) || self.is(Reason::Unavailable)
    }

    /// Whether the transaction lost a race and will work if it is run again.
    pub fn is_race(&self) -> bool {
        let Self::Database(sqlx::Error::Database(error)) = self else { return false };
        let twin_request = error.is_unique_violation() && error.table() == Some("receipts");
        twin_request || error.code().as_deref() == Some("40P01")
    }
}

fn is_outage(error: &sqlx::Error) -> bool {
    match error {
        sqlx::Error::Io(_) | sqlx::Error::Tls(_) | sqlx::Error::PoolTimedOut | sqlx::Error::PoolClosed => true,
        // Connection trouble, a rollback, no resources, an operator's intervention, a standby, and an idle transaction.
        sqlx::Error::Database(error) => error
            .code()
            .is_some_and(|code| ["08", "40", "53", "57", "25006", "25P03"].iter().any(|class| code.starts_with(class))),
        _ => false,
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        match error {
            Error::Refused(refusal) => refusal,
            Error::Database(sqlx::Error::Database(error)) if error.code().as_deref() == Some(crate::purge::REFUSED) => {
                Reason::NotFound.because(error.message())
            }
            Error::Database(error) if is_outage(&error) => {
                tracing::warn!(%error, "the database is unavailable");
                Reason::Unavailable.because("the database is unavailable; repeat the call with the same request id")
            }
            Error::Database(_) | Error::Internal(_) => {
                tracing::error!(%error, "a call failed");
                Reason::Internal.because("Belay failed; the service's log has the cause")
            }
        }
    }
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        Refusal::from(error).into()
    }
}
