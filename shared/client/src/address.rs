//! Where a service is, and how to open a channel to it.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;
use std::{fmt, io};

use http::Uri;
use hyper_util::rt::TokioIo;
use tokio::net::UnixStream;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity, ServerTlsConfig};

use crate::{Error, read};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Finds a peer that vanished without closing its socket, which a quiet stream would otherwise wait on for ever.
const KEEP_ALIVE: Duration = Duration::from_secs(30);

/// A service's address: `http://HOST:PORT`, `https://HOST:PORT` or `unix:PATH`.
#[derive(Clone, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(try_from = "String")]
pub enum Address {
    Tcp(Uri),
    Unix(PathBuf),
}

impl Address {
    pub(crate) fn channel(&self, tls: Option<&Tls>) -> Result<Channel, Error> {
        match self {
            Self::Tcp(uri) => {
                let mut endpoint =
                    Endpoint::from(uri.clone()).connect_timeout(CONNECT_TIMEOUT).http2_keep_alive_interval(KEEP_ALIVE);
                if uri.scheme_str() == Some("https") {
                    endpoint = endpoint.tls_config(tls.map_or_else(|| Ok(ClientTlsConfig::new()), Tls::client)?)?;
                }
                Ok(endpoint.connect_lazy())
            }
            Self::Unix(path) => {
                let path = path.clone();
                let connector = tower::service_fn(move |_: Uri| {
                    let socket = SocketPath::new(&path);
                    async move { UnixStream::connect(socket?.name()).await.map(TokioIo::new) }
                });
                Ok(Endpoint::from_static("http://localhost").connect_with_connector_lazy(connector))
            }
        }
    }
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        if let Some(path) = text.strip_prefix("unix://").or(text.strip_prefix("unix:")).filter(|path| !path.is_empty())
        {
            return Ok(Self::Unix(path.into()));
        }
        let uri = text.parse::<Uri>().ok().filter(|uri| matches!(uri.scheme_str(), Some("http" | "https")));
        uri.map(Self::Tcp).ok_or_else(|| Error::Address(text.into()))
    }
}

impl TryFrom<String> for Address {
    type Error = Error;

    fn try_from(text: String) -> Result<Self, Error> {
        text.parse()
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(uri) => f.write_str(uri.to_string().trim_end_matches('/')),
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
}

/// A name for a Unix socket that fits `sun_path`, however deep its directory is.
pub struct SocketPath {
    name: PathBuf,
    _directory: Option<File>,
}

impl SocketPath {
    const LONGEST: usize = 100;

    pub fn new(path: &Path) -> io::Result<Self> {
        match (path.parent(), path.file_name()) {
            (Some(parent), Some(file)) if path.as_os_str().len() > Self::LONGEST => {
                let directory = File::open(parent)?;
                let name = Path::new(&format!("/proc/{}/fd/{}", std::process::id(), directory.as_raw_fd())).join(file);
                Ok(Self { name, _directory: Some(directory) })
            }
            _ => Ok(Self { name: path.into(), _directory: None }),
        }
    }

    /// The name, which works only while `self` lives.
    pub fn name(&self) -> &Path {
        &self.name
    }
}

/// The PEM files of one TLS identity. A service uses the same ones to serve and to call.
#[derive(Clone, Debug, Default, serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tls {
    /// The certificate authority that peers' certificates come from.
    pub ca_file: PathBuf,
    /// This side's certificate chain and private key. A server needs both; a client, only for mutual TLS.
    pub certificate_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
    /// Whether a server refuses callers that have no certificate.
    #[serde(default)]
    pub mutual: bool,
}

impl Tls {
    fn identity(&self) -> Result<Option<Identity>, Error> {
        let files = self.certificate_file.as_ref().zip(self.key_file.as_ref());
        files.map(|(certificate, key)| Ok(Identity::from_pem(read(certificate)?, read(key)?))).transpose()
    }

    fn client(&self) -> Result<ClientTlsConfig, Error> {
        let config = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(read(&self.ca_file)?));
        Ok(match self.identity()? {
            Some(identity) => config.identity(identity),
            None => config,
        })
    }

    /// The server's side, unless the certificate or key is not set.
    pub fn server(&self) -> Result<Option<ServerTlsConfig>, Error> {
        let authority = Certificate::from_pem(read(&self.ca_file)?);
        Ok(self.identity()?.map(|identity| {
            ServerTlsConfig::new().identity(identity).client_ca_root(authority).client_auth_optional(!self.mutual)
        }))
    }
}
