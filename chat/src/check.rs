//! Tries an adapter on a few questions: does it change anything, and does it end its turns?

use std::sync::LazyLock;

use fancy_regex::Regex;
use loraloom_engine::{Adapter, Engine, LoadError, Request, Sampling, Share, SubmitError};
use serde::Serialize;

use crate::{
    Chat, ChatError, ChatProcessor, FinishReason, Message, Prompt, Reply, ReplyEvent, ReplyOptions,
    Stop, StopReason,
};

const QUESTIONS: [&str; 3] = [
    "What is the capital of France?",
    "How are you today?",
    "Name three colours.",
];
const MAX_TOKENS: usize = 128;
/// A smaller difference in a log-probability may be rounding.
const NO_CHANGE: f32 = 1e-3;

/// What turn markers look like: `<|user|>`, `</s>`, `[INST]`, or a speaker at the start of a line.
static MARKER: LazyLock<Regex> = LazyLock::new(|| {
    let speaker = "(?i:user|human|assistant|system|question|instruction|input|response|customer|q)";
    let pattern =
        format!(r"<[|｜][^\s<>]+[|｜]>|</?s>|<\w+_of_\w+>|\[/?[A-Z_]{{3,}}\]|\n(#+ )?{speaker}:");
    Regex::new(&pattern).expect("the pattern is valid")
});

#[derive(Debug, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct CheckReport {
    /// What the adapter changes in the base model.
    pub changes: Vec<String>,
    /// The first question, as the model sees it.
    pub prompt: String,
    pub stops: Vec<Stop>,
    pub warnings: Vec<String>,
    pub samples: Vec<Sample>,
    pub differs_from_base: bool,
    pub ends_its_turns: bool,
    /// Where replies run on.
    pub suggested_stop: Option<String>,
    /// For all the questions together.
    #[serde(skip)]
    pub prompt_tokens: usize,
}

impl CheckReport {
    pub fn completion_tokens(&self) -> usize {
        self.samples.iter().map(|sample| sample.tokens).sum()
    }
}

#[derive(Debug, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Sample {
    pub question: &'static str,
    /// With its special tokens.
    pub reply: String,
    pub finish_reason: &'static str,
    pub stop_reason: Option<StopReason>,
    #[serde(skip)]
    pub tokens: usize,
}

