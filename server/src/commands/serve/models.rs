//! The flags that name the base models, and the loading of those models.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, anyhow, bail, ensure};
use clap::builder::NonEmptyStringValueParser;
use loraloom_chat::Profile;
use loraloom_engine::{Engine, StartError, check_fit};
use tokio::task::spawn_blocking;

use super::ServeArgs;
use crate::commands::engine_errors::TEMPLATE_ADVICE;
use crate::commands::peers::StoredFormat;
use crate::services::bases::{
    BaseLoadError, BaseModel, BaseSettings, Bases, ModelSpec, deployment_name,
};
use crate::stores::hub::{ModelSource, Precheck, locate};
use crate::stores::registry::Registry;

#[derive(clap::Args)]
pub(crate) struct ModelArgs {
    /// A base model: a Hugging Face id, ID@REVISION, or a folder; repeat the flag for more
    #[arg(long, env = "LORALOOM_MODEL", value_name = "ID_OR_FOLDER")]
    #[arg(required = true)]
    model: Vec<String>,

    /// The commit, tag or branch of the only --model
    #[arg(long, env = "LORALOOM_REVISION")]
    revision: Option<String>,

    /// Each base model's name in the API; an only model may have several [default: its id or folder]
    #[arg(long, env = "LORALOOM_SERVED_MODEL_NAME", value_name = "NAME", num_args = 1..)]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    served_model_name: Vec<String>,

    /// Serve base weights of this digest, although the registry has others under their name
    #[arg(long, env = "LORALOOM_ACCEPT_BASE_WEIGHTS", value_name = "DIGEST")]
    #[arg(value_delimiter = ',')]
    accept_base_weights: Vec<String>,
}

impl ModelArgs {
    pub(crate) fn specs(&self) -> anyhow::Result<Vec<ModelSpec>> {
        let (models, names) = (self.model.len(), self.served_model_name.len());
        ensure!(
            names == 0 || names == models || models == 1,
            "give --served-model-name once for each --model, in the same order, or not at all; \
             there are {names} for {models}"
        );
        let mut specs: Vec<ModelSpec> = Vec::new();
        for (index, model) in self.model.iter().enumerate() {
            let mut source = ModelSource::parse(model);
            if self.revision.is_some() {
                ensure!(
                    models == 1 && source.revision.is_none(),
                    "--revision is for one --model that has none; write each as ID@REVISION"
                );
                source.revision.clone_from(&self.revision);
            }
            let name = self.served_model_name.get(index).unwrap_or(&source.id);
            let last_part = deployment_name(name);
            let mut earlier = specs.iter().map(|spec| &spec.name);
            if let Some(other) = earlier.find(|other| deployment_name(other) == last_part) {
                bail!(
                    "the base models `{other}` and `{name}` would both be deployment \
                     `{last_part}`; tell them apart with --served-model-name"
                );
            }
            let other_names = self.served_model_name.iter().skip(models);
            specs.push(ModelSpec {
                name: name.clone(),
                other_names: other_names.cloned().collect(),
                source,
            });
        }
        Ok(specs)
    }
}

fn cannot_load(spec: &ModelSpec) -> String {
    format!("cannot load the model {}", spec.source.id)
}

/// Refuses a model whose config alone shows that its download would be in vain. What would make
/// several models fit is known only once all are at hand.
fn precheck(spec: &ModelSpec, args: &ServeArgs, is_alone: bool) -> Precheck {
    let (formats, options) = (args.stored_formats.clone(), args.engine_options());
    let context = cannot_load(spec);
    let check = move |folder: &Path| {
        StoredFormat::check_all(&formats, folder)?;
        if !is_alone {
            return Ok(());
        }
        match check_fit(&[folder], &options) {
            Ok(()) | Err(StartError::SizeUnknown { .. }) => anyhow::Ok(()),
            Err(refusal) => Err(refusal.into()),
        }
    };
    Box::new(move |folder| check(folder).context(context))
}

pub(super) async fn load(
    specs: Vec<ModelSpec>,
    profile: Profile,
    args: &ServeArgs,
    registry: &Registry,
) -> anyhow::Result<Bases> {
    let (options, mut folders, mut weight_bytes) = (args.engine_options(), Vec::new(), Vec::new());
    for spec in &specs {
        let precheck = precheck(spec, args, specs.len() == 1);
        let folder = locate(&args.hub, &spec.source, Some(precheck)).await?;
        let checked = StoredFormat::check_all(&args.stored_formats, &folder);
        checked.with_context(|| cannot_load(spec))?;
        let bytes = Engine::weight_bytes(&folder, &options);
        weight_bytes.push(bytes.with_context(|| cannot_load(spec))?);
        folders.push(folder);
    }
    // An only model is checked as it loads, which saves opening the device twice.
    if specs.len() > 1 {
        let (folders, options) = (folders.clone(), options.clone());
        let fit = spawn_blocking(move || check_fit(&folders, &options)).await?;
        fit.context("cannot load the base models together")?;
    }
    let settings = BaseSettings {
        engine: options.shared_by(&weight_bytes),
        profile,
        template_advice: TEMPLATE_ADVICE,
        accepted_digests: args.models.accept_base_weights.clone(),
    };
    let mut bases = Vec::new();
    // One by one, since each sizes its pools by the memory that is free.
    for (spec, folder) in specs.into_iter().zip(folders) {
        let context = cannot_load(&spec);
        let base = BaseModel::load(spec, folder, settings.clone(), registry).await;
        bases.push(Arc::new(base.map_err(|error| match error {
            BaseLoadError::WeightsChanged { ref found, .. } => anyhow!(
                "{error}. Serve the old weights, give the new ones another --served-model-name, \
                 or pass --accept-base-weights {}",
                found.digest
            ),
            // Unwrapped, so that `engine_errors` finds it among the causes.
            BaseLoadError::Engine(cause) => anyhow!(cause).context(context),
            other => anyhow!(other).context(context),
        })?));
    }
    Ok(Bases::new(bases))
}
