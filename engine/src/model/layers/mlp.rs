//! The dense feed-forward: `down(f(gate(x)) · up(x))`, or `down(f(up(x)))` where there is no gate.

use loraloom_kernels::{Activation, Backend, Precision};

use crate::model::buffers::BufferId;
use crate::model::layout::LayoutBuilder;
use crate::model::linear::LinearSpec;
use crate::model::pass::{Pass, Result};
use crate::model::shard::ShardAxis;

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
}

impl MlpConfig {
    pub(crate) const GATE_UP: [&str; 2] = ["mlp.gate_proj", "mlp.up_proj"];
}

#[derive(Clone)]
pub(super) struct Mlp {
    activation: Activation,
    gate_up_proj: usize,
    down_proj: usize,
    gate_up: BufferId,
    activated: BufferId,
}

impl Mlp {
    pub(super) fn declare(config: &MlpConfig, layout: &mut LayoutBuilder) -> Self {
        let (hidden, width) = (layout.hidden_size(), config.intermediate_size);
        let parts = Vec::from_iter(config.input_modules.iter().map(|&name| (name, width)));
        Self {
            activation: config.activation,
            gate_up_proj: layout.linear(LinearSpec {
                inputs: hidden,
                parts: &parts,
                fused_as: config.fused_input,
                has_bias: config.bias,
                axis: ShardAxis::Column { block: 1 },
            }),
            down_proj: layout.linear(LinearSpec {
                inputs: width,
                parts: &[(config.output_module, hidden)],
                fused_as: None,
                has_bias: config.bias,
                axis: ShardAxis::Row { block: 1 },
            }),
            gate_up: layout.buffer("gate and up", parts.len() * width, Precision::Model),
            activated: layout.buffer("activated", width, Precision::Model),
        }
    }

    pub(super) fn forward<B: Backend>(
        &self,
        pass: &mut Pass<B>,
        x: BufferId,
        out: BufferId,
    ) -> Result {
        pass.linear(self.gate_up_proj, x, self.gate_up)?;
        let [gate_up, activated] = pass.buffers.get([self.gate_up, self.activated]);
        (pass.backend).activate(pass.step, self.activation, gate_up, activated)?;
        pass.linear(self.down_proj, self.activated, out)
    }
}
