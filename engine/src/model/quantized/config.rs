//! Finds how a checkpoint is quantised, in config.json or in a file beside it.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use serde_json::Value;

use super::settings::{refuse_unknown_features, unsupported};
use super::{Format, Parts, Place, QuantizedWeight, WeightNames};
use super::{awq, bitsandbytes, compressed_tensors, fp8, gptq, mxfp4};
use crate::files::TensorInfo;
use crate::model::fields::{Fields, Result};
use crate::model::{CheckpointError, ConfigError, LoadError};
use crate::{excerpt, read_json};

/// Where AutoGPTQ and AutoAWQ wrote their settings before config.json had a place for them.
pub const QUANT_CONFIG_FILES: [&str; 2] = ["quantize_config.json", "quant_config.json"];

/// The formats that are read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum QuantMethod {
    Fp8,
    FbgemmFp8,
    CompressedTensors,
    Mxfp4,
    Awq,
    Gptq,
    Bitsandbytes,
}

impl QuantMethod {
    pub const ALL: [Self; 7] = [
        Self::Fp8,
        Self::FbgemmFp8,
        Self::CompressedTensors,
        Self::Mxfp4,
        Self::Awq,
        Self::Gptq,
        Self::Bitsandbytes,
    ];

    /// As `quant_method` spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Fp8 => "fp8",
            Self::FbgemmFp8 => "fbgemm_fp8",
            Self::CompressedTensors => "compressed-tensors",
            Self::Mxfp4 => "mxfp4",
            Self::Awq => "awq",
            Self::Gptq => "gptq",
            Self::Bitsandbytes => "bitsandbytes",
        }
    }

    /// `default` is for settings that name no method.
    fn of(settings: &Fields, default: Option<Self>) -> Result<Self> {
        let Some(name) = settings.get::<String>("quant_method")? else {
            if settings.0.contains_key("quant_algo") {
                let cause = "`quant_algo` describes ModelOpt's weights, which are not supported";
                return Err(ConfigError::Quantized(cause.into()));
            }
            // transformers wrote no method for as long as bitsandbytes was its only one.
            let is_old = settings.flag("load_in_4bit")? || settings.flag("load_in_8bit")?;
            let method = is_old.then_some(Self::Bitsandbytes).or(default);
            return method.ok_or(ConfigError::Missing {
                field: "quant_method".into(),
            });
        };
        let known = (Self::ALL.into_iter()).find(|it| it.name().eq_ignore_ascii_case(&name));
        known.ok_or_else(|| unsupported("quant_method", name, &Self::ALL.map(Self::name)))
    }
}

impl fmt::Display for QuantMethod {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

#[derive(Debug, Clone)]
pub(in crate::model) struct QuantConfig {
    pub(in crate::model) method: QuantMethod,
    format: Arc<dyn Format>,
}

impl QuantConfig {
    /// In config.json, or in its `text_config`.
    pub(in crate::model) fn find(config: &Fields) -> Result<Option<Self>> {
        if (config.0.get("quantization")).is_some_and(|it| it.get("bits").is_some()) {
            let cause = "`quantization` describes MLX's weights, which are not supported";
            return Err(ConfigError::Quantized(cause.into()));
        }
        for (field, default) in [
            ("quantization_config", None),
            ("compression_config", Some(QuantMethod::CompressedTensors)),
        ] {
            if config.0.get(field) != Some(&Value::Bool(false))
                && let Some(settings) = config.object(field)?
            {
                let parsed = Self::parse(settings, default);
                return parsed.map(Some).map_err(|cause| within(field, cause));
            }
        }
        Ok(None)
    }

    /// In one of [`QUANT_CONFIG_FILES`].
    pub(in crate::model) fn read_own_file(
        folder: &Path,
    ) -> std::result::Result<Option<Self>, LoadError> {
        let methods = [QuantMethod::Gptq, QuantMethod::Awq];
        for (file, method) in QUANT_CONFIG_FILES.into_iter().zip(methods) {
            if let Some(settings) = read_json(folder, file)? {
                let parsed = Self::parse(Fields(settings), Some(method));
                return (parsed.map(Some)).map_err(|cause| LoadError::QuantConfig { file, cause });
            }
        }
        Ok(None)
    }

    fn parse(mut settings: Fields, default: Option<QuantMethod>) -> Result<Self> {
        // Early versions of compressed-tensors nest their settings once more.
        if let Some(Value::Object(inner)) = settings.0.remove("quantization_config") {
            settings.0.extend(inner);
        }
        let method = QuantMethod::of(&settings, default)?;
        let format: Arc<dyn Format> = match method {
            QuantMethod::Fp8 | QuantMethod::FbgemmFp8 => Arc::new(fp8::Fp8::read(&settings)?),
            QuantMethod::CompressedTensors => {
                Arc::new(compressed_tensors::CompressedTensors::read(&mut settings)?)
            }
            QuantMethod::Mxfp4 => Arc::new(mxfp4::Mxfp4),
            QuantMethod::Awq => Arc::new(awq::Awq::read(&settings)?),
            QuantMethod::Gptq => Arc::new(gptq::Gptq::read(&settings)?),
            QuantMethod::Bitsandbytes => Arc::new(bitsandbytes::Bitsandbytes::read(&settings)?),
        };
        refuse_unknown_features(&settings)?;
        Ok(Self { method, format })
    }

    /// Checks that the tensors called `names` hold a weight that fits `place`.
    pub(in crate::model) fn open(
        &self,
        names: &WeightNames,
        infos: &BTreeMap<&str, &TensorInfo>,
        place: Place,
    ) -> std::result::Result<QuantizedWeight, CheckpointError> {
        let is_transposed = place.is_transposed && self.format.transposes_experts();
        let mut parts = Parts::new(self.method, names, infos, &place, is_transposed)?;
        let packed = self.format.open(&mut parts)?;
        parts.refuse_the_rest()?;
        Ok(QuantizedWeight::new(names, place, is_transposed, packed))
    }
}

/// Says which of config.json's objects `cause` is about.
fn within(field: &str, cause: ConfigError) -> ConfigError {
    match cause {
        ConfigError::Quantized(cause) => ConfigError::Quantized(format!("in `{field}`, {cause}")),
        _ => ConfigError::Invalid(format!("in `{field}`, {}", excerpt(cause))),
    }
}
