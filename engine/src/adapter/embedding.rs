//! An adapter's changes to the embedding, which the host applies to each step's tokens.

use std::iter::zip;
use std::ops::Range;
use std::sync::Arc;

use loraloom_kernels::{Batch, HostMatrix, PATCH_ONLY};

use super::bind::Source;
use super::lora::Lora;
use super::report::Report;
use super::vocabulary::{ReplacedRows, Table};
use super::{Result, untrained};
use crate::model::Layout;

/// A token's embedding is `gain ⊙ (row + scale · B A[:, token])`. The row is the adapter's if it saved
/// one, and else the base model's. An added token with no saved row gets the base model's mean row.
pub(crate) struct Embedding {
    rows: ReplacedRows,
    base_tokens: usize,
    /// Set where an added token has no row. `resize_token_embeddings` starts such rows at this.
    mean: Option<Vec<f32>>,
    update: Option<Update>,
    dora: Option<Dora>,
}

struct Update {
    /// `[tokens, rank]`
    a: HostMatrix,
    /// `[rank, width]`
    b: Vec<f32>,
    scale: f32,
}

struct Dora {
    /// For each element of a row.
    gains: Vec<f32>,
    /// The device only adds to its rows, so a row to be multiplied must come from the host.
    base_table: Arc<HostMatrix>,
}

impl Embedding {
    /// `None` where the adapter leaves the embedding unchanged.
    pub(super) fn read(source: &Source, table: Table, report: &mut Report) -> Result<Option<Self>> {
        let ([base_tokens, width], size) = (source.base.table_shape(), table.size);
        let mut embedding = Self {
            rows: table.rows,
            base_tokens,
            mean: match table.missing.is_empty() {
                true => None,
                false => Some(untrained::mean_row(source.base)?.to_vec()),
            },
            update: None,
            dora: None,
        };
        let Some(lora) = Lora::read(source, Layout::EMBEDDING, [width, size])? else {
            return Ok((size > base_tokens || !embedding.rows.ids.is_empty()).then_some(embedding));
        };
        report.lora(source.base, Layout::EMBEDDING, &lora);
        let (a, b, scale) = (lora.a.transposed(), lora.b.transposed(), lora.scale);
        if let Some(magnitude) = &lora.magnitude {
            let base_table = source.base.embedding_table()?;
            let saved = table.saved.map(|saved| saved.rows(&[size, width], 0..size));
            let saved = saved.transpose()?;
            let norms = (saved.as_ref().unwrap_or(&base_table)).updated_norms(&a, &b, scale);
            let gains = Lora::gains(magnitude, &norms.columns, Layout::EMBEDDING)?;
            embedding.dora = Some(Dora { gains, base_table });
        }
        let b = b.to_f32();
        embedding.update = Some(Update { a, b, scale });
        Ok(Some(embedding))
    }

    /// Leaves out the base table, which adapters share.
    pub(super) fn bytes(&self) -> usize {
        size_of_val(&self.rows.ids[..])
            + self.mean.as_deref().map_or(0, size_of_val)
            + self.rows.values.bytes().len()
            + self.update.as_ref().map_or(0, |update| {
                update.a.bytes().len() + size_of_val(&update.b[..])
            })
    }

    /// The row that the adapter saved in place of the base model's, if any.
    pub(super) fn own_row(&self, token: u32) -> Option<Vec<f32>> {
        Some(self.rows.values.row(self.rows.find(token)?).collect())
    }

    /// peft starts A at zero, and training moves only the columns of the tokens that it meets.
    pub(super) fn lora_has_trained(&self, token: u32) -> bool {
        self.update
            .as_ref()
            .is_some_and(|update| update.a.row(token as usize).any(|value| value != 0.0))
    }

    /// Gives each of `rows` a vector for the device to add to the base model's row. Where the vector
    /// is the whole embedding, the token gets [`PATCH_ONLY`].
    pub(super) fn patch<L>(&self, batch: &mut Batch<L>, rows: Range<usize>) {
        for row in rows {
            let own = self.rows.find(batch.tokens[row]);
            let token = batch.tokens[row] as usize;
            let is_whole = own.is_some() || token >= self.base_tokens || self.dora.is_some();
            if is_whole {
                batch.tokens[row] |= PATCH_ONLY;
            } else if self.update.is_none() {
                continue;
            }
            batch.patched_rows.push(row as u32);
            let (start, width) = (batch.patches.len(), self.rows.values.columns());
            batch.patches.resize(start + width, 0.0);
            let patch = &mut batch.patches[start..];
            match (own, &self.dora) {
                (Some(own), _) => self.rows.values.add_row_to(own, 1.0, patch),
                (None, Some(dora)) => dora.base_table.add_row_to(token, 1.0, patch),
                (None, None) => {
                    if let Some(mean) = self.mean.as_ref().filter(|_| is_whole) {
                        patch.copy_from_slice(mean);
                    }
                }
            }
            if let Some(Update { a, b, scale }) = &self.update {
                a.add_product_to(token, b, *scale, patch);
            }
            if let Some(Dora { gains, .. }) = &self.dora {
                zip(patch, gains).for_each(|(value, gain)| *value *= gain);
            }
        }
    }
}
