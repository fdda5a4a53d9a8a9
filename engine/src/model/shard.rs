//! How a linear layer's weight is divided between the shards of a tensor-parallel model.
//!
//! Norms and stacks are replicated: each shard holds them whole. One device is [`Shard::WHOLE`].

use std::ops::Range;

#[derive(Debug, Clone, Copy)]
pub(super) enum ShardAxis {
    /// Column-parallel: a shard computes some of the outputs of each fused part, in whole blocks of
    /// `block` outputs, such as attention heads.
    Column { block: usize },
    /// Row-parallel: a shard reads some of the inputs, in whole blocks, and the shards' results
    /// add up to the layer's.
    Row { block: usize },
    /// A shard holds a range of tokens, of the embedding or the head.
    Vocabulary,
    /// Every shard holds it whole.
    Replicated,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Shard {
    pub(super) index: usize,
    pub(super) count: usize,
}

impl Shard {
    pub(crate) const WHOLE: Self = Self { index: 0, count: 1 };

    /// This shard's range of `width` elements, in whole blocks.
    ///
    /// The shards divide the blocks of `leading_width`, such as the query heads, as evenly as they
    /// can. Of a smaller `width`, such as the KV heads, a shard takes each block that its own
    /// leading blocks use, so several shards may hold the same one.
    pub(super) fn range(self, width: usize, leading_width: usize, block: usize) -> Range<usize> {
        let (blocks, leading) = (width / block, leading_width / block);
        let [start, end] = [self.index, self.index + 1].map(|index| leading * index / self.count);
        let per_block = leading / blocks;
        start / per_block * block..end.div_ceil(per_block) * block
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::model::{Layout, ModelConfig};

    fn shards(count: usize) -> impl Iterator<Item = Shard> {
        (0..count).map(move |index| Shard { index, count })
    }

    #[test]
    fn a_shard_holds_the_kv_heads_that_its_query_heads_read() {
        // 8 query heads and 2 KV heads, of 4 elements each.
        let ranges = |count| shards(count).map(|shard| [32, 8].map(|w| shard.range(w, 32, 4)));
        assert!(ranges(2).eq([[0..16, 0..4], [16..32, 4..8]]));
        assert!(ranges(4).eq([[0..8, 0..4], [8..16, 0..4], [16..24, 4..8], [24..32, 4..8]]));
    }

    #[test]
    fn shards_tile_every_weight_of_every_family() {
        let tiny = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/reference/tiny");
        let folders = tiny.read_dir().unwrap().map(|entry| entry.unwrap().path());
        let configs = Vec::from_iter(folders.map(|folder| ModelConfig::read(&folder).unwrap()));
        for family in crate::model::families::ALL {
            let has_model = |class| configs.iter().any(|config| config.class == class);
            let is_tested = family.iter().any(|it| has_model(it.class));
            assert!(is_tested, "{} has no tiny model", family[0].class);
        }
        for config in &configs {
            for count in 1..=4 {
                check_tiling(config, count);
            }
        }
    }

    fn check_tiling(config: &ModelConfig, count: usize) {
        let layout = Layout::new(config);
        for linear in layout.matrices() {
            let block = match linear.axis {
                ShardAxis::Column { block } | ShardAxis::Row { block } => block,
                ShardAxis::Vocabulary => 1,
                ShardAxis::Replicated => continue,
            };
            // How many shards hold each weight, and each bias.
            let mut weights = vec![vec![0; linear.inputs]; linear.outputs()];
            let mut biases = vec![0; linear.outputs()];
            for slice in shards(count).flat_map(|shard| linear.slices(shard)) {
                let (name, rows, columns) = (&slice.module.name, slice.rows, slice.columns);
                assert!(rows.end <= slice.module.outputs, "{name}");
                if name.contains("self_attn") {
                    let whole_heads = |range: &Range<usize>, width| {
                        *range == (0..width)
                            || [range.start, range.end].map(|at| at % block) == [0, 0]
                    };
                    assert!(whole_heads(&rows, slice.module.outputs), "{name}");
                    assert!(whole_heads(&columns, linear.inputs), "{name}");
                }
                for output in rows.map(|row| slice.module.first_output + row) {
                    let held = &mut weights[output][columns.clone()];
                    held.iter_mut().for_each(|holders| *holders += 1);
                    biases[output] += usize::from(slice.has_bias);
                }
            }
            let parts = linear.parts();
            for (output, (row, bias)) in weights.iter().zip(biases).enumerate() {
                let part = parts.iter().rfind(|p| p.first_output <= output).unwrap();
                let name = &part.name;
                let is_kv = name.ends_with("k_proj") || name.ends_with("v_proj");
                let may_repeat = is_kv && !(part.outputs / block).is_multiple_of(count);
                let holders = if may_repeat { row[0].max(1) } else { 1 };
                assert!(row.iter().all(|&n| n == holders), "{name} in {count}");
                assert_eq!(bias, usize::from(linear.has_bias) * holders, "{name}");
            }
        }
    }
}
