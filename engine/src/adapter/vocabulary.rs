//! An adapter's vocabulary, and the rows of the embedding and the head that it makes its own.

use std::collections::BTreeMap;

use loraloom_kernels::HostMatrix;

use super::bind::Source;
use super::config::{FILE, is_named};
use super::names::{Owner, Part};
use super::saved::{OTHER_MODEL, Tensor};
use super::{Result, refuse};
use crate::files::excerpt;
use crate::model::{Layout, MAX_ADDED_TOKENS};

const EMBEDDING: &str = Layout::EMBEDDING;
const HEAD: &str = Layout::HEAD;
/// A saved matrix may have gigabytes, so it is compared this many rows at a time.
const ROWS_AT_A_TIME: usize = 2048;

/// Rows that stand in for a table's own.
#[derive(Clone)]
pub(super) struct Rows {
    /// Ascending.
    pub(super) ids: Vec<u32>,
    pub(super) values: HostMatrix,
}

impl Rows {
    pub(super) fn find(&self, id: u32) -> Option<usize> {
        self.ids.binary_search(&id).ok()
    }

    /// Where an id repeats, the last row counts.
    pub(super) fn overlay<'a>(
        parts: impl IntoIterator<Item = (&'a [u32], &'a HostMatrix)>,
        width: usize,
    ) -> Self {
        let mut rows = BTreeMap::new();
        for (ids, values) in parts {
            rows.extend(ids.iter().enumerate().map(|(row, &id)| (id, (values, row))));
        }
        let (ids, rows): (_, Vec<_>) = rows.into_iter().unzip();
        Self {
            ids,
            values: HostMatrix::gather(&rows, width),
        }
    }
}

/// The embedding or the head, before any low-rank update.
#[derive(Clone)]
pub(super) struct Table<'a> {
    /// The whole matrix, if it was saved.
    pub(super) saved: Option<Tensor<'a>>,
    pub(super) rows: Rows,
    /// The added tokens for which the adapter saved no row.
    pub(super) missing: Vec<u32>,
}

pub(super) struct Vocabulary<'a> {
    pub(super) size: usize,
    pub(super) embedding: Table<'a>,
    pub(super) head: Table<'a>,
}

/// The ids of `trainable_token_indices`, and their rows.
type Tokens<'a> = (&'a [u32], HostMatrix);

impl<'a> Vocabulary<'a> {
    pub(super) fn read(source: &Source<'a>) -> Result<Self> {
        let is_tied = source.base.description.tied_head;
        let [embedding_tokens, head_tokens] = trainable_tokens(source)?;
        let head_tokens = head_tokens.or_else(|| embedding_tokens.clone().filter(|_| is_tied));
        let ids = [&embedding_tokens, &head_tokens]
            .into_iter()
            .flatten()
            .flat_map(|(ids, _)| ids.iter());
        let size = size(source, ids.max().copied())?;
        let [embedding, head] = saved_matrices(source)?;
        Ok(Self {
            size,
            embedding: Table::read(source, EMBEDDING, size, embedding, embedding_tokens)?,
            head: Table::read(source, HEAD, size, head, head_tokens)?,
        })
    }
}

impl<'a> Table<'a> {
    fn read(
        source: &Source,
        module: &str,
        size: usize,
        saved: Option<Tensor<'a>>,
        tokens: Option<Tokens>,
    ) -> Result<Self> {
        let [base_size, width] = source.base.table_shape();
        let mut changed = Vec::new();
        if let Some(saved) = saved {
            for first in (0..size).step_by(ROWS_AT_A_TIME) {
                let range = first..first + ROWS_AT_A_TIME;
                let block = saved.rows([size, width], range.clone())?;
                let rows = block.changed_rows(&source.base.table_rows(module, range)?);
                let ids: Vec<_> = rows.iter().map(|row| (first + row) as u32).collect();
                let rows: Vec<_> = rows.into_iter().map(|row| (&block, row)).collect();
                changed.push((ids, HostMatrix::gather(&rows, width)));
            }
        }
        let parts = changed.iter().map(|(ids, values)| (&ids[..], values));
        let rows = Rows::overlay(
            parts.chain(tokens.iter().map(|(ids, values)| (*ids, values))),
            width,
        );
        let missing: Vec<_> = (base_size as u32..size as u32)
            .filter(|&id| rows.find(id).is_none())
            .collect();
        if source.loras.adapts(module) {
            if tokens.is_some() {
                return refuse(format!(
                    "`{module}` has both LoRA and `trainable_token_indices`, which peft cannot run; train with one of them"
                ));
            }
            if !missing.is_empty() {
                return refuse(format!(
                    "the LoRA on `{module}` covers {size} tokens and the base model has {base_size}, but the added rows were not saved; save the adapter with save_embedding_layers=True"
                ));
            }
        }
        Ok(Self {
            saved,
            rows,
            missing,
        })
    }
}

