//! What an adapter changes, in the terms of [`Backend`](crate::Backend)'s operations.

use crate::HostMatrix;

#[derive(Debug, Clone, Default)]
pub struct AdapterWeights {
    /// By [`Linear::id`](crate::Linear::id). Linear layers past the end are unchanged.
    pub linears: Vec<LinearUpdate>,
    /// By [`GroupedLinear::id`](crate::GroupedLinear::id), and then by matrix. Stacks and matrices
    /// past the end are unchanged. No update here has `replaced`, or more than two pairs.
    pub stacks: Vec<Vec<LinearUpdate>>,
    /// By [`Norm::id`](crate::Norm::id). Norms past the end are unchanged.
    pub norms: Vec<Option<NormWeights>>,
}

/// An adapter's changes to one (possibly fused) matrix's result, applied in the order of the fields.
#[derive(Debug, Clone, Default)]
pub struct LinearUpdate {
    /// Only for a layer that runs on [`Rows::Outputs`](crate::Rows::Outputs): the head.
    pub replaced: Option<ReplacedOutputs>,
    pub affine: Option<Affine>,
    /// At most four, on disjoint outputs, each of its own rank.
    pub pairs: Vec<LoraPair>,
}

/// `y[outputs[i]] = weights[i] · x`, with no bias.
///
/// Outputs may lie past the base matrix's, within `y`. Every such output that the rest of the
/// update or sampling touches is listed here, or has an [`Affine`] gain of 0.
#[derive(Debug, Clone)]
pub struct ReplacedOutputs {
    /// Ascending; anything from one output to all.
    pub outputs: Vec<u32>,
    /// `[outputs.len(), inputs]`
    pub weights: HostMatrix,
}

/// `y[i] = gain[i] · y[i] + shift[i]`, for as many outputs as the two vectors each have. A gain of
/// 0 gives the shift alone, whatever `y[i]` held.
#[derive(Debug, Clone)]
pub struct Affine {
    pub gain: Vec<f32>,
    pub shift: Vec<f32>,
}

/// One low-rank update: `y[first_output..][..outputs] += scale · B (A x)`.
#[derive(Debug, Clone)]
pub struct LoraPair {
    /// `[rank, inputs]`
    pub a: HostMatrix,
    /// `[outputs, rank]`
    pub b: HostMatrix,
    pub scale: f32,
    /// Where this update's outputs start within a fused matrix, such as k's within q/k/v.
    pub first_output: usize,
}

/// Stands in for a norm's own weight and bias. It has a bias only where that norm does.
#[derive(Debug, Clone)]
pub struct NormWeights {
    pub weight: Vec<f32>,
    pub bias: Option<Vec<f32>>,
}

impl AdapterWeights {
    pub(crate) fn norm(&self, id: usize) -> Option<&NormWeights> {
        self.norms.get(id)?.as_ref()
    }
}
