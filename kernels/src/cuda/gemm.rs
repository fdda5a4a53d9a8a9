//! Products of 16-bit matrices, by cuBLASLt.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use cudarc::cublaslt::sys::{
    self as lt, cublasLtMatmulDescAttributes_t as DescriptionAttribute,
    cublasLtMatmulPreferenceAttributes_t as PreferenceAttribute, cublasStatus_t as Status,
    cudaDataType_t as DataType,
};

use super::context::{Context, Owned, Stream};
use super::graph::between_captures;
use super::memory::{Address, Allocation};
use super::tiles::TiledProduct;
use crate::error::Result;
use crate::{Dtype, KernelError};

/// `CUBLAS_OP_T`, which cudarc's cuBLASLt bindings lack.
const TRANSPOSE: i32 = 1;
/// What cuBLASLt counts on unless it is told less. Every allocation has it.
const FULL_ALIGNMENT: u32 = 256;

type Layout = Owned<lt::cublasLtMatrixLayoutOpaque_t, Status>;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
struct Size {
    rows: usize,
    outputs: usize,
    inputs: usize,
    y_stride: usize,
    full: bool,
    /// In bytes. A band may start at any output.
    y_alignment: u32,
}

/// The layouts and the chosen algorithm for one size.
struct Product {
    weights: Layout,
    x: Layout,
    y: Layout,
    algorithm: lt::cublasLtMatmulAlgo_t,
}

struct Library {
    handle: Owned<lt::cublasLtContext, Status>,
    description: Owned<lt::cublasLtMatmulDescOpaque_t, Status>,
    preference: Owned<lt::cublasLtMatmulPreferenceOpaque_t, Status>,
}

pub(super) struct Gemms {
    /// First, so that dropping it waits for queued products while the library is still there.
    workspace: Allocation,
    products: HashMap<Size, Product>,
    library: Library,
}

fn check(context: &Context, status: Status) -> Result<()> {
    let doing = "multiplying matrices";
    match status {
        Status::CUBLAS_STATUS_SUCCESS => Ok(()),
        Status::CUBLAS_STATUS_ALLOC_FAILED => Err(context.out_of_memory(doing)),
        // If the cause is a lost context, the driver's next call reports that.
        _ => Err(context.transient_error(doing, &format!("{status:?}"))),
    }
}

fn data_type(dtype: Dtype) -> DataType {
    match dtype {
        Dtype::Bf16 => DataType::CUDA_R_16BF,
        Dtype::F16 => DataType::CUDA_R_16F,
        Dtype::F32 => DataType::CUDA_R_32F,
    }
}

impl Library {
    fn new(context: &Arc<Context>, workspace_bytes: u64) -> Result<Self> {
        let ok = |status| check(context, status);
        let (compute, scale) = (
            lt::cublasComputeType_t::CUBLAS_COMPUTE_32F,
            DataType::CUDA_R_32F,
        );
        // The other schemes add the parts of a split product in 16 bits.
        let schemes = lt::cublasLtReductionScheme_t::CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE as u32;
        let transpose = TRANSPOSE;
        // SAFETY: each create is paired with its destroy, and each attribute is given as a live
        // local of the type and size that cublasLt.h names for it.
        unsafe {
            let create = |raw: &mut _| ok(lt::cublasLtCreate(raw));
            let handle = Owned::new(context, create, |raw| {
                between_captures(|| lt::cublasLtDestroy(raw))
            })?;
            let create = |raw: &mut _| ok(lt::cublasLtMatmulDescCreate(raw, compute, scale));
            let description = Owned::new(context, create, lt::cublasLtMatmulDescDestroy)?;
            ok(lt::cublasLtMatmulDescSetAttribute(
                description.raw,
                DescriptionAttribute::CUBLASLT_MATMUL_DESC_TRANSA,
                (&raw const transpose).cast(),
                size_of_val(&transpose),
            ))?;
            let create = |raw: &mut _| ok(lt::cublasLtMatmulPreferenceCreate(raw));
            let preference = Owned::new(context, create, lt::cublasLtMatmulPreferenceDestroy)?;
            ok(lt::cublasLtMatmulPreferenceSetAttribute(
                preference.raw,
                PreferenceAttribute::CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                (&raw const workspace_bytes).cast(),
                size_of_val(&workspace_bytes),
            ))?;
            ok(lt::cublasLtMatmulPreferenceSetAttribute(
                preference.raw,
                PreferenceAttribute::CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                (&raw const schemes).cast(),
                size_of_val(&schemes),
            ))?;
            Ok(Self {
                handle,
                description,
                preference,
            })
        }
    }

