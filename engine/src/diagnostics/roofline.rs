//! What perfect kernels would reach on the reference workloads, with 16-bit weights. Of a model's
//! experts, only those that a token uses count.

use std::path::Path;

use loraloom_kernels::Peak;

use super::serving::{LONG_PROMPT_TOKENS, OUTPUT_TOKENS, PROMPT_TOKENS, adapter_parameters};
use crate::LoadError;
use crate::model::{Layout, ModelConfig, PartConfig, footprint};

/// A model's limits on one device.
#[derive(Debug, Clone, serde::Serialize)]
pub struct Roofline {
    /// Output tokens a second for one stream, which is bound by reading its weights and KV.
    pub single: f64,
    /// Output tokens a second for a batch, which is bound by arithmetic.
    pub batched: f64,
    /// Prompt tokens a second for a long prompt. Only this one counts attention's arithmetic.
    pub long: f64,
    pub weight_bytes: usize,
    pub kv_page_bytes: usize,
}

impl Roofline {
    /// For the model in `folder`. `None` where the device's arithmetic peak is not known.
    pub fn read(folder: &Path, peak: Peak) -> Result<Option<Self>, LoadError> {
        let config = ModelConfig::read(folder)?;
        Ok(Self::new(&config, &Layout::new(&config), peak))
    }

    pub(super) fn new(config: &ModelConfig, layout: &Layout, peak: Peak) -> Option<Self> {
        let (prompt, output, flops) = (PROMPT_TOKENS as f64, OUTPUT_TOKENS as f64, peak.flops?);
        let linears =
            (layout.layer_linears().iter()).map(|linear| linear.inputs * linear.outputs());
        let stacks =
            (layout.stacks.iter()).map(|it| it.active * it.shape.inputs * it.shape.outputs);
        let body: usize = linears.chain(stacks).sum();
        let adapted = (body + adapter_parameters(layout, |stack| stack.active)) as f64;
        let weights = adapted + (layout.head().inputs * layout.head().outputs()) as f64;
        let prefill_seconds = prompt * 2.0 * adapted / flops;
        let kv_bytes = (prompt + output / 2.0) * layout.cache.token_bytes() as f64;
        let read_seconds = (output - 1.0) * (2.0 * weights + kv_bytes) / peak.bytes_per_second;
        // Attention is causal, so on average a token meets half of the prompt, in two products.
        let attention = config.parts().map(|part| match part {
            PartConfig::Attention(it) => 2 * it.heads * it.head_size,
            PartConfig::LatentAttention(it) => it.heads * (it.key_size + it.value_size),
            _ => 0,
        });
        let attention = attention.sum::<usize>() * (LONG_PROMPT_TOKENS + 1);
        Some(Self {
            single: output / (prefill_seconds + read_seconds),
            batched: output / (prefill_seconds + output * 2.0 * weights / flops),
            long: flops / (2 * body + attention) as f64,
            weight_bytes: footprint(config, layout, None).bytes,
            kv_page_bytes: layout.cache.page.page_bytes(),
        })
    }
}
