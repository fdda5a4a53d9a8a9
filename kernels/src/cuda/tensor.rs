//! Vectors and activations on the device, and its 16-bit format.
//!
//! Every row is padded with zeros to a multiple of 8 elements, and a matrix to a multiple of 8 rows.
//! The kernels then move 16 bytes at a time, and cuBLASLt uses the tensor cores even for an odd
//! vocabulary.

use std::sync::Arc;

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use super::context::Context;
use super::memory::{Address, Allocation};
use crate::error::Result;
use crate::{Dtype, HostMatrix, KernelError};

pub(super) fn padded(width: usize) -> usize {
    width.next_multiple_of(8)
}

pub(super) fn narrow(dtype: Dtype, values: &[f32], out: &mut [u16]) {
    match dtype {
        Dtype::Bf16 => bytemuck::cast_slice_mut::<_, bf16>(out).convert_from_f32_slice(values),
        _ => bytemuck::cast_slice_mut::<_, f16>(out).convert_from_f32_slice(values),
    }
}

fn widen(dtype: Dtype, bits: &[u16]) -> Vec<f32> {
    match dtype {
        Dtype::Bf16 => bytemuck::cast_slice::<_, bf16>(bits).to_f32_vec(),
        _ => bytemuck::cast_slice::<_, f16>(bits).to_f32_vec(),
    }
}

/// Puts rows of weights into the device's 16-bit format.
pub(super) struct Encoder {
    dtype: Dtype,
    values: Vec<f32>,
}

impl Encoder {
    pub(super) fn new(dtype: Dtype) -> Self {
        let values = Vec::new();
        Self { dtype, values }
    }

    /// Fills the start of `out`, and leaves the rest alone.
    pub(super) fn row(&mut self, matrix: &HostMatrix, row: usize, out: &mut [u16]) -> Result<()> {
        let out = &mut out[..matrix.columns()];
        if matrix.dtype() == self.dtype {
            bytemuck::cast_slice_mut(out).copy_from_slice(matrix.row_bytes(row));
            return Ok(());
        }
        self.values.clear();
        self.values.extend(matrix.row(row));
        narrow(self.dtype, &self.values, out);
        check_range(self.dtype, &self.values)
    }
}

/// Refuses weights that would round to infinity in `dtype`.
pub(super) fn check_range(dtype: Dtype, weights: &[f32]) -> Result<()> {
    let overflows = |value: &f32| value.abs() >= 65_520.0;
    // Folding with no early exit lets the loop vectorise.
    if dtype == Dtype::F16 && weights.iter().fold(false, |any, v| any | overflows(v)) {
        let value = weights.iter().copied().find(overflows).unwrap_or_default();
        return Err(KernelError::Unsupported(format!(
            "a weight is {value}, but float16 ends at 65504; use --dtype bfloat16 or --device cpu"
        )));
    }
    Ok(())
}

pub struct Vector {
    memory: Allocation,
    pub(super) length: usize,
}

impl Vector {
    pub(super) fn load(context: &Arc<Context>, values: &[f32]) -> Result<Self> {
        let mut row = values.to_vec();
        row.resize(padded(values.len()), 0.0);
        let memory = Allocation::new(context, size_of_val(&row[..]), "the model's weights")?;
        memory.write(0, &row)?;
        let length = values.len();
        Ok(Self { memory, length })
    }

    pub(super) fn address(&self) -> Address {
        self.memory.address()
    }
}

pub struct Buffer {
    memory: Allocation,
    pub(super) dtype: Dtype,
    pub(super) rows: usize,
    pub(super) width: usize,
}

impl Buffer {
    pub(super) fn new(
        context: &Arc<Context>,
        dtype: Dtype,
        rows: usize,
        width: usize,
    ) -> Result<Self> {
        let memory = Allocation::new(context, rows * padded(width) * dtype.bytes(), "activations")?;
        memory.fill(0)?;
        Ok(Self {
            memory,
            dtype,
            rows,
            width,
        })
    }

    pub(super) fn stride(&self) -> usize {
        padded(self.width)
    }

    pub(super) fn is_full(&self) -> bool {
        self.dtype == Dtype::F32
    }

    /// For a kernel that is told the precision.
    pub(super) fn address(&self) -> Address {
        self.memory.address()
    }

    /// For a kernel that takes 16 bits.
    pub(super) fn halves(&self) -> Address {
        assert!(!self.is_full(), "the buffer must have Precision::Model");
        self.address()
    }

    /// For a kernel that takes f32.
    pub(super) fn floats(&self) -> Address {
        assert!(self.is_full(), "the buffer must have Precision::Full");
        self.address()
    }

    pub(super) fn write(&mut self, values: &[f32]) -> Result<()> {
        let mut rows = vec![0.0; values.len() / self.width * self.stride()];
        for (to, from) in rows
            .chunks_mut(self.stride())
            .zip(values.chunks(self.width))
        {
            to[..self.width].copy_from_slice(from);
        }
        if self.is_full() {
            return self.memory.write(0, &rows);
        }
        let mut bits = vec![0; rows.len()];
        narrow(self.dtype, &rows, &mut bits);
        self.memory.write(0, &bits)
    }

    pub(super) fn read(&self, rows: usize) -> Result<Vec<f32>> {
        let count = rows * self.stride();
        let values = match self.dtype {
            Dtype::F32 => self.memory.read(count)?,
            dtype => widen(dtype, &self.memory.read(count)?),
        };
        let rows = values.chunks(self.stride());
        Ok(rows.flat_map(|row| &row[..self.width]).copied().collect())
    }
}
