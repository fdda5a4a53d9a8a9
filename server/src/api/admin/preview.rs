//! `POST /tenants/{tenant}/preview`: what a profile would do, without storing it.

use axum::extract::State;
use loraloom_chat::{Chat, ChatProcessor, Message, Profile, Stop, StopTarget, only_object};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Managed;
use super::adapters::find;
use crate::api::app::App;
use crate::api::error::ApiError;
use crate::api::http::Json;
use crate::services::adapters::{ProcessorRecipe, ProfileError, check_new_profile};
use crate::services::bases::Base;
use crate::services::quota::Work;
use crate::stores::names::{AdapterRef, check_name};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({
    "adapter": "support", "profile": {"stop": ["END"]},
    "messages": [{"role": "user", "content": "Hello"}],
}))]
pub(super) struct PreviewRequest {
    /// What would get the profile: `NAME`, `NAME/VERSION` or `NAME@ALIAS`. Without it, a deployment.
    adapter: Option<String>,
    /// That deployment's base model. The server's first by default.
    base_model: Option<String>,
    /// Stands for the whole stored profile.
    #[serde(default, deserialize_with = "only_object")]
    profile: Option<Profile>,
    /// The conversation to render.
    messages: Vec<PreviewMessage>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct PreviewMessage {
    role: String,
    content: String,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Preview {
    /// The Jinja text that applies, from whichever layer.
    chat_template: Option<String>,
    /// Null if the conversation cannot be rendered; a warning then says why.
    prompt: Option<String>,
    tokens: Vec<PreviewToken>,
    stops: Vec<PreviewStop>,
    warnings: Vec<String>,
    /// Why storing the profile would get 422.
    refusal: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct PreviewToken {
    id: u32,
    text: String,
    special: bool,
}

#[derive(Serialize, ToSchema)]
struct PreviewStop {
    #[serde(flatten)]
    stop: Stop,
    /// What `token_id` stands for.
    #[serde(skip_serializing_if = "Option::is_none")]
    token: Option<String>,
}

/// Show what a profile would do, without storing it
#[utoipa::path(
    post, path = "/preview", operation_id = "preview_profile", tag = "Adapters",
    responses(
        (status = 200, description = "The prompt, its tokens and the stops", body = Preview),
        (status = 409, description = "This server lacks the adapter's base model"),
    ),
)]
pub(super) async fn preview(
    State(app): State<App>,
    tenant: Managed,
    Json(body): Json<PreviewRequest>,
) -> Result<axum::Json<Preview>, ApiError> {
    let profile = body.profile.unwrap_or_default();
    let (base, recipe) = match (&body.adapter, &body.base_model) {
        (Some(name), None) => on_adapter(&app, &tenant, name, profile.clone()).await?,
        (None, base_model) => {
            let base = app.bases.requested(base_model.as_deref())?;
            (base, ProcessorRecipe::new(base, profile.clone(), None))
        }
        (Some(_), Some(_)) => {
            let message = "an adapter has its own base model; give `adapter` or `base_model`";
            return Err(ApiError::bad_request(message).param("base_model"));
        }
    };
    let quota = &tenant.quota;
    let processor = app.loader.uncached_processor(quota, &recipe).await?;
    let processor = processor.if_compiled()?;
    let refusal = match check_new_profile(quota, base, &processor, profile, None).await {
        Err(ProfileError::Unusable(cause)) => Some(cause.to_string()),
        checked => checked.map(|()| None)?,
    };
    let context = base.engine.info().max_model_len;
    let render = move || Preview::of(&processor, &body.messages, context);
    let preview = quota.spawn_blocking(Work::Prompts, render).await?;
    Ok(Preview { refusal, ..preview }.into())
}

async fn on_adapter<'a>(
    app: &'a App,
    tenant: &Managed,
    name: &str,
    profile: Profile,
) -> Result<(&'a Base, ProcessorRecipe), ApiError> {
    let reference = AdapterRef::parse(name).unwrap_or_else(|| AdapterRef::newest(name));
    check_name("adapter", &reference.name)
        .map_err(|refusal| ApiError::from(refusal).param("adapter"))?;
    tenant.scope.check_adapter(&reference.name)?;
    let (mut version, files) = find(tenant, &reference).await?;
    let base = app.bases.serving(&format!("`{name}`"), &version.base_model);
    let base = base.map_err(ApiError::conflict)?;
    version.profile = profile;
    let deployment = base.deployment(tenant.registry(), tenant).await?.profile;
    let recipe = ProcessorRecipe::new(base, deployment, Some((&version, &files)));
    Ok((base, recipe))
}

impl Preview {
    /// Blocks.
    fn of(processor: &ChatProcessor, messages: &[PreviewMessage], context: usize) -> Self {
        let messages = (messages.iter()).map(|it| Message::new(&it.role, &it.content));
        let mut warnings = processor.warnings().to_vec();
        let (prompt, ids) = match processor.chat_prompt(Chat::new(messages.collect()), context) {
            Ok(prompt) => (Some(prompt.text), prompt.ids),
            Err(cause) => {
                warnings.push(cause.to_string());
                (None, Vec::new())
            }
        };
        let token = |id| PreviewToken {
            id,
            text: token_text(processor, id),
            special: processor.is_special_token(id),
        };
        let stop = |stop: &Stop| PreviewStop {
            stop: stop.clone(),
            token: match stop.target {
                StopTarget::TokenId(id) => Some(token_text(processor, id)),
                StopTarget::Text(_) => None,
            },
        };
        Self {
            chat_template: processor.template_source().map(String::from),
            prompt,
            tokens: ids.into_iter().map(token).collect(),
            stops: processor.stops().iter().map(stop).collect(),
            warnings,
            refusal: None,
        }
    }
}

/// A token that holds only part of a character shows its bytes, as in `\xe2\x82`.
fn token_text(processor: &ChatProcessor, id: u32) -> String {
    String::from_utf8(processor.token_bytes(id))
        .unwrap_or_else(|partial| partial.as_bytes().escape_ascii().to_string())
}
