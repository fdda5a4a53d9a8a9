//! Loads the base models onto one device.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use loraloom_chat::{BaseChatFiles, Profile};
use loraloom_engine::{Engine, EngineOptions};
use tokio::task::spawn_blocking;

use super::TEMPLATE_ADVICE;
use super::{BaseModel, Bases, ModelChoice, weights};
use crate::stores::registry::{BaseWeights, Registry};
use crate::stores::{hub, registry};

impl Bases {
    /// `options` are for all the models together, and `profile` is each one's. Changed weights
    /// are refused, unless their digest is among `accepted`.
    pub(crate) async fn load(
        choices: Vec<ModelChoice>,
        options: EngineOptions,
        profile: Profile,
        hub: &hub::HubSettings,
        registry: &Registry,
        accepted: &[String],
    ) -> anyhow::Result<Self> {
        let (mut folders, mut weight_bytes) = (Vec::new(), Vec::new());
        for choice in &choices {
            let folder = hub::locate(hub, &choice.source).await?;
            let bytes = Engine::weight_bytes(&folder, &options);
            weight_bytes.push(bytes.with_context(|| cannot_load(choice))?);
            folders.push(folder);
        }
        let options = options.shared_by(&weight_bytes);
        let mut bases = Vec::new();
        // One by one, since each sizes its pools by the memory that is free.
        for (choice, folder) in choices.iter().zip(folders) {
            let loading = load_one(choice, folder, options.clone(), profile.clone(), registry);
            let (base, found) = loading.await.with_context(|| cannot_load(choice))?;
            let is_accepted = accepted.contains(&found.digest);
            weights::admit(registry, &base.name, &found, is_accepted).await?;
            bases.push(Arc::new(base));
        }
        Ok(Self(bases))
    }
}

fn cannot_load(choice: &ModelChoice) -> String {
    format!("cannot load the model {}", choice.source.id)
}

async fn load_one(
    choice: &ModelChoice,
    folder: PathBuf,
    options: EngineOptions,
    profile: Profile,
    registry: &Registry,
) -> anyhow::Result<(BaseModel, BaseWeights)> {
    let (for_engine, for_chat) = (folder.clone(), folder.clone());
    let engine = spawn_blocking(move || Engine::load(&for_engine, &options));
    let chat_files = spawn_blocking(move || load_chat_files(&for_chat, profile));
    let found = weights::identify(registry, &choice.source, &folder).await?;
    let is_hub_id = |name: &&String| hub::is_hub_id(name) && !Path::new(name).is_dir();
    let base = BaseModel {
        hub_id: [&choice.source.id, &choice.name]
            .into_iter()
            .find(is_hub_id)
            .cloned(),
        name: choice.name.clone(),
        other_names: choice.other_names.clone(),
        source: choice.source.id.clone(),
        digest: found.digest.clone(),
        engine: engine.await??,
        chat_files: chat_files.await??,
        loaded_at: registry::now(),
    };
    Ok((base, found))
}

fn load_chat_files(folder: &Path, profile: Profile) -> anyhow::Result<BaseChatFiles> {
    let chat_files = BaseChatFiles::load(folder, profile, TEMPLATE_ADVICE)?;
    let processor = chat_files.resolve(&Profile::default(), None)?;
    for warning in processor.warnings() {
        tracing::warn!("{warning}");
    }
    Ok(chat_files)
}
