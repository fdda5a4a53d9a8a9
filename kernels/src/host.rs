//! Weights as they lie in a file, before a back end gives them its own layout.

use half::{bf16, f16};

/// How a tensor's little-endian elements are encoded.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Dtype {
    Bf16,
    F16,
    F32,
}

impl Dtype {
    pub fn bytes(self) -> usize {
        match self {
            Self::Bf16 | Self::F16 => 2,
            Self::F32 => 4,
        }
    }
}

/// A row-major `[rows, columns]` matrix in host memory. A weight has one row per output.
#[derive(Debug, Clone)]
pub struct HostMatrix {
    dtype: Dtype,
    rows: usize,
    columns: usize,
    bytes: Vec<u8>,
}

impl HostMatrix {
    /// # Panics
    /// If `bytes` does not hold exactly `rows * columns` elements.
    pub fn new(dtype: Dtype, rows: usize, columns: usize, bytes: Vec<u8>) -> Self {
        assert_eq!(bytes.len(), rows * columns * dtype.bytes());
        Self {
            dtype,
            rows,
            columns,
            bytes,
        }
    }

    pub fn from_f32(rows: usize, columns: usize, values: &[f32]) -> Self {
        let bytes = values
            .iter()
            .flat_map(|value| value.to_le_bytes())
            .collect();
        Self::new(Dtype::F32, rows, columns, bytes)
    }

    pub fn dtype(&self) -> Dtype {
        self.dtype
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn columns(&self) -> usize {
        self.columns
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn row_bytes(&self, row: usize) -> &[u8] {
        let stride = self.columns * self.dtype.bytes();
        &self.bytes[row * stride..][..stride]
    }

    pub fn row(&self, row: usize) -> impl Iterator<Item = f32> {
        let dtype = self.dtype;
        let elements = self.row_bytes(row).chunks_exact(dtype.bytes());
        elements.map(move |b| match dtype {
            Dtype::Bf16 => bf16::from_le_bytes([b[0], b[1]]).to_f32(),
            Dtype::F16 => f16::from_le_bytes([b[0], b[1]]).to_f32(),
            Dtype::F32 => f32::from_le_bytes([b[0], b[1], b[2], b[3]]),
        })
    }

    /// [`Self::row`], in loops that vectorise.
    pub(crate) fn copy_row(&self, row: usize, out: &mut [f32]) {
        if self.dtype == Dtype::Bf16 {
            for (out, bytes) in out.iter_mut().zip(self.row_bytes(row).as_chunks().0) {
                *out = f32::from_bits(u32::from(u16::from_le_bytes(*bytes)) << 16);
            }
        } else {
            for (out, value) in out.iter_mut().zip(self.row(row)) {
                *out = value;
            }
        }
    }

    pub(crate) fn append(&mut self, below: &Self) {
        assert_eq!((self.dtype, self.columns), (below.dtype, below.columns));
        self.bytes.extend(&below.bytes);
        self.rows += below.rows;
    }

    pub fn to_f32(&self) -> Vec<f32> {
        (0..self.rows).flat_map(|row| self.row(row)).collect()
    }

    /// Whether no element is NaN or infinite.
    pub fn is_finite(&self) -> bool {
        // An exponent of all ones marks both. Folding with no early exit lets the loop vectorise.
        let any_16 = |exponent: u16| {
            let elements = self.bytes.as_chunks::<2>().0.iter();
            elements.fold(false, |any, b| {
                any | (u16::from_le_bytes(*b) & exponent == exponent)
            })
        };
        !match self.dtype {
            Dtype::Bf16 => any_16(0x7f80),
            Dtype::F16 => any_16(0x7c00),
            Dtype::F32 => {
                let elements = self.bytes.as_chunks::<4>().0.iter();
                elements.fold(false, |any, b| any | !f32::from_le_bytes(*b).is_finite())
            }
        }
    }

    /// Whether the two are equal, element by element, whatever their types.
    pub fn same_values(&self, other: &Self) -> bool {
        (self.rows, self.columns) == (other.rows, other.columns)
            && (0..self.rows).all(|row| self.row(row).eq(other.row(row)))
    }

    /// Whether every element is zero, of either sign.
    pub fn is_zero(&self) -> bool {
        (0..self.rows).all(|row| self.row(row).all(|value| value == 0.0))
    }
}
