//! JWTs: their flags, and checking one.

use anyhow::{Context, bail, ensure};
use clap::builder::NonEmptyStringValueParser;
use jsonwebtoken::errors::{Error, ErrorKind};
use jsonwebtoken::{AlgorithmFamily, DecodingKey, Header, Validation};
use serde::Deserialize;
use serde_json::Value;

use super::jwks::Provider;
use super::{claims, expired, unauthorized};
use crate::api::http::{ApiError, from_json};
use crate::stores::names::Quoted;
use crate::stores::registry::{Grant, Names, Scope};

/// RFC 7518 wants a secret to be as long as the hash, and a short one can be guessed offline.
const MIN_SECRET_BYTES: usize = 32;
const MAX_SUBJECT_CHARS: usize = 255;
/// A provider signs tokens for other purposes too, such as `logout+jwt`, with the same key.
const ACCESS_TYPES: [&str; 2] = ["jwt", "at+jwt"];
/// Keycloak gives those the header `JWT`, and tells them apart in a claim.
const OTHER_KEYCLOAK_TYPES: [&str; 6] = [
    "id",
    "serialized-id",
    "refresh",
    "offline",
    "logout",
    "dpop",
];

#[derive(clap::Args)]
pub(super) struct JwtArgs {
    /// Accept JWTs that are signed with this shared secret, of at least 32 bytes
    #[arg(long, env = "LORALOOM_JWT_SECRET", value_name = "SECRET")]
    #[arg(allow_hyphen_values = true)]
    jwt_secret: Option<String>,

    /// Accept JWTs that are signed with one of the public keys at this URL
    #[arg(long, env = "LORALOOM_JWT_JWKS_URL", value_name = "URL")]
    jwt_jwks_url: Option<reqwest::Url>,

    /// The `iss` that a JWT must have
    #[arg(long, env = "LORALOOM_JWT_ISSUER", value_name = "TEXT")]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    jwt_issuer: Option<String>,

    /// The `aud` that a JWT must have
    #[arg(long, env = "LORALOOM_JWT_AUDIENCE", value_name = "TEXT")]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    jwt_audience: Option<String>,

    /// The claim, or dotted path, that names a JWT's tenant; it may be a list [default: tenant]
    #[arg(long, env = "LORALOOM_JWT_TENANT_CLAIM", value_name = "PATH")]
    #[arg(value_parser = NonEmptyStringValueParser::new(), requires = "jwt_issuer")]
    jwt_tenant_claim: Option<String>,

    /// The claim, or dotted path, that holds `infer` or `manage`; it may be a list [default: role]
    #[arg(long, env = "LORALOOM_JWT_ROLE_CLAIM", value_name = "PATH")]
    #[arg(value_parser = NonEmptyStringValueParser::new(), requires = "jwt_issuer")]
    jwt_role_claim: Option<String>,
}

pub(super) struct Tokens {
    signer: Signer,
    issuer: String,
    audience: String,
    tenant_claim: String,
    role_claim: String,
}

enum Signer {
    Secret(DecodingKey),
    Provider(Provider),
}

/// What a valid token says.
pub(super) struct Token {
    /// At least one name. Those that are no tenant's are to be ignored.
    pub(super) tenants: Vec<String>,
    pub(super) grant: Grant,
    pub(super) actor: String,
}

#[derive(Deserialize)]
struct Claims {
    adapters: Names,
    deployments: Names,
    exp: f64,
    sub: Option<String>,
}

impl Tokens {
    /// `None` if the flags accept no JWTs.
    pub(super) fn new(args: &JwtArgs) -> anyhow::Result<Option<Self>> {
        let signer = match (&args.jwt_secret, &args.jwt_jwks_url) {
            (Some(_), Some(_)) => bail!("pass --jwt-secret or --jwt-jwks-url, but not both"),
            (Some(secret), None) => {
                ensure!(
                    secret.len() >= MIN_SECRET_BYTES,
                    "--jwt-secret must have at least {MIN_SECRET_BYTES} bytes; make one with \
                     `openssl rand -hex 32`"
                );
                Signer::Secret(DecodingKey::from_secret(secret.as_bytes())?)
            }
            (None, Some(url)) => {
                Signer::Provider(Provider::watch(url).context("cannot use --jwt-jwks-url")?)
            }
            (None, None) => {
                ensure!(
                    args.jwt_issuer.is_none() && args.jwt_audience.is_none(),
                    "--jwt-issuer and --jwt-audience need --jwt-secret or --jwt-jwks-url"
                );
                return Ok(None);
            }
        };
        let (Some(issuer), Some(audience)) = (&args.jwt_issuer, &args.jwt_audience) else {
            bail!(
                "JWTs need --jwt-issuer and --jwt-audience, so that a token for another service \
                 is refused"
            );
        };
        Ok(Some(Self {
            signer,
            issuer: issuer.clone(),
            audience: audience.clone(),
            tenant_claim: args.jwt_tenant_claim.clone().unwrap_or("tenant".into()),
            role_claim: args.jwt_role_claim.clone().unwrap_or("role".into()),
        }))
    }

