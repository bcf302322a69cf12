//! Certificate authorities, the files that they issue, and a TLS client that owes nothing to Belay's.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use belay_client::{Address, Tls};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ClientConfig, RootCertStore, SupportedProtocolVersion};

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

/// The text of one side's three files.
#[derive(Clone)]
pub struct Pems {
    pub ca: String,
    pub certificate: String,
    pub key: String,
}

impl Authority {
    pub fn new(name: &str) -> Self {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    /// A new identity for 127.0.0.1, which trusts this authority.
    pub fn issue(&self) -> Pems {
        self.issue_for("127.0.0.1")
    }

    pub fn issue_for(&self, host: &str) -> Pems {
        let key = KeyPair::generate().unwrap();
        let certificate = CertificateParams::new([host.into()]).unwrap().signed_by(&key, &self.0).unwrap();
        Pems { ca: self.pem(), certificate: certificate.pem(), key: key.serialize_pem() }
    }
}

impl Pems {
    /// A client that resumes sessions where it may.
    pub fn client(&self, version: &'static SupportedProtocolVersion, protocol: &str) -> TlsConnector {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(self.ca.as_bytes()).flatten());
        let mut config = ClientConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
            .with_protocol_versions(&[version])
            .unwrap()
            .with_root_certificates(roots)
            .with_client_auth_cert(vec![self.der()], PrivateKeyDer::from_pem_slice(self.key.as_bytes()).unwrap())
            .unwrap();
        config.alpn_protocols = vec![protocol.into()];
        Arc::new(config).into()
    }

    pub fn der(&self) -> CertificateDer<'static> {
        CertificateDer::from_pem_slice(self.certificate.as_bytes()).unwrap()
    }
}

/// Three files, laid out as Kubernetes mounts a secret: each is a link through one link that is swapped.
pub struct Mount(TempDir);

impl Mount {
    pub fn new(pems: &Pems) -> Self {
        let mount = Self(tempfile::tempdir().unwrap());
        mount.swap(pems);
        for name in ["ca.pem", "certificate.pem", "key.pem"] {
            symlink(Path::new("..data").join(name), mount.path(name)).unwrap();
        }
        mount
    }

    pub fn swap(&self, pems: &Pems) {
        let version = tempfile::tempdir_in(&self.0).unwrap().keep();
        for (name, text) in [("ca.pem", &pems.ca), ("certificate.pem", &pems.certificate), ("key.pem", &pems.key)] {
            fs::write(version.join(name), text).unwrap();
        }
        symlink(version, self.path("..next")).unwrap();
        fs::rename(self.path("..next"), self.path("..data")).unwrap();
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn tls(&self) -> Tls {
        let (certificate_file, key_file) = (Some(self.path("certificate.pem")), Some(self.path("key.pem")));
        Tls { ca_file: self.path("ca.pem"), certificate_file, key_file, server_name: None, mutual: true }
    }

    /// A service's settings for mutual TLS.
    pub fn settings(&self) -> String {
        let [ca, certificate, key] = ["ca.pem", "certificate.pem", "key.pem"].map(|name| self.path(name));
        format!("[tls]\nca_file = {ca:?}\ncertificate_file = {certificate:?}\nkey_file = {key:?}\nmutual = true")
    }
}

pub async fn tcp(address: &Address) -> TcpStream {
    TcpStream::connect(address.to_string().split("//").last().unwrap()).await.unwrap()
}

pub async fn handshake(client: &TlsConnector, address: &Address) -> std::io::Result<TlsStream<TcpStream>> {
    client.connect("127.0.0.1".try_into().unwrap(), tcp(address).await).await
}
