//! Opens TLS connections to one `https://` address, each with the files as they are then.

use std::sync::Arc;

use http::Uri;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::pki_types::ServerName;
use tower::{BoxError, ServiceExt};

use crate::tls::{ClientTls, HTTP_2};
use crate::{Error, Tls};

#[derive(Clone)]
pub(crate) struct Connector {
    uri: Uri,
    /// The host name or IP address that the server's certificate must have.
    name: ServerName<'static>,
    tls: Arc<ClientTls>,
}

impl Connector {
    pub fn new(uri: &Uri, tls: &Tls) -> Result<Self, Error> {
        let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
        let name = match &tls.server_name {
            Some(name) => ServerName::try_from(name.clone()).map_err(|_| Error::ServerName(name.clone()))?,
            None => ServerName::try_from(host.to_owned()).map_err(|_| Error::Address(uri.to_string()))?,
        };
        Ok(Self { uri: uri.clone(), name, tls: Arc::new(tls.client()?) })
    }

    pub async fn connect(self) -> Result<TokioIo<TlsStream<TcpStream>>, BoxError> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        let socket = tcp.oneshot(self.uri).await?.into_inner();
        let stream = TlsConnector::from(self.tls.config()?).connect(self.name, socket).await?;
        if stream.get_ref().1.alpn_protocol() != Some(HTTP_2) {
            return Err("the server does not offer HTTP/2".into());
        }
        Ok(TokioIo::new(stream))
    }
}
