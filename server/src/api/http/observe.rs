//! The outermost layer: a request's id, its span, its line in the log and its rate-limit headers.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};
use std::time::Duration;

use axum::extract::{MatchedPath, Request};
use axum::http::HeaderMap;
use axum::middleware::Next;
use axum::response::Response;
use tracing::Instrument;

use super::headers::{REQUEST_ID, add_rate_limits};
use crate::api::error::CLIENT_LEFT;
use crate::services::metering::{RequestRecord, RequestSummary};

const MAX_ID_BYTES: usize = 256;
/// Any other method is the client's own text, which must not be logged.
const METHODS: [&str; 7] = ["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS"];
/// Machines poll these, so they are logged only at the debug level.
const PROBES: [&str; 3] = ["/health", "/ready", "/metrics"];

pub(super) async fn observe(mut request: Request, next: Next) -> Response {
    let id = clients_id(request.headers()).unwrap_or_else(|| {
        request.headers_mut().remove(REQUEST_ID);
        format!("{:032x}", rand::random::<u128>())
    });
    // At the highest level, so that errors have the id whatever level the log is set to.
    let span = tracing::error_span!("request", request_id = id);
    let method = METHODS.into_iter().find(|name| request.method() == name);
    let line = Arc::new(LogLine {
        id: id.clone(),
        method: method.unwrap_or("other"),
        route: request.extensions().get().cloned(),
        status: CLIENT_LEFT.into(),
    });
    let at_end = line.clone();
    let record = Arc::new(RequestRecord::new(id, move |summary| at_end.write(summary)));
    request.extensions_mut().insert(record.clone());
    let mut response = next.run(request).instrument(span).await;

    line.status.store(response.status().as_u16(), Relaxed);
    let headers = response.headers_mut();
    add_rate_limits(headers, record.rate_limits());
    if let Ok(id) = line.id.parse() {
        headers.insert(REQUEST_ID, id);
    }
    response
}

fn clients_id(headers: &HeaderMap) -> Option<String> {
    let id = headers.get(REQUEST_ID)?.to_str().ok()?;
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.:/+=@;".contains(&byte);
    ((1..=MAX_ID_BYTES).contains(&id.len()) && id.bytes().all(is_plain)).then(|| id.into())
}

struct LogLine {
    id: String,
    method: &'static str,
    /// The route's pattern. The path and the query are the client's text, and may hold a key.
    route: Option<MatchedPath>,
    status: AtomicU16,
}

impl LogLine {
    fn write(&self, summary: &RequestSummary) {
        let route = self.route.as_ref().map(MatchedPath::as_str);
        let status = self.status.load(Relaxed);
        let milliseconds = |time: Duration| time.as_micros() as f64 / 1000.0;
        // A level must be a constant. The line is outside any span, and has the id as a field.
        macro_rules! log {
            ($level:ident) => {
                tracing::$level!(
                    parent: None,
                    request_id = self.id,
                    method = self.method,
                    route,
                    status,
                    duration_ms = milliseconds(summary.duration),
                    tenant = summary.tenant,
                    base_model = summary.base_model,
                    adapter = summary.adapter,
                    prompt_tokens = summary.prompt_tokens,
                    completion_tokens = summary.completion_tokens,
                    first_token_ms = summary.first_token.map(milliseconds),
                    finish_reason = summary.finish_reason,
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
