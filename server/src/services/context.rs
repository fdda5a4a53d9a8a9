//! What a service needs to know about the request that it works for.

use std::sync::Arc;

use tokio::task::JoinError;

use super::auth::Caller;
use super::metering::RequestRecord;
use super::quota::{MAX_JSON_VALUES, Quota, Work};

/// A body with no more values than this never waits behind a large one.
const FEW_JSON_VALUES: usize = 2_000;

/// A request is logged when the last clone of its record is dropped. So a task that outlives its
/// handler keeps a clone of this.
#[derive(Clone)]
pub(crate) struct RequestContext {
    pub(crate) caller: Caller,
    /// That of the caller's tenant.
    pub(crate) quota: Quota,
    pub(crate) record: Arc<RequestRecord>,
}

impl RequestContext {
    /// As [`Quota::spawn_blocking`]. If the client leaves, the request's body stays counted against
    /// its tenant, and its line stays unlogged, until `work` has ended.
    pub(crate) async fn spawn_blocking<T: Send + 'static>(
        &self,
        kind: Work,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, JoinError> {
        let record = self.record.clone();
        let work = move || {
            let _held = record;
            work()
        };
        self.quota.spawn_blocking(kind, work).await
    }

    /// Waits until the tenant may hold a body of this size, which it then does until the request
    /// starts to generate, or ends. Otherwise the bodies that wait for a thread could fill memory.
    pub(crate) async fn reserve_body(&self, bytes: usize) {
        let permit = self.quota.body_permit(bytes).await;
        self.record.hold_for_body(permit);
    }

    /// The same for the values that the body is parsed into.
    pub(crate) async fn reserve_json_values(&self, values: usize) {
        if values > FEW_JSON_VALUES {
            let permit = self.quota.json_permit(values).await;
            self.record.hold_for_body(permit);
        }
        if values > MAX_JSON_VALUES / 10 {
            self.record.return_memory_at_end();
        }
    }
}
