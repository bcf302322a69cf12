//! `/metrics`, `/readyz` and `/livez`. Each answers from memory, from the start of the process to its end.

use std::convert::Infallible;
use std::net::SocketAddr;

use anyhow::Context;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use futures::StreamExt;
use futures::future::ready;
use http::StatusCode;
use http::header::CONTENT_TYPE;
use prometheus::{Registry, TEXT_FORMAT, TextEncoder};
use tonic::transport::server::TcpIncoming;

use crate::{Readiness, accept};

/// Returns the address that it bound.
pub fn serve(listen: SocketAddr, registry: Registry, readiness: Readiness) -> anyhow::Result<SocketAddr> {
    let arrivals = TcpIncoming::bind(listen).with_context(|| format!("telemetry.listen: cannot listen on {listen}"))?;
    let address = arrivals.local_addr()?;
    let routes = axum::Router::new()
        .route("/metrics", get(move || ready(scrape(&registry))))
        .route("/readyz", get(move || ready(probe(&readiness))))
        .route("/livez", get(|| ready("alive\n")));
    let server = tonic::transport::Server::builder().accept_http1(true).add_routes(routes.into());
    tokio::spawn(server.serve_with_incoming(accept::accepted(arrivals).map(Ok::<_, Infallible>)));
    Ok(address)
}

fn scrape(registry: &Registry) -> Response {
    match TextEncoder::new().encode_to_string(&registry.gather()) {
        Ok(text) => ([(CONTENT_TYPE, TEXT_FORMAT)], text).into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
    }
}

fn probe(readiness: &Readiness) -> (StatusCode, String) {
    let reasons: String = readiness.reasons().iter().map(|reason| format!("not ready: {reason}\n")).collect();
    if reasons.is_empty() { (StatusCode::OK, "ready\n".into()) } else { (StatusCode::SERVICE_UNAVAILABLE, reasons) }
}
