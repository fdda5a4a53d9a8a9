//! LoRA on latent attention's up-projection, `kv_b_proj`, which runs in absorbed form.
//!
//! A head's key is `k = g ⊙ (W + s · B A) c + s · bias`, over that head's key rows, for a latent `c`
//! and DoRA's gain `g`. So `q · k = ((Wᵀ + s · Aᵀ Bᵀ) (g ⊙ q)) · c`, plus a term that is the same for
//! every position and so leaves the softmax as it is. The update is transposed like the weight, and
//! the gain moves to the query. Values need no such change, because attention's weights add up to 1.

use loraloom_kernels::{AdapterWeights, LinearUpdate, LoraPair};

use super::bind::Source;
use super::lora::Lora;
use super::report::Report;
use super::update::UpdateBuilder;
use super::{Result, matrices, replaced};
use crate::model::{HeadRows, Layout, StackSource};

#[derive(Clone, Copy)]
pub(super) struct UpProjection<'a> {
    pub(super) module: &'a str,
    /// `[outputs, inputs]` of the weight as it is stored.
    shape: [usize; 2],
    heads: usize,
    keys: Half<'a>,
    values: Half<'a>,
    query_linear: usize,
}

#[derive(Clone, Copy)]
struct Half<'a> {
    stack: usize,
    rows: &'a HeadRows,
}

impl<'a> UpProjection<'a> {
    /// A layer declares the stack of its keys, and then that of its values.
    pub(super) fn all(layout: &'a Layout) -> impl Iterator<Item = Self> {
        let neighbours = layout.stacks.windows(2).enumerate();
        neighbours.filter_map(|(id, stacks)| {
            let (StackSource::AbsorbedKeys { rows, query_linear }, StackSource::Values(values)) =
                (&stacks[0].source, &stacks[1].source)
            else {
                return None;
            };
            let shape = stacks[1].shape;
            Some(Self {
                module: &stacks[0].module,
                shape: [shape.count * rows.stride, shape.inputs],
                heads: shape.count,
                keys: Half { stack: id, rows },
                values: Half {
                    stack: id + 1,
                    rows: values,
                },
                query_linear: *query_linear,
            })
        })
    }

    pub(super) fn read(self, source: &Source) -> Result<Option<Lora>> {
        replaced::check_weight(source, self.module, self.shape)?;
        source.bias(self.module, false, self.shape[0])?;
        Lora::read(source, self.module, self.shape)
    }

    /// Adds the adapter's update to `weights`, which already holds that of the queries.
    pub(super) fn bind(
        self,
        source: &Source,
        weights: &mut AdapterWeights,
        report: &mut Report,
    ) -> Result<()> {
        let Some(mut lora) = self.read(source)? else {
            return Ok(());
        };
        let (base, module) = (source.base, self.module);
        report.lora(base, module, &lora);
        let read_weight = || Ok(base.rows(module, self.shape, 0..self.shape[0])?);
        let gains = lora.row_gains(module, read_weight)?;
        let (bias, scale) = (lora.bias.take(), lora.scale);
        self.absorb(&lora.into_pair(0), weights);
        for (head, update) in weights.stacks[self.values.stack].iter_mut().enumerate() {
            let rows = self.values.rows.of(head);
            let mut builder = UpdateBuilder::new(update, rows.len());
            if let Some(gains) = &gains {
                builder.scale_outputs(&gains[rows.clone()]);
            }
            if let Some(bias) = &bias {
                builder.shift(0, scale, &bias[rows]);
            }
        }
        if let Some(gains) = &gains {
            let outputs = base.layout.linears[self.query_linear].outputs();
            let queries = &mut weights.linears[self.query_linear];
            UpdateBuilder::new(queries, outputs).scale_outputs(&self.query_gains(gains, outputs));
        }
        Ok(())
    }

    /// Sets both stacks' updates from `pair`, an update of the weight as it is stored.
    pub(super) fn absorb(self, pair: &LoraPair, weights: &mut AdapterWeights) {
        let update = |a, b| LinearUpdate {
            pairs: vec![LoraPair { a, b, ..*pair }],
            ..LinearUpdate::default()
        };
        let b_of = |half: Half, head| matrices::rows(&pair.b, half.rows.of(head));
        let transposed_a = pair.a.transposed();
        let keys = |head| update(b_of(self.keys, head).transposed(), transposed_a.clone());
        let values = |head| update(pair.a.clone(), b_of(self.values, head));
        weights.stacks[self.keys.stack] = (0..self.heads).map(keys).collect();
        weights.stacks[self.values.stack] = (0..self.heads).map(values).collect();
    }

    /// Each query head starts with the elements that meet the key rows. The rotary ones follow.
    fn query_gains(self, gains: &[f32], outputs: usize) -> Vec<f32> {
        let mut query_gains = vec![1.0; outputs];
        for (head, query) in query_gains.chunks_mut(outputs / self.heads).enumerate() {
            let key_gains = &gains[self.keys.rows.of(head)];
            query[..key_gains.len()].copy_from_slice(key_gains);
        }
        query_gains
    }
}
