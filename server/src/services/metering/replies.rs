//! Counts a request's choices, and each of their tokens as it is read.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use loraloom_chat::{self as chat, Reply, ReplyEvent};
use loraloom_engine::Share;

use super::account::ModelUsage;
use super::series::FinishReason;
use super::{Charge, Demand, Meter, lock};

/// Counts a request that is within its limits. The request costs nothing unless all of its choices
/// start.
pub(crate) struct RequestMeter(Arc<Request>);

struct Request {
    charge: Charge,
    /// Choices for each prompt.
    samples: usize,
    started_choices: AtomicUsize,
    /// Each prompt's length, until the first of its choices has counted it.
    uncounted_prompts: Vec<AtomicU64>,
}

impl RequestMeter {
    /// `charge` covers `demand`. From here on, the request's memory is that of its reservation.
    pub(in crate::services) fn new(charge: Charge, demand: &Demand) -> Self {
        charge.meter.record.state().body_permits.clear();
        let lengths = demand.prompt_lengths.iter();
        Self(Arc::new(Request {
            charge,
            samples: demand.samples,
            started_choices: AtomicUsize::new(0),
            uncounted_prompts: lengths.map(|&length| (length as u64).into()).collect(),
        }))
    }

    pub(crate) fn share(&self) -> Share {
        self.0.charge.meter.share()
    }

    /// Call it for each choice, in the order of their indexes.
    pub(crate) fn watch(&self, reply: Reply) -> MeteredReply {
        let choice = self.start_choice();
        MeteredReply { reply, choice }
    }

    /// For work that was admitted as one choice, and whose tokens are known only once it is over.
    pub(crate) fn count_whole(self, prompt_tokens: usize, completion_tokens: usize) {
        let (meter, mut choice) = (&self.0.charge.meter, self.start_choice());
        meter.count_prompt(prompt_tokens as u64);
        meter.spend(prompt_tokens as u64);
        choice.tokens = completion_tokens as u64;
        meter.count_completion(choice.tokens);
        choice.finish(None);
    }

    fn start_choice(&self) -> Choice {
        let (request, charge) = (&self.0, &self.0.charge);
        let ModelUsage { counts, series } = &*charge.meter.usage;
        let index = request.started_choices.fetch_add(1, Relaxed);
        if index as u64 + 1 == charge.cost.choices {
            charge.is_spent.store(true, Relaxed);
            lock(counts).requests += 1;
            series.requests.inc();
        }
        series.unfinished.inc();
        Choice {
            request: request.clone(),
            prompt: index / request.samples,
            tokens: 0,
            first_token: None,
            is_finished: false,
        }
    }
}

impl Meter {
    fn count_prompt(&self, tokens: u64) {
        lock(&self.usage.counts).prompt_tokens += tokens as i64;
        self.usage.series.prompt_tokens.inc_by(tokens);
        *self.record.state().summary.prompt_tokens.get_or_insert(0) += tokens;
    }

    fn count_completion(&self, tokens: u64) {
        lock(&self.usage.counts).completion_tokens += tokens as i64;
        self.usage.series.completion_tokens.inc_by(tokens);
        self.spend(tokens);
    }

    fn spend(&self, tokens: u64) {
        if self.limits.tokens_per_minute.is_some() {
            lock(&self.account.limiter).spend(tokens, Instant::now());
        }
    }
}

/// A reply that is counted as it is read. Dropping it before its end counts it as cancelled.
pub(crate) struct MeteredReply {
    reply: Reply,
    choice: Choice,
}

impl MeteredReply {
    pub(crate) async fn next(&mut self) -> Option<ReplyEvent> {
        let event = self.reply.next().await?;
        let reason = match &event {
            ReplyEvent::Cached(_) | ReplyEvent::PromptLogprobs(_) => None,
            ReplyEvent::Step(step) => {
                self.choice.step(step.token.is_some());
                step.finish_reason.as_ref().map(|reason| match reason {
                    chat::FinishReason::Length => FinishReason::Length,
                    chat::FinishReason::ToolCalls => FinishReason::ToolCalls,
                    chat::FinishReason::Eos | chat::FinishReason::Stop(_) => FinishReason::Stop,
                })
            }
            _ => Some(FinishReason::Error),
        };
        if reason.is_some() {
            self.choice.finish(reason);
        }
        Some(event)
    }
}

struct Choice {
    request: Arc<Request>,
    /// Its index among the request's prompts.
    prompt: usize,
    tokens: u64,
    /// Measured from the request's arrival.
    first_token: Option<Duration>,
    is_finished: bool,
}

impl Choice {
    fn step(&mut self, has_token: bool) {
        let meter = &self.request.charge.meter;
        if self.first_token.is_none() {
            let waited = *self.first_token.insert(meter.record.arrived.elapsed());
            meter.usage.series.first_token.observe(waited.as_secs_f64());
            meter.count_prompt(self.request.uncounted_prompts[self.prompt].swap(0, Relaxed));
        }
        if has_token {
            self.tokens += 1;
            meter.count_completion(1);
        }
    }

    /// `None` is for an adapter's check, which is left out of the figures about replies.
    fn finish(&mut self, reason: Option<FinishReason>) {
        if std::mem::replace(&mut self.is_finished, true) {
            return;
        }
        let Charge {
            meter, is_spent, ..
        } = &self.request.charge;
        meter.usage.series.unfinished.dec();
        if !is_spent.load(Relaxed) {
            return;
        }
        lock(&meter.account.limiter).end_choice();
        if let Some(reason) = reason {
            self.count_reply(reason, meter.record.arrived.elapsed());
        }
        let summary = &mut meter.record.state().summary;
        *summary.completion_tokens.get_or_insert(0) += self.tokens;
        summary.first_token = summary.first_token.or(self.first_token);
        // An error cancels the other choices, and must not be hidden by them.
        if summary.finish_reason != Some(FinishReason::Error.name()) {
            summary.finish_reason = reason.map(FinishReason::name);
        }
    }

    fn count_reply(&self, reason: FinishReason, took: Duration) {
        let ModelUsage { counts, series } = &*self.request.charge.meter.usage;
        let first_token = self.first_token.unwrap_or(took);
        series.finished[reason as usize].inc();
        if self.tokens > 1 {
            let each = (took - first_token).as_secs_f64() / (self.tokens - 1) as f64;
            series.per_token.observe(each);
        }
        let mut counts = lock(counts);
        match reason {
            FinishReason::Stop => counts.finished_stop += 1,
            FinishReason::Length => counts.finished_length += 1,
            FinishReason::ToolCalls => counts.finished_tool_calls += 1,
            FinishReason::Cancelled => counts.finished_cancelled += 1,
            FinishReason::Error => counts.finished_error += 1,
        }
        if !matches!(reason, FinishReason::Cancelled | FinishReason::Error) {
            counts.first_token_us += first_token.as_micros() as i64;
            counts.last_token_us += took.as_micros() as i64;
        }
    }
}

impl Drop for Choice {
    fn drop(&mut self) {
        self.finish(Some(FinishReason::Cancelled));
    }
}
