//! Sizes models that are not being loaded, from as much of them as their folders hold.

use std::path::Path;

use loraloom_kernels::{Backend, Cuda, DeviceMemory, Dtype};
use serde::Serialize;

use super::budget::{Placement, shared_budgets};
use super::hardware::{Hardware, usable};
use super::search::Search;
use super::{Model, Sizing, check_shard_count, rounding};
use crate::devices::with_shards;
use crate::model::{Checkpoint, ModelConfig, TensorSource, WeightSource, weight_files};
use crate::{EngineOptions, Quantization, StartError};

/// A model's config, and its tensors' headers if the folder has its weights.
struct Headers {
    config: ModelConfig,
    checkpoint: Option<Checkpoint>,
    quantize: Option<Quantization>,
}

impl Headers {
    fn read(folder: &Path, options: &EngineOptions) -> Result<Self, StartError> {
        let mut config = ModelConfig::read(folder)?;
        check_shard_count(&config, options)?;
        let has_weights = weight_files(folder)
            .is_ok_and(|files| files.iter().all(|file| folder.join(file).exists()));
        let checkpoint = has_weights.then(|| Checkpoint::open(folder, &mut config));
        let checkpoint = checkpoint.transpose()?;
        // Only the tensors can tell that a config's word on quantisation is stale.
        if let (Some(method), None) = (config.quant_method(), &checkpoint) {
            return Err(StartError::SizeUnknown { method });
        }
        Ok(Self {
            quantize: rounding(&config, options)?,
            config,
            checkpoint,
        })
    }

    fn model(&self) -> Model<'_> {
        Model {
            config: &self.config,
            tensors: (self.checkpoint.as_ref()).map(|it| it as &dyn TensorSource),
            quantize: self.quantize,
        }
    }
}

/// Of all shards together.
pub(crate) fn weight_bytes(
    weights: WeightSource,
    options: &EngineOptions,
) -> Result<usize, StartError> {
    Ok(Model::from(weights).shards(options)?.weight_bytes())
}

/// Refuses models that do not fit the device together. `options` are those of all of them. It
/// reads no weight, and of a model in floats it needs only the config.
pub fn check_fit(folders: &[impl AsRef<Path>], options: &EngineOptions) -> Result<(), StartError> {
    let headers = (folders.iter()).map(|folder| Headers::read(folder.as_ref(), options));
    let headers = headers.collect::<Result<Vec<_>, _>>()?;
    let models = Vec::from_iter(headers.iter().map(Headers::model));
    let for_each = &options.clone().shared_by(&vec![0; models.len()]);
    let hardware = with_shards!(for_each, options.tensor_parallel_size, |backends| {
        let mut cards = Vec::new();
        for backend in &backends {
            cards.extend(backend.memory()?.map(|memory| usable(memory, options)));
        }
        Hardware::new(backends[0].capabilities(), cards)
    });
    let mut shards = Vec::new();
    for &model in &models {
        shards.push(Sizing::on(hardware.clone(), model, options)?.shards);
    }
    let search = Search {
        models: &models,
        hardware: &hardware,
        options,
    };
    let budgets = shared_budgets(&shards, &hardware, options);
    budgets.map(drop).map_err(|refusal| search.advise(refusal))
}

/// How a model would divide the memory of GPUs that nothing else uses.
#[derive(Debug, Serialize)]
pub struct MemoryPlan {
    /// By shard.
    pub cards: Vec<CardPlan>,
    /// As in [`ModelInfo`](crate::ModelInfo).
    pub kv_tokens: usize,
    pub max_model_len: usize,
}

#[derive(Debug, Serialize)]
pub struct CardPlan {
    pub weight_bytes: usize,
    /// Activations, scratch space and the back end's headroom.
    pub working_bytes: usize,
    pub adapter_bytes: usize,
    pub kv_bytes: usize,
}

impl MemoryPlan {
    /// For cards of `card_bytes` each. It opens no device, and reads what [`check_fit`] does.
    pub fn new(
        folder: &Path,
        options: &EngineOptions,
        card_bytes: usize,
    ) -> Result<Self, StartError> {
        let headers = Headers::read(folder, options)?;
        let device = Cuda::capabilities_with(options.dtype.fixed().unwrap_or(Dtype::Bf16));
        let card = DeviceMemory {
            free: card_bytes,
            total: card_bytes,
            is_unified: false,
        };
        let hardware = Hardware::new(device, vec![card; options.tensor_parallel_size]);
        let sizing = Sizing::on(hardware, headers.model(), options)?;
        let budget = sizing.budget(&[])?;
        let placement = Placement {
            shards: &sizing.shards,
            hardware: &sizing.hardware,
            options,
        };
        let weights = sizing.shards.weights.iter().enumerate();
        let cards = weights.map(|(index, weights)| CardPlan {
            weight_bytes: weights.bytes,
            working_bytes: placement.working_bytes(index, 0, budget.limits),
            adapter_bytes: budget.adapter_bytes.unwrap_or(0),
            kv_bytes: budget.kv_bytes,
        });
        Ok(Self {
            cards: cards.collect(),
            kv_tokens: budget.kv_tokens,
            max_model_len: budget.limits.context,
        })
    }
}
