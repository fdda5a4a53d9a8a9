//! One HTTP request's id, the headers that its reply gains, and its line in the log.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::{Duration, Instant};

use axum::extract::{MatchedPath, Request};
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use tokio::sync::OwnedSemaphorePermit;

use super::account::{Account, Model};
use super::lock;

const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
const MAX_ID_BYTES: usize = 256;
/// nginx's status for a client that left before the reply began.
const CLIENT_LEFT: u16 = 499;
const METHODS: [&str; 7] = ["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS"];
/// Machines poll these, so they are logged only at the debug level.
const PROBES: [&str; 3] = ["/health", "/ready", "/metrics"];

tokio::task_local! {
    static CURRENT: Option<Arc<Visit>>;
}

/// Logged when it is dropped, which is when the last work for the request has ended.
pub(crate) struct Visit {
    id: String,
    pub(super) arrived: Instant,
    method: &'static str,
    /// The route's pattern. The path and the query are the client's text, and may hold a key.
    route: Option<MatchedPath>,
    pub(super) account: OnceLock<Arc<Account>>,
    notes: Mutex<Notes>,
}

/// What is learnt while the request is served.
#[derive(Default)]
pub(super) struct Notes {
    status: Option<u16>,
    pub(super) reply_headers: HeaderMap,
    pub(super) was_admitted: bool,
    pub(super) body_room: Option<OwnedSemaphorePermit>,
    pub(super) value_room: Option<OwnedSemaphorePermit>,
    /// Its body was parsed into tens of megabytes of small allocations.
    pub(super) had_many_values: bool,
    /// Adapters that were loaded for it, and that no meter has counted yet.
    pub(super) loads: u64,
    pub(super) model: Option<Model>,
    pub(super) prompt_tokens: Option<u64>,
    pub(super) completion_tokens: Option<u64>,
    pub(super) first_token: Option<Duration>,
    pub(super) finish_reason: Option<&'static str>,
}

impl Visit {
    pub(super) fn current() -> Option<Arc<Self>> {
        CURRENT.try_with(Clone::clone).ok().flatten()
    }

    /// Keeps `work` part of the current request when it is spawned.
    pub(crate) fn carry<F: Future>(work: F) -> impl Future<Output = F::Output> {
        CURRENT.scope(Self::current(), work)
    }

    /// Makes `work` the server's own. Work under a lock that all tenants share must not wait in one
    /// tenant's queues.
    pub(crate) fn apart<F: Future>(work: F) -> impl Future<Output = F::Output> {
        CURRENT.scope(None, work)
    }

    pub(super) fn carry_blocking<T>(work: impl FnOnce() -> T) -> impl FnOnce() -> T {
        let visit = Self::current();
        move || CURRENT.sync_scope(visit, work)
    }

    pub(crate) fn current_id() -> Option<String> {
        Some(Self::current()?.id.clone())
    }

    pub(super) fn notes(&self) -> MutexGuard<'_, Notes> {
        lock(&self.notes)
    }
}

/// The outermost layer of every route.
pub(crate) async fn observe(mut request: Request, next: Next) -> Response {
    let id = given_id(request.headers()).unwrap_or_else(|| {
        request.headers_mut().remove(REQUEST_ID);
        format!("{:032x}", rand::random::<u128>())
    });
    let method = METHODS.into_iter().find(|name| request.method() == name);
    let visit = Arc::new(Visit {
        id,
        arrived: Instant::now(),
        method: method.unwrap_or("other"),
        route: request.extensions().get().cloned(),
        account: OnceLock::new(),
        notes: Mutex::default(),
    });
    let mut response = CURRENT.scope(Some(visit.clone()), next.run(request)).await;

    let mut notes = visit.notes();
    notes.status = Some(response.status().as_u16());
    let is_limited = response.status() == StatusCode::TOO_MANY_REQUESTS;
    let headers = response.headers_mut();
    headers.extend(std::mem::take(&mut notes.reply_headers));
    if is_limited && !headers.contains_key(header::RETRY_AFTER) {
        // A request that was within its limits met a full queue. Any other is too large for a limit,
        // and no wait will help it: OpenAI's clients obey the second header.
        let seconds = if notes.was_admitted { 1 } else { 60 };
        headers.insert(header::RETRY_AFTER, seconds.into());
        if !notes.was_admitted {
            headers.insert("x-should-retry", HeaderValue::from_static("false"));
        }
    }
    if let Ok(id) = HeaderValue::try_from(&visit.id) {
        headers.insert(REQUEST_ID, id);
    }
    response
}

fn given_id(headers: &HeaderMap) -> Option<String> {
    let id = headers.get(REQUEST_ID)?.to_str().ok()?;
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.:/+=@;".contains(&byte);
    ((1..=MAX_ID_BYTES).contains(&id.len()) && id.bytes().all(is_plain)).then(|| id.into())
}

impl Drop for Visit {
    fn drop(&mut self) {
        let notes = self.notes();
        if notes.had_many_values
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn_blocking(crate::services::memory::return_freed_memory);
        }
        let route = self.route.as_ref().map(MatchedPath::as_str);
        let status = notes.status.unwrap_or(CLIENT_LEFT);
        let milliseconds = |time: Duration| time.as_micros() as f64 / 1000.0;
        let adapter = notes.model.as_ref().map(|model| &*model.adapter);
        // A level must be a constant.
        macro_rules! log {
            ($level:ident) => {
                tracing::$level!(
                    request_id = self.id,
                    method = self.method,
                    route,
                    status,
                    duration_ms = milliseconds(self.arrived.elapsed()),
                    tenant = self.account.get().map(|account| &*account.name),
                    base_model = notes.model.as_ref().map(|model| &*model.base),
                    adapter = adapter.filter(|name| !name.is_empty()),
                    prompt_tokens = notes.prompt_tokens,
                    completion_tokens = notes.completion_tokens,
                    first_token_ms = notes.first_token.map(milliseconds),
                    finish_reason = notes.finish_reason,
                    "request"
                )
            };
        }
        if status == 200 && route.is_some_and(|route| PROBES.contains(&route)) {
            log!(debug);
        } else {
            log!(info);
        }
    }
}

#[cfg(test)]
impl Visit {
    pub(super) fn by(tenant: &str) -> Arc<Self> {
        Arc::new(Self {
            id: String::new(),
            arrived: Instant::now(),
            method: "POST",
            route: None,
            account: Arc::new(Account::new(tenant, tenant)).into(),
            notes: Mutex::default(),
        })
    }

    pub(super) async fn serve<F: Future>(self: &Arc<Self>, work: F) -> F::Output {
        CURRENT.scope(Some(self.clone()), work).await
    }
}
