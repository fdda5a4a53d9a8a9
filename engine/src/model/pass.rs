//! What a layer works with during one forward pass.

use loraloom_kernels::{Backend, KernelError, Linear, Rows};

use super::buffers::{BufferId, Buffers};
use super::weights::Weights;

pub(super) type Result<T = ()> = std::result::Result<T, KernelError>;

pub(super) struct Pass<'a, B: Backend> {
    pub(super) backend: &'a B,
    pub(super) weights: &'a Weights<B>,
    pub(super) step: &'a mut B::Step,
    pub(super) buffers: &'a mut Buffers<B>,
    pub(super) pool: &'a mut B::KvPool,
}

/// The outputs that are still to be added to the residual. The norm kernel adds them as it reads
/// the residual, which saves a pass over it.
#[derive(Clone, Copy)]
pub(super) enum Pending {
    Neither,
    Mixer,
    FeedForward,
    Both,
}

impl<B: Backend> Pass<'_, B> {
    /// `y = W x + bias`, and each row's LoRA, for the linear layer `id`.
    pub(super) fn linear(&mut self, id: usize, x: BufferId, y: BufferId) -> Result {
        let linear = Linear {
            matrix: &self.weights.matrices[id],
            id,
            rows: Rows::All,
        };
        let [x, y] = self.buffers.get([x, y]);
        self.backend.linear(self.step, linear, x, y)
    }

    pub(super) fn norm(&mut self, id: usize, x: BufferId, out: BufferId) -> Result {
        let (norm, [x, out]) = (&self.weights.norms[id], self.buffers.get([x, out]));
        self.backend.norm(self.step, norm, Rows::All, &[], x, out)
    }

    /// Adds `pending` to the residual, and normalises `rows` of the sum into [`BufferId::NORMED`].
    pub(super) fn add_and_norm(&mut self, pending: Pending, id: usize, rows: Rows) -> Result {
        let [residual, normed, from_mixer, from_feed_forward] = self.buffers.get([
            BufferId::RESIDUAL,
            BufferId::NORMED,
            BufferId::FROM_MIXER,
            BufferId::FROM_FEED_FORWARD,
        ]);
        let branches: &[&B::Buffer] = match pending {
            Pending::Neither => &[],
            Pending::Mixer => &[from_mixer],
            Pending::FeedForward => &[from_feed_forward],
            Pending::Both => &[from_mixer, from_feed_forward],
        };
        let norm = &self.weights.norms[id];
        (self.backend).norm(self.step, norm, rows, branches, residual, normed)
    }
}
