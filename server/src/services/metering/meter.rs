//! Admits a generation, and counts each of its tokens as it passes.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use loraloom_chat::{Ending, Reply, ReplyEvent};
use loraloom_engine::Share;

use super::account::{Account, Model, Tab};
use super::limiter::{Cost, Limiter, Refusal};
use super::series::Finish;
use super::{Metering, Reservation, Visit, lock};
use crate::api::http::ApiError;
use crate::stores::registry::{Limits, Tenant};

/// One request's tenant and model.
#[derive(Clone)]
pub(crate) struct Meter {
    account: Arc<Account>,
    tab: Arc<Tab>,
    limits: Limits,
    visit: Option<Arc<Visit>>,
}

impl Metering {
    /// Call it once the adapter is in memory, so that its load is counted as that adapter's.
    pub(crate) fn meter(&self, tenant: &Tenant, base_model: &str, adapter: Option<&str>) -> Meter {
        let (account, visit) = (self.account(tenant), Visit::current());
        let model = Model {
            base: base_model.into(),
            adapter: adapter.unwrap_or_default().into(),
        };
        let tab = account.tab(model, &self.series);
        if let Some(visit) = &visit {
            let mut notes = visit.notes();
            tab.series.loads.inc_by(std::mem::take(&mut notes.loads));
            notes.model = Some(tab.model.clone());
        }
        Meter {
            account,
            tab,
            limits: tenant.limits,
            visit,
        }
    }
}

impl Meter {
    pub(crate) fn share(&self) -> Share {
        Share {
            tenant: self.account.number,
            weight: self.limits.weight.unwrap_or(1),
        }
    }

    /// Checks the tenant's limits, for `samples` choices of each prompt.
    pub(crate) fn admit(
        &self,
        prompt_lengths: &[usize],
        samples: usize,
    ) -> Result<Admission, ApiError> {
        let cost = Cost {
            choices: (prompt_lengths.len() * samples) as u64,
            tokens: (prompt_lengths.iter().sum::<usize>() * samples) as u64,
        };
        let now = Instant::now();
        self.consult(|limiter| limiter.admit(self.limits, cost, now))?;
        if let Some(visit) = &self.visit {
            let mut notes = visit.notes();
            (notes.was_admitted, notes.body_room, notes.value_room) = (true, None, None);
        }
        let unread = prompt_lengths.iter().map(|&length| (length as u64).into());
        Ok(Admission(Arc::new(Admitted {
            meter: self.clone(),
            cost,
            samples,
            arrived: self.visit.as_ref().map_or(now, |visit| visit.arrived),
            watched: AtomicUsize::new(0),
            unread_prompts: unread.collect(),
        })))
    }

    /// Refuses a tenant that could start no request at all. It costs nothing.
    pub(crate) fn check_room(&self) -> Result<(), ApiError> {
        let least = Cost {
            choices: 1,
            tokens: 0,
        };
        self.consult(|limiter| limiter.check(self.limits, least, Instant::now()))
    }

    /// Gives the limiter's verdict, and notes the headers that the reply gains from it.
    fn consult(
        &self,
        ask: impl FnOnce(&mut Limiter) -> Result<(), Refusal>,
    ) -> Result<(), ApiError> {
        let mut limiter = lock(&self.account.limiter);
        let verdict = ask(&mut limiter);
        let mut headers = limiter.headers();
        drop(limiter);
        if let Err(refusal) = &verdict {
            refusal.add_headers(&mut headers);
            self.tab.series.count_refusal(refusal.limit);
        }
        if let Some(visit) = &self.visit {
            visit.notes().reply_headers = headers;
        }
        verdict.map_err(|refusal| ApiError::new(StatusCode::TOO_MANY_REQUESTS, refusal.message))
    }

    fn count_prompt(&self, tokens: u64) {
        lock(&self.tab.counts).prompt_tokens += tokens as i64;
        self.tab.series.prompt_tokens.inc_by(tokens);
        if let Some(visit) = &self.visit {
            *visit.notes().prompt_tokens.get_or_insert(0) += tokens;
        }
    }

    fn count_completion(&self, tokens: u64) {
        lock(&self.tab.counts).completion_tokens += tokens as i64;
        self.tab.series.completion_tokens.inc_by(tokens);
        self.spend(tokens);
    }

    fn spend(&self, tokens: u64) {
        if self.limits.tokens_per_minute.is_some() {
            lock(&self.account.limiter).spend(tokens, Instant::now());
        }
    }
}

/// A request that is within its limits. It costs nothing unless all of its choices start.
pub(crate) struct Admission(Arc<Admitted>);

struct Admitted {
    meter: Meter,
    cost: Cost,
    samples: usize,
    arrived: Instant,
    watched: AtomicUsize,
    /// Each prompt's length until it is counted, which is once, as in a reply's `usage`.
    unread_prompts: Vec<AtomicU64>,
}

impl Admitted {
    fn has_started(&self) -> bool {
        self.watched.load(Relaxed) as u64 == self.cost.choices
    }
}

