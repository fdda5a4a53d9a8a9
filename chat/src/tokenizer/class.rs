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

const QWEN2_WORDS: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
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
        let registered = match config.get("model_type").and_then(Value::as_str) {
            Some("mistral" | "phi3") => Some(Self::Generic),
            Some("qwen2" | "qwen3") => Some(Self::Qwen2),
            Some("phi") => Some(Self::Gpt2),
            Some("gemma2" | "gemma3_text") => Some(Self::Gemma),
            _ => None,
        };
        let auto_map = tokenizer_config.get("auto_map");
        if auto_map.is_some_and(|map| map.is_array() || !map["AutoTokenizer"].is_null()) {
            return declared.or(registered);
        }
        let path = folder.path.to_string_lossy().to_lowercase();
        let path = path.replace('/', "--");
        match declared {
            _ if GENERIC_REPOSITORIES.iter().any(|id| path.contains(id)) => Some(Self::Generic),
            _ if registered == Some(Self::Generic) => registered,
            _ if config.get("model_type").is_some_and(|name| name == "qwen2") => registered,
            Some(Self::Llama) if tokenizer_json.contains("\"ByteLevel\"") => Some(Self::Generic),
            _ => declared.or(registered),
        }
    }

    fn named(name: &str) -> Self {
        match name.strip_suffix("Fast").unwrap_or(name) {
            "LlamaTokenizer" => Self::Llama,
            "CodeLlamaTokenizer" => Self::CodeLlama,
            "Qwen2Tokenizer" => Self::Qwen2,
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
            (Qwen2, "unk" | "eos" | "pad") | (Gpt2 | GptNeoX, "unk" | "bos" | "eos") => END_OF_TEXT,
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
        let byte_level = |use_regex| {
            let add_prefix_space = flag("add_prefix_space").unwrap_or(false);
            json!({"type": "ByteLevel", "add_prefix_space": add_prefix_space, "trim_offsets": true, "use_regex": use_regex})
        };
        let bytes = |normalizer, pre_tokenizer| ClassStages {
            normalizer,
            pre_tokenizer,
            decoder: json!({"type": "ByteLevel"}),
            bpe: BpeOptions::default(),
        };
        let pieces = |normalizer, pre_tokenizer, unk: Option<&str>, strips: bool| {
            let space = json!({"type": "Replace", "pattern": {"String": "▁"}, "content": " "});
            let strip = json!({"type": "Strip", "content": " ", "start": 1, "stop": 0});
            let mut decoders = vec![space, json!({"type": "ByteFallback"})];
            decoders.extend(strips.then_some(strip));
            ClassStages {
                normalizer,
                pre_tokenizer,
                decoder: json!({"type": "Sequence", "decoders": decoders}),
                bpe: BpeOptions {
                    unk_token: unk.map(str::to_owned),
                    fuse_unk: true,
                    byte_fallback: true,
                    ignore_merges: false,
                },
            }
        };
        let adds_space = flag("add_prefix_space").unwrap_or(true);
        let scheme = match adds_space {
            true if self == Self::Llama && flag("legacy") == Some(true) => "always",
            true => "first",
            false => "never",
        };
        let metaspace = json!({"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": false});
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
            Self::Qwen2 => bytes(nfc, sequence([words(QWEN2_WORDS), byte_level(false)])),
            Self::Gpt2 => bytes(Value::Null, byte_level(true)),
            Self::GptNeoX => bytes(nfc, byte_level(true)),
        })
    }
}

fn words(pattern: &str) -> Value {
    json!({"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": false})
}

fn sequence(steps: [Value; 2]) -> Value {
    json!({"type": "Sequence", "pretokenizers": steps})
}

/// `fix_mistral_regex` mends the pattern that some Tekken tokenisers were converted with.
pub(super) fn fix_mistral_regex(folder: &Folder<'_>, tokens: usize, pre_tokenizer: &mut Value) {
    let (config, tokenizer_config) = (&folder.config, &folder.tokenizer_config);
    let text = |name| config.get(name).and_then(Value::as_str);
    let major = text("transformers_version").and_then(|version| version.split('.').next());
    let applies = (tokenizer_config.get("fix_mistral_regex")).is_some_and(|flag| flag == true)
        && text("model_type") == Some("mistral")
        && major.and_then(|major| major.parse().ok()).unwrap_or(0) < 5
        && tokens > 100_000;
    if applies && let Some(first) = pre_tokenizer.pointer_mut("/pretokenizers/0") {
        *first = words(TEKKEN_WORDS);
    }
}
