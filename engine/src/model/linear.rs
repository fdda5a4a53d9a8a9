//! A linear layer: its modules, and one shard's part of it.

use std::ops::Range;

use super::cut::{Cut, Held};
use super::{ModelConfig, Role, TensorSlice};

/// One matrix product. Modules that read the same input, such as q, k and v, are stacked in one.
///
/// All but `cut` describe the whole layer.
pub(crate) struct LinearLayer {
    pub(crate) inputs: usize,
    /// As the checkpoint stores them.
    pub(crate) modules: Vec<Module>,
    /// Empty unless the checkpoint stores one fused module, such as `qkv_proj`. Then these are the
    /// separate modules within it, which some trainers adapt one by one.
    pub(crate) unfused: Vec<Module>,
    pub(crate) has_bias: bool,
    pub(super) role: Role,
    pub(crate) cut: Cut,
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
    /// Each part's module name and outputs.
    pub(super) parts: &'a [(&'a str, usize)],
    /// The module that holds all the parts, if the checkpoint stores them as one.
    pub(super) fused_as: Option<&'a str>,
    pub(super) has_bias: bool,
    pub(super) held: Held<'a>,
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
            cut: spec.held.cut([width, spec.inputs]),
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

    /// What the shard holds of each part. Stacked, the slices are the shard's matrix.
    pub(super) fn slices(&self) -> impl Iterator<Item = Slice<'_>> {
        self.parts()
            .iter()
            .enumerate()
            .flat_map(move |(index, part)| {
                let module = &self.modules[if self.unfused.is_empty() { index } else { 0 }];
                let offset = part.first_output - module.first_output;
                let runs = self.cut.outputs.within(part.first_output, part.outputs);
                runs.map(move |rows| Slice {
                    module,
                    rows: offset + rows.start..offset + rows.end,
                    columns: self.cut.inputs.clone(),
                    has_bias: self.has_bias && self.cut.adds_bias,
                })
            })
    }
}
