//! `sslmode` and the files that go with it, as libpq's manual defines them.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::sign::{CertifiedKey, SingleCertAndKey};
use tokio_rustls::rustls::{ClientConfig, crypto, version};

use super::certificate::{Trust, Verifier};
use super::settings::Parameters;

const SYSTEM_ROOTS: &str = "system";

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Mode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

impl Mode {
    /// Whether to encrypt, at the first attempt and at any second.
    pub(super) fn attempts(self) -> &'static [bool] {
        match self {
            Self::Disable => &[false],
            Self::Allow => &[false, true],
            Self::Prefer => &[true, false],
            Self::Require | Self::VerifyCa | Self::VerifyFull => &[true],
        }
    }
}

pub(super) struct TlsSettings {
    pub(super) mode: Mode,
    roots: PathBuf,
    revocations: PathBuf,
    certificate: PathBuf,
    key: PathBuf,
    sends_name: bool,
    needs_tls_1_3: bool,
}

impl TlsSettings {
    pub(super) fn new(given: &mut Parameters, home: Option<String>) -> anyhow::Result<Self> {
        let mut file = |name: &str, usual: &str| match (given.take(name), &home) {
            (Some(path), _) => {
                if path != SYSTEM_ROOTS && !Path::new(&path).exists() {
                    tracing::warn!("the file that {name} names does not exist");
                }
                path.into()
            }
            (None, Some(home)) => Path::new(home).join(".postgresql").join(usual),
            (None, None) => PathBuf::new(),
        };
        let (roots, revocations) = (file("sslrootcert", "root.crt"), file("sslcrl", "root.crl"));
        let certificate = file("sslcert", "postgresql.crt");
        let key = file("sslkey", "postgresql.key");
        let uses_system_roots = roots == Path::new(SYSTEM_ROOTS);
        let mode = match given.take("sslmode").as_deref() {
            None if uses_system_roots => Mode::VerifyFull,
            Some("disable") => Mode::Disable,
            Some("allow") => Mode::Allow,
            None | Some("prefer") => Mode::Prefer,
            Some("require") => Mode::Require,
            Some("verify-ca") => Mode::VerifyCa,
            Some("verify-full") => Mode::VerifyFull,
            Some(_) => {
                bail!("sslmode must be disable, allow, prefer, require, verify-ca or verify-full")
            }
        };
        ensure!(
            !uses_system_roots || mode == Mode::VerifyFull,
            "sslrootcert=system needs sslmode=verify-full, since anyone can get a certificate \
             from a public authority"
        );
        // Ignoring it is safe: an encrypted key is refused anyway, and a plain one needs no
        // password.
        given.take("sslpassword");
        let needs_tls_1_3 = match given.take("ssl_min_protocol_version").as_deref() {
            None | Some("TLSv1" | "TLSv1.1" | "TLSv1.2") => false,
            Some("TLSv1.3") => true,
            Some(_) => bail!("ssl_min_protocol_version must be TLSv1.2 or TLSv1.3"),
        };
        Ok(Self {
            mode,
            roots,
            revocations,
            certificate,
            key,
            sends_name: given.take("sslsni").is_none_or(|value| value == "1"),
            needs_tls_1_3,
        })
    }

    /// Called for each connection, so that a renewed certificate needs no restart.
    pub(super) fn read_files(&self, host: &str) -> anyhow::Result<ClientConfig> {
        let provider = Arc::new(crypto::aws_lc_rs::default_provider());
        let verifier = Verifier {
            trust: self.trust()?,
            host: (self.mode == Mode::VerifyFull).then(|| host.into()),
            algorithms: provider.signature_verification_algorithms,
        };
        let versions = [&version::TLS13, &version::TLS12];
        let builder = ClientConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&versions[..if self.needs_tls_1_3 { 1 } else { 2 }])?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = if self.certificate.exists() {
            let key = PrivateKeyDer::from_pem_file(&self.key).ok().context(
                "sslkey must name a readable PEM key that is not encrypted; `openssl pkey` \
                 decrypts one",
            )?;
            let key = provider.key_provider.load_private_key(key)?;
            let identity = CertifiedKey::new(read_all(&self.certificate, "sslcert")?, key);
            builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity)))
        } else {
            builder.with_no_client_auth()
        };
        config.enable_sni = self.sends_name;
        Ok(config)
    }

    /// If there is a file of roots, the certificate is checked in every mode, and against those
    /// roots alone.
    fn trust(&self) -> anyhow::Result<Option<Trust>> {
        let certificates: Vec<CertificateDer> = if self.roots == Path::new(SYSTEM_ROOTS) {
            rustls_native_certs::load_native_certs().certs
        } else if self.roots.exists() {
            read_all(&self.roots, "sslrootcert")?
        } else {
            ensure!(
                self.mode < Mode::VerifyCa,
                "this sslmode needs root certificates: name their file in sslrootcert, put it at \
                 ~/.postgresql/root.crt, or use sslmode=verify-full&sslrootcert=system"
            );
            return Ok(None);
        };
        let revocations = match self.revocations.exists() {
            true => read_all(&self.revocations, "sslcrl")?,
            false => Vec::new(),
        };
        Ok(Some(Trust {
            certificates,
            revocations,
        }))
    }
}

fn read_all<T: PemObject>(file: &Path, name: &str) -> anyhow::Result<Vec<T>> {
    let items = T::pem_file_iter(file).and_then(Iterator::collect::<Result<Vec<T>, _>>);
    let items = items.with_context(|| format!("cannot read the file of {name}"))?;
    ensure!(!items.is_empty(), "the file of {name} is not in PEM form");
    Ok(items)
}
