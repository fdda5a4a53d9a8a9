//! What is learnt about one request while it is served.

use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use tokio::sync::OwnedSemaphorePermit;

use super::limiter::RateLimits;
use super::lock;
use crate::services::memory::return_freed_memory;

pub(crate) struct RequestRecord {
    id: String,
    pub(super) arrived: Instant,
    state: Mutex<State>,
    on_end: Box<dyn Fn(&RequestSummary) + Send + Sync>,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) summary: RequestSummary,
    pub(super) rate_limits: RateLimits,
    /// For the memory that the request's body takes.
    pub(super) body_permits: Vec<OwnedSemaphorePermit>,
    returns_memory: bool,
}

/// For the request's line in the log. `None` does not apply to it.
#[derive(Default)]
pub(crate) struct RequestSummary {
    pub(crate) duration: Duration,
    pub(crate) tenant: Option<String>,
    pub(crate) base_model: Option<String>,
    pub(crate) adapter: Option<String>,
    pub(crate) prompt_tokens: Option<u64>,
    pub(crate) completion_tokens: Option<u64>,
    pub(crate) first_token: Option<Duration>,
    pub(crate) finish_reason: Option<&'static str>,
}

impl RequestRecord {
    /// `on_end` is called when the record is dropped, which is after the request's last work.
    pub(crate) fn new(
        id: String,
        on_end: impl Fn(&RequestSummary) + Send + Sync + 'static,
    ) -> Self {
        Self {
            id,
            arrived: Instant::now(),
            state: Mutex::default(),
            on_end: Box::new(on_end),
        }
    }

    pub(crate) fn id(&self) -> &str {
        &self.id
    }

    /// As they were when this request last changed or checked them.
    pub(crate) fn rate_limits(&self) -> RateLimits {
        self.state().rate_limits
    }

    pub(in crate::services) fn set_tenant(&self, name: &str) {
        self.state().summary.tenant = Some(name.into());
    }

    pub(in crate::services) fn set_model(&self, base_model: &str, adapter: Option<&str>) {
        let summary = &mut self.state().summary;
        summary.base_model = Some(base_model.into());
        summary.adapter = adapter.map(Into::into);
    }

    /// Keeps `permit` until the request starts to generate, or ends.
    pub(in crate::services) fn hold_for_body(&self, permit: OwnedSemaphorePermit) {
        self.state().body_permits.push(permit);
    }

    /// For a body that is parsed into tens of megabytes of small allocations.
    pub(in crate::services) fn return_memory_at_end(&self) {
        self.state().returns_memory = true;
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }
}

impl Drop for RequestRecord {
    fn drop(&mut self) {
        let mut state = self.state();
        if state.returns_memory
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn_blocking(return_freed_memory);
        }
        state.summary.duration = self.arrived.elapsed();
        (self.on_end)(&state.summary);
    }
}
