//! What a replica does while its database cannot be reached.

use std::time::{Duration, Instant};

use axum::http::StatusCode;
use tokio::sync::watch;

use super::Registry;
use crate::api::http::ApiError;

/// What the last polls have found.
pub(super) struct Link {
    state: watch::Sender<State>,
    /// How long cached answers stay in use with no word from the database.
    grace: Duration,
}

#[derive(Clone, Copy)]
struct State {
    is_down: bool,
    reached_at: Instant,
    lost_at: Option<Instant>,
}

impl Link {
    pub(super) fn new(grace: Duration) -> Self {
        let state = watch::Sender::new(State {
            is_down: false,
            reached_at: Instant::now(),
            lost_at: None,
        });
        Self { state, grace }
    }

    pub(super) fn reached(&self, at: Instant) {
        let recovered = self.state.send_if_modified(|state| {
            state.reached_at = at;
            std::mem::replace(&mut state.is_down, false)
        });
        if recovered {
            tracing::info!("the registry's database is back");
        }
    }

    pub(super) fn lost(&self, cause: &sqlx::Error) {
        let is_news = self.state.send_if_modified(|state| {
            state.lost_at = Some(Instant::now());
            !std::mem::replace(&mut state.is_down, true)
        });
        if is_news {
            tracing::error!(
                "the registry's database cannot be reached ({cause}); known keys and adapters \
                 serve for {} seconds",
                self.grace.as_secs()
            );
        }
    }

    /// One connection has failed, so the others may be dead too.
    pub(super) fn doubt_connections(&self) {
        self.state.send_if_modified(|state| {
            state.lost_at = Some(Instant::now());
            false
        });
    }

    /// Whether a connection of this age was made before an outage ended.
    pub(super) fn was_lost_within(&self, age: Duration) -> bool {
        let lost_at = self.state.borrow().lost_at;
        lost_at.is_some_and(|at| at.elapsed() < age)
    }
}

impl Registry {
    pub(crate) fn is_down(&self) -> bool {
        self.link.state.borrow().is_down
    }

    /// Refuses once an outage has lasted so long that a key may have been revoked unnoticed.
    pub(crate) fn check_grace(&self) -> Result<(), ApiError> {
        let state = *self.link.state.borrow();
        if state.is_down && state.reached_at.elapsed() > self.link.grace {
            return Err(ApiError::unavailable(format!(
                "the registry's database has been out of reach for more than {} seconds; try \
                 again later",
                self.link.grace.as_secs()
            )));
        }
        Ok(())
    }

    /// Drops `work` as soon as the database is found to be down. A query could wait for ever.
    pub(crate) async fn unless_down<T>(
        &self,
        work: impl Future<Output = Result<T, ApiError>>,
    ) -> Result<T, ApiError> {
        if self.is_down() {
            return Err(unreachable());
        }
        let mut state = self.link.state.subscribe();
        tokio::select! {
            done = work => done,
            _ = state.wait_for(|state| state.is_down) => Err(unreachable()),
        }
    }
}

fn unreachable() -> ApiError {
    ApiError::unavailable("the registry's database cannot be reached; try again shortly")
}

impl From<sqlx::Error> for ApiError {
    fn from(error: sqlx::Error) -> Self {
        // SQLite's codes for a full disk, and for a file or an index that cannot grow, as past a
        // quota. Then Postgres's.
        let code = error.as_database_error().and_then(|cause| cause.code());
        if matches!(code.as_deref(), Some("13" | "778" | "4874" | "53100")) {
            tracing::error!("registry: {error}");
            let message = "the registry's disk is full, or refuses writes; delete something";
            return Self::new(StatusCode::INSUFFICIENT_STORAGE, message);
        }
        let is_outage = match &error {
            sqlx::Error::Io(_) | sqlx::Error::Tls(_) | sqlx::Error::PoolTimedOut => true,
            // Postgres's codes for a lost connection, spent resources, a shutdown, a standby, and a
            // transaction that went silent or met another.
            sqlx::Error::Database(cause) => cause.code().is_some_and(|code| {
                let classes = ["08", "53", "57", "25006", "25P03", "40"];
                code.len() == 5 && classes.iter().any(|class| code.starts_with(class))
            }),
            _ => false,
        };
        if !is_outage {
            return Self::internal(format!("registry: {error}"));
        }
        tracing::error!("registry: {error}");
        unreachable()
    }
}
