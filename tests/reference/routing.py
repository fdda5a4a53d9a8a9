"""Chooses tokens whose experts do not depend on rounding.

A router's choice is discontinuous. At a near tie, rounding picks another expert, and the result
moves by far more than any tolerance though nothing is wrong. In the bf16 run, such a flip would
instead loosen the tolerance.
"""

import random
from typing import Any

import torch
from cases import FORCED_TOKENS, score

# A choice must survive this much noise in the router's input, relative to that input's size.
# Arithmetic in bf16 leaves about a third as much.
NOISE = 0.03
NOISE_DRAWS = 64
MOST_REDRAWS = 2000


def routers(model: Any) -> list[Any]:
    return [module for module in model.modules() if type(module).__name__.endswith("Router")]


def choices(model: Any, tokens: list[int], draws: int) -> torch.Tensor:
    """Sorted experts as [1 + draws, position, router, k]: without noise, and then with it."""
    found = []

    def record(router: Any, inputs: tuple[torch.Tensor], _output: Any) -> None:
        rows = inputs[0].flatten(0, -2)
        width = rows.shape[1]
        # The same noise each time, so that a position's verdict stands while later ones change.
        noise = torch.randn(1 + draws, 1, width, generator=torch.Generator().manual_seed(0))
        noise[0] = 0
        noisy = rows + NOISE * noise * rows.square().mean(1, keepdim=True).sqrt()
        *_, experts = router.forward(noisy.flatten(0, 1).to(rows.dtype))
        found.append(experts.sort().values.unflatten(0, (1 + draws, -1)))

    hooks = [router.register_forward_hook(record) for router in routers(model)]
    score(model, tokens)
    for hook in hooks:
        hook.remove()
    return torch.stack(found, dim=2)


def near_ties(f32: Any, bf16: Any, tokens: list[int]) -> list[int]:
    """The positions where noise, or else bf16, changes some router's choice."""
    noisy = choices(f32, tokens, NOISE_DRAWS)
    differs = noisy != noisy[0]
    if not differs.any():
        differs = choices(bf16, tokens, 0) != noisy[0]
    return [position for position in range(differs.shape[1]) if differs[:, position].any()]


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
        ties = near_ties(f32, bf16, prompt + [forced] * FORCED_TOKENS)
        if not ties:
            return prompt, forced
        for position in ties:
            if position < len(prompt):
                prompt[position] = rng.choice(vocabulary)
        if ties[-1] >= len(prompt):
            forced = rng.choice(vocabulary)
    raise SystemExit("no prompt is clear of ties: use fewer experts, or fewer layers with them")
