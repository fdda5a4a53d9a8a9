//! This replica's metrics, in the OpenMetrics text format.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::Arc;

use loraloom_engine::{Stats, TenantStats};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, text};
use prometheus_client::metrics::TypedMetric;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

use super::limiter::Limit;
use super::series::{FinishReason, ModelLabel, OTHER, Series};
use super::{Metering, lock};
use crate::services::adapters::{AdapterLoader, LoaderStats};
use crate::services::bases::Bases;
use crate::services::quota::Quota;

#[derive(Debug)]
pub(crate) struct Snapshot {
    /// By the tenant's name and the model.
    series: BTreeMap<(String, ModelLabel), Arc<Series>>,
    /// By base model.
    engines: Vec<(String, Stats)>,
    /// By tenant and base model.
    tenants: BTreeMap<(String, String), TenantStats>,
    loader: LoaderStats,
    usage_delay_seconds: f64,
}

impl Metering {
    pub(crate) async fn snapshot(
        &self,
        quota: &Quota,
        bases: &Bases,
        loader: &AdapterLoader,
    ) -> Snapshot {
        let series = self.existing_series(quota.registry()).await;
        let mut engines = Vec::new();
        let mut tenants: BTreeMap<_, TenantStats> = (series.keys())
            .map(|(tenant, model)| ((tenant.clone(), model.base.clone()), Default::default()))
            .collect();
        let names: HashMap<u64, String> = lock(&self.accounts)
            .values()
            .map(|account| (account.engine_id, account.tenant.name.clone()))
            .collect();
        for base in bases.iter() {
            engines.push((base.name.clone(), base.engine.stats()));
            for (number, load) in base.engine.tenant_stats() {
                let key = |name: &str| (name.to_owned(), base.name.clone());
                let own = names.get(&number).map(|name| key(name));
                let own = own.filter(|key| tenants.contains_key(key));
                let sum = tenants
                    .entry(own.unwrap_or_else(|| key(OTHER)))
                    .or_default();
                sum.running += load.running;
                sum.waiting += load.waiting;
                sum.kv_pages += load.kv_pages;
            }
        }
        Snapshot {
            series,
            engines,
            tenants,
            loader: loader.stats(),
            usage_delay_seconds: self.writer.delay().as_secs_f64(),
        }
    }
}

impl Collector for Snapshot {
    fn encode(&self, mut out: DescriptorEncoder) -> fmt::Result {
        self.encode_models(&mut out)?;
        self.encode_tenants(&mut out)?;
        self.encode_engines(&mut out)?;
        self.encode_process(&mut out)
    }
}

impl Snapshot {
    /// Blocks, as there can be tens of thousands of lines.
    pub(crate) fn into_text(self) -> Result<String, fmt::Error> {
        let (mut registry, mut lines) = (Registry::with_prefix("loraloom"), String::new());
        registry.register_collector(Box::new(self));
        text::encode(&mut lines, &registry).map(|()| lines)
    }

    fn encode_models(&self, out: &mut DescriptorEncoder) -> fmt::Result {
        let help = "Generation requests that were accepted.";
        family(out, "requests", help, self.each(|of| &of.requests))?;
        let tokens = self.each(|of| &of.prompt_tokens);
        let help = "Tokens in prompts that were read.";
        family(out, "prompt_tokens", help, tokens)?;
        let tokens = self.each(|of| &of.completion_tokens);
        family(out, "completion_tokens", "Tokens generated.", tokens)?;
        let finished = self.split("finish_reason", &FinishReason::NAMES, |of| &of.finished);
        family(out, "replies", "Choices that have ended.", finished)?;
        let unfinished = self.each(|of| &of.unfinished);
        let help = "Choices that are running or queued.";
        family(out, "replies_unfinished", help, unfinished)?;
        let refused = self.split("limit", &Limit::NAMES, |of| &of.refused);
        family(out, "rate_limited", "Requests that got a 429.", refused)?;
        let help = "Loads of the adapter's weights that a request waited for.";
        family(out, "adapter_loads", help, self.each(|of| &of.loads))?;
        let help = "Time from a request's arrival to each choice's first token.";
        let times = self.each(|of| &of.first_token);
        family(out, "time_to_first_token_seconds", help, times)?;
        let help = "Each choice's mean time between tokens.";
        let times = self.each(|of| &of.per_token);
        family(out, "time_per_output_token_seconds", help, times)
    }

