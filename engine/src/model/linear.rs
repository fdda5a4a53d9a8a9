//! A linear layer: its modules, and each shard's part of it.

use std::ops::Range;

use super::shard::{Shard, ShardAxis};
use super::{ModelConfig, Role, TensorSlice};

/// One matrix product. Modules that read the same input, such as q, k and v, are stacked in one.
pub(crate) struct LinearLayer {
    pub(crate) inputs: usize,
    /// As the checkpoint stores them.
    pub(crate) modules: Vec<Module>,
    /// Empty unless the checkpoint stores one fused module, such as `qkv_proj`. Then these are the
    /// separate modules within it, which some trainers adapt one by one.
    pub(crate) unfused: Vec<Module>,
    pub(crate) has_bias: bool,
    pub(super) role: Role,
    pub(super) axis: ShardAxis,
}

pub(crate) struct Module {
    /// As transformers names it: `model.layers.0.self_attn.q_proj`.
    pub(crate) name: String,
    /// Where its outputs start among the linear layer's.
    pub(crate) first_output: usize,
    pub(crate) outputs: usize,
}

/// What a part of a layer states about each of its linear layers.
pub(super) struct LinearSpec<'a> {
    pub(super) inputs: usize,
    /// Each part's module name and outputs. The first is the widest.
    pub(super) parts: &'a [(&'a str, usize)],
    /// The module that holds all the parts, if the checkpoint stores them as one.
    pub(super) fused_as: Option<&'a str>,
    pub(super) has_bias: bool,
    pub(super) axis: ShardAxis,
}

/// The rectangle of a module's `[outputs, inputs]` weight that one shard holds.
pub(super) struct Slice<'a> {
    pub(super) module: &'a Module,
    pub(super) rows: Range<usize>,
    pub(super) columns: Range<usize>,
    /// Whether the shard adds these rows' bias.
    pub(super) has_bias: bool,
}

impl Slice<'_> {
    /// The same rectangle in the checkpoint, for a layer that has `inputs`.
    pub(super) fn of_weight(&self, config: &ModelConfig, inputs: usize) -> TensorSlice {
        TensorSlice {
            tensor: config.weight_name(&self.module.name),
            shape: vec![self.module.outputs, inputs],
            rows: self.rows.clone(),
            columns: self.columns.clone(),
            is_transposed: false,
        }
    }
}

impl LinearLayer {
    /// `prefix` goes before each of `spec`'s module names.
    pub(super) fn new(prefix: &str, spec: LinearSpec, role: Role) -> Self {
        let module = |name: &str, first_output, outputs| Module {
            name: format!("{prefix}{name}"),
            first_output,
            outputs,
        };
        let (mut parts, mut width) = (Vec::new(), 0);
        for &(name, outputs) in spec.parts {
            parts.push(module(name, width, outputs));
            width += outputs;
        }
        let (modules, unfused) = match spec.fused_as {
            Some(name) => (vec![module(name, 0, width)], parts),
            None => (parts, Vec::new()),
        };
        Self {
            inputs: spec.inputs,
            modules,
            unfused,
            has_bias: spec.has_bias,
            role,
            axis: spec.axis,
        }
    }

    pub(crate) fn outputs(&self) -> usize {
        self.modules.iter().map(|module| module.outputs).sum()
    }

    /// The separate projections, whether or not the checkpoint fuses them.
    pub(super) fn parts(&self) -> &[Module] {
        match self.unfused.is_empty() {
            true => &self.modules,
            false => &self.unfused,
        }
    }

    /// What `shard` holds of each part. Stacked, the slices are the shard's matrix.
    pub(super) fn slices(&self, shard: Shard) -> impl Iterator<Item = Slice<'_>> {
        let (parts, inputs) = (self.parts(), self.inputs);
        parts.iter().enumerate().map(move |(index, part)| {
            let own_rows = |block| shard.range(part.outputs, parts[0].outputs, block);
            let (rows, columns) = match self.axis {
                ShardAxis::Column { block } => (own_rows(block), 0..inputs),
                ShardAxis::Replicated => (0..part.outputs, 0..inputs),
                ShardAxis::Vocabulary => (own_rows(1), 0..inputs),
                ShardAxis::Row { block } => (0..part.outputs, shard.range(inputs, inputs, block)),
            };
            // Row-parallel results are summed, so only one shard may add the bias.
            let adds_bias = shard.index == 0 || !matches!(self.axis, ShardAxis::Row { .. });
            let module = &self.modules[if self.unfused.is_empty() { index } else { 0 }];
            let offset = part.first_output - module.first_output;
            Slice {
                module,
                rows: offset + rows.start..offset + rows.end,
                columns,
                has_bias: self.has_bias && adds_bias,
            }
        })
    }
}
