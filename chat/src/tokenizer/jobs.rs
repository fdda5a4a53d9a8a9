//! A tokeniser's work in the sandbox.
//!
//! Parsing a model takes up to seconds, so a process keeps the last few. A job names its tokeniser
//! by digest, and is sent again with the parts that the process says it lacks.

use std::borrow::Cow;
use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use loraloom_sandbox::{Failure, Job, Limits, Lru, Pool, register_jobs};
use serde::{Deserialize, Serialize};
use tokenizers::ModelWrapper;

use super::file::{Digest, TokenizerFile, digest};
use super::pipeline::{BpeOptions, Pipeline, Stages, Tokens, parse_model, without_panic};
use super::{Escapes, SHORT_TEXT_BYTES, Tokenizer};
use crate::ChatError;
use crate::folder::TOKENIZER;

/// For short texts, with tokenisers that have never passed the caps.
static PROVEN: Pool = Pool::new();
/// For all else. A job that passes a cap destroys its process's parsed models, which must not slow
/// other tenants' ordinary requests.
static RISKY: Pool = Pool::new();

register_jobs!(ReadTokenizer<'_>, Tokenize<'_>);

thread_local! {
    static MODELS: RefCell<Lru<Digest, Arc<ModelWrapper>>> = const { RefCell::new(Lru::new(4)) };
    static PIPELINES: RefCell<Lru<Digest, Arc<Pipeline>>> = const { RefCell::new(Lru::new(64)) };
}

/// Enough to load a tokeniser as large as the base model's, and to fill a context with it.
pub(super) fn limits(base_tokens: usize, context: usize) -> Limits {
    // Unoptimised, the library is about this much slower.
    let slowness = if cfg!(debug_assertions) { 10 } else { 1 };
    Limits {
        time: Duration::from_micros(1_500_000 + 8 * (base_tokens + context) as u64) * slowness,
        memory: (128 << 20) + 1536 * base_tokens + 1024 * context,
        kept_memory: (32 << 20) + 1024 * base_tokens,
    }
}

#[derive(Serialize, Deserialize)]
struct ReadTokenizer<'a> {
    json: Cow<'a, str>,
    /// The caller has this model's vocabulary, so it is not sent back.
    known_model: Digest,
}

impl Job for ReadTokenizer<'_> {
    type Output = Result<TokenizerFile, String>;

    fn run(self) -> Self::Output {
        let (mut file, model) = TokenizerFile::parse(&self.json)?;
        keep_model(file.model_digest, &file.stages.bpe, model);
        if file.model_digest == self.known_model {
            file.vocabulary = Vec::new();
        }
        Ok(file)
    }
}

fn keep_model(of: Digest, options: &BpeOptions, mut model: ModelWrapper) -> Arc<ModelWrapper> {
    options.clone().swap_into(&mut model);
    let key = digest(&(of, options));
    MODELS.with_borrow_mut(|models| match models.get(&key) {
        Some(known) => known,
        None => models.insert(key, Arc::new(model)),
    })
}

#[derive(Serialize, Deserialize)]
struct Tokenize<'a> {
    pipeline: Digest,
    stages: Option<(Digest, Cow<'a, Stages>)>,
    model_json: Option<Cow<'a, str>>,
    text: Cow<'a, str>,
    escapes: Cow<'a, Escapes>,
    with_spans: bool,
}

#[derive(Serialize, Deserialize)]
enum TokenizeError {
    LacksStages,
    LacksModel,
    Failed(String),
}

impl Job for Tokenize<'_> {
    type Output = Result<Tokens, TokenizeError>;

    fn run(self) -> Self::Output {
        let pipeline = match PIPELINES.with_borrow_mut(|kept| kept.get(&self.pipeline)) {
            Some(pipeline) => pipeline,
            None => {
                let (model, stages) = self.stages.ok_or(TokenizeError::LacksStages)?;
                let key = digest(&(model, &stages.bpe));
                let model = match MODELS.with_borrow_mut(|kept| kept.get(&key)) {
                    Some(model) => model,
                    None => {
                        let json = self.model_json.ok_or(TokenizeError::LacksModel)?;
                        let parsed = without_panic(|| parse_model(&json));
                        keep_model(model, &stages.bpe, parsed.map_err(TokenizeError::Failed)?)
                    }
                };
                let pipeline = Pipeline::new(model, &stages).map_err(TokenizeError::Failed)?;
                PIPELINES.with_borrow_mut(|kept| kept.insert(self.pipeline, Arc::new(pipeline)))
            }
        };
        let tokens = pipeline.tokenize(&self.text, &self.escapes, self.with_spans);
        tokens.map_err(TokenizeError::Failed)
    }
}

impl Tokenizer {
    /// Parses an adapter's `tokenizer.json`. `self` is the base model's tokeniser.
    pub(super) fn read_in_sandbox(
        &self,
        json: &str,
        limits: &mut Limits,
    ) -> Result<TokenizerFile, ChatError> {
        let job = ReadTokenizer {
            json: json.into(),
            known_model: self.model.digest,
        };
        let in_file = |cause| ChatError::invalid_file(format!("{TOKENIZER}: {cause}"));
        let too_costly = |cause| {
            in_file(format!(
                "{cause}; keep the base model's, with any tokens added"
            ))
        };
        let file = RISKY.run(&job, limits);
        (file.map_err(|failure| ChatError::of_sandbox(failure, too_costly))?).map_err(in_file)
    }

    pub(super) fn tokenize_in_sandbox(
        &self,
        text: &str,
        escapes: &Escapes,
        with_spans: bool,
        limits: &mut Limits,
    ) -> Result<Result<Tokens, String>, Failure> {
        let mut job = Tokenize {
            pipeline: self.digest,
            stages: None,
            model_json: None,
            text: text.into(),
            escapes: Cow::Borrowed(escapes),
            with_spans,
        };
        let is_proven = self.is_proven.load(Ordering::Relaxed) && text.len() <= SHORT_TEXT_BYTES;
        let pool = if is_proven { &PROVEN } else { &RISKY };
        loop {
            let failed = |_: &Failure| _ = self.is_proven.fetch_and(!is_proven, Ordering::Relaxed);
            match pool.run(&job, limits).inspect_err(failed)? {
                Ok(tokens) => return Ok(Ok(tokens)),
                Err(TokenizeError::Failed(cause)) => return Ok(Err(cause)),
                Err(TokenizeError::LacksStages) => {
                    job.stages = Some((self.model.digest, Cow::Borrowed(&self.stages)));
                }
                Err(TokenizeError::LacksModel) => job.model_json = Some((&self.model.json).into()),
            }
        }
    }
}
