//! What a layer works with during one forward pass.

use loraloom_kernels::{
    Activation, Backend, Gate, GroupedLinear, KernelError, Linear, Residual, Rows,
};

use super::buffers::{BufferId, Buffers};
use super::weights::Weights;

pub(super) type Result<T = ()> = std::result::Result<T, KernelError>;

pub(super) struct Pass<'a, B: Backend> {
    pub(super) backend: &'a B,
    pub(super) weights: &'a Weights<B>,
    pub(super) step: &'a mut B::Step,
    pub(super) buffers: &'a mut Buffers<B>,
    pub(super) routings: &'a mut [B::Routing],
    pub(super) pool: &'a mut B::KvPool,
    pub(super) is_sharded: bool,
}

/// The outputs that are still to be added to the residual, as a [`Residual`] says. The norm kernel
/// adds them as it reads the residual, which saves a pass over it.
#[derive(Clone, Copy)]
pub(super) struct Pending<'a> {
    /// Up to two.
    pub(super) branches: &'a [BufferId],
    pub(super) branch_scale: f32,
    pub(super) scale: f32,
}

impl<'a> Pending<'a> {
    pub(super) const NOTHING: Self = Self::sum(&[]);

    pub(super) const fn sum(branches: &'a [BufferId]) -> Self {
        Self {
            branches,
            branch_scale: 1.0,
            scale: 1.0,
        }
    }
}

/// A stack's product: its id, its routing's, and its [`GroupedLinear::input_stride`].
#[derive(Clone, Copy)]
pub(super) struct Grouped {
    pub(super) stack: usize,
    pub(super) routing: usize,
    pub(super) input_stride: usize,
}

impl<B: Backend> Pass<'_, B> {
    /// `y = W x + bias`, and each row's LoRA, for the linear layer `id`.
    pub(super) fn linear(&mut self, id: usize, x: BufferId, y: BufferId) -> Result {
        let linear = Linear {
            matrix: self.weights.matrix(id),
            id,
            rows: Rows::All,
        };
        let [x, y] = self.buffers.get([x, y]);
        self.backend.linear(self.step, linear, x, y)
    }

    pub(super) fn grouped_linear(&mut self, product: Grouped, x: BufferId, y: BufferId) -> Result {
        let linear = GroupedLinear {
            stack: self.weights.stack(product.stack),
            id: product.stack,
            input_stride: product.input_stride,
        };
        let (routing, [x, y]) = (
            &mut self.routings[product.routing],
            self.buffers.get([x, y]),
        );
        (self.backend).grouped_linear(self.step, linear, routing, x, y)
    }

    pub(super) fn activate(
        &mut self,
        activation: Activation,
        slots: usize,
        x: BufferId,
        out: BufferId,
    ) -> Result {
        let [x, out] = self.buffers.get([x, out]);
        self.backend.activate(self.step, activation, slots, x, out)
    }

    /// `out = activation(gate) · x[first_column..]`
    pub(super) fn gate(
        &mut self,
        activation: Activation,
        gate: BufferId,
        (x, first_column): (BufferId, usize),
        out: BufferId,
    ) -> Result {
        let [gate, x, out] = self.buffers.get([gate, x, out]);
        let gate = Gate {
            activation,
            gate: &*gate,
            first_column,
        };
        self.backend.gate(self.step, gate, x, out)
    }

    /// Replaces `x` by its sum over the shards.
    pub(super) fn all_reduce(&mut self, x: BufferId) -> Result {
        if !self.is_sharded {
            return Ok(());
        }
        let [x] = self.buffers.get([x]);
        self.backend.all_reduce(self.step, x)
    }

    pub(super) fn copy(&mut self, x: BufferId, out: BufferId) -> Result {
        self.add_and_norm(Pending::NOTHING, None, Rows::All, x, out)
    }

    pub(super) fn norm(&mut self, id: usize, x: BufferId, out: BufferId) -> Result {
        self.add_and_norm(Pending::NOTHING, Some(id), Rows::All, x, out)
    }

    /// Adds `pending` to `x`, and normalises `rows` of the sum into `out`. With no `norm`, it copies
    /// them.
    pub(super) fn add_and_norm(
        &mut self,
        pending: Pending,
        norm: Option<usize>,
        rows: Rows,
        x: BufferId,
        out: BufferId,
    ) -> Result {
        let norm = norm.map(|id| &self.weights.norms[id]);
        let mut run = |branches: &[&B::Buffer], x, out| {
            let residual = Residual {
                branches,
                branch_scale: pending.branch_scale,
                scale: pending.scale,
            };
            self.backend.norm(self.step, norm, rows, residual, x, out)
        };
        match *pending.branches {
            [] => {
                let [x, out] = self.buffers.get([x, out]);
                run(&[], x, out)
            }
            [first] => {
                let [first, x, out] = self.buffers.get([first, x, out]);
                run(&[first], x, out)
            }
            [first, second] => {
                let [first, second, x, out] = self.buffers.get([first, second, x, out]);
                run(&[first, second], x, out)
            }
            _ => unreachable!("a block has at most two branches"),
        }
    }
}
