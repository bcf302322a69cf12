//! An OTLP receiver on loopback.

use opentelemetry_proto::tonic::collector::trace::v1::trace_service_server::{TraceService, TraceServiceServer};
use opentelemetry_proto::tonic::collector::trace::v1::{ExportTraceServiceRequest, ExportTraceServiceResponse};
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::trace::v1::Span;
use tokio::sync::watch;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status};

/// Each span, with the name of the service that sent it.
pub type Spans = Vec<(String, Span)>;

pub struct Collector {
    pub endpoint: String,
    spans: watch::Receiver<Spans>,
}

struct Receiver(watch::Sender<Spans>);

#[tonic::async_trait]
impl TraceService for Receiver {
    async fn export(
        &self,
        request: Request<ExportTraceServiceRequest>,
    ) -> Result<Response<ExportTraceServiceResponse>, Status> {
        for batch in request.into_inner().resource_spans {
            let name = batch.resource.unwrap().attributes.into_iter().find(|attribute| attribute.key == "service.name");
            let Some(Value::StringValue(service)) = name.and_then(|name| name.value?.value) else {
                panic!("no service name")
            };
            let spans = batch.scope_spans.into_iter().flat_map(|scope| scope.spans);
            self.0.send_modify(|all| all.extend(spans.map(|span| (service.clone(), span))));
        }
        Ok(Response::new(ExportTraceServiceResponse::default()))
    }
}

impl Collector {
    pub fn start() -> Self {
        let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap();
        let endpoint = format!("http://{}", incoming.local_addr().unwrap());
        let (sender, spans) = watch::channel(Spans::new());
        tokio::spawn(
            tonic::transport::Server::builder()
                .serve_with_incoming(TraceServiceServer::new(Receiver(sender)), incoming),
        );
        Self { endpoint, spans }
    }

    pub async fn until(&mut self, what: &str, holds: impl Fn(&Spans) -> bool) -> Spans {
        super::in_time(what, self.spans.wait_for(holds)).await.unwrap().clone()
    }
}
