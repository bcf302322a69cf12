//! The log as one flat JSON object a line: an event's fields, those of the spans around it, and its trace.

use std::fmt;

use chrono::{SecondsFormat, Utc};
use opentelemetry::trace::TraceContextExt;
use serde_json::{Map, Value};
use tracing::{Event, Subscriber};
use tracing_subscriber::fmt::format::{JsonFields, Writer};
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields, FormattedFields};
use tracing_subscriber::registry::LookupSpan;

pub struct Lines;

impl<S: Subscriber + for<'a> LookupSpan<'a>> FormatEvent<S, JsonFields> for Lines {
    fn format_event(
        &self,
        context: &FmtContext<'_, S, JsonFields>,
        mut out: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let mut line = Map::new();
        let mut add = |fields: &str| line.extend(serde_json::from_str::<Map<_, _>>(fields).unwrap_or_default());
        for span in context.event_scope().into_iter().flat_map(|scope| scope.from_root()) {
            if let Some(fields) = span.extensions().get::<FormattedFields<JsonFields>>() {
                add(&fields.fields);
            }
        }
        let mut fields = String::new();
        context.format_fields(Writer::new(&mut fields), event)?;
        add(&fields);

        let mut set = |name: &str, value: String| line.insert(name.into(), value.into());
        set("time", Utc::now().to_rfc3339_opts(SecondsFormat::Micros, true));
        set("level", event.metadata().level().to_string());
        set("target", event.metadata().target().into());
        // Entering a span makes its trace the current one, whatever the log's filter thinks of that span.
        let trace = opentelemetry::Context::current().span().span_context().clone();
        if trace.is_valid() {
            set("trace_id", trace.trace_id().to_string());
            set("span_id", trace.span_id().to_string());
        }
        writeln!(out, "{}", Value::Object(line))
    }
}
