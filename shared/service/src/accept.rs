//! Turns a socket's arrivals into connections that are ready for HTTP. No arrival can end the stream or hold it up.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use async_stream::stream;
use belay_client::ServerTls;
use futures::{Stream, StreamExt};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

/// Being out of file descriptors fails every accept at once, so trying again with no pause would spin.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);
/// Well under the usual limit of 1,024 open files.
const MOST_HANDSHAKES: usize = 256;
const HANDSHAKE_LIMIT: Duration = Duration::from_secs(10);
/// The limit while every place is taken, so that stalled callers cannot keep others out.
const CROWDED_LIMIT: Duration = Duration::from_secs(1);

/// The connections that could be accepted.
pub fn accepted<C>(arrivals: impl Stream<Item = io::Result<C>>) -> impl Stream<Item = C> {
    stream! {
        let mut failing = false;
        for await arrival in arrivals {
            match arrival {
                Ok(connection) => {
                    failing = false;
                    yield connection;
                }
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    if !std::mem::replace(&mut failing, true) {
                        tracing::warn!(%error, "cannot accept connections; still trying");
                    }
                    sleep(PAUSE_AFTER_ERROR).await;
                }
            }
        }
    }
}

/// The connections that complete a TLS handshake, in the order in which they do.
pub fn secured<C>(connections: impl Stream<Item = C>, tls: ServerTls) -> impl Stream<Item = TlsStream<C>>
where
    C: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    stream! {
        let (mut connections, tls) = (pin!(connections.fuse()), Arc::new(tls));
        let (mut handshakes, crowded) = (JoinSet::new(), watch::Sender::new(false));
        loop {
            let full = handshakes.len() >= MOST_HANDSHAKES;
            crowded.send_if_modified(|was| std::mem::replace(was, full) != full);
            let ended = tokio::select! {
                Some(ended) = handshakes.join_next() => ended,
                Some(connection) = connections.next(), if !full => {
                    handshakes.spawn(handshake(connection, tls.clone(), crowded.subscribe()));
                    continue;
                }
                else => break,
            };
            match ended.unwrap_or_else(|panic| Err(panic.into())) {
                Ok(connection) => yield connection,
                // Anyone who can reach the port can cause this, so it must not fill the log.
                Err(error) => tracing::debug!(%error, "a TLS handshake failed"),
            }
        }
    }
}

async fn handshake<C>(
    connection: C,
    tls: Arc<ServerTls>,
    mut crowded: watch::Receiver<bool>,
) -> io::Result<TlsStream<C>>
where
    C: AsyncRead + AsyncWrite + Unpin,
{
    let acceptor = TlsAcceptor::from(tls.config().map_err(io::Error::other)?);
    let in_the_way = async {
        sleep(CROWDED_LIMIT).await;
        crowded.wait_for(|crowded| *crowded).await.map(drop)
    };
    tokio::select! {
        biased;
        secured = timeout(HANDSHAKE_LIMIT, acceptor.accept(connection)) => secured?,
        _ = in_the_way => Err(io::Error::other("it was slow while others waited")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_accept_error_does_not_end_the_stream() {
        let arrivals = [Ok(1), Err(io::Error::other("too many open files")), Ok(2)];
        assert_eq!(accepted(futures::stream::iter(arrivals)).collect::<Vec<_>>().await, [1, 2]);
    }
}
