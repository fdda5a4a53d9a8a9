//! `GET /metrics`, in the OpenMetrics text format.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::Arc;

use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use loraloom_engine::{Stats, TenantStats};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, text};
use prometheus_client::metrics::TypedMetric;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;
use tokio::task::spawn_blocking;

use super::account::Model;
use super::lock;
use super::series::{Finish, LIMITS, OTHER, Series};
use crate::api::app::App;
use crate::api::http::ApiError;

const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Read this replica's metrics
#[utoipa::path(
    get, path = "/metrics", operation_id = "get_metrics", tag = "Server",
    responses(
        (status = 200, description = "In the OpenMetrics text format",
         content((String = "application/openmetrics-text"))),
    ),
)]
pub(crate) async fn metrics(State(app): State<App>) -> Result<impl IntoResponse, ApiError> {
    let series = app.metering.existing_series(&app.registry).await;
    let encode = move || {
        let (mut registry, mut body) = (Registry::with_prefix("loraloom"), String::new());
        registry.register_collector(Box::new(Snapshot::of(&app, series)));
        text::encode(&mut body, &registry).map(|()| body)
    };
    let body = spawn_blocking(encode).await?.map_err(ApiError::internal)?;
    Ok(([(header::CONTENT_TYPE, CONTENT_TYPE)], body))
}

struct Snapshot {
    series: Vec<(String, Model, Arc<Series>)>,
    /// By base model.
    engines: Vec<(String, Stats)>,
    /// By tenant and base model.
    tenants: BTreeMap<(String, String), TenantStats>,
    load_seconds: Histogram,
    /// All, and pinned.
    adapter_bytes: (u64, u64),
    usage_delay_seconds: f64,
}

impl Snapshot {
    fn of(app: &App, series: Vec<(String, Model, Arc<Series>)>) -> Self {
        let (metering, mut engines) = (&app.metering, Vec::new());
        let labels = series.iter();
        let mut tenants: BTreeMap<_, TenantStats> = labels
            .map(|(tenant, model, _)| ((tenant.clone(), model.base.clone()), Default::default()))
            .collect();
        let names: HashMap<u64, String> = lock(&metering.accounts)
            .values()
            .map(|account| (account.number, account.name.clone()))
            .collect();
        for base in app.bases.iter() {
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
        Self {
            series,
            engines,
            tenants,
            load_seconds: metering.load_seconds.clone(),
            adapter_bytes: app.loaded.weights.bytes(),
            usage_delay_seconds: metering.ledger.delay().as_secs_f64(),
        }
    }
}

impl fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Snapshot")
    }
}

impl Collector for Snapshot {
    fn encode(&self, mut out: DescriptorEncoder) -> fmt::Result {
        self.encode_adapters(&mut out)?;
        self.encode_tenants(&mut out)?;
        self.encode_engines(&mut out)?;
        let help = "Time to fetch and read an adapter's weights.";
        let loads = [(Vec::new(), self.load_seconds.clone())];
        family(&mut out, "adapter_load_seconds", help, loads)?;
        let gauge = |bytes: u64| [(Vec::new(), ConstGauge::new(bytes as i64))];
        let ((all, pinned), help) = (self.adapter_bytes, "Adapters' weights in host memory.");
        family(&mut out, "adapter_memory_bytes", help, gauge(all))?;
        let help = "The part of them that is pinned.";
        family(&mut out, "adapter_pinned_bytes", help, gauge(pinned))?;
        let help = "Age of the oldest usage that is not in the database yet.";
        let delay = [(Vec::new(), ConstGauge::new(self.usage_delay_seconds))];
        family(&mut out, "usage_delay_seconds", help, delay)
    }
}

impl Snapshot {
    fn encode_adapters(&self, out: &mut DescriptorEncoder) -> fmt::Result {
        let help = "Generation requests that were accepted.";
        family(out, "requests", help, self.each(|of| &of.requests))?;
        let help = "Tokens in prompts that were read.";
        family(
            out,
            "prompt_tokens",
            help,
            self.each(|of| &of.prompt_tokens),
        )?;
        let (help, tokens) = ("Tokens generated.", self.each(|of| &of.completion_tokens));
        family(out, "completion_tokens", help, tokens)?;
        let finished = self.split("finish_reason", &Finish::NAMES, |of| &of.finished);
        family(out, "replies", "Choices that have ended.", finished)?;
        let help = "Choices that are running or queued.";
        family(
            out,
            "replies_unfinished",
            help,
            self.each(|of| &of.unfinished),
        )?;
        let refused = self.split("limit", &LIMITS, |of| &of.refused);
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
        gauge("tenant_requests_running", "Choices in the batch.", |of| {
            of.running
        })?;
        gauge("tenant_requests_queued", "Choices that wait.", |of| {
            of.waiting
        })?;
        gauge("tenant_kv_pages_used", "KV pages held.", |of| of.kv_pages)
    }

    fn encode_engines(&self, out: &mut DescriptorEncoder) -> fmt::Result {
        let engines = || {
            let engines = self.engines.iter();
            engines.map(|(base, stats)| (vec![("base_model", &**base)], stats))
        };
        let mut gauge = |name, help, read: fn(&Stats) -> usize| {
            let value = |stats| ConstGauge::new(read(stats) as i64);
            family(
                out,
                name,
                help,
                engines().map(|(labels, of)| (labels, value(of))),
            )
        };
        gauge("requests_running", "Choices in the batch.", |of| of.running)?;
        gauge(
            "requests_queued",
            "Choices that wait or are paused.",
            |of| of.requests.saturating_sub(of.running),
        )?;
        gauge("kv_pages", "KV pages in the pool.", |of| of.kv_pages)?;
        gauge("kv_pages_used", "KV pages held.", |of| {
            of.kv_pages - of.free_kv_pages
        })?;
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

    fn labelled(&self) -> impl Iterator<Item = (Labels<'_>, &Series)> {
        self.series.iter().map(|(tenant, model, series)| {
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
