//! Collects what an adapter changes and what looks wrong with it, as messages for its owner.

use std::collections::BTreeSet;
use std::fmt::Display;

use super::lora::Lora;
use super::vocabulary::Table;
use super::{BaseModel, gaps};
use crate::files::excerpt;

#[derive(Default)]
pub(super) struct Report {
    adapted: Modules,
    ranks: Vec<usize>,
    scales: Vec<f32>,
    is_dora: bool,
    has_lora_bias: bool,
    /// Whether any `B A` is not zero.
    is_trained: bool,
    /// A description of each module whose A or B is all or partly zero.
    gaps: Vec<String>,
    /// Those that it saved, and that differ from the base model's.
    pub(super) biases: Modules,
    pub(super) norms: Modules,
    pub(super) routers: Modules,
    vocabulary_changes: Vec<String>,
    vocabulary_warnings: Vec<String>,
    unused_warning: Option<String>,
}

#[derive(Default)]
pub(super) struct Modules {
    count: usize,
    /// The last part of each name, or for experts the last two.
    kinds: BTreeSet<String>,
}

impl Modules {
    pub(super) fn add(&mut self, module: &str) {
        let (parent, kind) = module.rsplit_once('.').unwrap_or(("", module));
        self.count += 1;
        self.kinds.insert(match parent.ends_with(".experts") {
            true => format!("experts.{kind}"),
            false => kind.into(),
        });
    }

    pub(super) fn is_empty(&self) -> bool {
        self.count == 0
    }

    fn describe(&self) -> Option<String> {
        let kinds = Vec::from_iter(self.kinds.iter().map(String::as_str)).join(", ");
        (self.count > 0).then(|| format!("{} ({kinds})", counted(self.count, "module")))
    }
}

impl Report {
    pub(super) fn lora(&mut self, base: &BaseModel, module: &str, lora: &Lora) {
        self.adapted.add(module);
        self.count(lora);
        self.gaps.extend(gaps::find(base, module, lora));
    }

    /// One projection counts as one module, however many experts have a LoRA on it.
    pub(super) fn experts(&mut self, projection: &str, loras: &[Lora]) {
        self.adapted.add(projection);
        loras.iter().for_each(|lora| self.count(lora));
        self.gaps.extend(gaps::among_experts(projection, loras));
    }

    fn count(&mut self, lora: &Lora) {
        self.ranks.push(lora.a.rows());
        self.scales.push(lora.scale);
        self.is_dora |= lora.magnitude.is_some();
        self.has_lora_bias |= lora.bias.is_some();
        self.is_trained |= !lora.a.is_zero() && !lora.b.is_zero();
    }

    pub(super) fn unused_tensors(&mut self, names: &[String]) {
        self.unused_warning = names.first().map(|first| {
            format!(
                "{} cannot affect a text request, being in a vision or audio tower or in another module that text does not pass through; the first is `{}`",
                counted(names.len(), "tensor"),
                excerpt(first)
            )
        });
    }

    pub(super) fn vocabulary(&mut self, embedding: &Table, head: &Table, base_size: usize) {
        let size = head.size;
        if size != base_size {
            let verb = if size > base_size { "adds" } else { "drops" };
            let tokens = counted(size.abs_diff(base_size), "token");
            self.vocabulary_changes
                .push(format!("{verb} {tokens}, for a vocabulary of {size}"));
        }
        for (name, table, effect) in [
            (
                "embedding",
                embedding,
                "read as the mean of the base model's rows, where `resize_token_embeddings` starts it",
            ),
            ("head", head, "never generated"),
        ] {
            if !table.rows.ids.is_empty() {
                let rows = counted(table.rows.ids.len(), "row");
                self.vocabulary_changes
                    .push(format!("has {rows} of its own in the {name}"));
            }
            if let Some(first) = table.missing.first() {
                self.vocabulary_warnings.push(format!(
                    "the {name} has no saved row for {} (the first is id {first}), and such a token is {effect}; save the adapter with save_embedding_layers=True",
                    counted(table.missing.len(), "added token")
                ));
            }
        }
    }

    pub(super) fn largest_rank(&self) -> usize {
        self.ranks.iter().copied().max().unwrap_or(0)
    }

    pub(super) fn changes(&self) -> Vec<String> {
        let lora = self.adapted.describe().map(|modules| {
            let kind = match (self.is_dora, self.has_lora_bias) {
                (true, _) => "DoRA",
                (_, true) => "LoRA with a bias",
                _ => "LoRA",
            };
            format!(
                "applies {kind} to {modules}, at rank {} and scale {}",
                span(&self.ranks),
                span(&self.scales)
            )
        });
        let biases = (self.biases.describe()).map(|all| format!("replaces the bias of {all}"));
        let norms = (self.norms.describe()).map(|all| format!("replaces the norm in {all}"));
        let routers = (self.routers.describe()).map(|all| format!("replaces the router in {all}"));
        let changes = [lora, biases, norms, routers].into_iter().flatten();
        changes.chain(self.vocabulary_changes.clone()).collect()
    }

    pub(super) fn warnings(&self) -> Vec<String> {
        let no_effect = if self.changes().is_empty() {
            Some("every saved tensor equals the base model's: the adapter changes nothing")
        } else if self.adapted.count == 0 {
            Some("no LoRA matrices were saved; check that the whole adapter was")
        } else if !self.is_trained {
            Some(
                "all B matrices (or their A) are zero: the LoRA weights are untrained; check that training updated them before they were saved",
            )
        } else if self.scales.iter().all(|&scale| scale == 0.0) {
            Some("`lora_alpha` is 0, so the LoRA weights have no effect")
        } else {
            None
        };
        let gaps = self.gaps.first().filter(|_| self.is_trained).map(|first| {
            format!(
                "{first}, and {} of the {} adapted modules have such gaps, as when a sharded run saves only some devices' shares; gather the weights under FSDP, DeepSpeed or tensor parallelism, and save again",
                self.gaps.len(),
                self.adapted.count
            )
        });
        let warnings = no_effect.map(String::from).into_iter().chain(gaps);
        let warnings = warnings.chain(self.vocabulary_warnings.clone());
        warnings.chain(self.unused_warning.clone()).collect()
    }
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// "8", or "4 to 16".
fn span<T: PartialOrd + Display>(values: &[T]) -> String {
    let low = values.iter().reduce(|a, b| if b < a { b } else { a });
    let high = values.iter().reduce(|a, b| if b > a { b } else { a });
    match low.zip(high) {
        Some((low, high)) if low != high => format!("{low} to {high}"),
        _ => low.map_or_else(String::new, T::to_string),
    }
}
