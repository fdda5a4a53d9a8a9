//! A base model's matrix, packed for the CPU in bf16 or int8.

use super::grid::GridMut;
use super::int8::{Int8Weights, WEIGHT_OFFSET};
use super::isa::Isa;
use super::math::{Bf16, LANES, from_bf16};
use super::memory::{Arena, Slab};
use super::multiply::Bf16Weights;
use super::operands::Activations;
use super::packed::{Packed, round_row};
use super::prefetch::Prefetcher;
use super::rowwise::add;
use crate::error::Result;
use crate::{Band, HostWeight, KernelError, WeightFormat};

pub struct Matrix {
    memory: Slab,
    pub(super) packed: Packed,
    pub(super) outputs: usize,
    pub(super) inputs: usize,
    pub(super) format: Format,
    /// Padded to whole panels.
    bias: Option<Vec<f32>>,
}

/// What each format needs beside its packed weights.
pub(super) enum Format {
    Bf16,
    /// One scale for each output, padded to whole panels.
    Int8 {
        scales: Vec<f32>,
    },
}

impl Matrix {
    pub(super) fn new(
        arena: &Arena,
        inputs: usize,
        bands: &[Band],
        bias: Option<&[f32]>,
    ) -> Result<Self> {
        match *bands {
            [
                Band {
                    outputs,
                    format: WeightFormat::Float,
                    ..
                },
            ] => Self::zeroed::<Bf16>(arena, outputs, inputs, bias),
            [
                Band {
                    outputs,
                    format: WeightFormat::Int8,
                    ..
                },
            ] => {
                let scales = vec![0.0; outputs.next_multiple_of(LANES)];
                Ok(Self {
                    format: Format::Int8 { scales },
                    ..Self::zeroed::<u8>(arena, outputs, inputs, bias)?
                })
            }
            _ => Err(KernelError::Unsupported(
                "the CPU has no kernels for these weights".into(),
            )),
        }
    }

    pub(super) fn load(&mut self, first: usize, weight: &HostWeight) {
        let (outputs, lines) = (first..first + weight.size()[0], self.memory.lines_mut());
        match (weight, &mut self.format) {
            (HostWeight::Float(parts), Format::Bf16) => {
                let mut rows = parts
                    .iter()
                    .flat_map(|part| (0..part.rows()).map(move |row| (part, row)));
                self.packed.fill(lines, outputs, |out| {
                    if let Some((part, row)) = rows.next() {
                        round_row(part, row, out);
                    }
                });
            }
            (HostWeight::Int8(weights), Format::Int8 { scales }) => {
                scales[outputs.clone()].copy_from_slice(weights.scales());
                let mut rows = (0..weights.rows()).map(|row| weights.row(row));
                self.packed.fill(lines, outputs, |out| {
                    for (out, &weight) in out.iter_mut().zip(rows.next().unwrap_or_default()) {
                        *out = (i32::from(weight) + WEIGHT_OFFSET) as u8;
                    }
                });
            }
            _ => unreachable!("rows have their band's format"),
        }
    }

    fn zeroed<W>(
        arena: &Arena,
        outputs: usize,
        inputs: usize,
        bias: Option<&[f32]>,
    ) -> Result<Self> {
        let packed = Packed::new::<W>(0, outputs, inputs);
        Ok(Self {
            memory: arena.allocate(packed.end())?,
            packed,
            outputs,
            inputs,
            format: Format::Bf16,
            bias: bias.map(pad),
        })
    }

    pub(super) fn read_row(&self, output: usize, out: &mut [f32]) {
        let lines = self.memory.lines();
        match &self.format {
            Format::Bf16 => {
                for (out, &weight) in out.iter_mut().zip(self.packed.row(lines, output)) {
                    *out = from_bf16(weight);
                }
            }
            Format::Int8 { scales } => {
                for (out, &weight) in out.iter_mut().zip(self.packed.row::<u8>(lines, output)) {
                    *out = scales[output] * (i32::from(weight) - WEIGHT_OFFSET) as f32;
                }
            }
        }
    }

    /// `y = x · Wᵀ + bias`, for the rectangle `y`, which starts at `first_row` and `first_panel`.
    pub(super) fn multiply<I: Isa>(
        &self,
        isa: I,
        x: Activations<'_, I::Operand>,
        first_row: usize,
        first_panel: usize,
        mut y: GridMut<'_, f32>,
        prefetcher: &mut Prefetcher<'_>,
    ) {
        let weights = self.packed.within(self.memory.lines(), first_panel);
        let sums = y.columns_mut(0..y.columns());
        match self.format {
            Format::Bf16 => {
                let x = x.operands.from(first_row, 0);
                weights.multiply::<I, Bf16Weights>(isa, x, sums, false, prefetcher);
            }
            Format::Int8 { .. } => {
                let x = x.levels.from(first_row, 0);
                weights.multiply::<I, Int8Weights>(isa, x, sums, false, prefetcher);
            }
        }
        let first = first_panel * LANES;
        isa.vectorize(
            #[inline(always)]
            || {
                for row in 0..y.rows() {
                    let y = y.row(row);
                    if let Format::Int8 { scales } = &self.format {
                        y.iter_mut()
                            .zip(&scales[first..])
                            .for_each(|(y, scale)| *y *= scale);
                    }
                    if let Some(bias) = &self.bias {
                        add(y, &bias[first..]);
                    }
                }
            },
        );
    }
}

fn pad(values: &[f32]) -> Vec<f32> {
    let mut padded = values.to_vec();
    padded.resize(values.len().next_multiple_of(LANES), 0.0);
    padded
}
