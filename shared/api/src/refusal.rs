//! Why a call was refused. Each reason has one gRPC code, and travels as a `google.rpc.ErrorInfo`.

use std::fmt;
use std::time::Duration;

use prost::{Message, Name};
use prost_types::Any;
use tonic::{Code, Status};
use tonic_types::{StatusExt, pb};

use crate::Reason;

const DOMAIN: &str = "belay";
const PREFIX: &str = "REASON_";

/// A reason, and a message that names the cause and the call that would work.
#[derive(Clone, Debug, PartialEq)]
pub struct Refusal {
    pub reason: Reason,
    pub message: String,
    /// How long whoever refused asks the caller to wait.
    pub retry_after: Option<Duration>,
    /// Whether stored data was not where it had been. It is for the process that refuses, and does not travel.
    pub lacks_data: bool,
    detail: Option<Any>,
}

impl Reason {
    /// A refusal for this reason.
    pub fn because(self, message: impl Into<String>) -> Refusal {
        Refusal { reason: self, message: message.into(), retry_after: None, lacks_data: false, detail: None }
    }

    /// The name that `ErrorInfo` carries.
    pub fn name(self) -> &'static str {
        self.as_str_name().trim_start_matches(PREFIX)
    }

    /// The gRPC code that goes with this reason.
    pub fn code(self) -> Code {
        match self {
            Self::Unauthenticated => Code::Unauthenticated,
            Self::PermissionDenied | Self::AllowanceSpent => Code::PermissionDenied,
            Self::CursorExpired => Code::OutOfRange,
            Self::RateLimited | Self::InputFull | Self::EffectsFull | Self::ReaderTooSlow => Code::ResourceExhausted,
            Self::NameTaken => Code::AlreadyExists,
            Self::NotFound => Code::NotFound,
            Self::InvalidArgument | Self::RequestIdReused => Code::InvalidArgument,
            Self::VersionConflict | Self::StartUndone | Self::ActionSettled | Self::EffectStale => Code::Aborted,
            Self::Unavailable => Code::Unavailable,
            Self::Unspecified | Self::Internal => Code::Internal,
            Self::TaskClosed
            | Self::TaskUnassigned
            | Self::TaskStopped
            | Self::BoardDecides
            | Self::RunLive
            | Self::RunNotStarted
            | Self::ContinuationGone
            | Self::WorkspaceInvalid
            | Self::HoldClosed
            | Self::SandboxMismatch
            | Self::StopUnproven
            | Self::CopierUnproven
            | Self::SourceRefused
            | Self::StorageFailed
            | Self::ProviderFailed
            | Self::ActionStale
            | Self::WrongCause
            | Self::NoAcceptedResult
            | Self::NewerWriter
            | Self::NewerRun
            | Self::OwnerMismatch
            | Self::OwnerAlive
            | Self::WorkerLive
            | Self::SandboxRetained
            | Self::AttachmentUnreadable
            | Self::LossUnacknowledged
            | Self::LastOwner
            | Self::NotGrantable
            | Self::KeyInUse
            | Self::RightLost
            | Self::ChannelRefused
            | Self::TaskHeld
            | Self::EffectSending
            | Self::EffectUnknown
            | Self::EffectSettled
            | Self::EffectNotDue
            | Self::WrongConnection
            | Self::QuestionClosed
            | Self::EmailMismatch
            | Self::VerifierFailed
            | Self::RunEnded
            | Self::WrongRun
            | Self::FilesUnsettled
            | Self::CompetingAction
            | Self::SameRef
            | Self::TaskChanged
            | Self::WrongWorkspace
            | Self::BranchDiverged
            | Self::InspectionStale
            | Self::HasChildren
            | Self::NoOpenBlocker => Code::FailedPrecondition,
        }
    }
}

impl Refusal {
    /// The one reply for what does not exist and for what the caller may not read.
    pub fn not_found(what: &str, id: impl fmt::Display) -> Self {
        Reason::NotFound.because(format!("there is no {what} {:?}", id.to_string()))
    }

    pub fn retry_after(self, retry_after: Option<Duration>) -> Self {
        Self { retry_after, ..self }
    }

    /// Adds a message to the status's details.
    pub fn with_detail(mut self, detail: &impl Name) -> Self {
        self.detail = Any::from_msg(detail).ok();
        self
    }
}

impl From<Refusal> for Status {
    fn from(refusal: Refusal) -> Self {
        let code = refusal.reason.code();
        let info = pb::ErrorInfo { reason: refusal.reason.name().into(), domain: DOMAIN.into(), ..Default::default() };
        let info = Any { type_url: tonic_types::ErrorInfo::TYPE_URL.into(), value: info.encode_to_vec() };
        let retry = refusal.retry_after.map(|delay| pb::RetryInfo { retry_delay: Some(crate::time::duration(delay)) });
        let retry =
            retry.map(|retry| Any { type_url: tonic_types::RetryInfo::TYPE_URL.into(), value: retry.encode_to_vec() });
        let details = [info].into_iter().chain(retry).chain(refusal.detail).collect();
        let rich = pb::Status { code: code.into(), message: refusal.message.clone(), details };
        Status::with_details(code, refusal.message, rich.encode_to_vec().into())
    }
}

impl From<Status> for Refusal {
    /// A status that Belay did not write comes from the path between, so the call may or may not have happened.
    fn from(status: Status) -> Self {
        let info = status.get_details_error_info().filter(|info| info.domain == DOMAIN);
        let stated = info.and_then(|info| Reason::from_str_name(&format!("{PREFIX}{}", info.reason)));
        let reason = stated.unwrap_or(match status.code() {
            Code::Unavailable | Code::Unknown | Code::Cancelled | Code::DeadlineExceeded | Code::Internal => {
                Reason::Unavailable
            }
            // HTTP/2 ends a whole connection so when many calls that their callers gave up on arrive at once.
            Code::ResourceExhausted => Reason::Unavailable,
            _ => Reason::Unspecified,
        });
        reason.because(status.message()).retry_after(status.get_details_retry_info().and_then(|info| info.retry_delay))
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Refusal {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reason_survives_the_wire() {
        let status = Status::from(Reason::HoldClosed.because("too late"));
        assert_eq!(status.code(), Code::FailedPrecondition);
        assert_eq!(status.get_details_error_info().unwrap().reason, "HOLD_CLOSED");
        assert_eq!(Refusal::from(status), Reason::HoldClosed.because("too late"));
    }

    #[test]
    fn a_broken_connection_is_unavailable() {
        assert_eq!(Refusal::from(Status::unknown("transport error")).reason, Reason::Unavailable);
        assert_eq!(Refusal::from(Status::resource_exhausted("h2 protocol error")).reason, Reason::Unavailable);
        assert_eq!(Refusal::from(Status::out_of_range("too large")).reason, Reason::Unspecified);
    }
}
