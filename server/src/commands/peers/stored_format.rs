//! Flags that say how a checkpoint is quantised, as `--quantization awq` does.
//!
//! A checkpoint says that itself, so such a flag is only checked against it.

use std::path::Path;

use anyhow::bail;
use loraloom_engine::{QuantMethod, read_quant_method};

/// Names are separated by spaces. Several differ only in the kernel that they ask for.
#[rustfmt::skip]
const NAMES: &[(&str, &[QuantMethod])] = &[
    ("awq awq_marlin auto_awq", &[QuantMethod::Awq]),
    ("gptq gptq_marlin auto_gptq", &[QuantMethod::Gptq]),
    ("moe_wna16", &[QuantMethod::Awq, QuantMethod::Gptq]),
    ("compressed-tensors", &[QuantMethod::CompressedTensors]),
    ("fbgemm_fp8", &[QuantMethod::FbgemmFp8]),
    ("mxfp4 gpt_oss_mxfp4", &[QuantMethod::Mxfp4]),
    ("bitsandbytes bitsandbytes-nf4 bitsandbytes-fp4", &[QuantMethod::Bitsandbytes]),
];

#[derive(Debug, Clone)]
pub(crate) struct StoredFormat {
    /// With its value.
    flag: String,
    methods: &'static [QuantMethod],
}

impl StoredFormat {
    pub(super) fn parse(flag: &str, name: &str) -> Result<Self, String> {
        let flag = format!("{flag} {name}");
        let mut known = NAMES.iter();
        match known.find(|(names, _)| names.split(' ').any(|known| known == name)) {
            Some(&(_, methods)) => Ok(Self { flag, methods }),
            None => Err(format!(
                "{flag} cannot be honoured: use int8, fp8 or int4 to round 16-bit weights, or leave \
                 it out for a checkpoint that is stored as one of {}",
                Vec::from_iter(QuantMethod::ALL.iter().map(QuantMethod::to_string)).join(", ")
            )),
        }
    }

    /// Reads only the config of the model in `folder`.
    pub(crate) fn check_all(formats: &[Self], folder: &Path) -> anyhow::Result<()> {
        let stored_as = read_quant_method(folder)?;
        formats.iter().try_for_each(|it| it.check(stored_as))
    }

    fn check(&self, stored_as: Option<QuantMethod>) -> anyhow::Result<()> {
        let flag = &self.flag;
        match stored_as {
            Some(method) if self.methods.contains(&method) => Ok(()),
            Some(method) => bail!(
                "{flag} contradicts the checkpoint, which is stored as {method}; leave the flag \
                 out, or serve a checkpoint in that format"
            ),
            None => bail!(
                "{flag} is for a checkpoint that is stored in that format, but this one is not \
                 quantised; serve such a copy, or round this one with --quantize int4, fp8 or int8 \
                 in place of that flag"
            ),
        }
    }
}

#[cfg(test)]
pub(super) fn names() -> impl Iterator<Item = &'static str> {
    NAMES.iter().flat_map(|(names, _)| names.split(' '))
}
