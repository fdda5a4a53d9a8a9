//! A linear layer's matrix on the device.

use std::ops::Range;

use super::Cuda;
use super::tensor::{Vector, padded};
use super::weights::Weights;
use crate::error::Result;
use crate::{Band, HostWeight};

pub struct Matrix {
    pub(super) bands: Vec<LoadedBand>,
    pub(super) bias: Option<Vector>,
    pub(super) outputs: usize,
    pub(super) inputs: usize,
}

pub(super) struct LoadedBand {
    /// The last band's reach to a multiple of 8, so that a product writes its rows' padding too.
    pub outputs: Range<usize>,
    pub weights: Weights,
}

impl Matrix {
    pub(super) fn new(
        cuda: &Cuda,
        inputs: usize,
        bands: &[Band],
        bias: Option<&[f32]>,
    ) -> Result<Self> {
        let outputs = bands.iter().map(|band| band.outputs).sum();
        assert!(bias.is_none_or(|bias| bias.len() == outputs));
        let (mut loaded, mut start) = (Vec::new(), 0);
        for band in bands.iter().filter(|band| band.outputs > 0) {
            let end = match start + band.outputs {
                end if end == outputs => padded(end),
                end => end,
            };
            let shape = [1, end - start, inputs];
            loaded.push(LoadedBand {
                outputs: start..end,
                weights: Weights::new(cuda, band.format, shape, band.order.as_slice())?,
            });
            start = end;
        }
        Ok(Self {
            bands: loaded,
            bias: (bias.map(|bias| Vector::load(&cuda.context, bias))).transpose()?,
            outputs,
            inputs,
        })
    }

    pub(super) fn load(&mut self, first: usize, rows: &HostWeight) -> Result<()> {
        let end = first + rows.size()[0];
        let band = (self.bands.iter_mut()).find(|band| end <= band.outputs.end);
        let band = band.filter(|band| band.outputs.start <= first && end <= self.outputs);
        let band = band.expect("the rows lie in one band");
        band.weights.load(0, first - band.outputs.start, rows)
    }
}
