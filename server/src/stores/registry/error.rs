//! Why the registry refuses a call, or fails.

use std::time::Duration;

use bytesize::ByteSize;

use super::LimitOutOfRange;
use super::alias_moves::MAX_ALIASES;
use super::page::MAX_PAGE_SIZE;
use crate::stores::disk::DiskError;
use crate::stores::names::{AdapterRef, Quoted};

pub(super) type Result<T, E = RegistryError> = std::result::Result<T, E>;

/// Every message is fit for a tenant. The database's own error may hold paths and addresses, so it
/// is logged and not kept.
#[derive(Debug, Clone, thiserror::Error)]
pub(crate) enum RegistryError {
    /// Made by `Tenant::not_found`, `Version::not_found` and so on.
    #[error("there is no {kind} {}", Quoted(.name))]
    NotFound { kind: &'static str, name: String },
    /// The change would pin an unloaded adapter, or send traffic to it.
    #[error(transparent)]
    Unloaded(#[from] Unloaded),
    #[error(transparent)]
    AlreadyUnloaded(Unloaded),
    /// A deployment names a default adapter that is missing or unloaded.
    #[error(transparent)]
    BadDefaultAdapter(Box<Self>),
    #[error(transparent)]
    Conflict(#[from] Conflict),
    #[error("{condition} does not hold, since {found}; read it again, and then retry")]
    Precondition {
        condition: &'static str,
        found: String,
    },
    #[error(
        "this version would add {} to the {} that the tenant stores, but its `storage_bytes` limit \
         is {}; delete old versions, or ask for a higher limit",
        size(*.added), size(*.used), size(*.limit)
    )]
    StorageLimit { added: u64, used: u64, limit: u64 },
    #[error(transparent)]
    BadLimit(#[from] LimitOutOfRange),
    #[error("`after` must be the `next` of an earlier page")]
    BadCursor,
    #[error("`limit` must be from 1 to {MAX_PAGE_SIZE}, but is {0}")]
    BadPageSize(i64),
    #[error("storing the adapter's files took too long; send it again")]
    LeaseExpired,
    #[error("the client has left, so nothing was stored")]
    Cancelled,
    #[error("the registry's database cannot be reached; try again shortly")]
    Unreachable,
    /// The outage has lasted so long that cached answers may not be used either.
    #[error(
        "the registry's database has been out of reach for more than {} seconds; try again later",
        .0.as_secs()
    )]
    GraceExpired(Duration),
    #[error("the registry's disk is full, or refuses writes; delete something")]
    DatabaseFull,
    #[error("the server failed; its log has the cause")]
    QueryFailed,
    #[error(transparent)]
    Disk(#[from] DiskError),
}

impl RegistryError {
    /// Whether the same call may succeed once the database is back.
    pub(crate) fn is_outage(&self) -> bool {
        matches!(self, Self::Unreachable | Self::GraceExpired(_))
    }

    pub(super) fn not_found(kind: &'static str, name: &str) -> Self {
        let name = name.into();
        Self::NotFound { kind, name }
    }
}

/// The name of an adapter that is out of service.
#[derive(Debug, Clone, thiserror::Error)]
#[error("`{0}` is unloaded; `loraloom adapter load {0}` puts it back in service")]
pub(crate) struct Unloaded(pub(super) String);

/// What an adapter's aliases and deployments do not allow. `alias` is written `adapter@alias`.
#[derive(Debug, Clone, thiserror::Error)]
pub(crate) enum Conflict {
    #[error("`{alias}` has no earlier place to return to")]
    NothingToRollBack { alias: String },
    #[error(
        "`{alias}` would return to version {version}, which has been deleted; PUT the alias instead"
    )]
    RollbackToDeleted { alias: String, version: i64 },
    #[error("an adapter may have {MAX_ALIASES} aliases; delete one first")]
    TooManyAliases,
    #[error("the alias `{alias}` points to `{target}`; move or delete it first")]
    DeleteOfAliased { alias: String, target: AdapterRef },
    #[error("the alias `{alias}` points to `{adapter}`; delete it first")]
    UnloadOfAliased { alias: String, adapter: String },
    #[error(
        "`{adapter}` is the default adapter of deployment `{deployment}`{}; change or delete that \
         deployment first",
        .mismatch.as_ref().map_or(String::new(), |mismatch| format!(", and {mismatch}"))
    )]
    DefaultAdapter {
        adapter: String,
        deployment: String,
        /// Set if the change would take the adapter to another base model, and not remove it.
        mismatch: Option<String>,
    },
}

fn size(bytes: u64) -> String {
    format!("{} ({bytes} bytes)", ByteSize(bytes))
}

impl From<sqlx::Error> for RegistryError {
    fn from(error: sqlx::Error) -> Self {
        // SQLite's codes for a full disk, and for a file or an index that cannot grow, as past a
        // quota. Then Postgres's.
        const FULL: [&str; 4] = ["13", "778", "4874", "53100"];
        // How Postgres's five-letter codes start for a lost connection, spent resources, a shutdown,
        // a standby, a transaction that idled too long, and one that met another.
        const OUTAGE: [&str; 6] = ["08", "53", "57", "25006", "25P03", "40"];

        tracing::error!("registry: {error}");
        let code = error.as_database_error().and_then(|cause| cause.code());
        let code = code.as_deref().unwrap_or_default();
        match error {
            sqlx::Error::Io(_) | sqlx::Error::Tls(_) | sqlx::Error::PoolTimedOut => {
                Self::Unreachable
            }
            _ if FULL.contains(&code) => Self::DatabaseFull,
            _ if code.len() == 5 && OUTAGE.iter().any(|start| code.starts_with(start)) => {
                Self::Unreachable
            }
            _ => Self::QueryFailed,
        }
    }
}
