//! Turns a block's sums into its share of the outputs, with its group's scales and zero points.

use bytemuck::{Zeroable, cast};

use super::STRIP;
use super::decoder::Decoder;
use super::levels::Header;
use crate::cpu::isa::vectors::{Chunk, Vectors, Wide};
use crate::{Dtype, Scheme};

/// One group of a strip.
pub(super) struct Group {
    scales: [f32; STRIP],
    zeros: [f32; STRIP],
}

impl Group {
    #[inline(always)]
    pub(super) fn read<V: Vectors, D: Decoder>(isa: V, scheme: Scheme, header: &[Chunk]) -> Self {
        let mut scales = Wide::<V>::zeroed();
        match scheme.scales {
            Dtype::F32 => scales = cast([header[0], header[1], header[2], header[3]]),
            dtype => {
                let halves: [[[u8; 2]; 8]; 4] = cast([header[0], header[1]]);
                for (scales, halves) in scales.iter_mut().zip(&halves) {
                    *scales = match dtype {
                        Dtype::F16 => isa.widen_f16(halves),
                        _ => isa.widen_bf16(halves),
                    };
                }
            }
        }
        let mut zeros: Wide<V> = cast([f32::from(D::DEFAULT_ZERO); STRIP]);
        if D::DEFAULT_ZERO > 0 && scheme.has_zeros {
            let bytes: &[[u8; 8]; 4] = bytemuck::cast_ref(&header[header.len() - 1]);
            for (zeros, bytes) in zeros.iter_mut().zip(bytes) {
                *zeros = isa.widen_u8(bytes);
            }
        }
        Self {
            scales: cast(scales),
            zeros: cast(zeros),
        }
    }

    /// Adds a block's `sums` to one row's outputs.
    #[inline(always)]
    pub(super) fn add<V: Vectors, D: Decoder>(
        &self,
        sums: Wide<V>,
        header: &Header,
        y: &mut [f32; STRIP],
    ) {
        let (mut sums, mut outputs) = (cast(sums), *y);
        D::correct(&mut sums);
        for (index, output) in outputs.iter_mut().enumerate() {
            let mut sum = match D::IS_FLOAT {
                true => cast(sums[index]),
                false => sums[index] as f32,
            };
            if D::DEFAULT_ZERO > 0 {
                sum = V::mul_add(self.zeros[index], header.per_zero, sum);
            }
            *output = V::mul_add(sum * header.scale, self.scales[index], *output);
        }
        *y = outputs;
    }
}
