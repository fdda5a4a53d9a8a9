//! A stack on the device, as kernels/cuda/grouped_gemm.cuh describes it.

use std::sync::Arc;

use crate::cuda::context::Context;
use crate::cuda::matrix::{weight_bytes, write_weights};
use crate::cuda::memory::Allocation;
use crate::cuda::tensor::padded;
use crate::error::Result;
use crate::{Dtype, HostWeight, StackShape, WeightFormat};

pub struct Stack {
    pub(super) shape: StackShape,
    format: WeightFormat,
    pub(super) weights: Allocation,
    pub(super) scales: Option<Allocation>,
    pub(super) biases: Option<Allocation>,
}

impl Stack {
    pub(in crate::cuda) fn new(
        context: &Arc<Context>,
        shape: StackShape,
        format: WeightFormat,
    ) -> Result<Self> {
        let allocate =
            |each: usize| Allocation::new(context, shape.count * each, "the model's weights");
        let per_output = || allocate(padded(shape.outputs) * size_of::<f32>());
        Ok(Self {
            shape,
            format,
            weights: allocate(weight_bytes(format, shape.outputs, shape.inputs))?,
            scales: (format == WeightFormat::Int8)
                .then(per_output)
                .transpose()?,
            biases: shape.has_bias.then(per_output).transpose()?,
        })
    }

    pub(in crate::cuda) fn load(
        &mut self,
        dtype: Dtype,
        index: usize,
        weight: &HostWeight,
        bias: Option<&[f32]>,
    ) -> Result<()> {
        let StackShape {
            outputs,
            inputs,
            has_bias,
            ..
        } = self.shape;
        let format = self.format;
        assert_eq!(
            (weight.format(), weight.size()),
            (format, [outputs, inputs])
        );
        assert_eq!(bias.map(<[f32]>::len), has_bias.then_some(outputs));
        let offset = index * weight_bytes(format, outputs, inputs);
        write_weights(&self.weights, offset, dtype, weight, padded(outputs))?;
        let scales = match weight {
            HostWeight::Float(_) | HostWeight::Quantized(_) => None,
            HostWeight::Int8(matrix) => Some(matrix.scales()),
        };
        for (memory, values) in [(&self.scales, scales), (&self.biases, bias)] {
            if let (Some(memory), Some(values)) = (memory, values) {
                let mut values = values.to_vec();
                values.resize(padded(outputs), 0.0);
                memory.write(index * size_of_val(&values[..]), &values)?;
            }
        }
        Ok(())
    }
}
