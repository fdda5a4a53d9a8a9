//! Chooses the size of a page, and which layers share one.
//!
//! Large pages mean few page tables for each sequence. But all pages are of one size, so a group
//! whose layers do not fill its pages wastes the rest.

use super::CacheSpec;

/// Up to this share of padding, fewer page tables count for more than less padding.
const TOLERATED_PERCENT: usize = 9;

/// Layers that have one page table, and so one [`CacheSpec`].
pub(super) struct Group {
    pub(super) spec: CacheSpec,
    pub(super) layers: Vec<usize>,
    bytes: usize,
}

/// The fewest groups that pad no spec's layers by more than is tolerated. If every page size pads
/// more, the one that pads least is taken. Each layer comes with its bytes in a page.
pub(super) fn pack(layers: &[(CacheSpec, usize)]) -> Vec<Group> {
    let mut order = Vec::from_iter(0..layers.len());
    order.sort_by_key(|&layer| (layers[layer].0, std::cmp::Reverse(layers[layer].1)));
    let largest_layer = layers.iter().map(|&(_, bytes)| bytes).max();
    // A page that no group fills could be smaller.
    let mut page_sizes = Vec::new();
    for same_spec in order.chunk_by(|&a, &b| layers[a].0 == layers[b].0) {
        let mut bytes = 0;
        for &layer in same_spec {
            bytes += layers[layer].1;
            page_sizes.extend((Some(bytes) >= largest_layer).then_some(bytes));
        }
    }
    let best = page_sizes.into_iter().min_by_key(|&page_bytes| {
        let groups = fill(layers, &order, page_bytes);
        let padding = padding_percent(&groups, page_bytes);
        (padding.max(TOLERATED_PERCENT), groups.len(), page_bytes)
    });
    best.map_or_else(Vec::new, |page_bytes| fill(layers, &order, page_bytes))
}

/// Takes the layers in `order`, and starts a new group whenever the next does not fit.
fn fill(layers: &[(CacheSpec, usize)], order: &[usize], page_bytes: usize) -> Vec<Group> {
    let mut groups: Vec<Group> = Vec::new();
    for &layer in order {
        let (spec, bytes) = layers[layer];
        match groups.last_mut() {
            Some(group) if group.spec == spec && group.bytes + bytes <= page_bytes => {
                group.layers.push(layer);
                group.bytes += bytes;
            }
            _ => groups.push(Group {
                spec,
                layers: vec![layer],
                bytes,
            }),
        }
    }
    groups
}

/// Of the spec that is padded most. Each counts alone, because the mix depends on a sequence's
/// length: a long one holds little but the pages of full attention.
fn padding_percent(groups: &[Group], page_bytes: usize) -> usize {
    let paddings = groups.chunk_by(|a, b| a.spec == b.spec).map(|groups| {
        let used: usize = groups.iter().map(|group| group.bytes).sum();
        100 * (groups.len() * page_bytes - used) / used
    });
    paddings.max().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use loraloom_kernels::{KvDtype, KvShape};

    use super::*;

    #[test]
    fn real_models_get_few_page_tables_and_little_padding() {
        // The windowed and the full layers that store KV: their count, KV heads and head size.
        for (model, windowed, full, expected) in [
            ("Llama 3 8B", (0, 8, 128), (32, 8, 128), (1, 0)),
            ("gpt-oss 20B", (12, 8, 64), (12, 8, 64), (2, 0)),
            ("Gemma 3 1B", (22, 1, 256), (4, 1, 256), (7, 9)),
            ("Gemma 3 4B", (29, 4, 256), (5, 4, 256), (7, 3)),
            ("Gemma 3 27B", (52, 16, 128), (10, 16, 128), (13, 5)),
            ("Gemma 4 E2B", (12, 1, 256), (3, 1, 512), (3, 0)),
            ("Gemma 4 E4B", (20, 2, 256), (4, 2, 512), (7, 0)),
            // Five full layers, each half the size of a windowed one, fill no page size well.
            ("Gemma 4 26B", (25, 8, 256), (5, 2, 512), (10, 20)),
            ("Gemma 4 31B", (50, 16, 256), (10, 4, 512), (11, 0)),
        ] {
            let kinds = [
                (CacheSpec::SlidingWindow(512), windowed),
                (CacheSpec::Full, full),
            ];
            let layers = kinds.map(|(spec, (count, kv_heads, head_size))| {
                let shape = KvShape::Heads {
                    kv_heads,
                    head_size,
                };
                vec![(spec, shape.bytes(KvDtype::Auto)); count]
            });
            let groups = pack(&layers.concat());
            let page_bytes = groups.iter().map(|group| group.bytes).max().unwrap();
            let found = (groups.len(), padding_percent(&groups, page_bytes));
            assert_eq!(found, expected, "{model}");
        }
    }
}
