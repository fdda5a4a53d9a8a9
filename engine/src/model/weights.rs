//! The base model's weights, on a device.

use std::sync::atomic::{AtomicUsize, Ordering};

use loraloom_kernels::{Backend, HostMatrix, Int8Matrix, Norm};

use super::layout::{NormModule, Projection};
use super::{Description, Layout, LoadError, TensorSource};
use crate::{EngineOptions, Quantization};

/// Each thread holds a tensor in host memory, and more than this many gain little.
const MAX_LOADING_THREADS: usize = 8;

pub(crate) struct Weights<B: Backend> {
    /// By site, as [`Layout`] numbers them.
    pub(super) matrices: Vec<B::Matrix>,
    pub(super) norms: Vec<Norm<B>>,
    /// `None` where the head is the embedding table too.
    embedding: Option<B::Matrix>,
}

impl Description {
    /// The tensor that holds the weight of `module`, which for a tied head is the embedding's.
    pub(crate) fn weight_name(&self, module: &str) -> String {
        let tied = self.tied_head && module == Layout::HEAD;
        format!("{}.weight", if tied { Layout::EMBEDDING } else { module })
    }

    /// The matrices, once they are loaded.
    pub(crate) fn weight_bytes(&self, layout: &Layout, quantize: Option<Quantization>) -> usize {
        let embedding = if self.tied_head {
            0
        } else {
            self.vocab_size * self.hidden_size
        };
        let projections = layout
            .projections
            .iter()
            .map(|projection| projection.inputs * projection.outputs());
        let weights = embedding + projections.sum::<usize>();
        match quantize {
            None => 2 * weights,
            Some(Quantization::Int8) => weights,
        }
    }
}

impl<B: Backend> Weights<B> {
    pub(crate) fn load(
        backend: &B,
        model: &Description,
        layout: &Layout,
        source: &dyn TensorSource,
        options: &EngineOptions,
    ) -> Result<Self, LoadError> {
        let load_matrix = |parts: &[HostMatrix], bias: Option<&[f32]>| match options.quantize {
            None => backend.load_matrix(parts, bias),
            Some(Quantization::Int8) => backend.load_int8(&Int8Matrix::quantize(parts), bias),
        };
        let vector = |module: &str, part: &str, width| {
            Ok::<_, LoadError>(
                source
                    .tensor(&format!("{module}.{part}"), &[width])?
                    .to_f32(),
            )
        };
        let load_projection = |projection: &Projection| {
            let (mut parts, mut bias) = (Vec::new(), Vec::new());
            for module in &projection.modules {
                parts.push(source.tensor(
                    &model.weight_name(&module.name),
                    &[module.outputs, projection.inputs],
                )?);
                if projection.has_bias {
                    bias.extend(vector(&module.name, "bias", module.outputs)?);
                }
            }
            Ok(load_matrix(&parts, projection.has_bias.then_some(&bias))?)
        };
        let load_norm = |(site, norm): (usize, &NormModule)| {
            let mut weight = vector(&norm.name, "weight", norm.width)?;
            weight
                .iter_mut()
                .for_each(|weight| *weight += model.family.norm_offset);
            let bias = norm
                .has_bias
                .then(|| vector(&norm.name, "bias", norm.width))
                .transpose()?;
            Ok::<_, LoadError>(Norm {
                kind: model.family.norm,
                epsilon: model.epsilon,
                site,
                weight: backend.load_vector(&weight)?,
                bias: bias.map(|bias| backend.load_vector(&bias)).transpose()?,
            })
        };
        let load_embedding = || {
            let table = source.tensor(
                &model.weight_name(Layout::EMBEDDING),
                &[model.vocab_size, model.hidden_size],
            )?;
            Ok::<_, LoadError>(load_matrix(&[table], None)?)
        };
        Ok(Self {
            norms: layout
                .norms
                .iter()
                .enumerate()
                .map(load_norm)
                .collect::<Result<_, _>>()?,
            embedding: (!model.tied_head).then(load_embedding).transpose()?,
            matrices: in_parallel(
                &layout.projections,
                options.threads().min(MAX_LOADING_THREADS),
                load_projection,
            )?,
        })
    }

    pub(super) fn embedding(&self) -> &B::Matrix {
        self.embedding
            .as_ref()
            .unwrap_or(&self.matrices[self.matrices.len() - 1])
    }
}

/// Maps `items` in order. Work starts from the end, where the head, by far the largest, is.
fn in_parallel<T: Sync, U: Send>(
    items: &[T],
    threads: usize,
    load: impl Fn(&T) -> Result<U, LoadError> + Sync,
) -> Result<Vec<U>, LoadError> {
    let left = AtomicUsize::new(items.len());
    let take = || {
        left.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| {
            left.checked_sub(1)
        })
        .ok()
    };
    let work = || {
        let loaded = std::iter::from_fn(take).map(|end| Ok((end, load(&items[end - 1])?)));
        loaded
            .collect::<Result<Vec<_>, LoadError>>()
            .inspect_err(|_| left.store(0, Ordering::Relaxed))
    };
    let mut loaded = Vec::new();
    std::thread::scope(|scope| {
        let workers: Vec<_> = (0..threads).map(|_| scope.spawn(work)).collect();
        for worker in workers {
            loaded.extend(
                worker
                    .join()
                    .unwrap_or_else(|panic| std::panic::resume_unwind(panic))?,
            );
        }
        Ok::<_, LoadError>(())
    })?;
    loaded.sort_by_key(|&(end, _)| end);
    Ok(loaded.into_iter().map(|(_, item)| item).collect())
}
