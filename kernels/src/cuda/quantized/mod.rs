//! Quantised weights on the device, which stay packed. int8 is one scheme among the others here.

mod kernels;
mod layout;
mod product;

use std::sync::Arc;

pub(super) use kernels::QuantizedPrograms;
pub(super) use product::SCRATCH_BYTES;

use super::Cuda;
use super::context::Context;
use super::memory::Allocation;
use super::module::{Argument, Kernel};
use super::tensor::{check_range, padded};
use crate::error::Result;
use crate::{
    Code, Dtype, HostMatrix, Int8Matrix, KernelError, NO_INPUT, Order, QuantizedMatrix, Scheme,
};
use kernels::QuantizedKernels;
use layout::{STRIP_OUTPUTS, StripLayout, Strips};

/// Weights go up in pieces of about this size, so the host holds no second copy of them.
const UPLOAD_BYTES: usize = 8 << 20;

/// Matrices of one shape and scheme.
pub(super) struct QuantizedWeights {
    context: Arc<Context>,
    dtype: Dtype,
    kernels: Arc<QuantizedKernels>,
    layout: StripLayout,
    matrix_strips: usize,
    memory: Allocation,
    /// What the kernels are told of the three above.
    strips: Strips,
    /// Each matrix's order, padded with idle columns to the longest, and to a multiple of 8.
    orders: Option<Allocation>,
}

impl QuantizedWeights {
    /// `orders` is empty, or has one for each matrix. Outputs that are never loaded give zeros.
    pub(super) fn new(
        cuda: &Cuda,
        scheme: Scheme,
        [count, outputs, inputs]: [usize; 3],
        orders: &[Order],
    ) -> Result<Self> {
        assert!(orders.is_empty() || orders.len() == count);
        let (context, dtype) = (&cuda.context, cuda.dtype);
        let columns = orders.iter().map(|order| order.len()).max();
        let columns = columns.unwrap_or(inputs);
        if columns > product::MAX_COLUMNS {
            return Err(KernelError::Unsupported(format!(
                "a quantised matrix has {columns} inputs, but a GPU takes at most {}; serve the \
                 model's 16-bit weights, or use --device cpu",
                product::MAX_COLUMNS
            )));
        }
        let layout = StripLayout { scheme, columns };
        let matrix_strips = outputs.div_ceil(STRIP_OUTPUTS);
        let bytes = count * matrix_strips * layout.strip_bytes();
        let memory = Allocation::new(context, bytes, "the model's weights")?;
        memory.fill(0)?;
        Ok(Self {
            context: Arc::clone(context),
            dtype,
            kernels: cuda.quantized.kernels(context, dtype, scheme.code)?,
            layout,
            matrix_strips,
            strips: layout.describe(memory.address(), matrix_strips, dtype),
            memory,
            orders: (!orders.is_empty())
                .then(|| upload_orders(context, orders, padded(columns)))
                .transpose()?,
        })
    }

    /// Packs `rows` as the outputs from `first` on of the matrix `index`.
    pub(super) fn load(&self, index: usize, first: usize, rows: &QuantizedMatrix) -> Result<()> {
        assert!(rows.scheme() == self.layout.scheme && rows.columns() <= self.layout.columns);
        check_unpacked_range(self.dtype, rows)?;
        let (strip_bytes, end) = (self.layout.strip_bytes(), first + rows.rows());
        let strips = first / STRIP_OUTPUTS..end.div_ceil(STRIP_OUTPUTS);
        let piece_strips = UPLOAD_BYTES.div_ceil(strip_bytes);
        let offset = |strip: usize| (index * self.matrix_strips + strip) * strip_bytes;
        let mut piece = Vec::new();
        for first_strip in strips.clone().step_by(piece_strips) {
            piece.clear();
            for strip in first_strip..strips.end.min(first_strip + piece_strips) {
                let (start, at) = (strip * STRIP_OUTPUTS, piece.len());
                let outputs = start.max(first)..end.min(start + STRIP_OUTPUTS);
                match outputs.len() {
                    STRIP_OUTPUTS => piece.resize(at + strip_bytes, 0),
                    // Its other outputs may be there already.
                    _ => piece.extend(self.memory.read_at::<u8>(offset(strip), strip_bytes)?),
                }
                for output in outputs {
                    (self.layout).pack_row(rows, output - first, &mut piece[at..], output - start);
                }
            }
            self.memory.write(offset(first_strip), &piece)?;
        }
        Ok(())
    }

    /// The kernel that looks tokens up in these weights, and its argument for them.
    pub(super) fn as_table(&self) -> (&Kernel, &dyn Argument) {
        assert!(self.orders.is_none());
        (&self.kernels.embed, &self.strips)
    }
}

fn upload_orders(context: &Arc<Context>, orders: &[Order], columns: usize) -> Result<Allocation> {
    let mut all = vec![NO_INPUT; orders.len() * columns];
    for (row, order) in all.chunks_mut(columns).zip(orders) {
        row[..order.len()].copy_from_slice(order);
    }
    let memory = Allocation::new(context, size_of_val(&all[..]), "the model's weights")?;
    memory.write(0, &all)?;
    Ok(memory)
}

/// A product of many rows puts the weights into `dtype`. Scales alone never have to fit it.
fn check_unpacked_range(dtype: Dtype, matrix: &QuantizedMatrix) -> Result<()> {
    if dtype != Dtype::F16 {
        return Ok(());
    }
    let largest_level = match matrix.scheme().code {
        Code::Int8 => 255.0,
        Code::Fp8 => crate::fp8::MAX,
        Code::Int4 | Code::Fp4 | Code::Nf4 | Code::BnbFp4 => 15.0,
    };
    let (scales, mut bounds) = (matrix.scales(), Vec::new());
    for row in 0..matrix.rows() {
        bounds.clear();
        bounds.extend(scales.row(row).map(|scale| scale * largest_level));
        // Unpacking is slow, and the scales clear nearly every row.
        if check_range(dtype, &bounds).is_err() {
            check_range(dtype, &Vec::from_iter(matrix.row(row)))?;
        }
    }
    Ok(())
}

/// Holds an [`Int8Matrix`], whose one group is as wide as any row.
pub(super) const INT8_ROWS: Scheme = Scheme {
    code: Code::Int8,
    group: product::MAX_COLUMNS,
    scales: Dtype::F32,
    has_zeros: false,
};

pub(super) fn from_int8(matrix: &Int8Matrix) -> QuantizedMatrix {
    let mut codes = Vec::with_capacity(matrix.rows() * matrix.columns());
    let zero = Code::Int8.default_zero();
    for row in 0..matrix.rows() {
        codes.extend((matrix.row(row).iter()).map(|&level| zero.wrapping_add_signed(level)));
    }
    let scales = HostMatrix::from_f32(matrix.rows(), 1, matrix.scales());
    QuantizedMatrix::new(INT8_ROWS, matrix.columns(), codes, scales, Vec::new())
}