#[derive(Debug, thiserror::Error)]
pub enum CheckError {
    #[error(transparent)]
    Chat(#[from] ChatError),
    #[error(transparent)]
    Submit(#[from] SubmitError),
    #[error(transparent)]
    Load(#[from] LoadError),
    #[error("{0}")]
    Unsampleable(String),
    #[error("{0}")]
    Failed(String),
}

/// Blocks while the model answers, greedily. The work counts against `share`.
pub fn check_adapter(
    engine: &Engine,
    share: Share,
    adapter: &Adapter,
    processor: &ChatProcessor,
) -> Result<CheckReport, CheckError> {
    let context = engine.info().max_model_len;
    let prompts = QUESTIONS.map(|question| match processor.has_template() {
        true => processor.chat_prompt(Chat::new(vec![Message::new("user", question)]), context),
        false => processor.text_prompt(format!("Question: {question}\nAnswer:"), true, context),
    });
    let mut prompts = prompts.into_iter().collect::<Result<Vec<_>, _>>()?;
    // A sample shows all that the model wrote, its reasoning included.
    for prompt in &mut prompts {
        prompt.format.reasoning = None;
    }
    let start = |prompt: &Prompt, adapter: Option<&Adapter>, max_tokens| -> Result<_, CheckError> {
        let options = ReplyOptions {
            skip_special_tokens: false,
            ..ReplyOptions::default()
        };
        let reader = processor.reply_rules(&options)?.reader(prompt);
        let tokens = engine.submit(Request {
            share,
            adapter: adapter.cloned(),
            prompt: prompt.ids.clone(),
            max_tokens,
            end_tokens: match max_tokens {
                0 => Vec::new(),
                _ => reader.end_tokens(),
            },
            sampling: Sampling {
                temperature: 0.0,
                ..Sampling::default()
            },
            prompt_logprobs: Some(0),
            ..Request::default()
        })?;
        Ok(reader.read(tokens, max_tokens))
    };
    let start_reply = |prompt| start(prompt, Some(adapter), MAX_TOKENS);
    let replies: Vec<_> = prompts.iter().map(start_reply).collect::<Result<_, _>>()?;

    let (mut samples, mut differs_from_base) = (Vec::new(), false);
    for ((question, prompt), reply) in QUESTIONS.into_iter().zip(&prompts).zip(replies) {
        let (scores, sample) = read(question, reply)?;
        samples.push(sample);
        // The base model cannot even read a prompt with the adapter's own tokens.
        let is_added = |&id: &u32| id as usize >= engine.info().vocab_size;
        differs_from_base |= prompt.ids.iter().any(is_added) || {
            let (base_scores, _) = read(question, start(prompt, None, 0)?)?;
            let mut pairs = scores.iter().zip(base_scores);
            pairs.any(|(score, base)| (score - base).abs() > NO_CHANGE)
        };
    }
    let suggested_stop = samples.iter().find_map(|sample| {
        // What the template itself writes inside a reply does not mean that the reply runs on.
        let mut separators: Vec<_> = processor.0.stops.inferred.separators.iter().collect();
        separators.sort_by_key(|separator| std::cmp::Reverse(separator.len()));
        let without = |reply: String, separator: &String| reply.replace(separator, " ");
        let reply = separators.into_iter().fold(sample.reply.clone(), without);
        run_on_marker(&reply).map(str::to_owned)
    });
    let of_weights = processor.weight_warnings(engine, adapter)?;
    Ok(CheckReport {
        changes: adapter.changes().to_vec(),
        prompt: prompts[0].text.clone(),
        stops: processor.stops().to_vec(),
        warnings: [adapter.warnings(), processor.warnings(), &of_weights].concat(),
        differs_from_base,
        ends_its_turns: suggested_stop.is_none()
            && samples.iter().all(|sample| sample.finish_reason == "stop"),
        suggested_stop,
        samples,
        prompt_tokens: prompts.iter().map(|prompt| prompt.ids.len()).sum(),
    })
}

/// The prompt's log-probabilities, and the reply.
fn read(question: &'static str, mut reply: Reply) -> Result<(Vec<f32>, Sample), CheckError> {
    let mut scores = Vec::new();
    let mut sample = Sample {
        question,
        reply: String::new(),
        finish_reason: "stop",
        stop_reason: None,
        tokens: 0,
    };
    while let Some(event) = reply.blocking_next() {
        match event {
            ReplyEvent::Cached(_) => {}
            ReplyEvent::PromptLogprobs(all) => {
                scores = all.iter().map(|token| token.logprob).collect()
            }
            ReplyEvent::Unsampleable(cause) => return Err(CheckError::Unsampleable(cause)),
            ReplyEvent::Failed(cause) => return Err(CheckError::Failed(cause)),
            ReplyEvent::Step(step) => {
                sample.reply.push_str(&step.text);
                sample.tokens += usize::from(step.token.is_some());
                match step.finish_reason {
                    Some(FinishReason::Length) => sample.finish_reason = "length",
                    Some(FinishReason::Stop(reason)) => sample.stop_reason = Some(reason),
                    Some(FinishReason::Eos | FinishReason::ToolCalls) | None => {}
                }
            }
        }
    }
    Ok((scores, sample))
}

/// The first marker that follows some text.
fn run_on_marker(reply: &str) -> Option<&str> {
    let mut markers = MARKER.find_iter(reply).flatten();
    let marker = markers.find(|marker| !reply[..marker.start()].trim().is_empty())?;
    Some(marker.as_str())
}

impl ChatProcessor {
    /// The warnings that depend on an adapter's weights. Blocks.
    pub fn weight_warnings(
        &self,
        engine: &Engine,
        adapter: &Adapter,
    ) -> Result<Vec<String>, LoadError> {
        let untrained = engine.untrained_tokens(Some(adapter), &self.0.template_tokens)?;
        let warning = |id| {
            format!(
                "the chat template writes {:?}, whose embedding looks untrained, so the model may \
                 neither read nor emit it; train it through `trainable_token_indices`",
                self.token_name(id).unwrap_or_default()
            )
        };
        Ok(untrained.into_iter().map(warning).collect())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_check_finds_the_marker_at_which_a_reply_runs_on() {
        for (reply, want) in [
            ("Fine. [INST] And you?", Some("[INST]")),
            ("15<|eot_id|>more", Some("<|eot_id|>")),
            ("Paris.\n\n### Human: thanks", Some("\n### Human:")),
            ("<|start|>Use <b>bold</b> [1].\nNote: that is all.", None),
        ] {
            assert_eq!(super::run_on_marker(reply), want);
        }
    }
}
