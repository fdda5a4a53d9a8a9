//! Which web pages may call the server from a browser.

use std::time::Duration;

use axum::http::{HeaderName, HeaderValue, Method};
use tower_http::cors::{AllowHeaders, AllowMethods, AllowOrigin, CorsLayer};

use super::headers::{ADAPTER, RATE_LIMITS, REQUEST_ID};

/// A browser reads `*` as every header, except in a request with credentials.
const EXPOSED: [&str; 6] = [
    "*",
    "etag",
    "retry-after",
    ADAPTER,
    REQUEST_ID,
    "x-should-retry",
];

/// For each list, `None` allows anything.
pub(crate) struct CorsSettings {
    pub(crate) origins: Option<Vec<HeaderValue>>,
    pub(crate) methods: Option<Vec<Method>>,
    pub(crate) headers: Option<Vec<HeaderName>>,
    pub(crate) allows_credentials: bool,
}

impl CorsSettings {
    pub(super) fn into_layer(self) -> CorsLayer {
        // Browsers take `*` literally beside credentials, and never let it cover `Authorization`.
        let any_origin = match self.allows_credentials {
            true => AllowOrigin::mirror_request(),
            false => AllowOrigin::any(),
        };
        let (methods, headers) = (self.methods, self.headers);
        let exposed = EXPOSED.into_iter().chain(RATE_LIMITS.into_iter().flatten());
        CorsLayer::new()
            .allow_origin(self.origins.map_or(any_origin, AllowOrigin::list))
            .allow_methods(methods.map_or(AllowMethods::mirror_request(), AllowMethods::list))
            .allow_headers(headers.map_or(AllowHeaders::mirror_request(), AllowHeaders::list))
            .allow_credentials(self.allows_credentials)
            .expose_headers(Vec::from_iter(exposed.map(HeaderName::from_static)))
            .max_age(Duration::from_secs(600))
    }
}
