//! What stands on either side of a connector: an HTTP server that counts posts, and a wire to Belay that can stall.

use std::io;

use axum::body::{Body, to_bytes};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use crate::support::in_time;

pub const RETRY_AFTER: u64 = 7_200;

/// A post's body says how it is answered: with that status, by a `broken` connection, or, the first time that it
/// begins with `unanswered`, not at all. Any other gets 200.
#[derive(Clone)]
pub struct Webhook {
    pub url: String,
    bodies: watch::Sender<Vec<String>>,
}

impl Webhook {
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let webhook = Self { url: format!("http://{}/", listener.local_addr().unwrap()), bodies: Default::default() };
        let serving = webhook.clone();
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let serving = serving.clone();
                let service = service_fn(move |request| serving.clone().answer(request));
                tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
            }
        });
        webhook
    }

    async fn answer(self, request: Request<Incoming>) -> io::Result<Response<Body>> {
        let body = to_bytes(Body::new(request.into_body()), usize::MAX).await.map_err(io::Error::other)?;
        let body = String::from_utf8_lossy(&body).into_owned();
        let is_first = self.posts(&body) == 0;
        self.bodies.send_modify(|bodies| bodies.push(body.clone()));
        if body == "broken" {
            return Err(io::ErrorKind::ConnectionAborted.into());
        }
        if body.starts_with("unanswered") && is_first {
            std::future::pending::<()>().await;
        }
        let reply = Response::builder().status(body.parse::<u16>().unwrap_or(200));
        Ok(reply.header("retry-after", RETRY_AFTER).header("location", &self.url).body(Body::empty()).unwrap())
    }

    /// How many posts have had this body.
    pub fn posts(&self, body: &str) -> usize {
        self.bodies.borrow().iter().filter(|seen| *seen == body).count()
    }

    pub async fn receives(&self, body: &str) {
        let mut bodies = self.bodies.subscribe();
        in_time("a post", bodies.wait_for(|bodies| bodies.iter().any(|seen| seen == body))).await.unwrap();
    }
}

/// Where a wire stalls. A connector names an effect's key twice: to begin it, and to complete it.
#[derive(Clone, Copy, PartialEq)]
pub enum Stall {
    /// BeginEffect reaches Belay, and its reply does not come back.
    BeginReply = 1,
    /// CompleteEffect does not reach Belay.
    Completion = 2,
}

/// Carries one connection to Belay.
pub struct Wire {
    pub address: String,
    stalled: watch::Receiver<bool>,
}

impl Wire {
    pub async fn to(belay: &str, key: &str, stall: Stall) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = format!("http://{}", listener.local_addr().unwrap());
        let mut server = TcpStream::connect(belay.trim_start_matches("http://")).await.unwrap();
        let ((stalls, stalled), key) = (watch::channel(false), key.to_owned());
        tokio::spawn(async move {
            let (mut client, _) = listener.accept().await?;
            carry(&mut client, &mut server, &key, stall).await?;
            stalls.send_replace(true);
            // Belay's side stays open for as long as the connector lives.
            tokio::io::copy(&mut client, &mut tokio::io::sink()).await
        });
        Self { address, stalled }
    }

    pub async fn stalls(&mut self) {
        in_time("the wire to stall", self.stalled.wait_for(|stalled| *stalled)).await.unwrap();
    }
}

async fn carry(client: &mut TcpStream, server: &mut TcpStream, key: &str, stall: Stall) -> io::Result<()> {
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let (mut said, mut up, mut down) = (Vec::new(), Vec::new(), Vec::new());
    loop {
        let read = tokio::select! {
            read = client.read_buf(&mut up) => read?,
            read = server.read_buf(&mut down) => read?,
        };
        if read == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        said.extend_from_slice(&up);
        let stalls = String::from_utf8_lossy(&said).matches(key).count() >= stall as usize;
        if !stalls || stall == Stall::BeginReply {
            server.write_all(&std::mem::take(&mut up)).await?;
        }
        if stalls {
            return Ok(());
        }
        client.write_all(&std::mem::take(&mut down)).await?;
    }
}
