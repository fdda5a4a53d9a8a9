//! Reads one shard's weights from a checkpoint, and puts them on a device.

use std::sync::atomic::{AtomicBool, Ordering};

use loraloom_kernels::{Backend, KernelError, Norm};
use rayon::prelude::*;

use super::buffers::BufferId;
use super::matrices::{load_linear, load_stack};
use super::{Layout, LinearLayer, LoadError, NormModule, TensorSource, WeightSource};

type Result<T> = std::result::Result<T, LoadError>;

/// Each thread holds a tensor in host memory, and more than this many gain little.
const MAX_LOADING_THREADS: usize = 8;

pub(super) struct Weights<B: Backend> {
    /// By id, as [`Layout`] numbers them. `None` where the shard holds nothing of one.
    pub(super) matrices: Vec<Option<B::Matrix>>,
    stacks: Vec<Option<B::Stack>>,
    pub(super) norms: Vec<Norm<B>>,
    pub(super) parameters: Vec<B::Vector>,
    pub(super) scalars: Vec<f32>,
    pub(super) per_layer_table: Option<B::Matrix>,
    pub(super) ropes: Vec<DeviceRope<B>>,
    /// `None` where the head is the embedding table too.
    embedding: Option<B::Matrix>,
}

pub(super) struct DeviceRope<B: Backend> {
    /// For sequences within the original context, and for longer ones.
    pub(super) frequencies: [B::Vector; 2],
    pub(super) attention_factor: f32,
    pub(super) angles: BufferId,
}

impl<B: Backend> Weights<B> {
    /// Gives up as soon as `abandoned` is set.
    pub(super) fn load(
        backend: &B,
        layout: &Layout,
        source: WeightSource,
        threads: usize,
        abandoned: &AtomicBool,
    ) -> Result<Self> {
        let tensors = source.tensors;
        let check_abandoned = || match abandoned.load(Ordering::Relaxed) {
            true => Err(KernelError::another_shard_failed()),
            false => Ok(()),
        };
        let load_linear = |linear: &LinearLayer| -> Result<_> {
            check_abandoned()?;
            let is_held = !linear.cut.is_empty();
            (is_held.then(|| load_linear(backend, source, linear))).transpose()
        };
        let norms = layout.norms.iter().enumerate();
        let norms = norms.map(|(id, norm)| load_norm(backend, tensors, id, norm));
        let norms = norms.collect::<Result<_>>()?;
        let embedding = layout.embedding.as_ref().map_or(Ok(None), load_linear)?;
        let per_layer_table = layout.per_layer_table().map_or(Ok(None), load_linear)?;
        let parameters = layout.parameters.iter().map(|parameter| {
            let values = tensors.tensor(&parameter.name, &parameter.shape)?.to_f32();
            Ok(backend.load_vector(&parameter.held.select(&values))?)
        });
        let scalars =
            (layout.scalars.iter()).map(|name| Ok(tensors.tensor(name, &[1])?.to_f32()[0]));

        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads.min(MAX_LOADING_THREADS));
        let pool = pool.build().map_err(LoadError::Threads)?;
        // The head is by far the largest, so work starts from the end.
        let linears = layout.linears.par_iter().rev().with_max_len(1);
        let mut matrices = pool.install(|| linears.map(load_linear).collect::<Result<Vec<_>>>())?;
        matrices.reverse();
        let stacks = layout.stacks.par_iter().with_max_len(1);
        let stacks = stacks.map(|stack| -> Result<_> {
            check_abandoned()?;
            let is_held = !stack.matrices.is_empty();
            (is_held.then(|| load_stack(backend, source, stack))).transpose()
        });

        let ropes = layout.ropes.iter().map(|(rope, angles)| {
            let [short, long] = rope.frequencies();
            Ok(DeviceRope {
                frequencies: [backend.load_vector(&short)?, backend.load_vector(&long)?],
                attention_factor: rope.attention_factor,
                angles: *angles,
            })
        });
        Ok(Self {
            matrices,
            stacks: pool.install(|| stacks.collect::<Result<_>>())?,
            norms,
            parameters: parameters.collect::<Result<_>>()?,
            scalars: scalars.collect::<Result<_>>()?,
            per_layer_table,
            ropes: ropes.collect::<Result<_>>()?,
            embedding,
        })
    }

    pub(super) fn matrix(&self, id: usize) -> &B::Matrix {
        self.matrices[id].as_ref().expect("idle parts do not run")
    }

    pub(super) fn stack(&self, id: usize) -> &B::Stack {
        self.stacks[id].as_ref().expect("idle parts do not run")
    }

    pub(super) fn embedding(&self) -> &B::Matrix {
        let head = self.matrix(self.matrices.len() - 1);
        self.embedding.as_ref().unwrap_or(head)
    }
}

fn load_norm<B: Backend>(
    backend: &B,
    tensors: &dyn TensorSource,
    id: usize,
    module: &NormModule,
) -> Result<Norm<B>> {
    let config = module.config;
    let read = |parameter| {
        let whole = tensors.vector(&module.name, parameter, module.width);
        whole.map(|whole| whole[module.held.clone()].to_vec())
    };
    let mut weight = read("weight")?;
    config.prepare(&mut weight);
    let bias = module.has_bias().then(|| read("bias")).transpose()?;
    Ok(Norm {
        kind: config.kind,
        epsilon: config.epsilon,
        id,
        weight: backend.load_vector(&weight)?,
        bias: bias.map(|bias| backend.load_vector(&bias)).transpose()?,
    })
}
