//! The programs of kernels/cuda/quantized.cu, each compiled when a weight first needs it.

use std::sync::{Arc, OnceLock};

use crate::cuda::compile::Program;
use crate::cuda::context::Context;
use crate::cuda::module::{Kernel, Module};
use crate::cuda::rows::THREADS;
use crate::error::Result;
use crate::{Code, Dtype};

/// The values of `CODE` in kernels/cuda/codes.cuh.
const FAMILIES: [&str; 4] = ["INT4", "INT8", "E4M3", "TABLE"];
/// The sizes of a block, for the kernels that multiply short tiles.
pub(super) const SHORT_WARPS: [usize; 3] = [4, 8, 16];

pub(super) struct QuantizedKernels {
    /// These two have one for each of [`SHORT_WARPS`].
    pub multiply_8_slots: Vec<Kernel>,
    pub multiply_32_slots: Vec<Kernel>,
    pub multiply_tall: Kernel,
    pub dequantize: Kernel,
    pub gather: Kernel,
    pub embed: Kernel,
}

#[derive(Default)]
pub(in crate::cuda) struct QuantizedPrograms([OnceLock<Arc<QuantizedKernels>>; FAMILIES.len()]);

impl QuantizedPrograms {
    pub(super) fn kernels(
        &self,
        context: &Arc<Context>,
        dtype: Dtype,
        code: Code,
    ) -> Result<Arc<QuantizedKernels>> {
        let family = match code {
            Code::Int4 => 0,
            Code::Int8 => 1,
            Code::Fp8 => 2,
            Code::Fp4 | Code::Nf4 | Code::BnbFp4 => 3,
        };
        if let Some(kernels) = self.0[family].get() {
            return Ok(Arc::clone(kernels));
        }
        let program = Program::quantized(&context.card, dtype, FAMILIES[family]);
        let module = Module::load(context, &program)?;
        let in_each_size = |name| -> Result<Vec<Kernel>> {
            let sized = |warps| module.kernel(name, 32 * warps);
            SHORT_WARPS.into_iter().map(sized).collect()
        };
        let kernels = Arc::new(QuantizedKernels {
            multiply_8_slots: in_each_size(c"multiply_8_slots")?,
            multiply_32_slots: in_each_size(c"multiply_32_slots")?,
            multiply_tall: module.kernel(c"multiply_tall_quantized", 256)?,
            dequantize: module.kernel(c"dequantize", THREADS)?,
            gather: module.kernel(c"gather_inputs", THREADS)?,
            embed: module.kernel(c"embed_quantized", THREADS)?,
        });
        Ok(Arc::clone(self.0[family].get_or_init(|| kernels)))
    }
}
