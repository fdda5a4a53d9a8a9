//! Sorting by a comparison that can fail, and need not be a total order.

use super::{Comparison, Value};
use crate::error::Result;

/// The items, stably sorted by their keys.
pub(crate) fn sorted<T>(mut keyed: Vec<(Value, T)>, reverse: bool) -> Result<Vec<T>> {
    // Reversing twice keeps equal items in their order.
    if reverse {
        keyed.reverse();
    }
    let mut items = Vec::from_iter(merge_sort(keyed)?.into_iter().map(|(_, item)| item));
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
    let second_half = items.split_off(items.len() / 2);
    let mut right = merge_sort(second_half)?.into_iter().peekable();
    let mut left = merge_sort(items)?.into_iter().peekable();
    while let (Some((a, _)), Some((b, _))) = (left.peek(), right.peek()) {
        let is_right = Comparison::Less.holds(b, a)?;
        merged.extend(if is_right { right.next() } else { left.next() });
    }
    merged.extend(left.chain(right));
    Ok(merged)
}
