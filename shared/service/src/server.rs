//! Serves gRPC with health and reflection. Each call is traced and measured, and its deadline is passed downstream.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::task::{Context as TaskContext, Poll};
use std::time::Duration;

use anyhow::Context;
use axum::response::{IntoResponse, Response};
use belay_client::{Address, ServerTls, SocketPath, adopt_trace, with_deadline};
use futures::future::BoxFuture;
use futures::{FutureExt, Stream, StreamExt, TryFutureExt};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, UnixListener};
use tokio::time::Instant;
use tokio_stream::wrappers::UnixListenerStream;
use tokio_util::sync::CancellationToken;
use tonic::server::NamedService;
use tonic::service::RoutesBuilder;
use tonic::transport::server::{Connected, TcpIncoming};
use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;
use tracing::Instrument;

use crate::metrics::Call;
use crate::{Readiness, accept};

/// Far above the longest token, so that an oversized one gets a refusal that says so, and not a reset.
const HEADER_BYTES: u32 = 128 * 1024;
/// Finds a caller that vanished, whose quiet stream would otherwise keep its place for ever.
const KEEP_ALIVE: Duration = Duration::from_secs(60);
/// How long calls in flight get to finish at shutdown.
const DRAIN: Duration = Duration::from_secs(5);

/// A bound socket.
pub enum Listener {
    Tcp(TcpListener),
    Unix(UnixListener),
}

impl Listener {
    /// Binds `HOST:PORT` or `unix:PATH`, and returns the address that callers use.
    pub async fn bind(listen: &str, tls: bool) -> anyhow::Result<(Self, Address)> {
        if let Ok(Address::Unix(path)) = listen.parse() {
            let listener = Self::bind_unix(&path).with_context(|| format!("cannot listen on {listen}"))?;
            return Ok((Self::Unix(listener), Address::Unix(path)));
        }
        let socket: SocketAddr =
            listen.parse().ok().with_context(|| format!("listen must be IP:PORT or unix:PATH, not {listen:?}"))?;
        let listener = TcpListener::bind(socket).await.with_context(|| format!("cannot listen on {listen}"))?;
        let address = format!("{}://{}", if tls { "https" } else { "http" }, listener.local_addr()?).parse()?;
        Ok((Self::Tcp(listener), address))
    }

    /// Binds a Unix socket, replacing one that a dead server left behind.
    pub fn bind_unix(path: &std::path::Path) -> std::io::Result<UnixListener> {
        use std::os::unix::fs::FileTypeExt;

        let socket = SocketPath::new(path)?;
        let is_socket = std::fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket());
        if is_socket && std::os::unix::net::UnixStream::connect(socket.name()).is_err() {
            std::fs::remove_file(path)?;
        }
        UnixListener::bind(socket.name())
    }
}

/// The gRPC services of one process, and its plain HTTP routes.
#[derive(Default)]
pub struct Server {
    routes: RoutesBuilder,
    names: Vec<&'static str>,
    http: axum::Router,
    site: Option<axum::Router>,
    readiness: Readiness,
    connection_age: Duration,
}

impl Server {
    /// Its health follows `readiness`. Unless `connection_age` is zero, a connection of that age is told to go away:
    /// its calls and streams go on, and the client's next call dials again, perhaps to another replica.
    pub fn new(readiness: Readiness, connection_age: Duration) -> Self {
        Self { readiness, connection_age, ..Self::default() }
    }

    pub fn add<S>(&mut self, service: S)
    where
        S: tower::Service<
                http::Request<tonic::body::Body>,
                Response = http::Response<tonic::body::Body>,
                Error = Infallible,
                Future: Send + 'static,
            > + NamedService
            + Clone
            + Send
            + Sync
            + 'static,
    {
        self.names.push(S::NAME);
        self.routes.add_service(service);
    }

    /// Adds plain HTTP routes on the same port. The router's own fallback is not used.
    pub fn add_http(&mut self, router: axum::Router) {
        self.http = std::mem::take(&mut self.http).merge(router.reset_fallback());
    }

    /// Makes a web site all that this port serves, so that no reply goes around the site's own layers.
    pub fn set_site(&mut self, site: axum::Router) {
        self.site = Some(site);
    }

    /// Serves on a listener until `shutdown`.
    pub async fn serve(
        self,
        listener: Listener,
        tls: Option<ServerTls>,
        shutdown: CancellationToken,
    ) -> anyhow::Result<()> {
        match listener {
            Listener::Tcp(tcp) => {
                self.serve_connections(TcpIncoming::from(tcp).with_nodelay(Some(true)), tls, shutdown).await
            }
            Listener::Unix(unix) => self.serve_connections(UnixListenerStream::new(unix), tls, shutdown).await,
        }
    }

    /// Serves a stream of connections until `shutdown`.
    pub async fn serve_connections<C>(
        self,
        connections: impl Stream<Item = std::io::Result<C>>,
        tls: Option<ServerTls>,
        shutdown: CancellationToken,
    ) -> anyhow::Result<()>
    where
        C: AsyncRead + AsyncWrite + Connected + Unpin + Send + 'static,
    {
        let connections = accept::accepted(connections);
        match tls {
            Some(tls) => self.serve_ready(accept::secured(connections, tls), shutdown).await,
            None => self.serve_ready(connections, shutdown).await,
        }
    }

