//! Compares the base model that an adapter's config names with the one that is to serve it.
//!
//! Shapes cannot tell a model from its fine-tunes, and an adapter on the wrong one answers wrongly.

use std::path::Path;

use loraloom_engine::read_json;
use serde_json::Value;

use super::PublishOptions;
use crate::services::adapters::CONFIG_FILE;
use crate::services::bases::{BaseModel, Bases};
use crate::stores::hub::is_hub_id;
use crate::stores::names::Quoted;

/// Suffixes of a model's name that say how its weights are quantised or packaged.
#[rustfmt::skip]
const FORMATS: &[&str] = &[
    "aqlm", "autoround", "awq", "block", "bnb", "dwq", "dynamic", "eetq", "exl2", "exl3", "gemm",
    "gguf", "gptq", "hqq", "kv", "marlin", "mlx", "quantized", "static", "unsloth",
];
/// Suffixes that give a precision or the size of a group, with `#` for each number.
#[rustfmt::skip]
const PRECISIONS: &[&str] = &[
    "#bit", "#bits", "#g", "bf#", "fp#", "g#", "gs#", "int#", "mxfp#", "nf#", "nvfp#", "q#", "w#a#",
];

/// The base model that an adapter's config names, if that is not the one that is to serve it.
pub(super) struct OtherBase(String);

#[derive(Debug, thiserror::Error)]
#[error(
    "{CONFIG_FILE} says that the adapter was trained on {}, but it would be served on \
     `{served_on}`, where its replies would be wrong; {advice}",
    Quoted(.trained_on)
)]
pub(crate) struct WrongBase {
    trained_on: String,
    served_on: String,
    advice: String,
}

impl OtherBase {
    /// Blocks. A config that cannot be read is refused later, with its cause.
    pub(super) fn find(folder: &Path, base: &BaseModel) -> Option<Self> {
        let config: Value = read_json(folder, CONFIG_FILE).ok()??;
        // As peft names the field, and as MLX does.
        let named = (config["base_model_name_or_path"].as_str()).or(config["model"].as_str())?;
        (!named.is_empty() && !is_named(base, named)).then(|| Self(named.into()))
    }

    /// Refuses only if both names are hub ids, since a path on the trainer's machine proves
    /// nothing.
    pub(super) fn check(&self, options: &PublishOptions, bases: &Bases) -> Result<(), WrongBase> {
        let ours = options.base.hub_id.as_ref();
        let Some(ours) = ours.filter(|_| !options.base_is_explicit && is_hub_id(&self.0)) else {
            return Ok(());
        };
        let (named, served) = (Quoted(&self.0), &options.base.name);
        let advice = match bases.iter().find(|base| is_named(base, &self.0)) {
            Some(base) => format!("upload it with `?base_model={}`", base.name),
            None => format!(
                "if it suits this model all the same, upload it with `?base_model={served}` \
                 (`--base-model` on the command line), or have the operator add {named} to \
                 --served-model-name"
            ),
        };
        Err(WrongBase {
            trained_on: self.0.clone(),
            served_on: ours.clone(),
            advice,
        })
    }

    pub(super) fn warning(&self, base: &BaseModel) -> String {
        let (named, served) = (Quoted(&self.0), &base.name);
        format!("{CONFIG_FILE} names the base model {named}, but this server serves `{served}`")
    }
}

fn is_named(base: &BaseModel, name: &str) -> bool {
    let name = model_name(name);
    let mut ours = base.names().chain([&*base.source]);
    ours.any(|ours| model_name(ours) == name)
}

/// A model's name without its publisher and its quantisation, so that copies of one model compare
/// equal.
fn model_name(id_or_path: &str) -> String {
    let last = id_or_path.rsplit(['/', '\\']).find(|part| !part.is_empty());
    let last = last.unwrap_or_default().to_lowercase();
    let mut name = last.strip_prefix("meta-").unwrap_or(&last);
    while let Some((rest, end)) = name.rsplit_once(['-', '_', '.'])
        && is_quantisation(end)
    {
        name = rest;
    }
    name.into()
}

fn is_quantisation(part: &str) -> bool {
    let mut shape = Vec::from(part.replace(|letter: char| letter.is_ascii_digit(), "#"));
    shape.dedup_by(|a, b| *a == b'#' && *b == b'#');
    FORMATS.contains(&part) || PRECISIONS.iter().any(|known| known.as_bytes() == shape)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copies_of_a_model_have_its_name_and_other_models_do_not() {
        let ours = model_name("meta-llama/Llama-3.1-8B-Instruct");
        for same in [
            "NousResearch/Meta-Llama-3.1-8B-Instruct",
            "unsloth/llama-3.1-8b-instruct-unsloth-bnb-4bit",
            "hugging-quants/Meta-Llama-3.1-8B-Instruct-GPTQ-INT4",
            "hugging-quants/Meta-Llama-3.1-8B-Instruct-BNB-NF4",
            "RedHatAI/Meta-Llama-3.1-8B-Instruct-quantized.w4a16",
            "RedHatAI/Meta-Llama-3.1-8B-Instruct-FP8-dynamic",
            "mlx-community/Meta-Llama-3.1-8B-Instruct-bf16",
            "owner/Llama-3.1-8B-Instruct-AWQ",
            "owner/Llama-3.1-8B-Instruct-FP8-block",
            "owner/Llama-3.1-8B-Instruct-FP8-KV",
            "owner/Llama-3.1-8B-Instruct-W4A16-G128",
            "owner/Llama-3.1-8B-Instruct-GPTQ-4bit-128g",
            "owner/Llama-3.1-8B-Instruct-MXFP4",
            r"C:\models\Llama-3.1-8B-Instruct\",
        ] {
            assert_eq!(model_name(same), ours, "{same}");
        }
        for other in [
            "meta-llama/Llama-3.1-8B",
            "unsloth/Meta-Llama-3.1-8B-bnb-4bit",
            "meta-llama/Meta-Llama-3-8B-Instruct",
            "owner/Llama-3.1-8B-Instruct-abliterated",
            "owner/Llama-3.1-8B-Instruct-v2",
        ] {
            assert_ne!(model_name(other), ours, "{other}");
        }
    }
}
