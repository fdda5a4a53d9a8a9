"""What perfect kernels would reach, and what memory a model needs, from its config.json."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

from servers import Failure, Json

# As in `loraloom bench`.
PROMPT_TOKENS, OUTPUT_TOKENS, LONG_PROMPT_TOKENS, RANK = 128, 64, 4096, 16
PAGE_TOKENS = 16


@dataclass(frozen=True)
class Shape:
    """Of a model with a gated MLP, as Llama has. The first four count parameters."""

    body: int
    head: int
    embedding: int
    adapter: int
    kv_bytes_per_token: int
    attention_flop_per_pair: int

    @staticmethod
    def of(model: str) -> "Shape":
        config = json.loads((locate(model) / "config.json").read_text())
        layers, hidden = config["num_hidden_layers"], config["hidden_size"]
        heads, mlp = config["num_attention_heads"], config["intermediate_size"]
        head_size = config.get("head_dim") or hidden // heads
        queries, keys = heads * head_size, config.get("num_key_value_heads", heads) * head_size
        # Every linear layer has the hidden size on one side. These are their other sides.
        sides = [queries, keys, keys, queries, mlp, mlp, mlp]
        table = hidden * config["vocab_size"]
        return Shape(
            body=layers * hidden * sum(sides),
            head=table,
            embedding=0 if config.get("tie_word_embeddings") else table,
            adapter=layers * RANK * sum(hidden + side for side in sides),
            kv_bytes_per_token=layers * 2 * keys * 2,
            attention_flop_per_pair=layers * 2 * queries * 2,
        )

    def weight_bytes(self) -> int:
        return 2 * (self.body + self.head + self.embedding)

    def limits(self, read_bytes_per_s: float, flop_per_s: float) -> Json:
        """In tokens a second, for weights of 16 bits."""
        weights = self.body + self.adapter + self.head
        prompt_seconds = PROMPT_TOKENS * 2 * (self.body + self.adapter) / flop_per_s
        kv_bytes = (PROMPT_TOKENS + OUTPUT_TOKENS / 2) * self.kv_bytes_per_token
        reading = (OUTPUT_TOKENS - 1) * (2 * weights + kv_bytes) / read_bytes_per_s
        multiplying = OUTPUT_TOKENS * 2 * weights / flop_per_s
        # Attention is causal, so a token of a long prompt meets half of the others.
        long_flop = 2 * self.body + self.attention_flop_per_pair * (LONG_PROMPT_TOKENS + 1) / 2
        return {
            "single": OUTPUT_TOKENS / (prompt_seconds + reading),
            "batched": OUTPUT_TOKENS / (prompt_seconds + multiplying),
            "long": flop_per_s / long_flop,
        }


def locate(model: str) -> Path:
    """A folder, or a hub id's place in the Hugging Face cache."""
    if Path(model).is_dir():
        return Path(model)
    caches = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
    home = Path(os.environ.get("HF_HOME", caches / "huggingface"))
    hub = Path(os.environ.get("HF_HUB_CACHE", home / "hub"))
    repository = hub / f"models--{model.replace('/', '--')}"
    if not (repository / "refs" / "main").is_file():
        raise Failure(f"{model} is no folder, and is not in {hub}; run the row `prepare` first")
    return repository / "snapshots" / (repository / "refs" / "main").read_text().strip()
