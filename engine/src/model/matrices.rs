//! Puts a linear layer's or a stack's weight on a device.

use loraloom_kernels::{Backend, Band, HostWeight, Order};

use super::linear::Slice;
use super::{CheckpointError, LinearLayer, LoadError, Stack, TensorSlice, WeightSource};

type Result<T> = std::result::Result<T, LoadError>;

/// A matrix is read in pieces of about this many weights, so that loading takes little more memory
/// than the result.
const PIECE_WEIGHTS: usize = 1 << 20;
/// Stored codes are smaller. AWQ's and GPTQ's take a read for each input, however few outputs a piece
/// has.
const STORED_PIECE_WEIGHTS: usize = 1 << 22;
/// Back ends pack outputs in runs that divide this, and are fastest with whole ones.
const PIECE_OUTPUTS: usize = 64;

/// The shard's part of `linear`.
pub(super) fn load_linear<B: Backend>(
    backend: &B,
    source: WeightSource,
    linear: &LinearLayer,
) -> Result<B::Matrix> {
    let slices = source.linear_slices(linear);
    let bands = slices.iter().map(|slice| source.band(slice, linear.role));
    let bands = bands.collect::<Result<Vec<_>>>()?;
    let mut bias = None::<Vec<f32>>;
    for Slice { module, rows, .. } in linear.slices().filter(|slice| slice.has_bias) {
        let whole = source
            .tensors
            .vector(&module.name, "bias", module.outputs)?;
        bias.get_or_insert_default().extend(&whole[rows]);
    }
    let inputs = slices[0].size()[1];
    let mut matrix = backend.new_matrix(inputs, &joined(&bands), bias.as_deref())?;
    let mut first = 0;
    for (slice, band) in slices.iter().zip(bands) {
        let weights = match source.tensors.stored_band(slice)? {
            Some(_) => STORED_PIECE_WEIGHTS,
            None => PIECE_WEIGHTS,
        };
        let height = (weights / inputs).max(1).next_multiple_of(PIECE_OUTPUTS);
        for start in (0..band.outputs).step_by(height) {
            let piece = slice.part(start..band.outputs.min(start + height), 0..inputs);
            backend.load_rows(
                &mut matrix,
                first + start,
                &source.read(&piece, band.format)?,
            )?;
        }
        first += band.outputs;
    }
    Ok(matrix)
}

fn are_alike(a: &Band, b: &Band) -> bool {
    (a.format, &a.order) == (b.format, &b.order)
}

/// Neighbours that are held alike run as one product.
fn joined(bands: &[Band]) -> Vec<Band> {
    let join = |run: &[Band]| Band {
        outputs: run.iter().map(|band| band.outputs).sum(),
        ..run[0].clone()
    };
    bands.chunk_by(are_alike).map(join).collect()
}

pub(super) fn load_stack<B: Backend>(
    backend: &B,
    source: WeightSource,
    stack: &Stack,
) -> Result<B::Stack> {
    let shape = stack.held_shape();
    let matrices = stack.matrices.clone();
    let matrices = Vec::from_iter(matrices.map(|index| source.stacked_slices(stack, index)));
    let mixed = |a: &TensorSlice, b: &TensorSlice| CheckpointError::MixedExperts {
        tensors: [a, b].map(|slice| slice.tensor.clone()),
    };
    let format = source.band(&matrices[0][0], stack.role)?.format;
    let mut orders = Vec::new();
    for parts in &matrices {
        let first = source.band(&parts[0], stack.role)?;
        if first.format != format {
            return Err(mixed(&matrices[0][0], &parts[0]).into());
        }
        for part in &parts[1..] {
            if !are_alike(&first, &source.band(part, stack.role)?) {
                return Err(mixed(&parts[0], part).into());
            }
        }
        orders.push(first.order);
    }
    // An expert that calibration never reached keeps its inputs in place, among others that do not.
    let in_place = Order::from_iter(0..shape.inputs as u32);
    let orders = match orders.iter().any(Option::is_some) {
        true => Vec::from_iter(
            orders
                .into_iter()
                .map(|it| it.unwrap_or_else(|| in_place.clone())),
        ),
        false => Vec::new(),
    };
    let mut loaded = backend.new_stack(shape, format, &orders)?;
    for (index, parts) in matrices.iter().enumerate() {
        let mut weight: HostWeight = source.read(&parts[0], format)?;
        for part in &parts[1..] {
            weight.append(source.read(part, format)?);
        }
        let bias = stack.bias(source.tensors, stack.matrices.start + index)?;
        backend.load_stacked(&mut loaded, index, &weight, bias.as_deref())?;
    }
    Ok(loaded)
}
