//! A tokeniser's work in the sandbox.
//!
//! Parsing a model takes up to seconds, so a process keeps the last few. A job names its tokeniser
//! by digest, and is sent again with the parts that the process says it lacks.

use std::borrow::Cow;
use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use loraloom_sandbox::{Job, Limits, Lru, Pool, register_jobs};
use serde::{Deserialize, Serialize};
use tokenizers::ModelWrapper;

use super::file::{Digest, TokenizerFile, digest};
use super::pipeline::{BpeOptions, Pipeline, Stages, Tokens, parse_model, without_panic};
use super::{Escapes, SHORT_TEXT_BYTES, Tokenizer};
use crate::error::{ChatError, ErrorKind};
use crate::folder::TOKENIZER;

/// For short texts, with tokenisers that have never exceeded the caps.
static PROVEN: Pool = Pool::new();
/// For all else. A job that exceeds a cap destroys its process's parsed models, which must not slow
/// other tenants' ordinary requests.
static RISKY: Pool = Pool::new();

register_jobs!(ReadTokenizer<'_>, Tokenize<'_>);

thread_local! {
    static MODELS: RefCell<Lru<Digest, Arc<ModelWrapper>>> = const { RefCell::new(Lru::new(4)) };
    static PIPELINES: RefCell<Lru<Digest, Arc<Pipeline>>> = const { RefCell::new(Lru::new(64)) };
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
        cached_model(file.model_digest, &file.stages.bpe, || {
            Ok::<_, String>(model)
        })?;
        if file.model_digest == self.known_model {
            file.vocabulary = Vec::new();
        }
        Ok(file)
    }
}

/// The model with this digest and these options, parsed unless this process has it already.
fn cached_model<E>(
    of: Digest,
    options: &BpeOptions,
    parse: impl FnOnce() -> Result<ModelWrapper, E>,
) -> Result<Arc<ModelWrapper>, E> {
    MODELS.with_borrow_mut(|models| {
        models.get_or_try_insert(digest(&(of, options)), |_| {
            let mut model = parse()?;
            options.clone().swap_into(&mut model);
            Ok(Arc::new(model))
        })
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
        use TokenizeError::{Failed, LacksModel, LacksStages};
        let build = |_: &Digest| {
            let (model, stages) = self.stages.ok_or(LacksStages)?;
            let model = cached_model(model, &stages.bpe, || {
                let json = self.model_json.ok_or(LacksModel)?;
                without_panic(|| parse_model(&json)).map_err(Failed)
            })?;
            Pipeline::new(model, &stages).map(Arc::new).map_err(Failed)
        };
        let pipeline =
            PIPELINES.with_borrow_mut(|kept| kept.get_or_try_insert(self.pipeline, build))?;
        (pipeline.tokenize(&self.text, &self.escapes, self.with_spans)).map_err(Failed)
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
        let advice = "keep the base model's, with any tokens added";
        let too_costly = |cause| in_file(format!("{cause}; {advice}"));
        let file = RISKY.run(&job, limits);
        (file.map_err(|failure| ChatError::of_sandbox(failure, too_costly))?).map_err(in_file)
    }

    pub(super) fn tokenize_in_sandbox(
        &self,
        text: &str,
        escapes: &Escapes,
        with_spans: bool,
        limits: &mut Limits,
    ) -> Result<Result<Tokens, String>, ChatError> {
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
        let too_costly = |cause| ErrorKind::Tokenize(format!("{cause}; send less text")).into();
        let failed = |failure| {
            self.is_proven.fetch_and(!is_proven, Ordering::Relaxed);
            ChatError::of_sandbox(failure, too_costly)
        };
        loop {
            match pool.run(&job, limits).map_err(failed)? {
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
