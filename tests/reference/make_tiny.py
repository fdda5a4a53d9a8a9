"""Make the tiny random models of `families/`, their adapters and their cases, under `tiny/`.

Default initialisation gives near-uniform attention and idle norms, biases and adapters, so a
wrong decoder would pass. The weights here are larger, and the script checks that they are large
enough: it breaks the reference in several ways, and each must miss the tolerance.

Arguments name the models to make; the default is all of them.
"""

import random
import shutil
import sys
import warnings
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from cases import DTYPES, Case, load, score, scored_case, write_cases
from families import all_models
from routing import clear_of_ties
from tiny_adapters import CHANGED_TOKENS
from tiny_checkpoints import RESPELLED, save_model, set_model_type
from tiny_faults import faulty_models
from tiny_models import TinyModel
from tiny_training import load_adapted, rename_tensors, save_adapter
from transformers import AutoConfig
from transformers.utils import logging

TINY = Path(__file__).parent / "tiny"
# The tests allow 3 times the bf16 error.
LEAST_FAULT_OVER_BF16_ERROR = 9


def random_case(tiny: TinyModel, folder: Path, name: str | None, rng: random.Random) -> Case:
    config = tiny.config.get_text_config()
    special = tiny.tokenizer.get_added_tokens_decoder()
    ordinary = [token for token in range(tiny.tokenizer.get_vocab_size()) if token not in special]
    prompt = [config.bos_token_id, *rng.choices(ordinary, k=rng.randint(69, 99))]
    forced = rng.choice(ordinary[-30:])
    if name:
        adapter, files = tiny.adapters[name], folder / "adapters" / name
        f32, bf16 = (load_adapted(adapter, folder, files, dtype) for dtype in DTYPES)
        if adapter.faults:
            added = list(range(config.vocab_size, config.vocab_size + adapter.added_tokens))
            prompt[2::3] = rng.choices(CHANGED_TOKENS + added, k=len(prompt[2::3]))
            forced = (CHANGED_TOKENS + added)[-1]
    else:
        f32, bf16 = (load(folder, None, dtype) for dtype in DTYPES)
    prompt, forced = clear_of_ties(f32, bf16, prompt, forced, ordinary, rng)
    return scored_case(f32, bf16, name, prompt, forced)


def times_the_bf16_error(model: Any, case: Case) -> float:
    errors = (score(model, case.tokens) - torch.tensor(case.logprobs)).abs()
    return float(max(errors.max() / case.bf16_max_error, errors.mean() / case.bf16_mean_error))


def check_readings_agree(tiny: TinyModel, folder: Path, cases: list[Case]) -> None:
    config = AutoConfig.from_pretrained(folder / RESPELLED)
    if times_the_bf16_error(load(folder, None, torch.float32, config=config), cases[0]) > 0.01:
        raise SystemExit(f"transformers reads {folder / RESPELLED} as another model")
    for (name, adapter), case in zip(tiny.adapters.items(), cases[1:], strict=True):
        if adapter.peft_converts:
            converted = load(folder, folder / "adapters" / name, torch.float32)
            if times_the_bf16_error(converted, case) > 0.01:
                raise SystemExit(f"peft reads {name} as another adapter")


def publish(tiny: TinyModel, folder: Path) -> None:
    """Makes the changes after which transformers and peft could not load the files."""
    if tiny.published_type:
        set_model_type(folder, tiny.published_type)
    for name, adapter in tiny.adapters.items():
        for old, new in adapter.renamed.items():
            rename_tensors(folder / "adapters" / name, old, new)


def seeded(name: str) -> random.Random:
    torch.manual_seed(zlib.crc32(name.encode()))
    return random.Random(name)


def save_adapters_and_cases(tiny: TinyModel, folder: Path, rng: random.Random) -> list[Case]:
    cases = [random_case(tiny, folder, None, rng)]
    for name, adapter in tiny.adapters.items():
        save_adapter(adapter, folder, folder / "adapters" / name)
        cases.append(random_case(tiny, folder, name, rng))
    write_cases(folder / "expected.json", cases)
    return cases


def too_small_to_see(name: str, faults: Iterable[tuple[str, Any, Case]]) -> list[str]:
    missed = []
    for fault, model, case in faults:
        ratio = times_the_bf16_error(model, case)
        print(f"  {fault}: {ratio:.0f} times the bf16 error", flush=True)
        if ratio < LEAST_FAULT_OVER_BF16_ERROR:
            missed.append(f"{name}: {fault}")
    return missed


def make(name: str, tiny: TinyModel) -> list[str]:
    """Returns the faults that the tests could miss."""
    print(name, flush=True)
    rng = seeded(name)
    folder = TINY / name
    shutil.rmtree(folder, ignore_errors=True)
    save_model(tiny, folder)
    cases = save_adapters_and_cases(tiny, folder, rng)
    check_readings_agree(tiny, folder, cases)
    missed = too_small_to_see(name, faulty_models(tiny, folder, cases))
    publish(tiny, folder)
    return missed


def configure_libraries() -> None:
    logging.disable_progress_bar()
    logging.set_verbosity_error()
    warnings.filterwarnings("ignore", module="peft")
    # Otherwise a reference could leave out part of its adapter.
    warnings.filterwarnings("error", message="Found missing adapter keys")
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)


def main(names: list[str]) -> None:
    configure_libraries()
    models = all_models()
    if missed := [fault for name in names or models for fault in make(name, models[name])]:
        raise SystemExit(f"the tests could miss these faults: {missed}")


if __name__ == "__main__":
    main(sys.argv[1:])
