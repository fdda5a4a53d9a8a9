//! The certificate that the server presents, and its renewal.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use axum_server::tls_rustls::RustlsConfig;

const SELF_SIGNED_FILE: &str = "self-signed.pem";
/// The files are polled, not watched: Kubernetes and certbot renew them by moving links.
const CHECK_EVERY: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub(crate) enum TlsError {
    #[error("cannot read the certificate {}", .0.display())]
    ReadCertificate(PathBuf, #[source] io::Error),
    #[error("cannot read the key {}", .0.display())]
    ReadKey(PathBuf, #[source] io::Error),
    #[error("the files must be a PEM certificate chain and its unencrypted key")]
    Unusable(#[source] io::Error),
}

pub(crate) struct Tls {
    pub(super) config: RustlsConfig,
    pem: Pem,
    /// `None` if it is self-signed.
    files: Option<Files>,
}

struct Files {
    certificate: PathBuf,
    key: PathBuf,
}

#[derive(Clone, PartialEq)]
struct Pem {
    certificate: Vec<u8>,
    key: Vec<u8>,
}

impl Tls {
    async fn new(pem: Pem, files: Option<Files>) -> Result<Self, TlsError> {
        let config = pem.clone().config().await?;
        Ok(Self { config, pem, files })
    }

    pub(crate) async fn from_files(certificate: PathBuf, key: PathBuf) -> Result<Self, TlsError> {
        let files = Files { certificate, key };
        Self::new(files.read().await?, Some(files)).await
    }

    /// For `host`, and for the loopback addresses.
    pub(crate) async fn self_signed(host: &str) -> anyhow::Result<Self> {
        let mut names = vec!["localhost", "127.0.0.1", "::1"];
        if !names.contains(&host) {
            names.push(host);
        }
        let names: Vec<_> = names.into_iter().map(String::from).collect();
        let made = rcgen::generate_simple_self_signed(names)?;
        let pem = Pem {
            certificate: made.cert.pem().into(),
            key: made.signing_key.serialize_pem().into(),
        };
        Ok(Self::new(pem, None).await?)
    }

    /// Writes a self-signed certificate where clients can be told to trust it. Its key stays in memory.
    pub(crate) fn save_self_signed(&self, data_dir: &Path) -> anyhow::Result<Option<PathBuf>> {
        if self.files.is_some() {
            return Ok(None);
        }
        let file = data_dir.join(SELF_SIGNED_FILE);
        std::fs::write(&file, &self.pem.certificate)
            .with_context(|| format!("cannot write {}", file.display()))?;
        Ok(Some(file))
    }

    /// Gives new connections the files' newest usable certificate. It returns only if there are no files.
    pub(super) async fn reload_on_change(self) {
        let Some(files) = self.files else { return };
        let mut seen = Some(self.pem);
        loop {
            tokio::time::sleep(CHECK_EVERY).await;
            let found = files.read().await;
            if found.as_ref().ok() == seen.as_ref() {
                continue;
            }
            seen = found.as_ref().ok().cloned();
            match async { anyhow::Ok(found?.config().await?) }.await {
                Ok(renewed) => {
                    self.config.reload_from_config(renewed.get_inner());
                    tracing::info!("loaded the new certificate");
                }
                Err(cause) => tracing::warn!("keeping the old certificate: {cause:#}"),
            }
        }
    }
}

impl Files {
    async fn read(&self) -> Result<Pem, TlsError> {
        let read = async |file: &Path, error: fn(PathBuf, io::Error) -> TlsError| {
            let bytes = tokio::fs::read(file).await;
            bytes.map_err(|cause| error(file.into(), cause))
        };
        Ok(Pem {
            certificate: read(&self.certificate, TlsError::ReadCertificate).await?,
            key: read(&self.key, TlsError::ReadKey).await?,
        })
    }
}

impl Pem {
    async fn config(self) -> Result<RustlsConfig, TlsError> {
        let config = RustlsConfig::from_pem(self.certificate, self.key).await;
        let config = config.map_err(TlsError::Unusable)?;
        let mut config = Arc::unwrap_or_clone(config.get_inner());
        config.alpn_protocols = vec![b"http/1.1".into()];
        Ok(RustlsConfig::from_config(Arc::new(config)))
    }
}
