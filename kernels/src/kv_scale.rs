//! How the FP8 KV cache rounds one key, value or latent. kernels/cuda/attention_fp8.cuh does the
//! same.
//!
//! Each has a scale of its own, so none saturates, and none is too small to keep its precision. The
//! scale is a power of two, which adds no rounding, and leaves every stored value exact in bf16.

use crate::fp8;

/// Scales stay within 2 to the power of ± this, which leaves f32 room for products and sums.
const MAX_EXPONENT: i32 = 100;
/// The code of 1.
pub(crate) const ONE: u8 = 0x38;

/// NaN if an element is not finite, or is beyond 5 · 10³². All elements then read as NaN.
#[derive(Clone, Copy)]
pub(crate) struct KvScale(pub(crate) f32);

impl KvScale {
    /// The smallest that brings all of `elements` into e4m3's range.
    #[inline(always)]
    pub(crate) fn of(elements: impl Iterator<Item = f32>) -> Self {
        // As integers, NaN is above infinity, where `f32::max` would drop it.
        let largest = elements.fold(0, |largest, x| largest.max(x.abs().to_bits()));
        // The range ends at 1.75 · 2⁸, and a larger mantissa carries into the exponent.
        let exponent = ((largest + 0x1f_ffff) >> 23) as i32 - 127 - 8;
        Self(match exponent.max(-MAX_EXPONENT) {
            exponent @ ..=MAX_EXPONENT => f32::from_bits(((exponent + 127) as u32) << 23),
            _ => f32::NAN,
        })
    }

    #[inline(always)]
    pub(crate) fn encode(self, element: f32) -> u8 {
        match self.0.is_nan() {
            true => ONE,
            false => fp8::from_f32(element * self.0.recip()),
        }
    }

    #[inline(always)]
    pub(crate) fn decode(self, code: u8) -> f32 {
        fp8::to_f32(code) * self.0
    }

    #[inline(always)]
    pub(crate) fn round(self, element: f32) -> f32 {
        self.decode(self.encode(element))
    }
}

/// Leaves `elements` as the cache gives them back.
pub(crate) fn round(elements: &mut [f32]) {
    let scale = KvScale::of(elements.iter().copied());
    for element in elements {
        *element = scale.round(*element);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rounded<const N: usize>(mut elements: [f32; N]) -> [f32; N] {
        round(&mut elements);
        elements
    }

    #[test]
    fn elements_keep_four_bits_at_any_size() {
        for size in [-90, -20, 0, 20, 90].map(|exponent| 2f32.powi(exponent)) {
            let found = rounded([449.0, -17.0, 19.0, 0.3, 0.0].map(|x| x * size));
            assert_eq!(found, [448.0, -16.0, 20.0, 0.3125, 0.0].map(|x| x * size));
        }
        assert_eq!(rounded([500.0, 1.0]), [512.0, 1.0]);
        assert_eq!(rounded([0.0; 2]), [0.0; 2]);
    }

    #[test]
    fn the_scale_is_the_smallest_that_saturates_nothing() {
        let scale = |largest: f32| KvScale::of([1.0, -largest].into_iter()).0;
        let found = [224.0, 224f32.next_up(), 448.0, 448f32.next_up()].map(scale);
        assert_eq!(found, [0.5, 1.0, 1.0, 2.0]);
    }

    #[test]
    fn an_overflow_is_not_hidden() {
        for bad in [f32::NAN, -f32::NAN, f32::NEG_INFINITY, f32::MAX] {
            assert!(rounded([1.0, bad, 0.0]).iter().all(|x| x.is_nan()));
        }
    }
}
