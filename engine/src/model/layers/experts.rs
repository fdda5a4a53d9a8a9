//! Routed experts: a router picks a few small MLPs for each token, and their outputs are weighed and
//! added. A shared expert is an ordinary MLP, in a second branch of the block.
//!
//! Shards divide every expert's intermediate width, so each has the same load whichever experts are
//! chosen. Each runs the whole router on the same input, and so chooses the same ones.

use loraloom_kernels::{
    Activation, Backend, ExpertGroups, MAX_EXPERTS, MAX_TOP_K, Precision, Router, RoutingShape,
    Scoring, StackShape,
};

use crate::model::Role;
use crate::model::buffers::BufferId;
use crate::model::builder::LayoutBuilder;
use crate::model::config::NormConfig;
use crate::model::cut::Held;
use crate::model::fields::{self, ensure};
use crate::model::linear::LinearSpec;
use crate::model::pass::{Grouped, Pass, Result};
use crate::model::stack::{ExpertTensors, Stack, StackSource};

#[derive(Debug, Clone, Copy)]
pub(crate) struct ExpertsConfig {
    pub(crate) module: &'static str,
    pub(crate) count: usize,
    pub(crate) top_k: usize,
    pub(crate) intermediate_size: usize,
    pub(crate) activation: Activation,
    /// Whether an expert has a gate beside its up projection.
    pub(crate) is_gated: bool,
    /// gpt-oss's form: with biases, and `[experts, inputs, outputs]` where it is stored fused.
    pub(crate) is_transposed_with_bias: bool,
    pub(crate) latent: Option<LatentProjections>,
    pub(crate) router: RouterConfig,
}

/// Projections to and from a narrower space, in which the experts work.
#[derive(Debug, Clone, Copy)]
pub(crate) struct LatentProjections {
    pub(crate) modules: [&'static str; 2],
    pub(crate) size: usize,
    pub(crate) bias: bool,
}

/// [`Router`] explains the fields that the two have in common. Tensors go by name here.
#[derive(Debug, Clone, Copy)]
pub(crate) struct RouterConfig {
    pub(crate) module: &'static str,
    pub(crate) bias: bool,
    /// A norm of the residual, which the router then reads in place of the experts' input.
    pub(crate) input_norm: Option<(&'static str, NormConfig)>,
    pub(crate) scoring: Scoring,
    pub(crate) choice_bias: Option<&'static str>,
    pub(crate) groups: Option<ExpertGroups>,
    pub(crate) renormalize: bool,
    pub(crate) scale: f32,
    pub(crate) expert_scales: Option<&'static str>,
}

impl RouterConfig {
    /// A softmax over the chosen experts' logits.
    pub(in crate::model) const fn softmax(module: &'static str) -> Self {
        Self {
            module,
            bias: false,
            input_norm: None,
            scoring: Scoring::Softmax,
            choice_bias: None,
            groups: None,
            renormalize: true,
            scale: 1.0,
            expert_scales: None,
        }
    }
}

impl ExpertsConfig {
    fn interleaves_gate(&self) -> bool {
        matches!(self.activation, Activation::ClampedSwiglu { .. })
    }

    pub(in crate::model) fn checked(self) -> fields::Result<Self> {
        let Self { count, top_k, .. } = self;
        ensure(count <= MAX_EXPERTS && top_k <= MAX_TOP_K, || {
            format!(
                "a token takes {top_k} of {count} experts, but at most {MAX_TOP_K} of {MAX_EXPERTS} are supported"
            )
        })?;
        let mut candidates = count;
        if let Some(ExpertGroups {
            count: groups,
            kept,
        }) = self.router.groups
        {
            ensure(count.is_multiple_of(groups) && count / groups >= 2, || {
                format!(
                    "{count} experts do not make `n_group` = {groups} equal groups of two or more"
                )
            })?;
            candidates = count / groups * kept;
        }
        ensure(top_k <= candidates, || {
            format!("a token cannot take {top_k} experts out of {candidates}")
        })?;
        Ok(self)
    }
}

#[derive(Clone)]
pub(super) struct Experts {
    pub(super) is_idle: bool,
    config: ExpertsConfig,
    /// The router's norm, and the buffer for its output.
    router_norm: Option<(usize, BufferId)>,
    router: usize,
    choice_bias: Option<usize>,
    expert_scales: Option<usize>,
    /// The projections into the latent space and out of it, and the buffer that serves both.
    latent: Option<([usize; 2], BufferId)>,
    gate_up_proj: Grouped,
    down_proj: Grouped,
    logits: BufferId,
    gate_up: BufferId,
    activated: BufferId,
    outputs: BufferId,
}

impl Experts {
    pub(super) fn declare(config: &ExpertsConfig, layout: &mut LayoutBuilder) -> Self {
        let &ExpertsConfig {
            count,
            top_k,
            intermediate_size: width,
            router,
            ..
        } = config;
        let hidden = layout.hidden_size();
        let size = config.latent.map_or(hidden, |latent| latent.size);
        let (fused, parts): (_, &[_]) = match config.is_gated {
            true => ("gate_up_proj", &["gate_proj", "up_proj"]),
            false => ("up_proj", &["up_proj"]),
        };
        let own = layout.shard.width(width);
        let sections = match config.interleaves_gate() {
            true => vec![own.times(2)],
            false => vec![own.clone(); parts.len()],
        };
        let gate_up = Projection {
            fused,
            parts,
            size: [parts.len() * width, size],
            held: Held::Outputs(&sections),
            input_stride: 0,
        };
        let down = Projection {
            fused: "down_proj",
            parts: &["down_proj"],
            size: [size, width],
            held: Held::Inputs(&own),
            input_stride: own.len(),
        };
        let router_spec = LinearSpec {
            inputs: hidden,
            parts: &[(router.module, count)],
            fused_as: None,
            has_bias: router.bias,
            held: Held::All,
        };
        Self {
            is_idle: own.is_empty(),
            config: *config,
            router_norm: router.input_norm.map(|(name, norm)| {
                let id = layout.norm_with(name, hidden, norm);
                (
                    id,
                    layout.buffer("router's input", hidden, Precision::Model),
                )
            }),
            router: layout.linear_as(Role::Sensitive, router_spec),
            choice_bias: (router.choice_bias).map(|name| layout.parameter(name, &[count])),
            expert_scales: (router.expert_scales).map(|name| layout.parameter(name, &[count])),
            latent: config.latent.map(
                |LatentProjections {
                     modules: [down, up],
                     bias,
                     ..
                 }| {
                    let down = layout.projection(down, [size, hidden], bias);
                    let adds_bias = own.leads();
                    let up = layout.part_of_projection(
                        up,
                        [hidden, size],
                        bias,
                        Held::Term { adds_bias },
                    );
                    ([down, up], layout.buffer("latent", size, Precision::Model))
                },
            ),
            gate_up_proj: by_expert(config, layout, gate_up),
            down_proj: by_expert(config, layout, down),
            logits: layout.buffer("router's logits", count, Precision::Full),
            gate_up: layout.buffer(
                "gate and up",
                top_k * parts.len() * own.len(),
                Precision::Model,
            ),
            activated: layout.buffer("activated", top_k * own.len(), Precision::Model),
            outputs: layout.buffer("experts' outputs", top_k * size, Precision::Full),
        }
    }

