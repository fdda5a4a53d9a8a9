//! Fills a step: first with a token of every decoding sequence, and then with prompts, tenant by
//! tenant.

use std::ops::Range;

use super::tenants::TenantId;
use super::{Scheduler, SequenceId};
use crate::adapter::AdapterId;
use crate::runner::Readiness;

/// One sequence's share of a step.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Chunk {
    pub(crate) id: SequenceId,
    pub(crate) adapter: Option<AdapterId>,
    pub(crate) positions: Range<usize>,
    /// The last of `positions`, whose logits are wanted. There may be none.
    pub(crate) outputs: Range<usize>,
    /// How many of both, at the end, hold draft tokens.
    pub(crate) drafted: usize,
    /// Whether it takes longrope's long factors.
    pub(crate) long_rope: bool,
}

impl Chunk {
    /// The end of its positions whose tokens are known.
    pub(crate) fn draft_start(&self) -> usize {
        self.positions.end - self.drafted
    }
}

/// A step being filled.
pub(super) struct Plan {
    chunks: Vec<Chunk>,
    rows_left: usize,
    outputs_left: usize,
    /// Once a sequence waits for pages or a batch slot, no later one may start. Otherwise its room
    /// might never come.
    is_full: bool,
    /// The same for the device's adapter memory, and later sequences with adapters.
    lacks_adapter_memory: bool,
}

impl Plan {
    /// Takes back the room of a sequence that has been preempted.
    pub(super) fn withdraw(&mut self, id: SequenceId) {
        for chunk in self.chunks.extract_if(.., |chunk| chunk.id == id) {
            self.rows_left += chunk.positions.len();
            self.outputs_left += chunk.outputs.len();
        }
    }
}

impl Scheduler {
    /// The next step's chunks, with those of one adapter together. Empty when nothing can run.
    ///
    /// `prepare` is asked about a sequence's adapter just before the sequence would start.
    pub(crate) fn plan(
        &mut self,
        mut prepare: impl FnMut(SequenceId, AdapterId) -> Readiness,
    ) -> Vec<Chunk> {
        self.tenants.remove_idle();
        self.grow_or_preempt();
        let mut plan = Plan {
            chunks: Vec::new(),
            rows_left: self.config.limits.rows,
            outputs_left: self.config.limits.output_rows,
            is_full: false,
            lacks_adapter_memory: false,
        };
        let tenants = self.tenants.by_priority();
        let running = (tenants.iter()).flat_map(|&tenant| &self.tenants[tenant].running);
        let (decoding, prefilling): (Vec<SequenceId>, Vec<_>) =
            running.partition(|id| self.sequences[id].is_decoding());
        decoding
            .iter()
            .for_each(|&id| self.add_chunk(&mut plan, id));
        if !decoding.is_empty() {
            plan.rows_left = plan.rows_left.min(self.config.prompt_rows);
        }
        for tenant in tenants {
            for &id in &prefilling {
                // It may have been preempted for an earlier tenant.
                if self.tenants[tenant].running.contains(&id) {
                    self.add_chunk(&mut plan, id);
                }
            }
            self.start_waiting(tenant, &mut plan, &mut prepare);
        }
        self.add_snapshots(&plan.chunks);
        plan.chunks.sort_by_key(|chunk| chunk.adapter);
        plan.chunks
    }

    /// Starts the tenant's waiting sequences in arrival order, until one cannot start. Choices that
    /// wait for their prompt are passed over, but batch slots are kept for them.
    fn start_waiting(
        &mut self,
        tenant: TenantId,
        plan: &mut Plan,
        prepare: &mut impl FnMut(SequenceId, AdapterId) -> Readiness,
    ) {
        let (mut next, mut kept_slots) = (0, 0);
        while !plan.is_full
            && plan.rows_left > 0
            && (kept_slots == 0 || self.running() + kept_slots < self.config.limits.sequences)
            && let Some(&id) = self.tenants[tenant].waiting.range(next..).next()
        {
            next = id + 1;
            if self.waits_for_prompt(id) {
                kept_slots += 1;
                continue;
            }
            let adapter = self.sequences[&id].adapter;
            if self.waits_for_own_tenant(id) || (adapter.is_some() && plan.lacks_adapter_memory) {
                return;
            }
            match adapter.map_or(Readiness::Ready, |adapter| prepare(id, adapter)) {
                Readiness::Ready if self.admit(id, plan) => self.add_chunk(plan, id),
                Readiness::Ready => plan.is_full = true,
                Readiness::Loading => return,
                Readiness::NoRoom => {
                    plan.lacks_adapter_memory = true;
                    return;
                }
            }
        }
    }

    /// Adds as much of the sequence as the plan has room for.
    fn add_chunk(&self, plan: &mut Plan, id: SequenceId) {
        let sequence = &self.sequences[&id];
        let start = sequence.pages.computed;
        let end = (sequence.tokens)
            .min(start + plan.rows_left)
            .min(sequence.next_output + plan.outputs_left);
        let (positions, outputs) = (start..end, sequence.next_output.min(end)..end);
        if !positions.is_empty() && !sequence.is_held {
            plan.rows_left -= positions.len();
            plan.outputs_left -= outputs.len();
            plan.chunks.push(Chunk {
                id,
                adapter: sequence.adapter,
                positions,
                outputs,
                drafted: 0,
                long_rope: sequence.long_rope,
            });
        }
    }
}
