//! Parses a `tokenizer.json`. An adapter's is parsed only in the sandbox.

use std::ops::Range;

use loraloom_engine::not_json;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;
use sha2::{Digest as _, Sha256};
use tokenizers::{
    AddedToken, Encoding, Model, ModelWrapper, NormalizerWrapper, PostProcessor,
    PostProcessorWrapper, PreTokenizerWrapper, Token,
};

use super::decode::Decoder;
use super::pipeline::{BpeOptions, Stages, parse_model, without_panic};

const MAX_BOS_TOKENS: usize = 4096;

pub(super) type Digest = [u8; 32];

pub(super) fn digest(value: &impl Serialize) -> Digest {
    Sha256::digest(serde_json::to_vec(value).expect("a tokeniser's parts are plain data")).into()
}

#[derive(Deserialize)]
struct Fields<'a> {
    #[serde(borrow)]
    model: &'a RawValue,
    #[serde(default)]
    added_tokens: Vec<AddedToken>,
    normalizer: Option<NormalizerWrapper>,
    pre_tokenizer: Option<PreTokenizerWrapper>,
    post_processor: Option<PostProcessorWrapper>,
    #[serde(default)]
    decoder: Value,
    #[serde(default)]
    truncation: Value,
    #[serde(default)]
    padding: Value,
}

#[derive(Serialize, Deserialize)]
pub(super) struct TokenizerFile {
    /// The hash of every part, whatever the JSON's layout.
    pub digest: Digest,
    /// The hash of the vocabulary and the merges.
    pub model_digest: Digest,
    /// The bytes of the file that hold its `model`.
    pub model_text: Range<usize>,
    pub vocabulary: Vec<(u32, String)>,
    /// Its `added` is empty, since `added_tokens` have no ids yet.
    pub stages: Stages,
    pub added_tokens: Vec<AddedToken>,
    pub bos: Vec<u32>,
    pub decoder: Decoder,
}

impl TokenizerFile {
    /// The model's BPE options are moved into `stages`.
    pub(super) fn parse(json: &str) -> Result<(Self, ModelWrapper), String> {
        without_panic(|| {
            let fields = serde_json::from_str(json).map_err(|cause| match cause.is_data() {
                true => cause.to_string(),
                false => not_json(&cause),
            });
            Self::of(fields?, json)
        })
    }

    fn of(fields: Fields<'_>, json: &str) -> tokenizers::Result<(Self, ModelWrapper)> {
        let model_json = fields.model.get();
        let model_start = model_json.as_ptr().addr() - json.as_ptr().addr();
        let mut model = parse_model(model_json)?;
        let stages = Stages {
            normalizer: serde_json::to_string(&fields.normalizer)?,
            pre_tokenizer: serde_json::to_string(&fields.pre_tokenizer)?,
            bpe: BpeOptions::default().swap_into(&mut model),
            added: Default::default(),
            split_special_tokens: false,
        };
        // Of two tokens with the same id only one is serialised, so the size is hashed too.
        let model_digest = digest(&(&model, model.get_vocab_size()));
        let decoder = Decoder::of(&fields.decoder);
        let mut others = [fields.decoder, fields.truncation, fields.padding];
        others.iter_mut().for_each(Value::sort_all_objects);
        let (added, processor) = (&fields.added_tokens, &fields.post_processor);
        let vocabulary = model.get_vocab().into_iter();
        let file = Self {
            digest: digest(&(model_digest, &stages, added, processor, &others)),
            model_digest,
            model_text: model_start..model_start + model_json.len(),
            vocabulary: vocabulary.map(|(text, id)| (id, text)).collect(),
            stages,
            bos: processor.as_ref().map_or(Ok(Vec::new()), bos_of)?,
            decoder: decoder?,
            added_tokens: fields.added_tokens,
        };
        Ok((file, model))
    }
}

/// What the post-processor puts before a text. What it puts after, such as an EOS, ends a training
/// example. A prompt has not ended, and a model that read an EOS there would begin another text.
fn bos_of(processor: &PostProcessorWrapper) -> tokenizers::Result<Vec<u32>> {
    const TEXT: u32 = u32::MAX;
    let text = Encoding::from_tokens(vec![Token::new(TEXT, "a".into(), (0, 1))], 0);
    let framed = processor.process(text, None, true)?;
    match framed.get_ids().split(|&id| id == TEXT).collect::<Vec<_>>()[..] {
        [before, _] if before.len() <= MAX_BOS_TOKENS => Ok(before.to_vec()),
        [before, _] => Err(format!(
            "its `post_processor` puts {} tokens before a text, but the limit is {MAX_BOS_TOKENS}",
            before.len()
        )
        .into()),
        _ => Err("its `post_processor` drops or repeats the text".into()),
    }
}
