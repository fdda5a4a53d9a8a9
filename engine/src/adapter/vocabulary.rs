//! An adapter's vocabulary, and the rows that it replaces in the embedding and the head.

use std::collections::BTreeMap;

use loraloom_kernels::HostMatrix;

use super::bind::Source;
use super::config::CONFIG_FILE;
use super::error::{CHECK_BASE_MODEL, MERGE_INTO_BASE};
use super::names::{Owner, Role};
use super::state_dict::Tensor;
use super::{AdapterError, Result};
use crate::files::excerpt;
use crate::model::{Layout, MAX_ADDED_TOKENS};

const EMBEDDING: &str = Layout::EMBEDDING;
const HEAD: &str = Layout::HEAD;
/// A saved matrix may have gigabytes, so it is compared this many rows at a time.
pub(super) const ROWS_AT_A_TIME: usize = 2048;

/// Rows that replace those of the embedding or the head, by token id.
pub(super) struct ReplacedRows {
    /// Ascending.
    pub(super) ids: Vec<u32>,
    pub(super) values: HostMatrix,
}

impl ReplacedRows {
    pub(super) fn find(&self, id: u32) -> Option<usize> {
        self.ids.binary_search(&id).ok()
    }

    /// Joins `parts`. Where an id repeats, the last row wins.
    fn overlay<'a>(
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
pub(super) struct Table<'a> {
    /// The adapter's vocabulary size.
    pub(super) size: usize,
    /// The whole matrix, if it was saved.
    pub(super) saved: Option<Tensor<'a>>,
    pub(super) rows: ReplacedRows,
    /// The added tokens for which the adapter saved no row.
    pub(super) missing: Vec<u32>,
}

/// The ids of `trainable_token_indices`, and their rows.
type Tokens<'a> = (&'a [u32], HostMatrix);

/// The embedding and the head.
pub(super) fn read<'a>(source: &'a Source) -> Result<[Table<'a>; 2]> {
    let is_tied = source.base.config.tied_head;
    let [embedding_tokens, head_tokens] = trainable_tokens(source)?;
    let head_tokens = head_tokens.or_else(|| embedding_tokens.clone().filter(|_| is_tied));
    let tokens = embedding_tokens.iter().chain(&head_tokens);
    let size = size(source, tokens.flat_map(|(ids, _)| *ids).max().copied())?;
    let [embedding, head] = saved_matrices(source)?;
    Ok([
        Table::read(source, EMBEDDING, size, embedding, embedding_tokens)?,
        Table::read(source, HEAD, size, head, head_tokens)?,
    ])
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
                let block = saved.rows(&[size, width], range.clone())?;
                let rows = block.changed_rows(&source.base.table_rows(module, range)?);
                let ids: Vec<_> = rows.iter().map(|row| (first + row) as u32).collect();
                let rows: Vec<_> = rows.into_iter().map(|row| (&block, row)).collect();
                changed.push((ids, HostMatrix::gather(&rows, width)));
            }
        }
        let parts = changed.iter().map(|(ids, values)| (&ids[..], values));
        let rows = ReplacedRows::overlay(
            parts.chain(tokens.iter().map(|(ids, values)| (*ids, values))),
            width,
        );
        let missing: Vec<_> = (base_size as u32..size as u32)
            .filter(|&id| rows.find(id).is_none())
            .collect();
        if source.loras.adapts(module) {
            if tokens.is_some() {
                return Err(AdapterError::Config(format!(
                    "`{module}` has both LoRA and `trainable_token_indices`, which peft cannot run; train with one of them"
                )));
            }
            if !missing.is_empty() {
                return Err(AdapterError::Inconsistent(format!(
                    "the LoRA on `{module}` covers {size} tokens and the base model has {base_size}, but the added rows were not saved; save the adapter with save_embedding_layers=True"
                )));
            }
        }
        Ok(Self {
            size,
            saved,
            rows,
            missing,
        })
    }
}

/// The matrices that the embedding and the head compute with, where they were saved.
fn saved_matrices<'a>(source: &'a Source) -> Result<[Option<Tensor<'a>>; 2]> {
    let (base, config, saved) = (source.base, &source.config, &source.saved);
    let is_tied = base.config.tied_head;
    let weight = |module, owner| saved.get(module, Role::Weight(owner));
    let copies_are_tied =
        is_tied && config.ensure_weight_tying && (config.saves(EMBEDDING) || config.saves(HEAD));
    let has_copy = |module| {
        copies_are_tied || config.saves(module) || weight(module, Owner::ModulesToSave).is_some()
    };
    let copy = |module| weight(module, Owner::Module).or(weight(module, Owner::ModulesToSave));
    let original = |module| {
        weight(module, Owner::Module)
            .filter(|_| !has_copy(module))
            .or(weight(module, Owner::BaseLayer))
    };
    let matrix = |module, other| {
        if !has_copy(module) {
            // On a tied base the two originals are one parameter, under whichever name it was saved.
            return Ok(original(module).or(original(other).filter(|_| is_tied)));
        }
        match copy(module).or(copy(other).filter(|_| copies_are_tied)) {
            None => Err(AdapterError::NotSaved {
                module: module.into(),
            }),
            found => Ok(found),
        }
    };
    Ok([matrix(EMBEDDING, HEAD)?, matrix(HEAD, EMBEDDING)?])
}

