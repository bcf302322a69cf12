//! The part of a gRPC handler that is the same in every service.

use std::time::Duration;

use belay_api::Refusal;
use futures::{Stream, StreamExt, TryStreamExt};
use tonic::Status;

use crate::{Result, input};

/// Until it comes there is no permit, yet the call has a place among its company's streams.
const FIRST_MESSAGE: Duration = Duration::from_secs(10);

/// The reply of a streaming call. A [`Watch`](crate::guard::Watch) makes one.
pub type Replies<T> = futures::stream::BoxStream<'static, Result<T, Status>>;

/// The first message of a call that streams its request, and all of its messages, the first included.
pub async fn peek<T: Clone + Default + Send + 'static>(
    mut requests: tonic::Streaming<T>,
) -> Result<(T, impl Stream<Item = Result<T, Refusal>> + Send + 'static)> {
    let first = tokio::time::timeout(FIRST_MESSAGE, requests.message()).await;
    let first = first.map_err(|_| input::invalid("the first message", format!("come within {FIRST_MESSAGE:?}")))?;
    let first = first.map_err(Refusal::from)?.unwrap_or_default();
    Ok((first.clone(), futures::stream::iter([Ok(first)]).chain(requests.map_err(Refusal::from))))
}

/// Implements each RPC as the inherent method of the same name, which gets the authenticated caller and the message.
#[macro_export]
macro_rules! handlers {
    (impl $service:ident for $api:ident {
        $(type $stream:ident = $item:ty;)*
        $(fn $method:ident($request:ty) -> $reply:ty;)+
    }) => {
        #[tonic::async_trait]
        impl $service for $api {
            $(type $stream = $crate::Replies<$item>;)*

            $(async fn $method(&self, request: tonic::Request<$request>) -> Result<tonic::Response<$reply>, tonic::Status> {
                let (caller, request) = $crate::guard::Caller::of(request)?;
                Ok(tonic::Response::new($api::$method(self, caller, request).await?))
            })+
        }
    };
}
