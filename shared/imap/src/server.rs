//! Reaches the server that the settings name. Nothing but `STARTTLS` is ever said in the clear.

use std::num::NonZeroU16;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, ensure};
use rustls_platform_verifier::BuilderVerifierExt;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName};
use tokio_rustls::rustls::{ClientConfig, RootCertStore};

use crate::wire::{Part, Wire};

/// One IMAP server.
#[derive(Clone, Debug, serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// Its name or IP address, which its certificate must have.
    pub host: String,
    /// 993 by default, and 143 with STARTTLS.
    pub port: Option<NonZeroU16>,
    #[serde(default)]
    pub security: Security,
    /// The authorities to trust, in place of the platform's.
    pub ca_file: Option<PathBuf>,
    /// The folder of sent mail, in place of those that the server flags. Whatever is in it, drafts aside, counts as sent.
    pub sent_folder: Option<String>,
}

/// When TLS begins. There is no way to do without it.
#[derive(Clone, Copy, Debug, Default, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Security {
    /// With the connection.
    #[default]
    Tls,
    /// After the greeting.
    StartTls,
}

pub type Session = Wire<TlsStream<TcpStream>>;

pub struct Server {
    name: ServerName<'static>,
    port: u16,
    security: Security,
    tls: TlsConnector,
}

impl Server {
    pub fn new(settings: &Settings) -> anyhow::Result<Self> {
        let Settings { host, security, .. } = settings;
        let name = ServerName::try_from(host.clone()).ok();
        let name = name.with_context(|| format!("host must be a name or an IP address with no port, not {host:?}"))?;
        let usual_port = match security {
            Security::Tls => 993,
            Security::StartTls => 143,
        };
        let config = ClientConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
            .with_safe_default_protocol_versions()?;
        let config = match &settings.ca_file {
            Some(file) => {
                config.with_root_certificates(roots(file).with_context(|| format!("cannot use the ca_file {file:?}"))?)
            }
            None => config.with_platform_verifier().context("cannot use the platform's authorities; set ca_file")?,
        };
        let (port, tls) = (settings.port.map_or(usual_port, NonZeroU16::get), Arc::new(config.with_no_client_auth()));
        Ok(Self { name, port, security: *security, tls: tls.into() })
    }

    /// A connection that is ready for the login.
    pub async fn connect(&self) -> anyhow::Result<Session> {
        let (host, port) = (self.name.to_str(), self.port);
        let tcp = TcpStream::connect((&*host, port)).await;
        let tcp = tcp.with_context(|| format!("cannot connect to {host}, port {port}"))?;
        tcp.set_nodelay(true)?;
        let secure = async |tcp| {
            let stream = self.tls.connect(self.name.clone(), tcp).await;
            stream.map(Wire::new).with_context(|| format!("TLS with {host}, port {port}, failed"))
        };
        match self.security {
            Security::Tls => secure(tcp).await?.greeted().await,
            Security::StartTls => {
                let mut clear = Wire::new(tcp).greeted().await?;
                clear.ask(&[Part::Syntax("STARTTLS")], |_| {}).await.context("STARTTLS failed")?;
                secure(clear.into_stream()).await
            }
        }
    }
}

fn roots(file: &Path) -> anyhow::Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    for certificate in CertificateDer::pem_file_iter(file)? {
        roots.add(certificate?)?;
    }
    ensure!(!roots.is_empty(), "it has no PEM certificate");
    Ok(roots)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_that_cannot_work_are_refused_by_name() {
        let error = |host: &str, ca_file: &str| {
            let (host, ca_file) = (host.into(), Some(Path::new(env!("CARGO_MANIFEST_DIR")).join(ca_file)));
            let settings = Settings { host, port: None, security: Security::Tls, ca_file, sent_folder: None };
            format!("{:#}", Server::new(&settings).err().unwrap())
        };
        assert!(error("", "Cargo.toml").starts_with("host must be"));
        assert!(error("mail.test:993", "Cargo.toml").starts_with("host must be"));
        assert!(error("mail.test", "missing.pem").starts_with("cannot use the ca_file"));
        assert!(error("mail.test", "Cargo.toml").ends_with("it has no PEM certificate"));
    }
}
