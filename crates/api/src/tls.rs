//! The certificate with which a port serves TLS.

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, ensure};
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio::{net::TcpStream, sync::watch, time::sleep};
use tokio_rustls::{TlsAcceptor, server::TlsStream};

const READ_EVERY: Duration = Duration::from_secs(2);

/// It follows its files, so a renewed certificate needs no restart.
#[derive(Clone)]
pub struct Tls(watch::Receiver<TlsAcceptor>);

struct Files {
    certificate: PathBuf,
    key: PathBuf,
}

impl Tls {
    /// Both files are PEM. The first has the server's certificate, and then any intermediates.
    pub async fn load(certificate: PathBuf, key: PathBuf) -> anyhow::Result<Self> {
        let files = Files { certificate, key };
        let (renew, current) = watch::channel(files.acceptor().await?);
        tokio::spawn(files.follow(renew));
        Ok(Self(current))
    }

    pub fn accept(
        &self,
        socket: TcpStream,
    ) -> impl Future<Output = io::Result<TlsStream<TcpStream>>> + Send + use<> {
        self.0.borrow().accept(socket)
    }
}

impl Files {
    async fn follow(self, renew: watch::Sender<TlsAcceptor>) {
        let mut last_error = None;
        while !renew.is_closed() {
            sleep(READ_EVERY).await;
            let renewed = self.acceptor().await.map(|acceptor| renew.send_replace(acceptor));
            let error = renewed.err().map(|error| format!("{error:#}"));
            if error.is_some() && error != last_error {
                tracing::warn!(error, "keeping the last good TLS certificate");
            } else if error.is_none() && last_error.is_some() {
                tracing::info!("the TLS certificate can be read again");
            }
            last_error = error;
        }
    }

    async fn acceptor(&self) -> anyhow::Result<TlsAcceptor> {
        let (certificate, key) = (self.certificate.display(), self.key.display());
        let no_certificate = || format!("{certificate} has no certificate in PEM form");
        let pem = read(&self.certificate).await?;
        let chain = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>();
        let chain = chain.with_context(no_certificate)?;
        ensure!(!chain.is_empty(), no_certificate());
        // The parser's own error can quote a line of the file.
        let private = PrivateKeyDer::from_pem_slice(read(&self.key).await?.as_bytes()).ok();
        let private =
            private.with_context(|| format!("{key} has no unencrypted key in PEM form"))?;

        #[allow(deprecated, reason = "ring is the provider that the whole workspace links")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, private)
            .with_context(|| format!("{key} is not the key of {certificate}"))?;
        Ok(Arc::new(config).into())
    }
}

async fn read(path: &Path) -> anyhow::Result<String> {
    let text = tokio::fs::read_to_string(path).await;
    let text = text.with_context(|| format!("cannot read {}", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}
