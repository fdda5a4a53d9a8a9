//! Where a tensor's elements lie in its file, and how to read some of its rows.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use safetensors::Dtype;

/// By name.
pub(super) type Tensors = HashMap<String, StoredTensor>;

pub(super) struct StoredTensor {
    pub(super) dtype: Dtype,
    pub(super) shape: Vec<usize>,
    /// The position of its first element in the file.
    pub(super) start: u64,
    /// In elements. `None` where they simply follow one another.
    strides: Option<Vec<usize>>,
}

/// How a strided tensor is read: line by line, along whichever of its last two dimensions has its
/// elements closer together.
struct Lines {
    are_columns: bool,
    /// From one element of a line to the next.
    step: usize,
}

impl StoredTensor {
    pub(super) fn contiguous(dtype: Dtype, shape: Vec<usize>, start: u64) -> Self {
        Self {
            dtype,
            shape,
            start,
            strides: None,
        }
    }

    /// Every element must lie within the file.
    pub(super) fn strided(
        dtype: Dtype,
        shape: Vec<usize>,
        strides: Vec<usize>,
        start: u64,
    ) -> Self {
        let mut dense = 1usize;
        let is_contiguous = shape.iter().zip(&strides).rev().all(|(&length, &stride)| {
            let fits = length == 1 || stride == dense;
            dense = dense.saturating_mul(length);
            fits
        });
        Self {
            strides: (!is_contiguous).then_some(strides),
            ..Self::contiguous(dtype, shape, start)
        }
    }

    /// Its rows and its columns. All dimensions but the last count as rows.
    pub(super) fn as_matrix(&self) -> (usize, usize) {
        match self.shape.split_last() {
            Some((&columns, others)) => (others.iter().product(), columns),
            None => (1, 1),
        }
    }

    /// A bound on the bytes that reading all of it takes, from the file and in memory.
    pub(super) fn covered_bytes(&self) -> u64 {
        let step = self.strides.as_ref().map_or(1, |it| self.lines(it).step);
        let factors = [step.max(1), self.element_bytes()];
        let factors = self.shape.iter().chain(&factors);
        factors.fold(1, |bytes, &factor| bytes.saturating_mul(factor as u64))
    }

    /// It must have all of `rows`.
    pub(super) fn read(&self, file: &File, rows: Range<usize>) -> io::Result<Vec<u8>> {
        let row_bytes = self.as_matrix().1.saturating_mul(self.element_bytes());
        let mut bytes = vec![0; rows.len() * row_bytes];
        match &self.strides {
            None => file.read_exact_at(&mut bytes, self.start + (rows.start * row_bytes) as u64)?,
            Some(strides) => self.gather(file, strides, rows, &mut bytes)?,
        }
        Ok(bytes)
    }

    fn element_bytes(&self) -> usize {
        self.dtype.bitsize() / 8
    }

    fn lines(&self, strides: &[usize]) -> Lines {
        let (are_columns, step) = match (&self.shape[..], strides) {
            (&[.., height, width], &[.., down, across])
                if height > 1 && (width == 1 || down < across) =>
            {
                (true, down)
            }
            (&[.., width], &[.., across]) if width > 1 => (false, across),
            _ => (false, 1),
        };
        Lines { are_columns, step }
    }

    fn gather(
        &self,
        file: &File,
        strides: &[usize],
        rows: Range<usize>,
        out: &mut [u8],
    ) -> io::Result<()> {
        let Lines { are_columns, step } = self.lines(strides);
        let (size, columns, last) = (self.element_bytes(), self.as_matrix().1, strides.len() - 1);
        let mut line = Vec::new();
        // Copies `count` elements from the offset `from` on, to every `spacing`th place from `to` on.
        let mut copy_line = |from: usize, count: usize, to: usize, spacing: usize| {
            line.resize(((count - 1) * step + 1) * size, 0);
            file.read_exact_at(&mut line, self.start + (from * size) as u64)?;
            for index in 0..count {
                let element = &line[index * step * size..][..size];
                out[(to + index * spacing) * size..][..size].copy_from_slice(element);
            }
            io::Result::Ok(())
        };
        let mut row = rows.start;
        while row < rows.end {
            let (from, to) = (self.row_offset(strides, row), (row - rows.start) * columns);
            if are_columns {
                // A column ends with its matrix, where there is a stack of them.
                let height = self.shape[last - 1];
                let count = (height - row % height).min(rows.end - row);
                for column in 0..columns {
                    copy_line(from + column * strides[last], count, to + column, columns)?;
                }
                row += count;
            } else {
                copy_line(from, columns, to, 1)?;
                row += 1;
            }
        }
        Ok(())
    }

    /// How many elements lie between the tensor's first and that of `row`.
    fn row_offset(&self, strides: &[usize], mut row: usize) -> usize {
        let mut offset = 0;
        for (length, stride) in self.shape.iter().zip(strides).rev().skip(1) {
            offset += row % length * stride;
            row /= length;
        }
        offset
    }
}
