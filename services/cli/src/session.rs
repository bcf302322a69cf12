//! A command's connection to Belay: the deployment at `BELAY_ADDRESS`, or else the local stack, started on demand.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Context;
use belay_api::recovery::{Task, WatchTaskRequest};
use belay_api::{Reason, Refusal};
use belay_client::{Address, Backoff, Connection, RecoveryClient, RepairClient, Tls, Token, WorkspaceClient};
use tonic::{Response, Status};

use crate::Usage;
use crate::output::say;
use crate::stack::{self, Home};

/// How long any call is repeated while Belay is unavailable.
const PATIENCE: Duration = Duration::from_secs(5);

pub struct Session {
    /// The home whose stack this session restarts if it dies.
    local: Option<Home>,
    recovery: Connection,
    workspace: Connection,
    person: Token,
    platform: Token,
    /// Whether to keep repeating a call after [`PATIENCE`].
    pub persists: fn() -> bool,
}

/// A variable, unless it is unset or empty.
pub fn variable(name: &str) -> Option<std::ffi::OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

fn parsed<T>(name: &str, parse: impl Fn(&str) -> Result<T, belay_client::Error>) -> Result<Option<T>, Usage> {
    let value = variable(name).map(|value| parse(&value.to_string_lossy())).transpose();
    value.map_err(|error| Usage(format!("{name}: {error}")))
}

/// The TLS files that the variables name.
pub fn tls() -> Result<Option<Tls>, Usage> {
    let file = |name| variable(name).map(PathBuf::from);
    match (file("BELAY_CA_FILE"), file("BELAY_CERTIFICATE_FILE"), file("BELAY_KEY_FILE")) {
        (None, None, None) => Ok(None),
        (_, Some(_), None) => Err(Usage("BELAY_CERTIFICATE_FILE is set, so set BELAY_KEY_FILE too".into())),
        (_, None, Some(_)) => Err(Usage("BELAY_KEY_FILE is set, so set BELAY_CERTIFICATE_FILE too".into())),
        (None, Some(_), Some(_)) => Err(Usage("BELAY_CERTIFICATE_FILE is set, so set BELAY_CA_FILE too".into())),
        (Some(ca_file), certificate_file, key_file) => {
            Ok(Some(Tls { ca_file, certificate_file, key_file, mutual: false }))
        }
    }
}

/// What to try when a deployment cannot be reached. A server that wants a certificate may seem just to hang up.
fn remote_fix() -> &'static str {
    match tls() {
        Ok(Some(Tls { certificate_file: None, .. })) => {
            "check BELAY_ADDRESS and BELAY_CA_FILE; mutual TLS also needs BELAY_CERTIFICATE_FILE and BELAY_KEY_FILE"
        }
        Ok(Some(_)) => "check BELAY_ADDRESS, BELAY_CA_FILE and BELAY_CERTIFICATE_FILE",
        Ok(None) | Err(_) => "check BELAY_ADDRESS",
    }
}

impl Session {
    pub fn is_local() -> bool {
        variable("BELAY_ADDRESS").is_none()
    }

    pub async fn open() -> anyhow::Result<Self> {
        let Some(address) = parsed("BELAY_ADDRESS", str::parse::<Address>)? else {
            return Self::local(Home::open()?).await;
        };
        let tls = tls()?;
        let connect = |address| Connection::new(address, tls.as_ref()).map_err(|error| Usage(error.to_string()));
        let workspace = parsed("BELAY_WORKSPACE_ADDRESS", str::parse::<Address>)?.unwrap_or_else(|| address.clone());
        let person = parsed("BELAY_TOKEN", Token::new)?;
        let person = person.ok_or_else(|| Usage("BELAY_ADDRESS is set, so set BELAY_TOKEN too".into()))?;
        Ok(Self {
            local: None,
            recovery: connect(&address)?,
            workspace: connect(&workspace)?,
            platform: parsed("BELAY_PLATFORM_TOKEN", Token::new)?.unwrap_or_else(|| person.clone()),
            person,
            persists: || false,
        })
    }

