//! What adapter_config.json says about LoRA on parameters, such as fused experts.

use std::collections::BTreeSet;

use serde_json::Value;

use super::ExpertStack;
use crate::adapter::config::CONFIG_FILE;
use crate::adapter::fields::Fields;
use crate::adapter::{AdapterError, Result};
use crate::files::excerpt;

/// Unsloth's names for the two orders of B's columns. The first is peft's.
const RANK_MAJOR: &str = "rank_major";
const GROUPED: &str = "grouped_by_expert";
const B_LAYOUT: &str = "lora_B_layout";

#[derive(Default)]
pub(in crate::adapter) struct Packing {
    target_parameters: BTreeSet<String>,
    /// Major and minor.
    peft_version: Option<(u32, u32)>,
    is_from_unsloth: bool,
    b_layout: Value,
    /// Unsloth's record of the layouts, for the whole adapter and for each parameter.
    details: Value,
}

impl Packing {
    pub(in crate::adapter) fn take(fields: &mut Fields) -> Result<Self> {
        let version = |text: &str| {
            let mut numbers = text.split('.').map(|number| number.parse().ok());
            numbers.next()?.zip(numbers.next()?)
        };
        let peft_version: Value = fields.take_or("peft_version", Value::Null)?;
        let auto_mapping: Value = fields.take_or("auto_mapping", Value::Null)?;
        let targets = fields.0.get("target_parameters");
        let is_off = targets.is_some_and(|targets| *targets == false || *targets == "");
        Ok(Self {
            target_parameters: match is_off {
                true => BTreeSet::new(),
                false => fields.take("target_parameters")?.unwrap_or_default(),
            },
            peft_version: peft_version.as_str().and_then(version),
            is_from_unsloth: auto_mapping["unsloth_fixed"] == true,
            b_layout: fields.take_or(B_LAYOUT, Value::Null)?,
            details: fields.take_or("unsloth_fused_expert_lora", Value::Null)?,
        })
    }

    /// Whether `target_parameters` has `parameter`, or its end from some dot on.
    pub(in crate::adapter) fn targets(&self, parameter: &str) -> bool {
        let ends = parameter.match_indices('.');
        let mut ends = ends
            .map(|(dot, _)| &parameter[dot + 1..])
            .chain([parameter]);
        ends.any(|end| self.target_parameters.contains(end))
    }

    /// Whether the peft that saved the adapter mistook these experts' inputs for their outputs.
    pub(super) fn swaps(&self, experts: ExpertStack) -> bool {
        // peft has recorded its version since 0.18.
        !experts.tensors.is_transposed && self.peft_version.is_none_or(|it| it < (0, 19))
    }

    /// Which of a layer's two `stacks` a LoRA on their `module` adapts.
    ///
    /// peft wraps the module once for each targeted parameter, in order, and names no parameter. An
    /// inner wrapper's tensors have a `depth` of one `base_layer` or more in their names. `widths`
    /// are the columns of A and the rows of B.
    pub(in crate::adapter) fn wrapped<'a>(
        &self,
        module: &str,
        stacks: &[ExpertStack<'a>],
        depth: usize,
        widths: [usize; 2],
    ) -> ExpertStack<'a> {
        let is_targeted =
            |it: &ExpertStack| self.targets(&format!("{module}.{}", it.tensors.fused));
        let fits = |it: &ExpertStack, is_swapped: bool| {
            let (inputs, outputs) = (it.stack.shape.inputs, it.stack.shape.outputs);
            match is_swapped {
                true => widths == [outputs, inputs],
                false => widths == [inputs, outputs],
            }
        };
        let mut candidates = stacks.to_vec();
        let mut prefer = |is_likely: &dyn Fn(&ExpertStack) -> bool| {
            if candidates.iter().any(is_likely) {
                candidates.retain(is_likely);
            }
        };
        // The config is the best evidence, and then the shapes.
        prefer(&is_targeted);
        prefer(&|it| fits(it, false) || fits(it, true));
        // Without a gate, one parameter swapped has the shape of the other. If both are targeted,
        // their order settles that, and peft's version is only the last resort.
        if !stacks.iter().all(is_targeted) {
            prefer(&|it| fits(it, self.swaps(*it)));
        }
        match depth {
            0 => candidates[candidates.len() - 1],
            _ => candidates[0],
        }
    }

    /// Whether each expert's columns of B lie side by side, as Unsloth once trained them.
    pub(super) fn groups_b(&self, parameter: &str) -> Result<bool> {
        let unknown = |field: &str, value: &Value| {
            Err(AdapterError::Unsupported(format!(
                "{CONFIG_FILE}: `{field}` is {}, which is not known here; export the adapter in peft's format",
                excerpt(value)
            )))
        };
        let a_layout = &self.details["lora_A_layout"];
        if !a_layout.is_null() && a_layout != GROUPED {
            return unknown("lora_A_layout", a_layout);
        }
        let stated = [
            &self.details["parameters"][parameter][B_LAYOUT],
            &self.details[B_LAYOUT],
            &self.b_layout,
        ];
        match stated.into_iter().find(|layout| !layout.is_null()) {
            Some(layout) if layout == GROUPED || layout == RANK_MAJOR => Ok(layout == GROUPED),
            Some(layout) => unknown(B_LAYOUT, layout),
            // Both orders have one shape, and the wrong one gives each expert other experts' updates.
            None if self.is_from_unsloth => Err(AdapterError::Config(format!(
                "{CONFIG_FILE} is from Unsloth, but has no `{B_LAYOUT}` to say how the experts' B is ordered; load and save the adapter with a current Unsloth, or set that field to \"{GROUPED}\" if Unsloth's own expert kernels trained it, and else to \"{RANK_MAJOR}\""
            ))),
            None => Ok(false),
        }
    }
}
