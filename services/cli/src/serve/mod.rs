//! Production: `belay serve`, and the two commands that come before it.

mod bootstrap;
mod cleartext;
pub mod settings;

use belay_authority::Authority;
use belay_client::{Connection, Tls, Token};
use belay_provider::Provider;
use belay_recovery::{Peers, Recovery, Replicas};
use belay_service::database::Schema;
use belay_service::server::{Listener, Server};
use belay_service::telemetry::Telemetry;
use clap::ValueEnum;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;

pub use self::bootstrap::{bootstrap, write_tokens};
use self::settings::{Settings, required};
use crate::Usage;
use crate::args::{Config, Served, Service};
use crate::output::show;
use crate::stack::{self, Home};

impl Service {
    fn schema(self) -> &'static Schema {
        match self {
            Self::Authority => &belay_authority::SCHEMA,
            Self::Recovery => &belay_recovery::SCHEMA,
            Self::Workspace => &belay_workspace::SCHEMA,
        }
    }
}

impl Served {
    /// Its name in traces, and where it listens by default.
    fn defaults(self) -> (&'static str, &'static str) {
        match self {
            Self::Authority => ("belay-authority", "127.0.0.1:7401"),
            Self::Recovery => ("belay-recovery", "127.0.0.1:7402"),
            Self::Workspace => ("belay-workspace", "127.0.0.1:7403"),
            Self::Provider => ("belay-provider", "127.0.0.1:7404"),
        }
    }
}

pub async fn serve(service: Served, config: &Config) -> anyhow::Result<()> {
    let settings = Settings::read(config)?;
    let (name, default_listen) = service.defaults();
    let (mut termination, shutdown) = (Termination::listen()?, CancellationToken::new());
    let telemetry = Telemetry::start(name, &settings.telemetry)?;
    let listen = settings.listen.as_deref().unwrap_or(default_listen);
    let tls = settings.tls.as_ref().map(Tls::server).transpose().map_err(|error| Usage(error.to_string()))?;
    if tls.is_none() {
        cleartext::check(listen, settings.allow_cleartext)?;
    }
    let (listener, address) = Listener::bind(listen, tls.is_some()).await?;

    let mut server = Server::default();
    let running = start(service, &settings, &mut server, &shutdown).await?;
    let serving = server.serve(listener, tls, shutdown.clone());
    show!("{name} is listening on {address}");
    let stopping = async {
        termination.received().await;
        shutdown.cancel();
        match running.recovery {
            Some(recovery) => recovery.join().await,
            None => Ok(()),
        }
    };
    let served = tokio::try_join!(serving, stopping);
    if let Some(authority) = running.authority {
        authority.finish().await?;
    }
    telemetry.finish().await;
    served.map(drop)
}

/// The services that have something to finish at shutdown.
#[derive(Default)]
struct Running {
    authority: Option<Authority>,
    recovery: Option<Recovery>,
}

async fn start(
    service: Served,
    settings: &Settings,
    server: &mut Server,
    shutdown: &CancellationToken,
) -> anyhow::Result<Running> {
    let (mut running, limits) = (Running::default(), settings.limits);
    let pool = async |of: Service| of.schema().open(required(&settings.database, "database.url")?).await;
    let connect = |address| Connection::new(address, settings.tls.as_ref());
    let authority = || anyhow::Ok(connect(required(&settings.peers.authority, "peers.authority")?)?);
    let token = || anyhow::Ok(Token::follow(required(&settings.token_file, "token_file")?)?);
    match service {
        Served::Authority => {
            let pool = pool(Service::Authority).await?;
            let own = required(&settings.authority, "authority.secret_file")?;
            running.authority = Some(Authority::start(own, limits, pool, server, shutdown).await?);
        }
        Served::Workspace => {
            let pool = pool(Service::Workspace).await?;
            belay_workspace::start(
                &settings.workspace,
                limits,
                pool,
                authority()?.authority(&token()?),
                server,
                shutdown,
            )
            .await?;
        }
        Served::Recovery => {
            let pool = pool(Service::Recovery).await?;
            let workspace = settings.peers.workspace.as_ref().map(connect).transpose()?;
            let peers = Peers { authority: authority()?, workspace, token: token()? };
            let own = settings.recovery.clone();
            running.recovery = Some(Recovery::start(own, limits, pool, peers, Replicas::Any, server, shutdown).await?);
        }
        Served::Provider => {
            Provider::open(required(&settings.provider, "provider.data_dir")?)?.add_to(server);
        }
    }
    Ok(running)
}

pub async fn migrate(only: Option<Service>, config: &Config) -> anyhow::Result<()> {
    let settings = Settings::read(config)?;
    if settings.database.is_none() && config.file.is_none() {
        let home = Home::open()?;
        stack::ensure(&home).await?;
        show!("the local stack in {:?} is up to date; for another database, set BELAY_DATABASE__URL", home.path());
        return Ok(());
    }
    let database = required(&settings.database, "database.url")?;
    for service in Service::value_variants().iter().filter(|service| only.is_none_or(|only| only == **service)) {
        service.schema().migrate(&database.url).await?;
        show!("{} is up to date", service.schema().name);
    }
    Ok(())
}

/// SIGTERM and SIGINT, caught from the start so that neither cuts a start-up short.
pub struct Termination([Signal; 2]);

impl Termination {
    pub fn listen() -> std::io::Result<Self> {
        Ok(Self([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    pub async fn received(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}
