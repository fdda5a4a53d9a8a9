//! Sorting by a comparison that can fail, and need not be a total order.

use super::{Comparison, Value};
use crate::error::Result;

/// The items, stably sorted by their keys.
pub(crate) fn sorted<T>(mut keyed: Vec<(Value, T)>, reverse: bool) -> Result<Vec<T>> {
    // Reversing twice keeps equal items in their order.
    if reverse {
        keyed.reverse();
    }
    let mut items: Vec<T> = merge_sort(keyed)?
        .into_iter()
        .map(|(_, item)| item)
        .collect();
    if reverse {
        items.reverse();
    }
    Ok(items)
}

fn merge_sort<T>(mut items: Vec<(Value, T)>) -> Result<Vec<(Value, T)>> {
    if items.len() < 2 {
        return Ok(items);
    }
    let mut merged = Vec::with_capacity(items.len());
    let mut right = merge_sort(items.split_off(items.len() / 2))?
        .into_iter()
        .peekable();
    let mut left = merge_sort(items)?.into_iter().peekable();
    while let (Some((a, _)), Some((b, _))) = (left.peek(), right.peek()) {
        merged.extend(if Comparison::Less.holds(b, a)? {
            right.next()
        } else {
            left.next()
        });
    }
    merged.extend(left.chain(right));
    Ok(merged)
}
