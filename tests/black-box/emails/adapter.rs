//! An `EffectVerifierService` on loopback whose every answer is the test's.

use belay_api::verifier::effect_verifier_service_server::{EffectVerifierService, EffectVerifierServiceServer};
use belay_api::verifier::{FindMessageRequest, FindMessageResponse};
use tokio::sync::{Mutex, mpsc, oneshot};
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status};

use crate::support::in_time;

pub const TOKEN: &str = "the-adapters-token";

/// A read that waits for its answer.
pub struct Read {
    pub request: FindMessageRequest,
    answer: oneshot::Sender<Result<FindMessageResponse, Status>>,
}

impl Read {
    pub fn answer(self, answer: Result<FindMessageResponse, Status>) {
        self.answer.send(answer).unwrap();
    }
}

pub struct Adapter {
    pub address: String,
    reads: Mutex<mpsc::UnboundedReceiver<Read>>,
}

struct Service(mpsc::UnboundedSender<Read>);

#[tonic::async_trait]
impl EffectVerifierService for Service {
    async fn find_message(
        &self,
        request: Request<FindMessageRequest>,
    ) -> Result<Response<FindMessageResponse>, Status> {
        if request.metadata().get("authorization").is_none_or(|given| *given != format!("Bearer {TOKEN}")) {
            return Err(Status::unauthenticated("that is not the adapter's token"));
        }
        let (answer, answered) = oneshot::channel();
        self.0.send(Read { request: request.into_inner(), answer }).unwrap();
        answered.await.unwrap().map(Response::new)
    }
}

impl Adapter {
    pub fn start() -> Self {
        let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap();
        let address = format!("http://{}", incoming.local_addr().unwrap());
        let (sender, reads) = mpsc::unbounded_channel();
        tokio::spawn(
            Server::builder().serve_with_incoming(EffectVerifierServiceServer::new(Service(sender)), incoming),
        );
        Self { address, reads: reads.into() }
    }

    pub async fn next(&self) -> Read {
        in_time("a read of the adapter", self.reads.lock().await.recv()).await.unwrap()
    }
}
