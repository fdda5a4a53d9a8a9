//! The tokeniser classes of transformers 5.
//!
//! `AutoTokenizer` often takes only the vocabulary, the merges and the post-processor from a
//! `tokenizer.json`, and builds the other stages as the model's class has them. The ids can differ
//! from the file's, and they are what a fine-tune was trained on.

use serde_json::{Value, json};

use super::pipeline::BpeOptions;
use crate::folder::{Folder, Object};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum TokenizerClass {
    /// `TokenizersBackend`, which uses the file as it is.
    Generic,
    Llama,
    CodeLlama,
    Qwen2,
    Qwen3_5,
    /// CodeGen's, which Phi-2 has, is the same.
    Gpt2,
    GptNeoX,
    Gemma,
}

/// Hub repositories whose declared class transformers knows to be wrong, as its cache names them.
const GENERIC_REPOSITORIES: [&str; 2] = [
    "deepseek-ai--deepseek-r1-distill-llama-",
    "deepseek-ai--deepseek-coder-",
];

/// The same for whole model types. They get the class that is registered for them.
const MISDECLARED_TYPES: [&str; 4] = ["qwen2", "qwen3_5", "qwen3_5_moe", "qwen3_5_moe_text"];

const QWEN2_WORDS: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
const QWEN3_5_WORDS: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
const TEKKEN_WORDS: &str = r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+";

const END_OF_TEXT: Option<&str> = Some("<|endoftext|>");

/// What a class puts in place of the file's stages, in the file's own notation.
pub(super) struct ClassStages {
    pub normalizer: Value,
    pub pre_tokenizer: Value,
    pub decoder: Value,
    pub bpe: BpeOptions,
}

impl TokenizerClass {
    /// The class that `AutoTokenizer` chooses, or `None` where nothing points to one.
    pub(super) fn of(folder: &Folder<'_>, tokenizer_json: &str) -> Option<Self> {
        let (config, tokenizer_config) = (&folder.config, &folder.tokenizer_config);
        let declared = [tokenizer_config, config]
            .into_iter()
            .find_map(|file| file.get("tokenizer_class")?.as_str());
        let declared = declared.map(Self::named);
        // A wrapper's own type counts, and not that of its text model.
        let model_type = config.get("model_type").and_then(Value::as_str);
        let model_type = model_type.unwrap_or_default();
        let registered = Self::registered(model_type);
        if remote_code(folder).is_some() {
            return declared.or(registered);
        }
        let path = folder.path.to_string_lossy().to_lowercase();
        let path = path.replace('/', "--");
        match declared {
            _ if GENERIC_REPOSITORIES.iter().any(|id| path.contains(id)) => Some(Self::Generic),
            _ if registered == Some(Self::Generic) => registered,
            _ if MISDECLARED_TYPES.contains(&model_type) => registered,
            Some(Self::Llama) if tokenizer_json.contains("\"ByteLevel\"") => Some(Self::Generic),
            _ => declared.or(registered),
        }
    }

    /// transformers registers none for the other model types.
    fn registered(model_type: &str) -> Option<Self> {
        Some(match model_type {
            "mistral" | "mistral3" | "ministral" | "ministral3" => Self::Generic,
            "phi3" | "glm4_moe" | "granite" | "granitemoe" => Self::Generic,
            "qwen2" | "qwen2_vl" | "qwen2_5_vl" => Self::Qwen2,
            "qwen3" | "qwen3_moe" | "qwen3_vl" | "qwen3_vl_moe" => Self::Qwen2,
            "qwen3_5" | "qwen3_5_text" | "qwen3_5_moe" | "qwen3_5_moe_text" => Self::Qwen3_5,
            "phi" => Self::Gpt2,
            "gemma2" | "gemma3" | "gemma3_text" => Self::Gemma,
            _ => return None,
        })
    }

    fn named(name: &str) -> Self {
        match name.strip_suffix("Fast").unwrap_or(name) {
            "LlamaTokenizer" => Self::Llama,
            "CodeLlamaTokenizer" => Self::CodeLlama,
            "Qwen2Tokenizer" => Self::Qwen2,
            "Qwen3_5Tokenizer" => Self::Qwen3_5,
            "GPT2Tokenizer" | "CodeGenTokenizer" => Self::Gpt2,
            "GPTNeoXTokenizer" => Self::GptNeoX,
            "GemmaTokenizer" => Self::Gemma,
            _ => Self::Generic,
        }
    }