    pub(super) fn forward<B: Backend>(
        &self,
        pass: &mut Pass<B>,
        x: BufferId,
        out: BufferId,
    ) -> Result {
        self.route(pass, x)?;
        let Some(([down, up], latent)) = self.latent else {
            return self.apply(pass, x, out);
        };
        pass.linear(down, x, latent)?;
        self.apply(pass, latent, latent)?;
        pass.linear(up, latent, out)
    }

    fn route<B: Backend>(&self, pass: &mut Pass<B>, mut x: BufferId) -> Result {
        if let Some((norm, normed)) = self.router_norm {
            pass.norm(norm, BufferId::RESIDUAL, normed)?;
            x = normed;
        }
        pass.linear(self.router, x, self.logits)?;
        let (config, parameters) = (self.config.router, &pass.weights.parameters);
        let router = Router {
            scoring: config.scoring,
            choice_bias: self.choice_bias.map(|id| &parameters[id]),
            groups: config.groups,
            renormalize: config.renormalize,
            scale: config.scale,
            expert_scales: self.expert_scales.map(|id| &parameters[id]),
        };
        let [logits] = pass.buffers.get([self.logits]);
        let routing = &mut pass.routings[self.down_proj.routing];
        pass.backend.route(pass.step, router, logits, routing)
    }

    fn apply<B: Backend>(&self, pass: &mut Pass<B>, x: BufferId, out: BufferId) -> Result {
        let ExpertsConfig {
            activation, top_k, ..
        } = self.config;
        pass.grouped_linear(self.gate_up_proj, x, self.gate_up)?;
        pass.activate(activation, top_k, self.gate_up, self.activated)?;
        pass.grouped_linear(self.down_proj, self.activated, self.outputs)?;
        let [outputs, out] = pass.buffers.get([self.outputs, out]);
        let routing = &pass.routings[self.down_proj.routing];
        pass.backend.combine(pass.step, routing, outputs, out)
    }
}

/// One projection of all experts. [`ExpertTensors`] and [`Grouped`] explain the fields that they share.
struct Projection<'a> {
    fused: &'static str,
    parts: &'static [&'static str],
    /// `[outputs, inputs]`
    size: [usize; 2],
    held: Held<'a>,
    input_stride: usize,
}

fn by_expert(
    config: &ExpertsConfig,
    layout: &mut LayoutBuilder,
    projection: Projection,
) -> Grouped {
    let Projection {
        fused,
        parts,
        size: [outputs, inputs],
        held,
        input_stride,
    } = projection;
    let cut = held.cut([outputs, inputs]);
    let &ExpertsConfig {
        count,
        top_k,
        is_transposed_with_bias: is_transposed,
        ..
    } = config;
    let stack = Stack {
        shape: StackShape {
            count,
            outputs,
            inputs,
            has_bias: is_transposed,
        },
        active: top_k,
        matrices: 0..if cut.is_empty() { 0 } else { count },
        cut,
        role: Role::Projection,
        module: layout.name(config.module),
        source: StackSource::Experts(ExpertTensors {
            fused,
            is_transposed,
            interleaves_gate: config.interleaves_gate(),
            parts: if is_transposed { &[] } else { parts },
        }),
    };
    Grouped {
        stack: layout.stack(stack),
        routing: layout.routing(RoutingShape::Experts {
            experts: count,
            top_k,
        }),
        input_stride,
    }
}
