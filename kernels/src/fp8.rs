//! The e4m3 floats of FP8 weights and of the FP8 KV cache.

pub(crate) const MAX: f32 = 448.0;

/// 2¹²⁰: the difference between f32's exponent bias and e4m3's.
const REBIAS: f32 = f32::from_bits((127 + 120) << 23);
/// 2⁻⁶
const SMALLEST_NORMAL: f32 = 1.0 / 64.0;

/// The two codes for NaN give ±480.
#[inline(always)]
pub(crate) fn to_f32(bits: u8) -> f32 {
    let (sign, magnitude) = (u32::from(bits & 0x80) << 24, u32::from(bits & 0x7f));
    // Subnormal f32 would be slow, so e4m3's own are converted as integers.
    let value = match magnitude < 8 {
        true => magnitude as f32 * (SMALLEST_NORMAL / 8.0),
        false => f32::from_bits(magnitude << 20) * REBIAS,
    };
    f32::from_bits(value.to_bits() | sign)
}

/// The nearest value, and the even one at a tie. Anything beyond the range, NaN too, becomes ±448.
#[inline(always)]
pub(crate) fn from_f32(value: f32) -> u8 {
    let magnitude = value.abs().min(MAX);
    // Adding 2¹⁴ leaves a count of 2⁻⁹, the subnormals' step, in the low bits.
    let subnormal = (magnitude + 16384.0).to_bits() & 0xf;
    let bits = magnitude.to_bits();
    let normal = ((bits + 0x7_ffff + (bits >> 20 & 1)) >> 20).wrapping_sub(120 << 3);
    let code = match magnitude < SMALLEST_NORMAL {
        true => subnormal,
        false => normal,
    };
    (code | (value.to_bits() >> 24 & 0x80)) as u8
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_code_has_its_value_and_ties_round_to_even() {
        assert_eq!(
            [0x01, 0x08, 0x38, 0xfe].map(to_f32),
            [1.0 / 512.0, 1.0 / 64.0, 1.0, -MAX]
        );
        for code in 0..0x7e {
            let [low, high] = [code, code + 1].map(to_f32);
            let middle = (low + high) / 2.0;
            let found = [low, middle.next_down(), middle, middle.next_up()].map(from_f32);
            assert_eq!(found, [code, code, code + code % 2, code + 1]);
            assert_eq!(from_f32(-high), 0x80 | (code + 1));
        }
        assert_eq!([1e9, f32::NEG_INFINITY].map(from_f32), [0x7e, 0xfe]);
    }
}