    fn encode_tenants(&self, out: &mut DescriptorEncoder) -> fmt::Result {
        let mut gauge = |name, help, read: fn(&TenantStats) -> usize| {
            let values = self.tenants.iter().map(|((tenant, base), stats)| {
                let labels = vec![("tenant", &**tenant), ("base_model", &**base)];
                (labels, ConstGauge::new(read(stats) as i64))
            });
            family(out, name, help, values)
        };
        let help = "Choices in the batch.";
        gauge("tenant_requests_running", help, |of| of.running)?;
        let help = "Choices that wait.";
        gauge("tenant_requests_queued", help, |of| of.waiting)?;
        gauge("tenant_kv_pages_used", "KV pages held.", |of| of.kv_pages)
    }

    fn encode_engines(&self, out: &mut DescriptorEncoder) -> fmt::Result {
        let engines = || {
            let engines = self.engines.iter();
            engines.map(|(base, stats)| (vec![("base_model", &**base)], stats))
        };
        let mut gauge = |name, help, read: fn(&Stats) -> usize| {
            let values = engines().map(|(labels, of)| (labels, ConstGauge::new(read(of) as i64)));
            family(out, name, help, values)
        };
        gauge("requests_running", "Choices in the batch.", |of| of.running)?;
        let queued = |of: &Stats| of.requests.saturating_sub(of.running);
        let help = "Choices that wait or are paused.";
        gauge("requests_queued", help, queued)?;
        gauge("kv_pages", "KV pages in the pool.", |of| of.kv_pages)?;
        let help = "KV pages held.";
        gauge("kv_pages_used", help, |of| of.kv_pages - of.free_kv_pages)?;
        let help = "KV pages that only the prefix cache keeps.";
        gauge("kv_pages_cached", help, |of| of.cached_kv_pages)?;
        let help = "Choices that keep an adapter on the device.";
        gauge("adapter_leases", help, |of| of.adapter_leases)?;
        let mut counter = |name, help, read: fn(&Stats) -> u64| {
            let counts = engines().map(|(labels, of)| (labels, ConstCounter::new(read(of))));
            family(out, name, help, counts)
        };
        let help = "Tokens that were run as guesses.";
        counter("drafted_tokens", help, |of| of.drafted_tokens)?;
        let help = "Guessed tokens that were right.";
        counter("accepted_tokens", help, |of| of.accepted_tokens)?;
        let help = "Times that a choice had to give up its KV pages.";
        counter("preemptions", help, |of| of.preemptions)
    }

    fn encode_process(&self, out: &mut DescriptorEncoder) -> fmt::Result {
        let loader = &self.loader;
        let help = "Time to fetch and read an adapter's weights.";
        let loads = [(Vec::new(), loader.load_seconds.clone())];
        family(out, "adapter_load_seconds", help, loads)?;
        let size = |bytes: u64| [(Vec::new(), ConstGauge::new(bytes as i64))];
        let help = "Adapters' weights in host memory.";
        family(out, "adapter_memory_bytes", help, size(loader.bytes))?;
        let help = "The part of them that is pinned.";
        family(out, "adapter_pinned_bytes", help, size(loader.pinned_bytes))?;
        let help = "Age of the oldest usage that is not in the database yet.";
        let delay = [(Vec::new(), ConstGauge::new(self.usage_delay_seconds))];
        family(out, "usage_delay_seconds", help, delay)
    }

    fn labelled(&self) -> impl Iterator<Item = (Labels<'_>, &Series)> {
        self.series.iter().map(|((tenant, model), series)| {
            let labels = vec![
                ("tenant", &**tenant),
                ("base_model", &*model.base),
                ("adapter", &*model.adapter),
            ];
            (labels, &**series)
        })
    }

    fn each<M: Clone>(&self, pick: fn(&Series) -> &M) -> Vec<(Labels<'_>, M)> {
        let each = self.labelled();
        each.map(|(labels, of)| (labels, pick(of).clone()))
            .collect()
    }

    /// Counters that have one more label, with these values.
    fn split(
        &self,
        label: &'static str,
        values: &[&'static str],
        pick: fn(&Series) -> &[Counter],
    ) -> Vec<(Labels<'_>, Counter)> {
        let mut all = Vec::new();
        for (labels, series) in self.labelled() {
            for (&value, counter) in values.iter().zip(pick(series)) {
                all.push(([&labels[..], &[(label, value)]].concat(), counter.clone()));
            }
        }
        all
    }
}

type Labels<'a> = Vec<(&'static str, &'a str)>;

/// Writes one metric family: its description, and a sample for each set of labels.
fn family<'a, M: EncodeMetric + TypedMetric>(
    out: &mut DescriptorEncoder,
    name: &str,
    help: &str,
    members: impl IntoIterator<Item = (Labels<'a>, M)>,
) -> fmt::Result {
    let mut family = out.encode_descriptor(name, help, None, M::TYPE)?;
    for (labels, metric) in members {
        if labels.is_empty() {
            return metric.encode(family);
        }
        metric.encode(family.encode_family(&labels)?)?;
    }
    Ok(())
}
