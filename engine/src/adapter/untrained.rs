//! Finds tokens whose embedding training never reached.
//!
//! Weight decay drives a base model's unused rows to zero, and `resize_token_embeddings` starts new
//! rows at the table's mean. A row that was started at random cannot be told from a trained one.

use std::iter::zip;

use super::{Adapter, BaseModel};
use crate::model::{Layout, LoadError};

/// This many rows put the mean within about 4% of a typical row's distance from it.
const SAMPLES: usize = 512;
/// A row is untrained if it is within this fraction of that distance from the mean, or from zero.
const NEAR: f32 = 0.12;

/// Statistics of the base model's embedding, from a sample of its rows.
pub(super) struct EmbeddingStats {
    mean: Vec<f32>,
    /// The median distance from the mean.
    distance: f32,
}

impl EmbeddingStats {
    fn measure(base: &BaseModel) -> Result<Self, LoadError> {
        let [tokens, width] = base.table_shape();
        let count = tokens.min(SAMPLES);
        let ids = (0..count).map(|index| index * tokens / count);
        let rows = ids.map(|id| base.table_rows(Layout::EMBEDDING, id..id + 1));
        let rows = rows.collect::<Result<Vec<_>, _>>()?;
        let mut mean = vec![0.0; width];
        rows.iter()
            .for_each(|row| row.add_row_to(0, 1.0 / count as f32, &mut mean));
        let mut distances = Vec::from_iter(rows.iter().map(|row| distance(&row.to_f32(), &mean)));
        distances.sort_by(f32::total_cmp);
        Ok(Self {
            mean,
            distance: distances[count / 2],
        })
    }

    fn looks_untrained(&self, row: &[f32]) -> bool {
        let zero = vec![0.0; row.len()];
        distance(row, &zero).min(distance(row, &self.mean)) <= NEAR * self.distance
    }
}

/// The mean of all the base model's embeddings. The first call reads the whole table.
pub(super) fn mean_row(base: &BaseModel) -> Result<&[f32], LoadError> {
    const BLOCK_ROWS: usize = 1024;
    if let Some(mean) = base.mean_embedding.get() {
        return Ok(mean);
    }
    let [tokens, width] = base.table_shape();
    let mut sums = vec![0.0; width];
    for first in (0..tokens).step_by(BLOCK_ROWS) {
        let block = base.table_rows(Layout::EMBEDDING, first..first + BLOCK_ROWS)?;
        for row in 0..block.rows() {
            (sums.iter_mut().zip(block.row(row))).for_each(|(sum, value)| *sum += f64::from(value));
        }
    }
    let mean = sums.into_iter().map(|sum| (sum / tokens as f64) as f32);
    Ok(base.mean_embedding.get_or_init(|| mean.collect()))
}

fn distance(a: &[f32], b: &[f32]) -> f32 {
    let squares = zip(a, b).map(|(a, b)| (a - b) * (a - b));
    squares.sum::<f32>().sqrt()
}

pub(crate) fn untrained_tokens(
    base: &BaseModel,
    adapter: Option<&Adapter>,
    ids: &[u32],
) -> Result<Vec<u32>, LoadError> {
    let vocab_size = adapter.map_or(base.config.vocab_size, Adapter::vocab_size);
    let embedding = adapter.and_then(|adapter| adapter.info().embedding.as_ref());
    let is_untrained = |id: u32| {
        let index = id as usize;
        if index >= vocab_size {
            return Ok(true);
        }
        if embedding.is_some_and(|embedding| embedding.lora_has_trained(id)) {
            return Ok(false);
        }
        let row = match embedding.and_then(|embedding| embedding.own_row(id)) {
            Some(row) => row,
            None if index >= base.config.vocab_size => return Ok(true),
            None => base
                .table_rows(Layout::EMBEDDING, index..index + 1)?
                .to_f32(),
        };
        let stats = match base.embedding_stats.get() {
            Some(stats) => stats,
            None => {
                let measured = EmbeddingStats::measure(base)?;
                base.embedding_stats.get_or_init(|| measured)
            }
        };
        Ok::<_, LoadError>(stats.looks_untrained(&row))
    };
    let mut untrained = Vec::new();
    for &id in ids {
        if is_untrained(id)? {
            untrained.push(id);
        }
    }
    Ok(untrained)
}
