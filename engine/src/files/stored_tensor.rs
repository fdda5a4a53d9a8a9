//! Where a tensor's elements lie in its file, and how to read some of them.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use safetensors::Dtype;

/// By name.
pub(super) type Tensors = HashMap<String, StoredTensor>;

/// A system call costs about as much as copying this many bytes, so smaller gaps are read too.
const MAX_GAP: usize = 2048;
/// Bounds the buffer that takes rows with their gaps.
const MAX_SPAN: usize = 256 << 10;

/// A rectangle of a tensor's bytes, which are seen in row-major order as rows of `stride` bytes.
pub(crate) struct Block {
    pub(crate) stride: usize,
    pub(crate) rows: Range<usize>,
    /// Within each row.
    pub(crate) bytes: Range<usize>,
}

impl Block {
    pub(crate) fn flat(bytes: Range<usize>) -> Self {
        Self {
            stride: bytes.end,
            rows: 0..1,
            bytes,
        }
    }

    /// From its first byte in `rows` to its last.
    fn span(&self, rows: Range<usize>) -> Range<usize> {
        rows.start * self.stride + self.bytes.start..(rows.end - 1) * self.stride + self.bytes.end
    }
}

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

    pub(super) fn read(&self, file: &File, block: &Block) -> io::Result<Vec<u8>> {
        let Block { stride, rows, .. } = block;
        let width = block.bytes.len();
        if rows.is_empty() || width == 0 {
            return Ok(Vec::new());
        }
        let size = self.shape.iter().product::<usize>() * self.dtype.bitsize() / 8;
        if block.bytes.end > *stride || block.span(rows.clone()).end > size {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let mut out = vec![0; rows.len() * width];
        let height = match stride - width {
            0 => rows.len(),
            gap if gap <= MAX_GAP || self.strides.is_some() => MAX_SPAN.div_ceil(*stride),
            _ => 1,
        };
        let mut with_gaps = Vec::new();
        let firsts = rows.clone().step_by(height);
        for (first, out) in firsts.zip(out.chunks_mut(height * width)) {
            let span = block.span(first..first + out.len() / width);
            if span.len() == out.len() {
                self.read_at(file, span.start, out)?;
                continue;
            }
            with_gaps.resize(span.len(), 0);
            self.read_at(file, span.start, &mut with_gaps)?;
            for (out, row) in out.chunks_mut(width).zip(with_gaps.chunks(*stride)) {
                out.copy_from_slice(&row[..width]);
            }
        }
        Ok(out)
    }

    /// Fills `out` with the tensor's bytes from `offset` on, in row-major order.
    fn read_at(&self, file: &File, offset: usize, out: &mut [u8]) -> io::Result<()> {
        let Some(strides) = &self.strides else {
            return file.read_exact_at(out, self.start + offset as u64);
        };
        let row_bytes = self.as_matrix().1 * self.element_bytes();
        let rows = offset / row_bytes..(offset + out.len()).div_ceil(row_bytes);
        if rows.len() * row_bytes == out.len() {
            return self.gather(file, strides, rows, out);
        }
        let mut whole_rows = vec![0; rows.len() * row_bytes];
        self.gather(file, strides, rows, &mut whole_rows)?;
        out.copy_from_slice(&whole_rows[offset % row_bytes..][..out.len()]);
        Ok(())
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