    /// With a home's stack, which it starts if need be.
    pub async fn local(home: Home) -> anyhow::Result<Self> {
        stack::ensure(&home).await?;
        let connection = Connection::new(&home.address(), None)?;
        Ok(Self {
            recovery: connection.clone(),
            workspace: connection,
            person: home.token("owner")?,
            platform: home.token("platform")?,
            local: Some(home),
            persists: || false,
        })
    }

    /// Retry and the repairs, which are a person's.
    pub fn repairs(&self) -> RepairClient {
        self.recovery.repairs(&self.person)
    }

    /// The workspace service, as the person at the terminal.
    pub fn workspace_as_person(&self) -> WorkspaceClient {
        self.workspace.workspace(&self.person)
    }

    /// Recovery, as the person at the terminal.
    pub fn as_person(&self) -> RecoveryClient {
        self.recovery.recovery(&self.person)
    }

    /// Recovery, as the platform that `belay run` is.
    pub fn as_platform(&self) -> RecoveryClient {
        self.recovery.recovery(&self.platform)
    }

    /// The workspace service, as the platform or under a hold's token.
    pub fn workspace(&self, hold: Option<&Token>) -> WorkspaceClient {
        self.workspace.workspace(hold.unwrap_or(&self.platform))
    }

    /// Makes a call, and repeats it with the same request while Belay is unavailable. A refusal is a [`Refusal`].
    pub async fn call<R: Clone, T>(
        &self,
        request: R,
        call: impl AsyncFn(R) -> Result<Response<T>, Status>,
    ) -> anyhow::Result<T> {
        let mut outage = Outage::default();
        loop {
            match call(request.clone()).await {
                Ok(reply) => return Ok(reply.into_inner()),
                Err(status) => self.outlast(status, &mut outage).await?,
            }
        }
    }

    /// Shows `look` the task as it is and after each change, until it returns something.
    pub async fn watch<T>(&self, task: &str, mut look: impl FnMut(Task) -> Option<T>) -> anyhow::Result<T> {
        let mut outage = Outage::default();
        loop {
            let request = WatchTaskRequest { task_id: task.into() };
            let mut tasks = self.call(request, async |request| self.as_platform().watch_task(request).await).await?;
            let status = loop {
                match tasks.message().await {
                    Ok(Some(reply)) => {
                        outage = Outage::default();
                        if let Some(found) = reply.task.and_then(&mut look) {
                            return Ok(found);
                        }
                    }
                    Ok(None) => break Status::unavailable("the stream ended"),
                    Err(status) => break status,
                }
            };
            self.outlast(status, &mut outage).await?;
        }
    }

    /// Returns when it is worth trying again.
    async fn outlast(&self, status: Status, outage: &mut Outage) -> anyhow::Result<()> {
        let refusal = Refusal::from(status);
        if refusal.reason != Reason::Unavailable {
            return Err(refusal.into());
        }
        let cause = match &self.local {
            Some(home) => stack::ensure(home).await.err(),
            None => None,
        };
        let cause = cause.unwrap_or_else(|| refusal.into());
        if outage.since.get_or_insert_with(Instant::now).elapsed() > PATIENCE {
            if !(self.persists)() {
                let fix = if self.local.is_some() { "run `belay doctor`" } else { remote_fix() };
                return Err(cause).context(format!("Belay cannot be reached ({fix})"));
            }
            if !std::mem::replace(&mut outage.said, true) {
                say!("Belay cannot be reached; still trying: {cause:#}");
            }
        }
        outage.backoff.wait().await;
        Ok(())
    }
}

#[derive(Default)]
struct Outage {
    since: Option<Instant>,
    said: bool,
    backoff: Backoff,
}

/// Why a call was refused, if that is what the error is.
pub fn reason(error: &anyhow::Error) -> Option<Reason> {
    error.downcast_ref::<Refusal>().map(|refusal| refusal.reason)
}
