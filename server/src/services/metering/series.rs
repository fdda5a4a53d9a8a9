//! The metrics of each tenant and adapter, and the bound on how many of them there are.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;

use super::limiter::Limit;
use super::lock;

/// The label of all that have none of their own. No tenant or adapter can have this name.
pub(super) const OTHER: &str = "(other)";
const MAX_TENANTS: usize = 200;
const MAX_ADAPTERS: usize = 500;
/// So that one tenant cannot take every label.
const MAX_ADAPTERS_PER_TENANT: usize = 100;
const IDLE_LABEL_LIFETIME: Duration = Duration::from_secs(3600);
const FIRST_TOKEN_BUCKETS: [f64; 12] = [
    0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 120.0,
];

#[derive(Clone, Copy)]
pub(super) enum FinishReason {
    Stop,
    Length,
    ToolCalls,
    Cancelled,
    Error,
}

impl FinishReason {
    pub(super) const NAMES: [&str; 5] = ["stop", "length", "tool_calls", "cancelled", "error"];

    pub(super) fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }
}

/// The Prometheus series of one tenant and model.
#[derive(Debug)]
pub(super) struct Series {
    pub(super) requests: Counter,
    pub(super) prompt_tokens: Counter,
    pub(super) completion_tokens: Counter,
    pub(super) loads: Counter,
    /// Indexed by [`FinishReason`].
    pub(super) finished: [Counter; FinishReason::NAMES.len()],
    /// Indexed by [`Limit`].
    pub(super) refused: [Counter; Limit::NAMES.len()],
    pub(super) unfinished: Gauge,
    pub(super) first_token: Histogram,
    pub(super) per_token: Histogram,
}

impl Series {
    fn new() -> Self {
        Self {
            requests: Counter::default(),
            prompt_tokens: Counter::default(),
            completion_tokens: Counter::default(),
            loads: Counter::default(),
            finished: Default::default(),
            refused: Default::default(),
            unfinished: Gauge::default(),
            first_token: Histogram::new(FIRST_TOKEN_BUCKETS),
            per_token: Histogram::new([0.0025, 0.005, 0.01, 0.02, 0.04, 0.08, 0.16, 0.32, 1.0]),
        }
    }
}

struct Entry {
    series: Arc<Series>,
    used_at: Instant,
}

/// A tenant that takes the name of a deleted one has another id, and so starts from zero.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct TenantLabel {
    pub(super) name: String,
    pub(super) id: String,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct ModelLabel {
    pub(super) base: String,
    /// Empty for the base model itself.
    pub(super) adapter: String,
}

#[derive(Default)]
pub(super) struct SeriesTable(Mutex<BTreeMap<TenantLabel, BTreeMap<ModelLabel, Entry>>>);

impl SeriesTable {
    /// Tenants and adapters beyond the bounds share the label [`OTHER`].
    pub(super) fn series(
        &self,
        tenant: &TenantLabel,
        model: &ModelLabel,
        now: Instant,
    ) -> Arc<Series> {
        let mut table = lock(&self.0);
        let total: usize = table.values().map(BTreeMap::len).sum();
        let is_named = table.contains_key(tenant) || table.len() < MAX_TENANTS;
        let tenant = match is_named {
            true => tenant.clone(),
            false => TenantLabel {
                name: OTHER.into(),
                id: String::new(),
            },
        };
        let models = table.entry(tenant).or_default();
        let is_within_bounds =
            is_named && total < MAX_ADAPTERS && models.len() < MAX_ADAPTERS_PER_TENANT;
        let mut model = model.clone();
        if !(is_within_bounds || model.adapter.is_empty() || models.contains_key(&model)) {
            model.adapter = OTHER.into();
        }
        let entry = models.entry(model).or_insert_with(|| Entry {
            series: Arc::new(Series::new()),
            used_at: now,
        });
        entry.used_at = now;
        entry.series.clone()
    }

    /// Frees the labels that nothing has used for a long time.
    pub(super) fn forget_idle(&self, now: Instant) {
        lock(&self.0).retain(|_, models| {
            models.retain(|_, entry| {
                if Arc::strong_count(&entry.series) > 1 {
                    entry.used_at = now;
                }
                now.saturating_duration_since(entry.used_at) < IDLE_LABEL_LIFETIME
            });
            !models.is_empty()
        });
    }

    /// Frees a label, unless a request still counts under it.
    pub(super) fn forget(&self, tenant: &TenantLabel, model: &ModelLabel) {
        let mut table = lock(&self.0);
        let Some(models) = table.get_mut(tenant) else {
            return;
        };
        if (models.get(model)).is_some_and(|entry| Arc::strong_count(&entry.series) == 1) {
            models.remove(model);
        }
    }

    pub(super) fn all(&self) -> Vec<(TenantLabel, ModelLabel, Arc<Series>)> {
        let mut all = Vec::new();
        for (tenant, models) in &*lock(&self.0) {
            for (model, entry) in models {
                all.push((tenant.clone(), model.clone(), entry.series.clone()));
            }
        }
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_are_bounded_lose_no_count_and_come_free_again() {
        let (table, now) = (SeriesTable::default(), Instant::now());
        let series = |tenant: usize, adapter: usize| {
            let model = ModelLabel {
                base: "base".into(),
                adapter: format!("a{adapter}"),
            };
            let (name, id) = (format!("t{tenant}"), tenant.to_string());
            table.series(&TenantLabel { name, id }, &model, now)
        };
        for (tenants, adapters) in [(0..1, 1000), (1..400, 10)] {
            for tenant in tenants {
                (0..adapters).for_each(|adapter| _ = series(tenant, adapter).requests.inc());
            }
        }
        let all = table.all();
        let labels_of = |name| {
            all.iter()
                .filter(|(tenant, ..)| tenant.name == name)
                .count()
        };
        assert_eq!(
            ["t0", "t1", "t199", "t200", OTHER].map(labels_of),
            [MAX_ADAPTERS_PER_TENANT + 1, 10, 1, 0, 1]
        );
        assert!(all.len() <= MAX_ADAPTERS + MAX_TENANTS + 1);
        let counted = all.into_iter().map(|(.., series)| series.requests.get());
        assert_eq!(counted.sum::<u64>(), 1000 + 399 * 10);

        let _in_use = series(1, 1);
        table.forget_idle(now + IDLE_LABEL_LIFETIME);
        assert_eq!(table.all().len(), 1);
    }
}