    pub(super) async fn verify(&self, token: &str) -> Result<Token, ApiError> {
        let header = jsonwebtoken::decode_header(token).map_err(refusal)?;
        let key = self.key_for(&header).await?;
        let mut checks = Validation::new(header.alg);
        checks.set_required_spec_claims(&["exp", "iss", "aud"]);
        checks.set_issuer(&[&self.issuer]);
        checks.set_audience(&[&self.audience]);
        // The library's minute of leeway suits `nbf`. `exp` is checked again, exactly, like a key's.
        checks.validate_nbf = true;
        let signed = jsonwebtoken::decode::<Value>(token, &key, &checks).map_err(refusal)?;
        check_type(&header, &signed.claims)?;
        let tenants = claims::tenants(&signed.claims, &self.tenant_claim)?;
        let role = claims::role(&signed.claims, &self.role_claim)?;

        let bad_claim = |cause| unauthorized(format!("this token has a bad claim: {cause}"));
        let claims: Claims = from_json(signed.claims).map_err(bad_claim)?;
        let subject = claims.sub.iter().flat_map(|subject| subject.chars());
        let subject = subject.map(|it| if it.is_control() { '\u{fffd}' } else { it });
        Ok(Token {
            actor: "jwt:"
                .chars()
                .chain(subject.take(MAX_SUBJECT_CHARS))
                .collect(),
            tenants,
            grant: Grant {
                role,
                expires_at: Some(claims.exp as i64),
                scope: Scope::new(claims.adapters, claims.deployments)
                    .map_err(|it| bad_claim(it.into()))?,
            },
        })
    }

    /// The flags decide the kind of algorithm, so a public key can never pass for a shared secret.
    async fn key_for(&self, header: &Header) -> Result<DecodingKey, ApiError> {
        match (&self.signer, header.alg.family() == AlgorithmFamily::Hmac) {
            (Signer::Secret(key), true) => Ok(key.clone()),
            (Signer::Provider(provider), false) => provider.key_for(header).await,
            _ => Err(refusal(ErrorKind::InvalidAlgorithm.into())),
        }
    }
}

fn check_type(header: &Header, claims: &Value) -> Result<(), ApiError> {
    let in_header = header.typ.as_deref().filter(|name| {
        let name = name.to_ascii_lowercase();
        !ACCESS_TYPES.contains(&name.strip_prefix("application/").unwrap_or(&name))
    });
    let in_claims = claims["typ"].as_str();
    let in_claims = in_claims.filter(|name| OTHER_KEYCLOAK_TYPES.contains(&&*name.to_lowercase()));
    match in_header.or(in_claims) {
        Some(name) => Err(unauthorized(format!(
            "this token's `typ` is {}; send a bearer access token",
            Quoted(name)
        ))),
        None => Ok(()),
    }
}

fn refusal(error: Error) -> ApiError {
    unauthorized(match error.kind() {
        ErrorKind::ExpiredSignature => return expired(),
        ErrorKind::ImmatureSignature => "this token is not valid yet; see its `nbf`".into(),
        ErrorKind::InvalidSignature => "this token's signature is wrong".into(),
        ErrorKind::InvalidAlgorithm => "this token's algorithm is not accepted here".into(),
        ErrorKind::InvalidIssuer => "this token's issuer, `iss`, is not accepted here".into(),
        ErrorKind::InvalidAudience => "this token's audience, `aud`, is another service".into(),
        ErrorKind::MissingRequiredClaim(claim) | ErrorKind::InvalidClaimFormat(claim) => {
            format!("this token needs a valid `{claim}`")
        }
        _ => "this is neither a valid key nor a well-formed, signed JWT".into(),
    })
}
