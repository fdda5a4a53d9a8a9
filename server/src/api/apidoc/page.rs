//! Swagger UI at `/console/api/`, from the binary alone.

use std::sync::Arc;

use axum::Router;
use axum::http::header;
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::get;
use utoipa_swagger_ui::Config;

use crate::api::app::App;
use crate::api::error::ApiError;

/// Swagger UI's style sheet holds its icons as `data:` URLs.
const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    img-src 'self' data:; connect-src 'self'; base-uri 'none'; form-action 'none'; \
    frame-ancestors 'none'";

/// Each with its media type.
const OWN_FILES: [(&str, &str, &str); 3] = [
    ("", "text/html", include_str!("page/index.html")),
    ("page.css", "text/css", include_str!("page/page.css")),
    ("page.js", "text/javascript", include_str!("page/page.js")),
];
const SWAGGER_FILES: [&str; 3] = [
    "swagger-ui-bundle.js",
    "swagger-ui.css",
    "favicon-32x32.png",
];

/// Static files, which need no key and are no part of the API.
pub(crate) fn page() -> Router<App> {
    let path = |name| format!("/console/api/{name}");
    let mut router = Router::new().route("/console/api", get(async || Redirect::temporary("api/")));
    for (name, kind, text) in OWN_FILES {
        router = router.route(&path(name), get(async move || reply(kind, text)));
    }
    for name in SWAGGER_FILES {
        router = router.route(&path(name), get(async move || swagger_file(name)));
    }
    router
}

fn swagger_file(name: &str) -> Result<Response, ApiError> {
    let file = utoipa_swagger_ui::serve(name, Arc::new(Config::default()));
    let file = file.map_err(ApiError::internal)?;
    let file = file.ok_or_else(|| ApiError::internal(format!("Swagger UI has no {name}")))?;
    Ok(reply(&file.content_type, file.bytes))
}

fn reply(kind: &str, body: impl IntoResponse) -> Response {
    let headers = [
        (header::CONTENT_TYPE, kind),
        (header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
    ];
    (headers, body).into_response()
}
