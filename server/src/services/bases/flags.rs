//! The flags that name the base models.

use anyhow::{bail, ensure};
use clap::builder::NonEmptyStringValueParser;

use super::deployment_name;
use crate::stores::hub::ModelSource;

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
    pub(crate) accept_base_weights: Vec<String>,
}

/// A base model that is to be loaded.
pub(crate) struct ModelChoice {
    pub(crate) name: String,
    pub(super) other_names: Vec<String>,
    pub(crate) source: ModelSource,
}

impl ModelArgs {
    pub(crate) fn choices(&self) -> anyhow::Result<Vec<ModelChoice>> {
        let (models, names) = (self.model.len(), self.served_model_name.len());
        ensure!(
            names == 0 || names == models || models == 1,
            "give --served-model-name once for each --model, in the same order, or not at all; \
             there are {names} for {models}"
        );
        let mut choices: Vec<ModelChoice> = Vec::new();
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
            let mut earlier = choices.iter().map(|choice| &choice.name);
            if let Some(other) = earlier.find(|other| deployment_name(other) == last_part) {
                bail!(
                    "the base models `{other}` and `{name}` would both be deployment \
                     `{last_part}`; tell them apart with --served-model-name"
                );
            }
            choices.push(ModelChoice {
                name: name.clone(),
                other_names: self
                    .served_model_name
                    .iter()
                    .skip(models)
                    .cloned()
                    .collect(),
                source,
            });
        }
        Ok(choices)
    }
}
