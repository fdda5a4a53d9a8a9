//! Per-layer embeddings, as in Gemma 4: each token has a short vector for each layer, which that
//! layer gates and adds to the residual.
//!
//! Shards divide the table by tokens, and the first also has the projection. Each layer's own two
//! matrices are small, so every shard holds them whole.

use std::f32::consts::FRAC_1_SQRT_2;

use loraloom_kernels::{Activation, Backend, Precision};

use crate::model::LinearLayer;
use crate::model::buffers::BufferId;
use crate::model::builder::LayoutBuilder;
use crate::model::config::NormConfig;
use crate::model::cut::Held;
use crate::model::pass::{Pass, Result};
use crate::model::shard::Share;

#[derive(Debug, Clone, Copy)]
pub(crate) struct PerLayerEmbeddingConfig {
    pub(crate) vocab_size: usize,
    /// Of one layer's vector.
    pub(crate) width: usize,
    pub(crate) activation: Activation,
}

impl PerLayerEmbeddingConfig {
    /// The width of all layers' vectors, and the buffer that holds them throughout a step.
    fn inputs(self, layout: &mut LayoutBuilder) -> (usize, BufferId) {
        let width = layout.config.layers.len() * self.width;
        (
            width,
            layout.buffer("per-layer inputs", width, Precision::Full),
        )
    }
}

/// Makes all layers' vectors before the first layer:
/// `(norm(projection(x) / √hidden_size) + √width · table[token]) / √2`.
#[derive(Clone)]
pub(in crate::model) struct PerLayerEmbedding {
    projection: usize,
    norm: usize,
    table_scale: f32,
    inputs: BufferId,
    /// Stands in for the projection on every shard but the first.
    zeros: Option<BufferId>,
}

impl PerLayerEmbedding {
    /// Returns its table too.
    pub(in crate::model) fn declare(
        config: PerLayerEmbeddingConfig,
        layout: &mut LayoutBuilder,
    ) -> (LinearLayer, Self) {
        let (hidden, (width, inputs)) = (layout.hidden_size(), config.inputs(layout));
        let norm = NormConfig {
            // Dividing a norm's input by √hidden is the same as multiplying its epsilon by hidden.
            epsilon: layout.config.norm.epsilon * hidden as f32,
            weight_scale: FRAC_1_SQRT_2,
            ..layout.config.norm
        };
        let table = layout.table(
            "model.embed_tokens_per_layer",
            [config.vocab_size, width],
            false,
        );
        let projects = layout.shard.is_first();
        let outputs = Share {
            own: 0..if projects { width } else { 0 },
            whole: width,
        };
        let embedding = Self {
            projection: layout.part_of_projection(
                "model.per_layer_model_projection",
                [width, hidden],
                false,
                Held::Outputs(&[outputs]),
            ),
            zeros: (!projects).then(|| layout.zeros(width)),
            norm: layout.norm_with("model.per_layer_projection_norm", config.width, norm),
            table_scale: (config.width as f32).sqrt() * FRAC_1_SQRT_2,
            inputs,
        };
        (table, embedding)
    }

    pub(in crate::model) fn forward<B: Backend>(&self, pass: &mut Pass<B>) -> Result {
        match self.zeros {
            Some(zeros) => pass.copy(zeros, self.inputs)?,
            None => self.project(pass)?,
        }
        if let Some(table) = &pass.weights.per_layer_table {
            let [inputs] = pass.buffers.get([self.inputs]);
            (pass.backend).add_embedding(pass.step, table, self.table_scale, inputs)?;
        }
        pass.all_reduce(self.inputs)
    }

    fn project<B: Backend>(&self, pass: &mut Pass<B>) -> Result {
        pass.copy(BufferId::RESIDUAL, BufferId::NORMED)?;
        pass.linear(self.projection, BufferId::NORMED, self.inputs)?;
        let [inputs] = pass.buffers.get([self.inputs]);
        (pass.backend).norm_runs(pass.step, &pass.weights.norms[self.norm], inputs)
    }
}

/// One layer's branch: `projection(activation(gate(x)) · its vector)`.
#[derive(Clone)]
pub(super) struct PerLayerInput {
    activation: Activation,
    gate_proj: usize,
    out_proj: usize,
    /// With this layer's first column.
    inputs: (BufferId, usize),
    gate: BufferId,
    gated: BufferId,
}

impl PerLayerInput {
    pub(super) fn declare(config: PerLayerEmbeddingConfig, layout: &mut LayoutBuilder) -> Self {
        let (hidden, width) = (layout.hidden_size(), config.width);
        let layer = layout.layer.expect("parts are within layers");
        Self {
            activation: config.activation,
            gate_proj: layout.projection("per_layer_input_gate", [width, hidden], false),
            out_proj: layout.projection("per_layer_projection", [hidden, width], false),
            inputs: (config.inputs(layout).1, layer * width),
            gate: layout.buffer("gate", width, Precision::Full),
            gated: layout.buffer("activated", width, Precision::Model),
        }
    }

    pub(super) fn forward<B: Backend>(
        &self,
        pass: &mut Pass<B>,
        x: BufferId,
        out: BufferId,
    ) -> Result {
        pass.linear(self.gate_proj, x, self.gate)?;
        pass.gate(self.activation, self.gate, self.inputs, self.gated)?;
        pass.linear(self.out_proj, self.gated, out)
    }
}
