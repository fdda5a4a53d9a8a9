//! A stack on the device.

use crate::cuda::Cuda;
use crate::cuda::memory::Allocation;
use crate::cuda::tensor::padded;
use crate::cuda::weights::Weights;
use crate::error::Result;
use crate::{HostWeight, Order, StackShape, WeightFormat};

pub struct Stack {
    pub(super) shape: StackShape,
    pub(super) weights: Weights,
    /// Each matrix's is padded to a multiple of 8.
    pub(super) biases: Option<Allocation>,
}

impl Stack {
    pub(in crate::cuda) fn new(
        cuda: &Cuda,
        shape: StackShape,
        format: WeightFormat,
        orders: &[Order],
    ) -> Result<Self> {
        let size = [shape.count, shape.outputs, shape.inputs];
        let bias_bytes = shape.count * padded(shape.outputs) * size_of::<f32>();
        let biases = || Allocation::new(&cuda.context, bias_bytes, "the model's weights");
        Ok(Self {
            shape,
            weights: Weights::new(cuda, format, size, orders)?,
            biases: shape.has_bias.then(biases).transpose()?,
        })
    }

    pub(in crate::cuda) fn load(
        &mut self,
        index: usize,
        weight: &HostWeight,
        bias: Option<&[f32]>,
    ) -> Result<()> {
        let outputs = self.shape.outputs;
        assert_eq!(weight.size()[0], outputs);
        assert_eq!(
            bias.map(<[f32]>::len),
            self.shape.has_bias.then_some(outputs)
        );
        self.weights.load(index, 0, weight)?;
        if let (Some(memory), Some(bias)) = (&self.biases, bias) {
            let mut values = bias.to_vec();
            values.resize(padded(outputs), 0.0);
            memory.write(index * size_of_val(&values[..]), &values)?;
        }
        Ok(())
    }
}
