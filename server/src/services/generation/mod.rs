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
use loraloom_chat::ReplyRules;
use loraloom_engine::{Request, Sampling};

pub(crate) use delta::{Delta, Prefill};
use delta::{DeltaStream, stream_deltas};
pub(crate) use error::{GenerationError, OutOfRange};
pub(crate) use input::{Conversation, Input, RawPrompt, Truncation};
pub(crate) use memory::Buffering;
use memory::MemoryTracker;
use request::TokenizedRequest;
pub(crate) use request::{GenerationRequest, MAX_CHOICES, OutputLength, in_range};
pub(crate) use sampling::{Defaults, SamplingOptions};

use crate::services::metering::{Demand, Reservation};
use crate::services::models::{Admission, Admitted, Catalog, ResolvedModel, ServedModel};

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
        let tokenize = |model: &ServedModel| {
            let request = request.tokenize(&model.processor, model.max_model_len())?;
            request.check_logprob_count()?;
            let rules = model.processor.reply_rules(&request.reply)?;
            let demand = Demand {
                prompt_lengths: request.prompt_lengths(),
                samples: request.n,
                memory_bytes: request.initial_bytes(&rules),
            };
            Ok(((request, rules), demand))
        };
        catalog.run(model, admission, tokenize, Self::submit).await
    }

    /// Blocks, to compile any grammar.
    fn submit(
        (request, rules): (TokenizedRequest, ReplyRules),
        admitted: Admitted,
    ) -> Result<Self, GenerationError> {
        let (model, meter) = (admitted.model, admitted.meter);
        let (prompt_lengths, prompts) = (request.prompt_lengths(), request.prompts);
        let memory = MemoryTracker {
            reservation: admitted.memory,
            processor: model.processor.clone(),
            buffering: request.buffering,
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
                cache_salt: request.cache_salt.clone(),
                max_tokens: request.max_tokens,
                min_tokens: request.reply.min_tokens,
                end_tokens: reader.end_tokens(),
                sampling: request.sampling.clone(),
                grammar: grammar.clone(),
                logprobs: request.logprobs,
                prompt_logprobs: request.prompt_logprobs,
            };
            for tokens in model.base.engine.submit_choices(choice, request.n)? {
                let reply = meter.watch(reader.clone().read(tokens, request.max_tokens));
                let index = deltas.len();
                deltas.push(stream_deltas(index, prompt.clone(), reply, memory.clone()));
            }
        }
        Ok(Self {
            deltas,
            model,
            prompt_lengths,
            n: request.n,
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
