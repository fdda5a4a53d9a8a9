//! A layer is a list of *blocks*. A block adds one or two *branches* to the residual, and a branch is
//! a part with its norms. So the usual layer is two blocks of one branch: attention, then an MLP.
//!
//! Each shard of a tensor-parallel model computes one term of a part's output. The terms are summed
//! just before the first norm that needs them, which is once for most blocks.

use loraloom_kernels::{Backend, Precision, Rows};

use super::{Part, PartConfig};
use crate::model::buffers::BufferId;
use crate::model::builder::LayoutBuilder;
use crate::model::pass::{Pass, Pending, Result};

#[derive(Debug, Clone)]
pub(crate) struct LayerConfig {
    pub(in crate::model) blocks: Vec<BlockConfig>,
    /// A tensor of one value, which multiplies the residual after the last block.
    pub(in crate::model) scalar: Option<&'static str>,
}

#[derive(Debug, Clone)]
pub(in crate::model) struct BlockConfig {
    /// One, or two that run on the same residual.
    pub(in crate::model) branches: Vec<BranchConfig>,
    /// A norm of the branches' sum.
    pub(in crate::model) sum_norm: Option<&'static str>,
}

#[derive(Debug, Clone)]
pub(in crate::model) struct BranchConfig {
    pub(in crate::model) input: Input<&'static str>,
    pub(in crate::model) part: PartConfig,
    pub(in crate::model) output_norm: Option<&'static str>,
}

/// What a branch reads. A norm goes by module name in a config, and by id once it is declared.
#[derive(Debug, Clone, Copy)]
pub(in crate::model) enum Input<T> {
    /// The residual, through this norm.
    Norm(T),
    /// The residual as it is.
    Residual,
    /// What the block's first branch read.
    Shared,
}

impl LayerConfig {
    pub(in crate::model) fn new(blocks: impl IntoIterator<Item = BlockConfig>) -> Self {
        Self {
            blocks: blocks.into_iter().collect(),
            scalar: None,
        }
    }

    pub(crate) fn parts(&self) -> impl Iterator<Item = &PartConfig> {
        let branches = self.blocks.iter().flat_map(|block| &block.branches);
        branches.map(|branch| &branch.part)
    }
}

impl BlockConfig {
    /// `x += output_norm(Σ part(input))`, over one or two `parts`.
    pub(in crate::model) fn new(
        input: Input<&'static str>,
        parts: impl IntoIterator<Item = PartConfig>,
        output_norm: Option<&'static str>,
    ) -> Self {
        let inputs = std::iter::once(input).chain(std::iter::repeat(Input::Shared));
        let branches = inputs.zip(parts).map(|(input, part)| BranchConfig {
            input,
            part,
            output_norm: None,
        });
        Self {
            branches: branches.collect(),
            sum_norm: output_norm,
        }
    }
}

#[derive(Clone)]
pub(in crate::model) struct Layer {
    blocks: Vec<Block>,
    branch_scale: f32,
    scalar: Option<usize>,
}

#[derive(Clone)]
struct Block {
    branches: Vec<Branch>,
    sum_norm: Option<OutputNorm>,
}

#[derive(Clone)]
struct Branch {
    input: Input<usize>,
    part: Part,
    /// Stands in for the output of a part that is idle on this shard.
    zeros: Option<BufferId>,
    output_norm: Option<OutputNorm>,
}

/// A norm cannot work in place, so each of these has a further buffer.
#[derive(Clone, Copy)]
struct OutputNorm {
    id: usize,
    buffer: BufferId,
}

impl OutputNorm {
    fn declare(name: &str, layout: &mut LayoutBuilder) -> Self {
        let width = layout.hidden_size();
        Self {
            id: layout.norm(name, width),
            buffer: layout.buffer("output norm", width, Precision::Full),
        }
    }
}

impl Layer {
    pub(in crate::model) fn declare(config: &LayerConfig, layout: &mut LayoutBuilder) -> Self {
        let blocks = config.blocks.iter().map(|block| Block {
            branches: Vec::from_iter(block.branches.iter().map(|it| Branch::declare(it, layout))),
            sum_norm: block.sum_norm.map(|name| OutputNorm::declare(name, layout)),
        });
        Self {
            blocks: blocks.collect(),
            branch_scale: layout.config.branch_scale,
            scalar: config.scalar.map(|name| layout.scalar(name)),
        }
    }

