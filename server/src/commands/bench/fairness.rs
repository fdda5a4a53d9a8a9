//! `loraloom bench fairness`: one tenant's time to first token, while another floods the server.

use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use indicatif::ProgressIterator;
use loraloom_engine::diagnostics::{OUTPUT_TOKENS, PROMPT_TOKENS};
use reqwest::Method;
use serde::Serialize;
use serde_json::json;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use super::figures::Percentiles;
use super::target::{Target, metric};
use crate::commands::client::{Client, ServerArgs};
use crate::commands::terminal;

/// Replies of one length would all end in the same step.
const FLOOD_TOKENS: std::ops::RangeInclusive<usize> = OUTPUT_TOKENS / 2..=OUTPUT_TOKENS * 3 / 2;

#[derive(clap::Args)]
pub(super) struct FairnessArgs {
    /// The server's --max-num-seqs: the requests that fill its batch
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..))]
    batch: u32,

    /// The requests that the flood keeps queued behind that batch
    #[arg(long, value_name = "COUNT", default_value_t = 200)]
    queued: u32,

    /// The other tenant's requests, in each of the two runs
    #[arg(long, value_name = "COUNT", default_value_t = 200)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    probes: u32,

    /// Print one JSON object
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    server: ServerArgs,
}

#[derive(Serialize)]
struct Report {
    full_batch: Run,
    flood: Run,
    p99_ratio: f64,
}

#[derive(Serialize)]
struct Run {
    /// The server's own figures, as a mean over the moments before each probe.
    running: f64,
    queued: f64,
    first_token_ms: Percentiles,
}

struct Bench {
    admin: Target,
    flooder: Target,
    prober: Target,
}

pub(super) async fn run(args: FairnessArgs) -> anyhow::Result<()> {
    let admin = args.server.client()?;
    let suffix = rand::random::<u32>();
    let tenants = ["flood", "probe"].map(|role| format!("bench-{role}-{suffix:08x}"));
    let report = tokio::select! {
        report = measure(&admin, &tenants, &args) => report,
        _ = tokio::signal::ctrl_c() => Err(anyhow::anyhow!("interrupted")),
    };
    for name in tenants {
        let request = admin.request(Method::DELETE, &["admin", "v1", "tenants", &name])?;
        let deleted = admin.send(request).await;
        if report.is_ok() {
            deleted?;
        }
    }
    let report = report?;
    if args.json {
        return terminal::print_json(&serde_json::to_string(&report)?);
    }
    let header = [
        "ONE TENANT",
        "RUNNING",
        "QUEUED",
        "THE OTHER'S FIRST TOKEN MS, P50/P99",
    ];
    let rows = [("full batch", report.full_batch), ("flood", report.flood)].map(|(name, run)| {
        let (running, queued) = (format!("{:.1}", run.running), format!("{:.1}", run.queued));
        [name.into(), running, queued, run.first_token_ms.to_string()]
    });
    let (table, ratio) = (terminal::table(header, rows), report.p99_ratio);
    terminal::print(format!(
        "{table}\nThe flood multiplies the p99 by {ratio:.2}."
    ))
}

async fn measure(
    admin: &Client,
    tenants: &[String; 2],
    args: &FairnessArgs,
) -> anyhow::Result<Report> {
    let post = async |path: &[&str], body| {
        let request = admin.request(Method::POST, &[&["admin", "v1", "tenants"], path].concat())?;
        admin.json(request.json(&body)).await
    };
    let target = Target::new(admin.clone(), None).await?;
    let create = async |name: &str| {
        post(&[], json!({"name": name})).await?;
        let created = post(&[name, "keys"], json!({"role": "infer"})).await?;
        let client = admin.with_key(created["key"].as_str().unwrap_or_default())?;
        Target::new(client, Some(target.base.clone())).await
    };
    let bench = Bench {
        flooder: create(&tenants[0]).await?,
        prober: create(&tenants[1]).await?,
        admin: target,
    };
    let full_batch = bench.run(args.batch, args).await?;
    let flood = bench.run(args.batch + args.queued, args).await?;
    ensure!(
        (flood.running / f64::from(args.batch) - 1.0).abs() <= 0.25 || args.queued == 0,
        "under the flood the server ran {:.0} requests at once, not {}; pass that as --batch",
        flood.running,
        args.batch
    );
    Ok(Report {
        p99_ratio: flood.first_token_ms.p99 / full_batch.first_token_ms.p99,
        full_batch,
        flood,
    })
}

impl Bench {
    /// Probes while the flooder keeps `clients` requests open.
    async fn run(&self, clients: u32, args: &FairnessArgs) -> anyhow::Result<Run> {
        let (mut flood, finished) = (JoinSet::new(), Arc::new(Semaphore::new(0)));
        for _ in 0..clients {
            flood.spawn(keep_busy(self.flooder.clone(), finished.clone()));
        }
        let probing = async {
            // Once a batch of replies has ended, the flood's first burst of prompts has been read.
            drop(finished.acquire_many(args.batch).await?);
            self.probe(args.probes).await
        };
        tokio::select! {
            run = probing => run,
            Some(failure) = flood.join_next() => Err(failure?),
        }
    }

    async fn probe(&self, count: u32) -> anyhow::Result<Run> {
        let (mut running, mut queued, mut waits) = (0.0, 0.0, Vec::new());
        for _ in (0..count).progress() {
            let metrics = self.admin.metrics().await?;
            running += metric(&metrics, "loraloom_requests_running")?;
            queued += metric(&metrics, "loraloom_requests_queued")?;
            let wait = self.prober.generate(None, PROMPT_TOKENS, 2).await?.first;
            waits.push(wait);
            // Otherwise every probe would arrive just after a step has begun.
            tokio::time::sleep(Duration::from_secs_f64(wait * rand::random::<f64>())).await;
        }
        Ok(Run {
            running: running / f64::from(count),
            queued: queued / f64::from(count),
            first_token_ms: Percentiles::of_seconds(waits),
        })
    }
}

/// Sends one request after another, until one fails.
async fn keep_busy(flooder: Target, finished: Arc<Semaphore>) -> anyhow::Error {
    loop {
        let tokens = rand::random_range(FLOOD_TOKENS);
        match flooder.generate(None, PROMPT_TOKENS, tokens).await {
            Ok(_) => finished.add_permits(1),
            Err(cause) => return cause,
        }
    }
}
