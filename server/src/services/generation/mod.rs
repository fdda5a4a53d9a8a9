//! The one generation path: a [`GenerationRequest`] in, a stream of [`Delta`]s out. No wire format
//! is known here.

mod delta;
mod error;
mod input;
mod memory;
mod request;
mod sampling;

use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::SelectAll;
use loraloom_engine::{Request, Sampling};

pub(crate) use delta::{Delta, Prefill};
use delta::{DeltaStream, stream_deltas};
pub(crate) use error::{GenerationError, OutOfRange};
pub(crate) use input::{Conversation, Input, RawPrompt, Truncation};
pub(crate) use memory::Buffering;
use memory::MemoryTracker;
use request::TokenizedRequest;
pub(crate) use request::{
    GenerationParams, GenerationRequest, MAX_CHOICES, OutputLength, in_range,
};
pub(crate) use sampling::{Defaults, SamplingOptions};

use crate::services::metering::{Demand, Reservation};
use crate::services::models::{Admission, Catalog, ReadyRequest, ResolvedModel, ServedModel};

/// A request that is running. Dropping it cancels all of its choices.
pub(crate) struct Generation {
    /// Each choice's are in order, and the choices are interleaved.
    pub deltas: SelectAll<DeltaStream>,
    pub model: ServedModel,
    pub prompt_lengths: Vec<usize>,
    /// Choices for each prompt.
    pub n: usize,
    /// As applied, with the model's defaults.
    pub max_tokens: usize,
    /// As applied. A prompt's choice number `i` uses `seed + i`.
    pub sampling: Sampling,
    /// To keep until the reply has been sent.
    pub memory: Arc<Reservation>,
}

impl Generation {
    /// Runs the template and the tokeniser, checks the limits on tokens and memory, loads the weights,
    /// compiles any grammar, and submits every choice or none.
    pub(crate) async fn start(
        catalog: &Catalog,
        model: ResolvedModel,
        admission: Admission,
        request: GenerationRequest,
    ) -> Result<Self, GenerationError> {
        let GenerationRequest { input, mut params } = request;
        // `TokenizedRequest::new` refuses a count that is out of range, before anything reads this.
        params.reply.min_tokens = params.length.min_tokens.unwrap_or(0) as usize;
        // While weights load, `run` keeps a clone of `tokenize` for a retry. The parameters may hold
        // a large schema, so they are shared. The input cannot be, as tokenising consumes it.
        let params = Arc::new(params);
        let tokenize = |model: &ServedModel| {
            let context = model.max_model_len();
            let request = TokenizedRequest::new(input, params, &model.processor, context)?;
            request.check_logprob_count()?;
            let demand = Demand {
                prompt_lengths: request.prompt_lengths(),
                samples: request.params.n,
                memory_bytes: request.initial_bytes(),
            };
            Ok((request, demand))
        };
        catalog.run(model, admission, tokenize, Self::submit).await
    }

    /// Blocks, to compile any grammar.
    fn submit(request: TokenizedRequest, admitted: ReadyRequest) -> Result<Self, GenerationError> {
        let (model, meter) = (admitted.model, admitted.meter);
        let (prompt_lengths, prompts) = (request.prompt_lengths(), request.prompts);
        let (params, rules) = (request.params, request.rules);
        let memory = MemoryTracker {
            reservation: admitted.memory,
            processor: model.processor.clone(),
            buffering: params.buffering,
        };
        let grammar = match prompts.first() {
            Some(prompt) => memory.grammar_matcher(&rules, prompt)?,
            None => None,
        };
        let mut deltas = SelectAll::new();
        for prompt in prompts {
            let prompt = Arc::new(prompt.without_schemas());
            let reader = rules.reader(&prompt);
            let choice = Request {
                share: meter.share(),
                adapter: admitted.adapter.clone(),
                prompt: prompt.ids.clone(),
                cache_salt: params.cache_salt.clone(),
                max_tokens: request.max_tokens,
                min_tokens: params.reply.min_tokens,
                end_tokens: reader.end_tokens(),
                sampling: request.sampling.clone(),
                grammar: grammar.clone(),
                logprobs: params.logprobs,
                prompt_logprobs: params.prompt_logprobs,
            };
            for tokens in model.base.engine.submit_choices(choice, params.n)? {
                let reply = meter.watch(reader.clone().read(tokens, request.max_tokens));
                let index = deltas.len();
                deltas.push(stream_deltas(index, prompt.clone(), reply, memory.clone()));
            }
        }
        Ok(Self {
            deltas,
            model,
            prompt_lengths,
            n: params.n,
            max_tokens: request.max_tokens,
            sampling: request.sampling,
            memory: memory.reservation,
        })
    }

    /// Waits for every choice to end, and gives each as one delta, by index.
    pub(crate) async fn collect(&mut self) -> Result<Vec<Delta>, GenerationError> {
        let mut choices: Vec<Option<Delta>> = Vec::new();
        choices.resize_with(self.deltas.len(), || None);
        while let Some(delta) = self.deltas.next().await.transpose()? {
            match &mut choices[delta.index] {
                Some(choice) => choice.extend(delta),
                first => *first = Some(delta),
            }
        }
        Ok(choices.into_iter().flatten().collect())
    }
}
