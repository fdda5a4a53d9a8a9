//! The two passes that a token makes over a strip of a state.

use std::cell::Cell;

use super::states::Floats;
use crate::cpu::isa::Isa;
use crate::state::STRIP_COLUMNS;

/// Added to a state whenever it decays, so that it never sinks to subnormal numbers, which many CPUs
/// compute with a hundred times more slowly. It is far too small to show in a result. And it is free,
/// since it only turns a product into a multiply-add.
const FLOOR: f32 = 1e-24;

/// `sums += factor · row`
#[inline(always)]
fn add_scaled<I: Isa>(sums: &mut Floats, factor: f32, row: &Floats) {
    for column in 0..STRIP_COLUMNS {
        sums[column] = I::mul_add(factor, row[column], sums[column]);
    }
}

#[inline(always)]
fn add(mut sums: Floats, other: Floats) -> Floats {
    for column in 0..STRIP_COLUMNS {
        sums[column] += other[column];
    }
    sums
}

/// `keyᵀ · strip`
#[inline(always)]
pub(super) fn recall<I: Isa>(strip: &[Cell<Floats>], key: &[f32]) -> Floats {
    // One running sum would wait for each multiply-add in turn.
    let mut sums = [[0.0; STRIP_COLUMNS]; 4];
    let (rows, last_rows) = strip[..key.len()].as_chunks::<4>();
    let (keys, last_keys) = key.as_chunks::<4>();
    for (rows, keys) in rows.iter().zip(keys) {
        for i in 0..4 {
            add_scaled::<I>(&mut sums[i], keys[i], &rows[i].get());
        }
    }
    let [a, b, c, d] = sums;
    let mut sums = add(add(a, b), add(c, d));
    for (row, &key) in last_rows.iter().zip(last_keys) {
        add_scaled::<I>(&mut sums, key, &row.get());
    }
    sums
}

/// One token's change to a strip: `S ← decay · S + key ⊗ written`.
pub(super) struct Update<'a> {
    pub(super) decay: f32,
    pub(super) key: &'a [f32],
    pub(super) written: Floats,
}

impl Update<'_> {
    /// Updates `from` into `to`, which may be the same, and returns `queryᵀ · to`. Meanwhile it
    /// prefetches the strip `next`.
    #[inline(always)]
    pub(super) fn apply<I: Isa>(
        &self,
        isa: I,
        [from, to, next]: [&[Cell<Floats>]; 3],
        query: &[f32],
    ) -> Floats {
        let size = self.key.len();
        let (from, last_from) = from[..size].as_chunks::<2>();
        let (to, last_to) = to[..size].as_chunks::<2>();
        let (keys, last_key) = self.key.as_chunks::<2>();
        let (queries, last_query) = query.as_chunks::<2>();
        let mut sums = [[0.0; STRIP_COLUMNS]; 2];
        let pairs = from.iter().zip(to).zip(keys.iter().zip(queries));
        for (pair, ((from, to), (keys, queries))) in pairs.enumerate() {
            for i in 0..2 {
                isa.prefetch_far(next.as_ptr().wrapping_add(2 * pair + i).cast());
                let row = self.row::<I>(&from[i], &to[i], keys[i]);
                add_scaled::<I>(&mut sums[i], queries[i], &row);
            }
        }
        let mut sums = add(sums[0], sums[1]);
        if let [key] = *last_key {
            let row = self.row::<I>(&last_from[0], &last_to[0], key);
            add_scaled::<I>(&mut sums, last_query[0], &row);
        }
        sums
    }

    #[inline(always)]
    fn row<I: Isa>(&self, from: &Cell<Floats>, to: &Cell<Floats>, key: f32) -> Floats {
        let mut updated = [FLOOR; STRIP_COLUMNS];
        add_scaled::<I>(&mut updated, self.decay, &from.get());
        add_scaled::<I>(&mut updated, key, &self.written);
        to.set(updated);
        updated
    }
}
