//! Builds the [`LinearUpdate`] of one matrix: a linear layer's, an expert's or a head's.
//!
//! peft computes `y = b + g ⊙ (W x + s · B A x) + s · c`, where `b` is the saved bias or else the base
//! model's `b₀`, `g` is DoRA's gain and `c` is `lora_B.bias`. The device has `W x + b₀` already, so
//! that and B are each multiplied by `g`, and the shift is `b − g ⊙ b₀ + s · c`.

use std::iter::zip;

use loraloom_kernels::{Affine, HostMatrix, LinearUpdate, LoraPair};

use super::Result;
use super::lora::Lora;

pub(super) struct UpdateBuilder<'a> {
    update: &'a mut LinearUpdate,
    outputs: usize,
}

impl<'a> UpdateBuilder<'a> {
    pub(super) fn new(update: &'a mut LinearUpdate, outputs: usize) -> Self {
        Self { update, outputs }
    }

    pub(super) fn affine(&mut self) -> &mut Affine {
        self.update.affine.get_or_insert_with(|| Affine {
            gain: vec![1.0; self.outputs],
            shift: vec![0.0; self.outputs],
        })
    }

    pub(super) fn add_pair(&mut self, pair: LoraPair) {
        self.update.pairs.push(pair);
    }

    /// `read_weight` gives the rows of `W` that `lora` updates. Only DoRA calls it.
    pub(super) fn add_lora(
        &mut self,
        module: &str,
        mut lora: Lora,
        first_output: usize,
        read_weight: impl FnOnce() -> Result<HostMatrix>,
    ) -> Result<()> {
        if let Some(gains) = lora.row_gains(module, read_weight)? {
            lora.b = lora.b.scaled_by_row(&gains);
            self.affine().gain[first_output..][..gains.len()].copy_from_slice(&gains);
        }
        if let Some(bias) = &lora.bias {
            self.shift(first_output, lora.scale, bias);
        }
        self.add_pair(lora.into_pair(first_output));
        Ok(())
    }

    pub(super) fn shift(&mut self, first_output: usize, scale: f32, values: &[f32]) {
        let shifts = &mut self.affine().shift[first_output..];
        zip(shifts, values).for_each(|(shift, value)| *shift += scale * value);
    }

    /// Puts `bias` in place of the one that the device adds. It comes after those outputs' LoRA.
    pub(super) fn replace_bias(&mut self, first_output: usize, bias: &[f32], on_device: &[f32]) {
        let affine = self.update.affine.as_ref();
        let gain = |output: usize| affine.map_or(1.0, |affine| affine.gain[first_output + output]);
        let changes = (0..bias.len()).map(|output| bias[output] - gain(output) * on_device[output]);
        let changes = Vec::from_iter(changes);
        if changes.iter().any(|&change| change != 0.0) {
            self.shift(first_output, 1.0, &changes);
        }
    }

    /// Multiplies each output, as updated so far, by its gain.
    pub(super) fn scale_outputs(&mut self, gains: &[f32]) {
        let Affine { gain, shift } = self.affine();
        for values in [gain, shift] {
            zip(values, gains).for_each(|(value, gain)| *value *= gain);
        }
        for pair in &mut self.update.pairs {
            pair.b = pair.b.scaled_by_row(&gains[pair.first_output..]);
        }
    }
}
