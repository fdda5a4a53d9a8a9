//! Quantised weights in host memory: the one form that every stored format is converted to,
//! without loss, before a back end gives it its own layout.

use std::fmt;

use crate::{Dtype, HostMatrix};

/// Every group but a row's last is a multiple of this many columns wide.
pub const MIN_GROUP: usize = 32;

/// What the bits of one weight stand for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Code {
    /// An integer from 0 to 15, less the group's zero point.
    Int4,
    /// An integer from 0 to 255, less the group's zero point.
    Int8,
    /// e4m3, which has no infinity. Its two codes for NaN never occur.
    Fp8,
    /// e2m1, as in MXFP4.
    Fp4,
    /// One of 16 quantiles of the normal distribution.
    Nf4,
    /// bitsandbytes' own four-bit floats.
    BnbFp4,
}

const FP4: [f32; 16] = [
    0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0, -0.0, -0.5, -1.0, -1.5, -2.0, -3.0, -4.0, -6.0,
];
#[rustfmt::skip]
const NF4: [f32; 16] = [
    -1.0, -0.696_192_8, -0.525_073_05, -0.394_917_5, -0.284_441_38, -0.184_773_43, -0.091_050_036,
    0.0, 0.079_580_3, 0.160_930_2, 0.246_112_3, 0.337_915_24, 0.440_709_83, 0.562_617,
    0.722_956_84, 1.0,
];
#[rustfmt::skip]
const BNB_FP4: [f32; 16] = [
    0.0, 0.0625 / 12.0, 8.0 / 12.0, 1.0, 4.0 / 12.0, 0.5, 2.0 / 12.0, 0.25,
    -0.0, -0.0625 / 12.0, -8.0 / 12.0, -1.0, -4.0 / 12.0, -0.5, -2.0 / 12.0, -0.25,
];

impl Code {
    pub const fn bits(self) -> usize {
        match self {
            Self::Int8 | Self::Fp8 => 8,
            Self::Int4 | Self::Fp4 | Self::Nf4 | Self::BnbFp4 => 4,
        }
    }

    /// The values of the four-bit codes that are not integers.
    pub const fn table(self) -> Option<&'static [f32; 16]> {
        match self {
            Self::Fp4 => Some(&FP4),
            Self::Nf4 => Some(&NF4),
            Self::BnbFp4 => Some(&BNB_FP4),
            Self::Int4 | Self::Int8 | Self::Fp8 => None,
        }
    }

    /// The zero point of a matrix that states none.
    pub const fn default_zero(self) -> u8 {
        match self {
            Self::Int4 => 8,
            Self::Int8 => 128,
            _ => 0,
        }
    }

    /// What `bits` stand for, before the zero point and the scale.
    #[inline]
    pub fn value(self, bits: u8) -> f32 {
        match (self, self.table()) {
            (_, Some(table)) => table[usize::from(bits)],
            (Self::Fp8, _) => crate::fp8::to_f32(bits),
            _ => f32::from(bits),
        }
    }

    pub const fn row_bytes(self, columns: usize) -> usize {
        (columns * self.bits()).div_ceil(8)
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Int4 => "int4",
            Self::Int8 => "int8",
            Self::Fp8 => "fp8",
            Self::Fp4 => "mxfp4",
            Self::Nf4 => "nf4",
            Self::BnbFp4 => "fp4",
        })
    }
}

/// A row is cut into groups, and `weight = scale · (code's value − zero point)` with its group's
/// scale and zero point.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Scheme {
    pub code: Code,
    /// The columns of a group: a multiple of [`MIN_GROUP`]. A row's last group may have any fewer, so
    /// one scale for each row is a group that is at least as wide as the row.
    pub group: usize,
    /// Scales stay as wide as the checkpoint has them.
    pub scales: Dtype,
    /// Only integers can have zero points of their own.
    pub has_zeros: bool,
}

impl Scheme {
    pub fn groups(self, columns: usize) -> usize {
        columns.div_ceil(self.group)
    }

    /// With the row's scales and zero points.
    pub fn row_bytes(self, columns: usize) -> usize {
        let per_group = self.scales.bytes() + usize::from(self.has_zeros);
        self.code.row_bytes(columns) + self.groups(columns) * per_group
    }
}

/// A row-major `[rows, columns]` weight, with one row for each output.
#[derive(Debug, Clone)]
pub struct QuantizedMatrix {
    scheme: Scheme,
    columns: usize,
    codes: Vec<u8>,
    scales: HostMatrix,
    zeros: Vec<u8>,
}

impl QuantizedMatrix {
    /// Each row of `codes` starts on a byte, and of two codes in a byte the first is the low half.
    /// `scales` is `[rows, groups]`, and so is `zeros` if the scheme has them. A scale may have either
    /// sign. A zero point fits the code's bits.
    ///
    /// # Panics
    /// If the sizes do not fit together.
    pub fn new(
        scheme: Scheme,
        columns: usize,
        codes: Vec<u8>,
        scales: HostMatrix,
        zeros: Vec<u8>,
    ) -> Self {
        let (rows, groups) = (scales.rows(), scheme.groups(columns));
        assert!(scheme.group.is_multiple_of(MIN_GROUP));
        assert!(!scheme.has_zeros || matches!(scheme.code, Code::Int4 | Code::Int8));
        assert_eq!(codes.len(), rows * scheme.code.row_bytes(columns));
        assert_eq!((scales.dtype(), scales.columns()), (scheme.scales, groups));
        assert_eq!(zeros.len(), usize::from(scheme.has_zeros) * rows * groups);
        Self {
            scheme,
            columns,
            codes,
            scales,
            zeros,
        }
    }

    pub fn scheme(&self) -> Scheme {
        self.scheme
    }

    pub fn rows(&self) -> usize {
        self.scales.rows()
    }

    pub fn columns(&self) -> usize {
        self.columns
    }

    /// One row's codes, packed as [`Self::new`] takes them.
    pub fn codes(&self, row: usize) -> &[u8] {
        let stride = self.scheme.code.row_bytes(self.columns);
        &self.codes[row * stride..][..stride]
    }

    #[inline]
    pub fn code(&self, row: usize, column: usize) -> u8 {
        match self.scheme.code.bits() {
            4 => self.codes(row)[column / 2] >> (4 * (column % 2)) & 0xf,
            _ => self.codes(row)[column],
        }
    }

    /// `[rows, groups]`
    pub fn scales(&self) -> &HostMatrix {
        &self.scales
    }

    #[inline]
    pub fn zero(&self, row: usize, group: usize) -> u8 {
        match self.scheme.has_zeros {
            true => self.zeros[row * self.scales.columns() + group],
            false => self.scheme.code.default_zero(),
        }
    }

    /// One row's weights, unpacked.
    pub fn row(&self, row: usize) -> impl Iterator<Item = f32> {
        let Scheme { code, group, .. } = self.scheme;
        (self.scales.row(row).enumerate()).flat_map(move |(index, scale)| {
            let zero = f32::from(self.zero(row, index));
            let columns = index * group..self.columns.min((index + 1) * group);
            columns.map(move |column| scale * (code.value(self.code(row, column)) - zero))
        })
    }

    pub(crate) fn append(&mut self, below: Self) {
        assert_eq!((self.scheme, self.columns), (below.scheme, below.columns));
        self.codes.extend(below.codes);
        self.scales.append(&below.scales);
        self.zeros.extend(below.zeros);
    }
}
