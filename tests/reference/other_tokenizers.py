"""Tokenizers in other files than tokenizer.json, and folders to hold them."""

import base64
import io
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import sentencepiece
import tiktoken
from tiktoken.load import load_tiktoken_bpe
from transformers.convert_slow_tokenizer import bytes_to_unicode

Json = dict[str, Any]

FILE_NAMES = {
    "spm": "tokenizer.model",
    "spm_normalised": "tokenizer.model",
    "spm_unprefixed": "tokenizer.model",
    "tekken": "tekken.json",
    "llama3": "tokenizer.model",
    "tiktoken": "tiktoken.model",
}
KIMI = {
    "tokenizer_class": "TikTokenTokenizer",
    "auto_map": {"AutoTokenizer": ["tokenization_kimi.TikTokenTokenizer", None]},
}
UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]"
LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]"
SIGN, ENDING = r"[^\r\n\p{L}\p{N}]?", r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
KIMI_WORDS = (
    rf"[\p{{Han}}]+|{SIGN}{UPPER}*{LOWER}+{ENDING}|{SIGN}{UPPER}+{LOWER}*{ENDING}"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def train_sentencepiece(corpus: list[str], **settings: Any) -> bytes:
    model = io.BytesIO()
    usual: Json = {"byte_fallback": True, "vocab_size": 440, "remove_extra_whitespaces": False}
    if "normalization_rule_tsv" not in settings:
        usual["normalization_rule_name"] = "identity"
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(corpus),
        model_writer=model,
        model_type="bpe",
        split_by_whitespace=False,
        split_by_unicode_script=False,
        control_symbols=["<|end|>", "<spare>"],
        minloglevel=2,
        **usual | settings,
    )
    return model.getvalue()


def make_files(corpus: list[str], byte_vocabulary: dict[str, int]) -> dict[str, bytes]:
    """The contents of each style's file. The ranked ones take the tokens of `byte_vocabulary`."""
    byte_of = {character: byte for byte, character in bytes_to_unicode().items()}
    tokens = [bytes(map(byte_of.__getitem__, token)) for token in list(byte_vocabulary)[4:]]
    ranked = [base64.b64encode(token).decode() for token in tokens]
    specials = ["<unk>", "<s>", "</s>", "<think>"]
    tekken = {
        "config": {
            "pattern": r" ?\p{L}+|\p{N}{1,2}|[^\p{L}\p{N}]+",
            "default_vocab_size": 470,
            "default_num_special_tokens": 10,
        },
        "vocab": [{"rank": rank, "token_bytes": token} for rank, token in enumerate(ranked)],
        "special_tokens": [{"rank": rank, "token_str": text} for rank, text in enumerate(specials)],
    }
    lines = "".join(f"{token} {rank}\n" for rank, token in enumerate(ranked)).encode()
    with tempfile.NamedTemporaryFile("w") as rules:
        # A ligature becomes its letters, and a wide space a plain one.
        rules.write("FB01\t66 69\n3000\t20\n")
        rules.flush()
        normalised = train_sentencepiece(
            corpus,
            normalization_rule_tsv=rules.name,
            remove_extra_whitespaces=True,
            byte_fallback=False,
            vocab_size=180,
        )
    return {
        "spm": train_sentencepiece(corpus, user_defined_symbols=["<think>", "1.", "1.1"]),
        "spm_normalised": normalised,
        "spm_unprefixed": train_sentencepiece(corpus, add_dummy_prefix=False),
        "tekken": json.dumps(tekken).encode(),
        "llama3": lines,
        "tiktoken": lines,
    }


def table(tokens: dict[int, str], **flags: bool) -> Json:
    plain = {"special": True, "normalized": False} | flags
    entries = {str(id): {"content": text, **plain} for id, text in tokens.items()}
    return {"added_tokens_decoder": entries}


def folders() -> Iterator[tuple[str, str, Json, Json]]:
    """The file's style, the model's type, the tokenizer_config.json, and any other files."""
    llama = {"tokenizer_class": "LlamaTokenizer", "add_bos_token": True}
    usual = {0: "<unk>", 1: "<s>", 2: "</s>"}
    old_eos = {"__type": "AddedToken", "content": "</s>", "normalized": True, "lstrip": True}
    variants: list[Json] = [
        {},
        {"legacy": False, "add_bos_token": False, "eos_token": old_eos},
        {"legacy": True, "additional_special_tokens": [], "eos_token": old_eos},
        table(usual | {440: "<new>"}, normalized=True) | {"extra_special_tokens": {}},
    ]
    # Llama's class builds its own stages. For Mistral, they follow the file.
    for model_type in ["llama", "mistral"]:
        for settings in variants:
            yield "spm", model_type, llama | settings, {}
        yield "spm", model_type, {}, {}
        older = {
            "added_tokens.json": {"<new>": 440, "<mask>": 441},
            "special_tokens_map.json": {"eos_token": "<new>"},
        }
        yield "spm", model_type, llama, older
    yield "spm", "phi3", llama | table(usual | {4: "<mask>"}) | {"legacy": False}, {}
    yield "spm", "llama", {"tokenizer_class": "CodeLlamaTokenizer"}, {}
    yield "spm_normalised", "mistral", llama, {}
    yield "spm_unprefixed", "mistral", llama, {}
    yield "spm_unprefixed", "gemma2", llama | {"tokenizer_class": "GemmaTokenizer"}, {}

    named = {"bos_token": "<s>", "eos_token": "</s>"}
    for adds_bos in [True, False]:
        yield "tekken", "mistral3", named | {"add_bos_token": adds_bos}, {}
    specials = table({476: "<s>", 477: "</s>", 480: "<|end|>"}) | named
    yield "llama3", "llama", specials | {"add_bos_token": True}, {}
    yield "tiktoken", "llama", named | {"additional_special_tokens": ["<new>"]}, {}
    yield "tiktoken", "kimi_k2", specials | KIMI, {}


def kimi_ids(folder: Path, texts: list[str]) -> list[list[int]]:
    """Kimi's class lies in its repositories. It hands the text to tiktoken, like this."""
    ranks = load_tiktoken_bpe(str(folder / "tiktoken.model"))
    listed = json.loads((folder / "tokenizer_config.json").read_text())["added_tokens_decoder"]
    specials = {token["content"]: int(id) for id, token in listed.items()}
    encoding = tiktoken.Encoding(
        "kimi", pat_str=KIMI_WORDS, mergeable_ranks=ranks, special_tokens=specials
    )
    return [encoding.encode(text, allowed_special="all") for text in texts]
