//! Divides memory between the weights, the KV pool and adapters, and sets the size of a step.
//!
//! Invariant: start-up, the plans that need no device, and the remedies of a refusal all come from
//! the one arithmetic in `budget`.

mod budget;
mod hardware;
mod plan;
mod search;
mod shards;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::sync::Arc;

use loraloom_kernels::{Capabilities, DeviceMemory, Dtype, WeightFormat};

use crate::model::{Layout, WeightSource};
use crate::{EngineOptions, StartError};
pub(crate) use budget::Budget;
use budget::Placement;
pub use hardware::host_memory;
pub(crate) use hardware::usable;
use hardware::{Hardware, Memory};
pub(crate) use plan::weight_bytes;
pub use plan::{CardPlan, MemoryPlan, check_fit};
use search::Search;
use shards::{Model, ShardSizes};
pub(crate) use shards::{check_shard_count, rounding};

/// A model, and the hardware that it is to fit.
pub(crate) struct Sizing<'a> {
    model: Model<'a>,
    shards: ShardSizes,
    hardware: Hardware,
    options: &'a EngineOptions,
}

impl<'a> Sizing<'a> {
    /// `cards` has each shard's [`usable`] memory, and is empty where they work in the host's.
    pub(crate) fn new(
        weights: WeightSource<'a>,
        options: &'a EngineOptions,
        device: Capabilities,
        cards: Vec<DeviceMemory>,
    ) -> Result<Self, StartError> {
        Self::on(Hardware::new(device, cards), weights.into(), options)
    }

    fn on(
        hardware: Hardware,
        model: Model<'a>,
        options: &'a EngineOptions,
    ) -> Result<Self, StartError> {
        if model.config.overflows_f16 && hardware.device.dtype == Dtype::F16 {
            let architecture = model.config.class;
            return Err(StartError::OverflowsFloat16 { architecture });
        }
        Ok(Self {
            shards: model.shards(options)?,
            model,
            hardware,
            options,
        })
    }

    /// By shard.
    pub(crate) fn layouts(&self) -> &Arc<[Layout]> {
        &self.shards.layouts
    }

    pub(crate) fn formats(&self) -> BTreeSet<WeightFormat> {
        let shards = self.shards.weights.iter();
        shards.flat_map(|weights| weights.formats.clone()).collect()
    }

    /// `measured` is what each loaded shard was seen to take of its card, or is empty.
    pub(crate) fn budget(&self, measured: &[usize]) -> Result<Budget, StartError> {
        let (mut hardware, options) = (self.hardware.clone(), self.options);
        if let Memory::Cards(cards) = &mut hardware.memory {
            let shards = measured.iter().zip(&self.shards.weights);
            for (card, (taken, weights)) in cards.iter_mut().zip(shards) {
                card.measured_working = taken.saturating_sub(weights.bytes);
            }
        }
        let hardware = &hardware;
        let placement = Placement {
            shards: &self.shards,
            hardware,
            options,
        };
        placement.budget().map_err(|refusal| {
            let search = Search {
                models: &[self.model],
                hardware,
                options,
            };
            // Any change would apply to the other models too, which only `check_fit` sees.
            match options.sharing.models {
                1 => search.advise(refusal),
                _ => refusal,
            }
        })
    }
}