    async fn serve_ready<C>(
        mut self,
        connections: impl Stream<Item = C>,
        shutdown: CancellationToken,
    ) -> anyhow::Result<()>
    where
        C: AsyncRead + AsyncWrite + Connected + Unpin + Send + 'static,
    {
        let (health, health_service) = tonic_health::server::health_reporter();
        let health = Health { reporter: health, names: self.names.clone(), readiness: self.readiness.clone() };
        let ready = health.report().await;
        self.add(health_service);
        let (reflection, old_reflection) = (self.reflection().build_v1()?, self.reflection().build_v1alpha()?);
        self.add(reflection);
        self.add(old_reflection);

        let routes =
            self.site.unwrap_or_else(|| self.routes.routes().into_axum_router().merge(self.http).fallback(unknown));
        let mut builder = tonic::transport::Server::builder();
        if !self.connection_age.is_zero() {
            builder = builder.max_connection_age(self.connection_age);
        }
        let serving = builder
            .accept_http1(true)
            .initial_stream_window_size(belay_client::STREAM_WINDOW)
            .initial_connection_window_size(belay_client::CONNECTION_WINDOW)
            .http2_keepalive_interval(Some(KEEP_ALIVE))
            .http2_keepalive_timeout(Some(KEEP_ALIVE))
            .http2_max_header_list_size(HEADER_BYTES)
            .layer(tower::layer::layer_fn(InContext))
            .add_routes(routes.into())
            .serve_with_incoming_shutdown(connections.map(Ok::<_, Infallible>), shutdown.cancelled());
        tokio::select! {
            result = serving => Ok(result?),
            never = health.follow(ready) => match never {},
            () = shutdown.cancelled().then(|()| tokio::time::sleep(DRAIN)) => Ok(()),
        }
    }

    fn reflection(&self) -> tonic_reflection::server::Builder<'static> {
        // With google.rpc registered, a client such as grpcurl can show an error's details.
        let descriptors =
            [belay_api::DESCRIPTORS, tonic_types::pb::FILE_DESCRIPTOR_SET, tonic_health::pb::FILE_DESCRIPTOR_SET];
        let builder = tonic_reflection::server::Builder::configure();
        let builder =
            descriptors.into_iter().fold(builder, |builder, set| builder.register_encoded_file_descriptor_set(set));
        self.names.iter().fold(builder, |builder, name| builder.with_service_name(*name))
    }
}

/// gRPC's health service, which says the same for the server and for each of its services.
struct Health {
    reporter: HealthReporter,
    names: Vec<&'static str>,
    readiness: Readiness,
}

impl Health {
    /// Returns whether it said that the server is ready.
    async fn report(&self) -> bool {
        let ready = self.readiness.is_ready();
        let status = if ready { ServingStatus::Serving } else { ServingStatus::NotServing };
        for name in &self.names {
            self.reporter.set_service_status(name, status).await;
        }
        self.reporter.set_service_status("", status).await;
        ready
    }

    async fn follow(&self, mut ready: bool) -> Infallible {
        loop {
            self.readiness.becomes(!ready).await;
            ready = self.report().await;
        }
    }
}

fn is_grpc(headers: &http::HeaderMap) -> bool {
    headers.get(http::header::CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"))
}

/// gRPC's UNIMPLEMENTED is an HTTP 200, which any other caller would take for success.
async fn unknown(headers: http::HeaderMap) -> Response {
    if is_grpc(&headers) {
        tonic::Status::unimplemented("no such service is served at this address").into_http()
    } else {
        http::StatusCode::NOT_FOUND.into_response()
    }
}

/// Runs each call inside its caller's trace and deadline, and measures it.
#[derive(Clone)]
struct InContext<S>(S);

impl<S, B, R: 'static> tower::Service<http::Request<B>> for InContext<S>
where
    S: tower::Service<http::Request<B>, Response = http::Response<R>, Future: Send + 'static, Error: 'static>,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<S::Response, S::Error>>;

    fn poll_ready(&mut self, context: &mut TaskContext<'_>) -> Poll<Result<(), S::Error>> {
        self.0.poll_ready(context)
    }

    fn call(&mut self, request: http::Request<B>) -> Self::Future {
        let header = |name| request.headers().get(name).and_then(|value| value.to_str().ok());
        let method = request.uri().path().trim_start_matches('/');
        let span = tracing::info_span!("rpc", otel.name = method, otel.kind = "server", rpc.system = "grpc");
        if let Some(parent) = header("traceparent") {
            adopt_trace(&span, parent);
        }
        let deadline = header("grpc-timeout").and_then(parse_timeout).and_then(|left| Instant::now().checked_add(left));
        let call = is_grpc(request.headers()).then(|| Call::begin(method)).flatten();
        let measure = |reply: &S::Response| call.into_iter().for_each(|call| call.answer(reply.headers()));
        let reply = self.0.call(request).instrument(span).inspect_ok(measure);
        match deadline {
            Some(deadline) => with_deadline(deadline, reply).boxed(),
            None => reply.boxed(),
        }
    }
}

/// Reads a `grpc-timeout` header. tonic enforces it, but keeps its value to itself.
fn parse_timeout(header: &str) -> Option<Duration> {
    let (digits, unit) = header.split_at_checked(header.len().checked_sub(1)?)?;
    let unit = match unit {
        "H" => Duration::from_secs(3600),
        "M" => Duration::from_secs(60),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    // The header has room for eight digits, and a longer time could not be passed on.
    unit.checked_mul(digits.parse().ok().filter(|amount| *amount < 100_000_000)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_grpc_timeouts() {
        assert_eq!(parse_timeout("250m"), Some(Duration::from_millis(250)));
        assert_eq!(parse_timeout("2H"), Some(Duration::from_secs(7200)));
        for bad in ["", "m", "5", "-1S", "1é", "100000000H"] {
            assert_eq!(parse_timeout(bad), None, "{bad}");
        }
    }
}
