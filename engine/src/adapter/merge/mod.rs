//! Merges several plain LoRA adapters into one.

mod elements;
mod members;

use std::path::Path;

use bytesize::ByteSize;
use loraloom_kernels::{AdapterWeights, HostMatrix, LinearUpdate, LoraPair};

use super::config::MAX_RANK;
use super::{AdapterError, AdapterInfo, BaseModel, Result, matrices};
pub use elements::{Elementwise, Pruning, SignElection};
use members::{MemberLora, Target, each_module};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum MergeMethod {
    /// Exactly `Σ wᵢ · ΔWᵢ`, at the sum of the ranks.
    Concatenate,
    /// LoRAX's: the A matrices are merged, then the B matrices, and the first adapter's scale
    /// serves for all. So each weight acts twice, and the ranks must be equal.
    Elementwise(Elementwise),
}

#[derive(Debug, Clone, Copy)]
pub struct MergeMember<'a> {
    /// For messages.
    pub name: &'a str,
    pub folder: &'a Path,
    pub weight: f32,
}

/// Of one member's update of one module. The elementwise strategies need these to agree.
struct RankAndScale {
    member: usize,
    rank: usize,
    scale: f32,
}

/// The members together may take `max_bytes`.
pub(super) fn merge(
    members: &[MergeMember],
    method: MergeMethod,
    max_bytes: usize,
    base: &BaseModel,
) -> Result<(AdapterWeights, AdapterInfo)> {
    let (mut targets, mut pairs, mut settings) = (Vec::new(), Vec::new(), Vec::new());
    let (mut read, mut made, max_made) = (0, 0, base.max_merged_bytes());
    each_module(members, base, |target, loras| {
        read += loras.iter().map(|lora| bytes(&lora.pair)).sum::<usize>();
        if read > max_bytes {
            let limit = ByteSize(max_bytes as u64);
            return Err(AdapterError::MergeOverMemory { limit });
        }
        let pair = match method {
            MergeMethod::Concatenate => concatenate(&loras)?,
            MergeMethod::Elementwise(rule) => {
                settings.extend(loras.iter().map(|lora| RankAndScale {
                    member: lora.member,
                    rank: lora.pair.a.rows(),
                    scale: lora.pair.scale,
                }));
                check_ranks(members, &settings[settings.len() - loras.len()..])?;
                combine(&loras, rule, pairs.len() as u64)
            }
        };
        made += bytes(&pair);
        if made > max_made {
            return Err(AdapterError::Merge(format!(
                "the merge would be over the limit of {}; merge fewer or smaller adapters, or merge them with peft and upload the result",
                ByteSize(max_made as u64)
            )));
        }
        targets.push(target);
        pairs.push(pair);
        Ok(())
    })?;
    if let MergeMethod::Elementwise(rule) = method {
        let scale = common_scale(members, &settings)?;
        pairs.iter_mut().for_each(|pair| pair.scale = scale);
        let has_weight = members.iter().any(|member| member.weight != 0.0);
        let is_zero = |pair: &LoraPair| pair.a.is_zero() || pair.b.is_zero();
        if rule.pruning.is_some() && has_weight && pairs.iter().all(is_zero) {
            return Err(AdapterError::Merge("pruning leaves nothing of these adapters, so the base model would answer; raise `density`".into()));
        }
    }
    let is_finite =
        |pair: &LoraPair| pair.scale.is_finite() && pair.a.is_finite() && pair.b.is_finite();
    if !pairs.iter().all(is_finite) {
        return Err(AdapterError::Merge(
            "the merged weights overflow; use smaller `weights`".into(),
        ));
    }
    let info = AdapterInfo {
        rank: pairs.iter().map(|pair| pair.a.rows()).max().unwrap_or(0),
        vocab_size: base.config.vocab_size,
        ..AdapterInfo::default()
    };
    Ok((assemble(targets.into_iter().zip(pairs), base), info))
}

fn assemble<'a>(
    pairs: impl Iterator<Item = (Target<'a>, LoraPair)>,
    base: &BaseModel,
) -> AdapterWeights {
    let layout = &base.layout;
    let mut weights = AdapterWeights {
        linears: vec![LinearUpdate::default(); layout.linears.len()],
        stacks: vec![Vec::new(); layout.stacks.len()],
        norms: vec![None; layout.norms.len()],
    };
    for (target, pair) in pairs {
        match target {
            Target::Linear(id) => weights.linears[id].pairs.push(pair),
            Target::Expert { stack, index } => {
                let updates = &mut weights.stacks[stack];
                updates.resize_with(layout.stacks[stack].shape.count, LinearUpdate::default);
                updates[index].pairs.push(pair);
            }
            Target::UpProjection(projection) => projection.absorb(&pair, &mut weights),
        }
    }
    weights
}

fn bytes(pair: &LoraPair) -> usize {
    pair.a.bytes().len() + pair.b.bytes().len()
}

fn concatenate(loras: &[MemberLora]) -> Result<LoraPair> {
    let rank: usize = loras.iter().map(|lora| lora.pair.a.rows()).sum();
    if rank > MAX_RANK {
        return Err(AdapterError::Merge(format!(
            "the ranks add up to {rank}, but the limit is {MAX_RANK}; merge fewer adapters"
        )));
    }
    let terms = Vec::from_iter(loras.iter().map(|lora| (lora.weight, &lora.pair)));
    Ok(matrices::concatenate(&terms))
}

const USE_CAT: &str = "set `merge_strategy` to `cat`";

/// The first member's scale, once every module of every member is known to have one rank.
fn common_scale(members: &[MergeMember], settings: &[RankAndScale]) -> Result<f32> {
    let Some(first) = settings.iter().min_by_key(|setting| setting.member) else {
        return Ok(1.0);
    };
    let mut own = settings.iter().filter(|other| other.member == first.member);
    if own.any(|other| (other.rank, other.scale) != (first.rank, first.scale)) {
        return Err(AdapterError::Merge(format!(
            "`{}` has a rank or an alpha that differs between modules, but this strategy needs one for all; {USE_CAT}",
            members[first.member].name
        )));
    }
    check_ranks(members, settings)?;
    Ok(first.scale)
}

fn check_ranks(members: &[MergeMember], settings: &[RankAndScale]) -> Result<()> {
    match settings.iter().find(|other| other.rank != settings[0].rank) {
        Some(other) => Err(AdapterError::Merge(format!(
            "`{}` has rank {} and `{}` has rank {}, but this strategy needs equal ranks; {USE_CAT}",
            members[settings[0].member].name,
            settings[0].rank,
            members[other.member].name,
            other.rank
        ))),
        None => Ok(()),
    }
}

/// The module's `number` seeds its random pruning, so that every replica makes the same merge, and
/// makes it again after an eviction.
fn combine(loras: &[MemberLora], rule: Elementwise, number: u64) -> LoraPair {
    let merged = |matrix: fn(&LoraPair) -> &HostMatrix, seed| {
        let values = |lora: &MemberLora| (lora.weight, matrix(&lora.pair).to_f32());
        let values = rule.merge(loras.iter().map(values).collect(), seed);
        let first = matrix(&loras[0].pair);
        HostMatrix::from_f32(first.rows(), first.columns(), &values)
    };
    LoraPair {
        a: merged(|pair| &pair.a, 2 * number),
        b: merged(|pair| &pair.b, 2 * number + 1),
        scale: loras[0].pair.scale,
        first_output: loras[0].pair.first_output,
    }
}
