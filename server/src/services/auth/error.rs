//! Why a caller is not let in, or may not do something.

use jiff::Timestamp;

use super::claims::MAX_TENANTS;
use crate::stores::names::Quoted;
use crate::stores::registry::{RegistryError, ScopeError};

#[derive(Debug, Clone, thiserror::Error)]
pub(crate) enum AuthError {
    #[error("this key is not valid")]
    UnknownKey,
    #[error("this key or token has expired; get a new one")]
    Expired,
    #[error(transparent)]
    Token(#[from] TokenError),
    #[error("the identity provider's keys cannot be fetched; try again shortly")]
    ProviderUnreachable,
    #[error("this key's or token's tenant has been deleted")]
    TenantDeleted,
    #[error("tenant `{0}` is suspended; ask this server's operator")]
    Suspended(String),
    #[error("this needs a key with the role `manage`")]
    NeedsManage,
    #[error("this needs the admin key")]
    NeedsAdmin,
    #[error("a new key cannot outlast this one, which expires at {0}")]
    OutlastsCaller(Timestamp),
    #[error("this server's admin key comes from --admin-key; change it there and restart")]
    AdminKeyIsFixed,
    #[error(transparent)]
    Scope(#[from] ScopeError),
    #[error(transparent)]
    Registry(#[from] RegistryError),
}

/// What is wrong with a JWT. `claim` is a claim's name, or its dotted path.
#[derive(Debug, Clone, thiserror::Error)]
pub(crate) enum TokenError {
    #[error("this is neither a valid key nor a well-formed, signed JWT")]
    Malformed,
    #[error("this token's algorithm is not accepted here")]
    WrongAlgorithm,
    #[error("the identity provider has no key for this token's `kid` and `alg`")]
    UnknownSigningKey,
    #[error("this token's signature is wrong")]
    WrongSignature,
    #[error("this token's issuer, `iss`, is not accepted here")]
    WrongIssuer,
    #[error("this token's audience, `aud`, is another service")]
    WrongAudience,
    #[error("this token's `typ` is {}; send a bearer access token", Quoted(.0))]
    WrongType(String),
    #[error("this token is not valid yet; see its `nbf`")]
    NotYetValid,
    #[error("this token needs a valid `{claim}`")]
    MissingClaim { claim: String },
    #[error("this token needs `{claim}`, as text or a list of texts")]
    NotText { claim: String },
    #[error("this token has a bad claim: {0}")]
    BadClaim(String),
    #[error("this token's `{claim}` holds neither `infer` nor `manage`")]
    NoRole { claim: String },
    #[error("this token's `{claim}` names no tenant")]
    NoTenantName { claim: String },
    #[error("this token's `{claim}` may hold {MAX_TENANTS} names, but has {count}")]
    TooManyNames { claim: String, count: usize },
    #[error("this token's tenant, {}, does not exist", Quoted(.0))]
    UnknownTenant(String),
    #[error("this token names no tenant that exists")]
    UnknownTenants,
    #[error("this token names several tenants, `{0}` and `{1}`; get one that names just one")]
    SeveralTenants(String, String),
    #[error(
        "tenant `{0}` has the name of a purged tenant, whose token this may be; the operator can \
         allow tokens with `trust_name`"
    )]
    UntrustedName(String),
}
