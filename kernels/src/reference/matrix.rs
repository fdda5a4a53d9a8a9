//! A weight of any format, unpacked into f32.

use super::dot;
use crate::{Band, HostWeight, LinearUpdate, NO_INPUT};

pub struct Matrix {
    pub(super) rows: Vec<Vec<f32>>,
    pub(super) bias: Vec<f32>,
    bands: Vec<Band>,
}

impl Matrix {
    pub(super) fn new(inputs: usize, bands: &[Band], bias: Option<&[f32]>) -> Self {
        let outputs = bands.iter().map(|band| band.outputs).sum();
        Self {
            rows: vec![vec![0.0; inputs]; outputs],
            bias: bias.map_or_else(|| vec![0.0; outputs], <[f32]>::to_vec),
            bands: bands.into(),
        }
    }

    pub(super) fn load(&mut self, first: usize, weight: &HostWeight) {
        let mut end = 0;
        let band = self.bands.iter().find(|band| {
            end += band.outputs;
            first < end
        });
        let band = band.expect("the rows lie in a band");
        assert!(band.format == weight.format() && first + weight.size()[0] <= end);
        for (row, columns) in self.rows[first..].iter_mut().zip(unpack(weight)) {
            let Some(order) = &band.order else {
                row.copy_from_slice(&columns);
                continue;
            };
            for (&input, value) in order.iter().zip(columns) {
                if input != NO_INPUT {
                    row[input as usize] = value;
                }
            }
        }
    }

    /// `y = W x + bias`, and then `update`.
    pub(super) fn multiply(&self, update: Option<&LinearUpdate>, x: &[f32], y: &mut [f32]) {
        for (i, weights) in self.rows.iter().enumerate() {
            y[i] = dot(weights.iter().copied(), x) + self.bias[i];
        }
        let Some(update) = update else { return };
        if let Some(replaced) = &update.replaced {
            for (i, &output) in replaced.outputs.iter().enumerate() {
                y[output as usize] = dot(replaced.weights.row(i), x);
            }
        }
        if let Some(affine) = &update.affine {
            for (i, gain) in affine.gain.iter().enumerate() {
                y[i] = if *gain == 0.0 { 0.0 } else { gain * y[i] } + affine.shift[i];
            }
        }
        for pair in &update.pairs {
            let shrunk: Vec<f32> = (0..pair.a.rows()).map(|r| dot(pair.a.row(r), x)).collect();
            for i in 0..pair.b.rows() {
                y[pair.first_output + i] += pair.scale * dot(pair.b.row(i), &shrunk);
            }
        }
    }
}

fn unpack(weight: &HostWeight) -> Vec<Vec<f32>> {
    match weight {
        HostWeight::Float(parts) => parts
            .iter()
            .flat_map(|part| (0..part.rows()).map(|row| part.row(row).collect()))
            .collect(),
        HostWeight::Int8(matrix) => (matrix.scales().iter().enumerate())
            .map(|(row, scale)| {
                let levels = matrix.row(row).iter();
                levels.map(|&level| scale * f32::from(level)).collect()
            })
            .collect(),
        HostWeight::Quantized(matrix) => (0..matrix.rows())
            .map(|row| matrix.row(row).collect())
            .collect(),
    }
}
