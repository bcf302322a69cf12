//! TLS settings, and the rustls configuration that their files make right now.
//!
//! Each connection gets a configuration of its own and no session is resumed, so every handshake checks the peer
//! against the authorities of that moment.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio_rustls::rustls::client::Resumption;
use tokio_rustls::rustls::crypto::{CryptoProvider, aws_lc_rs};
use tokio_rustls::rustls::pki_types::pem::{self, PemObject};
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use tokio_rustls::rustls::sign::{CertifiedKey, SingleCertAndKey};
use tokio_rustls::rustls::{self, ClientConfig, RootCertStore, ServerConfig};

use crate::Error;
use crate::followed::{Followed, Text};

pub(crate) const HTTP_2: &[u8] = b"h2";
const HTTP_1: &[u8] = b"http/1.1";

/// The PEM files of one TLS identity. A service uses the same ones to serve and to call.
#[derive(Clone, Debug, Default, serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tls {
    /// The certificate authorities that peers' certificates come from.
    pub ca_file: PathBuf,
    /// This side's certificate chain and private key. A server needs both; a client, only for mutual TLS.
    pub certificate_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
    /// The name that a server's certificate must have, if that is not its address's host.
    pub server_name: Option<String>,
    /// Whether a server refuses callers that have no certificate.
    #[serde(default)]
    pub mutual: bool,
}

// The two are followed apart, so that a broken pair cannot keep a removed authority trusted.
type Authorities = Followed<Arc<RootCertStore>, 1>;
type Identity = Followed<Arc<CertifiedKey>, 2>;

impl Tls {
    /// The serving side. It fails unless the files can be used now.
    pub fn server(&self) -> Result<ServerTls, Error> {
        let identity = self.identity()?.ok_or(Error::NoIdentity)?;
        Ok(ServerTls { authorities: Some(self.authorities()?), identity, mutual: self.mutual })
    }

    /// The same for browsers. They are never asked for a certificate, which would make them ask their user.
    pub fn web_server(&self) -> Result<ServerTls, Error> {
        Ok(ServerTls { authorities: None, ..self.server()? })
    }

    pub(crate) fn client(&self) -> Result<ClientTls, Error> {
        Ok(ClientTls { identity: self.identity()?, authorities: self.authorities()? })
    }

    fn authorities(&self) -> Result<Authorities, Error> {
        Followed::open([&self.ca_file], Duration::ZERO, parse_authorities)
    }

    fn identity(&self) -> Result<Option<Identity>, Error> {
        self.pair()?.map(|pair| Followed::open(pair, Duration::ZERO, parse_identity)).transpose()
    }

    pub(crate) fn pair(&self) -> Result<Option<[&Path; 2]>, Error> {
        match (&self.certificate_file, &self.key_file) {
            (Some(certificate), Some(key)) => Ok(Some([certificate, key])),
            (None, None) => Ok(None),
            (Some(_), None) => Err(Error::HalfIdentity { set: "certificate_file", unset: "key_file" }),
            (None, Some(_)) => Err(Error::HalfIdentity { set: "key_file", unset: "certificate_file" }),
        }
    }
}

/// A server's TLS files.
#[derive(Debug)]
pub struct ServerTls {
    /// Those of callers' certificates, if it asks for any.
    authorities: Option<Authorities>,
    identity: Identity,
    mutual: bool,
}

impl ServerTls {
    /// The configuration for one new connection.
    pub fn config(&self) -> Result<Arc<ServerConfig>, rustls::Error> {
        let callers = match &self.authorities {
            Some(authorities) => {
                let callers = WebPkiClientVerifier::builder_with_provider(authorities.current(), provider());
                let callers = if self.mutual { callers } else { callers.allow_unauthenticated() };
                callers.build().map_err(|error| rustls::Error::General(error.to_string()))?
            }
            None => WebPkiClientVerifier::no_client_auth(),
        };
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(callers)
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(self.identity.current())));
        config.alpn_protocols = vec![HTTP_2.into(), HTTP_1.into()];
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        Ok(Arc::new(config))
    }
}

/// A caller's TLS files.
pub(crate) struct ClientTls {
    authorities: Authorities,
    identity: Option<Identity>,
}

impl ClientTls {
    /// The configuration for one new connection.
    pub fn config(&self) -> Result<Arc<ClientConfig>, rustls::Error> {
        let config = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(self.authorities.current());
        let mut config = match &self.identity {
            Some(identity) => config.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity.current()))),
            None => config.with_no_client_auth(),
        };
        config.alpn_protocols = vec![HTTP_2.into()];
        config.resumption = Resumption::disabled();
        Ok(Arc::new(config))
    }
}

fn provider() -> Arc<CryptoProvider> {
    Arc::new(aws_lc_rs::default_provider())
}

fn parse_authorities([file]: &[Text; 1]) -> Result<Arc<RootCertStore>, Error> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates(file)? {
        roots.add(certificate).map_err(|_| file.unusable("it has a malformed certificate"))?;
    }
    Ok(Arc::new(roots))
}

fn parse_identity([chain_file, key_file]: &[Text; 2]) -> Result<Arc<CertifiedKey>, Error> {
    let chain = certificates(chain_file)?;
    let key = PrivateKeyDer::from_pem_slice(key_file.text.as_bytes())
        .map_err(|error| bad_pem(key_file, "unencrypted private key", &error))?;
    let key = provider().key_provider.load_private_key(key);
    let key = key.map_err(|_| key_file.unusable("its key is not RSA of 2,048 bits or more, ECDSA or Ed25519"))?;
    let identity = CertifiedKey::new(chain, key);
    match identity.keys_match() {
        Ok(()) => Ok(Arc::new(identity)),
        Err(rustls::Error::InconsistentKeys(_)) => {
            Err(key_file.unusable(format!("it is not the key of the first certificate in {:?}", chain_file.path())))
        }
        Err(_) => Err(chain_file.unusable("its first certificate is not well-formed X.509 version 3")),
    }
}

fn certificates(file: &Text) -> Result<Vec<CertificateDer<'static>>, Error> {
    CertificateDer::pem_slice_iter(file.text.as_bytes())
        .collect::<Result<Vec<_>, _>>()
        .and_then(|found| if found.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(found) })
        .map_err(|error| bad_pem(file, "certificate", &error))
}

/// The parser's own messages quote the file, and so could show a key.
fn bad_pem(file: &Text, wanted: &str, error: &pem::Error) -> Error {
    match error {
        pem::Error::NoItemsFound => file.unusable(format!("it has no {wanted} in PEM form")),
        _ => file.unusable("its PEM is damaged or cut short"),
    }
}
