//! A stack of equal matrices for a grouped product, and the tensors that hold them.

use std::ops::Range;

use loraloom_kernels::{HostMatrix, StackShape};

use super::{Cut, LoadError, Role, TensorSlice, TensorSource};

/// All but `matrices` and `cut` describe the whole stack.
pub(crate) struct Stack {
    pub(crate) shape: StackShape,
    /// How many of its matrices one token meets.
    pub(crate) active: usize,
    /// As transformers names it: `model.layers.0.mlp.experts`.
    pub(crate) module: String,
    pub(crate) source: StackSource,
    pub(super) role: Role,
    /// The matrices that the shard holds a part of.
    pub(crate) matrices: Range<usize>,
    /// That part of each.
    pub(crate) cut: Cut,
}

pub(crate) enum StackSource {
    Experts(ExpertTensors),
    /// The rows of latent attention's up-projection that make each head's keys, transposed. They
    /// take the queries of the linear layer `query_linear` into the latent space.
    AbsorbedKeys {
        rows: HeadRows,
        query_linear: usize,
    },
    /// The rows of the same weight that make each head's values.
    Values(HeadRows),
}

/// One projection of every expert. A checkpoint stores it fused or expert by expert.
pub(crate) struct ExpertTensors {
    /// The parameter that holds all experts: `[experts, outputs, inputs]`.
    pub(crate) fused: &'static str,
    /// Whether that is `[experts, inputs, outputs]` instead.
    pub(crate) is_transposed: bool,
    /// Whether the outputs of the gate and of the up projection alternate.
    pub(crate) interleaves_gate: bool,
    /// The equally wide modules that make up one expert's matrix, as in `experts.7.up_proj`. It is
    /// empty where that is one module, which Unsloth names like `experts.gate_up_projs.7`.
    pub(crate) parts: &'static [&'static str],
}

/// Some rows of a weight that has `stride` rows for each head.
#[derive(Clone)]
pub(crate) struct HeadRows {
    pub(crate) stride: usize,
    pub(crate) within: Range<usize>,
}

impl HeadRows {
    pub(crate) fn of(&self, head: usize) -> Range<usize> {
        head * self.stride + self.within.start..head * self.stride + self.within.end
    }
}

/// A tensor's name and shape.
type Tensor = (String, Vec<usize>);

impl Stack {
    /// The tensors that hold it. `is_stored` tells whether a checkpoint has a tensor.
    pub(super) fn tensors(&self, is_stored: impl Fn(&str) -> bool) -> Vec<Tensor> {
        match &self.source {
            StackSource::Experts(experts) if self.is_fused(experts, is_stored) => {
                let weight = self.fused_weight(experts);
                [weight].into_iter().chain(self.fused_bias()).collect()
            }
            StackSource::Experts(experts) => (0..self.shape.count)
                .flat_map(|index| {
                    let weights = self.own_weights(experts, index);
                    weights.into_iter().chain(self.own_bias(experts, index))
                })
                .collect(),
            StackSource::AbsorbedKeys { rows, .. } => {
                vec![self.head_weight(rows, self.shape.outputs)]
            }
            StackSource::Values(rows) => vec![self.head_weight(rows, self.shape.inputs)],
        }
    }

    /// Of the shard's own stack.
    pub(super) fn held_shape(&self) -> StackShape {
        StackShape {
            count: self.matrices.len(),
            outputs: self.cut.outputs.len(),
            inputs: self.cut.inputs.len(),
            has_bias: self.shape.has_bias && self.cut.adds_bias,
        }
    }

    /// Where the shard's part of the matrix `index` lies, as slices whose outputs follow one another.
    pub(super) fn slices(
        &self,
        index: usize,
        is_stored: impl Fn(&str) -> bool,
    ) -> Vec<TensorSlice> {
        let (mut held, mut first) = (Vec::new(), 0);
        for whole in self.whole_slices(index, is_stored) {
            let [outputs, _] = whole.size();
            let runs = self.cut.outputs.within(first, outputs);
            held.extend(runs.map(|run| whole.part(run, self.cut.inputs.clone())));
            first += outputs;
        }
        held
    }

