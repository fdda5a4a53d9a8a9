//! The certificate that the server presents, and its renewal.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use axum_server::tls_rustls::RustlsConfig;

const SELF_SIGNED_FILE: &str = "self-signed.pem";
/// The files are polled, not watched: Kubernetes and certbot renew them by moving links.
const CHECK_EVERY: Duration = Duration::from_secs(1);

pub(crate) struct Tls {
    pub(super) config: RustlsConfig,
    source: Source,
}

enum Source {
    Files(Files, Pem),
    SelfSigned(Pem),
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
    pub(crate) async fn from_files(certificate: PathBuf, key: PathBuf) -> anyhow::Result<Self> {
        let files = Files { certificate, key };
        let pem = files.read().await?;
        Ok(Self {
            config: pem.clone().config().await?,
            source: Source::Files(files, pem),
        })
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
        Ok(Self {
            config: pem.clone().config().await?,
            source: Source::SelfSigned(pem),
        })
    }

    /// Writes a self-signed certificate where clients can be told to trust it. Its key stays in memory.
    pub(crate) fn save_self_signed(&self, data_dir: &Path) -> anyhow::Result<Option<PathBuf>> {
        let Source::SelfSigned(pem) = &self.source else {
            return Ok(None);
        };
        let file = data_dir.join(SELF_SIGNED_FILE);
        std::fs::write(&file, &pem.certificate)
            .with_context(|| format!("cannot write {}", file.display()))?;
        Ok(Some(file))
    }

    /// Gives new connections the files' newest usable certificate. It returns only if there are no files.
    pub(super) async fn reload_on_change(self) {
        let Source::Files(files, pem) = self.source else {
            return;
        };
        let mut seen = Some(pem);
        loop {
            tokio::time::sleep(CHECK_EVERY).await;
            let found = files.read().await;
            if found.as_ref().ok() == seen.as_ref() {
                continue;
            }
            seen = found.as_ref().ok().cloned();
            match async { found?.config().await }.await {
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
    async fn read(&self) -> anyhow::Result<Pem> {
        let read = async |flag: &str, file: &Path| {
            let bytes = tokio::fs::read(file).await;
            bytes.with_context(|| format!("cannot read {flag} {}", file.display()))
        };
        Ok(Pem {
            certificate: read("--tls-cert", &self.certificate).await?,
            key: read("--tls-key", &self.key).await?,
        })
    }
}

impl Pem {
    async fn config(self) -> anyhow::Result<RustlsConfig> {
        let config = RustlsConfig::from_pem(self.certificate, self.key).await;
        let config = config.context(
            "--tls-cert and --tls-key must be a PEM certificate chain and its unencrypted key",
        )?;
        let mut config = Arc::unwrap_or_clone(config.get_inner());
        config.alpn_protocols = vec![b"http/1.1".into()];
        Ok(RustlsConfig::from_config(Arc::new(config)))
    }
}
