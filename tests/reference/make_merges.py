"""Make three adapters of one rank for the tiny llama, and score their merges, under `merges/`.

peft does the arithmetic: `add_weighted_adapter` for `cat`, and `merge_utils` for LoRAX's
strategies, which apply it to the A matrices and to the B matrices apart, and keep the first
adapter's config. DARE's masks are random, so its cases have the density 1.

The script checks that the tests could tell each case from every other.
"""

import json
import random
import shutil
import tempfile
import warnings
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from cases import Case, load, make_case, write_json
from make_tiny import LEAST_FAULT_OVER_BF16_ERROR, TINY
from peft.utils import merge_utils
from safetensors.torch import load_file, save_file
from tiny_adapters import TinyAdapter
from tiny_training import save_adapter
from transformers.utils import logging

BASE = TINY / "llama"
FOLDER = Path(__file__).parent / "merges"
WEIGHTS = "adapter_model.safetensors"
CONFIG = "adapter_config.json"

# Their scales differ, and the first lacks a module. They are in f32, so no two magnitudes are
# equal, and pruning has one result.
MEMBERS: dict[str, dict[str, Any]] = {
    "first": {"lora_alpha": 8, "target_modules": ["q_proj", "v_proj", "down_proj"]},
    "second": {"lora_alpha": 4, "target_modules": ["v_proj", "o_proj", "down_proj"]},
    "third": {"lora_alpha": 6, "target_modules": ["q_proj", "v_proj", "down_proj"]},
}
THREE = {"ids": list(MEMBERS), "weights": [1.1, -0.7, 0.9]}
TWO = {"ids": ["second", "third"], "weights": [0.8, 1.3]}
MERGES: list[dict[str, Any]] = [
    THREE | {"merge_strategy": "linear"},
    THREE | {"merge_strategy": "ties", "density": 0.4, "majority_sign_method": "total"},
    THREE | {"merge_strategy": "ties", "density": 0.4, "majority_sign_method": "frequency"},
    THREE | {"merge_strategy": "dare_ties", "density": 1, "majority_sign_method": "total"},
    TWO | {"merge_strategy": "dare_linear", "density": 1},
    THREE | {"merge_strategy": "cat"},
    # The tiny llama's own adapters have the ranks 3, 16 and 40.
    {"ids": ["qv", "all", "wide"], "weights": [0.5, -0.6, 1.0], "merge_strategy": "cat"},
    {"ids": ["all"], "weights": [0.5], "merge_strategy": "cat"},
]


def member(name: str) -> Path:
    return (FOLDER if name in MEMBERS else BASE / "adapters") / name


def save_concatenated(merge: dict[str, Any], folder: Path) -> Path:
    model = load(BASE, member(merge["ids"][0]), torch.float32)
    for name in merge["ids"]:
        model.load_adapter(member(name), adapter_name=f"member_{name}")
    names = [f"member_{name}" for name in merge["ids"]]
    model.add_weighted_adapter(names, merge["weights"], "merged", combination_type="cat")
    model.save_pretrained(folder, selected_adapters=["merged"])
    return folder / "merged"


def save_elementwise(merge: dict[str, Any], folder: Path) -> Path:
    members = [load_file(member(name) / WEIGHTS) for name in merge["ids"]]
    strategy = merge["merge_strategy"]
    function = getattr(merge_utils, "task_arithmetic" if strategy == "linear" else strategy)
    options = [merge[key] for key in ("density", "majority_sign_method") if key in merge]
    merged = {}
    for key in {key for tensors in members for key in tensors}:
        having = [index for index, tensors in enumerate(members) if key in tensors]
        weights = torch.tensor(merge["weights"])[having]
        merged[key] = function([members[index][key] for index in having], weights, *options)
    save_file(merged, folder / WEIGHTS)
    config = json.loads((member(merge["ids"][0]) / CONFIG).read_text())
    config["target_modules"] = sorted({key.split(".")[-3] for key in merged})
    write_json(folder / CONFIG, config)
    return folder


def merged_case(merge: dict[str, Any], prompt: list[int]) -> Case:
    save = save_concatenated if merge["merge_strategy"] == "cat" else save_elementwise
    with tempfile.TemporaryDirectory() as scratch:
        return replace(make_case(BASE, save(merge, Path(scratch)), prompt, 300), adapter=None)


def check_cases_differ(cases: list[Case]) -> None:
    for merge, case in zip(MERGES, cases, strict=True):
        for other in (other for other in cases if other is not case):
            errors = (torch.tensor(case.logprobs) - torch.tensor(other.logprobs)).abs()
            if errors.mean() / case.bf16_mean_error < LEAST_FAULT_OVER_BF16_ERROR:
                raise SystemExit(f"the tests could take another merge for {merge}")


def main() -> None:
    torch.manual_seed(0)
    shutil.rmtree(FOLDER, ignore_errors=True)
    for name, lora in MEMBERS.items():
        save_adapter(TinyAdapter(torch.float32, {"r": 4} | lora), BASE, FOLDER / name)
    prompt = random.Random(0).choices(range(320), k=60)
    cases = [merged_case(merge, prompt) for merge in MERGES]
    check_cases_differ(cases)
    lines = ",\n".join(
        json.dumps({"merged_adapters": merge} | asdict(case))
        for merge, case in zip(MERGES, cases, strict=True)
    )
    (FOLDER / "expected.json").write_text(f'{{"cases": [\n{lines}\n]}}\n')


if __name__ == "__main__":
    logging.disable_progress_bar()
    warnings.filterwarnings("ignore", module="peft")
    torch.set_grad_enabled(False)
    main()
