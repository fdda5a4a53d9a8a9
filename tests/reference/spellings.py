"""From the config that transformers saves today to the spellings that hub models have."""

from copy import deepcopy
from typing import Any

Config = dict[str, Any]


def without(config: Config, *keys: str) -> Config:
    return {key: value for key, value in config.items() if key not in keys}


def transformers_4(config: Config, type_key: str = "type") -> Config:
    """With `rope_theta` and `rope_scaling`. The latter names its kind under `type_key`."""
    config = deepcopy(config)
    rope = config.pop("rope_parameters")
    for key in ("rope_theta", "partial_rotary_factor"):
        if key in rope:
            config[key] = rope.pop(key)
    if rope["rope_type"] == "longrope":
        rope.pop("original_max_position_embeddings", None)
    if rope["rope_type"] in ("linear", "longrope", "yarn"):
        rope[type_key] = rope.pop("rope_type")
    config["rope_scaling"] = None if rope == {"rope_type": "default"} else rope
    if "dtype" in config:
        config["torch_dtype"] = config.pop("dtype")
    return config
