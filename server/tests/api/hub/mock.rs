//! A hub with one model, `owner/tiny`. Like the real one, it keeps weights on another host.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, Method, StatusCode};
use axum::response::{AppendHeaders, IntoResponse, Response};
use axum::routing::get;
use futures_util::{StreamExt, stream};
use sha2::{Digest, Sha256};
use tokio::net::TcpListener;

use crate::support::{json, read_files, tiny};

pub(crate) const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";
/// What a download of weights gets before a `Fault` sets in.
pub(super) const GOOD_BYTES: usize = 1_500_000;

#[derive(Clone, Copy)]
pub(crate) enum Fault {
    Cut,
    Stall,
    Corrupt,
}

type Headers = Vec<(&'static str, String)>;

#[derive(Default)]
pub(crate) struct Hub {
    pub(super) files: BTreeMap<String, Vec<u8>>,
    pub(crate) token: Option<&'static str>,
    /// Strikes the next download of weights.
    pub(super) fault: Option<Fault>,
    /// A status and headers for each of the next calls that start with this text.
    pub(super) failures: VecDeque<(&'static str, u16, Headers)>,
    /// Like a mirror, it gives no reason for a 404.
    pub(super) sends_no_codes: bool,
    pub(super) lists_no_files: bool,
    /// A proxy answers 404 for this file.
    pub(super) blocked: Option<&'static str>,
    /// `METHOD FILE`, and for the other host `STORE FILE OFFSET`, or `START FILE BYTES` where
    /// only a file's first bytes are asked for.
    pub(super) calls: Vec<String>,
    pub(super) token_left_the_hub: bool,
    pub(crate) url: String,
    store_url: String,
}

pub(crate) type Shared = Arc<Mutex<Hub>>;

pub(crate) async fn start(model: &str) -> Shared {
    let hub = Shared::default();
    let serve = async |router: Router<Shared>| {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, router.with_state(hub.clone())).into_future());
        url
    };
    let routes = Router::new()
        .route("/owner/tiny/resolve/{revision}/{*file}", get(resolve))
        .route("/api/models/owner/tiny/revision/{revision}", get(list));
    let url = serve(routes).await;
    let store_url = serve(Router::new().route("/{*file}", get(download))).await;
    *hub.lock().unwrap() = Hub {
        files: read_files(&tiny(model)).into_iter().collect(),
        url,
        store_url,
        ..Hub::default()
    };
    hub
}

impl Hub {
    fn record(&mut self, call: String) -> Option<Response> {
        let failure = (self.failures).pop_front_if(|(start, ..)| call.starts_with(*start));
        self.calls.push(call);
        let (_, status, headers) = failure?;
        Some(
            (
                StatusCode::from_u16(status).unwrap(),
                AppendHeaders(headers),
            )
                .into_response(),
        )
    }
}

async fn list(State(hub): State<Shared>) -> Response {
    let mut hub = hub.lock().unwrap();
    hub.calls.push("LIST".into());
    if hub.lists_no_files {
        return StatusCode::NOT_FOUND.into_response();
    }
    let siblings: Vec<_> = (hub.files.keys().map(|name| json!({"rfilename": name}))).collect();
    axum::Json(json!({"id": "owner/tiny", "sha": COMMIT, "siblings": siblings})).into_response()
}

async fn resolve(
    State(hub): State<Shared>,
    Path((revision, file)): Path<(String, String)>,
    method: Method,
    headers: HeaderMap,
) -> Response {
    let mut hub = hub.lock().unwrap();
    if let Some(failure) = hub.record(format!("{method} {file}")) {
        return failure;
    }
    if hub.blocked == Some(file.as_str()) || (hub.sends_no_codes && !hub.files.contains_key(&file))
    {
        return StatusCode::NOT_FOUND.into_response();
    }
    let sent = headers
        .get("authorization")
        .map(|value| value.to_str().unwrap());
    if hub
        .token
        .is_some_and(|token| sent != Some(&format!("Bearer {token}")))
    {
        return StatusCode::UNAUTHORIZED.into_response();
    }
    if !["main", "v1", COMMIT].contains(&revision.as_str()) {
        return (
            StatusCode::NOT_FOUND,
            [("x-error-code", "RevisionNotFound")],
        )
            .into_response();
    }
    let Some(bytes) = hub.files.get(&file) else {
        return (StatusCode::NOT_FOUND, [("x-error-code", "EntryNotFound")]).into_response();
    };
    let (sum, commit) = (
        hex::encode(Sha256::digest(bytes)),
        [("x-repo-commit", COMMIT)],
    );
    if !file.ends_with(".safetensors") && !file.ends_with(".bin") {
        return (
            commit,
            [("etag", format!("W/\"{}\"", &sum[..40]))],
            bytes.clone(),
        )
            .into_response();
    }
    let link = [
        ("x-linked-etag", format!("\"{sum}\"")),
        ("x-linked-size", bytes.len().to_string()),
        ("location", format!("{}/{file}", hub.store_url)),
    ];
    (StatusCode::FOUND, commit, link).into_response()
}

async fn download(
    State(hub): State<Shared>,
    Path(file): Path<String>,
    headers: HeaderMap,
) -> Response {
    let mut hub = hub.lock().unwrap();
    hub.token_left_the_hub |= headers.contains_key("authorization");
    let range = headers.get("range").map(|range| range.to_str().unwrap());
    let bounds = range.map_or("0-", |range| &range["bytes=".len()..]);
    let (offset, last) = bounds.split_once('-').unwrap();
    let offset: usize = offset.parse().unwrap();
    if let Ok(last) = last.parse::<usize>() {
        let start = Vec::from_iter(hub.files[&file].iter().copied().take(last + 1).skip(offset));
        hub.calls.push(format!("START {file} {}", start.len()));
        return (StatusCode::PARTIAL_CONTENT, start).into_response();
    }
    if let Some(failure) = hub.record(format!("STORE {file} {offset}")) {
        return failure;
    }
    let mut bytes = hub.files[&file][offset..].to_vec();
    let start = || stream::iter([Ok::<_, std::io::Error>(bytes[..GOOD_BYTES].to_vec())]);
    let body = match hub.fault.take() {
        None => Body::from(bytes),
        Some(Fault::Cut) => Body::from_stream(start()),
        Some(Fault::Stall) => Body::from_stream(start().chain(stream::pending())),
        Some(Fault::Corrupt) => {
            bytes[GOOD_BYTES] ^= 1;
            Body::from(bytes)
        }
    };
    let status = if range.is_some() {
        StatusCode::PARTIAL_CONTENT
    } else {
        StatusCode::OK
    };
    (status, body).into_response()
}
