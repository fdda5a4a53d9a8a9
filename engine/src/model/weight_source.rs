//! Chooses the format that each weight is held in, and reads it in that format.
//!
//! A weight that the checkpoint stores quantised stays as it is. Nothing else in the model reads
//! [`Quantization`].

use std::collections::BTreeSet;
use std::ops::Range;

use loraloom_kernels::{
    Band, Code, HostMatrix, HostWeight, Int8Matrix, QuantizedMatrix, Scheme, WeightFormat,
};

use super::{Layout, LinearLayer, LoadError, ModelConfig, Stack, TensorSlice, TensorSource};
use crate::Quantization;

type Result<T> = std::result::Result<T, LoadError>;

/// What a weight does, which decides whether it is rounded at load.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Projection,
    /// An embedding or the head.
    Table,
    /// Small, and its errors are magnified: a router's change the choice of experts.
    Sensitive,
}

#[derive(Clone, Copy)]
pub(crate) struct WeightSource<'a> {
    pub(crate) config: &'a ModelConfig,
    pub(crate) tensors: &'a dyn TensorSource,
    pub(crate) quantize: Option<Quantization>,
}

/// What a layout's matrices take once they are loaded.
#[derive(Debug, Clone, Default)]
pub(crate) struct Footprint {
    pub(crate) bytes: usize,
    /// Those that one token's products read: no embedding table, and only its own experts.
    pub(crate) active_bytes: usize,
    pub(crate) formats: BTreeSet<WeightFormat>,
}

impl Footprint {
    pub(crate) fn is_quantized(&self) -> bool {
        self.formats.iter().any(|&it| it != WeightFormat::Float)
    }
}

impl WeightSource<'_> {
    pub(super) fn band(&self, slice: &TensorSlice, role: Role) -> Result<Band> {
        let [outputs, inputs] = slice.size();
        let rounded = Band {
            outputs,
            format: match (self.quantize, role) {
                (None, _) | (_, Role::Sensitive) => WeightFormat::Float,
                (Some(Quantization::Int8), _) => WeightFormat::Int8,
                (_, Role::Table) => WeightFormat::Float,
                (Some(Quantization::Int4), _) => WeightFormat::Quantized(Scheme::INT4),
                (Some(Quantization::Fp8), _) => WeightFormat::Quantized(Scheme::fp8(inputs)),
            },
            order: None,
        };
        Ok(self.tensors.stored_band(slice)?.unwrap_or(rounded))
    }

    /// `format` is that of the slice's [band](Self::band).
    pub(super) fn read(&self, slice: &TensorSlice, format: WeightFormat) -> Result<HostWeight> {
        if let Some(stored) = self.tensors.codes(slice)? {
            return Ok(HostWeight::Quantized(stored));
        }
        let floats = self.tensors.floats(slice)?;
        Ok(match format {
            WeightFormat::Float => floats.into(),
            WeightFormat::Int8 => HostWeight::Int8(Int8Matrix::quantize(&[floats])),
            WeightFormat::Quantized(scheme) => HostWeight::Quantized(match scheme.code {
                Code::Fp8 => QuantizedMatrix::fp8(&floats),
                _ => QuantizedMatrix::int4(&floats),
            }),
        })
    }

    pub(super) fn linear_slices(&self, linear: &LinearLayer) -> Vec<TensorSlice> {
        let slices = linear.slices();
        Vec::from_iter(slices.map(|slice| slice.of_weight(self.config, linear.inputs)))
    }

    pub(super) fn stacked_slices(&self, stack: &Stack, index: usize) -> Vec<TensorSlice> {
        stack.slices(index, |name| self.tensors.contains(name))
    }

    /// Reads no weight.
    pub(crate) fn footprint(&self, layout: &Layout) -> Result<Footprint> {
        let mut footprint = Footprint::default();
        for (id, linear) in layout.matrices().enumerate() {
            let bytes = self.tally(
                self.linear_slices(linear),
                linear.role,
                &mut footprint.formats,
            )?;
            footprint.bytes += bytes;
            footprint.active_bytes += if id < layout.linears.len() { bytes } else { 0 };
        }
        for stack in &layout.stacks {
            // Only a quantised checkpoint's matrices can differ, and a search for what would fit
            // comes here with tens of thousands of experts for each thing that it tries.
            let count = stack.matrices.len();
            let are_alike = self.config.quant_method().is_none();
            let (distinct, copies) = if are_alike { (1, count) } else { (count, 1) };
            let slices = (stack.matrices.clone().take(distinct))
                .flat_map(|index| self.stacked_slices(stack, index));
            let bytes = copies * self.tally(slices, stack.role, &mut footprint.formats)?;
            footprint.bytes += bytes;
            footprint.active_bytes += bytes * stack.active / stack.shape.count;
        }
        Ok(footprint)
    }

    /// Gives the bytes of `slices`, and adds their formats to `formats`.
    fn tally(
        &self,
        slices: impl IntoIterator<Item = TensorSlice>,
        role: Role,
        formats: &mut BTreeSet<WeightFormat>,
    ) -> Result<usize> {
        let mut bytes = 0;
        for slice in slices {
            let band = self.band(&slice, role)?;
            bytes += (band.format).bytes(band.outputs, band.columns(slice.size()[1]));
            formats.insert(band.format);
        }
        Ok(bytes)
    }
}

/// The footprint of a checkpoint in floats, from its config alone.
pub(crate) fn footprint(
    config: &ModelConfig,
    layout: &Layout,
    quantize: Option<Quantization>,
) -> Footprint {
    let source = WeightSource {
        config,
        tensors: &Unread,
        quantize,
    };
    source.footprint(layout).expect("no file is read")
}

struct Unread;

impl TensorSource for Unread {
    fn contains(&self, _: &str) -> bool {
        true
    }

    fn rows(&self, _: &str, _: &[usize], _: Range<usize>) -> Result<HostMatrix> {
        unreachable!("a footprint reads no weight")
    }
}