    /// cuBLASLt is column-major, so it sees each of our matrices transposed and computes
    /// `y[outputs, rows] = weights[inputs, outputs]ᵀ · x[inputs, rows]`.
    fn choose(&mut self, size: Size, x_dtype: Dtype, y_dtype: Dtype) -> Result<Product> {
        let context = &self.handle.context;
        let layout = |dtype, height: usize, width: usize, stride: usize| {
            let (dtype, height, width) = (data_type(dtype), height as u64, width as u64);
            // SAFETY: the two calls are a pair, and `raw` is a live reference.
            unsafe {
                let create = |raw: &mut _| {
                    let status =
                        lt::cublasLtMatrixLayoutCreate(raw, dtype, height, width, stride as i64);
                    check(context, status)
                };
                Owned::new(context, create, lt::cublasLtMatrixLayoutDestroy)
            }
        };
        let weights = layout(x_dtype, size.inputs, size.outputs, size.inputs)?;
        let x = layout(x_dtype, size.inputs, size.rows, size.inputs)?;
        let y = layout(y_dtype, size.outputs, size.rows, size.y_stride)?;
        for attribute in [
            PreferenceAttribute::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES,
            PreferenceAttribute::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES,
        ] {
            // SAFETY: the preference is live, and both attributes are a `uint32_t`.
            let status = unsafe {
                lt::cublasLtMatmulPreferenceSetAttribute(
                    self.preference.raw,
                    attribute,
                    (&raw const size.y_alignment).cast(),
                    size_of_val(&size.y_alignment),
                )
            };
            check(context, status)?;
        }
        // SAFETY: all zeros is a valid result: it holds only numbers, and a status whose 0 is success.
        let mut best: lt::cublasLtMatmulHeuristicResult_t = unsafe { std::mem::zeroed() };
        let mut found = 0;
        // SAFETY: every handle is live, and there is room for the one result asked for.
        let status = unsafe {
            lt::cublasLtMatmulAlgoGetHeuristic(
                self.handle.raw,
                self.description.raw,
                weights.raw,
                x.raw,
                y.raw,
                y.raw,
                self.preference.raw,
                1,
                &mut best,
                &mut found,
            )
        };
        if status != Status::CUBLAS_STATUS_NOT_SUPPORTED {
            check(context, status)?;
        }
        if found == 0 || best.state != Status::CUBLAS_STATUS_SUCCESS {
            return Err(KernelError::Unsupported(format!(
                "cuBLASLt has no kernel that multiplies {} rows by a {} × {} matrix on the {}; \
                 install newer CUDA libraries",
                size.rows, size.outputs, size.inputs, context.card.name
            )));
        }
        let algorithm = best.algo;
        Ok(Product {
            weights,
            x,
            y,
            algorithm,
        })
    }
}

impl Gemms {
    pub(super) fn new(context: &Arc<Context>) -> Result<Self> {
        // The sizes that NVIDIA recommends.
        let bytes = if context.card.architecture >= 90 {
            32 << 20
        } else {
            4 << 20
        };
        Ok(Self {
            workspace: Allocation::new(context, bytes, "cuBLASLt's workspace")?,
            products: HashMap::new(),
            library: Library::new(context, bytes as u64)?,
        })
    }

    /// `y = W x` for a dense product, or with `accumulate` `y += W x`. `weights` has a row of
    /// `operands.inputs` for each output, in `dtype` like `x`.
    pub(super) fn multiply(
        &mut self,
        stream: Stream,
        dtype: Dtype,
        weights: Address,
        operands: &TiledProduct,
        accumulate: bool,
    ) -> Result<()> {
        assert_eq!(operands.x_stride, operands.inputs);
        let size = Size {
            rows: operands.rows as usize,
            outputs: operands.outputs as usize,
            inputs: operands.inputs as usize,
            y_stride: operands.y_stride as usize,
            full: operands.y_full != 0,
            y_alignment: 1 << operands.y.trailing_zeros().min(FULL_ALIGNMENT.ilog2()),
        };
        let y_dtype = if size.full { Dtype::F32 } else { dtype };
        let library = &mut self.library;
        let product = match self.products.entry(size) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(library.choose(size, dtype, y_dtype)?),
        };
        let (alpha, beta) = (1.0f32, f32::from(u8::from(accumulate)));
        library.handle.context.enter()?;
        // SAFETY: every handle is live, the factors are host f32s as the description says, and only
        // the device follows the three addresses, whose owners sized them for these layouts.
        let status = unsafe {
            lt::cublasLtMatmul(
                library.handle.raw,
                library.description.raw,
                (&raw const alpha).cast(),
                weights as _,
                product.weights.raw,
                operands.x as _,
                product.x.raw,
                (&raw const beta).cast(),
                operands.y as _,
                product.y.raw,
                operands.y as _,
                product.y.raw,
                &product.algorithm,
                self.workspace.address() as _,
                self.workspace.bytes(),
                stream.0.cast(),
            )
        };
        check(&library.handle.context, status)
    }
}
