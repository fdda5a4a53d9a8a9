//! Serves the console's files, which need no key: all that it shows comes through the API.

use axum::Router;
use axum::extract::Request;
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::get;
use rust_embed::Embed;

use crate::api::app::App;

/// Trusted types with no policy make the browser refuse to parse any string as markup or script.
const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; \
    frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

/// Relative, so that it holds behind a proxy's prefix. It is right from both `/` and `/console`.
const LOCATION: &str = "console/";

/// A debug build reads these from the checkout, so an edit needs no rebuild.
#[derive(Embed)]
#[folder = "console/app"]
struct Files;

/// One route for each file. A wildcard would take the deployment URLs of a tenant named `console`.
pub(crate) fn routes() -> Router<App> {
    let start = Router::new().route("/console", get(async || Redirect::temporary(LOCATION)));
    Files::iter().fold(start, |router, name| {
        let path = format!("/console/{}", name.trim_end_matches("index.html"));
        router.route(&path, get(async move |headers| file(&name, &headers)))
    })
}

/// `GET /` is LoRAX's health check, which takes a key. A browser's address bar sends none.
pub(crate) async fn redirect_browsers(request: Request) -> Result<Request, Redirect> {
    let headers = request.headers();
    let is_browser = request.uri().path() == "/"
        && request.method() == Method::GET
        && !headers.contains_key(header::AUTHORIZATION)
        && mentions(headers, header::ACCEPT, "text/html");
    match is_browser {
        true => Err(Redirect::temporary(LOCATION)),
        false => Ok(request),
    }
}

fn file(name: &str, request: &HeaderMap) -> Response {
    let Some(file) = Files::get(name) else {
        return StatusCode::NOT_FOUND.into_response();
    };
    let tag = format!("\"{}\"", hex::encode(&file.metadata.sha256_hash()[..16]));
    let headers = [
        (header::ETAG, tag.as_str()),
        // The names carry no version, so a browser must ask whether an upgrade changed a file.
        (header::CACHE_CONTROL, "no-cache"),
        (header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::X_FRAME_OPTIONS, "DENY"),
        (header::REFERRER_POLICY, "no-referrer"),
    ];
    if mentions(request, header::IF_NONE_MATCH, &tag) {
        return (StatusCode::NOT_MODIFIED, headers).into_response();
    }
    let kind = format!("{}; charset=utf-8", file.metadata.mimetype());
    (headers, [(header::CONTENT_TYPE, kind)], file.data).into_response()
}

fn mentions(headers: &HeaderMap, name: header::HeaderName, text: &str) -> bool {
    let mut values = headers.get_all(name).into_iter();
    values.any(|value| value.to_str().is_ok_and(|value| value.contains(text)))
}
