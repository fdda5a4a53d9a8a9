"""Write the ids that `AutoTokenizer` gives for generated texts, in folders of every class.

The vocabularies are trained on the same kind of text with no pre-tokeniser, so they have merges
across digits and white space, and any other way of splitting words gives other ids.

    make_token_ids.py [--seed N] [--texts N] [--out FILE] [--model FOLDER]...

The engine's tests read another file than the stored one if LORALOOM_TEST_TOKEN_IDS names it.
"""

import argparse
import base64
import json
import random
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import other_tokenizers
from tokenizers import Tokenizer, models, pre_tokenizers
from tokenizers.trainers import BpeTrainer
from transformers import AutoTokenizer
from transformers.utils import logging

Json = dict[str, Any]

WORDS = ["the", "The", "loom", "Steps", "a", "I'LL", "it's", "x", "CamelCase", "_", ":", ".", "/"]
# A vowel mark between letters, and Han before Latin.
WORDS += ["कित", "世a"]
SPACES = [" ", " ", "  ", "    ", "\n", "\n\n", "\t", "\r\n", " \n", "\u00a0", "\u3000", "▁"]
DIGITS = ["1", "2", "12", "2024", "3.14", "1.", "٣", "²"]
OTHERS = ["é", "e\u0301", "ﬁ", "世界", "🙂", "<", "|>", "\x00"]
MARKERS = ["<s>", "</s>", "<unk>", "<|endoftext|>", "<|end|>", "<think>", "<new>", "<mask>"]


def text(rng: random.Random, kinds: list[list[str]]) -> str:
    return "".join(rng.choice(rng.choice(kinds)) for _ in range(rng.randint(1, 10)))


def corpus() -> list[str]:
    rng = random.Random(0)
    return [text(rng, [WORDS, SPACES, SPACES, DIGITS]) for _ in range(3000)]


def train(byte_level: bool) -> Json:
    learner = Tokenizer(models.BPE())
    reserved = ["<unk>", "<s>", "</s>", "<|endoftext|>"]
    alphabet = []
    if byte_level:
        learner.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        alphabet = pre_tokenizers.ByteLevel.alphabet()
    else:
        learner.pre_tokenizer = pre_tokenizers.Metaspace(split=False)
        # One byte is left out, so that the unknown token is needed.
        reserved += [f"<0x{byte:02X}>" for byte in range(1, 256)]
    trainer = BpeTrainer(
        vocab_size=480, special_tokens=reserved, initial_alphabet=alphabet, show_progress=False
    )
    learner.train_from_iterator(corpus(), trainer)
    model = json.loads(learner.to_str())["model"]
    return {"vocab": model["vocab"], "merges": model["merges"]}


def token(content: str, **flags: bool) -> Json:
    plain = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    return {"content": content, **plain, "special": True, **flags}


ADDED = {
    0: token("<unk>"),
    1: token("<s>"),
    2: token("</s>"),
    3: token("<|endoftext|>"),
    480: token("<|end|>", rstrip=True),
    481: token("<think>", special=False, normalized=True),
}
BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
SPACE = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
BOS = {
    "type": "TemplateProcessing",
    "single": [
        {"SpecialToken": {"id": "<s>", "type_id": 0}},
        {"Sequence": {"id": "A", "type_id": 0}},
    ],
    "pair": [{"Sequence": {"id": "A", "type_id": 0}}, {"Sequence": {"id": "B", "type_id": 0}}],
    "special_tokens": {"<s>": {"id": "<s>", "ids": [1], "tokens": ["<s>"]}},
}
COMMON = {"version": "1.0", "added_tokens": [{"id": id, **each} for id, each in ADDED.items()]}
# Each is a tokenizer.json without its vocabulary and merges.
FILES: dict[str, Json] = {
    "bytes": COMMON
    | {
        "model": {"type": "BPE", "ignore_merges": True},
        "pre_tokenizer": {
            "type": "Sequence",
            "pretokenizers": [{"type": "Digits", "individual_digits": True}, BYTE_LEVEL],
        },
        "decoder": BYTE_LEVEL,
    },
    "pieces": COMMON
    | {
        "model": {"type": "BPE", "unk_token": "<unk>", "fuse_unk": True, "byte_fallback": True},
        "normalizer": {
            "type": "Sequence",
            "normalizers": [{"type": "Prepend", "prepend": "▁"}, SPACE],
        },
        "post_processor": BOS,
        "decoder": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always"},
    },
}


