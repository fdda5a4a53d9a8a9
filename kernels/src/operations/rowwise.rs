//! The operations that treat each row by itself.

use crate::{Backend, Rows};

pub struct Linear<'a, B: Backend> {
    pub matrix: &'a B::Matrix,
    /// Selects each adapter's update of this linear layer.
    pub id: usize,
    pub rows: Rows,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NormKind {
    /// `x / √(mean(x²) + ε)`
    Rms,
    /// `(x − mean(x)) / √(variance(x) + ε)`
    Layer,
}

/// `normalised · weight + bias`
pub struct Norm<B: Backend> {
    pub kind: NormKind,
    pub epsilon: f32,
    /// Selects the weights that a segment's adapter may bring in place of these.
    pub id: usize,
    pub weight: B::Vector,
    pub bias: Option<B::Vector>,
}

/// The update of the residual that comes before a norm:
/// `x = scale · (x + branch_scale · Σ branches)`. With no branches, `x` stays as it is.
pub struct Residual<'a, B: Backend> {
    /// Up to two, of the precision of `x`.
    pub branches: &'a [&'a B::Buffer],
    pub branch_scale: f32,
    pub scale: f32,
}

impl<'a, B: Backend> Residual<'a, B> {
    pub fn sum(branches: &'a [&'a B::Buffer]) -> Self {
        Self {
            branches,
            branch_scale: 1.0,
            scale: 1.0,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Activation {
    Silu,
    /// GELU by its tanh approximation.
    GeluTanh,
    /// `max(x, 0)²`
    ReluSquared,
    Sigmoid,
    /// `g · sigmoid(alpha · g) · (u + 1)`, where `g` is the gate clamped to at most `limit`, and
    /// `u` is up clamped to `±limit`. Its input is always gated, and alternates gate and up.
    ClampedSwiglu {
        alpha: f32,
        limit: f32,
    },
}

/// `out[i] = activation(gate[i]) · x[first_column + i]`
pub struct Gate<'a, B: Backend> {
    /// Any but [`Activation::ClampedSwiglu`].
    pub activation: Activation,
    /// As wide as `out`, or one value for the whole row.
    pub gate: &'a B::Buffer,
    pub first_column: usize,
}
