//! `/openapi.json`, which is generated from the handlers, and a page that shows it.
//!
//! A handler's `#[utoipa::path]` gives both its route and its description, and `clippy.toml` forbids
//! adding a route to [`Routes`] in any other way. `conventions` adds what all routes share.

mod conventions;
mod page;

use serde_json::json;
use utoipa::OpenApi;

pub(crate) use page::page;

use crate::api::app::Routes;
use crate::api::error::ErrorBody;
use crate::api::lorax::LoraxError;

#[derive(OpenApi)]
#[openapi(
    info(
        title = "Loraloom",
        description = "Serves many LoRA fine-tunes of one language model to many tenants.\n\n\
            The admin API refuses unknown fields. The other routes ignore them, but refuse those \
            of their peers that this server cannot honour. Times are Unix seconds. What belongs to \
            another tenant gets the same 404 as what does not exist.",
    ),
    tags(
        (name = "OpenAI", description = "OpenAI's routes, with vLLM's extensions"),
        (name = "vLLM", description = "vLLM's own routes"),
        (name = "LoRAX", description = "LoRAX's routes, which are also Predibase's"),
        (name = "Adapters", description = "Versions and profiles, for a `manage` key"),
        (name = "Releases", description = "Aliases, canaries and pins, for a `manage` key"),
        (name = "Deployments", description = "Named endpoints, for a `manage` key"),
        (name = "Keys", description = "Keys, for a `manage` key; only the admin key rotates itself"),
        (name = "Records", description = "Usage and the audit log, for a `manage` key with no scope"),
        (name = "Tenants", description = "Tenants and their limits, for the admin key"),
        (name = "Server", description = "Probes, which need no key, and metrics, for the admin key"),
        (name = "At a deployment", description = "The inference routes again, at a deployment's URL"),
    ),
    components(schemas(ErrorBody, LoraxError)),
    security(("key" = [])),
)]
struct Document;

/// The document, as JSON. `open` needs no key, and `guarded` does.
pub(crate) fn describe(open: Routes, guarded: Routes) -> String {
    let open = open.into_openapi();
    let open_paths: Vec<_> = open.paths.paths.keys().cloned().collect();
    let all = Document::openapi()
        .merge_from(guarded.into_openapi())
        .merge_from(open);
    let mut document = json!(all);
    document["components"]["securitySchemes"]["key"] = json!({
        "type": "http", "scheme": "bearer", "description": "The admin key, a tenant's key, or a JWT",
    });
    conventions::apply(&mut document, &open_paths);
    format!("{document:#}\n")
}
