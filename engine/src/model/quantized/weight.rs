//! Reads slices of a quantised weight, whatever its format.

use std::ops::Range;

use loraloom_kernels::{Band, Dtype, HostMatrix, MIN_GROUP, QuantizedMatrix, WeightFormat};

use super::columns::Plan;
use super::rectangle::Rectangle;
use super::{Encoding, Packed, Part, Place, WeightNames};
use crate::files::TensorFiles;
use crate::model::{CheckpointError, LoadError, TensorSlice};

type Result<T> = std::result::Result<T, LoadError>;

/// Rows and inputs of the packed matrix.
type Area = [Range<usize>; 2];

/// Padding narrower groups to the kernels' width would take about as much memory as floats do.
const NARROWEST_PACKED_GROUP: usize = MIN_GROUP / 2;

pub(in crate::model) struct QuantizedWeight {
    /// As floats.
    shape: Vec<usize>,
    /// Whether each matrix is packed with a row for each of its columns as floats.
    is_transposed: bool,
    /// An embedding's rows are looked up, so its columns can have no order.
    is_embedding: bool,
    tensors: Vec<(Part, String)>,
    packed: Box<dyn Packed>,
}

impl QuantizedWeight {
    pub(super) fn new(
        names: &WeightNames,
        place: Place,
        is_transposed: bool,
        packed: Box<dyn Packed>,
    ) -> Self {
        Self {
            shape: place.shape,
            is_transposed,
            is_embedding: place.is_embedding,
            tensors: Vec::from_iter(names.parts.iter().map(|&(part, name)| (part, name.into()))),
            packed,
        }
    }

    pub(in crate::model) fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub(in crate::model) fn tensor_of(&self, part: Part) -> Option<&str> {
        let found = self.tensors.iter().find(|(other, _)| *other == part);
        found.map(|(_, tensor)| tensor.as_str())
    }

    /// `None` where `slice` must be held as floats.
    pub(in crate::model) fn band(
        &self,
        files: &TensorFiles,
        slice: &TensorSlice,
    ) -> Result<Option<Band>> {
        Ok(self
            .plan(files, slice)?
            .map(|([rows, _], encoding, plan)| Band {
                outputs: rows.len(),
                format: WeightFormat::Quantized(encoding.scheme(&plan)),
                order: plan.order,
            }))
    }

    pub(in crate::model) fn codes(
        &self,
        files: &TensorFiles,
        slice: &TensorSlice,
    ) -> Result<Option<QuantizedMatrix>> {
        let Some((area, encoding, plan)) = self.plan(files, slice)? else {
            return Ok(None);
        };
        Ok(Some(self.read(files, encoding, area)?.into_matrix(&plan)))
    }

    /// `slice` as `[outputs, inputs]`, in f32.
    pub(in crate::model) fn floats(
        &self,
        files: &TensorFiles,
        slice: &TensorSlice,
    ) -> Result<HostMatrix> {
        let unpack = |area| {
            Ok(self
                .read(files, self.packed.encoding(files)?, area)?
                .unpack())
        };
        let areas = self.areas(slice);
        if let [area] = &areas[..]
            && slice.is_transposed == self.is_transposed
        {
            return unpack(area.clone());
        }
        let mut bytes = Vec::new();
        for area in areas {
            let part: HostMatrix = unpack(area)?;
            let part = if self.is_transposed {
                part.transposed()
            } else {
                part
            };
            bytes.extend_from_slice(part.bytes());
        }
        let rows = HostMatrix::new(Dtype::F32, slice.rows.len(), slice.columns.len(), bytes);
        Ok(if slice.is_transposed {
            rows.transposed()
        } else {
            rows
        })
    }

    /// Where `slice` lies. In a transposed stack it has an area for each matrix that it meets.
    fn areas(&self, slice: &TensorSlice) -> Vec<Area> {
        let TensorSlice { rows, columns, .. } = slice;
        if rows.is_empty() || columns.is_empty() {
            return Vec::new();
        }
        if !self.is_transposed {
            return vec![[rows.clone(), columns.clone()]];
        }
        let [inputs, outputs] = [2, 1].map(|from_end| self.shape[self.shape.len() - from_end]);
        let area = |matrix: usize| {
            let (first_input, first_row) = (matrix * inputs, matrix * outputs);
            [
                first_row + columns.start..first_row + columns.end,
                rows.start.saturating_sub(first_input)..inputs.min(rows.end - first_input),
            ]
        };
        Vec::from_iter((rows.start / inputs..rows.end.div_ceil(inputs)).map(area))
    }

    fn plan(
        &self,
        files: &TensorFiles,
        slice: &TensorSlice,
    ) -> Result<Option<(Area, Encoding, Plan)>> {
        let area = match &self.areas(slice)[..] {
            [area] if slice.is_transposed == self.is_transposed => area.clone(),
            _ => return Ok(None),
        };
        let encoding = self.packed.encoding(files)?;
        let plan = encoding.groups.plan(area[1].clone());
        let takes_order = !self.is_embedding && encoding.groups.size >= NARROWEST_PACKED_GROUP;
        Ok((plan.order.is_none() || takes_order).then_some((area, encoding, plan)))
    }

    fn read(&self, files: &TensorFiles, encoding: Encoding, area: Area) -> Result<Rectangle> {
        let rectangle = Rectangle::read(files, &*self.packed, encoding, area)?;
        let Some((part, fault)) = rectangle.fault() else {
            return Ok(rectangle);
        };
        let tensor = self.tensor_of(part).unwrap_or_default().into();
        let fault = fault.into();
        Err(CheckpointError::Damaged { tensor, fault }.into())
    }
}
