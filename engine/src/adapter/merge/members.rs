//! Reads a merge's members side by side, holding one linear layer or stack of each in memory at a time.

use std::collections::BTreeMap;

use loraloom_kernels::{AdapterWeights, LinearUpdate, LoraPair};

use super::MergeMember;
use crate::adapter::bind::{self, Source};
use crate::adapter::experts::ExpertStack;
use crate::adapter::latent::UpProjection;
use crate::adapter::report::Report;
use crate::adapter::{AdapterError, AdapterInfo, BaseModel, Result, linear, matrices};
use crate::model::{LinearLayer, Module};

/// One member's update of one module.
pub(super) struct MemberLora {
    pub(super) member: usize,
    pub(super) weight: f32,
    pub(super) pair: LoraPair,
}

/// Where a module's update goes.
#[derive(Clone, Copy)]
pub(super) enum Target<'a> {
    Linear(usize),
    Expert {
        stack: usize,
        index: usize,
    },
    /// It is merged as it is stored, and absorbed afterwards, since pruning concerns the whole of B.
    UpProjection(UpProjection<'a>),
}

const NOT_LINEAR: &str = "uses DoRA or changes a bias";

/// Calls `visit` for each adapted module, with the members' updates of it.
pub(super) fn each_module<'a>(
    members: &[MergeMember],
    base: &'a BaseModel,
    mut visit: impl FnMut(Target<'a>, Vec<MemberLora>) -> Result<()>,
) -> Result<()> {
    let open = |member: &MergeMember| Source::open(member.folder, base, false);
    let sources = members.iter().map(open).collect::<Result<Vec<_>>>()?;
    let mut visit_matrix = |target, updates: Vec<LinearUpdate>| {
        let mut modules: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (member, update) in updates.into_iter().enumerate() {
            if update.affine.is_some() {
                return Err(not_plain(&members[member], NOT_LINEAR));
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
        (modules.into_values()).try_for_each(|loras| visit(target, loras))
    };
    let layers = base.layout.layer_linears();
    for (id, layer) in layers.iter().enumerate() {
        visit_matrix(Target::Linear(id), read_linear(members, &sources, layer)?)?;
    }
    for experts in ExpertStack::all(&base.layout) {
        let read = |source| Ok(experts.read(source, &mut Report::default())?.into_iter());
        let mut stacks = sources.iter().map(read).collect::<Result<Vec<_>>>()?;
        for index in 0..experts.stack.shape.count {
            let next = stacks.iter_mut().map(|it| it.next().unwrap_or_default());
            let stack = experts.id;
            visit_matrix(Target::Expert { stack, index }, cut_alike(next.collect()))?;
        }
    }
    for projection in UpProjection::all(&base.layout) {
        let read = |(member, source)| match projection.read(source)? {
            Some(lora) if !lora.is_plain() => Err(not_plain(member, NOT_LINEAR)),
            lora => Ok(LinearUpdate {
                pairs: Vec::from_iter(lora.map(|lora| lora.into_pair(0))),
                ..LinearUpdate::default()
            }),
        };
        let updates = members.iter().zip(&sources).map(read);
        visit_matrix(
            Target::UpProjection(projection),
            updates.collect::<Result<_>>()?,
        )?;
    }
    let mut heads = Vec::new();
    for (member, source) in members.iter().zip(&sources) {
        let (rest, info) = bind::finish(source, AdapterWeights::default(), Report::default())?;
        if let Some(change) = other_change(&rest, &info, base) {
            return Err(not_plain(member, change));
        }
        heads.extend(rest.linears);
    }
    visit_matrix(Target::Linear(layers.len()), heads)
}

/// Each member's update of `layer`.
fn read_linear(
    members: &[MergeMember],
    sources: &[Source],
    layer: &LinearLayer,
) -> Result<Vec<LinearUpdate>> {
    let adapter_of = |modules: &[Module]| {
        let adapts = |source: &Source| modules.iter().any(|m| source.loras.adapts(&m.name));
        Some(members[sources.iter().position(adapts)?].name)
    };
    if let (Some(whole), Some(pieces)) = (adapter_of(&layer.modules), adapter_of(&layer.unfused)) {
        return Err(AdapterError::Merge(format!(
            "`{whole}` adapts a fused layer as a whole and `{pieces}` piece by piece; leave one of them out"
        )));
    }
    let read = |(member, source)| {
        let mut report = Report::default();
        let update = linear::read(source, layer, &mut report)?;
        match report.routers.is_empty() {
            true => Ok(update),
            false => Err(not_plain(member, "replaces a router")),
        }
    };
    members.iter().zip(sources).map(read).collect()
}

/// Where one member adapts an expert's gate and up projection apart, cuts the others' B in two.
fn cut_alike(mut updates: Vec<LinearUpdate>) -> Vec<LinearUpdate> {
    let pairs = updates.iter().flat_map(|update| &update.pairs);
    let Some(height) = pairs.map(|pair| pair.b.rows()).min() else {
        return updates;
    };
    for update in &mut updates {
        if let [whole] = &update.pairs[..]
            && whole.b.rows() > height
        {
            let parts = matrices::split_rows(&whole.b, whole.b.rows() / height);
            let parts = parts.into_iter().enumerate().map(|(index, b)| LoraPair {
                a: whole.a.clone(),
                b,
                scale: whole.scale,
                first_output: index * height,
            });
            update.pairs = parts.collect();
        }
    }
    updates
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

fn not_plain(member: &MergeMember, change: &str) -> AdapterError {
    AdapterError::Merge(format!(
        "`{}` {change}, and only plain LoRA on linear layers can be merged; leave it out",
        member.name
    ))
}