/// The matrices that the embedding and the head compute with, where they were saved.
fn saved_matrices<'a>(source: &Source<'a>) -> Result<[Option<Tensor<'a>>; 2]> {
    let Source {
        base,
        config,
        saved,
        ..
    } = *source;
    let is_tied = base.description.tied_head;
    let weight = |module, owner| saved.get(module, Part::Weight(owner));
    let copies_are_tied =
        is_tied && config.keeps_tying && (config.saves(EMBEDDING) || config.saves(HEAD));
    let has_copy =
        |module| copies_are_tied || config.saves(module) || weight(module, Owner::Copy).is_some();
    let copy = |module| weight(module, Owner::Module).or(weight(module, Owner::Copy));
    let original = |module| {
        weight(module, Owner::Module)
            .filter(|_| !has_copy(module))
            .or(weight(module, Owner::Wrapped))
    };
    let matrix = |module, other| {
        if !has_copy(module) {
            // On a tied base the two originals are one parameter, under whichever name it was saved.
            return Ok(original(module).or(original(other).filter(|_| is_tied)));
        }
        match copy(module).or(copy(other).filter(|_| copies_are_tied)) {
            None => Source::refuse_unsaved(module),
            found => Ok(found),
        }
    };
    Ok([matrix(EMBEDDING, HEAD)?, matrix(HEAD, EMBEDDING)?])
}

/// The embedding's own, and the head's own.
fn trainable_tokens<'a>(source: &Source<'a>) -> Result<[Option<Tokens<'a>>; 2]> {
    let Source {
        base,
        config,
        saved,
        ..
    } = *source;
    let lists = &config.trainable_tokens;
    if let Some(end) = lists
        .keys()
        .find(|end| !is_named(EMBEDDING, end) && !is_named(HEAD, end))
    {
        return refuse(format!(
            "{FILE}: `trainable_token_indices` names `{}`; only embed_tokens and lm_head have tokens",
            excerpt(end)
        ));
    }
    let listed = |module| {
        lists
            .iter()
            .find(|(end, _)| is_named(module, end))
            .map(|(_, ids)| &ids[..])
    };
    let head_follows = base.description.tied_head && listed(HEAD) == listed(EMBEDDING);
    let tokens = |module| match (listed(module), saved.get(module, Part::Tokens)) {
        (Some(ids), Some(tensor)) => {
            let shape = [ids.len(), base.description.hidden_size];
            Ok(Some((
                ids,
                tensor.matrix(
                    shape,
                    "this base model, with these `trainable_token_indices`,",
                )?,
            )))
        }
        (None | Some([]), None) => Ok(None),
        (Some(_), None) if module == HEAD && head_follows => Ok(None),
        (Some(_), None) => refuse(format!(
            "{FILE} has `trainable_token_indices` for `{module}`, but their rows were not saved; save the adapter again"
        )),
        // A whole-table save repeats the embedding's rows under the head that follows it.
        (None, Some(_))
            if module == HEAD && base.description.tied_head && listed(EMBEDDING).is_some() =>
        {
            Ok(None)
        }
        (None, Some(tensor)) => refuse(format!(
            "tensor `{}` needs `trainable_token_indices`, which {FILE} lacks; restore the file that training saved",
            tensor.name()
        )),
    };
    Ok([tokens(EMBEDDING)?, tokens(HEAD)?])
}

/// As the saved tensors' shapes give it, or else just enough for the trainable tokens.
fn size(source: &Source, last_trainable: Option<u32>) -> Result<usize> {
    let [base_size, width] = source.base.table_shape();
    let saved = source.saved;
    let by_rows = [
        saved.parameter(EMBEDDING, Part::Weight),
        saved.parameter(HEAD, Part::Weight),
    ];
    let declared = by_rows
        .into_iter()
        .flatten()
        .map(|tensor| (tensor, 0))
        .chain(
            [(EMBEDDING, Part::A, 1), (HEAD, Part::B, 0)]
                .into_iter()
                .filter_map(|(module, part, axis)| Some((saved.get(module, part)?, axis))),
        );
    let mut declared = declared.filter_map(|(tensor, axis)| {
        Some((tensor, *tensor.shape().get(axis).filter(|&&size| size > 0)?))
    });
    let needed = last_trainable.map_or(0, |id| id as usize + 1);
    let size = match declared.next() {
        None => needed.max(base_size),
        Some((first, size)) => {
            if let Some((other, other_size)) = declared.find(|&(_, other)| other != size) {
                return refuse(format!(
                    "tensor `{}` has {size} tokens, but `{}` has {other_size}; resize the model with `resize_token_embeddings` before training",
                    first.name(),
                    other.name()
                ));
            }
            if needed > size {
                return refuse(format!(
                    "{FILE}: `trainable_token_indices` holds {}, but tensor `{}` has only {size} tokens; restore the file that training saved",
                    needed - 1,
                    first.name()
                ));
            }
            size
        }
    };
    if size > base_size + MAX_ADDED_TOKENS {
        return refuse(format!(
            "the adapter has {size} tokens, but this base model's tables are [{base_size}, {width}] and at most {MAX_ADDED_TOKENS} may be added; {OTHER_MODEL}"
        ));
    }
    Ok(size)
}
