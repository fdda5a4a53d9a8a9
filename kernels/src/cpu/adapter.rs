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
    sites: Vec<Option<Site>>,
    norms: Vec<Option<NormWeights>>,
}

pub(super) struct Site {
    /// Every update's A and then the replaced outputs' weights, stacked, so that one pass over `x`
    /// serves all of them.
    pub(super) a: Packed,
    /// The outputs to replace, and the column of the shrunk activations that holds the first.
    pub(super) replaced: (Vec<u32>, usize),
    pub(super) affine: Option<Affine>,
    pub(super) updates: Vec<Update>,
    /// The panels of the result that the site changes lie below this.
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
        let mut sites: Vec<_> = weights
            .linears
            .iter()
            .map(|linear| Site::lay_out(linear, &mut lines))
            .collect();
        let mut end = lines;
        for site in sites.iter_mut().flatten().rev() {
            site.next_shrink_end = std::mem::replace(&mut end, site.a.end());
        }
        let mut memory = Region::new(lines * size_of::<Line>(), "an adapter")?;
        for (site, linear) in sites.iter().zip(&weights.linears) {
            let Some(site) = site else { continue };
            site.a.fill_bf16(memory.as_mut_slice(), 0, stacked(linear));
            for (update, pair) in site.updates.iter().zip(&linear.pairs) {
                update
                    .b
                    .fill_bf16(memory.as_mut_slice(), pair.first_output % LANES, [&pair.b]);
            }
        }
        Ok(Self {
            memory,
            sites,
            norms: weights.norms.clone(),
        })
    }

    pub(super) fn lines(&self) -> &[Line] {
        self.memory.as_slice()
    }

    pub(super) fn site(&self, site: usize) -> Option<&Site> {
        self.sites.get(site)?.as_ref()
    }

    /// What is read between this site's shrink and the next one's end: its B, and the next A.
    pub(super) fn read_after_shrink(&self, site: &Site) -> &[Line] {
        &self.lines()[site.a.end()..site.next_shrink_end]
    }

    pub(super) fn norm(&self, site: usize) -> Option<&NormWeights> {
        self.norms.get(site)?.as_ref()
    }

    pub(super) fn bytes(&self) -> usize {
        let sites = self.sites.iter().flatten();
        let affine = |site: &Site| {
            site.affine
                .as_ref()
                .map_or(0, |affine| 2 * affine.gain.len())
        };
        let norm = |norm: &NormWeights| norm.weight.len() + norm.bias.as_ref().map_or(0, Vec::len);
        let words = sites
            .map(|site| site.replaced.0.len() + affine(site))
            .chain(self.norms.iter().flatten().map(norm));
        size_of_val(self.lines()) + size_of::<f32>() * words.sum::<usize>()
    }
}

/// The parts of [`Site::a`].
fn stacked(linear: &LinearUpdate) -> impl Iterator<Item = &HostMatrix> {
    let replaced = linear.replaced.iter().map(|replaced| &replaced.weights);
    linear.pairs.iter().map(|pair| &pair.a).chain(replaced)
}

impl Site {
    /// Places the site's matrices from line `next` on, and moves `next` past them.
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
