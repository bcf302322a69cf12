//! What travels with every call: the token, the trace and the deadline.

use std::collections::HashMap;
use std::path::Path;

use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::TraceContextExt;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tokio::time::Instant;
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::{Request, Status};
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

use crate::Error;

const TRACE_PARENT: &str = "traceparent";

tokio::task_local! {
    static DEADLINE: Instant;
}

/// A bearer token. It never prints.
#[derive(Clone, Debug)]
pub struct Token(AsciiMetadataValue);

impl Token {
    pub fn new(token: &str) -> Result<Self, Error> {
        let token = token.trim_start_matches('\u{feff}').trim();
        let mut header: AsciiMetadataValue = format!("Bearer {token}").parse().map_err(|_| Error::Token)?;
        header.set_sensitive(true);
        Ok(Self(header))
    }

    pub fn read(path: &Path) -> Result<Self, Error> {
        Self::new(&crate::read(path)?)
    }
}

impl Interceptor for Token {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        request.metadata_mut().insert("authorization", self.0.clone());
        if let Some(parent) = current_trace().and_then(|parent| parent.parse().ok()) {
            request.metadata_mut().insert(TRACE_PARENT, parent);
        }
        if let Ok(left) = DEADLINE.try_with(|deadline| deadline.saturating_duration_since(Instant::now())) {
            request.set_timeout(left);
        }
        Ok(request)
    }
}

/// Runs `work` so that its calls carry `deadline`, or the enclosing deadline if that is earlier.
pub async fn with_deadline<T>(deadline: Instant, work: impl Future<Output = T>) -> T {
    let deadline = DEADLINE.try_with(|outer| deadline.min(*outer)).unwrap_or(deadline);
    DEADLINE.scope(deadline, work).await
}

/// The current span as a W3C `traceparent`, if it is being traced.
pub fn current_trace() -> Option<String> {
    let mut headers = HashMap::new();
    TraceContextPropagator::new().inject_context(&Span::current().context(), &mut headers);
    headers.remove(TRACE_PARENT)
}

/// Makes a span that has not started the child of a `traceparent`.
pub fn adopt_trace(span: &Span, parent: &str) {
    // This fails only when nothing exports spans.
    let _ = span.set_parent(extract(parent));
}

/// Links a span to the `traceparent` that caused its work.
pub fn link_trace(span: &Span, cause: &str) {
    span.add_link(extract(cause).span().span_context().clone());
}

fn extract(parent: &str) -> opentelemetry::Context {
    let headers = HashMap::from([(TRACE_PARENT.to_owned(), parent.to_owned())]);
    TraceContextPropagator::new().extract_with_context(&opentelemetry::Context::new(), &headers)
}
