//! vLLM's routes beyond OpenAI's. `/tokenize`, which LoRAX has too, is in `api::tokenize`.

mod adapters;
mod tokenizer;

use axum::Json;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use crate::api::app::Routes;
use crate::services::models::Catalog;

pub(crate) fn routes() -> Routes {
    Routes::default()
        .routes(routes!(tokenizer::detokenize))
        .routes(routes!(tokenizer::info))
        .routes(routes!(version))
        .merge(adapters::routes())
}

#[derive(Serialize, ToSchema)]
struct ServerVersion {
    version: &'static str,
}

/// Read the server's version
#[utoipa::path(
    get, path = "/version", operation_id = "get_server_version", tag = "vLLM",
    responses((status = 200, description = "The version", body = ServerVersion)),
)]
async fn version(_: Catalog) -> Json<ServerVersion> {
    let version = env!("CARGO_PKG_VERSION");
    Json(ServerVersion { version })
}
