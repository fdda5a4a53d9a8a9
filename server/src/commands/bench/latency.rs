//! The workloads that time one slow first token, and watch what it does to another stream.

use std::pin::pin;

use anyhow::ensure;
use futures_util::{StreamExt, TryStreamExt, stream};
use indicatif::ProgressBar;
use loraloom_engine::diagnostics::{LONG_PROMPT_TOKENS, PROMPT_TOKENS};
use serde_json::json;

use super::figures::{Figures, Percentiles};
use super::target::{COMPLETIONS, Target};

/// Each run of `cold` uses up this many adapters alone, and as many beside another stream.
const COLD_ADAPTERS: usize = 3;
/// The other stream starts again if it gets this far.
const OTHER_TOKENS: usize = 512;

/// The first request to each of a few adapters, against the second.
pub(super) async fn cold(
    target: &Target,
    run: usize,
    progress: &ProgressBar,
) -> anyhow::Result<Figures> {
    progress.set_length(4 * COLD_ADAPTERS as u64 + 1);
    let first_token = async |adapter| {
        let reply = target.generate(adapter, PROMPT_TOKENS, 1).await?;
        progress.inc(1);
        anyhow::Ok(reply.first)
    };
    // A server's very first request is slow for reasons that have nothing to do with adapters.
    first_token(None).await?;
    // In each pair, the first list is of cold requests and the second of warm ones.
    let (mut waits, mut gaps) = ([Vec::new(), Vec::new()], [Vec::new(), Vec::new()]);
    let mut adapters = (2 * COLD_ADAPTERS * run..).map(Some);
    let timed = async {
        for adapter in adapters.by_ref().take(COLD_ADAPTERS) {
            for waits in &mut waits {
                waits.push(first_token(adapter).await?);
            }
        }
        for adapter in adapters.take(COLD_ADAPTERS) {
            for gaps in &mut gaps {
                gaps.extend(beside_a_stream(target, first_token(adapter)).await?.1);
            }
        }
        Ok(())
    };
    let ((), adapter_loads) = target.counting_loads(timed).await?;
    ensure!(
        adapter_loads.is_none_or(|loads| loads >= 2.0 * COLD_ADAPTERS as f64),
        "the adapters were in memory already; restart the server, and run `cold` before any other \
         request"
    );
    let [cold, warm] = waits.map(Percentiles::of_seconds);
    let [longest_gap_ms, warm_longest_gap_ms] = gaps.map(|gaps| longest_ms(&gaps));
    Ok(Figures {
        first_token_ms: cold,
        warm_first_token_ms: Some(warm),
        longest_gap_ms,
        warm_longest_gap_ms,
        adapter_loads,
        ..Figures::default()
    })
}

/// One long prompt on the base model alone, and one beside another stream.
pub(super) async fn long(target: &Target, progress: &ProgressBar) -> anyhow::Result<Figures> {
    progress.set_length(2);
    target.generate(None, 1, 1).await?;
    let read = || target.generate(None, LONG_PROMPT_TOKENS, 1);
    let alone = read().await?;
    progress.inc(1);
    let (shared, gaps) = beside_a_stream(target, read()).await?;
    Ok(Figures {
        prompt_tokens_per_s: Some(LONG_PROMPT_TOKENS as f64 / alone.first),
        first_token_ms: Percentiles::of_seconds([alone.first]),
        shared_prompt_tokens_per_s: Some(LONG_PROMPT_TOKENS as f64 / shared.first),
        longest_gap_ms: longest_ms(&gaps),
        gap_ms: Some(Percentiles::of_seconds(gaps)),
        ..Figures::default()
    })
}

fn longest_ms(seconds: &[f64]) -> Option<f64> {
    seconds.iter().map(|gap| 1000.0 * gap).reduce(f64::max)
}

/// Does `work` while the base model streams, and also gives the seconds between that stream's
/// tokens, from the last before the work to the first after it.
async fn beside_a_stream<T>(
    target: &Target,
    work: impl Future<Output = anyhow::Result<T>>,
) -> anyhow::Result<(T, Vec<f64>)> {
    let mut body = target.select(None);
    // After random tokens a model writes broken characters, which a server may hold back.
    body["prompt"] = json!("Once upon a time, in a town by the sea,");
    body["max_tokens"] = json!(OTHER_TOKENS);
    body["ignore_eos"] = json!(true);
    let replies = stream::repeat(body).then(|body| target.stream(COMPLETIONS, body));
    let arrivals = replies.map_ok(|reply| {
        stream::try_unfold(reply, async |mut reply| {
            anyhow::Ok(reply.next_tokens().await?.map(|at| (at, reply)))
        })
    });
    let (mut arrivals, mut work) = (pin!(arrivals.try_flatten()), pin!(work));
    let mut times = Vec::from_iter(arrivals.try_next().await?);
    let done = loop {
        tokio::select! {
            done = &mut work => break done?,
            at = arrivals.try_next() => times.extend(at?),
        }
    };
    times.extend(arrivals.try_next().await?);
    let gaps = times.windows(2).map(|pair| pair[1] - pair[0]);
    Ok((done, gaps.map(|gap| gap.as_secs_f64()).collect()))
}