    /// The token that the class has under a name such as `bos_token`, unless a file names another.
    pub(crate) fn default_token(self, name: &str) -> Option<&'static str> {
        use TokenizerClass::*;
        match (self, name.strip_suffix("_token")?) {
            (Llama | CodeLlama | Gemma, "unk") => Some("<unk>"),
            (Llama | CodeLlama, "bos") => Some("<s>"),
            (Llama | CodeLlama, "eos") => Some("</s>"),
            (CodeLlama, "prefix") => Some("▁<PRE>"),
            (CodeLlama, "middle") => Some("▁<MID>"),
            (CodeLlama, "suffix") => Some("▁<SUF>"),
            (CodeLlama, "eot") => Some("▁<EOT>"),
            (CodeLlama, "fill") => Some("<FILL_ME>"),
            (Qwen2 | Qwen3_5, "unk" | "eos" | "pad") => END_OF_TEXT,
            (Gpt2 | GptNeoX, "unk" | "bos" | "eos") => END_OF_TEXT,
            (GptNeoX, "pad") => Some("<|padding|>"),
            (Gemma, "bos") => Some("<bos>"),
            (Gemma, "eos") => Some("<eos>"),
            (Gemma, "pad") => Some("<pad>"),
            (Gemma, "mask") => Some("<mask>"),
            _ => None,
        }
    }

    /// `None` for the class that uses the file's own stages.
    pub(super) fn stages(
        self,
        tokenizer_config: &Object,
        unk: Option<&str>,
    ) -> Option<ClassStages> {
        let flag = |name| tokenizer_config.get(name).and_then(Value::as_bool);
        let byte_level =
            |use_regex| byte_level(flag("add_prefix_space").unwrap_or(false), use_regex);
        let bytes = |normalizer, pre_tokenizer| ClassStages {
            normalizer,
            pre_tokenizer,
            decoder: json!({"type": "ByteLevel"}),
            bpe: BpeOptions::default(),
        };
        let pieces = |normalizer, pre_tokenizer, unk: Option<&str>, strips| ClassStages {
            normalizer,
            pre_tokenizer,
            decoder: pieces_decoder(strips),
            bpe: BpeOptions {
                unk_token: unk.map(str::to_owned),
                fuse_unk: true,
                byte_fallback: true,
                ignore_merges: false,
            },
        };
        let adds_space = flag("add_prefix_space").unwrap_or(true);
        let scheme = match adds_space {
            true if self == Self::Llama && flag("legacy") == Some(true) => "always",
            true => "first",
            false => "never",
        };
        let metaspace = metaspace(scheme);
        let nfc = json!({"type": "NFC"});
        Some(match self {
            Self::Generic => return None,
            Self::Llama => pieces(Value::Null, metaspace, None, adds_space),
            Self::CodeLlama => pieces(Value::Null, metaspace, unk, true),
            Self::Gemma => pieces(
                json!({"type": "Replace", "pattern": {"String": " "}, "content": "▁"}),
                json!({"type": "Split", "pattern": {"String": " "}, "behavior": "MergedWithPrevious", "invert": false}),
                unk,
                false,
            ),
            Self::Qwen2 => bytes(nfc, sequence(&[words(QWEN2_WORDS), byte_level(false)])),
            Self::Qwen3_5 => bytes(nfc, sequence(&[words(QWEN3_5_WORDS), byte_level(false)])),
            Self::Gpt2 => bytes(Value::Null, byte_level(true)),
            Self::GptNeoX => bytes(nfc, byte_level(true)),
        })
    }
}

/// The entry that names a tokeniser class in the model's own Python files.
pub(super) fn remote_code<'a>(folder: &'a Folder<'_>) -> Option<&'a Value> {
    let classes = folder.tokenizer_config.get("auto_map")?;
    let class = match classes.is_array() {
        true => classes,
        false => &classes["AutoTokenizer"],
    };
    (!class.is_null()).then_some(class)
}

pub(super) fn byte_level(add_prefix_space: bool, use_regex: bool) -> Value {
    json!({"type": "ByteLevel", "add_prefix_space": add_prefix_space, "trim_offsets": true, "use_regex": use_regex})
}

pub(super) fn metaspace(prepend_scheme: &str) -> Value {
    json!({"type": "Metaspace", "replacement": "▁", "prepend_scheme": prepend_scheme, "split": false})
}

/// SentencePiece's decoder. One that `strips` removes the space that encoding put before a text.
pub(super) fn pieces_decoder(strips: bool) -> Value {
    let space = json!({"type": "Replace", "pattern": {"String": "▁"}, "content": " "});
    let strip = json!({"type": "Strip", "content": " ", "start": 1, "stop": 0});
    let mut decoders = vec![space, json!({"type": "ByteFallback"})];
    decoders.extend(strips.then_some(strip));
    json!({"type": "Sequence", "decoders": decoders})
}

pub(super) fn words(pattern: &str) -> Value {
    json!({"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": false})
}

pub(super) fn sequence(steps: &[Value]) -> Value {
    json!({"type": "Sequence", "pretokenizers": steps})
}

/// `fix_mistral_regex` mends the pattern that some Tekken tokenisers were converted with.
pub(super) fn fix_mistral_regex(folder: &Folder<'_>, tokens: usize, pre_tokenizer: &mut Value) {
    let (config, tokenizer_config) = (&folder.config, &folder.tokenizer_config);
    let text = |name| config.get(name).and_then(Value::as_str);
    let major = text("transformers_version").and_then(|version| version.split('.').next());
    let applies = (tokenizer_config.get("fix_mistral_regex")).is_some_and(|flag| flag == true)
        && matches!(
            text("model_type"),
            Some("mistral" | "mistral3" | "ministral")
        )
        && major.and_then(|major| major.parse().ok()).unwrap_or(0) < 5
        && tokens > 100_000;
    if applies && let Some(first) = pre_tokenizer.pointer_mut("/pretokenizers/0") {
        *first = words(TEKKEN_WORDS);
    }
}
