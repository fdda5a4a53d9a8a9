//! Reads a merge's members side by side, holding one linear layer of each in memory at a time.

use std::collections::BTreeMap;

use loraloom_kernels::{AdapterWeights, LinearUpdate, LoraPair};

use super::MergeMember;
use crate::adapter::bind::{self, Source};
use crate::adapter::report::Report;
use crate::adapter::{AdapterError, AdapterInfo, BaseModel, Result, linear};
use crate::model::Module;

/// One member's update of one module.
pub(super) struct MemberLora {
    pub(super) member: usize,
    pub(super) weight: f32,
    pub(super) pair: LoraPair,
}

/// Calls `visit` for each adapted module, with its linear layer's id and the members' updates of it.
pub(super) fn each_module(
    members: &[MergeMember],
    base: &BaseModel,
    mut visit: impl FnMut(usize, Vec<MemberLora>) -> Result<()>,
) -> Result<()> {
    let open = |member: &MergeMember| Source::open(member.folder, base, false);
    let sources = members.iter().map(open).collect::<Result<Vec<_>>>()?;
    let mut visit_linear = |id, updates: Vec<LinearUpdate>| {
        let mut modules: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (member, update) in updates.into_iter().enumerate() {
            if update.affine.is_some() {
                return not_plain(&members[member], "uses DoRA or changes a bias");
            }
            for pair in update.pairs {
                let loras = modules.entry(pair.first_output).or_default();
                let weight = members[member].weight;
                loras.push(MemberLora {
                    member,
                    weight,
                    pair,
                });
            }
        }
        (modules.into_values()).try_for_each(|loras| visit(id, loras))
    };
    let layers = base.layout.layer_linears();
    for (id, layer) in layers.iter().enumerate() {
        let adapter_of = |modules: &[Module]| {
            let adapts = |source: &Source| modules.iter().any(|m| source.loras.adapts(&m.name));
            Some(members[sources.iter().position(adapts)?].name)
        };
        if let (Some(whole), Some(pieces)) =
            (adapter_of(&layer.modules), adapter_of(&layer.unfused))
        {
            return Err(AdapterError::Merge(format!(
                "`{whole}` adapts a fused layer as a whole and `{pieces}` piece by piece; leave one of them out"
            )));
        }
        let read = |source| linear::read(source, layer, &mut Report::default());
        visit_linear(id, sources.iter().map(read).collect::<Result<_>>()?)?;
    }
    let mut heads = Vec::new();
    for (member, source) in members.iter().zip(&sources) {
        let (rest, info) = bind::finish(source, Vec::new(), Report::default())?;
        if let Some(change) = other_change(&rest, &info, base) {
            return not_plain(member, change);
        }
        heads.extend(rest.linears);
    }
    visit_linear(layers.len(), heads)
}

/// What an adapter does outside the layers' linear modules, besides adding `B A` to the head.
fn other_change(
    rest: &AdapterWeights,
    info: &AdapterInfo,
    base: &BaseModel,
) -> Option<&'static str> {
    if info.vocab_size != base.config.vocab_size {
        Some("changes the vocabulary")
    } else if info.embedding.is_some() {
        Some("changes the embedding")
    } else if rest.linears.iter().any(|head| head.replaced.is_some()) {
        Some("replaces rows of the head")
    } else if rest.norms.iter().any(Option::is_some) {
        Some("replaces a norm")
    } else {
        None
    }
}

fn not_plain(member: &MergeMember, change: &str) -> Result<()> {
    Err(AdapterError::Merge(format!(
        "`{}` {change}, and only plain LoRA on linear layers can be merged; leave it out",
        member.name
    )))
}
