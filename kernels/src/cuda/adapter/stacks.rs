//! An adapter's updates of stacks, within its block.

use bytemuck::{Pod, Zeroable};

use super::{GROUP, Layout, Part, UpdateShape, checked_rank, update_shape};
use crate::error::Result;
use crate::{LinearUpdate, LoraPair};

pub(in crate::cuda) const MAX_STACKED_PAIRS: usize = 2;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct StackEntry {
    matrices_offset: u32,
    matrices: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct MatrixEntry {
    affine_offset: u32,
    affine_outputs: u32,
    unused: [u32; 2],
    pairs: [StackedPair; MAX_STACKED_PAIRS],
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct StackedPair {
    a_offset: u32,
    b_offset: u32,
    first_rank: u32,
    end_rank: u32,
    first_output: u32,
    outputs: u32,
    scale: f32,
    unused: u32,
}

impl<'a> Layout<'a> {
    pub(super) fn add_stack(&mut self, updates: &'a [LinearUpdate]) -> Result<StackEntry> {
        if stack_shape(updates).is_none() {
            return Ok(StackEntry::zeroed());
        }
        let mut entries = Vec::with_capacity(updates.len());
        let mut latest = [StackedPair::zeroed(); MAX_STACKED_PAIRS];
        for update in updates {
            assert!(update.pairs.len() <= MAX_STACKED_PAIRS && update.replaced.is_none());
            let mut entry = MatrixEntry::zeroed();
            for (index, pair) in update.pairs.iter().enumerate() {
                latest[index] = self.add_pair(pair, latest[index])?;
                entry.pairs[index] = latest[index];
            }
            (entry.affine_offset, entry.affine_outputs) = self.add_affine(update);
            entries.push(entry);
        }
        Ok(StackEntry {
            matrices_offset: self.add_plain(&entries),
            matrices: entries.len() as u32,
        })
    }

    /// Puts `pair` into the spare ranks of its `neighbour`'s group, if it fits. Experts often have a
    /// rank of 1 or 2, and a group for each would be mostly padding.
    fn add_pair(&mut self, pair: &'a LoraPair, neighbour: StackedPair) -> Result<StackedPair> {
        let (rank, outputs) = (checked_rank(pair)?, pair.b.rows() as u32);
        let used = neighbour.end_rank as usize;
        let (first_rank, a_offset, b_offset) =
            if outputs == neighbour.outputs && used + rank <= GROUP {
                self.share(neighbour.a_offset, used, Part::A(&pair.a));
                self.share(neighbour.b_offset, used, Part::B(&pair.b));
                (used, neighbour.a_offset, neighbour.b_offset)
            } else {
                (0, self.add(Part::A(&pair.a)), self.add(Part::B(&pair.b)))
            };
        Ok(StackedPair {
            a_offset,
            b_offset,
            first_rank: first_rank as u32,
            end_rank: (first_rank + rank) as u32,
            first_output: pair.first_output as u32,
            outputs,
            scale: pair.scale,
            unused: 0,
        })
    }
}

/// What all of `updates` together ask of their stack, or `None` if they change nothing.
pub(super) fn stack_shape(updates: &[LinearUpdate]) -> Option<UpdateShape> {
    updates.iter().filter_map(update_shape).reduce(|a, b| {
        assert!(a.inputs.zip(b.inputs).is_none_or(|(a, b)| a == b));
        UpdateShape {
            inputs: a.inputs.or(b.inputs),
            min_outputs: a.min_outputs.max(b.min_outputs),
        }
    })
}
