//! The two gRPC services.

use belay_api::provider::reference_provider_service_server::ReferenceProviderService;
use belay_api::provider::sandbox_provider_service_server::SandboxProviderService;
use belay_api::provider::*;
use belay_service::Replies;
use futures::{StreamExt, TryStreamExt, stream};
use tonic::{Request, Response, Status, Streaming};

use crate::Provider;

type Reply<T> = Result<Response<T>, Status>;

impl Provider {
    /// The message of a call that has the token.
    fn admit<T>(&self, request: Request<T>) -> Result<T, Status> {
        let header = request.metadata().get("authorization").map(|header| blake3::hash(header.as_bytes()));
        if header != Some(self.authorization) {
            return Err(Status::unauthenticated("the call lacks the provider's token"));
        }
        Ok(request.into_inner())
    }
}

#[tonic::async_trait]
impl SandboxProviderService for Provider {
    type ReadFilesStream = Replies<ReadFilesResponse>;

    async fn probe(&self, request: Request<ProbeRequest>) -> Reply<ProbeResponse> {
        let ProbeRequest { sandbox } = self.admit(request)?;
        let liveness = self.sandboxes.find(&sandbox)?.probe().into();
        Ok(Response::new(ProbeResponse { sandbox, liveness }))
    }

    async fn stop(&self, request: Request<StopRequest>) -> Reply<StopResponse> {
        let StopRequest { sandbox } = self.admit(request)?;
        let liveness = self.sandboxes.find(&sandbox)?.stop().await.into();
        Ok(Response::new(StopResponse { sandbox, liveness }))
    }

    async fn write_files(&self, request: Request<Streaming<WriteFilesRequest>>) -> Reply<WriteFilesResponse> {
        let mut pieces = self.admit(request)?;
        let first = pieces.message().await?.unwrap_or_default();
        let sandbox = self.sandboxes.find(&first.sandbox)?;
        sandbox.write(stream::iter([Ok(first)]).chain(pieces).map_ok(|piece| piece.tar).boxed()).await?;
        Ok(Response::new(WriteFilesResponse {}))
    }

    async fn read_files(&self, request: Request<ReadFilesRequest>) -> Reply<Self::ReadFilesStream> {
        let pieces = self.sandboxes.find(&self.admit(request)?.sandbox)?.read().await?;
        Ok(Response::new(pieces.map_ok(|tar| ReadFilesResponse { tar }).boxed()))
    }

    async fn destroy(&self, request: Request<DestroyRequest>) -> Reply<DestroyResponse> {
        self.sandboxes.destroy(&self.admit(request)?.sandbox).await?;
        Ok(Response::new(DestroyResponse {}))
    }

    async fn prove_absence(&self, request: Request<ProveAbsenceRequest>) -> Reply<ProveAbsenceResponse> {
        let question = self.admit(request)?;
        let key = self.absence_key.as_ref().ok_or_else(|| Status::unimplemented("it has no absence_key_file"))?;
        match self.sandboxes.find(&question.sandbox).map(|sandbox| sandbox.probe()) {
            Ok(Liveness::Stopped | Liveness::Destroyed) => {}
            // Its containers end with it, so one that it has no record of is not running.
            Err(status) if status.code() == tonic::Code::NotFound => {}
            Ok(Liveness::Alive | Liveness::Unspecified) => {
                return Err(Status::failed_precondition("it may be running"));
            }
            Err(status) => return Err(status),
        }
        Ok(Response::new(ProveAbsenceResponse { token: key.sign(question)? }))
    }
}

#[tonic::async_trait]
impl ReferenceProviderService for Provider {
    async fn create_sandbox(&self, request: Request<CreateSandboxRequest>) -> Reply<CreateSandboxResponse> {
        self.admit(request)?;
        Ok(Response::new(CreateSandboxResponse { sandbox: Some(self.sandboxes.create().await?) }))
    }

    async fn run_command(&self, request: Request<RunCommandRequest>) -> Reply<RunCommandResponse> {
        let RunCommandRequest { sandbox, command } = self.admit(request)?;
        Ok(Response::new(RunCommandResponse { exit_code: self.sandboxes.find(&sandbox)?.run(command).await? }))
    }
}
