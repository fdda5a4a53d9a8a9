//! Recurrent layers, which keep a state of fixed size in place of keys and values.

use crate::{Backend, Norm, StateShape};

/// A short causal convolution, a linear recurrence and a gated norm.
///
/// The convolution gives each channel `silu(Σⱼ weight[j] · x[t − (width − 1) + j] + bias)`, with
/// zeros before position 0. Its channels are the queries, keys and values, and each key head serves
/// a run of value heads. Each value head has a `[key_size, value_size]` state `S`, which starts as
/// zeros. With `Δ = softplus(a + dt_bias)` and `decay = exp(−exp(a_log) · Δ)`, [`Rule`] says the rest.
pub struct Recurrence<'a, B: Backend> {
    /// Its index among the pool's [recurrent layers](crate::RecurrentLayers).
    pub layer: usize,
    pub rule: Rule,
    /// `[channels, conv_width]`
    pub conv_weight: &'a B::Vector,
    pub conv_bias: Option<&'a B::Vector>,
    /// One for each value head.
    pub a_log: &'a B::Vector,
    /// One for each value head.
    pub dt_bias: &'a B::Vector,
    /// Mamba-2's `D`: one for each value head.
    pub skip: Option<&'a B::Vector>,
    /// An RMS norm with no bias.
    pub norm: &'a Norm<B>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Rule {
    /// The gated delta net. A row of inputs is `[q, k, v, z, b, a]`, with one `b` and one `a` for
    /// each value head. Each `q` and `k` is divided by `√(Σx² + 10⁻⁶)`, and `q` by `√key_size` too.
    ///
    /// ```text
    /// S ← decay · S;  S ← S + k ⊗ sigmoid(b) · (v − kᵀS);  out = norm(qᵀS) · silu(z)
    /// ```
    /// The norm is one value head wide.
    GatedDelta,
    /// Mamba-2, whose `x`, `B` and `C` are `v`, `k` and `q`. A row of inputs is `[z, v, k, q, a]`.
    /// `Δ` is clamped to `time_step_limit`, in `decay` too.
    ///
    /// ```text
    /// S ← decay · S + k ⊗ Δ · v;  out = norm((qᵀS + skip · v) · silu(z))
    /// ```
    /// The norm's weight is as wide as `out`, but each key head's run is normalised by itself.
    Mamba2 { time_step_limit: [f32; 2] },
}

/// Where each part of a row starts.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Columns {
    /// These four are within the inputs. Mamba-2 has no `b`.
    pub(crate) channels: usize,
    pub(crate) z: usize,
    pub(crate) b: usize,
    pub(crate) a: usize,
    /// These three are within the convolution's channels.
    pub(crate) q: usize,
    pub(crate) k: usize,
    pub(crate) v: usize,
}

impl Rule {
    /// The width of a row of inputs.
    pub fn inputs(self, shape: StateShape) -> usize {
        self.columns(shape).a + shape.value_heads
    }

    pub(crate) fn columns(self, shape: StateShape) -> Columns {
        let (keys, values, channels) = (shape.keys(), shape.values(), shape.channels());
        match self {
            Self::GatedDelta => Columns {
                channels: 0,
                z: channels,
                b: channels + values,
                a: channels + values + shape.value_heads,
                q: 0,
                k: keys,
                v: 2 * keys,
            },
            Self::Mamba2 { .. } => Columns {
                channels: values,
                z: 0,
                b: 0,
                a: values + channels,
                q: values + keys,
                k: values,
                v: 0,
            },
        }
    }

    /// How many outputs are normalised together.
    pub(crate) fn norm_run(self, shape: StateShape) -> usize {
        match self {
            Self::GatedDelta => shape.value_size,
            Self::Mamba2 { .. } => shape.values() / shape.key_heads,
        }
    }
}
