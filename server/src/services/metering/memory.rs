//! Bounds the memory that one tenant's requests hold, from when they are tokenised until the last
//! byte of their replies has been sent. The engine's queue does not: a request leaves it once its
//! tokens exist, whether or not anyone reads them.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use super::LimitError;
use super::account::Account;

const MAX_BYTES: usize = 256 << 20;
/// The rest is kept for replies that are under way, so that new requests cannot cut them short.
const MAX_BYTES_AT_START: usize = 192 << 20;

/// One request's part of its tenant's memory, given back on drop.
pub(crate) struct Reservation {
    account: Arc<Account>,
    bytes: AtomicUsize,
    refusal: OnceLock<LimitError>,
}

impl Reservation {
    pub(super) fn new(account: Arc<Account>, bytes: usize) -> Result<Arc<Self>, LimitError> {
        let reservation = Self {
            account,
            bytes: AtomicUsize::new(0),
            refusal: OnceLock::new(),
        };
        reservation.take(bytes, MAX_BYTES_AT_START)?;
        Ok(Arc::new(reservation))
    }

    pub(crate) fn grow(&self, bytes: usize) -> Result<(), LimitError> {
        self.take(bytes, MAX_BYTES)
    }

    /// Why it could not grow. A grammar matcher that is refused memory reports only the message.
    pub(crate) fn refusal(&self) -> Option<LimitError> {
        self.refusal.get().cloned()
    }

    fn take(&self, bytes: usize, limit: usize) -> Result<(), LimitError> {
        let add = |held: usize| Some(held + bytes).filter(|&total| total <= limit);
        let reserved = &self.account.reserved_bytes;
        if reserved.fetch_update(Relaxed, Relaxed, add).is_ok() {
            self.bytes.fetch_add(bytes, Relaxed);
            return Ok(());
        }
        let mib = limit >> 20;
        let error = match add(self.bytes.load(Relaxed)) {
            None => LimitError::LargerThanMemory { mib },
            Some(_) => LimitError::MemoryFull { mib },
        };
        Err(self.refusal.get_or_init(|| error).clone())
    }

    /// Wraps the last bytes of a reply, so that the reservation lasts until they have been sent.
    pub(crate) fn until_sent(self: Arc<Self>, bytes: Vec<u8>) -> impl AsRef<[u8]> + Send {
        struct Unsent {
            bytes: Vec<u8>,
            _reservation: Arc<Reservation>,
        }

        impl AsRef<[u8]> for Unsent {
            fn as_ref(&self) -> &[u8] {
                &self.bytes
            }
        }

        Unsent {
            bytes,
            _reservation: self,
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let reserved = &self.account.reserved_bytes;
        reserved.fetch_sub(*self.bytes.get_mut(), Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::error::ApiError;
    use crate::services::quota::tests::new_quota;

    #[tokio::test]
    async fn an_unsent_reply_holds_its_tenants_memory_and_running_ones_can_still_grow() {
        let account = Arc::new(Account::new("id", "name", new_quota().await));
        let reserve = |bytes| Reservation::new(account.clone(), bytes);
        let status_of = |error| ApiError::from(error).status().as_u16();
        let status = |bytes| reserve(bytes).err().map(status_of);
        assert_eq!(status(MAX_BYTES_AT_START + 1), Some(400));

        let running = reserve(0).unwrap();
        let unsent = reserve(MAX_BYTES_AT_START).unwrap().until_sent(vec![1]);
        assert_eq!(status(1), Some(429));
        running.grow(MAX_BYTES - MAX_BYTES_AT_START).unwrap();
        assert_eq!(status_of(running.grow(1).unwrap_err()), 429);
        drop((running, unsent));
        assert_eq!(status(MAX_BYTES_AT_START), None);
    }
}
