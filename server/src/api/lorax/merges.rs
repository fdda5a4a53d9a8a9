//! The field `merged_adapters`.

use loraloom_engine::{Elementwise, MergeMethod, Pruning, SignElection};
use serde::Deserialize;
use utoipa::ToSchema;

use crate::api::http::{ApiError, Fields, invalid};

const FIELD: &str = "merged_adapters";
/// A merge that is not in memory reads every member from the blob store.
const MAX_MEMBERS: usize = 16;

pub(super) struct Merge {
    /// Each id with its weight.
    pub members: Vec<(String, f32)>,
    pub method: MergeMethod,
}

/// Unknown fields are refused, as a misspelt one would give another model without a word.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Merge)]
pub(super) struct WireMerge {
    /// The first supplies the template and the stops.
    #[schema(min_items = 1, max_items = 16)]
    ids: Vec<String>,
    /// One for each id.
    weights: Vec<f32>,
    /// `cat` is the exact weighted sum. It is the default on the OpenAI routes, and `linear` on
    /// LoRAX's.
    #[schema(inline)]
    merge_strategy: Option<Strategy>,
    /// The share of elements that `ties` and `dare_*` keep. They need it, and above 0.
    #[schema(minimum = 0, maximum = 1)]
    density: Option<f32>,
    #[schema(inline)]
    majority_sign_method: Option<SignMethod>,
}

#[derive(Clone, Copy, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum Strategy {
    Linear,
    Ties,
    DareLinear,
    DareTies,
    Cat,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum SignMethod {
    Total,
    Frequency,
}

impl Merge {
    pub(super) fn read(fields: &Fields, default: Strategy) -> Result<Option<Self>, ApiError> {
        let Some(merge) = fields.get::<WireMerge>(FIELD)? else {
            return Ok(None);
        };
        let fault = |rule: String| Err(invalid(FIELD, format!("`{FIELD}` {rule}")));
        let (ids, weights) = (merge.ids.len(), merge.weights.len());
        let density = merge.density.unwrap_or(0.0);
        if !(1..=MAX_MEMBERS).contains(&ids) {
            return fault(format!("must have 1 to {MAX_MEMBERS} `ids`, but has {ids}"));
        }
        if weights != ids {
            return fault(format!(
                "has {ids} `ids` but {weights} `weights`; give one for each"
            ));
        }
        if !merge.weights.iter().all(|weight| weight.is_finite()) {
            return fault("has `weights` that overflow; use smaller ones".into());
        }
        if !(0.0..=1.0).contains(&density) {
            return fault(format!(
                "must have a `density` from 0 to 1, but has {density}"
            ));
        }
        let strategy = merge.merge_strategy.unwrap_or(default);
        let prunes = !matches!(strategy, Strategy::Linear | Strategy::Cat);
        if prunes && density == 0.0 {
            return fault(
                "needs a `density` above 0 for this strategy, such as 0.5: it is the share of the \
                 weights that stay, and with none the base model would answer"
                    .into(),
            );
        }
        let election = Some(match merge.majority_sign_method {
            None | Some(SignMethod::Total) => SignElection::Total,
            Some(SignMethod::Frequency) => SignElection::Frequency,
        });
        let rule = |pruning, election| MergeMethod::Elementwise(Elementwise { pruning, election });
        Ok(Some(Self {
            members: merge.ids.into_iter().zip(merge.weights).collect(),
            method: match strategy {
                Strategy::Linear => rule(None, None),
                Strategy::Ties => rule(Some(Pruning::Magnitude(density)), election),
                Strategy::DareLinear => rule(Some(Pruning::Random(density)), None),
                Strategy::DareTies => rule(Some(Pruning::Random(density)), election),
                Strategy::Cat => MergeMethod::Concatenate,
            },
        }))
    }
}
