"""Make the tiny models of `quantized_models.py`, their adapters and their cases, in `quantized/`.

A format's own library packs each model and unpacks it again: see `packers/`. The adapters and the
cases are made on the unpacked weights, as `make_tiny.py` makes them. The script then misreads the
packed tensors in several ways, and each must miss the tolerance.

Arguments name the models to make; the default is all of them.
"""

import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from cases import Case, load
from make_tiny import configure_libraries, save_adapters_and_cases, seeded, too_small_to_see
from packers import Packer
from quantized_checkpoints import PackedCheckpoint, save_weights
from quantized_models import MODELS
from safetensors.torch import load_file
from tiny_checkpoints import RESPELLED, WEIGHTS, save_model
from tiny_faults import faulty_models
from tiny_models import TinyModel

QUANTIZED = Path(__file__).parent / "quantized"


def misread_models(
    packed: PackedCheckpoint, unpacked: Path, case: Case
) -> Iterator[tuple[str, Any, Case]]:
    for fault, misread in packed.packer.misreadings().items():
        with tempfile.TemporaryDirectory() as folder:
            shutil.copy(unpacked / "config.json", folder)
            save_weights(packed.unpacked(misread(packed.tensors)), Path(folder))
            yield fault, load(folder, None, torch.float32), case


def make(name: str, tiny: TinyModel, packer: Packer) -> list[str]:
    """Returns the faults that the tests could miss."""
    print(name, flush=True)
    rng = seeded(name)
    with tempfile.TemporaryDirectory() as scratch:
        unpacked = Path(scratch, name)
        save_model(tiny, unpacked)
        (unpacked / RESPELLED).unlink()
        packed = PackedCheckpoint(packer, load_file(unpacked / WEIGHTS))
        save_weights(packed.unpacked(packed.tensors), unpacked)
        cases = save_adapters_and_cases(tiny, unpacked, rng)
        packed.save(unpacked, QUANTIZED / name)
        missed = too_small_to_see(name, misread_models(packed, unpacked, cases[0]))
        return missed + too_small_to_see(name, faulty_models(tiny, unpacked, cases))


def main(names: list[str]) -> None:
    configure_libraries()
    if missed := [fault for name in names or MODELS for fault in make(name, *MODELS[name])]:
        raise SystemExit(f"the tests could miss these faults: {missed}")


if __name__ == "__main__":
    main(sys.argv[1:])