    /// Takes what the layer before left to be added to the residual, and returns what this one does.
    pub(in crate::model) fn forward<'a, B: Backend>(
        &'a self,
        pass: &mut Pass<B>,
        mut pending: Pending<'a>,
    ) -> Result<Pending<'a>> {
        for block in &self.blocks {
            pending = Pending {
                branches: block.forward(pass, pending)?,
                branch_scale: self.branch_scale,
                scale: 1.0,
            };
        }
        pending.scale = self.scalar.map_or(1.0, |id| pass.weights.scalars[id]);
        Ok(pending)
    }
}

impl Block {
    /// Returns the buffers that hold its outputs.
    fn forward<B: Backend>(&self, pass: &mut Pass<B>, mut pending: Pending) -> Result<&[BufferId]> {
        let mut outputs = &BufferId::BRANCHES[..self.branches.len()];
        for (branch, &out) in self.branches.iter().zip(outputs) {
            branch.forward(pass, pending, out)?;
            pending = Pending::NOTHING;
        }
        if pass.is_sharded {
            outputs = self.sum_over_shards(pass, outputs)?;
        }
        let Some(OutputNorm { id, buffer }) = &self.sum_norm else {
            return Ok(outputs);
        };
        let others = Pending::sum(&outputs[1..]);
        pass.add_and_norm(others, Some(*id), Rows::All, outputs[0], *buffer)?;
        Ok(std::slice::from_ref(buffer))
    }

    /// Returns the buffers that then hold the outputs.
    fn sum_over_shards<B: Backend>(
        &self,
        pass: &mut Pass<B>,
        outputs: &'static [BufferId],
    ) -> Result<&'static [BufferId]> {
        if outputs.len() > 1 && self.branches.iter().all(Branch::gives_a_term) {
            // Adding them up first saves an all-reduce. Nothing reads the copy that this leaves.
            let (first, others) = outputs.split_at(1);
            let others = Pending::sum(others);
            pass.add_and_norm(others, None, Rows::All, first[0], BufferId::NORMED)?;
            pass.all_reduce(first[0])?;
            return Ok(first);
        }
        for (branch, &out) in self.branches.iter().zip(outputs) {
            if branch.gives_a_term() {
                pass.all_reduce(out)?;
            }
        }
        Ok(outputs)
    }
}

impl Branch {
    fn declare(config: &BranchConfig, layout: &mut LayoutBuilder) -> Self {
        let input = match config.input {
            Input::Norm(name) => Input::Norm(layout.norm(name, layout.hidden_size())),
            Input::Residual => Input::Residual,
            Input::Shared => Input::Shared,
        };
        let part = Part::declare(&config.part, layout);
        Self {
            input,
            zeros: part.is_idle().then(|| layout.zeros(layout.hidden_size())),
            part,
            output_norm: config
                .output_norm
                .map(|name| OutputNorm::declare(name, layout)),
        }
    }

    /// Whether its output is still to be summed over the shards.
    fn gives_a_term(&self) -> bool {
        self.part.is_divided() && self.output_norm.is_none()
    }

    fn forward<B: Backend>(&self, pass: &mut Pass<B>, pending: Pending, out: BufferId) -> Result {
        let (residual, x) = (BufferId::RESIDUAL, BufferId::NORMED);
        match self.input {
            Input::Norm(id) => pass.add_and_norm(pending, Some(id), Rows::All, residual, x)?,
            Input::Residual => pass.add_and_norm(pending, None, Rows::All, residual, x)?,
            Input::Shared => {}
        }
        let raw = self.output_norm.map_or(out, |norm| norm.buffer);
        match self.zeros {
            Some(zeros) => pass.copy(zeros, raw)?,
            None => self.part.forward(pass, x, raw)?,
        }
        let Some(norm) = self.output_norm else {
            return Ok(());
        };
        if self.part.is_divided() {
            pass.all_reduce(raw)?;
        }
        pass.norm(norm.id, raw, out)
    }
}
