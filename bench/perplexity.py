#!/usr/bin/env python3
"""Prints a text's perplexity in bf16 and with each smaller format, as JSON.

The text is cut into windows that do not overlap. Each token but a window's first is scored.
"""

import argparse
import json
import math
import re
import shlex
import statistics
import sys
import tempfile
from pathlib import Path

from servers import REFERENCE_MODEL, Failure, Server, serve

FORMATS = {
    "int8": ["--quantize", "int8"],
    "fp8": ["--quantize", "fp8"],
    "int4": ["--quantize", "int4"],
    "fp8-cache": ["--kv-cache-dtype", "fp8"],
}


def tokenize(server: Server, text: str, tokens: int, piece: int) -> list[int]:
    """A whole text would not fit the context. Its pieces end before white space where they can."""
    ids: list[int] = []
    for found in re.finditer(rf"(?s).{{1,{piece}}}(?<=\S)(?=\s|$)|.{{1,{piece}}}", text):
        body = {"prompt": found[0], "add_special_tokens": False}
        ids += json.loads(server.call("/tokenize", body))["tokens"]
        if len(ids) >= tokens:
            break
    return ids[:tokens]


def log_probabilities(server: Server, text: str, tokens: int, window: int) -> list[float]:
    ids = tokenize(server, text, tokens, window)
    if len(ids) < 2:
        raise Failure("the text has fewer than two tokens")
    scores = []
    for start in range(0, len(ids), window):
        body = {"prompt": ids[start : start + window], "max_tokens": 0, "echo": True, "logprobs": 0}
        [choice] = json.loads(server.call("/v1/completions", body))["choices"]
        scores += choice["logprobs"]["token_logprobs"][1:]
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="a release build of loraloom")
    parser.add_argument("text", type=Path, help="a UTF-8 file")
    parser.add_argument("--model", default=REFERENCE_MODEL)
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=list(FORMATS))
    parser.add_argument("--tokens", type=int, default=16384, help="read at most this many")
    parser.add_argument("--window", type=int, default=512, help="the tokens in each prompt")
    parser.add_argument("--device-flags", default="", help="such as '--cpu-kernels avx2'")
    args = parser.parse_args()
    if min(args.tokens, args.window) < 2:
        parser.error("--tokens and --window must be 2 or more")

    text, perplexity = args.text.read_text(encoding="utf-8"), {}
    for name in ("bf16", *args.formats):
        flags = [*FORMATS.get(name, []), *shlex.split(args.device_flags)]
        with (
            tempfile.TemporaryDirectory() as data_dir,
            serve(args.binary.resolve(), args.model, Path(data_dir), *flags) as server,
        ):
            scores = log_probabilities(server, text, args.tokens, args.window)
        perplexity[name] = math.exp(-statistics.fmean(scores))
        print(f"{name}: {perplexity[name]:.4f}", file=sys.stderr)
    ratios = {f"{name}_over_bf16": perplexity[name] / perplexity["bf16"] for name in args.formats}
    print(json.dumps({"scored_tokens": len(scores), **perplexity, **ratios}))


if __name__ == "__main__":
    try:
        main()
    except (Failure, OSError, UnicodeDecodeError) as failure:
        sys.exit(f"error: {failure}")
