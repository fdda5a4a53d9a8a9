//! Verifies the database's certificate as libpq does.
//!
//! The web's rules, which rustls applies, refuse what Postgres's manual tells people to make: a
//! certificate that is its own root, one of X.509 version 1, and one with only a common name.

use std::net::IpAddr;
use std::sync::Arc;

use tokio_rustls::rustls::client::WebPkiServerVerifier;
use tokio_rustls::rustls::client::danger::{
    HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier,
};
use tokio_rustls::rustls::crypto::{self, WebPkiSupportedAlgorithms};
use tokio_rustls::rustls::pki_types::{
    CertificateDer, CertificateRevocationListDer, ServerName, SignatureVerificationAlgorithm,
    UnixTime,
};
use tokio_rustls::rustls::{
    CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::der::{Decode, Encode};
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::ext::pkix::{BasicConstraints, NameConstraints, SubjectAltName};
use x509_cert::{Certificate, TbsCertificate, Version};

#[derive(Debug)]
pub(super) struct Trust {
    /// Roots, and any intermediates that the server does not send.
    pub(super) certificates: Vec<CertificateDer<'static>>,
    pub(super) revocations: Vec<CertificateRevocationListDer<'static>>,
}

#[derive(Debug)]
pub(super) struct Verifier {
    /// `None` accepts any certificate.
    pub(super) trust: Option<Trust>,
    /// `None` accepts any name.
    pub(super) host: Option<String>,
    pub(super) algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        der: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let leaf = parse(der)?;
        if let Some(trust) = &self.trust {
            let (mut roots, mut path) = (RootCertStore::empty(), intermediates.to_vec());
            for given in &trust.certificates {
                let parsed = parse(given).ok().map(|it| it.tbs_certificate);
                match parsed.filter(|it| is_valid(it, now)) {
                    Some(root) if root.subject == root.issuer => {
                        let is_own_root = given == der;
                        if trust.revocations.is_empty()
                            && (is_own_root || self.is_v1_signed_by(&leaf, &root, now))
                        {
                            return self.check_name(&leaf.tbs_certificate);
                        }
                        roots.add_parsable_certificates([given.clone()]);
                    }
                    _ => path.push(given.clone()),
                }
            }
            if roots.is_empty() {
                return Err(CertificateError::UnknownIssuer.into());
            }
            let provider = Arc::new(crypto::aws_lc_rs::default_provider());
            let web = WebPkiServerVerifier::builder_with_provider(roots.into(), provider);
            let web = web.with_crls(trust.revocations.clone());
            let web = web.enforce_revocation_expiration().build();
            let web = web.map_err(|cause| Error::General(cause.to_string()))?;
            match web.verify_server_cert(der, &path, name, &[], now) {
                // The name is looked at last, once the chain has passed.
                Err(Error::InvalidCertificate(
                    CertificateError::NotValidForName
                    | CertificateError::NotValidForNameContext { .. },
                ))
                | Ok(_) => {}
                Err(cause) => return Err(cause),
            }
        }
        self.check_name(&leaf.tbs_certificate)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let mut schemes = self.algorithms.mapping.iter();
        let found = schemes.find(|(scheme, _)| *scheme == signed.scheme);
        let algorithms = found.map_or(&[][..], |(_, algorithms)| algorithms);
        let signer = parse(der)?.tbs_certificate;
        match has_signed(&signer, algorithms, message, signed.signature()) {
            true => Ok(HandshakeSignatureValid::assertion()),
            false => Err(CertificateError::BadSignature.into()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = parse(der)?.tbs_certificate.subject_public_key_info.to_der();
        let key = key.map_err(|_| CertificateError::BadEncoding)?.into();
        crypto::verify_tls13_signature_with_raw_key(message, &key, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

impl Verifier {
    /// Whether `root` has signed `leaf`, which is of version 1 and so has no extension to check.
    fn is_v1_signed_by(&self, leaf: &Certificate, root: &TbsCertificate, now: UnixTime) -> bool {
        let (signed, signature) = (&leaf.tbs_certificate, leaf.signature.raw_bytes());
        let is_authority = matches!(root.get::<BasicConstraints>(), Ok(Some((_, it))) if it.ca);
        let is_signed = |bytes: Vec<u8>| has_signed(root, self.algorithms.all, &bytes, signature);
        signed.version == Version::V1
            && signed.extensions.is_none()
            && is_valid(signed, now)
            && signed.issuer == root.subject
            && (is_authority || root.version == Version::V1)
            && matches!(root.get::<NameConstraints>(), Ok(None))
            && signed.to_der().is_ok_and(is_signed)
    }

    /// The common name counts only if no alternative name is of the host's own kind.
    fn check_name(&self, leaf: &TbsCertificate) -> Result<ServerCertVerified, Error> {
        let Some(host) = &self.host else {
            return Ok(ServerCertVerified::assertion());
        };
        let address = host.parse().ok().map(|address| match address {
            IpAddr::V4(address) => address.octets().to_vec(),
            IpAddr::V6(address) => address.octets().to_vec(),
        });
        let alternatives = leaf.get::<SubjectAltName>();
        let alternatives = alternatives.map_err(|_| CertificateError::BadEncoding)?;
        let (mut is_named, mut has_own_kind) = (false, false);
        for name in alternatives.iter().flat_map(|(_, names)| &names.0) {
            match name {
                GeneralName::DnsName(pattern) => {
                    is_named |= covers(pattern.as_str(), host);
                    has_own_kind |= address.is_none();
                }
                GeneralName::IpAddress(bytes) => {
                    is_named |= address.as_deref() == Some(bytes.as_bytes());
                    has_own_kind |= address.is_some();
                }
                _ => {}
            }
        }
        let mut subject = leaf.subject.0.iter().flat_map(|part| part.0.iter());
        let common = subject.find(|part| part.oid == COMMON_NAME);
        let common = common.and_then(|name| str::from_utf8(name.value.value()).ok());
        match is_named || (!has_own_kind && common.is_some_and(|name| covers(name, host))) {
            true => Ok(ServerCertVerified::assertion()),
            false => Err(CertificateError::NotValidForName.into()),
        }
    }
}

/// A leading `*` stands for one label.
fn covers(pattern: &str, host: &str) -> bool {
    match (pattern.strip_prefix("*."), host.split_once('.')) {
        (Some(domain), Some((label, rest))) => {
            !label.is_empty() && !domain.is_empty() && domain.eq_ignore_ascii_case(rest)
        }
        _ => pattern.eq_ignore_ascii_case(host),
    }
}

fn has_signed(
    signer: &TbsCertificate,
    algorithms: &[&dyn SignatureVerificationAlgorithm],
    message: &[u8],
    signature: &[u8],
) -> bool {
    let key = signer
        .subject_public_key_info
        .subject_public_key
        .raw_bytes();
    (algorithms.iter()).any(|it| it.verify_signature(key, message, signature).is_ok())
}

fn is_valid(certificate: &TbsCertificate, now: UnixTime) -> bool {
    let ends = [
        certificate.validity.not_before,
        certificate.validity.not_after,
    ];
    let [first, last] = ends.map(|time| time.to_unix_duration().as_secs());
    (first..=last).contains(&now.as_secs())
}

fn parse(der: &CertificateDer<'_>) -> Result<Certificate, Error> {
    Certificate::from_der(der).map_err(|_| CertificateError::BadEncoding.into())
}

#[cfg(test)]
mod tests {
    use super::covers;

    #[test]
    fn a_wildcard_covers_one_label() {
        assert!(covers("*.example.com", "DB.Example.com") && covers("db", "DB"));
        for host in [
            "example.com",
            "a.b.example.com",
            ".example.com",
            "db.example.org",
        ] {
            assert!(!covers("*.example.com", host), "{host}");
        }
    }
}
