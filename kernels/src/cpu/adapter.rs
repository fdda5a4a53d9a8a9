//! An adapter, packed for the CPU.

use std::ops::Range;

use super::isa::Line;
use super::math::{Bf16, LANES};
use super::memory::Region;
use super::packed::Packed;
use crate::error::Result;
use crate::{AdapterWeights, Affine, HostMatrix, LinearUpdate, NormWeights};

/// All of an adapter's matrices in one mapping, in the order that a step reads them.
pub struct Adapter {
    memory: Region,
    linears: Vec<Option<PackedLinear>>,
    norms: Vec<Option<NormWeights>>,
}

/// An adapter's update of one linear layer.
pub(super) struct PackedLinear {
    /// Every update's A and then the replaced outputs' weights, stacked, so that one pass over `x`
    /// serves all of them.
    pub(super) a: Packed,
    /// The outputs to replace, and the column of the shrunk activations that holds the first.
    pub(super) replaced: (Vec<u32>, usize),
    pub(super) affine: Option<Affine>,
    pub(super) updates: Vec<Update>,
    /// The panels of the result that it changes lie below this.
    pub(super) panels: usize,
    next_shrink_end: usize,
}

pub(super) struct Update {
    /// Its columns of the shrunk activations.
    pub(super) ranks: Range<usize>,
    pub(super) scale: f32,
    /// Padded in front, so that its panels line up with the base matrix's from `first_panel` on.
    pub(super) b: Packed,
    pub(super) first_panel: usize,
}

impl Adapter {
    pub(super) fn new(weights: &AdapterWeights) -> Result<Self> {
        let mut lines = 0;
        let mut linears: Vec<_> = weights
            .linears
            .iter()
            .map(|linear| PackedLinear::lay_out(linear, &mut lines))
            .collect();
        let mut end = lines;
        for layer in linears.iter_mut().flatten().rev() {
            layer.next_shrink_end = std::mem::replace(&mut end, layer.a.end());
        }
        let mut memory = Region::new(lines * size_of::<Line>(), "an adapter")?;
        for (layer, linear) in linears.iter().zip(&weights.linears) {
            let Some(layer) = layer else { continue };
            layer.a.fill_bf16(memory.as_mut_slice(), 0, stacked(linear));
            for (update, pair) in layer.updates.iter().zip(&linear.pairs) {
                update
                    .b
                    .fill_bf16(memory.as_mut_slice(), pair.first_output % LANES, [&pair.b]);
            }
        }
        Ok(Self {
            memory,
            linears,
            norms: weights.norms.clone(),
        })
    }

    pub(super) fn lines(&self) -> &[Line] {
        self.memory.as_slice()
    }

    pub(super) fn linear(&self, id: usize) -> Option<&PackedLinear> {
        self.linears.get(id)?.as_ref()
    }

    /// What is read between this layer's shrink and the next one's end: its B, and the next A.
    pub(super) fn read_after_shrink(&self, layer: &PackedLinear) -> &[Line] {
        &self.lines()[layer.a.end()..layer.next_shrink_end]
    }

    pub(super) fn norm(&self, id: usize) -> Option<&NormWeights> {
        self.norms.get(id)?.as_ref()
    }

    pub(super) fn bytes(&self) -> usize {
        let linears = self.linears.iter().flatten();
        let affine = |layer: &PackedLinear| {
            layer
                .affine
                .as_ref()
                .map_or(0, |affine| 2 * affine.gain.len())
        };
        let norm = |norm: &NormWeights| norm.weight.len() + norm.bias.as_ref().map_or(0, Vec::len);
        let words = linears
            .map(|layer| layer.replaced.0.len() + affine(layer))
            .chain(self.norms.iter().flatten().map(norm));
        size_of_val(self.lines()) + size_of::<f32>() * words.sum::<usize>()
    }
}

/// The parts of [`PackedLinear::a`].
fn stacked(linear: &LinearUpdate) -> impl Iterator<Item = &HostMatrix> {
    let replaced = linear.replaced.iter().map(|replaced| &replaced.weights);
    linear.pairs.iter().map(|pair| &pair.a).chain(replaced)
}

impl PackedLinear {
    /// Places the layer's matrices from line `next` on, and moves `next` past them.
    fn lay_out(linear: &LinearUpdate, next: &mut usize) -> Option<Self> {
        let mut place = |outputs, inputs| {
            let packed = Packed::new::<Bf16>(*next, outputs, inputs);
            *next = packed.end();
            packed
        };
        let inputs = stacked(linear).next().map_or(0, HostMatrix::columns);
        let a = place(stacked(linear).map(HostMatrix::rows).sum(), inputs);
        let mut ranks = 0..0;
        let updates = linear.pairs.iter().map(|pair| {
            ranks = ranks.end..ranks.end + pair.a.rows();
            Update {
                ranks: ranks.clone(),
                scale: pair.scale,
                b: place(pair.first_output % LANES + pair.b.rows(), pair.a.rows()),
                first_panel: pair.first_output / LANES,
            }
        });
        let updates = updates.collect();
        let replaced = linear
            .replaced
            .as_ref()
            .map_or_else(Vec::new, |replaced| replaced.outputs.clone());
        let ends = linear
            .pairs
            .iter()
            .map(|pair| pair.first_output + pair.b.rows());
        let ends = ends
            .chain(replaced.last().map(|&output| output as usize + 1))
            .chain(linear.affine.as_ref().map(|affine| affine.gain.len()));
        let panels = ends.max()?.div_ceil(LANES);
        Some(Self {
            a,
            replaced: (replaced, ranks.end),
            affine: linear.affine.clone(),
            updates,
            panels,
            next_shrink_end: 0,
        })
    }
}
