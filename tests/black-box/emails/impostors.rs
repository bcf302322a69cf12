//! Mail servers on loopback that misbehave as Dovecot will not.

use std::sync::Arc;

use rcgen::{CertifiedKey, KeyPair};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::PrivateKeyDer;

/// Holds a port at which nothing listens.
pub fn down() -> TcpSocket {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    socket
}

/// Takes connections, and says nothing.
pub fn silent() -> TcpListener {
    down().listen(8).unwrap()
}

/// Refuses every command, and repeats it in the refusal.
pub struct Parrot {
    pub port: u16,
    heard: watch::Receiver<Vec<String>>,
}

impl Parrot {
    /// With no identity it has no TLS.
    pub fn start(identity: Option<&CertifiedKey<KeyPair>>) -> Self {
        let tls = identity.map(|identity| {
            let key = PrivateKeyDer::Pkcs8(identity.signing_key.serialize_der().into());
            let config = ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()));
            let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
            TlsAcceptor::from(Arc::new(config.with_single_cert(vec![identity.cert.der().clone()], key).unwrap()))
        });
        let (listener, (hear, heard)) = (silent(), watch::channel(Vec::new()));
        let port = listener.local_addr().unwrap().port();
        tokio::spawn(async move {
            while let Ok((tcp, _)) = listener.accept().await {
                // A client may hang up at any point.
                let _ = match &tls {
                    Some(tls) => async { repeat(tls.accept(tcp).await?, &hear).await }.await,
                    None => repeat(tcp, &hear).await,
                };
            }
        });
        Self { port, heard }
    }

    /// The commands so far, without their tags.
    pub fn heard(&self) -> Vec<String> {
        self.heard.borrow().clone()
    }
}

async fn repeat(stream: impl AsyncRead + AsyncWrite + Unpin, hear: &watch::Sender<Vec<String>>) -> std::io::Result<()> {
    let mut lines = BufReader::new(stream).lines();
    let mut reply = "* OK ready\r\n".to_owned();
    loop {
        lines.get_mut().write_all(reply.as_bytes()).await?;
        lines.get_mut().flush().await?;
        let Some(line) = lines.next_line().await? else {
            return Ok(());
        };
        let (tag, command) = line.split_once(' ').unwrap_or(("*", &line));
        hear.send_modify(|heard| heard.push(command.into()));
        reply = format!("{tag} NO I will not {command}\r\n");
    }
}
