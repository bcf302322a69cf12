//! The tower layers in front of every handler: who calls, how often, and with how many streams.

use std::collections::HashSet;
use std::convert::Infallible;
use std::sync::LazyLock;

use futures::future::{BoxFuture, ready};
use futures::{FutureExt, TryFutureExt};
use http_body_util::BodyExt;
use prost::Message;
use prost_types::FileDescriptorSet;
use tonic::Status;
use tonic::body::Body;
use tonic::server::NamedService;
use tonic::service::{LayerExt, Layered};
use tower::layer::layer_fn;
use tower::util::BoxCloneSyncService;
use tower::{Service, ServiceBuilder, ServiceExt, service_fn};

use super::{Caller, Guard};

type Request = http::Request<Body>;
type Response = http::Response<Body>;
type Next = BoxCloneSyncService<Request, Response, Infallible>;
type Reply = BoxFuture<'static, Result<Response, Infallible>>;

/// The paths of the methods that stream in either direction.
static STREAMING: LazyLock<HashSet<String>> = LazyLock::new(|| {
    let files = FileDescriptorSet::decode(belay_api::DESCRIPTORS).expect("the build wrote the descriptors").file;
    let services = files.iter().flat_map(|file| file.service.iter().map(move |service| (file.package(), service)));
    let paths = services.flat_map(|(package, service)| {
        let streaming = service.method.iter().filter(|method| method.client_streaming() || method.server_streaming());
        streaming.map(move |method| format!("/{package}.{}/{}", service.name(), method.name()))
    });
    paths.collect()
});

impl Guard {
    /// Puts the layers around a gRPC service.
    pub fn around<S>(&self, service: S) -> Layered<Next, S>
    where
        S: Service<Request, Response = Response, Error = Infallible, Future: Send + 'static>,
        S: NamedService + Clone + Send + Sync + 'static,
    {
        let layer = |step: fn(Guard, Request, Next) -> Reply| {
            layer_fn(move |next: Next| {
                let guard = self.clone();
                Next::new(service_fn(move |request| step(guard.clone(), request, next.clone())))
            })
        };
        let layers = ServiceBuilder::new()
            .layer(layer(authenticate))
            .layer(layer(limit_rate))
            .layer(layer(limit_streams))
            .layer_fn(Next::new);
        layers.named_layer(service)
    }
}

fn refuse(why: impl Into<Status>) -> Reply {
    ready(Ok(why.into().into_http())).boxed()
}

fn authenticate(guard: Guard, request: Request, next: Next) -> Reply {
    async move {
        let (mut head, body) = request.into_parts();
        match guard.identify(&head.headers, STREAMING.contains(head.uri.path())).await {
            Ok(caller) => {
                head.extensions.insert(caller);
                next.oneshot(Request::from_parts(head, body)).await
            }
            Err(error) => refuse(error).await,
        }
    }
    .boxed()
}

fn limit_rate(guard: Guard, request: Request, next: Next) -> Reply {
    match request.extensions().get().map(|caller: &Caller| guard.limiter.call(caller, request.uri().path())) {
        Some(Err(refusal)) => refuse(refusal),
        Some(Ok(())) | None => next.oneshot(request).boxed(),
    }
}

fn limit_streams(guard: Guard, request: Request, next: Next) -> Reply {
    let caller = request.extensions().get::<Caller>().filter(|_| STREAMING.contains(request.uri().path()));
    match caller.map(|caller| guard.limiter.stream(caller)) {
        Some(Err(refusal)) => refuse(refusal),
        Some(Ok(Some(slot))) => {
            let held_by_body = move |frame| {
                let _slot = &slot;
                frame
            };
            next.oneshot(request).map_ok(|reply| reply.map(|body| Body::new(body.map_frame(held_by_body)))).boxed()
        }
        Some(Ok(None)) | None => next.oneshot(request).boxed(),
    }
}
