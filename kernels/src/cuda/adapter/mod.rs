//! An adapter as one block of host memory, in the layout that kernels/cuda/adapter.cuh describes.
//!
//! The block holds offsets and no addresses, so a single copy puts it anywhere on the device.

mod stacks;

use bytemuck::{Pod, Zeroable};

pub(super) use stacks::MAX_STACKED_PAIRS;

use super::tensor::Encoder;
use crate::error::Result;
use crate::{AdapterWeights, Dtype, HostMatrix, KernelError, LinearUpdate, LoraPair};
use stacks::stack_shape;

pub(super) const MAX_RANK: usize = 512;
pub(super) const MAX_UPDATES: usize = 4;
/// The ranks in a group.
const GROUP: usize = 8;
/// The inputs in a step of A, and the outputs in a tile of B.
const SPAN: usize = 32;
/// The elements that a lane loads at once, and the unit of every offset.
const LANE: usize = 8;
/// The elements that a warp loads at once.
const FRAGMENT: usize = GROUP * SPAN;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Header {
    norms_offset: u32,
    norm_count: u32,
    stacks_offset: u32,
    stack_count: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Update {
    b_offset: u32,
    first_group: u32,
    groups: u32,
    first_output: u32,
    outputs: u32,
    scale: f32,
    unused: [u32; 2],
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct LinearEntry {
    a_offset: u32,
    groups: u32,
    affine_offset: u32,
    affine_outputs: u32,
    replaced_offset: u32,
    replaced_outputs_offset: u32,
    replaced: u32,
    unused: u32,
    updates: [Update; MAX_UPDATES],
}

/// What the update of a linear layer asks of the buffers.
#[derive(Clone, Copy)]
pub(super) struct UpdateShape {
    /// `None` for an update that reads no input.
    pub inputs: Option<usize>,
    pub min_outputs: usize,
}

pub struct Adapter {
    block: Vec<u16>,
    /// For each linear layer, or `None` where the adapter leaves it alone.
    pub(super) update_shapes: Vec<Option<UpdateShape>>,
    /// The same for each stack.
    pub(super) stack_shapes: Vec<Option<UpdateShape>>,
    pub(super) replaces_outputs: bool,
    pub(super) has_norms: bool,
}

enum Part<'a> {
    A(&'a HostMatrix),
    B(&'a HostMatrix),
    Plain(Vec<u16>),
}

/// The block's parts and where they go, worked out before the block is allocated.
struct Layout<'a> {
    /// With the element that each starts at, and its first rank there.
    parts: Vec<(usize, usize, Part<'a>)>,
    end: usize,
}

impl<'a> Layout<'a> {
    /// Parts start on a whole fragment, so that a warp's load covers whole cache lines.
    fn next_offset(&self) -> u32 {
        (self.end.next_multiple_of(FRAGMENT) / LANE) as u32
    }

    fn add(&mut self, part: Part<'a>) -> u32 {
        let (offset, start) = (self.next_offset(), self.end.next_multiple_of(FRAGMENT));
        self.end = start
            + match &part {
                Part::A(a) => a.rows().next_multiple_of(GROUP) * a.columns().next_multiple_of(SPAN),
                Part::B(b) => b.rows().next_multiple_of(SPAN) * b.columns().next_multiple_of(GROUP),
                Part::Plain(elements) => elements.len(),
            };
        self.parts.push((start, 0, part));
        offset
    }

    /// Puts `part` into the ranks from `first_rank` on, which the part at `offset` left as padding.
    fn share(&mut self, offset: u32, first_rank: usize, part: Part<'a>) {
        self.parts.push((offset as usize * LANE, first_rank, part));
    }

    /// Its offset, and how many outputs it has.
    fn add_affine(&mut self, linear: &LinearUpdate) -> (u32, u32) {
        linear.affine.as_ref().map_or((0, 0), |affine| {
            let both = affine.gain.iter().zip(&affine.shift);
            let both: Vec<[f32; 2]> = both.map(|(&gain, &shift)| [gain, shift]).collect();
            (self.add_plain(&both), both.len() as u32)
        })
    }

    fn add_plain<T: Pod>(&mut self, values: &[T]) -> u32 {
        self.add(Part::Plain(bytemuck::cast_slice(values).to_vec()))
    }

    fn add_linear(&mut self, linear: &'a LinearUpdate) -> Result<LinearEntry> {
        assert!(linear.pairs.len() <= MAX_UPDATES);
        let mut entry = LinearEntry {
            a_offset: self.next_offset(),
            ..LinearEntry::zeroed()
        };
        for pair in &linear.pairs {
            self.add(Part::A(&pair.a));
        }
        for (update, pair) in entry.updates.iter_mut().zip(&linear.pairs) {
            let rank = checked_rank(pair)?;
            *update = Update {
                b_offset: self.add(Part::B(&pair.b)),
                first_group: entry.groups,
                groups: rank.div_ceil(GROUP) as u32,
                first_output: pair.first_output as u32,
                outputs: pair.b.rows() as u32,
                scale: pair.scale,
                unused: [0; 2],
            };
            entry.groups += update.groups;
        }
        (entry.affine_offset, entry.affine_outputs) = self.add_affine(linear);
        if let Some(replaced) = &linear.replaced {
            assert_eq!(replaced.outputs.len(), replaced.weights.rows());
            entry.replaced_offset = self.add(Part::A(&replaced.weights));
            entry.replaced_outputs_offset = self.add_plain(&replaced.outputs);
            entry.replaced = replaced.outputs.len() as u32;
        }
        Ok(entry)
    }
}

fn checked_rank(pair: &LoraPair) -> Result<usize> {
    let rank = pair.a.rows();
    assert_eq!(pair.b.columns(), rank);
    if rank > MAX_RANK {
        return Err(KernelError::Unsupported(format!(
            "the adapter has rank {rank}, but the CUDA back end takes ranks up to {MAX_RANK}"
        )));
    }
    Ok(rank)
}

fn update_shape(linear: &LinearUpdate) -> Option<UpdateShape> {
    let (pairs, replaced) = (linear.pairs.iter(), linear.replaced.iter());
    let readers =
        (pairs.clone().map(|pair| &pair.a)).chain(replaced.clone().map(|rows| &rows.weights));
    let inputs = readers.map(HostMatrix::columns).reduce(|inputs, other| {
        assert_eq!(inputs, other);
        inputs
    });
    let ends = (pairs.map(|pair| pair.first_output + pair.b.rows()))
        .chain(
            replaced
                .flat_map(|rows| &rows.outputs)
                .map(|&output| output as usize + 1),
        )
        .chain(linear.affine.iter().map(|affine| affine.gain.len()));
    ends.max().map(|min_outputs| UpdateShape {
        inputs,
        min_outputs,
    })
}

impl Adapter {
    pub(super) fn bytes(&self) -> &[u8] {
        bytemuck::cast_slice(&self.block)
    }

    pub(super) fn has_stacks(&self) -> bool {
        self.stack_shapes.iter().any(Option::is_some)
    }

    pub(super) fn pack(dtype: Dtype, weights: &AdapterWeights) -> Result<Self> {
        let AdapterWeights {
            linears,
            stacks,
            norms,
        } = weights;
        let mut layout = Layout {
            parts: Vec::new(),
            end: (size_of::<Header>() + linears.len() * size_of::<LinearEntry>()) / 2,
        };
        let entries = linears.iter().map(|linear| layout.add_linear(linear));
        let entries = entries.collect::<Result<Vec<LinearEntry>>>()?;
        let norm_entries = norms.iter().map(|norm| {
            let vectors = norm
                .as_ref()
                .map(|norm| [Some(&norm.weight), norm.bias.as_ref()]);
            (vectors.unwrap_or_default())
                .map(|values| values.map_or(0, |values| layout.add_plain(values)))
        });
        let norm_entries: Vec<[u32; 2]> = norm_entries.collect();
        let stack_entries = stacks.iter().map(|updates| layout.add_stack(updates));
        let stack_entries = stack_entries.collect::<Result<Vec<_>>>()?;
        let header = Header {
            norms_offset: layout.add_plain(&norm_entries),
            norm_count: norm_entries.len() as u32,
            stacks_offset: layout.add_plain(&stack_entries),
            stack_count: stack_entries.len() as u32,
        };
        if layout.end / LANE > u32::MAX as usize {
            let message = "the CUDA back end takes adapters of up to 64 GiB";
            return Err(KernelError::Unsupported(message.into()));
        }

        let mut block = vec![0u16; layout.end.next_multiple_of(FRAGMENT)];
        let head = [bytemuck::bytes_of(&header), bytemuck::cast_slice(&entries)].concat();
        bytemuck::cast_slice_mut(&mut block)[..head.len()].copy_from_slice(&head);
        let encoder = &mut Encoder::new(dtype);
        for (start, first_rank, part) in &layout.parts {
            let out = &mut block[*start..];
            match part {
                Part::A(a) => pack_a(encoder, a, *first_rank, out)?,
                Part::B(b) => pack_b(encoder, b, *first_rank, out)?,
                Part::Plain(elements) => out[..elements.len()].copy_from_slice(elements),
            }
        }
        Ok(Self {
            block,
            update_shapes: linears.iter().map(update_shape).collect(),
            stack_shapes: stacks.iter().map(|updates| stack_shape(updates)).collect(),
            replaces_outputs: linears.iter().any(|linear| linear.replaced.is_some()),
            has_norms: norms.iter().any(Option::is_some),
        })
    }
}

fn pack_a(encoder: &mut Encoder, a: &HostMatrix, first_rank: usize, out: &mut [u16]) -> Result<()> {
    let steps = a.columns().div_ceil(SPAN);
    let mut row = vec![0; steps * SPAN];
    for rank in first_rank..first_rank + a.rows() {
        encoder.row(a, rank - first_rank, &mut row)?;
        for (step, inputs) in row.chunks(SPAN).enumerate() {
            let at = (rank / GROUP * steps + step) * FRAGMENT + rank % GROUP * SPAN;
            out[at..][..SPAN].copy_from_slice(inputs);
        }
    }
    Ok(())
}

fn pack_b(encoder: &mut Encoder, b: &HostMatrix, first_rank: usize, out: &mut [u16]) -> Result<()> {
    let groups = (first_rank + b.columns()).div_ceil(GROUP);
    let mut row = vec![0; groups * GROUP];
    for output in 0..b.rows() {
        encoder.row(b, output, &mut row[first_rank..])?;
        // output = 32·tile + 8(g/2) + 2j + g%2
        let (tile, g, j) = (
            output / SPAN,
            output % SPAN / 8 * 2 + output % 2,
            output % 8 / 2,
        );
        for (index, ranks) in row.as_chunks::<2>().0.iter().enumerate() {
            let (group, t) = (index / 4, index % 4);
            let at = (tile * groups + group) * FRAGMENT + (4 * g + t) * LANE + 2 * j;
            // The zeros of `row` must leave the ranks of a part that shares this place.
            out[at] |= ranks[0];
            out[at + 1] |= ranks[1];
        }
    }
    Ok(())
}
