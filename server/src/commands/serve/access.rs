//! The flags that decide which keys and tokens a server accepts.

use std::time::Duration;

use anyhow::{bail, ensure};
use clap::builder::NonEmptyStringValueParser;

use crate::services::auth::{AuthSettings, JwtSettings, SigningKeys};

/// RFC 7518 wants a secret to be as long as the hash, and a short one can be guessed offline.
const MIN_SECRET_BYTES: usize = 32;

#[derive(clap::Args)]
pub(super) struct AccessArgs {
    /// The admin key for this run [default: made at first start, and shown on a terminal or
    /// else written to admin-key in --data-dir]
    #[arg(long, env = "LORALOOM_ADMIN_KEY", value_name = "KEY")]
    #[arg(allow_hyphen_values = true)]
    admin_key: Option<String>,

    /// Accept these keys in this run, as `infer` keys of tenant `default`
    #[arg(long, env = "LORALOOM_API_KEY", value_name = "KEY", num_args = 1..)]
    api_key: Vec<String>,

    #[command(flatten)]
    jwt: JwtArgs,

    /// How long known keys and adapters keep serving while Postgres cannot be reached
    #[arg(long, env = "LORALOOM_OUTAGE_GRACE", value_name = "SECONDS")]
    #[arg(default_value_t = 600)]
    outage_grace: u64,
}

#[derive(clap::Args)]
struct JwtArgs {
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

impl AccessArgs {
    pub(super) fn outage_grace(&self) -> Duration {
        Duration::from_secs(self.outage_grace)
    }

    pub(super) fn settings(&self) -> anyhow::Result<AuthSettings> {
        let admin_key = self.admin_key.iter().map(|key| ("--admin-key", key));
        for (flag, key) in admin_key.chain(self.api_key.iter().map(|key| ("--api-key", key))) {
            ensure!(
                !key.is_empty() && key.bytes().all(|byte| byte.is_ascii_graphic()),
                "{flag} must be printable ASCII with no spaces, and cannot be empty"
            );
        }
        Ok(AuthSettings {
            admin_key: self.admin_key.clone(),
            infer_keys: self.api_key.clone(),
            jwt: self.jwt.settings()?,
        })
    }
}

impl JwtArgs {
    /// `None` if the flags accept no JWTs.
    fn settings(&self) -> anyhow::Result<Option<JwtSettings>> {
        let keys = match (&self.jwt_secret, &self.jwt_jwks_url) {
            (Some(_), Some(_)) => bail!("pass --jwt-secret or --jwt-jwks-url, but not both"),
            (Some(secret), None) => {
                ensure!(
                    secret.len() >= MIN_SECRET_BYTES,
                    "--jwt-secret must have at least {MIN_SECRET_BYTES} bytes; make one with \
                     `openssl rand -hex 32`"
                );
                SigningKeys::Secret(secret.clone())
            }
            (None, Some(url)) => {
                match url.scheme() {
                    "https" => {}
                    "http" => tracing::warn!(
                        "--jwt-jwks-url is plain HTTP: whoever can alter it can forge JWTs"
                    ),
                    _ => bail!("cannot use --jwt-jwks-url: it must start with https://"),
                }
                SigningKeys::JwksUrl(url.clone())
            }
            (None, None) => {
                ensure!(
                    self.jwt_issuer.is_none() && self.jwt_audience.is_none(),
                    "--jwt-issuer and --jwt-audience need --jwt-secret or --jwt-jwks-url"
                );
                return Ok(None);
            }
        };
        let (Some(issuer), Some(audience)) = (&self.jwt_issuer, &self.jwt_audience) else {
            bail!(
                "JWTs need --jwt-issuer and --jwt-audience, so that a token for another service \
                 is refused"
            );
        };
        Ok(Some(JwtSettings {
            keys,
            issuer: issuer.clone(),
            audience: audience.clone(),
            tenant_claim: self.jwt_tenant_claim.clone().unwrap_or("tenant".into()),
            role_claim: self.jwt_role_claim.clone().unwrap_or("role".into()),
        }))
    }
}
