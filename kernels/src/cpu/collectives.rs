//! How shards on the CPU exchange their rows.
//!
//! In each *round*, every shard posts a copy of its rows, waits until all have posted, and reads
//! what it needs. No shard ever looks at another's buffer, so one may fail and free its own.

use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard};

use super::grid::{Buffer, GridMut};
use super::isa::Isa;
use super::rowwise::{add, for_each_row};
use super::step::Step;
use crate::barrier::Barrier;
use crate::error::Result;

/// What one shard has posted. Rounds take the two in turn, since a slower shard may still be reading
/// the last.
type Outbox = [RwLock<Vec<f32>>; 2];

struct Group {
    outboxes: Vec<Outbox>,
    barrier: Barrier,
}

/// One shard's place among the others.
pub(super) struct Link {
    group: Arc<Group>,
    rank: usize,
}

impl Link {
    pub(super) fn group(count: usize) -> impl Iterator<Item = Self> {
        let group = Arc::new(Group {
            outboxes: (0..count).map(|_| Outbox::default()).collect(),
            barrier: Barrier::new(count),
        });
        (0..count).map(move |rank| Self {
            group: Arc::clone(&group),
            rank,
        })
    }

    fn is_alone(&self) -> bool {
        self.group.outboxes.len() == 1
    }

    pub(super) fn abort(&self) {
        self.group.barrier.abort();
    }

    /// Posts the first `rows` rows and `width` columns of `buffer`, and returns each shard's post.
    fn exchange<I: Isa>(
        &self,
        isa: I,
        step: &mut Step,
        buffer: &Buffer,
        [rows, width]: [usize; 2],
    ) -> Result<Vec<RwLockReadGuard<'_, Vec<f32>>>> {
        let Group { outboxes, barrier } = &*self.group;
        let turn = barrier.round(self.rank) % 2;
        let post = outboxes[self.rank][turn].write();
        let mut post = post.unwrap_or_else(PoisonError::into_inner);
        post.resize(rows * width, 0.0);
        if width > 0 {
            let grid = GridMut::new(&mut post, rows, width);
            for_each_row(isa, &mut step.pool, grid, rows, |row, out| {
                out.copy_from_slice(&buffer.row(row)[..width]);
            });
        }
        drop(post);
        barrier.wait(self.rank)?;
        let posts = outboxes.iter().map(|outbox| outbox[turn].read());
        let posts = posts.map(|post| post.unwrap_or_else(PoisonError::into_inner));
        Ok(posts.collect())
    }
}

impl Drop for Link {
    /// A shard that is gone will never post again.
    fn drop(&mut self) {
        self.abort();
    }
}

/// Every shard adds the posts up for itself, in the same order, and so gets the same bits.
pub(super) fn all_reduce<I: Isa>(
    isa: I,
    link: &Link,
    step: &mut Step,
    buffer: &mut Buffer,
) -> Result<()> {
    if link.is_alone() {
        return Ok(());
    }
    let (rows, width) = (step.batch.tokens.len(), buffer.width);
    let posts = link.exchange(isa, step, buffer, [rows, width])?;
    assert!(posts.iter().all(|post| post.len() == rows * width));
    for_each_row(isa, &mut step.pool, buffer.grid(), rows, |row, out| {
        let columns = row * width..(row + 1) * width;
        out[..width].copy_from_slice(&posts[0][columns.clone()]);
        for post in &posts[1..] {
            add(out, &post[columns.clone()]);
        }
    });
    Ok(())
}

pub(super) fn gather<I: Isa>(
    isa: I,
    link: &Link,
    step: &mut Step,
    widths: &[usize],
    logits: &mut Buffer,
) -> Result<()> {
    if link.is_alone() {
        return Ok(());
    }
    assert_eq!(widths.len(), link.group.outboxes.len());
    let rows = step.batch.output_rows.len();
    if link.rank > 0 {
        let size = [rows, widths[link.rank]];
        return link.exchange(isa, step, logits, size).map(drop);
    }
    assert!(widths.iter().sum::<usize>() <= logits.width);
    let posts = link.exchange(isa, step, logits, [rows, 0])?;
    for_each_row(isa, &mut step.pool, logits.grid(), rows, |row, out| {
        let mut start = widths[0];
        for (post, &width) in posts.iter().zip(widths).skip(1) {
            out[start..][..width].copy_from_slice(&post[row * width..][..width]);
            start += width;
        }
    });
    Ok(())
}
