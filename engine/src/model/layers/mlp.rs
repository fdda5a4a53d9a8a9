//! The dense feed-forward: `down(f(gate(x)) · up(x))`, or `down(f(up(x)))` where there is no gate.
//! Shards divide its intermediate width.

use loraloom_kernels::{Activation, Backend, Precision};

use crate::model::buffers::BufferId;
use crate::model::builder::LayoutBuilder;
use crate::model::cut::Held;
use crate::model::linear::LinearSpec;
use crate::model::pass::{Pass, Result};

#[derive(Debug, Clone, Copy)]
pub(crate) struct MlpConfig {
    pub(crate) intermediate_size: usize,
    pub(crate) activation: Activation,
    pub(crate) bias: bool,
    /// The gate and the up projection, or the up projection alone.
    pub(crate) input_modules: &'static [&'static str],
    /// The module that holds both, if the checkpoint stores them as one.
    pub(crate) fused_input: Option<&'static str>,
    pub(crate) output_module: &'static str,
    /// A module with one output, whose sigmoid multiplies the MLP's.
    pub(crate) output_gate: Option<&'static str>,
}

impl MlpConfig {
    pub(crate) const GATE_UP: [&str; 2] = ["mlp.gate_proj", "mlp.up_proj"];
}

#[derive(Clone)]
pub(super) struct Mlp {
    pub(super) is_idle: bool,
    activation: Activation,
    gate_up_proj: usize,
    down_proj: usize,
    gate_up: BufferId,
    activated: BufferId,
    output_gate: Option<OutputGate>,
}

#[derive(Clone, Copy)]
struct OutputGate {
    projection: usize,
    gate: BufferId,
    ungated: BufferId,
}

impl Mlp {
    pub(super) fn declare(config: &MlpConfig, layout: &mut LayoutBuilder) -> Self {
        let (hidden, width) = (layout.hidden_size(), config.intermediate_size);
        let parts = Vec::from_iter(config.input_modules.iter().map(|&name| (name, width)));
        let own = layout.shard.width(width);
        Self {
            is_idle: own.is_empty(),
            activation: config.activation,
            gate_up_proj: layout.linear(LinearSpec {
                inputs: hidden,
                parts: &parts,
                fused_as: config.fused_input,
                has_bias: config.bias,
                held: Held::Outputs(&vec![own.clone(); parts.len()]),
            }),
            down_proj: layout.linear(LinearSpec {
                inputs: width,
                parts: &[(config.output_module, hidden)],
                fused_as: None,
                has_bias: config.bias,
                held: Held::Inputs(&own),
            }),
            gate_up: layout.buffer("gate and up", parts.len() * own.len(), Precision::Model),
            activated: layout.buffer("activated", own.len(), Precision::Model),
            output_gate: config.output_gate.map(|module| OutputGate {
                projection: layout.projection(module, [1, hidden], false),
                gate: layout.buffer("gate", 1, Precision::Full),
                ungated: layout.buffer("ungated", hidden, Precision::Full),
            }),
        }
    }

    pub(super) fn forward<B: Backend>(
        &self,
        pass: &mut Pass<B>,
        x: BufferId,
        out: BufferId,
    ) -> Result {
        pass.linear(self.gate_up_proj, x, self.gate_up)?;
        pass.activate(self.activation, 1, self.gate_up, self.activated)?;
        let Some(OutputGate {
            projection,
            gate,
            ungated,
        }) = self.output_gate
        else {
            return pass.linear(self.down_proj, self.activated, out);
        };
        pass.linear(self.down_proj, self.activated, ungated)?;
        pass.linear(projection, x, gate)?;
        pass.gate(Activation::Sigmoid, gate, (ungated, 0), out)
    }
}
