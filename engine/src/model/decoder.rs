//! The forward pass of every family: the embedding, the layers, and the head.

use std::sync::Arc;

use loraloom_kernels::{Backend, Batch, Linear, Precision, Rows, SampleRow, Sampled, StepLimits};

use super::buffers::{BufferId, Buffers};
use super::layers::{Layer, PerLayerEmbedding};
use super::pass::{Pass, Pending, Result};
use super::weights::Weights;
use super::{Layout, LoadError, WeightSource};

/// A model on a device, with the buffers for one step.
pub(crate) struct Decoder<B: Backend> {
    backend: Arc<B>,
    weights: Weights<B>,
    layers: Vec<Layer>,
    embedding_scale: f32,
    per_layer_embedding: Option<PerLayerEmbedding>,
    logit_softcap: Option<f32>,
    step: B::Step,
    buffers: Buffers<B>,
    routings: Vec<B::Routing>,
    logits: B::Buffer,
}

impl<B: Backend> Decoder<B> {
    pub(crate) fn load(
        backend: Arc<B>,
        layout: &Layout,
        source: WeightSource,
        limits: StepLimits,
        threads: usize,
    ) -> std::result::Result<Self, LoadError> {
        let config = source.config;
        let routings = layout
            .routings
            .iter()
            .map(|&shape| backend.new_routing(limits.rows, shape));
        Ok(Self {
            weights: Weights::load(&*backend, layout, source, threads)?,
            layers: layout.layers.clone(),
            embedding_scale: config.embedding_scale,
            per_layer_embedding: layout
                .per_layer_embedding
                .as_ref()
                .map(|(_, it)| it.clone()),
            logit_softcap: config.logit_softcap,
            buffers: layout.buffers.allocate(&*backend, limits.rows)?,
            routings: routings.collect::<Result<_>>()?,
            logits: backend.new_buffer(
                limits.output_rows,
                layout.logits_width(),
                Precision::Full,
            )?,
            step: backend.new_step(limits)?,
            backend,
        })
    }

    /// Runs `batch`, and samples each of its output rows as `rows` says.
    pub(crate) fn run(
        &mut self,
        batch: &Batch<B::Lease>,
        pool: &mut B::KvPool,
        rows: &[SampleRow],
    ) -> Result<Vec<Sampled>> {
        let backend = &*self.backend;
        backend.run(&mut self.step, batch, |step| {
            let mut pass = Pass {
                backend,
                weights: &self.weights,
                step,
                buffers: &mut self.buffers,
                routings: &mut self.routings,
                pool,
            };
            embed(&mut pass, self.embedding_scale)?;
            if let Some((embedding, table)) = self
                .per_layer_embedding
                .as_ref()
                .zip(self.weights.per_layer_table.as_ref())
            {
                embedding.forward(&mut pass, table)?;
            }
            let mut pending = Pending::NOTHING;
            for layer in &self.layers {
                pending = layer.forward(&mut pass, pending)?;
            }
            head(&mut pass, pending, &mut self.logits)
        })?;
        backend.sample(&mut self.step, &mut self.logits, self.logit_softcap, rows)
    }
}

/// Starts the residual from each row's token, and computes the rotary angles of its position.
fn embed<B: Backend>(pass: &mut Pass<B>, scale: f32) -> Result {
    let [residual] = pass.buffers.get([BufferId::RESIDUAL]);
    (pass.backend).embed(pass.step, pass.weights.embedding(), scale, residual)?;
    for rope in &pass.weights.ropes {
        let (frequencies, [angles]) =
            (rope.frequencies.each_ref(), pass.buffers.get([rope.angles]));
        (pass.backend).rotary_angles(pass.step, frequencies, rope.attention_factor, angles)?;
    }
    Ok(())
}

/// The final norm and the head, for the batch's output rows alone.
fn head<B: Backend>(pass: &mut Pass<B>, pending: Pending, logits: &mut B::Buffer) -> Result {
    let Weights {
        matrices, norms, ..
    } = pass.weights;
    let (id, rows) = (matrices.len() - 1, Rows::Outputs);
    pass.add_and_norm(
        pending,
        Some(norms.len() - 1),
        rows,
        BufferId::RESIDUAL,
        BufferId::NORMED,
    )?;
    let (matrix, [normed]) = (&matrices[id], pass.buffers.get([BufferId::NORMED]));
    (pass.backend).linear(pass.step, Linear { matrix, id, rows }, normed, logits)
}
