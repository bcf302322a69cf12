//! Logs to stderr and, if there is a collector, traces over OTLP. Tokens and users' text never go into either.

use anyhow::Context;
use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::{SpanExporter, WithExportConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::SdkTracerProvider;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{EnvFilter, Layer};

#[derive(Clone, Debug, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// What to log, in `tracing`'s filter syntax.
    pub log: String,
    /// An OTLP/gRPC collector, such as `http://collector:4317`. Without one, nothing is traced.
    pub otlp_endpoint: Option<String>,
}

impl Default for Settings {
    fn default() -> Self {
        Self { log: "warn,belay=info".into(), otlp_endpoint: None }
    }
}

/// The process's telemetry.
pub struct Telemetry(Option<SdkTracerProvider>);

impl Telemetry {
    /// Call once, inside a Tokio runtime.
    pub fn start(service: &'static str, settings: &Settings) -> anyhow::Result<Self> {
        let filter = EnvFilter::try_new(&settings.log).context("telemetry.log is not a log filter")?;
        let colour = std::io::IsTerminal::is_terminal(&std::io::stderr());
        let logs = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_ansi(colour).with_filter(filter);

        let provider = settings.otlp_endpoint.as_ref().map(|endpoint| {
            let exporter = SpanExporter::builder().with_tonic().with_endpoint(endpoint).build();
            let exporter = exporter.context("telemetry.otlp_endpoint is not a collector's address")?;
            let resource = Resource::builder().with_service_name(service).build();
            anyhow::Ok(SdkTracerProvider::builder().with_resource(resource).with_batch_exporter(exporter).build())
        });
        let provider = provider.transpose()?;
        let traces = provider.as_ref().map(|provider| {
            let own_spans = Targets::new().with_target("belay", Level::INFO);
            tracing_opentelemetry::layer().with_tracer(provider.tracer("belay")).with_filter(own_spans)
        });
        tracing_subscriber::registry().with(logs).with(traces).try_init()?;
        Ok(Self(provider))
    }

    /// Sends the spans that are still buffered.
    pub async fn finish(self) {
        let Some(provider) = self.0 else { return };
        if let Ok(Err(error)) = tokio::task::spawn_blocking(move || provider.shutdown()).await {
            tracing::warn!(%error, "some spans were not exported");
        }
    }
}
