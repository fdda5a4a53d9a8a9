//! The activations of a step. Layers run one after another, so they all share the same buffers.

use loraloom_kernels::{Backend, KernelError, Precision};

#[derive(Debug, Clone, Copy)]
pub(super) struct BufferId(usize);

/// The buffers that every model has, each `hidden_size` wide.
impl BufferId {
    pub(super) const RESIDUAL: Self = Self(0);
    /// The input of a branch, or of the head.
    pub(super) const NORMED: Self = Self(1);
    /// A block's outputs stay here until the next norm adds them to the residual.
    pub(super) const BRANCHES: [Self; 2] = [Self(2), Self(3)];
}

/// A buffer's name, width and precision.
type BufferSpec = (&'static str, usize, Precision);

/// The buffers that a model's layers have declared.
pub(super) struct BufferList(Vec<BufferSpec>);

impl BufferList {
    pub(super) fn new(hidden_size: usize) -> Self {
        Self(vec![
            // Rounding the residual at every layer would add up, and it outgrows float16 in some
            // models.
            ("residual", hidden_size, Precision::Full),
            ("normed", hidden_size, Precision::Model),
            ("first branch", hidden_size, Precision::Full),
            ("second branch", hidden_size, Precision::Full),
        ])
    }

    /// The buffer with this name, width and precision, which is added if it is new.
    pub(super) fn shared(&mut self, spec: BufferSpec) -> BufferId {
        let found = self.0.iter().position(|other| *other == spec);
        found.map_or_else(|| self.add(spec), BufferId)
    }

    pub(super) fn add(&mut self, spec: BufferSpec) -> BufferId {
        self.0.push(spec);
        BufferId(self.0.len() - 1)
    }

    /// What one token takes in all of them, on a device with 16-bit activations.
    pub(super) fn row_bytes(&self) -> usize {
        let bytes = self.0.iter().map(|&(_, width, precision)| match precision {
            Precision::Model => 2 * width,
            Precision::Full => 4 * width,
        });
        bytes.sum()
    }

    pub(super) fn allocate<B: Backend>(
        &self,
        backend: &B,
        rows: usize,
    ) -> Result<Buffers<B>, KernelError> {
        let allocate =
            |&(_, width, precision): &BufferSpec| backend.new_buffer(rows, width, precision);
        let buffers: Result<_, _> = self.0.iter().map(allocate).collect();
        buffers.map(Buffers)
    }
}

pub(super) struct Buffers<B: Backend>(Vec<B::Buffer>);

impl<B: Backend> Buffers<B> {
    pub(super) fn get<const N: usize>(&mut self, ids: [BufferId; N]) -> [&mut B::Buffer; N] {
        let buffers = self.0.get_disjoint_mut(ids.map(|id| id.0));
        buffers.expect("an operation's buffers are all different")
    }
}