impl Drop for Admitted {
    fn drop(&mut self) {
        if self.has_started() {
            return;
        }
        let mut limiter = lock(&self.meter.account.limiter);
        limiter.refund(self.cost);
        limiter.release(self.cost.choices);
        if let Some(visit) = &self.meter.visit {
            visit.notes().reply_headers = limiter.headers();
        }
    }
}

impl Admission {
    pub(crate) fn reserve(&self, bytes: usize) -> Result<Arc<Reservation>, ApiError> {
        Reservation::new(self.0.meter.account.clone(), bytes)
    }

    /// Call it for each choice, in the order of their indexes.
    pub(crate) fn watch(&self, reply: Reply) -> Metered {
        let choice = self.next_choice();
        Metered { reply, choice }
    }

    /// For work that was admitted as one choice, and whose tokens are known only once it is over.
    pub(crate) fn settle(self, prompt_tokens: usize, completion_tokens: usize) {
        let (meter, mut choice) = (&self.0.meter, self.next_choice());
        meter.count_prompt(prompt_tokens as u64);
        meter.spend(prompt_tokens as u64);
        choice.tokens = completion_tokens as u64;
        meter.count_completion(choice.tokens);
        choice.finish(None);
    }

    fn next_choice(&self) -> Choice {
        let (request, tab) = (&self.0, &self.0.meter.tab);
        let index = request.watched.fetch_add(1, Relaxed);
        if request.has_started() {
            lock(&tab.counts).requests += 1;
            tab.series.requests.inc();
        }
        tab.series.unfinished.inc();
        Choice {
            request: request.clone(),
            prompt: index / request.samples,
            tokens: 0,
            first_token: None,
            is_finished: false,
        }
    }
}

/// A reply that is counted as it is read. Dropping it before its end counts it as cancelled.
pub(crate) struct Metered {
    reply: Reply,
    choice: Choice,
}

impl Metered {
    pub(crate) async fn next(&mut self) -> Option<ReplyEvent> {
        let event = self.reply.next().await?;
        match &event {
            ReplyEvent::Cached(_) | ReplyEvent::PromptLogprobs(_) => {}
            ReplyEvent::Step(step) => {
                self.choice.step(step.token.is_some());
                match step.ending {
                    Some(Ending::Length) => self.choice.finish(Some(Finish::Length)),
                    Some(Ending::ToolCalls) => self.choice.finish(Some(Finish::ToolCalls)),
                    Some(Ending::Eos | Ending::Stop(_)) => self.choice.finish(Some(Finish::Stop)),
                    None => {}
                }
            }
            _ => self.choice.finish(Some(Finish::Error)),
        }
        Some(event)
    }
}

struct Choice {
    request: Arc<Admitted>,
    prompt: usize,
    tokens: u64,
    /// From the request's arrival.
    first_token: Option<Duration>,
    is_finished: bool,
}

impl Choice {
    fn step(&mut self, has_token: bool) {
        let Admitted { meter, arrived, .. } = &*self.request;
        if self.first_token.is_none() {
            let waited = *self.first_token.insert(arrived.elapsed());
            meter.tab.series.first_token.observe(waited.as_secs_f64());
            meter.count_prompt(self.request.unread_prompts[self.prompt].swap(0, Relaxed));
        }
        if has_token {
            self.tokens += 1;
            meter.count_completion(1);
        }
    }

    /// `None` is for work that is no reply, and so has no place among the replies' figures.
    fn finish(&mut self, finish: Option<Finish>) {
        if std::mem::replace(&mut self.is_finished, true) {
            return;
        }
        let Admitted { meter, arrived, .. } = &*self.request;
        meter.tab.series.unfinished.dec();
        if !self.request.has_started() {
            return;
        }
        lock(&meter.account.limiter).release(1);
        if let Some(visit) = &meter.visit {
            let mut notes = visit.notes();
            *notes.completion_tokens.get_or_insert(0) += self.tokens;
            notes.first_token = notes.first_token.or(self.first_token);
            // An error cancels the other choices, and must not be hidden by them.
            if notes.finish_reason != Some(Finish::Error.name()) {
                notes.finish_reason = finish.map(Finish::name);
            }
        }
        if let Some(finish) = finish {
            self.count_reply(finish, arrived.elapsed());
        }
    }

    fn count_reply(&self, finish: Finish, took: Duration) {
        let Tab { counts, series, .. } = &*self.request.meter.tab;
        let first_token = self.first_token.unwrap_or(took);
        series.finished[finish as usize].inc();
        if self.tokens > 1 {
            let each = (took - first_token).as_secs_f64() / (self.tokens - 1) as f64;
            series.per_token.observe(each);
        }
        let mut counts = lock(counts);
        match finish {
            Finish::Stop => counts.finished_stop += 1,
            Finish::Length => counts.finished_length += 1,
            Finish::ToolCalls => counts.finished_tool_calls += 1,
            Finish::Cancelled => counts.finished_cancelled += 1,
            Finish::Error => counts.finished_error += 1,
        }
        if !matches!(finish, Finish::Cancelled | Finish::Error) {
            counts.first_token_us += first_token.as_micros() as i64;
            counts.last_token_us += took.as_micros() as i64;
        }
    }
}

impl Drop for Choice {
    fn drop(&mut self) {
        self.finish(Some(Finish::Cancelled));
    }
}
