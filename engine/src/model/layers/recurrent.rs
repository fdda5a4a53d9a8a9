//! The recurrent mixers: the gated delta net and Mamba-2.

use loraloom_kernels::{Backend, Precision, Recurrence, Rule, StateShape};

use crate::model::buffers::BufferId;
use crate::model::builder::LayoutBuilder;
use crate::model::config::NormConfig;
use crate::model::fields::{self, ensure};
use crate::model::linear::LinearSpec;
use crate::model::pass::{Pass, Result};
use crate::model::shard::ShardAxis;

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
}

#[derive(Clone)]
pub(super) struct Recurrent {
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
        let (channels, values, heads) = (shape.channels(), shape.values(), shape.value_heads);
        let name = |name: &str| format!("{}.{name}", config.module);
        let (inputs, norm_width, has_skip) = match config.rule {
            Rule::GatedDelta => {
                let inputs = [("qkv", channels), ("z", values), ("b", heads), ("a", heads)];
                let inputs = inputs.map(|(part, width)| (name(&format!("in_proj_{part}")), width));
                (inputs.into(), shape.value_size, false)
            }
            Rule::Mamba2 { .. } => (
                vec![(name("in_proj"), values + channels + heads)],
                values,
                true,
            ),
        };
        let parts = Vec::from_iter(inputs.iter().map(|(name, width)| (name.as_str(), *width)));
        let projected = parts.iter().map(|(_, width)| width).sum();
        // This norm's weight has no offset, even where the model's other norms have one.
        let norm = NormConfig::rms(layout.config.norm.epsilon);
        Self {
            rule: config.rule,
            layer: layout.recurrent_layer(shape),
            in_proj: layout.linear(LinearSpec {
                inputs: hidden,
                parts: &parts,
                fused_as: None,
                has_bias: config.projection_bias,
                axis: ShardAxis::Replicated,
            }),
            conv_weight: layout.parameter(&name("conv1d.weight"), &[channels, 1, shape.conv_width]),
            conv_bias: (config.conv_bias)
                .then(|| layout.parameter(&name("conv1d.bias"), &[channels])),
            a_log: layout.parameter(&name("A_log"), &[heads]),
            dt_bias: layout.parameter(&name("dt_bias"), &[heads]),
            skip: has_skip.then(|| layout.parameter(&name("D"), &[heads])),
            norm: layout.norm_with(&name("norm"), norm_width, norm),
            out_proj: layout.projection(
                &name("out_proj"),
                [hidden, values],
                config.projection_bias,
            ),
            projected: layout.buffer("recurrence's inputs", projected, Precision::Full),
            convolved: layout.buffer("convolved", channels, Precision::Full),
            mixed: layout.buffer("attended", values, Precision::Model),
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
