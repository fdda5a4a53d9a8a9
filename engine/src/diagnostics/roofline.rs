//! What perfect kernels would reach on the reference workloads. Of a model's experts, only
//! those that a token uses count.

use loraloom_kernels::{Peak, WeightFormat};

use super::serving::{LONG_PROMPT_TOKENS, Load, adapter_parameters};
use crate::adapter::BaseModel;
use crate::model::{Layout, PartConfig};
use crate::{KvDtype, LoadError};

/// A model's limits on one device.
#[derive(Debug, Clone, serde::Serialize)]
pub struct Roofline {
    /// Output tokens a second for one stream, whose steps are bound by their bytes or their
    /// arithmetic, whichever takes longer.
    pub single: f64,
    /// Output tokens a second for a batch, which is bound by arithmetic.
    pub batched: f64,
    /// Prompt tokens a second for a long prompt. Only this one counts attention's arithmetic.
    pub long: f64,
    pub weight_bytes: usize,
    pub kv_page_bytes: usize,
}

impl Roofline {
    /// `None` where the device's arithmetic peak is not known.
    pub(super) fn new(
        base: &BaseModel,
        kv_dtype: KvDtype,
        load: Load,
        peak: Peak,
    ) -> Result<Option<Self>, LoadError> {
        let (config, layout) = (&base.config, &Layout::shards(&base.config, 1, kv_dtype)[0]);
        let footprint = base.weights().footprint(layout)?;
        // 8-bit products can be several times as fast as the 16-bit ones that the peak is of.
        let Some(flops) = peak
            .flops
            .filter(|_| !footprint.formats.contains(&WeightFormat::Int8))
        else {
            return Ok(None);
        };
        let (prompt, output) = (load.prompt_tokens as f64, load.output_tokens as f64);
        let linears =
            (layout.layer_linears().iter()).map(|linear| linear.inputs * linear.outputs());
        let stacks =
            (layout.stacks.iter()).map(|it| it.active * it.shape.inputs * it.shape.outputs);
        let body: usize = linears.chain(stacks).sum();
        let adapter = adapter_parameters(layout, |stack| stack.active);
        let adapted = (body + adapter) as f64;
        let weights = adapted + (layout.head().inputs * layout.head().outputs()) as f64;
        let prefill_seconds = prompt * 2.0 * adapted / flops;
        let kv_bytes = (prompt + output / 2.0) * layout.cache.token_bytes() as f64;
        let step_bytes = (footprint.active_bytes + 2 * adapter) as f64 + kv_bytes;
        let read_seconds = step_bytes / peak.bytes_per_second;
        let step_seconds = read_seconds.max(2.0 * weights / flops);
        // The step that reads the prompt gives the first token.
        let first_seconds = prefill_seconds.max(step_seconds);
        let head_seconds = 2.0 * (weights - adapted) / flops;
        // Attention is causal, so on average a token meets half of the prompt, in two products.
        let attention = config.parts().map(|part| match part {
            PartConfig::Attention(it) => 2 * it.heads * it.head_size,
            PartConfig::LatentAttention(it) => it.heads * (it.key_size + it.value_size),
            _ => 0,
        });
        let attention = attention.sum::<usize>() * (LONG_PROMPT_TOKENS + 1);
        Ok(Some(Self {
            single: output / (first_seconds + (output - 1.0) * step_seconds),
            batched: output
                / (prefill_seconds + head_seconds + (output - 1.0) * 2.0 * weights / flops),
            long: flops / (2 * body + attention) as f64,
            weight_bytes: footprint.bytes,
            kv_page_bytes: layout.cache.page.page_bytes(),
        }))
    }
}
