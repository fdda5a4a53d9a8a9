//! LoRAX's field `merged_adapters`, which every route that generates takes.

use loraloom_engine::{Elementwise, MergeMethod, Pruning, SignElection};
use serde::Deserialize;
use utoipa::ToSchema;

use crate::api::error::{ApiError, invalid};

const FIELD: &str = "merged_adapters";
/// A merge that is not in memory reads every member from the blob store.
const MAX_MEMBERS: usize = 16;

pub(super) struct Merge {
    /// Each id with its weight.
    pub members: Vec<(String, f32)>,
    pub method: MergeMethod,
}

/// Unknown fields are refused, as a misspelt one would give another model without a warning.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "an object with `ids` and `weights`")]
#[schema(as = Merge)]
pub(super) struct MergeOptions {
    /// The first supplies the template and the stops.
    #[schema(min_items = 1, max_items = 16)]
    ids: Vec<String>,
    /// One for each id.
    weights: Vec<f32>,
    /// `cat` is the exact weighted sum. It is the default on the OpenAI routes, and `linear` on
    /// LoRAX's.
    #[schema(inline)]
    merge_strategy: Option<MergeStrategy>,
    /// The share of elements that `ties` and `dare_*` keep. They need it, and above 0.
    #[schema(minimum = 0, maximum = 1)]
    density: Option<f32>,
    #[schema(inline)]
    majority_sign_method: Option<SignMethod>,
}

#[derive(Clone, Copy, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum MergeStrategy {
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

impl MergeOptions {
    pub(super) fn validate(self, default: MergeStrategy) -> Result<Merge, ApiError> {
        let refuse = |rule: String| Err(invalid(FIELD, format!("`{FIELD}` {rule}")));
        let (ids, weights) = (self.ids.len(), self.weights.len());
        let density = self.density.unwrap_or(0.0);
        if !(1..=MAX_MEMBERS).contains(&ids) {
            return refuse(format!("must have 1 to {MAX_MEMBERS} `ids`, but has {ids}"));
        }
        if weights != ids {
            return refuse(format!(
                "has {ids} `ids` but {weights} `weights`; give one for each"
            ));
        }
        if !self.weights.iter().all(|weight| weight.is_finite()) {
            return refuse("has `weights` that overflow; use smaller ones".into());
        }
        if !(0.0..=1.0).contains(&density) {
            return refuse(format!(
                "must have a `density` from 0 to 1, but has {density}"
            ));
        }
        let strategy = self.merge_strategy.unwrap_or(default);
        let prunes = !matches!(strategy, MergeStrategy::Linear | MergeStrategy::Cat);
        if prunes && density == 0.0 {
            return refuse(
                "needs a `density` above 0 for this strategy, such as 0.5: it is the share of the \
                 weights that stay, and with none the base model would answer"
                    .into(),
            );
        }
        let election = Some(match self.majority_sign_method {
            None | Some(SignMethod::Total) => SignElection::Total,
            Some(SignMethod::Frequency) => SignElection::Frequency,
        });
        let rule = |pruning, election| MergeMethod::Elementwise(Elementwise { pruning, election });
        Ok(Merge {
            members: self.ids.into_iter().zip(self.weights).collect(),
            method: match strategy {
                MergeStrategy::Linear => rule(None, None),
                MergeStrategy::Ties => rule(Some(Pruning::Magnitude(density)), election),
                MergeStrategy::DareLinear => rule(Some(Pruning::Random(density)), None),
                MergeStrategy::DareTies => rule(Some(Pruning::Random(density)), election),
                MergeStrategy::Cat => MergeMethod::Concatenate,
            },
        })
    }
}
