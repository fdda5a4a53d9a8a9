"""Measures served log-probabilities against those of transformers and peft.

Run as a script, it rewrites the table in docs/reference/accuracy.md.
"""

import json
import math
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import smollm2_nf4
from openai import OpenAI
from serving import ADAPTERS, REAL_MODEL, REFERENCE, ROOT, Server, serve

TINY_MODELS = sorted(path.parent for path in REFERENCE.glob("tiny/*/expected.json"))
QUANTIZED_MODELS = sorted(path.parent for path in REFERENCE.glob("quantized/*/expected.json"))
MOST_TIMES_THE_BF16_ERROR = 3
TABLE_MARK = "<!-- tests/e2e/accuracy.py writes everything below this line. -->\n"

Case = dict[str, Any]


@dataclass(frozen=True)
class Error:
    max: float
    mean: float

    @classmethod
    def between(cls, served: list[float], expected: list[float]) -> "Error":
        errors = [abs(got - want) for got, want in zip(served, expected, strict=True)]
        assert all(map(math.isfinite, errors)), served
        return cls(max(errors), fmean(errors))

    def __str__(self) -> str:
        return f"{self.max:.3f} / {self.mean:.3f}"


@dataclass(frozen=True)
class Measurement:
    adapter: str | None
    bf16: Error
    prefill: Error
    decode: Error

    def times_the_bf16_error(self) -> float:
        phases = (self.prefill, self.decode)
        return max(max(phase.max / self.bf16.max, phase.mean / self.bf16.mean) for phase in phases)


def merge_of(case: Case) -> dict[str, Any]:
    return {"merged_adapters": case.get("merged_adapters")}


def prefill_error(sdk: OpenAI, case: Case) -> Error:
    """Scores the whole sequence as a prompt."""
    reply = sdk.completions.create(
        model=case["adapter"] or "",
        prompt=case["tokens"],
        echo=True,
        logprobs=0,
        max_tokens=0,
        extra_body=merge_of(case),
    )
    first, *served = reply.to_dict()["choices"][0]["logprobs"]["token_logprobs"]
    assert first is None
    return Error.between(served, case["logprobs"])


def decode_error(sdk: OpenAI, case: Case) -> Error:
    """Scores the end of the sequence one step at a time, from the KV cache."""
    split = case["prompt_length"]
    prompt, forced = case["tokens"][:split], case["tokens"][split:]
    reply = sdk.completions.create(
        model=case["adapter"] or "",
        prompt=prompt,
        logprobs=0,
        max_tokens=len(forced),
        temperature=0,
        logit_bias={str(forced[0]): 100},
        extra_body={"ignore_eos": True, "return_token_ids": True} | merge_of(case),
    )
    choice = reply.to_dict()["choices"][0]
    assert choice["token_ids"] == forced
    return Error.between(choice["logprobs"]["token_logprobs"], case["logprobs"][split - 1 :])


def measure(server: Server, cases: list[Case]) -> list[Measurement]:
    """Sends every case at once, so that adapters, prefills and decodes share batches."""
    sdk = server.client.sdk()
    with ThreadPoolExecutor(2 * len(cases)) as pool:
        decodes = [pool.submit(decode_error, sdk, case) for case in cases]
        prefills = [pool.submit(prefill_error, sdk, case) for case in cases]
    return [
        Measurement(
            case["adapter"],
            Error(case["bf16_max_error"], case["bf16_mean_error"]),
            prefill.result(),
            decode.result(),
        )
        for case, prefill, decode in zip(cases, prefills, decodes, strict=True)
    ]


def measure_real_model(server: Server) -> list[Measurement]:
    return measure(server, json.loads((REFERENCE / "smollm2.json").read_text())["cases"])


def measure_tiny_model(model: Path, scratch: Path) -> list[Measurement]:
    expected = json.loads((model / "expected.json").read_text())
    flags = ["--kv-memory", "16MiB"]
    if (model / "adapters").is_dir():
        flags += ["--adapters", str(model / "adapters")]
    return measure_served(model, flags, expected["cases"], scratch)


def measure_tiny_merges(scratch: Path) -> list[Measurement]:
    model, merges = REFERENCE / "tiny" / "llama", REFERENCE / "merges"
    flags = ["--kv-memory", "16MiB", "--adapters", str(merges), "--lora-modules"]
    flags += [f"{folder.name}={folder}" for folder in (model / "adapters").iterdir()]
    cases = json.loads((merges / "expected.json").read_text())["cases"]
    return measure_served(model, flags, cases, scratch)


def serve_tiny(model: Path, flags: list[str], scratch: Path) -> AbstractContextManager[Server]:
    wrapper = os.environ.get("LORALOOM_TEST_WRAPPER", "")
    device = os.environ.get("LORALOOM_TEST_DEVICE", "cpu")
    return serve(scratch, model, *flags, wrapper=wrapper, device=device)


def measure_served(
    model: Path, flags: list[str], cases: list[Case], scratch: Path
) -> list[Measurement]:
    with serve_tiny(model, flags, scratch) as server:
        return measure(server, cases)


def table(measurements: dict[str, list[Measurement]]) -> str:
    rows = [
        ["Model", "Adapter", "transformers in bf16", "Prefill", "Decode", "Worst ratio"],
        ["---"] * 6,
    ]
    for model, cases in measurements.items():
        for case in cases:
            errors = [str(error) for error in (case.bf16, case.prefill, case.decode)]
            adapter = f"`{case.adapter}`" if case.adapter else "none"
            rows.append([model, adapter, *errors, f"{case.times_the_bf16_error():.2f}"])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def assert_within_tolerance(model: str, measurements: list[Measurement]) -> None:
    print(table({model: measurements}))
    worst = max(measurements, key=lambda case: case.times_the_bf16_error())
    assert worst.times_the_bf16_error() <= MOST_TIMES_THE_BF16_ERROR, worst


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        with serve(Path(scratch), REAL_MODEL, "--adapters", ADAPTERS) as server:
            measurements = {REAL_MODEL.split("/")[1]: measure_real_model(server)}
        with smollm2_nf4.served(Path(tempfile.mkdtemp(dir=scratch))) as server:
            measurements["The same in NF4"] = measure(server, smollm2_nf4.CASES)
        for model in TINY_MODELS + QUANTIZED_MODELS:
            folder = Path(tempfile.mkdtemp(dir=scratch))
            label = f"{model.parent.name} `{model.name}`"
            measurements[label] = measure_tiny_model(model, folder)
    page = ROOT / "docs" / "reference" / "accuracy.md"
    prose, _ = page.read_text().split(TABLE_MARK)
    page.write_text(f"{prose}{TABLE_MARK}\n{table(measurements)}")


if __name__ == "__main__":
    main()