/// The saved rows of `trainable_token_indices`, for the embedding and for the head.
fn trainable_tokens<'a>(source: &'a Source) -> Result<[Option<Tokens<'a>>; 2]> {
    let (base, config, saved) = (source.base, &source.config, &source.saved);
    let lists = &config.trainable_tokens;
    let is_table = |end: &str| [EMBEDDING, HEAD].contains(&end);
    if let Some(end) = lists.keys().find(|end| !is_table(end)) {
        return Err(AdapterError::Config(format!(
            "{CONFIG_FILE}: `trainable_token_indices` names `{}`; only embed_tokens and lm_head have tokens",
            excerpt(end)
        )));
    }
    let listed = |module: &str| lists.get(module).map(Vec::as_slice);
    let head_is_tied = base.config.tied_head && listed(HEAD) == listed(EMBEDDING);
    let tokens = |module| match (listed(module), saved.get(module, Role::Tokens)) {
        (Some(ids), Some(tensor)) => {
            let shape = [ids.len(), base.config.hidden_size];
            let needed_by = "this base model, with these `trainable_token_indices`,";
            Ok(Some((ids, tensor.matrix(shape, needed_by)?)))
        }
        (None | Some([]), None) => Ok(None),
        (Some(_), None) if module == HEAD && head_is_tied => Ok(None),
        (Some(_), None) => Err(AdapterError::Inconsistent(format!(
            "{CONFIG_FILE} has `trainable_token_indices` for `{module}`, but their rows were not saved; save the adapter again"
        ))),
        // A whole-table save repeats the embedding's rows under the tied head's name.
        (None, Some(_))
            if module == HEAD && base.config.tied_head && listed(EMBEDDING).is_some() =>
        {
            Ok(None)
        }
        (None, Some(tensor)) => Err(AdapterError::Inconsistent(format!(
            "tensor `{}` needs `trainable_token_indices`, which {CONFIG_FILE} lacks; restore the file that training saved",
            tensor.name()
        ))),
    };
    Ok([tokens(EMBEDDING)?, tokens(HEAD)?])
}

/// The vocabulary's size, from the saved tensors' shapes. Without those it is the base model's, grown
/// to hold the trainable tokens.
fn size(source: &Source, last_trainable: Option<u32>) -> Result<usize> {
    let [base_size, width] = source.base.table_shape();
    let saved = &source.saved;
    // Each tensor that has the vocabulary as an axis, and that axis.
    let tensors = [
        (saved.parameter(EMBEDDING, Role::Weight), 0),
        (saved.parameter(HEAD, Role::Weight), 0),
        (saved.get(EMBEDDING, Role::A), 1),
        (saved.get(HEAD, Role::B), 0),
    ];
    let mut declared = tensors.into_iter().filter_map(|(tensor, axis)| {
        let size = *tensor?.shape().get(axis)?;
        (size > 0).then_some((tensor?, size))
    });
    let needed = last_trainable.map_or(0, |id| id as usize + 1);
    let size = match declared.next() {
        None => needed.max(base_size),
        Some((first, size)) => {
            if let Some((other, other_size)) = declared.find(|&(_, other)| other != size) {
                return Err(AdapterError::Inconsistent(format!(
                    "tensor `{}` has {size} tokens, but `{}` has {other_size}; resize the model with `resize_token_embeddings` before training",
                    first.name(),
                    other.name()
                )));
            }
            if needed > size {
                return Err(AdapterError::Inconsistent(format!(
                    "{CONFIG_FILE}: `trainable_token_indices` holds {}, but tensor `{}` has only {size} tokens; restore the file that training saved",
                    needed - 1,
                    first.name()
                )));
            }
            size
        }
    };
    if size > base_size + MAX_ADDED_TOKENS {
        return Err(AdapterError::Inconsistent(format!(
            "the adapter has {size} tokens, but this base model's tables are [{base_size}, {width}] and at most {MAX_ADDED_TOKENS} may be added; {CHECK_BASE_MODEL}"
        )));
    }
    // Resizing gives this table new rows too, which peft does not save.
    if let Some(table) = source.base.layout.per_layer_table()
        && size > base_size
    {
        return Err(AdapterError::OnlyAsBaseModel(format!(
            "the adapter has {size} tokens and the base model {base_size}, but an adapter cannot add rows to `{}`; train tokens that the base model has to spare, or {MERGE_INTO_BASE}",
            table.modules[0].name
        )));
    }
    Ok(size)
}
