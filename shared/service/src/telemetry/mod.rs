//! Logs to stderr, traces and metrics to a collector, and metrics and probes over plain HTTP. Tokens and users' text
//! never go into any of them.

mod endpoint;
mod json;

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Context;
use opentelemetry::trace::TracerProvider;
use opentelemetry::{Key, KeyValue};
use opentelemetry_otlp::{MetricExporter, SpanExporter, WithExportConfig};
use opentelemetry_prometheus::ResourceSelector;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::metrics::SdkMeterProvider;
use opentelemetry_sdk::trace::SdkTracerProvider;
use prometheus::Registry;
use tokio::task::spawn_blocking;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::JsonFields;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{EnvFilter, Layer};

use crate::{Readiness, metrics};

/// How long shutdown waits for a collector to take what is buffered.
const LAST_EXPORT: Duration = Duration::from_secs(1);
const NOT_A_COLLECTOR: &str = "telemetry.otlp_endpoint is not a collector's address";

#[derive(Clone, Debug, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// What to log, in `tracing`'s filter syntax.
    pub log: String,
    pub format: Format,
    /// An OTLP/gRPC collector for traces and metrics, such as `http://collector:4317`.
    pub otlp_endpoint: Option<String>,
    /// Where `/metrics`, `/readyz` and `/livez` are served, to anyone and without TLS.
    pub listen: Option<SocketAddr>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Text,
    Json,
}

impl Default for Settings {
    fn default() -> Self {
        Self { log: "warn,belay=info".into(), format: Format::Text, otlp_endpoint: None, listen: None }
    }
}

/// The process's telemetry.
pub struct Telemetry {
    traces: Option<SdkTracerProvider>,
    metrics: Option<SdkMeterProvider>,
    /// What `telemetry.listen` was bound to.
    pub address: Option<SocketAddr>,
}

impl Telemetry {
    /// Call once, inside a Tokio runtime, and before anything is measured.
    pub fn start(service: &'static str, settings: &Settings, readiness: &Readiness) -> anyhow::Result<Self> {
        // Without an id of its own, a collector would take each replica's counts for the same series.
        let replica = KeyValue::new("service.instance.id", uuid::Uuid::new_v4().to_string());
        let resource = Resource::builder().with_service_name(service).with_attribute(replica).build();
        let traces = tracer_provider(settings, &resource)?;
        log(settings, traces.as_ref())?;

        let registry = Registry::new();
        let provider = meter_provider(settings, resource, &registry)?;
        if let Some(provider) = &provider {
            metrics::turn_on(provider.clone());
            let readiness = readiness.clone();
            let ready = move || Some(f64::from(u8::from(readiness.is_ready())));
            metrics::gauge("belay.ready", "", "1 while this replica is ready, and otherwise 0.", ready);
        }
        let address = settings.listen.map(|listen| endpoint::serve(listen, registry, readiness.clone())).transpose()?;
        Ok(Self { traces, metrics: provider, address })
    }

    /// Sends what is still buffered, if the collector takes it at once.
    pub async fn finish(self) {
        let traces = spawn_blocking(move || self.traces.is_none_or(|traces| traces.shutdown().is_ok()));
        let metrics = spawn_blocking(move || self.metrics.is_none_or(|metrics| metrics.shutdown().is_ok()));
        let sent = tokio::time::timeout(LAST_EXPORT, futures::future::join(traces, metrics)).await;
        if !matches!(sent, Ok((Ok(true), Ok(true)))) {
            tracing::warn!("the collector did not take the last spans and metrics");
        }
    }
}

fn tracer_provider(settings: &Settings, resource: &Resource) -> anyhow::Result<Option<SdkTracerProvider>> {
    let provider = SdkTracerProvider::builder().with_resource(resource.clone());
    let Some(endpoint) = &settings.otlp_endpoint else {
        // Its spans go nowhere, but their ids tie the services' logs together.
        return Ok((settings.format == Format::Json).then(|| provider.build()));
    };
    let exporter = SpanExporter::builder().with_tonic().with_endpoint(endpoint).build().context(NOT_A_COLLECTOR)?;
    Ok(Some(provider.with_batch_exporter(exporter).build()))
}

fn log(settings: &Settings, traces: Option<&SdkTracerProvider>) -> anyhow::Result<()> {
    // The Kubernetes client would log each failed request, which its caller logs too.
    let filter = EnvFilter::try_new(format!("kube_client::client::builder=off,{}", settings.log))
        .context("telemetry.log is not a log filter")?;
    let logs = tracing_subscriber::fmt::layer().with_writer(std::io::stderr);
    let logs = match settings.format {
        Format::Text => logs.with_ansi(std::io::IsTerminal::is_terminal(&std::io::stderr())).boxed(),
        Format::Json => logs.fmt_fields(JsonFields::new()).event_format(json::Lines).boxed(),
    };
    let traces = traces.map(|provider| {
        let own_spans = Targets::new().with_target("belay", Level::INFO);
        tracing_opentelemetry::layer().with_tracer(provider.tracer("belay")).with_filter(own_spans)
    });
    Ok(tracing_subscriber::registry().with(logs.with_filter(filter)).with(traces).try_init()?)
}

fn meter_provider(
    settings: &Settings,
    resource: Resource,
    registry: &Registry,
) -> anyhow::Result<Option<SdkMeterProvider>> {
    if settings.listen.is_none() && settings.otlp_endpoint.is_none() {
        return Ok(None);
    }
    let mut provider = SdkMeterProvider::builder().with_resource(resource);
    if settings.listen.is_some() {
        let service = ResourceSelector::KeyAllowList([Key::new("service.name")].into());
        let scraped = opentelemetry_prometheus::exporter().with_registry(registry.clone());
        let scraped = scraped.without_target_info().scope_info_enabled(false).with_resource_selector(service);
        provider = provider.with_reader(scraped.build()?);
    }
    if let Some(endpoint) = &settings.otlp_endpoint {
        let exporter = MetricExporter::builder().with_tonic().with_endpoint(endpoint).build();
        provider = provider.with_periodic_exporter(exporter.context(NOT_A_COLLECTOR)?);
    }
    Ok(Some(provider.build()))
}
