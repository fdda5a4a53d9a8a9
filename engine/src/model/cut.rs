//! The part of a matrix or a vector that one shard holds.

use std::ops::Range;

use super::shard::Share;

/// What a shard holds of an `[outputs, inputs]` matrix.
#[derive(Clone, Copy)]
pub(super) enum Held<'a> {
    All,
    /// Column-parallel: the outputs are these sections in turn, and it computes its share of each.
    Outputs(&'a [Share]),
    /// Row-parallel: it reads its share of the inputs, and the shards' results add up.
    Inputs(&'a Share),
    /// All of a matrix whose input is one term of a sum over the shards, so that its result is too.
    Term {
        adds_bias: bool,
    },
}

/// Some of a dimension's indices, as ascending ranges that do not touch.
#[derive(Debug, Clone, Default)]
pub(crate) struct Runs(Vec<Range<usize>>);

/// A shard's matrix is these outputs and inputs of the whole one.
#[derive(Debug, Clone)]
pub(crate) struct Cut {
    /// Empty if the shard holds nothing.
    pub(crate) outputs: Runs,
    pub(crate) inputs: Range<usize>,
    /// Where the shards' results are summed, only one of them adds the bias.
    pub(crate) adds_bias: bool,
}

impl Held<'_> {
    pub(super) fn cut(self, [outputs, inputs]: [usize; 2]) -> Cut {
        let whole = Cut {
            outputs: Runs::of(&[Share::all(outputs)]),
            inputs: 0..inputs,
            adds_bias: true,
        };
        match self {
            Self::All => whole,
            Self::Outputs(sections) => Cut {
                outputs: Runs::of(sections),
                ..whole
            },
            Self::Inputs(share) => Cut {
                outputs: match share.is_empty() {
                    true => Runs::default(),
                    false => whole.outputs,
                },
                inputs: share.own.clone(),
                adds_bias: share.leads(),
            },
            Self::Term { adds_bias } => Cut { adds_bias, ..whole },
        }
    }
}

impl Cut {
    pub(crate) fn is_empty(&self) -> bool {
        self.outputs.0.is_empty()
    }
}

impl Runs {
    /// The own indices of `sections`, which follow one another.
    pub(super) fn of(sections: &[Share]) -> Self {
        let (mut runs, mut first) = (Vec::<Range<usize>>::new(), 0);
        for section in sections {
            let run = first + section.own.start..first + section.own.end;
            first += section.whole;
            match runs.last_mut() {
                _ if run.is_empty() => {}
                Some(last) if last.end == run.start => last.end = run.end,
                _ => runs.push(run),
            }
        }
        Self(runs)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = Range<usize>> {
        self.0.iter().cloned()
    }

    pub(super) fn len(&self) -> usize {
        self.iter().map(|run| run.len()).sum()
    }

    /// What they have of the `length` indices from `first` on, counted from that one.
    pub(super) fn within(&self, first: usize, length: usize) -> impl Iterator<Item = Range<usize>> {
        let inside = move |index: usize| index.saturating_sub(first).min(length);
        let runs = self.iter().map(move |it| inside(it.start)..inside(it.end));
        runs.filter(|run| !run.is_empty())
    }

    pub(super) fn select(&self, values: &[f32]) -> Vec<f32> {
        self.iter().flat_map(|run| &values[run]).copied().collect()
    }
}
