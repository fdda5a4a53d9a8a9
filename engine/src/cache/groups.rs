//! What each layer needs from the KV cache, and how layers with equal needs share pages.

use std::ops::Range;

use loraloom_kernels::{KvDtype, KvLayer, KvShape, PAGE_TOKENS, PageLayout, RecurrentLayers};

use super::packing::pack;

/// What a layer keeps of a sequence, as vLLM's `KVCacheSpec`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum CacheSpec {
    /// Keys and values for every position.
    Full,
    /// Keys and values for this many positions, the query's own included.
    SlidingWindow(usize),
}

impl CacheSpec {
    /// The index of the earliest page that a query at `position` reads.
    pub(super) fn first_page(self, position: usize) -> usize {
        match self {
            Self::Full => 0,
            Self::SlidingWindow(window) => (position + 1).saturating_sub(window) / PAGE_TOKENS,
        }
    }

    /// The most pages that one sequence uses in a step of `step_rows` rows.
    fn max_pages(self, step_rows: usize) -> usize {
        match self {
            Self::Full => usize::MAX,
            // The window may start at a page's last position.
            Self::SlidingWindow(window) => {
                (window.saturating_add(step_rows) - 2).div_ceil(PAGE_TOKENS) + 1
            }
        }
    }

    /// The indices of the pages that a running sequence holds, if it has `tokens` tokens and its
    /// next step starts at position `computed`.
    pub(super) fn pages(self, computed: usize, tokens: usize, step_rows: usize) -> Range<usize> {
        let first = self.first_page(computed);
        let limit = first.saturating_add(self.max_pages(step_rows));
        first..tokens.div_ceil(PAGE_TOKENS).min(limit)
    }
}

/// The longest prefix, of up to `end` pages, for which each group has every page that the next
/// position reads. It asks `is_cached(group, index)` at most once about each page.
pub(super) fn longest_hit(
    specs: &[CacheSpec],
    mut end: usize,
    mut is_cached: impl FnMut(usize, usize) -> bool,
) -> usize {
    // Each group is known to have its pages from here to `end`.
    let mut checked_from = vec![end; specs.len()];
    // Every prefix that ends between a missing page and `end` needs that page too.
    while let Some(missing) = specs.iter().enumerate().find_map(|(group, spec)| {
        let first = spec.first_page(end * PAGE_TOKENS);
        let checked = std::mem::replace(&mut checked_from[group], first);
        (first..checked.min(end)).find(|&index| !is_cached(group, index))
    }) {
        end = missing;
    }
    end
}

/// What the layers of a model, or of one shard of it, keep of each sequence.
#[derive(Default)]
pub(crate) struct CacheNeeds {
    pub(crate) kv_layers: Vec<(CacheSpec, KvShape)>,
    pub(crate) recurrent: Option<RecurrentLayers>,
}

/// A model's layers, in groups that each have one [`CacheSpec`] and one page table a sequence.
///
/// The pages of all groups, and those of recurrent states, are of one size and come from one pool.
#[derive(Debug, Clone, Default)]
pub(crate) struct CacheGroups {
    /// By group.
    pub(crate) specs: Vec<CacheSpec>,
    /// The pages of one recurrent state. A shard whose part of it needs fewer uses the first ones.
    pub(crate) state_pages: usize,
    pub(crate) page: PageLayout,
}

impl CacheGroups {
    /// One set of page ids serves all `shards`, so they differ only in what a page holds.
    pub(crate) fn for_shards(shards: &[CacheNeeds], dtype: KvDtype) -> Vec<Self> {
        let largest = shards[0]
            .kv_layers
            .iter()
            .enumerate()
            .map(|(layer, &(spec, _))| {
                let sizes = shards.iter().map(|it| it.kv_layers[layer].1.bytes(dtype));
                (spec, sizes.max().unwrap_or(0))
            });
        let groups = pack(&Vec::from_iter(largest));
        let mut group_of = vec![0; shards[0].kv_layers.len()];
        for (index, group) in groups.iter().enumerate() {
            for &layer in &group.layers {
                group_of[layer] = index;
            }
        }
        let pages = Vec::from_iter(shards.iter().map(|shard| {
            let layers = shard.kv_layers.iter().zip(&group_of);
            PageLayout {
                layers: Vec::from_iter(
                    layers.map(|(&(_, shape), &group)| KvLayer { group, shape }),
                ),
                dtype,
                recurrent: shard.recurrent,
            }
        }));
        let state_pages = pages.iter().map(PageLayout::state_pages).max().unwrap_or(0);
        let with_page = |page| Self {
            specs: groups.iter().map(|group| group.spec).collect(),
            state_pages,
            page,
        };
        pages.into_iter().map(with_page).collect()
    }

