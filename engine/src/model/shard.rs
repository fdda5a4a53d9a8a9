//! How the shards of a tensor-parallel model divide a dimension among them.
//!
//! Any count of shards can divide any dimension. Shares may be uneven, and even empty.

use std::ops::Range;

/// Widths are cut at multiples of the first of these that leaves no shard more than so many percent
/// above an even share. Groups of quantised weights are mostly 128 or 32 wide, and so stay whole.
const BLOCKS: [(usize, usize); 2] = [(128, 6), (32, 25)];

#[derive(Debug, Clone, Copy)]
pub(super) struct Shard {
    index: usize,
    pub(super) count: usize,
}

/// One shard's part of a dimension.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Share {
    pub(super) own: Range<usize>,
    pub(super) whole: usize,
}

impl Shard {
    pub(super) fn all(count: usize) -> impl Iterator<Item = Self> {
        (0..count).map(move |index| Self { index, count })
    }

    pub(super) fn is_first(self) -> bool {
        self.index == 0
    }

    /// Its share of `whole` things that cannot be cut. Later shards take the remainder, because the
    /// first also samples.
    pub(super) fn units(self, whole: usize) -> Share {
        let [start, end] = [self.index, self.index + 1].map(|index| whole * index / self.count);
        Share {
            own: start..end,
            whole,
        }
    }

    /// Its share of a width that can be cut anywhere, such as an MLP's or the vocabulary. It is empty
    /// only if there are more shards than elements.
    pub(super) fn width(self, whole: usize) -> Share {
        let is_balanced = |&(block, percent): &(usize, usize)| {
            Self::all(self.count).all(|shard| {
                let own = shard.blocks(whole, block).len();
                own > 0 && 100 * own * self.count <= (100 + percent) * whole
            })
        };
        let block = BLOCKS.into_iter().find(is_balanced);
        self.blocks(whole, block.map_or(1, |(block, _)| block))
    }

    fn blocks(self, whole: usize, block: usize) -> Share {
        let Range { start, end } = self.units(whole.div_ceil(block)).times(block).own;
        Share {
            own: start.min(whole)..end.min(whole),
            whole,
        }
    }

    /// Its shares of `heads`, and of the `kv_heads` that each serve a run of them. Where there are
    /// fewer KV heads than shards, several shards hold the same one and divide its run.
    pub(super) fn heads(self, heads: usize, kv_heads: usize) -> [Share; 2] {
        let run = heads / kv_heads;
        if kv_heads >= self.count {
            let kv_heads = self.units(kv_heads);
            return [kv_heads.times(run), kv_heads];
        }
        let kv_head = self.index * kv_heads / self.count;
        let [first, end] = [kv_head, kv_head + 1].map(|it| (it * self.count).div_ceil(kv_heads));
        let among_holders = Self {
            index: self.index - first,
            count: end - first,
        };
        let within_run = among_holders.units(run).own;
        [
            Share {
                own: kv_head * run + within_run.start..kv_head * run + within_run.end,
                whole: heads,
            },
            Share {
                own: kv_head..kv_head + usize::from(!within_run.is_empty()),
                whole: kv_heads,
            },
        ]
    }
}

impl Share {
    pub(super) fn all(whole: usize) -> Self {
        Self {
            own: 0..whole,
            whole,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.own.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.own.is_empty()
    }

    /// True for exactly one shard, which adds whatever their sum must hold only once.
    pub(super) fn leads(&self) -> bool {
        self.own.contains(&0)
    }

    /// The same share, where each element stands for `size` of them.
    pub(super) fn times(&self, size: usize) -> Self {
        Self {
            own: self.own.start * size..self.own.end * size,
            whole: self.whole * size,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn widths_are_cut_between_quantised_groups_where_that_is_balanced() {
        let widths =
            |whole, count| Vec::from_iter(Shard::all(count).map(|it| it.width(whole).len()));
        assert_eq!(widths(14_336, 3), [4736, 4736, 4864]);
        assert_eq!(widths(2880, 2), [1408, 1472]);
        assert_eq!(widths(768, 4), [192; 4]);
        assert_eq!(widths(44, 3), [14, 15, 15]);
        assert_eq!(widths(2, 3), [0, 1, 1]);
    }

    #[test]
    fn a_shard_holds_just_the_kv_heads_that_its_heads_read() {
        for (heads, kv_heads) in [(9, 3), (2, 1), (2, 2), (32, 8), (28, 4), (5, 5)] {
            for count in 1..=9 {
                let mut next = 0;
                for shard in Shard::all(count) {
                    let [own, own_kv] = shard.heads(heads, kv_heads);
                    let mut read = Vec::from_iter(own.own.clone().map(|it| it * kv_heads / heads));
                    // The kernels give each KV head an equally long run.
                    let mut runs = read.chunk_by(|a, b| a == b);
                    assert!(runs.all(|run| run.len() * own_kv.len() == own.len()));
                    read.dedup();
                    assert!(own_kv.own.eq(read), "{heads} heads in {count}");
                    assert_eq!(own.own.start, next);
                    next = own.own.end;
                }
                assert_eq!(next, heads);
            }
        }
    }
}
