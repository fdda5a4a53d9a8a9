//! What a replica does while its database cannot be reached.

use std::time::{Duration, Instant};

use tokio::sync::watch;

use super::{Registry, RegistryError, Result};

/// Whether the database answers, as the polls of the audit log have found.
pub(super) struct Health {
    state: watch::Sender<State>,
    /// How long cached answers stay in use while the database is down.
    grace: Duration,
}

#[derive(Clone, Copy)]
struct State {
    is_down: bool,
    reached_at: Instant,
    failed_at: Option<Instant>,
}

impl Health {
    pub(super) fn new(grace: Duration) -> Self {
        let state = watch::Sender::new(State {
            is_down: false,
            reached_at: Instant::now(),
            failed_at: None,
        });
        Self { state, grace }
    }

    pub(super) fn mark_up(&self, at: Instant) {
        let recovered = self.state.send_if_modified(|state| {
            state.reached_at = at;
            std::mem::replace(&mut state.is_down, false)
        });
        if recovered {
            tracing::info!("the registry's database is back");
        }
    }

    pub(super) fn mark_down(&self, cause: &sqlx::Error) {
        let was_up = self.state.send_if_modified(|state| {
            state.failed_at = Some(Instant::now());
            !std::mem::replace(&mut state.is_down, true)
        });
        if was_up {
            tracing::error!(
                "the registry's database cannot be reached ({cause}); known keys and adapters \
                 serve for {} seconds",
                self.grace.as_secs()
            );
        }
    }

    /// The pool then drops the connections that are older than this failure, as they may be dead
    /// too.
    pub(super) fn note_failed_connection(&self) {
        self.state.send_if_modified(|state| {
            state.failed_at = Some(Instant::now());
            false
        });
    }

    pub(super) fn has_failed_within(&self, age: Duration) -> bool {
        let failed_at = self.state.borrow().failed_at;
        failed_at.is_some_and(|at| at.elapsed() < age)
    }
}

impl Registry {
    pub(crate) fn is_down(&self) -> bool {
        self.health.state.borrow().is_down
    }

    /// Refuses once an outage has lasted so long that a key may have been revoked unnoticed.
    pub(crate) fn check_grace(&self) -> Result<()> {
        let state = *self.health.state.borrow();
        if state.is_down && state.reached_at.elapsed() > self.health.grace {
            return Err(RegistryError::GraceExpired(self.health.grace));
        }
        Ok(())
    }

    /// Gives up on `work` as soon as a poll finds the database down, since a query could wait for
    /// ever.
    pub(crate) fn unless_down<T, E: From<RegistryError>>(
        &self,
        work: impl Future<Output = Result<T, E>>,
    ) -> impl Future<Output = Result<T, E>> {
        // An `async fn` would hold `work` twice. Calls nest, and their futures would overflow the
        // stack of an unoptimised build.
        let work = Box::pin(work);
        async move {
            let mut state = self.health.state.subscribe();
            tokio::select! {
                biased;
                _ = state.wait_for(|state| state.is_down) => Err(RegistryError::Unreachable.into()),
                done = work => done,
            }
        }
    }
}
