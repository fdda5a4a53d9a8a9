//! The recurrent mixers: the gated delta net and Mamba-2. Shards divide their heads.

use loraloom_kernels::{Backend, Precision, Recurrence, Rule, StateShape};

use crate::model::buffers::BufferId;
use crate::model::builder::LayoutBuilder;
use crate::model::config::NormConfig;
use crate::model::cut::Held;
use crate::model::fields::{self, ensure};
use crate::model::linear::LinearSpec;
use crate::model::pass::{Pass, Result};
use crate::model::shard::{Shard, Share};

const MAX_CONV_WIDTH: usize = 8;

#[derive(Debug, Clone, Copy)]
pub(crate) struct RecurrentConfig {
    pub(crate) module: &'static str,
    pub(crate) rule: Rule,
    pub(crate) shape: StateShape,
    pub(crate) conv_bias: bool,
    pub(crate) projection_bias: bool,
}

impl RecurrentConfig {
    pub(in crate::model) fn checked(self) -> fields::Result<Self> {
        let StateShape {
            key_heads,
            value_heads,
            conv_width,
            ..
        } = self.shape;
        ensure(value_heads.is_multiple_of(key_heads), || {
            format!("{value_heads} recurrent heads cannot share {key_heads} groups of keys")
        })?;
        ensure(conv_width <= MAX_CONV_WIDTH, || {
            format!(
                "the convolution's kernel is {conv_width} wide, but at most {MAX_CONV_WIDTH} is supported"
            )
        })?;
        Ok(self)
    }

    /// A shard's value heads and key heads.
    fn heads(&self, shard: Shard) -> [Share; 2] {
        let StateShape {
            key_heads,
            value_heads,
            ..
        } = self.shape;
        match self.rule {
            Rule::GatedDelta => shard.heads(value_heads, key_heads),
            // The value heads of one key head are normalised together, so they cannot be parted.
            Rule::Mamba2 { .. } => {
                let groups = shard.units(key_heads);
                [groups.times(value_heads / key_heads), groups]
            }
        }
    }
}

#[derive(Clone)]
pub(super) struct Recurrent {
    pub(super) is_idle: bool,
    rule: Rule,
    layer: usize,
    in_proj: usize,
    conv_weight: usize,
    conv_bias: Option<usize>,
    a_log: usize,
    dt_bias: usize,
    skip: Option<usize>,
    norm: usize,
    out_proj: usize,
    projected: BufferId,
    convolved: BufferId,
    mixed: BufferId,
}

impl Recurrent {
    pub(super) fn declare(config: &RecurrentConfig, layout: &mut LayoutBuilder) -> Self {
        let (shape, hidden) = (config.shape, layout.hidden_size());
        let [heads, key_heads] = config.heads(layout.shard);
        let (keys, values) = (
            key_heads.times(shape.key_size),
            heads.times(shape.value_size),
        );
        let name = |name: &str| format!("{}.{name}", config.module);
        // `Rule` gives the order of the channels, and of a row of inputs.
        let (channels, modules, norm_width) = match config.rule {
            Rule::GatedDelta => {
                let qkv = vec![keys.clone(), keys, values.clone()];
                let modules = vec![
                    (name("in_proj_qkv"), qkv.clone()),
                    (name("in_proj_z"), vec![values.clone()]),
                    (name("in_proj_b"), vec![heads.clone()]),
                    (name("in_proj_a"), vec![heads.clone()]),
                ];
                (qkv, modules, Share::all(shape.value_size))
            }
            Rule::Mamba2 { .. } => {
                let vkq = vec![values.clone(), keys.clone(), keys];
                let inputs = [vec![values.clone()], vkq.clone(), vec![heads.clone()]].concat();
                (vkq, vec![(name("in_proj"), inputs)], values.clone())
            }
        };
        let parts = Vec::from_iter(modules.iter().map(|(name, sections)| {
            (
                name.as_str(),
                sections.iter().map(|it| it.whole).sum::<usize>(),
            )
        }));
        let sections = Vec::from_iter(modules.iter().flat_map(|(_, sections)| sections.clone()));
        let own_width = |sections: &[Share]| sections.iter().map(Share::len).sum();
        // This norm's weight has no offset, even where the model's other norms have one.
        let norm = NormConfig::rms(layout.config.norm.epsilon);
        let has_skip = matches!(config.rule, Rule::Mamba2 { .. });
        Self {
            is_idle: heads.is_empty(),
            rule: config.rule,
            layer: layout.recurrent_layer(StateShape {
                // An idle shard keeps room for one, so that every shard has a state.
                key_heads: key_heads.len().max(1),
                value_heads: heads.len().max(1),
                ..shape
            }),
            in_proj: layout.linear(LinearSpec {
                inputs: hidden,
                parts: &parts,
                fused_as: None,
                has_bias: config.projection_bias,
                held: Held::Outputs(&sections),
            }),
            conv_weight: layout.part_of_parameter(
                &name("conv1d.weight"),
                &[shape.channels(), 1, shape.conv_width],
                &channels,
            ),
            conv_bias: (config.conv_bias).then(|| {
                layout.part_of_parameter(&name("conv1d.bias"), &[shape.channels()], &channels)
            }),
            a_log: layout.parameter_of_heads(&name("A_log"), &heads),
            dt_bias: layout.parameter_of_heads(&name("dt_bias"), &heads),
            skip: has_skip.then(|| layout.parameter_of_heads(&name("D"), &heads)),
            norm: layout.part_of_norm(&name("norm"), norm_width, norm),
            out_proj: layout.part_of_projection(
                &name("out_proj"),
                [hidden, values.whole],
                config.projection_bias,
                Held::Inputs(&values),
            ),
            projected: layout.buffer("recurrence's inputs", own_width(&sections), Precision::Full),
            convolved: layout.buffer("convolved", own_width(&channels), Precision::Full),
            mixed: layout.buffer("attended", values.len(), Precision::Model),
        }
    }

    pub(super) fn forward<B: Backend>(
        &self,
        pass: &mut Pass<B>,
        x: BufferId,
        out: BufferId,
    ) -> Result {
        pass.linear(self.in_proj, x, self.projected)?;
        let parameters = &pass.weights.parameters;
        let recurrence = Recurrence {
            layer: self.layer,
            rule: self.rule,
            conv_weight: &parameters[self.conv_weight],
            conv_bias: self.conv_bias.map(|id| &parameters[id]),
            a_log: &parameters[self.a_log],
            dt_bias: &parameters[self.dt_bias],
            skip: self.skip.map(|id| &parameters[id]),
            norm: &pass.weights.norms[self.norm],
        };
        let [x, scratch, mixed] = (pass.buffers).get([self.projected, self.convolved, self.mixed]);
        (pass.backend).recur(pass.step, recurrence, x, scratch, pass.pool, mixed)?;
        pass.linear(self.out_proj, self.mixed, out)
    }
}
