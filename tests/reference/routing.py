"""Chooses tokens whose experts do not depend on rounding.

A router's choice is discontinuous. At a near tie, rounding picks another expert, and the result
moves by far more than any tolerance though nothing is wrong. In the bf16 run, such a flip would
instead loosen the tolerance.
"""

import random
from collections.abc import Callable
from typing import Any

import torch
from cases import FORCED_TOKENS, score

# A choice must survive this much noise in the router's input, relative to that input's size.
# Arithmetic in bf16 leaves about a third as much.
NOISE = 0.03
NOISE_DRAWS = 64
# At a few positions the earlier layers magnify rounding far beyond that. So a choice must also
# survive this many times the error that bf16 leaves in the input, which is what the tests allow.
TIMES_THE_BF16_ERROR = 3
MOST_REDRAWS = 500


def routers(model: Any) -> list[Any]:
    return [module for module in model.modules() if type(module).__name__.endswith("Router")]


def choices(
    model: Any, tokens: list[int], changes: Callable[[int, torch.Tensor], torch.Tensor]
) -> tuple[torch.Tensor, list[torch.Tensor]]:
    """Sorted experts as [variant, position, router, k], and each router's input.

    `changes(router, input)` gives what to add to that input in each variant.
    """
    found, seen = [], list[torch.Tensor]()

    def record(router: Any, inputs: tuple[torch.Tensor], _output: Any) -> None:
        rows = inputs[0].flatten(0, -2)
        variants = rows + changes(len(seen), rows)
        *_, experts = router.forward(variants.flatten(0, 1).to(rows.dtype))
        found.append(experts.sort().values.unflatten(0, variants.shape[:2]))
        seen.append(rows.float().clone())

    hooks = [router.register_forward_hook(record) for router in routers(model)]
    score(model, tokens)
    for hook in hooks:
        hook.remove()
    return torch.stack(found, dim=2), seen


def noise(rows: torch.Tensor) -> torch.Tensor:
    """The first variant has none."""
    # The same noise each time, so that a position's verdict stands while later ones change.
    generator = torch.Generator().manual_seed(0)
    draws = torch.randn(1 + NOISE_DRAWS, 1, rows.shape[1], generator=generator)
    draws[0] = 0
    return NOISE * draws * rows.square().mean(1, keepdim=True).sqrt()


def near_ties(f32: Any, bf16: Any, tokens: list[int]) -> list[int]:
    """The positions where noise, bf16 or a multiple of its error changes some router's choice."""
    in_bf16, rounded = choices(bf16, tokens, lambda _, rows: torch.zeros_like(rows)[None])
    factors = TIMES_THE_BF16_ERROR * torch.tensor([1.0, -1.0])[:, None, None]

    def changes(router: int, rows: torch.Tensor) -> torch.Tensor:
        return torch.cat([noise(rows), factors * (rounded[router] - rows)])

    in_f32, _ = choices(f32, tokens, changes)
    differs = torch.cat([in_f32, in_bf16]) != in_f32[0]
    return [position for position in range(differs.shape[1]) if differs[:, position].any()]


def survives_noise(f32: Any, tokens: list[int]) -> bool:
    """The cheaper half of `near_ties`."""
    found, _ = choices(f32, tokens, lambda _, rows: noise(rows))
    return bool((found == found[0]).all())


def clear_of_ties(
    f32: Any, bf16: Any, prompt: list[int], forced: int, vocabulary: list[int], rng: random.Random
) -> tuple[list[int], int]:
    """Redraws the token at each near tie until none is left.

    A token affects only later positions, so the settled start of the prompt only grows.
    """
    if not routers(f32):
        return prompt, forced
    prompt = prompt.copy()
    for _ in range(MOST_REDRAWS):
        ties = near_ties(f32, bf16, prompt)
        if not ties:
            for token in [forced, *rng.sample(vocabulary, len(vocabulary))]:
                tokens = prompt + [token] * FORCED_TOKENS
                if survives_noise(f32, tokens) and not near_ties(f32, bf16, tokens):
                    return prompt, token
        for position in ties or [-1]:
            prompt[position] = rng.choice(vocabulary)
    raise SystemExit("no prompt is clear of ties: use fewer experts, or fewer layers with them")
