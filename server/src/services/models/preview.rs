//! Shows what a profile would do, without storing it.

use loraloom_chat::{Chat, ChatProcessor, Message, Profile, Stop, StopTarget, only_object};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::ModelResolver;
use crate::services::adapters::{LoadError, ProcessorRecipe, ProfileError, check_new_profile};
use crate::services::bases::{Base, NotServed, UnknownBase};
use crate::services::quota::{Quota, Work};
use crate::stores::names::{AdapterRef, NameError, check_name};
use crate::stores::registry::{Editor, RegistryError, ScopeError};

#[derive(Debug, thiserror::Error)]
pub(crate) enum PreviewError {
    #[error("an adapter has its own base model; give `adapter` or `base_model`")]
    AdapterAndBase,
    #[error(transparent)]
    AdapterName(#[from] NameError),
    #[error(transparent)]
    Scope(#[from] ScopeError),
    #[error(transparent)]
    UnknownBase(#[from] UnknownBase),
    #[error(transparent)]
    NotServed(#[from] NotServed),
    #[error(transparent)]
    Load(#[from] LoadError),
    #[error(transparent)]
    Registry(#[from] RegistryError),
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({
    "adapter": "support", "profile": {"stop": ["END"]},
    "messages": [{"role": "user", "content": "Hello"}],
}))]
pub(crate) struct PreviewRequest {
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
pub(crate) struct Preview {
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

impl ModelResolver {
    pub(crate) async fn preview(
        &self,
        quota: &Quota,
        editor: &Editor,
        request: PreviewRequest,
    ) -> Result<Preview, PreviewError> {
        let profile = request.profile.unwrap_or_default();
        let (base, recipe) = match (&request.adapter, &request.base_model) {
            (Some(name), None) => {
                self.adapter_with(quota, editor, name, profile.clone())
                    .await?
            }
            (None, base_model) => {
                let base = self.bases.requested(base_model.as_deref())?;
                (base, ProcessorRecipe::new(base, profile.clone(), None))
            }
            (Some(_), Some(_)) => return Err(PreviewError::AdapterAndBase),
        };
        let processor = self.loader.uncached_processor(quota, &recipe).await?;
        let processor = processor.if_compiled().map_err(LoadError::Profile)?;
        let refusal = match check_new_profile(quota, base, &processor, profile, None).await {
            Ok(()) => None,
            Err(ProfileError::Load(cause)) => return Err(cause.into()),
            Err(refusal) => Some(refusal.to_string()),
        };
        let context = base.engine.info().max_model_len;
        let render = move || Preview::of(&processor, &request.messages, context);
        let preview = quota.spawn_blocking(Work::Prompts, render).await;
        Ok(Preview {
            refusal,
            ..preview.map_err(LoadError::from)?
        })
    }

    /// The adapter `name` under `/v1`, with `profile` in place of its own.
    async fn adapter_with(
        &self,
        quota: &Quota,
        editor: &Editor,
        name: &str,
        profile: Profile,
    ) -> Result<(&Base, ProcessorRecipe), PreviewError> {
        let reference = AdapterRef::parse(name).unwrap_or_else(|| AdapterRef::newest(name));
        check_name("adapter", &reference.name)?;
        editor.scope.check_adapter(&reference.name)?;
        let (registry, owner) = (quota.registry(), format!("`{name}`"));
        let (mut version, files) = registry.require_version(editor, &reference).await?;
        let base = self.bases.serving(&owner, &version.base_model)?;
        version.profile = profile;
        let deployment = base.deployment(registry, editor).await?.profile;
        let recipe = ProcessorRecipe::new(base, deployment, Some((&version, &files)));
        Ok((base, recipe))
    }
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