    fn whole_slices(&self, index: usize, is_stored: impl Fn(&str) -> bool) -> Vec<TensorSlice> {
        let slice = |(name, shape): Tensor, rows, is_transposed| TensorSlice {
            is_transposed,
            ..TensorSlice::of_rows(name, shape, rows)
        };
        match &self.source {
            StackSource::Experts(experts) if self.is_fused(experts, is_stored) => {
                let weight = self.fused_weight(experts);
                let rows = index * weight.1[1]..(index + 1) * weight.1[1];
                vec![slice(weight, rows, experts.is_transposed)]
            }
            StackSource::Experts(experts) => {
                let parts = self.own_weights(experts, index);
                let rows = 0..self.shape.outputs / parts.len();
                Vec::from_iter(parts.into_iter().map(|it| slice(it, rows.clone(), false)))
            }
            StackSource::AbsorbedKeys { rows, .. } => {
                vec![slice(
                    self.head_weight(rows, self.shape.outputs),
                    rows.of(index),
                    true,
                )]
            }
            StackSource::Values(rows) => {
                vec![slice(
                    self.head_weight(rows, self.shape.inputs),
                    rows.of(index),
                    false,
                )]
            }
        }
    }

    /// Its [slices](Self::slices) as floats.
    pub(crate) fn matrix(
        &self,
        tensors: &dyn TensorSource,
        index: usize,
    ) -> Result<Vec<HostMatrix>, LoadError> {
        let slices = self.slices(index, |name| tensors.contains(name));
        slices.iter().map(|slice| tensors.floats(slice)).collect()
    }

    /// The shard's part of the bias of the matrix `index`.
    pub(crate) fn bias(
        &self,
        tensors: &dyn TensorSource,
        index: usize,
    ) -> Result<Option<Vec<f32>>, LoadError> {
        if !self.cut.adds_bias {
            return Ok(None);
        }
        let whole = self.whole_bias(tensors, index)?;
        Ok(whole.map(|bias| self.cut.outputs.select(&bias)))
    }

    pub(crate) fn whole_bias(
        &self,
        tensors: &dyn TensorSource,
        index: usize,
    ) -> Result<Option<Vec<f32>>, LoadError> {
        let (tensor, row) = match &self.source {
            StackSource::Experts(experts) if !self.is_fused(experts, |it| tensors.contains(it)) => {
                (self.own_bias(experts, index), 0)
            }
            _ => (self.fused_bias(), index),
        };
        let Some((name, shape)) = tensor else {
            return Ok(None);
        };
        Ok(Some(tensors.rows(&name, &shape, row..row + 1)?.to_f32()))
    }

    /// If neither form is stored, this is the usual one, so that an error names its tensors.
    fn is_fused(&self, experts: &ExpertTensors, is_stored: impl Fn(&str) -> bool) -> bool {
        is_stored(&self.fused_weight(experts).0)
            || (experts.parts.is_empty() && !is_stored(&self.own_weights(experts, 0)[0].0))
    }

    pub(crate) fn fused_weight(&self, experts: &ExpertTensors) -> Tensor {
        let StackShape {
            count,
            outputs,
            inputs,
            ..
        } = self.shape;
        let shape = match experts.is_transposed {
            true => vec![count, inputs, outputs],
            false => vec![count, outputs, inputs],
        };
        (format!("{}.{}", self.module, experts.fused), shape)
    }

    pub(crate) fn fused_bias(&self) -> Option<Tensor> {
        let StackSource::Experts(experts) = &self.source else {
            return None;
        };
        let name = format!("{}.{}_bias", self.module, experts.fused);
        (self.shape.has_bias).then(|| (name, vec![self.shape.count, self.shape.outputs]))
    }

    /// Those that make up the matrix of the expert `index`, where experts are stored one by one.
    fn own_modules(&self, experts: &ExpertTensors, index: usize) -> Vec<String> {
        let module = &self.module;
        match experts.parts {
            [] => vec![format!("{module}.{}s.{index}", experts.fused)],
            parts => Vec::from_iter(parts.iter().map(|part| format!("{module}.{index}.{part}"))),
        }
    }

    fn own_weights(&self, experts: &ExpertTensors, index: usize) -> Vec<Tensor> {
        let modules = self.own_modules(experts, index);
        let shape = [self.shape.outputs / modules.len(), self.shape.inputs];
        let weight = |module| (format!("{module}.weight"), shape.into());
        modules.into_iter().map(weight).collect()
    }

    /// Only experts whose matrix is one module have biases.
    fn own_bias(&self, experts: &ExpertTensors, index: usize) -> Option<Tensor> {
        let name = || format!("{}.bias", self.own_modules(experts, index)[0]);
        (self.shape.has_bias).then(|| (name(), vec![self.shape.outputs]))
    }

    fn head_weight(&self, rows: &HeadRows, rank: usize) -> Tensor {
        (
            format!("{}.weight", self.module),
            vec![self.shape.count * rows.stride, rank],
        )
    }
}
