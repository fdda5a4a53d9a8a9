//! Launches the kernels of kernels/cuda/grouped.cu.
//!
//! Routing and sorting stay on the device. The host sees none of their results, and sizes each grid
//! for the most work that a step of its shape can have.

mod product;
mod routing;
mod stack;

use std::sync::Arc;

pub(super) use routing::Routing;
pub(super) use stack::Stack;

use super::compile::Program;
use super::context::Context;
use super::module::{Kernel, Module};
use crate::Dtype;
use crate::error::Result;

const COMBINE_THREADS: usize = 128;

pub(super) struct GroupedKernels {
    context: Arc<Context>,
    route: Kernel,
    sort: Kernel,
    align: Kernel,
    multiply_short: Kernel,
    multiply_tall: Kernel,
    update: Kernel,
    combine: Kernel,
}

impl GroupedKernels {
    pub(super) fn load(context: &Arc<Context>, dtype: Dtype) -> Result<Self> {
        let module = Module::load(context, &Program::grouped(&context.card, dtype))?;
        Ok(Self {
            context: Arc::clone(context),
            route: module.kernel(c"route", 32)?,
            sort: module.kernel(c"sort_slots", 256)?,
            align: module.kernel(c"align_inputs", 128)?,
            multiply_short: module.kernel(c"multiply_short_tiles", 128)?,
            multiply_tall: module.kernel(c"multiply_tall_tiles", 256)?,
            update: module.kernel(c"update_runs", 256)?,
            combine: module.kernel(c"combine", COMBINE_THREADS)?,
        })
    }
}