    /// What one token takes while every attention layer attends to it.
    pub(crate) fn token_bytes(&self) -> usize {
        self.specs.len() * self.page.page_bytes() / PAGE_TOKENS
    }

    /// What one sequence's recurrent state takes, whatever its length.
    pub(crate) fn state_bytes(&self) -> usize {
        self.state_pages * self.page.page_bytes()
    }

    /// The most pages that a sequence of `tokens` tokens holds at once.
    pub(crate) fn peak_pages(&self, tokens: usize, step_rows: usize) -> usize {
        let peak = |spec: &CacheSpec| spec.pages(0, tokens, step_rows).len();
        self.specs.iter().map(peak).sum::<usize>() + self.state_pages
    }

    /// The longest sequence, up to `limit` tokens, that a pool of `pages` can run.
    pub(crate) fn longest_sequence(&self, pages: usize, limit: usize, step_rows: usize) -> usize {
        let mut candidates = 0..limit + 1;
        while candidates.len() > 1 {
            let middle = candidates.start.midpoint(candidates.end);
            match self.peak_pages(middle, step_rows) <= pages {
                true => candidates.start = middle,
                false => candidates.end = middle,
            }
        }
        candidates.start
    }
}

#[cfg(test)]
mod tests {
    use super::CacheSpec::{Full, SlidingWindow};
    use super::*;

    fn groups_of(specs: &[CacheSpec]) -> CacheGroups {
        let shape = KvShape::Heads {
            kv_heads: 1,
            head_size: 16,
        };
        let needs = CacheNeeds {
            kv_layers: specs.iter().map(|&spec| (spec, shape)).collect(),
            recurrent: None,
        };
        CacheGroups::for_shards(&[needs], KvDtype::Auto).remove(0)
    }

    #[test]
    fn layers_with_equal_needs_fill_pages_of_one_size() {
        let window = SlidingWindow(8);
        let groups = groups_of(&[window, window, Full, window, window, Full]);
        assert_eq!(groups.specs, [Full, window, window]);
        assert!(
            groups
                .page
                .layers
                .iter()
                .map(|it| it.group)
                .eq([1, 1, 0, 2, 2, 0])
        );
        let plain = groups_of(&[Full; 6]);
        assert_eq!((plain.specs.len(), plain.page.layers.len()), (1, 6));
        assert_eq!(groups.token_bytes(), plain.token_bytes());
    }

    #[test]
    fn the_longest_hit_is_found_with_one_look_at_each_page() {
        const PAGES: usize = 6;
        let specs = [Full, SlidingWindow(33), SlidingWindow(2)];
        for cached in 0..1u32 << (specs.len() * PAGES) {
            let bit = |group: usize, index: usize| 1 << (group * PAGES + index);
            let is_hit = |&end: &usize| {
                specs.iter().enumerate().all(|(group, spec)| {
                    let mut needed = spec.first_page(end * PAGE_TOKENS)..end;
                    needed.all(|index| cached & bit(group, index) != 0)
                })
            };
            let mut seen = 0;
            let found = longest_hit(&specs, PAGES, |group, index| {
                assert_eq!(seen & bit(group, index), 0, "{cached:b}");
                seen |= bit(group, index);
                cached & bit(group, index) != 0
            });
            assert_eq!(Some(found), (0..=PAGES).rfind(is_hit), "{cached:b}");
        }
    }

    #[test]
    fn only_full_attention_bounds_the_context_once_the_window_and_a_step_fit() {
        // A window of 32 and a step of 18 span 49 positions, which touch up to 4 pages.
        let longest =
            |layers: &[CacheSpec], pages| groups_of(layers).longest_sequence(pages, 1000, 18);
        let window = SlidingWindow(32);
        assert_eq!(
            [0, 3, 4].map(|pages| longest(&[window], pages)),
            [0, 48, 1000]
        );
        assert_eq!(
            [7, 14].map(|pages| longest(&[window, Full], pages)),
            [48, 160]
        );
        assert_eq!([14, 63].map(|pages| longest(&[Full], pages)), [224, 1000]);
    }
}
