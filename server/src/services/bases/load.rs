//! Loads a base model from its folder: the engine and the chat files, side by side.

use std::io;
use std::path::{Path, PathBuf};

use loraloom_chat::{BaseChatFiles, ChatError, Profile};
use loraloom_engine::{Engine, EngineOptions, StartError};
use tokio::task::{JoinError, spawn_blocking};

use super::{BaseModel, weights};
use crate::stores::hub::{self, ModelSource};
use crate::stores::registry::{self, BaseWeights, Registry, RegistryError};

/// A base model that is to be loaded.
pub(crate) struct ModelSpec {
    pub(crate) name: String,
    pub(crate) other_names: Vec<String>,
    pub(crate) source: ModelSource,
}

/// The settings that all of a server's base models share.
#[derive(Clone)]
pub(crate) struct BaseSettings {
    /// With one model's share of the memory and the threads.
    pub(crate) engine: EngineOptions,
    pub(crate) profile: Profile,
    /// How the operator sets a chat template, for the error that a model has none.
    pub(crate) template_advice: &'static str,
    /// The digests of weights that may replace those on record.
    pub(crate) accepted_digests: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum BaseLoadError {
    #[error(transparent)]
    Engine(#[from] StartError),
    #[error(transparent)]
    Chat(#[from] ChatError),
    /// The weights' files cannot be listed.
    #[error(transparent)]
    Listing(anyhow::Error),
    #[error("cannot read its weights")]
    Hashing(#[source] io::Error),
    #[error(
        "the weights of base model `{name}` have changed, and {adapters} stored adapter(s) were \
         made for it: the registry has {} from {}, but {} holds {}",
        recorded.digest, recorded.source, found.source, found.digest
    )]
    WeightsChanged {
        name: String,
        adapters: i64,
        recorded: Box<BaseWeights>,
        found: Box<BaseWeights>,
    },
    #[error(transparent)]
    Registry(#[from] RegistryError),
    #[error(transparent)]
    Task(#[from] JoinError),
}

impl BaseModel {
    pub(crate) async fn load(
        spec: ModelSpec,
        folder: PathBuf,
        settings: BaseSettings,
        registry: &Registry,
    ) -> Result<Self, BaseLoadError> {
        let (for_engine, for_chat) = (folder.clone(), folder.clone());
        let engine = spawn_blocking(move || Engine::load(&for_engine, &settings.engine));
        let chat_files = spawn_blocking(move || {
            load_chat_files(&for_chat, settings.profile, settings.template_advice)
        });
        let found = weights::identify(registry, &spec.source, &folder).await?;
        let (engine, chat_files) = (engine.await??, chat_files.await??);
        let is_accepted = settings.accepted_digests.contains(&found.digest);
        weights::record(registry, &spec.name, &found, is_accepted).await?;

        let is_hub_id = |name: &&String| hub::is_hub_id(name) && !Path::new(name).is_dir();
        let hub_id = [&spec.source.id, &spec.name].into_iter().find(is_hub_id);
        Ok(Self {
            hub_id: hub_id.cloned(),
            name: spec.name,
            other_names: spec.other_names,
            source: spec.source.id,
            digest: found.digest,
            engine,
            chat_files,
            loaded_at: registry::now(),
        })
    }
}

fn load_chat_files(
    folder: &Path,
    profile: Profile,
    template_advice: &'static str,
) -> Result<BaseChatFiles, ChatError> {
    let chat_files = BaseChatFiles::load(folder, profile, template_advice)?;
    for warning in chat_files
        .resolve(&Profile::default(), None)?
        .if_compiled()?
        .warnings()
    {
        tracing::warn!("{warning}");
    }
    Ok(chat_files)
}
