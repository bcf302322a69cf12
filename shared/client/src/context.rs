//! What travels with every call beside its token: the trace and the deadline.

use std::collections::HashMap;

use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::TraceContextExt;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tokio::time::Instant;
use tonic::Request;
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

const TRACE_PARENT: &str = "traceparent";

tokio::task_local! {
    static DEADLINE: Instant;
}

/// Puts the current trace and deadline on a call.
pub(crate) fn attach(request: &mut Request<()>) {
    if let Some(parent) = current_trace().and_then(|parent| parent.parse().ok()) {
        request.metadata_mut().insert(TRACE_PARENT, parent);
    }
    if let Ok(left) = DEADLINE.try_with(|deadline| deadline.saturating_duration_since(Instant::now())) {
        request.set_timeout(left);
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
