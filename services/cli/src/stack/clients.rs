//! Counts the other processes that are connected to the stack, so that it knows when it is idle.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::{Stream, TryStreamExt};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::watch;
use tokio_stream::wrappers::UnixListenerStream;
use tonic::transport::server::Connected;

#[derive(Default)]
pub struct Clients(watch::Sender<usize>);

impl Clients {
    pub fn accept(&self, listener: UnixListener) -> impl Stream<Item = io::Result<Client>> + use<> {
        let count = self.0.clone();
        UnixListenerStream::new(listener).map_ok(move |stream| {
            let pid = stream.peer_cred().ok().and_then(|peer| peer.pid());
            let count = (pid != Some(std::process::id().cast_signed())).then(|| count.clone());
            count.iter().for_each(|count| count.send_modify(|count| *count += 1));
            Client { stream, count }
        })
    }

    /// Returns when nobody has been connected for this long.
    pub async fn absent_for(&self, quiet: Duration) {
        let mut count = self.0.subscribe();
        loop {
            let absent = *count.borrow_and_update() == 0;
            if tokio::time::timeout(quiet, count.changed()).await.is_err() && absent {
                return;
            }
        }
    }
}

/// A connection, counted while it lasts unless it is the stack's own.
pub struct Client {
    stream: UnixStream,
    count: Option<watch::Sender<usize>>,
}

impl Drop for Client {
    fn drop(&mut self) {
        self.count.iter().for_each(|count| count.send_modify(|count| *count -= 1));
    }
}

impl Connected for Client {
    type ConnectInfo = ();

    fn connect_info(&self) {}
}

impl AsyncRead for Client {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl AsyncWrite for Client {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
