//! The FP8 cache, and inputs that every correct back end rounds alike.
//!
//! A value near a tie between two codes may round to either, which moves a result by far more than
//! the tolerance. So what is cached is either exact in f32, with rotary angles of a few bits, or
//! passes through a norm and is one of a few values that are all far from a tie.

use super::{heads, latent};
use crate::Backend;
use crate::conformance::Outcome;
use crate::conformance::inputs::Inputs;

/// Neighbouring vectors differ in size, so that a scale read from the wrong one shows.
const SIZES: [f32; 7] = [1.0, 0.25, 0.5, 1.0 / 64.0, 1.0, 1.0 / 16.0, 0.5];

pub(in crate::conformance) fn fp8_cache<B: Backend>(backend: &B, inputs: &mut Inputs) -> Outcome {
    Ok([
        heads::in_fp8(backend, inputs)?,
        latent::in_fp8(backend, inputs)?,
    ]
    .concat())
}

/// Gives each vector of `width` elements one of [`SIZES`]. If it is to pass through a norm, its
/// elements keep only their signs.
pub(super) fn vary_sizes(values: &mut [f32], width: usize, is_normed: bool) {
    for (vector, size) in values.chunks_mut(width).zip(SIZES.iter().cycle()) {
        for element in vector {
            *element = size
                * if is_normed {
                    element.signum()
                } else {
                    *element
                };
        }
    }
}

/// Takes a row's keys far above e4m3's range, and its values below it. Each key gets an outlier,
/// which the queries ignore, and which leaves many of its other elements subnormal.
pub(super) fn make_extreme([queries, keys, values]: [&mut [f32]; 3], size: usize) {
    queries.iter_mut().for_each(|element| *element /= 1024.0);
    keys.iter_mut().for_each(|element| *element *= 1024.0);
    values.iter_mut().for_each(|element| *element /= 256.0);
    queries.chunks_mut(size).for_each(|query| query[0] = 0.0);
    keys.chunks_mut(size).for_each(|key| key[0] *= 8192.0);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fp8;

    /// Back ends differ by a few parts in ten million.
    #[test]
    fn no_normed_input_is_near_a_tie() {
        let weights = (0..128).map(|level| (level as f32 + 0.5) / 128.0);
        for weight in weights.chain([1.0]) {
            for size in SIZES {
                let normed = weight * size / (size * size + 0.1).sqrt();
                let mantissa = normed / normed.log2().floor().exp2();
                let [below, above] =
                    [1.0 - 2e-5, 1.0 + 2e-5].map(|by| fp8::from_f32(mantissa * by));
                assert_eq!(below, above, "{weight} and {size}");
            }
        }
    }
}
