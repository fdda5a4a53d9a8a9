//! Bounds the memory that one tenant's requests hold, from their admission until the last byte of
//! their replies has been sent. The engine's queue does not: a request leaves it once its tokens
//! exist, whether or not anyone reads them.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use axum::body::Bytes;
use axum::http::StatusCode;

use super::account::Account;
use crate::api::http::ApiError;

const MAX_BYTES: usize = 256 << 20;
/// The rest is kept for replies that are under way, so that new requests cannot cut them short.
const ADMITTED_BYTES: usize = 192 << 20;

/// One request's part of its tenant's memory, given back on drop.
pub(crate) struct Reservation {
    account: Arc<Account>,
    bytes: AtomicUsize,
    refusal: OnceLock<(StatusCode, String)>,
}

impl Reservation {
    pub(super) fn new(account: Arc<Account>, bytes: usize) -> Result<Arc<Self>, ApiError> {
        let reservation = Self {
            account,
            bytes: AtomicUsize::new(0),
            refusal: OnceLock::new(),
        };
        reservation.take(bytes, ADMITTED_BYTES)?;
        Ok(Arc::new(reservation))
    }

    pub(crate) fn grow(&self, bytes: usize) -> Result<(), ApiError> {
        self.take(bytes, MAX_BYTES)
    }

    /// Why it could not grow, for a caller who has the failure only as text.
    pub(crate) fn refusal(&self) -> Option<ApiError> {
        let (status, message) = self.refusal.get()?;
        Some(ApiError::new(*status, message))
    }

    fn take(&self, bytes: usize, limit: usize) -> Result<(), ApiError> {
        let add = |held: usize| Some(held + bytes).filter(|&total| total <= limit);
        if (self.account.request_bytes)
            .fetch_update(Relaxed, Relaxed, add)
            .is_ok()
        {
            self.bytes.fetch_add(bytes, Relaxed);
            return Ok(());
        }
        let mib = limit >> 20;
        let (status, message) = self.refusal.get_or_init(|| match add(self.bytes.load(Relaxed)) {
            None => (
                StatusCode::BAD_REQUEST,
                format!(
                    "this request needs more than the {mib} MiB of memory that a tenant's requests \
                     may hold; ask for fewer choices, tokens or log-probabilities at a time"
                ),
            ),
            Some(_) => (
                StatusCode::TOO_MANY_REQUESTS,
                format!(
                    "this tenant's open requests hold all of their {mib} MiB of memory; read or \
                     close their replies, and try again"
                ),
            ),
        });
        Err(ApiError::new(*status, message))
    }

    /// The end of a reply, which keeps this reservation until the client has taken it.
    pub(crate) fn until_sent(self: Arc<Self>, bytes: Vec<u8>) -> Bytes {
        struct Unsent {
            bytes: Vec<u8>,
            _reservation: Arc<Reservation>,
        }

        impl AsRef<[u8]> for Unsent {
            fn as_ref(&self) -> &[u8] {
                &self.bytes
            }
        }

        Bytes::from_owner(Unsent {
            bytes,
            _reservation: self,
        })
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let held = &self.account.request_bytes;
        held.fetch_sub(*self.bytes.get_mut(), Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unsent_reply_holds_its_tenants_memory_and_running_ones_can_still_grow() {
        let account = Arc::new(Account::new("id", "name"));
        let reserve = |bytes| Reservation::new(account.clone(), bytes);
        let status = |bytes| reserve(bytes).err().map(|error| error.status().as_u16());
        assert_eq!(status(ADMITTED_BYTES + 1), Some(400));

        let running = reserve(0).unwrap();
        let unsent = reserve(ADMITTED_BYTES).unwrap().until_sent(vec![1]);
        assert_eq!(status(1), Some(429));
        running.grow(MAX_BYTES - ADMITTED_BYTES).unwrap();
        assert_eq!(running.grow(1).unwrap_err().status(), 429);
        drop((running, unsent));
        assert_eq!(status(ADMITTED_BYTES), None);
    }
}
