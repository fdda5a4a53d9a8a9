//! The one generation path: prompts and settings in, a stream of deltas out. No wire format is known
//! here. Dropping a [`Generation`] frees all of its work.

mod footprint;

use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream, SelectAll};
use loraloom_chat::{Ending, Prompt, ReplyEvent, ReplyOptions, ToolCallDelta};
use loraloom_engine::{Logprobs, Request, Sampling};

use crate::api::http::ApiError;
use crate::services::metering::{Metered, Reservation};
use crate::services::serving::Target;
pub(crate) use footprint::Retention;
use footprint::Tally;

/// Prompts times samples, in one request.
pub(crate) const MAX_CHOICES: usize = 1024;

pub(crate) struct Settings {
    /// Choices for each prompt.
    pub samples: usize,
    pub max_tokens: usize,
    /// The request did not choose `max_tokens`.
    pub is_open_ended: bool,
    pub sampling: Sampling,
    pub reply: ReplyOptions,
    pub logprobs: Option<usize>,
    pub prompt_logprobs: Option<usize>,
    pub cache_salt: String,
    pub retention: Retention,
}

pub(crate) struct Plan {
    /// Raw prompts, or one conversation.
    pub prompts: Vec<Prompt>,
    pub settings: Settings,
}

/// Part of one choice: a token, or all of them once folded.
pub(crate) struct Delta {
    /// The prompt's position times the samples, plus the sample's number.
    pub index: usize,
    /// On a choice's first delta.
    pub opening: Option<Opening>,
    /// It comes before `text`, and `calls` after.
    pub reasoning: String,
    pub text: String,
    /// Once folded, one part for each call.
    pub calls: Vec<ToolCallDelta>,
    /// How many of `tokens` are part of the reasoning.
    pub reasoning_tokens: usize,
    pub tokens: Vec<u32>,
    /// One for each token, where they were asked for.
    pub logprobs: Vec<Logprobs>,
    /// On a choice's last delta.
    pub ending: Option<Ending>,
}

pub(crate) struct Opening {
    pub prompt: Arc<Prompt>,
    /// How many of its tokens came from the prefix cache.
    pub cached_tokens: usize,
    /// One for each prompt token after the first, where they were asked for.
    pub logprobs: Vec<Logprobs>,
}

impl Delta {
    /// On a choice's first delta, its prompt tokens that came from the prefix cache.
    pub(crate) fn cached_tokens(&self) -> usize {
        (self.opening.as_ref()).map_or(0, |opening| opening.cached_tokens)
    }

    fn extend(&mut self, next: Self) {
        self.reasoning.push_str(&next.reasoning);
        self.text.push_str(&next.text);
        for part in next.calls {
            part.join_to(&mut self.calls);
        }
        self.reasoning_tokens += next.reasoning_tokens;
        self.tokens.extend(next.tokens);
        self.logprobs.extend(next.logprobs);
        self.ending = next.ending;
    }
}

pub(crate) struct Generation {
    /// Each choice's in order, and the choices interleaved.
    pub deltas: SelectAll<BoxStream<'static, Result<Delta, ApiError>>>,
    pub prompt_lengths: Vec<usize>,
    pub samples: usize,
    /// To keep until the reply has been sent.
    pub memory: Arc<Reservation>,
}

pub(crate) fn check_choices(prompts: usize, samples: usize) -> Result<(), ApiError> {
    if prompts * samples <= MAX_CHOICES {
        return Ok(());
    }
    let message = format!(
        "{prompts} prompts with `n` = {samples} make more than {MAX_CHOICES} choices; split the request"
    );
    Err(ApiError::bad_request(message).param("prompt"))
}

impl Generation {
    /// Submits every choice, or none. It blocks, to compile any grammar.
    pub(crate) fn start(target: &Target, plan: Plan) -> Result<Self, ApiError> {
        plan.check_scores()?;
        let rules = target.processor.reply_rules(&plan.settings.reply)?;
        let bytes = plan.starting_bytes(&rules);
        let Plan { prompts, settings } = plan;
        let prompt_lengths: Vec<_> = prompts.iter().map(|prompt| prompt.ids.len()).collect();
        let admission = target.meter.admit(&prompt_lengths, settings.samples)?;
        let mut generation = Self {
            deltas: SelectAll::new(),
            prompt_lengths,
            samples: settings.samples,
            memory: admission.reserve(bytes)?,
        };
        let tally = Tally {
            memory: generation.memory.clone(),
            processor: target.processor.clone(),
            retention: settings.retention,
        };
        let grammar = prompts
            .first()
            .map(|prompt| tally.grammar_matcher(&rules, prompt));
        let grammar = grammar.transpose()?.flatten();
        for prompt in prompts {
            let prompt = Arc::new(prompt.without_schemas());
            let reader = rules.reader(&prompt);
            for sample in 0..settings.samples {
                let tokens = target.base.engine.submit(Request {
                    share: target.meter.share(),
                    adapter: target.adapter.clone(),
                    prompt: prompt.ids.clone(),
                    cache_salt: settings.cache_salt.clone(),
                    max_tokens: settings.max_tokens,
                    min_tokens: settings.reply.min_tokens,
                    end_tokens: reader.end_tokens(),
                    sampling: Sampling {
                        seed: settings
                            .sampling
                            .seed
                            .map(|seed| seed.wrapping_add(sample as u64)),
                        ..settings.sampling.clone()
                    },
                    grammar: grammar.clone(),
                    logprobs: settings.logprobs,
                    prompt_logprobs: settings.prompt_logprobs,
                })?;
                let reply = admission.watch(reader.clone().read(tokens, settings.max_tokens));
                let index = generation.deltas.len();
                generation
                    .deltas
                    .push(deltas(index, prompt.clone(), reply, tally.clone()));
            }
        }
        Ok(generation)
    }

    /// Each choice whole, by index.
    pub(crate) async fn fold(mut self) -> Result<Vec<Delta>, ApiError> {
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

fn deltas(
    index: usize,
    prompt: Arc<Prompt>,
    reply: Metered,
    tally: Tally,
) -> BoxStream<'static, Result<Delta, ApiError>> {
    // Boxed, because the state moves in and out of a future for each token.
    let deltas = stream::unfold(
        (Box::new(reply), Some(prompt)),
        move |(mut reply, prompt)| async move {
            let (mut logprobs, mut cached_tokens) = (Vec::new(), 0);
            let delta = loop {
                match reply.next().await? {
                    ReplyEvent::Cached(tokens) => cached_tokens = tokens,
                    ReplyEvent::PromptLogprobs(scores) => logprobs = scores,
                    ReplyEvent::Unsampleable(cause) => break Err(ApiError::bad_request(cause)),
                    ReplyEvent::Failed(cause) => break Err(ApiError::internal(cause)),
                    ReplyEvent::Step(step) => {
                        break Ok(Delta {
                            index,
                            opening: prompt.map(|prompt| Opening {
                                prompt,
                                cached_tokens,
                                logprobs,
                            }),
                            reasoning: step.reasoning,
                            text: step.text,
                            calls: step.calls,
                            reasoning_tokens: step.is_reasoning.into(),
                            tokens: step.token.into_iter().collect(),
                            logprobs: step.logprobs.into_iter().collect(),
                            ending: step.ending,
                        });
                    }
                }
            };
            Some((delta, (reply, None)))
        },
    );
    let memory = tally.memory.clone();
    let count = move |delta: Delta| tally.add(&delta).map(|()| delta);
    deltas
        .map(move |delta| {
            delta
                .map_err(|error| memory.refusal().unwrap_or(error))
                .and_then(&count)
        })
        .boxed()
}
