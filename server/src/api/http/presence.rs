//! Lets work that outlives its request's handler learn that the client has left.

use axum::http::StatusCode;
use tokio::sync::watch;

use super::ApiError;

/// nginx's status for a client that left before the reply began.
const CLIENT_LEFT: u16 = 499;

/// The default stands for work that no client waits for, and never leaves.
#[derive(Clone, Default)]
pub(crate) struct Presence(Option<watch::Receiver<()>>);

impl Presence {
    /// The client is there until the sender is dropped.
    pub(crate) fn new() -> (watch::Sender<()>, Self) {
        let (sender, receiver) = watch::channel(());
        (sender, Self(Some(receiver)))
    }

    pub(crate) fn check(&self) -> Result<(), ApiError> {
        match self.0.as_ref().map(watch::Receiver::has_changed) {
            Some(Err(_)) => Err(left()),
            _ => Ok(()),
        }
    }

    /// Drops `work` when the client leaves.
    pub(crate) async fn during<T>(
        &self,
        work: impl Future<Output = Result<T, ApiError>>,
    ) -> Result<T, ApiError> {
        let Some(mut receiver) = self.0.clone() else {
            return work.await;
        };
        tokio::select! {
            done = work => done,
            _ = receiver.changed() => Err(left()),
        }
    }
}

fn left() -> ApiError {
    let status = StatusCode::from_u16(CLIENT_LEFT).expect("it has three digits");
    ApiError::new(status, "the client has left, so nothing was stored")
}
