//! Turns a bearer key or a JWT into a [`Caller`], and says what that caller may do.

mod admin_key;
mod authenticator;
mod caller;
mod claims;
mod error;
mod jwks;
mod jwt;

pub(crate) use admin_key::AdminKeySource;
pub(crate) use authenticator::{AuthSettings, Authenticator, new_key};
pub(crate) use caller::{Access, Caller};
pub(crate) use error::AuthError;
use error::TokenError;
pub(crate) use jwt::{JwtSettings, SigningKeys};
