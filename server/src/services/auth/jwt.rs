//! Verifies a JWT.

use jsonwebtoken::errors::{Error, ErrorKind};
use jsonwebtoken::{AlgorithmFamily, DecodingKey, Header, Validation};
use reqwest::Url;
use serde::Deserialize;
use serde_json::Value;

use super::jwks::Jwks;
use super::{AuthError, TokenError, claims};
use crate::services::json;
use crate::stores::registry::{Grant, Names, Scope};

const MAX_SUBJECT_CHARS: usize = 255;
/// The header's `typ`. A provider signs other tokens too, such as `logout+jwt`, with the same key.
const ACCESS_TYPES: [&str; 2] = ["jwt", "at+jwt"];
/// Keycloak gives its other tokens the header `JWT` as well, and names their type in a claim.
const OTHER_KEYCLOAK_TYPES: [&str; 6] = [
    "id",
    "serialized-id",
    "refresh",
    "offline",
    "logout",
    "dpop",
];

pub(crate) struct JwtSettings {
    pub(crate) keys: SigningKeys,
    pub(crate) issuer: String,
    pub(crate) audience: String,
    /// A claim's name, or its dotted path.
    pub(crate) tenant_claim: String,
    pub(crate) role_claim: String,
}

pub(crate) enum SigningKeys {
    Secret(String),
    JwksUrl(Url),
}

pub(super) struct JwtVerifier {
    settings: JwtSettings,
    keys: Keys,
}

enum Keys {
    Secret(DecodingKey),
    Jwks(Jwks),
}

/// What a valid token says.
pub(super) struct Token {
    /// At least one name. Those that are no tenant's are to be ignored.
    pub(super) tenants: Vec<String>,
    pub(super) grant: Grant,
    /// For the audit log.
    pub(super) actor: String,
}

#[derive(Deserialize)]
struct Claims {
    adapters: Names,
    deployments: Names,
    exp: f64,
    sub: Option<String>,
}

impl JwtVerifier {
    pub(super) fn new(settings: JwtSettings) -> anyhow::Result<Self> {
        let keys = match &settings.keys {
            SigningKeys::Secret(text) => Keys::Secret(DecodingKey::from_secret(text.as_bytes())?),
            SigningKeys::JwksUrl(url) => Keys::Jwks(Jwks::start_fetching(url)?),
        };
        Ok(Self { settings, keys })
    }

    pub(super) async fn verify(&self, token: &str) -> Result<Token, AuthError> {
        let header = jsonwebtoken::decode_header(token)?;
        let key = self.key_for(&header).await?;
        let mut checks = Validation::new(header.alg);
        checks.set_required_spec_claims(&["exp", "iss", "aud"]);
        checks.set_issuer(&[&self.settings.issuer]);
        checks.set_audience(&[&self.settings.audience]);
        // The library's minute of leeway suits `nbf`. `exp` is checked again, exactly, like a key's.
        checks.validate_nbf = true;
        let signed = jsonwebtoken::decode::<Value>(token, &key, &checks)?;
        check_type(&header, &signed.claims)?;
        let tenants = claims::tenants(&signed.claims, &self.settings.tenant_claim)?;
        let role = claims::role(&signed.claims, &self.settings.role_claim)?;

        let claims: Claims = json::from_value(signed.claims).map_err(bad_claim)?;
        let subject = claims.sub.iter().flat_map(|subject| subject.chars());
        let subject = subject.map(|it| if it.is_control() { '\u{fffd}' } else { it });
        let subject: String = subject.take(MAX_SUBJECT_CHARS).collect();
        Ok(Token {
            actor: format!("jwt:{subject}"),
            tenants,
            grant: Grant {
                role,
                expires_at: Some(claims.exp as i64),
                scope: Scope::new(claims.adapters, claims.deployments).map_err(bad_claim)?,
            },
        })
    }

    /// The settings decide the kind of algorithm, so a public key can never pass for a shared secret.
    async fn key_for(&self, header: &Header) -> Result<DecodingKey, AuthError> {
        match (&self.keys, header.alg.family() == AlgorithmFamily::Hmac) {
            (Keys::Secret(key), true) => Ok(key.clone()),
            (Keys::Jwks(jwks), false) => jwks.key_for(header).await,
            _ => Err(TokenError::WrongAlgorithm.into()),
        }
    }
}

fn bad_claim(cause: impl ToString) -> TokenError {
    TokenError::BadClaim(cause.to_string())
}

fn check_type(header: &Header, claims: &Value) -> Result<(), TokenError> {
    let in_header = header.typ.as_deref().filter(|name| {
        let name = name.to_ascii_lowercase();
        !ACCESS_TYPES.contains(&name.strip_prefix("application/").unwrap_or(&name))
    });
    let in_claims = claims["typ"].as_str();
    let in_claims = in_claims.filter(|name| OTHER_KEYCLOAK_TYPES.contains(&&*name.to_lowercase()));
    match in_header.or(in_claims) {
        Some(name) => Err(TokenError::WrongType(name.into())),
        None => Ok(()),
    }
}

impl From<Error> for AuthError {
    fn from(error: Error) -> Self {
        Self::Token(match error.kind() {
            ErrorKind::ExpiredSignature => return Self::Expired,
            ErrorKind::ImmatureSignature => TokenError::NotYetValid,
            ErrorKind::InvalidSignature => TokenError::WrongSignature,
            ErrorKind::InvalidAlgorithm => TokenError::WrongAlgorithm,
            ErrorKind::InvalidIssuer => TokenError::WrongIssuer,
            ErrorKind::InvalidAudience => TokenError::WrongAudience,
            ErrorKind::MissingRequiredClaim(claim) | ErrorKind::InvalidClaimFormat(claim) => {
                let claim = claim.clone();
                TokenError::MissingClaim { claim }
            }
            _ => TokenError::Malformed,
        })
    }
}
