//! The parts of the API description that the dialects share.

use serde_json::Value;
use utoipa::PartialSchema;
use utoipa::openapi::{Header, RefOr, Response, Schema};

use crate::api::app::Routes;

/// Adds to each POST in `routes` the header that names the adapter, and `refusals`: each a status
/// and its meaning.
pub(crate) fn describe_generation(mut routes: Routes, refusals: &[(&str, &str)]) -> Routes {
    let mut header = Header::new(String::schema());
    header.description = Some("The version that served it".into());
    let paths = routes.get_openapi_mut().paths.paths.values_mut();
    for operation in paths.filter_map(|path| path.post.as_mut()) {
        let responses = &mut operation.responses.responses;
        if let Some(RefOr::T(success)) = responses.get_mut("200") {
            let name = "X-Loraloom-Adapter".into();
            success.headers.insert(name, RefOr::T(header.clone()));
        }
        for &(status, meaning) in refusals {
            responses.insert(status.into(), Response::new(meaning).into());
        }
    }
    routes
}

/// For what no struct can stand for, such as JSON that must reach the template as it was sent.
pub(crate) fn schema_from_json(schema: Value) -> RefOr<Schema> {
    serde_json::from_value(schema).expect("it is a literal, which the description's test builds")
}