def folders() -> Iterator[tuple[str, str, Json, Json]]:
    """The file's style, the model's type, the tokenizer_config.json, and any other files."""
    table = {"added_tokens_decoder": {str(id): each for id, each in ADDED.items()}}
    for style, model_type, name in [
        ("bytes", "llama", "GPT2Tokenizer"),
        ("bytes", "llama", "PreTrainedTokenizerFast"),
        ("bytes", "llama", "LlamaTokenizerFast"),
        ("bytes", "llama", "GPTNeoXTokenizerFast"),
        ("bytes", "llama", "NoSuchTokenizer"),
        ("bytes", "phi", "CodeGenTokenizer"),
        ("bytes", "phi3", "GPT2Tokenizer"),
        ("bytes", "qwen2", "Qwen2Tokenizer"),
        ("bytes", "qwen2", "LlamaTokenizerFast"),
        ("bytes", "qwen3", "Qwen2TokenizerFast"),
        ("bytes", "qwen3", "TokenizersBackend"),
        ("pieces", "llama", "LlamaTokenizer"),
        ("pieces", "llama", "CodeLlamaTokenizer"),
        ("pieces", "mistral", "LlamaTokenizer"),
        ("pieces", "phi3", "LlamaTokenizer"),
        ("pieces", "gemma2", "GemmaTokenizer"),
        ("pieces", "gemma3_text", "GemmaTokenizerFast"),
        ("pieces", "gemma3", "GemmaTokenizer"),
        ("pieces", "gemma4", "GemmaTokenizer"),
        ("bytes", "deepseek_v3", "LlamaTokenizerFast"),
        ("bytes", "glm4_moe", "GPT2Tokenizer"),
        ("bytes", "gpt_oss", "PreTrainedTokenizerFast"),
        ("bytes", "granitemoe", "GPT2Tokenizer"),
        ("bytes", "nemotron_h", "PreTrainedTokenizerFast"),
        ("pieces", "ministral", "LlamaTokenizer"),
        ("pieces", "ministral3", "LlamaTokenizer"),
        ("pieces", "mistral3", "LlamaTokenizerFast"),
        ("bytes", "qwen3_5", "Qwen2Tokenizer"),
        ("bytes", "qwen3_5_moe", "TokenizersBackend"),
        ("bytes", "qwen3_5_moe_text", "Qwen2Tokenizer"),
        ("bytes", "qwen3_5_text", "Qwen2Tokenizer"),
        ("bytes", "qwen3_5_text", "Qwen3_5Tokenizer"),
    ]:
        yield style, model_type, {"tokenizer_class": name, **table}, {}
    for style, model_type in [("bytes", "phi"), ("bytes", "qwen3"), ("pieces", "gemma2")]:
        yield style, model_type, {}, {}
    for model_type in ["qwen3_moe", "qwen2_5_vl", "qwen3_vl", "qwen3_5_text"]:
        yield "bytes", model_type, {}, {}
    yield "pieces", "gemma3", {}, {}
    yield "padded", "mistral3", {"fix_mistral_regex": True}, {}
    changed = {"2": token("</s>", lstrip=True), "3": token("<|endoftext|>", lstrip=True)}
    for style, name in [("pieces", "Llama"), ("bytes", "Qwen2"), ("bytes", "PreTrained")]:
        declared = {"tokenizer_class": f"{name}TokenizerFast"}
        variants: list[Json] = [
            {"legacy": False, "add_bos_token": False, "add_eos_token": True},
            {"legacy": True, "add_prefix_space": True},
            {"add_prefix_space": False, "split_special_tokens": True},
            {"added_tokens_decoder": changed, "additional_special_tokens": ["<|end|>", "<new>"]},
            {"pad_token": "<new>", "extra_special_tokens": {"image_token": "<mask>"}},
        ]
        for settings in variants:
            yield style, "llama", declared | settings, {}
        older = {
            "added_tokens.json": {"<new>": 482},
            "special_tokens_map.json": {"mask_token": {"content": "<mask>", "lstrip": True}},
        }
        yield style, "llama", declared, older


def tokenizer_file(style: str, tokenizers: Json, other_files: Json) -> tuple[str, bytes]:
    if style in other_files:
        return other_tokenizers.FILE_NAMES[style], other_files[style]
    file = tokenizers["bytes" if style == "padded" else style]
    if style == "padded":
        # Mistral's pattern is mended only in a vocabulary this large. The tests pad it likewise.
        vocabulary = file["model"]["vocab"] | {f"<{id}>": id for id in range(480, 100_001)}
        file = file | {"model": file["model"] | {"vocab": vocabulary}}
    return "tokenizer.json", json.dumps(file).encode()


def expected(folder: Path, texts: list[str], settings: Json) -> Json:
    if "auto_map" in settings:
        named = {name: settings[name] for name in ("bos_token", "eos_token")}
        return {"ids": other_tokenizers.kimi_ids(folder, texts), **named}
    # The ids must not depend on whether mistral-common is installed.
    tokenizer = AutoTokenizer.from_pretrained(folder, mistral_format=False)
    return {
        "ids": [tokenizer(each)["input_ids"] for each in texts],
        "bos_token": tokenizer.bos_token,
        "eos_token": tokenizer.eos_token,
    }


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--texts", type=int, default=60)
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "token_ids.json")
    parser.add_argument("--model", type=Path, action="append", default=[])
    args = parser.parse_args()
    logging.set_verbosity_error()
    rng = random.Random(args.seed)
    kinds = [WORDS, SPACES, SPACES, DIGITS, OTHERS, MARKERS]
    texts = ["Steps:\n\n1. a", "कित 世a I'LL 2024", *(text(rng, kinds) for _ in range(args.texts))]
    tokenizers = {
        style: file | {"model": file["model"] | train(style == "bytes")}
        for style, file in FILES.items()
    }
    cases = [{"path": str(folder), **expected(folder, texts, {})} for folder in args.model]
    other_files = other_tokenizers.make_files(corpus(), tokenizers["bytes"]["model"]["vocab"])
    for style, model_type, settings, others in [*folders(), *other_tokenizers.folders()]:
        config = {"model_type": model_type, "vocab_size": 100_003 if style == "padded" else 512}
        files = {"config.json": config, "tokenizer_config.json": settings, **others}
        with tempfile.TemporaryDirectory() as path:
            folder = Path(path)
            for name, content in files.items():
                (folder / name).write_text(json.dumps(content))
            name, stored = tokenizer_file(style, tokenizers, other_files)
            (folder / name).write_bytes(stored)
            cases.append({"tokenizer": style, "files": files, **expected(folder, texts, settings)})
    encoded = {
        style: {"name": other_tokenizers.FILE_NAMES[style], "base64": base64.b64encode(it).decode()}
        for style, it in other_files.items()
    }
    reference = {"tokenizers": tokenizers, "other_files": encoded, "texts": texts, "cases": cases}
    args.out.write_text(json.dumps(reference, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
