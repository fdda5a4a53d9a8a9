//! Grouped products, in which each row meets several matrices out of a *stack*: the experts that a
//! router chose for it, or one for each head.
//!
//! A row has a *slot* for each of its matrices, and a buffer holds a row's slots side by side. A
//! *routing* says which matrix each slot takes.

use crate::Backend;

pub const MAX_EXPERTS: usize = 1024;
pub const MAX_TOP_K: usize = 32;

/// `count` matrices of one shape.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct StackShape {
    pub count: usize,
    pub outputs: usize,
    pub inputs: usize,
    pub has_bias: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RoutingShape {
    /// [`Backend::route`] gives each row `top_k` different experts.
    Experts { experts: usize, top_k: usize },
    /// Each row has this many slots, and slot `i` always takes matrix `i`.
    Heads(usize),
}

impl RoutingShape {
    /// How many matrices its stacks have.
    pub fn matrices(self) -> usize {
        match self {
            Self::Experts { experts, .. } => experts,
            Self::Heads(heads) => heads,
        }
    }

    pub fn slots(self) -> usize {
        match self {
            Self::Experts { top_k, .. } => top_k,
            Self::Heads(heads) => heads,
        }
    }
}

/// `y[slot] = W x[slot] + bias` for the slot's matrix, and then the row's adapter's update of that
/// matrix. Only the matrices that some slot takes are read.
pub struct GroupedLinear<'a, B: Backend> {
    pub stack: &'a B::Stack,
    /// Selects each adapter's [updates](crate::AdapterWeights::stacks) of this stack.
    pub id: usize,
    /// The columns from one slot's inputs to the next one's. With 0, all of a row's slots read the
    /// same inputs.
    pub input_stride: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scoring {
    Softmax,
    Sigmoid,
}

/// Divides the experts into `count` equal runs, of at least two. A run's score is the sum of its two
/// best experts', and only the `kept` best runs' experts can be chosen.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ExpertGroups {
    pub count: usize,
    pub kept: usize,
}

/// Turns a row's logits into scores, and chooses the best experts, the lower index first where they
/// tie. A chosen expert's weight is its score, times the factors below.
///
/// Logits that are not finite still choose different experts that exist, with weights that may be
/// NaN.
pub struct Router<'a, B: Backend> {
    pub scoring: Scoring,
    /// Added to each expert's score for the choice, but not for its weight.
    pub choice_bias: Option<&'a B::Vector>,
    pub groups: Option<ExpertGroups>,
    /// Whether the chosen scores are first divided by their sum plus 10⁻²⁰.
    pub renormalize: bool,
    pub scale: f32,
    /// A factor for each expert.
    pub expert_scales: Option<&'a B::Vector>,
}
