//! A routing's lists on the device, and the launches that fill and combine them.

use std::sync::Arc;

use super::{COMBINE_THREADS, GroupedKernels};
use crate::cuda::Cuda;
use crate::cuda::context::Context;
use crate::cuda::memory::{Allocation, NULL, Scratch};
use crate::cuda::step::Step;
use crate::cuda::tensor::{Buffer, Vector};
use crate::cuda::tiles::{TALL_SIDE, TILE_BYTES};
use crate::error::Result;
use crate::{KernelError, MAX_EXPERTS, MAX_TOP_K, Router, RoutingShape, Rows, Scoring};

/// The most slots of a tile, for each of the two kernels that multiply.
pub(super) const SHORT_SLOTS: usize = 16;
const TALL_SLOTS: usize = TALL_SIDE;
const RUN_SLOTS: usize = 16;
/// The sizes of the kernels' `Slot` and `Run`.
const SLOT_BYTES: usize = 8;
const RUN_BYTES: usize = 16;
/// CUDA's limit on the height of a grid.
const MAX_TILES: usize = 65_535;

pub struct Routing {
    pub(super) shape: RoutingShape,
    pub(super) rows: usize,
    /// For each slot, its matrix and its weight.
    choices: Allocation,
    weights: Allocation,
    pub(super) sorted: Allocation,
    pub(super) tiles: Allocation,
    pub(super) runs: Allocation,
    /// What the latest sort made of those three.
    pub(super) lists: Lists,
    /// A copy of a product's inputs, where its slots do not start on 16 bytes.
    pub(super) aligned: Scratch,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Lists {
    /// The [`Step::serial`] that they are for.
    pub serial: u64,
    /// These three count padding and empty pieces too.
    pub rows: usize,
    pub tiles: usize,
    pub runs: usize,
    pub tile_slots: usize,
}

/// The length of a list of tiles or runs, as `most_pieces` in kernels/cuda/slots.cuh has it.
fn most_pieces(matrices: usize, slots: usize, size: usize, short_pieces: usize) -> usize {
    slots.min(slots / size + matrices * short_pieces)
}

impl Routing {
    pub(in crate::cuda) fn new(
        context: &Arc<Context>,
        rows: usize,
        shape: RoutingShape,
    ) -> Result<Self> {
        let slots = rows * shape.slots();
        if most_pieces(shape.matrices(), slots, TALL_SLOTS, 1) > MAX_TILES {
            return Err(KernelError::Unsupported(format!(
                "steps of {rows} tokens are too large for this model on a GPU; make them smaller"
            )));
        }
        let allocate = |bytes| Allocation::new(context, bytes, "the routing of experts");
        let choices = allocate(slots * size_of::<u32>())?;
        // Heads keep these choices for good.
        choices.write(0, &Vec::from_iter(0..shape.slots() as u32).repeat(rows))?;
        let tiles = most_pieces(shape.matrices(), slots, SHORT_SLOTS, 1);
        Ok(Self {
            shape,
            rows,
            choices,
            weights: allocate(slots * size_of::<f32>())?,
            sorted: allocate(slots * SLOT_BYTES)?,
            tiles: allocate(tiles * TILE_BYTES)?,
            runs: allocate(slots * RUN_BYTES)?,
            lists: Lists::default(),
            aligned: Scratch::default(),
        })
    }

    /// How many rows an operation on `buffers` covers, padding included.
    fn rows(&self, step: &Step, buffers: &[&Buffer]) -> usize {
        assert!(step.plan.live_rows[Rows::All as usize] <= self.rows);
        step.rows(Rows::All, buffers).min(self.rows)
    }
}

impl GroupedKernels {
    pub(in crate::cuda) fn route(
        &self,
        step: &Step,
        router: &Router<'_, Cuda>,
        logits: &Buffer,
        routing: &mut Routing,
    ) -> Result<()> {
        let (experts, top_k) = (routing.shape.matrices(), routing.shape.slots());
        assert!(logits.width == experts && experts <= MAX_EXPERTS);
        assert!(top_k <= experts.min(MAX_TOP_K));
        let [choice_bias, expert_scales] =
            [router.choice_bias, router.expert_scales].map(|vector| {
                assert!(vector.is_none_or(|vector| vector.length == experts));
                vector.map_or(NULL, Vector::address)
            });
        let (groups, kept) = (router.groups).map_or((1, 1), |groups| (groups.count, groups.kept));
        // SAFETY: the list matches the kernel's parameters.
        unsafe {
            self.route.launch(
                step.stream,
                [routing.rows(step, &[logits]), 1],
                [
                    &logits.floats(),
                    &experts,
                    &top_k,
                    &(router.scoring == Scoring::Softmax),
                    &choice_bias,
                    &groups,
                    &kept,
                    &router.renormalize,
                    &router.scale,
                    &expert_scales,
                    &routing.choices.address(),
                    &routing.weights.address(),
                ],
            )
        }?;
        self.sort(step, routing)
    }

    pub(super) fn sort(&self, step: &Step, routing: &mut Routing) -> Result<()> {
        let (matrices, row_slots) = (routing.shape.matrices(), routing.shape.slots());
        let rows = routing.rows(step, &[]);
        let slots = rows * row_slots;
        // Short tiles serve while a matrix needs about one, as each further one reads it again.
        let tile_slots = match slots <= matrices * SHORT_SLOTS {
            true => SHORT_SLOTS,
            false => TALL_SLOTS,
        };
        let updates_stacks = (step.adapters.iter()).filter(|adapter| adapter.has_stacks());
        let segments = match step.plan.replayable && step.plan.shape.updates_stacks {
            // A graph must be ready for more such adapters than this batch has.
            true => step.plan.shape.chunks[Rows::All as usize],
            false => updates_stacks.count(),
        };
        // SAFETY: the list matches the kernel's parameters.
        unsafe {
            self.sort.launch(
                step.stream,
                [matrices, 1],
                [
                    &routing.choices.address(),
                    &step.lists.tokens,
                    &step.lists.stack_adapters,
                    &rows,
                    &row_slots,
                    &tile_slots,
                    &segments,
                    &routing.sorted.address(),
                    &routing.tiles.address(),
                    &routing.runs.address(),
                ],
            )
        }?;
        routing.lists = Lists {
            serial: step.serial,
            rows,
            tiles: most_pieces(matrices, slots, tile_slots, 1),
            runs: match segments {
                0 => 0,
                _ => most_pieces(matrices, slots, RUN_SLOTS, segments),
            },
            tile_slots,
        };
        Ok(())
    }

    pub(in crate::cuda) fn combine(
        &self,
        step: &Step,
        routing: &Routing,
        x: &Buffer,
        out: &mut Buffer,
    ) -> Result<()> {
        let slots = routing.shape.slots();
        assert_eq!(x.width, slots * out.width);
        let runs = out.width.div_ceil(8 * COMBINE_THREADS);
        // SAFETY: the list matches the kernel's parameters.
        unsafe {
            self.combine.launch(
                step.stream,
                [routing.rows(step, &[x, out]), runs],
                [
                    &routing.weights.address(),
                    &slots,
                    &x.floats(),
                    &out.address(),
                    &out.is_full(),
                    &out.width,
                ],
            )
        }
    }
}
