//! Arranges some of a weight's inputs as columns, in groups that the kernels take.

use std::ops::Range;

use loraloom_kernels::{MIN_GROUP, NO_INPUT, Order};

use super::damaged;
use crate::files::{TensorFiles, TensorInfo};
use crate::model::LoadError;

/// Which of a row's inputs share a scale, as the checkpoint has it.
pub(super) struct Groups {
    pub(super) size: usize,
    inputs: usize,
    /// Each input's group. With `None`, each group is a run of `size` inputs.
    numbers: Option<Vec<u32>>,
    /// Whether the config lets groups lie apart, even if this weight's do not.
    is_activation_order: bool,
}

/// The columns of a slice.
#[derive(Debug, PartialEq)]
pub(super) struct Plan {
    pub(super) group: usize,
    /// Its inputs count from the slice's first.
    pub(super) order: Option<Order>,
    /// For each group of columns, the stored group whose scale it takes.
    pub(super) sources: Vec<usize>,
}

impl Groups {
    pub(super) fn in_runs(size: usize, inputs: usize) -> Self {
        Self {
            size: size.min(inputs),
            inputs,
            numbers: None,
            is_activation_order: false,
        }
    }

    /// Takes each input's group from the tensor `numbers`, where there is one.
    pub(super) fn numbered(
        mut self,
        files: &TensorFiles,
        numbers: Option<&TensorInfo>,
        is_activation_order: bool,
    ) -> Result<Self, LoadError> {
        self.is_activation_order = is_activation_order;
        let Some(tensor) = numbers else {
            return Ok(self);
        };
        let (numbers, count) = (files.read_integers(tensor)?, self.count());
        let mut runs = numbers.chunks(self.size).zip(0..);
        // compressed-tensors fills the tensor with -1 until it has found an order.
        if runs.all(|(run, number)| run.iter().all(|&it| it == number))
            || numbers.iter().all(|&it| it == -1)
        {
            return Ok(self);
        }
        if let Some(odd) = numbers.iter().find(|it| !(0..count as i64).contains(it)) {
            let fault = format!("names group {odd}, but there are {count} groups");
            return Err(damaged(tensor, fault).into());
        }
        self.numbers = Some(numbers.into_iter().map(|it| it as u32).collect());
        Ok(self)
    }

    fn count(&self) -> usize {
        self.inputs.div_ceil(self.size)
    }

    pub(super) fn of(&self, input: usize) -> usize {
        match &self.numbers {
            Some(numbers) => numbers[input] as usize,
            None => input / self.size,
        }
    }

    /// A range that has the groups of all these `inputs`.
    pub(super) fn covering(&self, inputs: &Range<usize>) -> Range<usize> {
        match self.numbers {
            Some(_) => 0..self.count(),
            None => inputs.start / self.size..inputs.end.div_ceil(self.size),
        }
    }

    pub(super) fn plan(&self, inputs: Range<usize>) -> Plan {
        let group = self.columns_per_group(&inputs);
        let are_aligned = self.size.is_multiple_of(group) && inputs.start.is_multiple_of(group);
        if self.numbers.is_none() && (are_aligned || self.count() == 1) {
            let sources = inputs.step_by(group).map(|input| self.of(input)).collect();
            return Plan {
                group,
                order: None,
                sources,
            };
        }
        let mut members = vec![Vec::new(); self.count()];
        for (input, position) in inputs.clone().zip(0..) {
            members[self.of(input)].push(position);
        }
        let (mut order, mut sources) = (Vec::new(), Vec::new());
        for (number, members) in members.iter().enumerate().filter(|it| !it.1.is_empty()) {
            order.resize(order.len().next_multiple_of(group), NO_INPUT);
            order.extend(members);
            sources.resize(order.len().div_ceil(group), number);
        }
        let is_in_place = order.iter().copied().eq(0..inputs.len() as u32);
        Plan {
            group,
            order: (!is_in_place).then(|| order.into()),
            sources,
        }
    }

    /// All of a layer's experts must get the same, so this goes by the config and the cut. Only
    /// groups that lie apart against the config's word can change it.
    fn columns_per_group(&self, inputs: &Range<usize>) -> usize {
        if self.count() == 1 {
            return inputs.len().next_multiple_of(MIN_GROUP);
        }
        // A cut leaves any number of a scattered group's inputs, and the smallest group pads least.
        if (self.is_activation_order || self.numbers.is_some()) && inputs.len() < self.inputs {
            return MIN_GROUP;
        }
        match greatest_common_divisor(self.size, inputs.start) {
            common if common.is_multiple_of(MIN_GROUP) => common,
            _ => self.size.next_multiple_of(MIN_GROUP),
        }
    }
}

pub(super) fn greatest_common_divisor(a: usize, b: usize) -> usize {
    match b {
        0 => a,
        _ => greatest_common_divisor(b, a % b),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn in_place(group: usize, sources: &[usize]) -> Plan {
        Plan {
            group,
            order: None,
            sources: sources.into(),
        }
    }

    #[test]
    fn a_cut_keeps_the_widest_group_that_needs_no_order() {
        let groups = Groups::in_runs(128, 512);
        assert_eq!(groups.plan(256..450), in_place(128, &[2, 3]));
        assert_eq!(groups.plan(192..384), in_place(64, &[1, 2, 2]));
        assert_eq!(groups.plan(96..160), in_place(32, &[0, 1]));
        assert_eq!(groups.plan(130..250), in_place(128, &[1]));
        assert_eq!(
            Groups::in_runs(1 << 20, 100).plan(7..77),
            in_place(96, &[0])
        );
    }

    #[test]
    fn a_cut_elsewhere_pads_its_first_group() {
        let plan = Groups::in_runs(32, 128).plan(20..70);
        let order = Vec::from_iter((0..12).chain([NO_INPUT; 20]).chain(12..50));
        assert_eq!(
            (plan.order, plan.sources),
            (Some(order.into()), vec![0, 1, 2])
        );
    }

    #[test]
    fn experts_get_one_group_whether_or_not_calibration_reordered_them() {
        let expert = |numbers| Groups {
            numbers,
            is_activation_order: true,
            ..Groups::in_runs(64, 128)
        };
        let (reached, unreached) = (expert(Some([1, 0].repeat(64))), expert(None));
        for (inputs, group) in [(0..128, 64), (64..128, 32)] {
            let plans = [&reached, &unreached].map(|it| it.plan(inputs.clone()));
            assert_eq!(plans.each_ref().map(|plan| plan.group), [group; 2]);
            let lengths = plans.map(|plan| plan.order.map(|order| order.len()));
            assert_eq!(lengths, [Some(inputs.len()), None]);
        }
    }
}
