"""SmolLM2 in NF4: the very file that transformers and bitsandbytes save, made without them.

That file is too large to commit. tests/reference/make_smollm2_nf4.py records its SHA-256, so what
is served here owes nothing to our own reading of the format.
"""

import hashlib
import json
import shutil
import struct
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from huggingface_hub import snapshot_download
from serving import ADAPTERS, REAL_MODEL, REFERENCE, Server, serve

RECORDED = json.loads((REFERENCE / "smollm2_nf4.json").read_text())
CHECKPOINT, CASES = RECORDED["checkpoint"], RECORDED["cases"]
WEIGHTS = "model.safetensors"
BLOCK = 64
# The safetensors library writes wider types first.
DTYPE_ORDER = ["F32", "BF16", "U8"]


class Tensor(NamedTuple):
    dtype: str
    shape: list[int]
    data: bytes


def from_safetensors(file: bytes) -> dict[str, Tensor]:
    (length,) = struct.unpack_from("<Q", file)
    header, data = json.loads(file[8 : 8 + length]), file[8 + length :]
    return {
        name: Tensor(entry["dtype"], entry["shape"], data[slice(*entry["data_offsets"])])
        for name, entry in header.items()
        if name != "__metadata__"
    }


def to_safetensors(tensors: dict[str, Tensor]) -> bytes:
    names = sorted(tensors, key=lambda name: (DTYPE_ORDER.index(tensors[name].dtype), name))
    header, end = {"__metadata__": {"format": "pt"}}, 0
    for name in names:
        dtype, shape, data = tensors[name]
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [end, end + len(data)]}
        end += len(data)
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return b"".join([struct.pack("<Q", len(text)), text, *(tensors[name].data for name in names)])


def in_nf4(name: str, weight: Tensor) -> dict[str, Tensor]:
    table = np.array(CHECKPOINT["quant_map"], np.float32)
    widened = np.frombuffer(weight.data, np.uint16).astype(np.uint32) << 16
    blocks = widened.view(np.float32).reshape(-1, BLOCK)
    absmax = np.abs(blocks).max(axis=1)
    scaled = blocks * (1 / absmax[:, None])
    codes = np.zeros(scaled.size, np.uint8)
    for midpoint in (table[:-1] + table[1:]) / 2:
        codes += scaled.ravel() > midpoint
    pairs = codes[::2] << 4 | codes[1::2]
    state = json.dumps(
        {"quant_type": "nf4", "blocksize": BLOCK, "dtype": "bfloat16", "shape": weight.shape}
    ).encode()
    return {
        name: Tensor("U8", [len(pairs), 1], pairs.tobytes()),
        f"{name}.absmax": Tensor("F32", [len(absmax)], absmax.tobytes()),
        f"{name}.quant_map": Tensor("F32", [len(table)], table.tobytes()),
        f"{name}.quant_state.bitsandbytes__nf4": Tensor("U8", [len(state)], state),
    }


def write_checkpoint(folder: Path) -> None:
    """The hub cache must hold the 16-bit model, as it does once a server has loaded that."""
    original = Path(snapshot_download(REAL_MODEL, local_files_only=True))
    tensors = from_safetensors((original / WEIGHTS).read_bytes())
    for name in [name for name in tensors if name.endswith("_proj.weight")]:
        tensors |= in_nf4(name, tensors[name])
    file = to_safetensors(tensors)
    assert hashlib.sha256(file).hexdigest() == CHECKPOINT["sha256"], "not bitsandbytes' file"
    folder.mkdir()
    (folder / WEIGHTS).write_bytes(file)
    for settings in original.glob("*.json"):
        shutil.copyfile(settings, folder / settings.name)
    (folder / "config.json").write_text(json.dumps(CHECKPOINT["config"]))


def served(scratch: Path) -> AbstractContextManager[Server]:
    model = scratch / REAL_MODEL.split("/")[1]
    write_checkpoint(model)
    return serve(scratch, model, "--adapters", ADAPTERS, "--kv-memory", "64MiB")
